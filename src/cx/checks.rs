//! The waits and commands that a task finishes before it is dropped, since they show nothing until they end.
//!
//! A task's own are those that it polls, on any context. Nothing tells who awaits one in a tokio task of the user's,
//! so every task stays for that.

use std::collections::BTreeMap;
use std::future::pending;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::context::RawCx;
use super::scope::{Scope, ScopeId, Ticket};
use super::shared::LaneShared;
use crate::runtime::Latch;

/// How long a task has for a wait or a command, as a monitor has to recover, and then for its error to be returned.
pub(super) const LONGEST_CHECK: Duration = Duration::from_secs(60);

pub(super) type Line = &'static Location<'static>;

tokio::task_local! {
    /// The context of the task that is being polled or dropped, which may wait on that of a step or of another lane.
    pub(super) static POLLED_TASK: RawCx;
    static IN_LANE: ();
}

/// Runs a lane's own code, which is its steps, tasks and cleanups and the drops of what those have kept.
#[inline]
pub(crate) fn in_lane<R>(run: impl FnOnce() -> R) -> R {
    IN_LANE.sync_scope((), run)
}

/// False in the user's own tokio tasks and threads.
pub(super) fn is_in_lane() -> bool {
    IN_LANE.try_with(|()| ()).is_ok()
}

/// Who polls a check.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PolledBy {
    Task(ScopeId),
    /// A step, cleanup, hook or monitor, which the lane itself waits for.
    Lane,
    TokioTask,
}

/// Who polls a check on `cx`, and the context that it counts for.
pub(super) fn polled_by(cx: &RawCx) -> (PolledBy, RawCx) {
    match POLLED_TASK.try_with(RawCx::clone) {
        Ok(task) => (PolledBy::Task(task.scope().id()), task),
        // Whoever polls for a monitor, that has its own last probe.
        Err(_) if is_in_lane() || cx.scope().control().is_some() => (PolledBy::Lane, cx.clone()),
        Err(_) => (PolledBy::TokioTask, cx.clone()),
    }
}

/// Stands for the tasks that end together with those of `scope`: a cleanup's or hook's, or those of all the steps.
fn group(scope: &Scope) -> ScopeId {
    if scope.is_shielded() { scope.parent() } else { ScopeId::MAX }
}

/// Where the checks of `by` are filed.
fn owner(by: PolledBy, scope: &Scope) -> ScopeId {
    if let PolledBy::Task(task) = by { task } else { group(scope) }
}

/// Those of a lane that are under way, by their [`owner`].
#[derive(Default)]
pub(super) struct Checks {
    open: BTreeMap<Ticket, (Line, Option<Arc<Latch>>)>,
    begun: u64,
}

/// One that is under way, until this is dropped.
#[derive(Default)]
pub(crate) struct Check {
    filed: Option<(Arc<LaneShared>, Ticket)>,
    /// In a tokio task, it opens when the lane's tasks can stay no longer.
    overdue: Option<Arc<Latch>>,
}

impl Check {
    /// What to tell one that is [`overdue`](Self::overdue).
    pub(crate) const OVERDUE: &str = "it had not ended a minute after the lane's tasks were due to";

    pub(crate) fn begin(cx: &RawCx, declared: Line) -> Self {
        let (by, cx) = polled_by(cx);
        if by == PolledBy::Lane {
            return Self::default();
        }
        let (owner, overdue) =
            (owner(by, cx.scope()), (by == PolledBy::TokioTask).then(Arc::default));
        let ticket = cx.lane().with(|state| {
            let checks = &mut state.awaited.checks;
            checks.begun += 1;
            checks.open.insert((owner, checks.begun), (declared, overdue.clone()));
            (owner, checks.begun)
        });
        Self { filed: ticket.map(|ticket| (cx.lane().clone(), ticket)), overdue }
    }

    /// Ends when it must give up with an error.
    pub(crate) async fn overdue(&self) {
        match &self.overdue {
            Some(latch) => Box::pin(latch.opened()).await,
            None => pending().await,
        }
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
pub(super) struct OpenChecks<'a> {
    lane: &'a LaneShared,
    tickets: RangeInclusive<Ticket>,
}

impl<'a> OpenChecks<'a> {
    pub(super) fn of(task: &'a RawCx, by: PolledBy) -> Self {
        let owner = owner(by, task.scope());
        let begun = task.lane().if_any(|state| Some(state.awaited.checks.begun)).unwrap_or(0);
        Self { lane: task.lane(), tickets: (owner, 0)..=(owner, begun) }
    }

    /// The line of the oldest that has yet to end.
    pub(super) fn under_way(&self) -> Option<Line> {
        self.read(|all| Some(all.open.range(self.tickets.clone()).next()?.1.0))
    }

    /// Has those in tokio tasks that have yet to end give up.
    pub(super) fn make_overdue(&self) {
        let latches = self.read(|all| {
            let open = all.open.range(self.tickets.clone());
            Some(Vec::from_iter(open.filter_map(|(_, (_, overdue))| overdue.clone())))
        });
        latches.into_iter().flatten().for_each(|latch| latch.open());
    }

    fn read<O>(&self, look: impl FnOnce(&Checks) -> Option<O>) -> Option<O> {
        self.lane.if_any(|state| look(&state.awaited.checks))
    }
}
