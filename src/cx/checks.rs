//! The waits and commands that a task finishes before it is dropped, since they show nothing until they end.
//!
//! A task's own are those that it polls, on any context. Nothing tells who awaits one in a tokio task of the user's,
//! so every task stays for that. It fails none of them by itself: its error reaches the one that awaits it.

use std::collections::BTreeMap;
use std::future::pending;
use std::panic::Location;
use std::sync::Arc;

use foldhash::HashMap;

use super::context::RawCx;
use super::scope::{Scope, ScopeId, Ticket};
use super::shared::LaneShared;
use crate::runtime::Latch;
use crate::watchdog::ThreadSlot;

type Line = &'static Location<'static>;

tokio::task_local! {
    /// The context of the task that is being polled, which may wait on that of a step or of another lane.
    pub(super) static POLLED_TASK: RawCx;
}

/// Those of a lane.
#[derive(Default)]
pub(super) struct Checks {
    /// By the task that polls each, or else by its [`group`].
    open: BTreeMap<Ticket, (Line, Option<Arc<Latch>>)>,
    /// For each group, the last that has failed.
    failed: HashMap<ScopeId, (Line, u64)>,
    /// Counts up as one begins or fails.
    moment: u64,
}

/// Stands for the tasks that end together with those of `scope`: a cleanup's or hook's, or those of all the steps.
fn group(scope: &Scope) -> ScopeId {
    if scope.is_shielded() { scope.parent() } else { ScopeId::MAX }
}

/// One that is under way, until this is dropped.
#[derive(Default)]
pub(crate) struct Check {
    /// `None` if no task can be waiting for it.
    filed: Option<(Arc<LaneShared>, Ticket)>,
    /// In a tokio task, it opens when the lane's tasks can stay no longer.
    overdue: Option<Arc<Latch>>,
}

impl Check {
    /// What to tell one that is [`overdue`](Self::overdue).
    pub(crate) const OVERDUE: &str = "it had not ended a minute after the lane's tasks were due to";

    pub(crate) fn begin(cx: &RawCx, declared: Line) -> Self {
        let of_task = POLLED_TASK.try_with(|task| (task.lane().clone(), task.scope().id()));
        let (lane, scope, overdue) = match of_task {
            Ok((lane, task)) => (lane, task, None),
            // A monitor has its own last probe.
            Err(_) if ThreadSlot::own().is_in_lane() || cx.scope().control().is_some() => {
                return Self::default();
            }
            Err(_) => (cx.lane().clone(), group(cx.scope()), Some(Arc::default())),
        };
        let ticket = lane.with(|state| {
            let checks = &mut state.awaited.checks;
            checks.moment += 1;
            checks.open.insert((scope, checks.moment), (declared, overdue.clone()));
            (scope, checks.moment)
        });
        Self { filed: ticket.map(|ticket| (lane, ticket)), overdue }
    }

    /// Ends when it must give up with an error.
    pub(crate) async fn overdue(&self) {
        match &self.overdue {
            Some(latch) => Box::pin(latch.opened()).await,
            None => pending().await,
        }
    }

    pub(crate) fn fail(&self) {
        let Some((lane, ticket)) = self.filed.as_ref().filter(|_| self.overdue.is_some()) else {
            return;
        };
        lane.if_any(|state| {
            let checks = &mut state.awaited.checks;
            checks.moment += 1;
            checks.failed.insert(ticket.0, (checks.open.get(ticket)?.0, checks.moment))
        });
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        if let Some((lane, ticket)) = &self.filed {
            lane.if_any(|state| state.awaited.checks.open.remove(ticket));
        }
    }
}

/// The checks that a task had to stay for at one moment.
#[derive(Clone, Copy)]
pub(super) struct OpenChecks<'a> {
    task: &'a RawCx,
    moment: u64,
}

impl<'a> OpenChecks<'a> {
    pub(super) fn of(task: &'a RawCx) -> Self {
        let moment = task.lane().if_any(|state| Some(state.awaited.checks.moment));
        Self { task, moment: moment.unwrap_or(0) }
    }

    /// The line of the oldest of its own that has yet to end.
    pub(super) fn own(self) -> Option<Line> {
        Some(self.left_of(self.task.scope().id()).first()?.0)
    }

    /// The same of those in tokio tasks.
    pub(super) fn in_tokio_task(self) -> Option<Line> {
        Some(self.left_of(group(self.task.scope())).first()?.0)
    }

    /// The line of one in a tokio task that has failed since that moment.
    pub(super) fn failed_since(self) -> Option<Line> {
        let group = group(self.task.scope());
        let failed = self.task.lane().if_any(|it| it.awaited.checks.failed.get(&group).copied());
        failed.filter(|(_, moment)| *moment > self.moment).map(|(line, _)| line)
    }

    /// Has those in tokio tasks that have yet to end give up.
    pub(super) fn make_overdue(self) {
        let left = self.left_of(group(self.task.scope()));
        left.into_iter().filter_map(|(_, overdue)| overdue).for_each(|latch| latch.open());
    }

    fn left_of(self, scope: ScopeId) -> Vec<(Line, Option<Arc<Latch>>)> {
        let tickets = (scope, 0)..=(scope, self.moment);
        let left = |all: &Checks| all.open.range(tickets).map(|(_, it)| it.clone()).collect();
        self.task.lane().if_any(|state| Some(left(&state.awaited.checks))).unwrap_or_default()
    }
}
