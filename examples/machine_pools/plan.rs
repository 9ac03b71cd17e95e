//! The test: each pool goes up by a node, back down, and to zero.

use std::time::Duration;

use laneway::{Cx, Plan, PlanError, StepResult, ensure};

use crate::cloud::Pool;

pub fn scale_pools() -> Result<Plan<Pool>, PlanError> {
    let mut plan = Plan::<Pool>::builder("scale pools");

    let size = plan
        .step("read size", async |cx| {
            let size = cx.target().size().await;
            cx.defer("restore size", async move |cx| scale(&cx, size).await);
            Ok(size)
        })
        .handle();
    plan.step("scale up", async move |cx| scale(&cx, *cx.get(size)? + 1).await);
    plan.step("scale down", async move |cx| scale(&cx, *cx.get(size)?).await);
    plan.step("scale to zero", async |cx| scale(&cx, 0).await)
        .when(|cx| Ok(cx.target().is_user_pool()));

    // Runs at the failure, before "restore size" removes the node that caused it.
    // The summary compares it with the same of the pools that passed.
    plan.state("pool", async |cx| Ok(cx.target().describe().await));

    plan.build()
}

async fn scale(cx: &Cx<Pool>, nodes: usize) -> StepResult {
    let pool = cx.target();
    pool.scale(nodes).await?;
    cx.wait("nodes to be ready", Duration::from_secs(6))
        .eventually(async || {
            let ready = pool.ready().await;
            ensure!(ready == nodes, "{ready} of {nodes} ready");
            Ok(())
        })
        .await?;
    Ok(())
}
