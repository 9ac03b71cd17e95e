//! The waits and commands that a task finishes before it is dropped, since they show nothing until they end.
//!
//! Those are the ones that it polls, on any context. Nothing tells who awaits one in a tokio task of the user's, so
//! that counts for every task which was started from the context that it uses.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::context::RawCx;
use super::scope::{ScopeId, Ticket, tickets_of};
use super::shared::LaneShared;
use crate::report::Nanos;
use crate::watchdog::ThreadSlot;

/// How long a tokio task has to pass on the result of a check.
const HANDOVER: Duration = Duration::from_secs(1);

tokio::task_local! {
    /// The context of the task that is being polled, which may wait on that of a step or of another lane.
    pub(super) static POLLED_TASK: RawCx;
}

/// Those of a lane.
#[derive(Default)]
pub(super) struct Checks {
    /// By the task that polls each, or else by the parent of the tasks that may await it.
    open: BTreeMap<Ticket, &'static Location<'static>>,
    begun: u64,
    /// For each such parent, when the result of the last that has ended should have arrived.
    handed_over: HashMap<ScopeId, Nanos>,
}

/// One that is under way, until this is dropped.
pub(crate) struct Check {
    lane: Arc<LaneShared>,
    ticket: Ticket,
    is_in_tokio_task: bool,
}

impl Check {
    /// `None` if no task can be waiting for it.
    pub(crate) fn begin(cx: &RawCx, declared: &'static Location<'static>) -> Option<Self> {
        let of_task = POLLED_TASK.try_with(|task| (task.lane().clone(), task.scope().id())).ok();
        let is_in_tokio_task = of_task.is_none() && !ThreadSlot::own().is_in_lane();
        let of_parent = || is_in_tokio_task.then(|| (cx.lane().clone(), cx.scope().parent()));
        let (lane, scope) = of_task.or_else(of_parent)?;
        let ticket = lane.with(|state| {
            let checks = &mut state.awaited.checks;
            checks.begun += 1;
            checks.open.insert((scope, checks.begun), declared);
            (scope, checks.begun)
        })?;
        Some(Self { lane, ticket, is_in_tokio_task })
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        let due = self.is_in_tokio_task.then(|| self.lane.run().now() + HANDOVER);
        self.lane.if_any(|state| {
            state.awaited.checks.handed_over.extend(due.map(|due| (self.ticket.0, due)));
            state.awaited.checks.open.remove(&self.ticket)
        });
    }
}

/// The checks that a task had at one moment.
pub(super) struct OpenChecks<'a> {
    cx: &'a RawCx,
    /// The number of the latest that the lane had begun.
    latest: u64,
}

impl<'a> OpenChecks<'a> {
    /// `None` if the task has none, and no result is on its way to it.
    pub(super) fn of(task: &'a RawCx) -> Option<Self> {
        let latest = task.lane().if_any(|state| Some(state.awaited.checks.begun))?;
        let checks = Self { cx: task, latest };
        (checks.first_left().is_some() || checks.handed_over() > task.run().now()).then_some(checks)
    }

    /// The line of one that has yet to end.
    pub(super) fn first_left(&self) -> Option<&'static Location<'static>> {
        self.first_of(self.cx.scope().id()).or_else(|| self.first_in_tokio_task())
    }

    pub(super) fn first_in_tokio_task(&self) -> Option<&'static Location<'static>> {
        self.first_of(self.cx.scope().parent())
    }

    /// When the results of those in tokio tasks that have ended should have arrived.
    pub(super) fn handed_over(&self) -> Nanos {
        let parent = self.cx.scope().parent();
        let due = self.cx.lane().if_any(|it| it.awaited.checks.handed_over.get(&parent).copied());
        due.unwrap_or_default()
    }

    fn first_of(&self, scope: ScopeId) -> Option<&'static Location<'static>> {
        self.cx.lane().if_any(|state| {
            let (ticket, line) = state.awaited.checks.open.range(tickets_of(scope)).next()?;
            (ticket.1 <= self.latest).then_some(*line)
        })
    }
}
