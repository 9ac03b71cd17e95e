//! fn_graph: one graph, built once and streamed by every lane.

use std::sync::Arc;

use fn_graph::{DataAccessDyn, FnGraph, FnGraphBuilder, TypeIds};

use crate::common::by_hand::on_join_set;
use crate::common::step::{self, Step};
use crate::common::workload::Workload;

struct Node(Step);

impl DataAccessDyn for Node {
    fn borrows(&self) -> TypeIds {
        TypeIds::new()
    }

    fn borrow_muts(&self) -> TypeIds {
        TypeIds::new()
    }
}

fn build(workload: Workload) -> FnGraph<Node> {
    let mut graph = FnGraphBuilder::new();
    let mut before = Vec::new();
    for layer in workload.shape.layers() {
        let added: Vec<_> = layer.map(|index| graph.add_fn(Node(workload.step(index)))).collect();
        for &from in &before {
            for &to in &added {
                graph.add_logic_edge(from, to).expect("the graph has no cycle");
            }
        }
        before = added;
    }
    graph.build()
}

pub async fn run(workload: Workload) -> usize {
    let graph = Arc::new(build(workload));
    on_join_set(workload, |lane| {
        let graph = graph.clone();
        async move {
            let outcome = graph.try_for_each_concurrent(None, |node| node.0.run(lane)).await;
            outcome.map_err(|errors| (errors, step::snapshot(lane)))
        }
    })
    .await
}
