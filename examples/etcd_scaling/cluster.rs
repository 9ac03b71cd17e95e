//! A lane's target: an etcd cluster, its machines and its operator.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use laneway::{Cx, StepResult};

use crate::client::Member;
use crate::machines::Machines;
use crate::operator::{Operator, Order, SIZE};

pub struct Cluster {
    name: String,
    operator: Arc<Operator>,
}

impl Cluster {
    pub fn new(name: String, order: Order) -> Self {
        Self { name, operator: Arc::new(Operator::new(Machines::default(), order)) }
    }

    /// Starts three members and the operator, without waiting for them.
    pub async fn start(&self, cx: &Cx<Self>) -> StepResult {
        let machines = self.machines();
        (0..SIZE).try_for_each(|_| machines.add(cx))?;
        let founders = machines.list();
        for machine in &founders {
            machines.boot(cx, machine, "new", &founders).await?;
        }
        cx.spawn("operator", self.operator.clone().run(cx.clone()));
        Ok(())
    }

    pub fn machines(&self) -> &Machines {
        &self.operator.machines
    }

    pub fn auto_replace(&self) -> bool {
        self.operator.auto_replace.load(Ordering::SeqCst)
    }

    pub fn set_auto_replace(&self, on: bool) {
        self.operator.auto_replace.store(on, Ordering::SeqCst);
    }

    pub fn operator_status(&self) -> String {
        self.operator.status.lock().unwrap().clone()
    }

    pub async fn members(&self) -> Result<Vec<Member>> {
        self.machines().etcd()?.members().await
    }

    pub async fn write(&self) -> Result<()> {
        self.machines().etcd()?.put("canary", &self.name).await
    }

    /// The name of the leader's machine, once every member is up.
    pub async fn leader(&self) -> Result<String> {
        let mut leader = None;
        for machine in self.machines().list() {
            let status = machine.etcd.status().await?;
            if status["leader"] == status["header"]["member_id"] {
                leader = Some(machine.name);
            }
        }
        leader.context("there is no leader")
    }

    /// How often the leader has changed since the first was elected.
    pub async fn leader_changes(&self) -> Result<u64> {
        let mut leaders = None;
        // Any of them may be dead or still starting, and a late joiner has seen fewer.
        for machine in self.machines().list() {
            let seen = machine.etcd.counter("etcd_server_leader_changes_seen_total");
            leaders = leaders.max(seen.await.ok());
        }
        Ok(leaders.context("no member answered")?.saturating_sub(1))
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
