//! The machines of one cluster. Each is an etcd process with ports and a data folder of its own.

use std::sync::Mutex;

use anyhow::{Context, Result};
use laneway::{Cx, Process, StepResult};
use serde::Serialize;

use crate::client::Etcd;

/// A machine as it was when listed.
#[derive(Clone)]
pub struct Machine {
    pub name: String,
    pub phase: Phase,
    pub peer_url: String,
    pub etcd: Etcd,
    process: Option<Process>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Phase {
    /// Its etcd has yet to be started.
    New,
    Running,
    Dead,
    Deleted,
}

#[derive(Default)]
pub struct Machines {
    all: Mutex<Vec<Machine>>,
}

impl Machines {
    /// Every machine that the cluster has had, oldest first.
    pub fn list(&self) -> Vec<Machine> {
        self.all.lock().unwrap().clone()
    }

    /// A client for the oldest running machine.
    ///
    /// A member answers with its own view of the membership. Keeping to one member means that the
    /// view never goes back in time.
    pub fn etcd(&self) -> Result<Etcd> {
        let running = self.list().into_iter().find(|machine| machine.phase == Phase::Running);
        Ok(running.context("no machine is running")?.etcd)
    }

    pub fn add(&self, cx: &Cx<impl Send + Sync + 'static>) -> StepResult {
        let mut all = self.all.lock().unwrap();
        let name = format!("etcd-{}", all.len() + 1);
        let machine = Machine {
            phase: Phase::New,
            peer_url: format!("http://127.0.0.1:{}", cx.free_port()?),
            etcd: Etcd::new(format!("http://127.0.0.1:{}", cx.free_port()?)),
            process: None,
            name,
        };
        all.push(machine);
        Ok(())
    }

    /// Starts etcd on `machine`, to found a `"new"` cluster or join an `"existing"` one.
    ///
    /// The lane stops it among its cleanups, and puts the end of its log in every snapshot.
    pub async fn boot(
        &self,
        cx: &Cx<impl Send + Sync + 'static>,
        machine: &Machine,
        cluster_state: &str,
        peers: &[Machine],
    ) -> StepResult {
        let peers: Vec<_> =
            peers.iter().map(|peer| format!("{}={}", peer.name, peer.peer_url)).collect();
        let Machine { name, etcd, peer_url, .. } = machine;
        let mut command = crate::etcd::command(name, &cx.temp_dir().await?, &etcd.url, peer_url);
        command
            .args(["--initial-cluster", &peers.join(",")])
            .args(["--initial-cluster-state", cluster_state])
            .args(["--heartbeat-interval=50", "--election-timeout=500", "--pre-vote"]);
        let process = cx.process(name, &mut command).await?;
        self.set(name, Phase::Running, Some(process)).await
    }

    /// Kills the machine's etcd without warning.
    pub async fn kill(&self, name: &str) -> StepResult {
        self.set(name, Phase::Dead, None).await
    }

    pub async fn delete(&self, name: &str) -> StepResult {
        self.set(name, Phase::Deleted, None).await
    }

    /// Moves a machine to `phase`, and kills the process that it had.
    async fn set(&self, name: &str, phase: Phase, process: Option<Process>) -> StepResult {
        let earlier = {
            let mut all = self.all.lock().unwrap();
            let machine = all.iter_mut().find(|machine| machine.name == name);
            let machine = machine.with_context(|| format!("no machine is called {name}"))?;
            machine.phase = phase;
            std::mem::replace(&mut machine.process, process)
        };
        if let Some(earlier) = earlier {
            earlier.kill().await?;
        }
        Ok(())
    }
}
