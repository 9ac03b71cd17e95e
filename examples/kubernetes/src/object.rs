//! A lane's target: one Kubernetes object, with the waits and the snapshot that any kind needs.

use std::fmt::{self, Debug};
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Event;
use kube::api::{ListParams, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher::watch_object};
use kube::{Api, Client, Resource, ResourceExt};
use laneway::{Cx, Failure, StepResult, Wait};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// A namespaced kind of object.
pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + DeserializeOwned
    + Serialize
    + Send
    + Sync
    + 'static
{
}

impl Kind for crate::resources::Pool {}
impl Kind for crate::resources::Cluster {}

pub struct Object<K> {
    pub namespace: String,
    /// What [`Object::create`] sends.
    pub manifest: K,
    api: Api<K>,
    events: Api<Event>,
}

impl<K: Kind> Object<K> {
    pub fn new(client: &Client, namespace: &str, manifest: K) -> Self {
        Self {
            namespace: namespace.into(),
            manifest,
            api: Api::namespaced(client.clone(), namespace),
            events: Api::namespaced(client.clone(), namespace),
        }
    }

    pub async fn create(&self) -> kube::Result<K> {
        self.api.create(&PostParams::default(), &self.manifest).await
    }

    pub async fn get(&self) -> kube::Result<K> {
        self.api.get(&self.name()).await
    }

    /// Changes the given fields of the spec.
    pub async fn patch(&self, spec: Value) -> kube::Result<()> {
        let patch = Patch::Merge(json!({ "spec": spec }));
        self.api.patch(&self.name(), &PatchParams::default(), &patch).await.map(drop)
    }

    /// Scales it as `kubectl scale` would, through the subresource.
    pub async fn scale(&self, replicas: i32) -> kube::Result<()> {
        let patch = Patch::Merge(json!({ "spec": { "replicas": replicas } }));
        self.api.patch_scale(&self.name(), &PatchParams::default(), &patch).await.map(drop)
    }

    fn name(&self) -> String {
        self.manifest.name_any()
    }
}

impl<K: Kind> fmt::Display for Object<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name())
    }
}

/// A wait that probes whenever the lane's object changes, and rarely otherwise.
#[track_caller] // A timeout then points at the caller's line.
pub fn wait<'a, K: Kind>(cx: &'a Cx<Object<K>>, what: &str, within: Duration) -> Wait<'a> {
    let object = cx.target();
    let changes = watch_object(object.api.clone(), &object.name()).default_backoff();
    cx.wait(what, within).every(Duration::from_secs(5)).wake_on(changes)
}

/// A snapshot hook: the object as the API server has it, and its events.
pub async fn attach_object<K: Kind>(cx: Cx<Object<K>>, _failure: Failure) -> StepResult {
    let object = cx.target();
    let kind = K::kind(&());
    let mut current = object.get().await?;
    current.meta_mut().managed_fields = None; // Bookkeeping, which kubectl hides too.
    cx.attach_json(format!("{}.json", kind.to_lowercase()), &current)?;

    let about = format!("involvedObject.kind={kind},involvedObject.name={object}");
    let events = object.events.list(&ListParams::default().fields(&about)).await?;
    Ok(cx.attach_json("events.json", &events.items)?)
}
