//! The machines of one cluster. Each is an etcd process with ports and a data folder of its own.

use std::io;
use std::path::PathBuf;
use std::sync::Mutex;

use anyhow::{Context, Result};
use serde::Serialize;
use tempfile::TempDir;

use crate::client::Etcd;
use crate::server::{self, Server};

/// A machine as it was when listed.
#[derive(Clone)]
pub struct Machine {
    pub name: String,
    pub phase: Phase,
    pub peer_url: String,
    pub etcd: Etcd,
    log: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Phase {
    /// Its etcd has yet to be started.
    New,
    Running,
    Dead,
    Deleted,
}

impl Machine {
    pub fn log_tail(&self) -> io::Result<String> {
        server::tail(&self.log, 100)
    }
}

pub struct Machines {
    // Fields drop in order: the processes end before their folder goes.
    all: Mutex<Vec<(Machine, Option<Server>)>>,
    dir: TempDir,
}

impl Machines {
    pub fn new() -> Result<Self> {
        let dir = TempDir::with_prefix("laneway-etcd-").context("creating a folder for etcd")?;
        Ok(Self { all: Mutex::default(), dir })
    }

    /// Every machine that the cluster has had, oldest first.
    pub fn list(&self) -> Vec<Machine> {
        let all = self.all.lock().unwrap();
        all.iter().map(|(machine, _)| machine.clone()).collect()
    }

    /// A client for the oldest running machine.
    ///
    /// A member answers with its own view of the membership. Keeping to one member means that the
    /// view never goes back in time.
    pub fn etcd(&self) -> Result<Etcd> {
        let mut all = self.all.lock().unwrap();
        let (machine, server) = all
            .iter_mut()
            .find_map(|(machine, server)| Some((machine, server.as_mut()?)))
            .context("no machine is running")?;
        server.check().with_context(|| format!("{} is down", machine.name))?;
        Ok(machine.etcd.clone())
    }

    pub fn add(&self) -> Result<()> {
        let mut all = self.all.lock().unwrap();
        let name = format!("etcd-{}", all.len() + 1);
        let machine = Machine {
            phase: Phase::New,
            peer_url: format!("http://{}", server::free_address()?),
            etcd: Etcd::new(format!("http://{}", server::free_address()?)),
            log: self.dir.path().join(format!("{name}.log")),
            name,
        };
        all.push((machine, None));
        Ok(())
    }

    /// Starts etcd on `machine`, to found a `"new"` cluster or join an `"existing"` one.
    pub fn boot(&self, machine: &Machine, cluster_state: &str, peers: &[Machine]) -> Result<()> {
        let peers: Vec<_> =
            peers.iter().map(|peer| format!("{}={}", peer.name, peer.peer_url)).collect();
        let Machine { name, etcd, peer_url, log, .. } = machine;
        let mut command = server::etcd_command(name, self.dir.path(), &etcd.url, peer_url);
        command
            .args(["--initial-cluster", &peers.join(",")])
            .args(["--initial-cluster-state", cluster_state])
            .args(["--heartbeat-interval=50", "--election-timeout=500", "--pre-vote"]);
        let server = Server::start(&mut command, log.clone())?;
        self.set(name, Phase::Running, Some(server))
    }

    /// Kills the machine's etcd without warning.
    pub fn kill(&self, name: &str) -> Result<()> {
        self.set(name, Phase::Dead, None)
    }

    /// Deletes the machine. Its log stays, for snapshots.
    pub fn delete(&self, name: &str) -> Result<()> {
        self.set(name, Phase::Deleted, None)
    }

    /// Ends every process and removes the folder. A drop does the same, but cannot report an error.
    pub fn destroy(&self) -> Result<()> {
        self.all.lock().unwrap().clear();
        let dir = self.dir.path();
        std::fs::remove_dir_all(dir).with_context(|| format!("removing {}", dir.display()))
    }

    fn set(&self, name: &str, phase: Phase, server: Option<Server>) -> Result<()> {
        let mut all = self.all.lock().unwrap();
        let entry = all.iter_mut().find(|(machine, _)| machine.name == name);
        let (machine, process) = entry.with_context(|| format!("no machine is called {name}"))?;
        machine.phase = phase;
        *process = server;
        Ok(())
    }
}
