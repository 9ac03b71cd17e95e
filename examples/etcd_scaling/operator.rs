//! The system under test: an operator that keeps etcd's members in step with the machines.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use laneway::{Cx, StepResult};
use tokio::time::sleep;

use crate::client::{Etcd, Member};
use crate::machines::{Machine, Machines, Phase};

/// How many machines a cluster should have.
pub const SIZE: usize = 3;
/// How long a learner is given to catch up before the operator tries to promote it.
const CATCH_UP: Duration = Duration::from_secs(2);

/// What the operator does about a member whose machine was deleted.
#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    RemoveFirst,
    /// The bug: it wants the replacement in first, and etcd adds nothing while a member is down.
    AddFirst,
}

pub struct Operator {
    pub machines: Machines,
    /// Whether it deletes dead machines and orders new ones unasked.
    pub auto_replace: AtomicBool,
    /// How its latest pass went.
    pub status: Mutex<String>,
    order: Order,
}

impl Operator {
    pub fn new(machines: Machines, order: Order) -> Self {
        let status = Mutex::new("not started".into());
        Self { machines, auto_replace: AtomicBool::new(true), status, order }
    }

    pub async fn run(self: Arc<Self>, cx: Cx<impl Send + Sync + 'static>) -> StepResult {
        loop {
            let status = match self.reconcile(&cx).await {
                Ok(()) => "no errors".into(),
                Err(error) => format!("{error:#}"),
            };
            *self.status.lock().unwrap() = status;
            sleep(Duration::from_millis(200)).await;
        }
    }

    /// Makes at most one change to the membership.
    async fn reconcile(&self, cx: &Cx<impl Send + Sync + 'static>) -> StepResult {
        if self.auto_replace.load(Ordering::SeqCst) {
            for machine in self.machines_that(|phase| phase == Phase::Dead) {
                self.machines.delete(&machine.name).await?;
            }
            self.order_missing_machines(cx)?;
        }

        let etcd = self.machines.etcd()?;
        let members = etcd.members().await?;
        let deleted = self.machines_that(|phase| phase == Phase::Deleted);
        let orphan = deleted.iter().find_map(|machine| member_on(machine, &members));
        if let Some(orphan) = orphan {
            if self.order == Order::AddFirst {
                self.order_missing_machines(cx)?;
                self.join(cx, &etcd, &members).await?;
            }
            let removal = etcd.remove(orphan).await;
            return Ok(removal.with_context(|| format!("removing {}", orphan.name))?);
        }
        if let Some(learner) =
            members.iter().find(|member| member.is_learner && !member.name.is_empty())
        {
            sleep(CATCH_UP).await;
            let promotion = etcd.promote(learner).await;
            return Ok(promotion.with_context(|| format!("promoting {}", learner.name))?);
        }
        self.join(cx, &etcd, &members).await
    }

    /// Brings a new machine in as a learner, if there is one.
    async fn join(
        &self,
        cx: &Cx<impl Send + Sync + 'static>,
        etcd: &Etcd,
        members: &[Member],
    ) -> StepResult {
        let Some(new) = self.machines_that(|phase| phase == Phase::New).pop() else {
            return Ok(());
        };
        // An earlier request that timed out may have been carried out all the same.
        if member_on(&new, members).is_none() {
            let addition = etcd.add_learner(&new.peer_url).await;
            addition.with_context(|| format!("adding {}", new.name))?;
        }
        let mut peers = self.machines.list();
        peers.retain(|peer| peer.name == new.name || member_on(peer, members).is_some());
        self.machines.boot(cx, &new, "existing", &peers).await
    }

    fn order_missing_machines(&self, cx: &Cx<impl Send + Sync + 'static>) -> StepResult {
        let present = self.machines_that(|phase| phase != Phase::Deleted).len();
        (present..SIZE).try_for_each(|_| self.machines.add(cx))
    }

    fn machines_that(&self, keep: fn(Phase) -> bool) -> Vec<Machine> {
        let mut machines = self.machines.list();
        machines.retain(|machine| keep(machine.phase));
        machines
    }
}

fn member_on<'a>(machine: &Machine, members: &'a [Member]) -> Option<&'a Member> {
    members.iter().find(|member| member.peer_urls.contains(&machine.peer_url))
}
