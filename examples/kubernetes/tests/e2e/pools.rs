//! A pool's child lane: it goes up by a node, back down, and to zero.

use std::time::Duration;

use laneway::{Cx, Plan, PlanError, StepResult, ensure};
use laneway_kubernetes::Pool;

use crate::object::{LIMIT, Object, attach_object, wait};

pub fn plan() -> Result<Plan<Object<Pool>>, PlanError> {
    let mut plan = Plan::<Object<Pool>>::builder("pool");
    plan.step_timeout(2 * LIMIT);

    let size = plan
        .step("is ready", async |cx| {
            let size = cx.target().manifest.spec.nodes;
            nodes_ready(&cx, size, LIMIT).await?;
            // This needs the controller and the servers, which the setup keeps for it.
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
