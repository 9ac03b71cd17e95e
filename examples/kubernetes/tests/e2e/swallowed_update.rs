//! The second test: upgrade each pool and scale it, and tag the cluster meanwhile.

use std::time::Duration;

use laneway::{Cx, Observed, Plan, PlanError, Run, StepError, StepResult, ensure};
use laneway_kubernetes::{Cluster, ClusterSpec, Fault, Pool};
use serde_json::json;

use crate::object::{LIMIT, Object, attach_object, create, wait};
use crate::pools::nodes_ready;
use crate::{settings, setup};

const NODES: i32 = 5;

pub async fn run() -> StepResult<Run> {
    let size = settings::pools()?;
    let (setup, client) = setup::plan()?;
    let lossy_pools = |cluster: &'static str, size: usize| {
        async move |cx: Cx<()>| {
            let client = cx.get(client)?;
            Ok((1..=size).map(move |number| {
                let name = format!("{cluster}-{number}");
                Object::new(&client, Pool::sample(cluster, &name, false, Some(Fault::DropsUpdates)))
            }))
        }
    };
    let cluster = async move |cx: Cx<()>| {
        Ok([Object::new(&*cx.get(client)?, Cluster::new("careful", ClusterSpec::default()))])
    };
    Ok(Run::new("swallowed update")
        .setup(&setup)
        .lanes_from(&naive()?, lossy_pools("naive", 1))
        .lanes_from(&tags()?, cluster)
        .lanes_from(&careful()?, lossy_pools("careful", size))
        .concurrency(40)
        .progress())
}

/// Takes an accepted write for a write that will happen.
fn naive() -> Result<Plan<Object<Pool>>, PlanError> {
    let mut plan = Plan::<Object<Pool>>::builder("naive pools");
    plan.step_timeout(3 * LIMIT);
    plan.step("create", create_pool);
    plan.step("upgrade and scale", async |cx| {
        start_upgrade(&cx).await?;
        cx.target().scale(NODES).await?; // Arrives during the upgrade.
        nodes_ready(&cx, NODES, Duration::from_secs(8)).await
    })
    .known_failure("the controller drops an update that comes during another", |failure| {
        failure.message().contains("3 of 5 ready")
    });
    plan.snapshot("pool", attach_object);
    plan.build()
}

/// Writes nothing while the pool is busy, and trusts only what it observes.
pub fn careful() -> Result<Plan<Object<Pool>>, PlanError> {
    let mut plan = Plan::<Object<Pool>>::builder("careful pools");
    plan.step_timeout(3 * LIMIT);
    // Beside other pools, but never beside the tags.
    plan.step("create", create_pool).shared(|pool| pool.manifest.cluster());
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
    .shared(|pool| pool.manifest.cluster());
    plan.snapshot("pool", attach_object);
    plan.build()
}

/// Has the cluster to itself while its tags change.
pub fn tags() -> Result<Plan<Object<Cluster>>, PlanError> {
    let mut plan = Plan::<Object<Cluster>>::builder("cluster tags");
    plan.step_timeout(3 * LIMIT);
    plan.step("create", create);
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
    .exclusive(|cluster| cluster.to_string());
    plan.snapshot("cluster", attach_object);
    plan.build()
}

async fn create_pool(cx: Cx<Object<Pool>>) -> StepResult {
    create(cx.clone()).await?;
    nodes_ready(&cx, cx.target().manifest.spec.nodes, LIMIT).await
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
