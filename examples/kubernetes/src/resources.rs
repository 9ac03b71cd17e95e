//! The custom resources: node pools, and the clusters that they belong to.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The label that names a pool's cluster.
pub const CLUSTER_LABEL: &str = "laneway.example/cluster";

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "laneway.example", version = "v1", kind = "Pool", namespaced)]
#[kube(status = "PoolStatus")]
#[kube(scale(spec_replicas_path = ".spec.nodes", status_replicas_path = ".status.readyNodes"))]
pub struct PoolSpec {
    pub nodes: i32,
    pub version: String,
    /// A system pool must keep a node.
    pub system: bool,
    /// How the controller should misbehave on this pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema, Serialize)]
pub enum Fault {
    NodesNeverReady,
    DropsUpdates,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    /// The last generation of the spec that the controller has finished with.
    pub observed_generation: i64,
    /// Whether an operation is in flight.
    pub updating: bool,
    pub ready_nodes: i32,
    pub version: String,
}

#[derive(Clone, Debug, Default, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "laneway.example", version = "v1", kind = "Cluster", namespaced)]
#[kube(status = "ClusterStatus")]
pub struct ClusterSpec {
    pub tags: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// The last generation of the spec that the controller has finished with.
    pub observed_generation: i64,
    pub tags: Vec<String>,
    /// Why the last update failed.
    pub error: Option<String>,
}

impl Pool {
    pub fn sample(cluster: &str, name: &str, system: bool, fault: Option<Fault>) -> Self {
        let version = "1.33".into();
        let mut pool = Self::new(name, PoolSpec { nodes: 3, version, system, fault });
        pool.labels_mut().insert(CLUSTER_LABEL.into(), cluster.into());
        pool
    }

    /// The name of its cluster.
    pub fn cluster(&self) -> String {
        self.labels().get(CLUSTER_LABEL).cloned().unwrap_or_default()
    }

    /// The status, if the controller has nothing more to do.
    pub fn settled(&self) -> Option<&PoolStatus> {
        let status = self.status.as_ref()?;
        (Some(status.observed_generation) == self.metadata.generation).then_some(status)
    }
}

impl Cluster {
    /// The status, if the controller has nothing more to do.
    pub fn settled(&self) -> Option<&ClusterStatus> {
        let status = self.status.as_ref()?;
        (Some(status.observed_generation) == self.metadata.generation).then_some(status)
    }
}
