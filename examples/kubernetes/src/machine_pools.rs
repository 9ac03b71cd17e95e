//! The first test: each pool goes up by a node, back down, and to zero.

use std::time::Duration;

use laneway::{Cx, Plan, PlanError, StepResult, ensure};

use crate::object::{Object, attach_object, wait};
use crate::resources::Pool;

pub const LIMIT: Duration = Duration::from_secs(30);

pub fn plan() -> Result<Plan<Object<Pool>>, PlanError> {
    let mut plan = Plan::<Object<Pool>>::builder("scale pools");

    plan.step("create", create);
    let size = plan
        .step("read size", async |cx| {
            let size = cx.target().get().await?.spec.nodes;
            cx.defer("restore size", async move |cx| scale(&cx, size).await);
            Ok(size)
        })
        .handle();
    plan.step("scale up", async move |cx| scale(&cx, *cx.get(size)? + 1).await);
    plan.step("scale down", async move |cx| scale(&cx, *cx.get(size)?).await);
    plan.step("scale to zero", async |cx| scale(&cx, 0).await)
        .when(|cx| Ok(!cx.target().manifest.spec.system));

    plan.snapshot("pool", attach_object);
    plan.build()
}

/// Creates the lane's pool, and waits for its nodes.
pub async fn create(cx: Cx<Object<Pool>>) -> StepResult {
    let pool = cx.target().create().await?;
    nodes_ready(&cx, pool.spec.nodes, LIMIT).await
}

async fn scale(cx: &Cx<Object<Pool>>, nodes: i32) -> StepResult {
    cx.target().scale(nodes).await?;
    nodes_ready(cx, nodes, LIMIT).await
}

pub async fn nodes_ready(cx: &Cx<Object<Pool>>, nodes: i32, within: Duration) -> StepResult {
    wait(cx, "nodes to be ready", within)
        .eventually(async || {
            let pool = cx.target().get().await?;
            let ready = pool.settled().ok_or("the pool is updating")?.ready_nodes;
            ensure!(ready == nodes, "{ready} of {nodes} ready");
            Ok(())
        })
        .await?;
    Ok(())
}
