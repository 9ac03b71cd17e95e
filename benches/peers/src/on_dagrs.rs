//! dagrs: a graph for each lane, since a graph owns its nodes' channels and fails as a whole.
//!
//! All nodes start at once. What orders them is that each waits on its input channels, as in the
//! crate's `compute_dag` example.

use std::sync::Arc;

use async_trait::async_trait;
use dagrs::{
    Action, Content, DagrsResult, DefaultNode, EnvVar, Graph, InChannels, NodeTable, OutChannels,
    Output,
};

use crate::common::by_hand::on_join_set;
use crate::common::step::{self, Step};
use crate::common::workload::Workload;

struct Work(Step, usize);

#[async_trait]
impl Action for Work {
    async fn run(
        &self,
        inputs: &mut InChannels,
        outputs: &mut OutChannels,
        _: Arc<EnvVar>,
    ) -> Output {
        if let Some(closed) = inputs.map(Result::err).await.into_iter().flatten().next() {
            return Output::error(closed);
        }
        if let Err(error) = self.0.run(self.1).await {
            return Output::execution_failed(error.to_string());
        }
        outputs.broadcast(Content::new(())).await;
        Output::empty()
    }
}

fn build(workload: Workload, lane: usize) -> DagrsResult<Graph> {
    let (mut graph, mut names) = (Graph::new(), NodeTable::new());
    let mut before = Vec::new();
    for layer in workload.shape.layers() {
        let added = layer.map(|index| {
            let work = Work(workload.step(index), lane);
            graph.add_node(DefaultNode::with_action(format!("step {index}"), work, &mut names))
        });
        let added = added.collect::<DagrsResult<Vec<_>>>()?;
        for from in before {
            graph.add_edge(from, added.iter().copied())?;
        }
        before = added;
    }
    Ok(graph)
}

pub async fn run(workload: Workload) -> usize {
    on_join_set(workload, |lane| async move {
        let mut graph = build(workload, lane).expect("the graph is valid");
        let report = graph.async_start().await;
        report.map_err(|error| (error, step::snapshot(lane)))
    })
    .await
}
