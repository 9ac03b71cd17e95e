//! A controller for pools and clusters. Its nodes are only numbers.
//!
//! Besides the faults that a pool can ask for, it has one of its own: an update of a cluster's tags
//! fails if one of its pools is being updated meanwhile.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::{Action, Controller};
use kube::runtime::events::{Event, EventType, Recorder};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use tokio::time::sleep;

use crate::resources::{Cluster, ClusterStatus, Fault, Pool, PoolStatus};

/// How long an operation takes.
const OPERATION: Duration = Duration::from_secs(1);

struct Context {
    pools: Api<Pool>,
    clusters: Api<Cluster>,
    recorder: Recorder,
    /// The pools that are being updated, each with its cluster.
    updating: Mutex<HashMap<String, String>>,
}

impl Context {
    fn pools_updating(&self, cluster: &Cluster) -> usize {
        let name = cluster.name_any();
        self.updating.lock().unwrap().values().filter(|cluster| **cluster == name).count()
    }
}

/// Reconciles the objects in the client's default namespace until dropped.
pub async fn run(client: Client) {
    let context = Arc::new(Context {
        pools: Api::default_namespaced(client.clone()),
        clusters: Api::default_namespaced(client.clone()),
        recorder: Recorder::new(client, "pool-controller".into()),
        updating: Mutex::default(),
    });
    let pools = Controller::new(context.pools.clone(), watcher::Config::default()).run(
        reconcile_pool,
        retry,
        context.clone(),
    );
    let clusters = Controller::new(context.clusters.clone(), watcher::Config::default()).run(
        reconcile_cluster,
        retry,
        context,
    );
    tokio::join!(pools.count(), clusters.count());
}

async fn reconcile_pool(cached: Arc<Pool>, context: Arc<Context>) -> kube::Result<Action> {
    if cached.settled().is_none() {
        // The cache may predate this controller's own last write.
        let pool = context.pools.get(&cached.name_any()).await?;
        if pool.settled().is_none() {
            update_pool(&pool, &context).await?;
        }
    }
    Ok(Action::await_change())
}

async fn update_pool(pool: &Pool, context: &Context) -> kube::Result<()> {
    let spec = &pool.spec;
    let goal = format!("{} nodes at version {}", spec.nodes, spec.version);
    publish(context, pool, EventType::Normal, "Updating", goal).await?;
    set_status(&context.pools, pool, json!({ "updating": true })).await?;
    context.updating.lock().unwrap().insert(pool.name_any(), pool.cluster());
    sleep(OPERATION).await;
    context.updating.lock().unwrap().remove(&pool.name_any());

    let mut ready_nodes = spec.nodes;
    let mut generation = pool.metadata.generation;
    match (spec.fault, &pool.status) {
        (Some(Fault::NodesNeverReady), Some(before))
            if before.observed_generation > 0 && before.ready_nodes < spec.nodes =>
        {
            ready_nodes = before.ready_nodes;
            let note = format!("node {} did not join the cluster", ready_nodes + 1);
            publish(context, pool, EventType::Warning, "NodeNotReady", note).await?;
        }
        (Some(Fault::DropsUpdates), _) => {
            // It signs off the newest spec, although it acted on an older one.
            generation = context.pools.get(&pool.name_any()).await?.metadata.generation;
        }
        _ => {}
    }
    let status = PoolStatus {
        observed_generation: generation.unwrap_or_default(),
        updating: false,
        ready_nodes,
        version: spec.version.clone(),
    };
    set_status(&context.pools, pool, status).await
}

async fn reconcile_cluster(cluster: Arc<Cluster>, context: Arc<Context>) -> kube::Result<Action> {
    if cluster.settled().is_some() {
        return Ok(Action::await_change());
    }
    let mut status = ClusterStatus {
        observed_generation: cluster.metadata.generation.unwrap_or_default(),
        error: None,
        ..cluster.status.clone().unwrap_or_default()
    };
    if status.tags != cluster.spec.tags {
        // Shorter than a pool's operation, so that none fits between the two looks.
        let before = context.pools_updating(&cluster);
        sleep(OPERATION / 2).await;
        match before.max(context.pools_updating(&cluster)) {
            0 => status.tags.clone_from(&cluster.spec.tags),
            pools => status.error = Some(format!("the tags clashed with {pools} pool updates")),
        }
    }
    set_status(&context.clusters, &cluster, status).await?;
    Ok(Action::await_change())
}

fn retry<K: Resource>(object: Arc<K>, error: &kube::Error, _context: Arc<Context>) -> Action {
    if matches!(error, kube::Error::Api(status) if status.code == 404) {
        return Action::await_change(); // It was deleted during the operation.
    }
    eprintln!("the controller will retry {}: {error}", object.name_any());
    Action::requeue(Duration::from_secs(1))
}

async fn set_status<K>(api: &Api<K>, object: &K, status: impl Serialize) -> kube::Result<()>
where
    K: Resource + DeserializeOwned,
{
    let patch = Patch::Merge(json!({ "status": status }));
    api.patch_status(&object.name_any(), &PatchParams::default(), &patch).await.map(drop)
}

async fn publish(
    context: &Context,
    pool: &Pool,
    type_: EventType,
    reason: &str,
    note: String,
) -> kube::Result<()> {
    // The recorder folds events that share an action into one, so each generation gets its own.
    let generation = pool.metadata.generation.unwrap_or_default();
    let event = Event {
        type_,
        reason: reason.into(),
        note: Some(note),
        action: format!("ApplyGeneration{generation}"),
        secondary: None,
    };
    context.recorder.publish(&event, &pool.object_ref(&())).await
}
