//! The second test: upgrade each pool and scale it, and tag the cluster meanwhile.

use std::time::Duration;

use laneway::{Cx, Observed, Plan, PlanError, StepError, StepResult, ensure};
use serde_json::json;

use crate::machine_pools::{LIMIT, create, nodes_ready};
use crate::object::{Object, attach_object, wait};
use crate::resources::{Cluster, Pool};

const NODES: i32 = 5;

/// Takes an accepted write for a write that will happen.
pub fn naive() -> Result<Plan<Object<Pool>>, PlanError> {
    let mut plan = Plan::<Object<Pool>>::builder("naive pools");
    plan.step("create", create);
    plan.step("upgrade and scale", async |cx| {
        start_upgrade(&cx).await?;
        cx.target().scale(NODES).await?; // Arrives during the upgrade.
        nodes_ready(&cx, NODES, Duration::from_secs(8)).await
    });
    plan.snapshot("pool", attach_object);
    plan.build()
}

/// Writes nothing while the pool is busy, and trusts only what it observes.
pub fn careful() -> Result<Plan<Object<Pool>>, PlanError> {
    let mut plan = Plan::<Object<Pool>>::builder("careful pools");
    // Beside other pools, but never beside the tags.
    plan.step("create", create).shared(|pool| pool.namespace.clone());
    plan.step("upgrade and scale", async |cx| {
        start_upgrade(&cx).await?;
        let pool = cx.target();
        let observe = async || {
            Ok(match pool.get().await?.settled() {
                None => Observed::Busy("the pool is updating".into()),
                Some(status) if status.ready_nodes == NODES => Observed::Matches(()),
                Some(status) => Observed::Differs(format!("{} nodes", status.ready_nodes)),
            })
        };
        let apply = async || Ok(pool.scale(NODES).await?);
        Ok(wait(&cx, "the pool to scale", LIMIT).converge(observe, apply).await?)
    })
    .shared(|pool| pool.namespace.clone());
    plan.snapshot("pool", attach_object);
    plan.build()
}

/// Has the cluster to itself while its tags change.
pub fn tags() -> Result<Plan<Object<Cluster>>, PlanError> {
    let mut plan = Plan::<Object<Cluster>>::builder("cluster tags");
    plan.step("create", async |cx| Ok(cx.target().create().await?));
    plan.step("set tags", async |cx| {
        let cluster = cx.target();
        let observe = async || {
            Ok(match cluster.get().await?.settled() {
                None => Observed::Busy("the cluster is updating".into()),
                Some(status) => match &status.error {
                    Some(error) => return Err(StepError::fatal(error.clone())),
                    None if status.tags == ["nightly"] => Observed::Matches(()),
                    None => Observed::Differs(format!("{:?}", status.tags)),
                },
            })
        };
        let apply = async || Ok(cluster.patch(json!({ "tags": ["nightly"] })).await?);
        Ok(wait(&cx, "the tags to change", LIMIT).converge(observe, apply).await?)
    })
    .exclusive(|cluster| cluster.namespace.clone());
    plan.snapshot("cluster", attach_object);
    plan.build()
}

/// Returns once the controller has taken the upgrade up.
async fn start_upgrade(cx: &Cx<Object<Pool>>) -> StepResult {
    let pool = cx.target();
    pool.patch(json!({ "version": "1.34" })).await?;
    wait(cx, "the upgrade to start", LIMIT)
        .eventually(async || {
            let status = pool.get().await?.status.unwrap_or_default();
            ensure!(status.updating || status.version == "1.34", "the pool is idle");
            Ok(())
        })
        .await?;
    Ok(())
}
