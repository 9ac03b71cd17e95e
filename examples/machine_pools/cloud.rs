//! The system under test: a cloud's node pools, simulated in the process.

use std::fmt;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

/// How long a call to the cloud's API takes.
const LATENCY: Duration = Duration::from_millis(60);

/// A client for one node pool.
pub struct Pool {
    name: String,
    system: bool,
    /// How long a new node takes to become ready. In a broken pool it never does.
    boot_time: Option<Duration>,
    nodes: Mutex<Vec<Node>>,
}

#[derive(Clone)]
struct Node {
    ready_at: Option<Instant>,
}

impl Node {
    fn is_ready(&self) -> bool {
        self.ready_at.is_some_and(|at| at <= Instant::now())
    }
}

impl Pool {
    /// The first pool is the system pool. Sizes and boot times vary with `index`.
    pub fn new(index: usize, name: String, broken: bool) -> Self {
        let boot_time = Duration::from_millis([250, 600, 1200, 450, 900][index % 5]);
        let running = Node { ready_at: Some(Instant::now()) };
        Self {
            name,
            system: index == 0,
            boot_time: (!broken).then_some(boot_time),
            nodes: Mutex::new(vec![running; 1 + index % 3]),
        }
    }

    pub fn is_user_pool(&self) -> bool {
        !self.system
    }

    /// How many nodes the pool has, ready or not.
    pub async fn size(&self) -> usize {
        self.call().await.len()
    }

    /// How many of them are ready.
    pub async fn ready(&self) -> usize {
        self.call().await.iter().filter(|node| node.is_ready()).count()
    }

    /// Adds nodes, or removes the newest, and returns without waiting for any to boot.
    pub async fn scale(&self, size: usize) -> Result<()> {
        let mut nodes = self.call().await;
        ensure!(size > 0 || !self.system, "a system pool needs at least one node");
        let ready_at = self.boot_time.map(|time| Instant::now() + time);
        nodes.resize(size, Node { ready_at });
        Ok(())
    }

    pub async fn describe(&self) -> Value {
        let nodes = self.call().await;
        let describe = |(node, number): (&Node, u32)| {
            let status = if node.is_ready() { "Ready" } else { "NotReady" };
            json!({ "name": format!("{}-node-{number}", self.name), "status": status })
        };
        let all: Vec<_> = nodes.iter().zip(1..).map(describe).collect();
        json!({ "name": self.name, "system": self.system, "size": nodes.len(), "nodes": all })
    }

    async fn call(&self) -> MutexGuard<'_, Vec<Node>> {
        sleep(LATENCY).await;
        self.nodes.lock().unwrap()
    }
}

/// The name of the pool's lane.
impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
