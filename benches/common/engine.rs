//! The work on laneway, with a timeout on each step, a snapshot hook and a cancel signal.

use std::fmt;

use laneway::{Plan, Report, Run, Status};
use tokio_util::sync::CancellationToken;

use super::step;
use super::workload::Workload;

/// How the lanes meet at their middle step.
#[derive(Clone, Copy, PartialEq)]
pub enum Meeting {
    Never,
    OneKey,
    Barrier,
}

/// A target, which the run names through `Display`.
struct Lane(usize);

impl fmt::Display for Lane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "lane-{}", self.0)
    }
}

fn plan(workload: Workload, meeting: Meeting) -> Plan<Lane> {
    let mut plan = Plan::<Lane>::builder("bench");
    plan.step_timeout(step::TIMEOUT);
    plan.snapshot("state", async |cx, _failure| {
        cx.attach("state.json", step::snapshot(cx.target().0));
        Ok(())
    });
    let mut last = None;
    for layer in workload.shape.layers() {
        // A step follows all before it by default, so only those side by side need wiring.
        let fork = last.filter(|_| layer.len() > 1);
        for index in layer {
            let meeting = if index == workload.middle() { meeting } else { Meeting::Never };
            if meeting == Meeting::Barrier {
                plan.barrier("meet");
            }
            let body = workload.step(index);
            let mut step = plan
                .step(format!("step {index}"), async move |cx| Ok(body.run(cx.target().0).await?));
            if let Some(fork) = fork {
                step = step.needs(fork);
            }
            if meeting == Meeting::OneKey {
                step = step.exclusive(|_| "cluster");
            }
            last = Some(step.handle());
        }
    }
    plan.build().expect("the plan is valid")
}

/// Builds the plan and a run of it that `cancel` stops.
pub fn cancellable(
    workload: Workload,
    meeting: Meeting,
    cancel: impl Future + Send + 'static,
) -> Run {
    plan(workload, meeting)
        .run((0..workload.lanes).map(Lane))
        .max_snapshots(workload.lanes)
        .cancel_on(cancel)
}

/// Builds the plan and a run of it whose cancel signal never comes.
pub fn prepare(workload: Workload, meeting: Meeting) -> Run {
    cancellable(workload, meeting, CancellationToken::new().cancelled_owned())
}

/// Counts the lanes that did not pass.
pub fn failed(report: &Report) -> usize {
    report.lanes().len() - report.count(Status::Passed)
}

pub async fn run(workload: Workload, meeting: Meeting) -> usize {
    failed(&prepare(workload, meeting).await)
}
