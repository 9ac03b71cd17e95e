//! What a test's lanes share: an API server, a namespace on it, and the controller.

use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::api::core::v1::Namespace;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::wait::{await_condition, conditions::is_crd_established};
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use laneway::{Cx, Handle, Plan, Resource, StepResult};
use laneway_kubernetes::{Cluster, Pool, controller};
use serde::{Deserialize, Serialize};

use crate::control_plane::{self, connect};
use crate::settings;

/// The plan, and the handle of a client whose default namespace is the test's own.
pub fn plan() -> StepResult<(Plan<()>, Handle<Client>)> {
    let mut plan = Plan::<()>::builder("management cluster");
    plan.step_timeout(Duration::from_secs(120));

    let given = settings::kubeconfig()?;
    let is_private = given.is_none();
    let kubeconfig = match given {
        Some(file) => plan.step("use the given cluster", async move |_cx| Ok(file)).handle(),
        None => plan.step("start the servers", control_plane::start).handle(),
    };

    let client = plan
        .step("create a namespace", async move |cx| {
            let (kubeconfig, name) = (cx.get(kubeconfig)?, random_name()?);
            let client = connect(&kubeconfig, &name).await?;
            // On private servers it goes with their folder.
            if !is_private {
                let kubeconfig = kubeconfig.to_path_buf();
                cx.defer_removal(Sandbox { kubeconfig, name: name.clone() }).await?;
            }
            let mut namespace = Namespace::default();
            namespace.metadata.name = Some(name);
            Api::all(client.clone()).create(&PostParams::default(), &namespace).await?;
            Ok(client)
        })
        .handle();

    // They stay, since other runs on a given cluster may be using them.
    plan.step("install the definitions", async move |cx| {
        let api = Api::all(Client::clone(&*cx.get(client)?));
        for definition in [Pool::crd(), Cluster::crd()] {
            let name = definition.name_any();
            api.patch(&name, &PatchParams::apply("laneway"), &Patch::Apply(definition)).await?;
            await_condition(api.clone(), &name, is_crd_established()).await?;
        }
        Ok(())
    });

    // Like the servers, it goes on until the last lane has cleaned up.
    plan.step("start the controller", async move |cx| {
        let client = Client::clone(&*cx.get(client)?);
        cx.spawn("controller", async {
            controller::run(client).await;
            laneway::bail!("the controller has stopped")
        });
        Ok(())
    });

    Ok((plan.build()?, client))
}

/// The test's namespace on a cluster that outlives the run.
#[derive(Deserialize, Serialize)]
pub struct Sandbox {
    kubeconfig: PathBuf,
    name: String,
}

impl Resource for Sandbox {
    const KIND: &'static str = "namespace";

    async fn remove(self, _cx: Cx<()>) -> StepResult {
        let namespaces = Api::<Namespace>::all(connect(&self.kubeconfig, &self.name).await?);
        crate::object::delete(&namespaces, &self.name).await
    }
}

/// A name that no other run has, and that is known before the thing is created.
fn random_name() -> anyhow::Result<String> {
    Ok(format!("laneway-{:016x}", getrandom::u64()?))
}
