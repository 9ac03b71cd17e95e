//! The third test: each plan fails at each of its steps, which tries its hooks and cleanups.

use kube::Api;
use kube::api::PostParams;
use laneway::{Cx, Run, StepResult};
use laneway_kubernetes::{Cluster, ClusterSpec, Pool};

use crate::object::Object;
use crate::{clusters, pools, setup, swallowed_update};

pub async fn run() -> StepResult<Run> {
    let (setup, client) = setup::plan()?;
    let cluster = |prefix: &'static str| {
        async move |cx: Cx<()>, step: String| {
            let cluster = Cluster::new(&name(prefix, &step), ClusterSpec::default());
            Ok(Object::new(&*cx.get(client)?, cluster))
        }
    };
    let new_pool = async move |cx: Cx<()>, step: String| {
        let pool = Pool::sample("careful", &name("careful", &step), false, None);
        Ok(Object::new(&*cx.get(client)?, pool))
    };
    // In the first test, its cluster's lane creates it. This one goes with the namespace.
    let existing_pool = async move |cx: Cx<()>, step: String| {
        let client = cx.get(client)?;
        let pool = Pool::sample("alone", &name("alone", &step), false, None);
        let api = Api::<Pool>::default_namespaced(kube::Client::clone(&client));
        Ok(Object::new(&client, api.create(&PostParams::default(), &pool).await?))
    };
    Ok(Run::new("rehearsal")
        .setup(&setup)
        .rehearse_from(&clusters::plan(client, 2, None)?, cluster("cluster"))
        .rehearse_from(&pools::plan()?, existing_pool)
        .rehearse_from(&swallowed_update::careful()?, new_pool)
        .rehearse_from(&swallowed_update::tags()?, cluster("tags"))
        .progress())
}

fn name(prefix: &str, step: &str) -> String {
    format!("{prefix}-{}", step.replace(' ', "-"))
}
