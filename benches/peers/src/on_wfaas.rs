//! wfaas: one definition, and an instance of it for each lane.
//!
//! A lane's end is heard from the event bus, since `wait_for_completion` first sleeps for 100 ms.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use wfaas::{
    EventSubscriber, RetryPolicy, StepDefinition, StepExecutor, StepId, StepResult,
    WorkflowContext, WorkflowData, WorkflowDefinition, WorkflowEngine, WorkflowError,
    WorkflowEvent, WorkflowId, WorkflowResult,
};

use crate::common::step::{self, Step};
use crate::common::workload::Workload;

const NAME: &str = "bench";

#[derive(Clone, Serialize, Deserialize)]
struct Lane(usize);

impl WorkflowData for Lane {
    fn workflow_type() -> &'static str {
        NAME
    }
}

struct Work {
    id: StepId,
    step: Step,
    snapshots: Mutex<Vec<String>>,
}

#[async_trait]
impl StepExecutor<Lane> for Work {
    async fn execute(&self, context: &mut WorkflowContext<Lane>) -> WorkflowResult<StepResult> {
        match self.step.run(context.data.0).await {
            Ok(()) => Ok(StepResult::Success),
            Err(error) => Err(WorkflowError::StepFailed {
                step_id: self.id.clone(),
                message: error.to_string(),
            }),
        }
    }

    async fn on_failure(
        &self,
        context: &WorkflowContext<Lane>,
        _: &WorkflowError,
    ) -> WorkflowResult<()> {
        let snapshot = step::snapshot(context.data.0);
        self.snapshots.lock().unwrap().push(snapshot);
        Ok(())
    }
}

/// Sends, for each lane that ends, whether it failed.
struct Endings(mpsc::UnboundedSender<bool>);

#[async_trait]
impl EventSubscriber for Endings {
    async fn on_event(&self, event: &WorkflowEvent) {
        let failed = match event {
            WorkflowEvent::WorkflowCompleted { .. } => false,
            WorkflowEvent::WorkflowFailed { .. } => true,
            _ => return,
        };
        self.0.send(failed).expect("the run waits for every lane");
    }
}

fn define(workload: Workload) -> WorkflowDefinition<Lane> {
    let mut definition = WorkflowDefinition::new(NAME, NAME)
        .with_default_timeout(step::TIMEOUT)
        .with_default_retry(RetryPolicy { max_attempts: 1, ..RetryPolicy::default() });
    let mut before = Vec::new();
    for layer in workload.shape.layers() {
        let names: Vec<_> = layer.clone().map(|index| format!("step {index}")).collect();
        let needs: Vec<_> = before.iter().map(String::as_str).collect();
        for (index, name) in layer.zip(&names) {
            let work = Work {
                id: StepId::new(name),
                step: workload.step(index),
                snapshots: Mutex::default(),
            };
            let step = StepDefinition::new(name, name, Arc::new(work)).depends_on(&needs);
            definition = definition.add_step(step);
        }
        before = names;
    }
    definition
}

pub async fn run(workload: Workload) -> usize {
    let engine = WorkflowEngine::new();
    engine.register_workflow(define(workload)).expect("the definition is valid");
    let (sender, mut endings) = mpsc::unbounded_channel();
    engine.event_bus().subscribe(Arc::new(Endings(sender))).await;
    for lane in 0..workload.lanes {
        let started = engine.start_workflow(WorkflowId::new(NAME), Lane(lane));
        started.await.expect("the workflow starts");
    }
    let mut failed = 0;
    for _ in 0..workload.lanes {
        failed += usize::from(endings.recv().await.expect("the engine is alive"));
    }
    failed
}
