//! The plan's probes, its watch and its states.

use std::time::Duration;

use futures::future::join_all;
use laneway::{Cx, StepResult, ensure};
use serde_json::{Value, json};

use crate::client::Member;
use crate::cluster::Cluster;
use crate::machines::Machine;

/// Killing the leader costs one change, and a busy machine may cause a few more.
const MAX_LEADER_CHANGES: u64 = 4;

/// Passes when the cluster consists of `expected` voters and nothing else.
pub async fn voters(cluster: &Cluster, expected: usize) -> StepResult {
    let members = cluster.members().await?;
    let learners = members.iter().filter(|member| member.is_learner).count();
    let voters = members.len() - learners;
    ensure!(
        (voters, learners) == (expected, 0),
        "{voters} voters and {learners} learners; the operator reports: {}",
        cluster.operator_status()
    );
    Ok(())
}

pub async fn few_leader_changes(cx: Cx<Cluster>) -> StepResult {
    let changes = cx.target().leader_changes().await?;
    ensure!(changes <= MAX_LEADER_CHANGES, "the leader has changed {changes} times");
    Ok(())
}

/// Marks each change to the members `known`. etcd has no watch on its membership, so this polls.
pub async fn watch_membership(cx: Cx<Cluster>, mut known: Vec<Member>) -> StepResult {
    loop {
        tokio::time::sleep(Duration::from_millis(50)).await;
        // An outage is for the monitors to judge.
        let Ok(members) = cx.target().members().await else {
            continue;
        };
        // Additions come first, so that one seen together with a removal fails the order check.
        for member in &members {
            let before = known.iter().find(|old| old.id == member.id);
            match (before.map(|old| old.is_learner), member.is_learner) {
                (None, true) => cx.mark("learner added"),
                (None, false) => cx.mark("voter added"),
                (Some(true), false) => cx.mark("learner promoted"),
                _ => {}
            }
        }
        if known.iter().any(|old| members.iter().all(|new| new.id != old.id)) {
            cx.mark("member removed");
        }
        known = members;
    }
}

pub async fn members(cx: Cx<Cluster>) -> StepResult<Value> {
    Ok(or_error(cx.target().members().await.map(|list| json!(list))))
}

/// What the operator is doing, and each machine's status. The lane adds the ends of their logs.
pub async fn machines(cx: Cx<Cluster>) -> StepResult<Value> {
    let machines = cx.target().machines().list();
    let statuses = join_all(machines.iter().map(|machine| machine.etcd.status())).await;
    let describe = |(machine, status): (&Machine, _)| json!({ "phase": machine.phase, "etcd": or_error(status) });
    let all: Vec<_> = machines.iter().zip(statuses).map(describe).collect();
    Ok(json!({ "operator": cx.target().operator_status(), "machines": all }))
}

/// A member that does not answer is evidence too, and no reason to stop collecting.
fn or_error(answer: anyhow::Result<Value>) -> Value {
    answer.unwrap_or_else(|error| json!({ "error": format!("{error:#}") }))
}
