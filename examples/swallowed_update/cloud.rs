//! The system under test: a simulated cloud with two faults.
//!
//! 1. It accepts a change to a resource while an operation on it is in flight, and never acts on it.
//! 2. If an update of a cluster's tags overlaps one of its pools, whichever came second fails.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;
use tokio::sync::RwLock;

/// How long an operation takes.
const OPERATION: Duration = Duration::from_millis(500);

/// What the cloud's API says of a resource.
#[derive(Clone, Serialize)]
pub struct State<S> {
    pub desired: S,
    pub observed: S,
    pub busy: bool,
    /// Why the last operation failed. The resource then takes no more changes.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PoolSpec {
    pub version: &'static str,
    pub nodes: u32,
}

pub type Tags = BTreeSet<&'static str>;

#[derive(Clone)]
pub struct Cluster {
    name: &'static str,
    tags: Resource<Tags>,
    /// Held by operations in flight, only to tell when they clash: none of them waits for it.
    in_use: Arc<RwLock<()>>,
}

impl Cluster {
    pub fn new(name: &'static str) -> Self {
        Self { name, tags: Resource::new(Tags::new()), in_use: Arc::default() }
    }

    pub fn pools(&self, count: usize) -> Vec<Pool> {
        let pool = |n| Pool {
            name: format!("pool-{n}"),
            cluster: self.clone(),
            spec: Resource::new(PoolSpec { version: "1.33", nodes: 3 }),
        };
        (1..=count).map(pool).collect()
    }

    pub fn tags(&self) -> State<Tags> {
        self.tags.get()
    }

    pub fn add_tag(&self, tag: &'static str) -> Result<()> {
        let claim = || self.in_use.clone().try_write_owned().ok();
        self.tags.update(claim, |tags| _ = tags.insert(tag))
    }
}

pub struct Pool {
    name: String,
    cluster: Cluster,
    spec: Resource<PoolSpec>,
}

impl Pool {
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn get(&self) -> State<PoolSpec> {
        self.spec.get()
    }

    pub fn upgrade(&self, version: &'static str) -> Result<()> {
        self.update(|spec| spec.version = version)
    }

    pub fn scale(&self, nodes: u32) -> Result<()> {
        self.update(|spec| spec.nodes = nodes)
    }

    fn update(&self, change: impl FnOnce(&mut PoolSpec)) -> Result<()> {
        let claim = || self.cluster.in_use.clone().try_read_owned().ok();
        self.spec.update(claim, change)
    }
}

#[derive(Clone)]
struct Resource<S>(Arc<Mutex<State<S>>>);

impl<S: Clone + Send + 'static> Resource<S> {
    fn new(spec: S) -> Self {
        let state = State { desired: spec.clone(), observed: spec, busy: false, error: None };
        Self(Arc::new(Mutex::new(state)))
    }

    fn get(&self) -> State<S> {
        self.0.lock().unwrap().clone()
    }

    /// Records the change, and starts an operation that holds a `claim` on the cluster.
    fn update<Claim: Send + 'static>(
        &self,
        claim: impl FnOnce() -> Option<Claim>,
        change: impl FnOnce(&mut S),
    ) -> Result<()> {
        let mut state = self.0.lock().unwrap();
        if let Some(error) = &state.error {
            bail!("the resource has failed: {error}");
        }
        change(&mut state.desired);
        if state.busy {
            return Ok(()); // The first fault.
        }
        let Some(claim) = claim() else {
            state.error = Some("the cluster's tags and a pool were updated at once".into());
            return Ok(()); // The second.
        };

        state.busy = true;
        let (resource, goal) = (self.clone(), state.desired.clone());
        tokio::spawn(async move {
            tokio::time::sleep(OPERATION).await;
            drop(claim);
            let mut state = resource.0.lock().unwrap();
            state.observed = goal;
            state.busy = false;
        });
        Ok(())
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
