//! The first test: a lane for each cluster, and within it a child lane for each of its pools.

use kube::api::{DeleteParams, ListParams, PostParams};
use kube::{Api, Client};
use laneway::{Cx, Handle, Plan, PlanError, Run, StepResult, ensure, ensure_eq};
use laneway_kubernetes::{CLUSTER_LABEL, Cluster, ClusterSpec, Fault, Pool};

use crate::object::{LIMIT, Object, attach_object, create};
use crate::{pools, settings, setup};

const CLUSTERS: [&str; 2] = ["east", "west"];

pub async fn run() -> StepResult<Run> {
    let (size, broken) = (settings::pools()?, settings::broken_pool());
    if let Some(name) = &broken {
        // Otherwise the run would pass for no good reason.
        let mut all = CLUSTERS.iter().flat_map(|cluster| pool_names(cluster, size));
        ensure!(
            all.any(|pool| pool == *name),
            "E2E_BREAK={name} is none of the pools, east-1 to east-{size} and west-1 to west-{size}"
        );
    }
    let (setup, client) = setup::plan()?;
    let plan = plan(client, size, broken)?;
    let clusters = async move |cx: Cx<()>| {
        let client = cx.get(client)?;
        Ok(CLUSTERS.map(|name| Object::new(&client, Cluster::new(name, ClusterSpec::default()))))
    };
    Ok(Run::new("clusters").setup(&setup).lanes_from(&plan, clusters).progress())
}

pub fn plan(
    client: Handle<Client>,
    size: usize,
    broken: Option<String>,
) -> Result<Plan<Object<Cluster>>, PlanError> {
    let scale = pools::plan()?;

    let mut plan = Plan::<Object<Cluster>>::builder("cluster");
    plan.step("create", create).timeout(LIMIT);
    plan.step("create pools", async move |cx| {
        cx.defer("delete pools", async |cx| {
            let (api, selector) = pools_of(&cx);
            api.delete_collection(&DeleteParams::default(), &selector).await?;
            Ok(())
        });
        let (cluster, (api, _)) = (cx.target().to_string(), pools_of(&cx));
        for (index, name) in pool_names(&cluster, size).enumerate() {
            let fault = (broken.as_ref() == Some(&name)).then_some(Fault::NodesNeverReady);
            let pool = Pool::sample(&cluster, &name, index == 0, fault);
            api.create(&PostParams::default(), &pool).await?;
        }
        Ok(())
    })
    .timeout(4 * LIMIT);
    let listed = plan
        .step("list pools", async move |cx| {
            let (api, selector) = pools_of(&cx);
            let listed = api.list(&selector).await?.items;
            ensure_eq!(listed.len(), size);
            Ok(listed)
        })
        .timeout(LIMIT)
        .handle();
    plan.step("pools", async move |cx| {
        let (client, listed) = (cx.get(client)?, cx.get(listed)?);
        let pools = listed.iter().map(|pool| Object::new(&client, pool.clone()));
        cx.run(scale.run(pools).concurrency(20)).await
    });
    // It also runs at the first failure of one of this cluster's pools.
    plan.snapshot("cluster", attach_object);
    plan.build()
}

fn pool_names(cluster: &str, size: usize) -> impl Iterator<Item = String> {
    (1..=size).map(move |number| format!("{cluster}-{number}"))
}

/// The API of pools, and what selects those of the lane's cluster.
fn pools_of(cx: &Cx<Object<Cluster>>) -> (Api<Pool>, ListParams) {
    let cluster = cx.target();
    (cluster.api_of(), ListParams::default().labels(&format!("{CLUSTER_LABEL}={cluster}")))
}
