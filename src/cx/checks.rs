//! The waits and commands that a task finishes before it is dropped, since they show nothing until they end, and
//! their errors that it may yet return.
//!
//! A task's own are those that it polls, on any context. Nothing tells who awaits one in a tokio task of the user's,
//! so every task stays for that.

use std::collections::BTreeMap;
use std::future::pending;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::Arc;

use super::context::RawCx;
use super::scope::{Scope, ScopeId, Ticket};
use super::shared::LaneShared;
use crate::error::{StepError, TrackedError, is_in_lane};
use crate::guard::long_text;
use crate::report::Nanos;
use crate::runtime::Latch;

pub(super) type Line = &'static Location<'static>;

tokio::task_local! {
    /// The context of the task that is being polled, which may wait on that of a step or of another lane.
    pub(super) static POLLED_TASK: RawCx;
}

/// Who polls a check, as one task sees it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PolledBy {
    Itself,
    TokioTask,
}

/// Those of a lane, by the task that polls each, or else by its [`group`].
#[derive(Default)]
pub(super) struct Checks {
    open: BTreeMap<Ticket, (Line, Option<Arc<Latch>>)>,
    failed: BTreeMap<Ticket, Arc<FailedCheck>>,
    /// Counts up as one begins or fails.
    moment: u64,
}

pub(super) struct FailedCheck {
    pub(super) line: Line,
    pub(super) at: Nanos,
    pub(super) by: PolledBy,
    /// What its error says.
    text: String,
    pub(super) error: TrackedError,
}

impl FailedCheck {
    pub(super) fn is_held(&self) -> bool {
        self.error.is_held()
    }

    /// The failure for having lost its error.
    pub(super) fn lost(&self, how: &str) -> StepError {
        StepError::at(self.line, format!("{how}: {}", self.text))
    }
}

/// All whose errors are held, by anyone.
pub(super) fn held_errors(lane: &LaneShared) -> Vec<Arc<FailedCheck>> {
    let held = |all: &Checks| all.failed.values().filter(|it| it.is_held()).cloned().collect();
    lane.if_any(|state| Some(held(&state.awaited.checks))).unwrap_or_default()
}

/// Stands for the tasks that end together with those of `scope`: a cleanup's or hook's, or those of all the steps.
fn group(scope: &Scope) -> ScopeId {
    if scope.is_shielded() { scope.parent() } else { ScopeId::MAX }
}

/// Where to file a check that is being polled. `None` if no task can be waiting for it.
fn owner(cx: &RawCx) -> Option<(Arc<LaneShared>, ScopeId, PolledBy)> {
    match POLLED_TASK.try_with(|task| (task.lane().clone(), task.scope().id())) {
        Ok((lane, task)) => Some((lane, task, PolledBy::Itself)),
        // A monitor has its own last probe.
        Err(_) if is_in_lane() || cx.scope().control().is_some() => None,
        Err(_) => Some((cx.lane().clone(), group(cx.scope()), PolledBy::TokioTask)),
    }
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
        let Some((lane, scope, by)) = owner(cx) else { return Self::default() };
        let overdue = (by == PolledBy::TokioTask).then(Arc::default);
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

    /// Has the tasks stay while `error` is held, even if they did not have to for the check.
    pub(crate) fn fail(cx: &RawCx, line: Line, error: &mut StepError) {
        let Some((lane, scope, by)) = owner(cx) else { return };
        let (at, run) = (lane.run().now(), cx.run());
        let text = long_text(error, run.limits().message_bytes, run.secrets());
        let failed = FailedCheck { line, at, by, text, error: error.track() };
        lane.with(|state| {
            let checks = &mut state.awaited.checks;
            if checks.failed.len().is_power_of_two() {
                checks.failed.retain(|_, it| it.is_held());
            }
            checks.moment += 1;
            checks.failed.insert((scope, checks.moment), failed.into());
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
pub(super) struct OpenChecks<'a> {
    lane: &'a LaneShared,
    tickets: RangeInclusive<Ticket>,
}

impl<'a> OpenChecks<'a> {
    pub(super) fn of(task: &'a RawCx, by: PolledBy) -> Self {
        let scope = match by {
            PolledBy::Itself => task.scope().id(),
            PolledBy::TokioTask => group(task.scope()),
        };
        let now = task.lane().if_any(|state| Some(state.awaited.checks.moment)).unwrap_or(0);
        Self { lane: task.lane(), tickets: (scope, 0)..=(scope, now) }
    }

    /// The line of the oldest that has yet to end.
    pub(super) fn under_way(&self) -> Option<Line> {
        self.read(|all| Some(all.open.range(self.tickets.clone()).next()?.1.0))
    }

    /// The line of the oldest that `counts` and whose error is held, even if it has failed since.
    pub(super) fn failed(&self, counts: impl Fn(&FailedCheck) -> bool) -> Option<Line> {
        let first = *self.tickets.start();
        self.read(|all| {
            let mut failed = all.failed.range(first..=(first.0, u64::MAX)).map(|(_, it)| it);
            Some(failed.find(|it| it.is_held() && counts(it))?.line)
        })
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
