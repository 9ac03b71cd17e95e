//! The tests: upgrade each pool and scale it, and tag the cluster meanwhile.

use std::fmt::Debug;
use std::time::Duration;

use laneway::{Cx, Failure, Observed, Plan, PlanError, StepError, StepResult, ensure};

use crate::cloud::{Cluster, Pool, State};

const NODES: u32 = 5;
const LIMIT: Duration = Duration::from_secs(30);

/// Takes an accepted write for a write that will happen.
pub fn naive() -> Result<Plan<Pool>, PlanError> {
    let mut plan = Plan::<Pool>::builder("naive pools");
    plan.step("upgrade and scale", async |cx| {
        let pool = cx.target();
        pool.upgrade("1.34")?;
        pool.scale(NODES)?; // Arrives during the upgrade.
        cx.wait("the pool to scale", Duration::from_secs(3))
            .eventually(async || {
                let nodes = pool.get().observed.nodes;
                ensure!(nodes == NODES, "{nodes} of {NODES} nodes");
                Ok(())
            })
            .await?;
        Ok(())
    });
    plan.snapshot("pool", attach_pool);
    plan.build()
}

/// Writes nothing while the pool is busy, and trusts only what it observes.
pub fn careful() -> Result<Plan<Pool>, PlanError> {
    let mut plan = Plan::<Pool>::builder("careful pools");
    plan.step("upgrade and scale", async |cx| {
        let pool = cx.target();
        pool.upgrade("1.34")?;
        cx.wait("the pool to scale", LIMIT)
            .converge(
                async || observe(pool.get(), |pool| pool.nodes == NODES),
                async || Ok(pool.scale(NODES)?),
            )
            .await?;
        Ok(())
    })
    .shared(|pool| pool.cluster().to_string()); // Beside other pools, but never beside the tags.
    plan.snapshot("pool", attach_pool);
    plan.build()
}

/// Has the cluster to itself while its tags change.
pub fn tags() -> Result<Plan<Cluster>, PlanError> {
    let mut plan = Plan::<Cluster>::builder("cluster tags");
    plan.step("add a tag", async |cx| {
        let cluster = cx.target();
        cx.wait("the tag to appear", LIMIT)
            .converge(
                async || observe(cluster.tags(), |tags| tags.contains("nightly")),
                async || Ok(cluster.add_tag("nightly")?),
            )
            .await?;
        Ok(())
    })
    .exclusive(|cluster| cluster.to_string());
    plan.snapshot("tags", async |cx, _failure| {
        Ok(cx.attach_json("tags.json", &cx.target().tags())?)
    });
    plan.build()
}

fn observe<S: Debug>(state: State<S>, done: fn(&S) -> bool) -> StepResult<Observed<()>> {
    Ok(match state {
        State { error: Some(error), .. } => return Err(StepError::fatal(error)),
        State { busy: true, .. } => Observed::Busy("an operation is in flight".into()),
        State { observed, .. } if done(&observed) => Observed::Matches(()),
        State { observed, .. } => Observed::Differs(format!("{observed:?}")),
    })
}

async fn attach_pool(cx: Cx<Pool>, _failure: Failure) -> StepResult {
    Ok(cx.attach_json("pool.json", &cx.target().get())?)
}
