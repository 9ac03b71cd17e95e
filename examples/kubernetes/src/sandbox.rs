//! A fresh namespace with the controller running on it.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Namespace;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::runtime::wait::{await_condition, conditions::is_crd_established};
use kube::{Api, Client, CustomResourceExt, ResourceExt};
use tokio::task::JoinHandle;

use crate::controller;
use crate::object::{Kind, Object};
use crate::resources::{Cluster, Pool};

/// How long the API server is given for each piece of set-up and teardown.
const LIMIT: Duration = Duration::from_secs(30);

pub struct Sandbox {
    client: Client,
    namespace: String,
    controller: JoinHandle<()>,
}

impl Sandbox {
    pub async fn create(client: Client) -> Result<Self> {
        for definition in [Pool::crd(), Cluster::crd()] {
            let name = definition.name_any();
            let api = Api::all(client.clone());
            let install = async {
                api.patch(&name, &PatchParams::apply("laneway"), &Patch::Apply(definition)).await?;
                anyhow::Ok(await_condition(api, &name, is_crd_established()).await?)
            };
            within_limit(format!("installing {name}"), install).await?;
        }

        let mut namespace = Namespace::default();
        namespace.metadata.generate_name = Some("laneway-".into());
        let namespaces = Api::all(client.clone());
        let create = async { Ok(namespaces.create(&PostParams::default(), &namespace).await?) };
        let namespace = within_limit("creating a namespace".into(), create).await?.name_any();

        let controller = tokio::spawn(controller::run(client.clone(), namespace.clone()));
        Ok(Self { client, namespace, controller })
    }

    /// A target for an object that its lane will create here.
    pub fn object<K: Kind>(&self, manifest: K) -> Object<K> {
        Object::new(&self.client, &self.namespace, manifest)
    }

    /// Stops the controller and deletes the namespace. The definitions stay, for other runs.
    pub async fn delete(self) -> Result<()> {
        self.controller.abort();
        let namespaces = Api::<Namespace>::all(self.client);
        let delete =
            async { Ok(namespaces.delete(&self.namespace, &DeleteParams::default()).await?) };
        within_limit(format!("deleting namespace {}", self.namespace), delete).await.map(drop)
    }
}

async fn within_limit<T>(what: String, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(LIMIT, work).await;
    outcome.with_context(|| format!("{what} took over {LIMIT:?}"))?.context(what)
}
