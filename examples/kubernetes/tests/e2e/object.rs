//! A lane's target: one Kubernetes object, with the waits and the snapshot that any kind needs.

use std::fmt::{self, Debug, Write};
use std::time::Duration;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Event;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher::watch_object};
use kube::{Api, Client, Resource, ResourceExt};
use laneway::{Cx, Failure, StepResult, Wait};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// How long the controller is given for an operation.
pub const LIMIT: Duration = Duration::from_secs(30);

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

impl Kind for laneway_kubernetes::Pool {}
impl Kind for laneway_kubernetes::Cluster {}

pub struct Object<K> {
    /// The object as it was listed, or as it is to be created.
    pub manifest: K,
    client: Client,
}

impl<K: Kind> Object<K> {
    /// It is in the client's default namespace.
    pub fn new(client: &Client, manifest: K) -> Self {
        Self { manifest, client: client.clone() }
    }

    /// The API of any kind in its namespace.
    pub fn api_of<O>(&self) -> Api<O>
    where
        O: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        Api::default_namespaced(self.client.clone())
    }

    pub async fn get(&self) -> kube::Result<K> {
        self.api().get(&self.name()).await
    }

    /// Changes the given fields of the spec.
    pub async fn patch(&self, spec: Value) -> kube::Result<()> {
        let patch = Patch::Merge(json!({ "spec": spec }));
        self.api().patch(&self.name(), &PatchParams::default(), &patch).await.map(drop)
    }

    /// Scales it as `kubectl scale` would, through the subresource.
    pub async fn scale(&self, replicas: i32) -> kube::Result<()> {
        let patch = Patch::Merge(json!({ "spec": { "replicas": replicas } }));
        self.api().patch_scale(&self.name(), &PatchParams::default(), &patch).await.map(drop)
    }

    fn api(&self) -> Api<K> {
        self.api_of()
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

/// A step: creates the lane's object, which a cleanup deletes.
pub async fn create<K: Kind>(cx: Cx<Object<K>>) -> StepResult {
    let object = cx.target();
    // First, since a request that is cut short may still take effect.
    cx.defer("delete", async |cx| delete(&cx.target().api(), &cx.target().name()).await);
    object.api().create(&PostParams::default(), &object.manifest).await?;
    Ok(())
}

/// Deletes an object, if it is there.
pub async fn delete<K: Clone + Debug + DeserializeOwned>(api: &Api<K>, name: &str) -> StepResult {
    match api.delete(name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => Ok(deleted.map(drop)?),
    }
}

/// A wait that probes whenever the lane's object changes, and rarely otherwise.
#[track_caller] // A timeout then points at the caller's line.
pub fn wait<'a, K: Kind>(cx: &'a Cx<Object<K>>, what: &str, within: Duration) -> Wait<'a> {
    let object = cx.target();
    let changes = watch_object(object.api(), &object.name()).default_backoff();
    cx.wait(what, within).every(Duration::from_secs(5)).wake_on(changes)
}

/// A snapshot hook: the object as the API server has it, and a short account with its events.
pub async fn attach_object<K: Kind>(cx: Cx<Object<K>>, failure: Failure) -> StepResult {
    let (object, kind) = (cx.target(), K::kind(&()));
    let name = kind.to_lowercase();
    let mut current = object.get().await?;
    current.meta_mut().managed_fields = None; // Bookkeeping, which kubectl hides too.
    let current = serde_json::to_value(current)?;
    cx.attach_json(format!("{name}.json"), &current)?;

    let mut text = format!("spec: {}\nstatus: {}\n", current["spec"], current["status"]);
    let about = format!("involvedObject.kind={kind},involvedObject.name={object}");
    for event in object.api_of::<Event>().list(&ListParams::default().fields(&about)).await? {
        let words = [event.type_, event.reason, event.message].map(Option::unwrap_or_default);
        writeln!(text, "event: {}", words.join(" "))?;
    }
    cx.attach(format!("{name}.txt"), text);
    // The summary quotes it first, unless this is only the parent of the lane that failed.
    if failure.lane() == Some(cx.lane()) {
        cx.highlight(format!("{name}.txt"));
    }
    Ok(())
}
