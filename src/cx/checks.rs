//! The waits and commands that a task finishes before it is dropped, since they show nothing until they end.
//!
//! A task's own are those that it polls, on any context. Nothing tells who awaits one in a tokio task of the user's,
//! so every task of its lane stays for that, and so do those of the lane's guests.

use std::collections::btree_map::{BTreeMap, Range};
use std::future::pending;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::context::RawCx;
use super::scope::{Scope, ScopeId, Ticket};
use super::shared::LaneShared;
use crate::report::Nanos;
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

/// The owner of the checks that tokio tasks make on the contexts of a lane's steps.
const OF_STEPS: ScopeId = ScopeId::MAX;

/// Where the checks of `by` are filed. A tokio task's are with the cleanup or hook that `scope` is of, if any.
fn owner(by: PolledBy, scope: &Scope) -> ScopeId {
    match by {
        PolledBy::Task(task) => task,
        _ if scope.is_shielded() => scope.parent(),
        _ => OF_STEPS,
    }
}

/// Those of a lane that are under way, by their [`owner`].
#[derive(Default)]
pub(super) struct Checks {
    open: BTreeMap<Ticket, Arc<CheckState>>,
    begun: u64,
}

#[derive(Debug)]
pub(super) struct CheckState {
    pub(super) line: Line,
    start: Nanos,
    /// In a tokio task, it opens when the lane can stay no longer.
    overdue: Latch,
    /// Names a guest's task that may have been awaiting it, and was dropped after its first minute.
    pub(super) dropped_guest: OnceLock<String>,
}

impl CheckState {
    pub(super) fn new(line: Line, start: Nanos) -> Arc<Self> {
        Arc::new(Self { line, start, overdue: Latch::default(), dropped_guest: OnceLock::new() })
    }

    pub(super) fn is_recent(&self, now: Nanos) -> bool {
        now < self.start + LONGEST_CHECK
    }
}

/// One that is under way, until this is dropped.
#[derive(Default)]
pub(crate) struct Check(Option<(Arc<LaneShared>, Ticket, Arc<CheckState>)>);

impl Check {
    /// What to tell one that is [`overdue`](Self::overdue).
    pub(crate) const OVERDUE: &str = "it had not ended a minute after the lane's tasks were due to";

    pub(crate) fn begin(cx: &RawCx, line: Line) -> Self {
        let (by, cx) = polled_by(cx);
        if by == PolledBy::Lane {
            return Self::default();
        }
        let (owner, check) = (owner(by, cx.scope()), CheckState::new(line, cx.run().now()));
        Self(cx.lane().with(|state| {
            let checks = &mut state.awaited.checks;
            checks.begun += 1;
            checks.open.insert((owner, checks.begun), check.clone());
            (cx.lane().clone(), (owner, checks.begun), check)
        }))
    }

    /// Ends when it must give up with an error.
    pub(crate) async fn overdue(&self) {
        match &self.0 {
            Some((.., check)) => Box::pin(check.overdue.opened()).await,
            None => pending().await,
        }
    }

    pub(super) fn state(&self) -> Option<Arc<CheckState>> {
        self.0.as_ref().map(|(.., check)| check.clone())
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        if let Some((lane, ticket, _)) = &self.0 {
            lane.if_any(|state| state.awaited.checks.open.remove(ticket));
        }
    }
}

/// Those of one owner that were under way at one moment.
pub(super) struct OpenChecks<'a> {
    lane: &'a LaneShared,
    tickets: RangeInclusive<Ticket>,
}

impl<'a> OpenChecks<'a> {
    fn new(lane: &'a LaneShared, owner: ScopeId) -> Self {
        let begun = lane.if_any(|state| state.awaited.checks.begun);
        Self { lane, tickets: (owner, 0)..=(owner, begun) }
    }

    /// Those of its own lane that `task` stays for.
    pub(super) fn of(task: &'a RawCx, by: PolledBy) -> Self {
        Self::new(task.lane(), owner(by, task.scope()))
    }

    /// Those that tokio tasks make on the contexts of the lane's steps.
    pub(super) fn in_tokio_tasks(lane: &'a LaneShared) -> Self {
        Self::new(lane, OF_STEPS)
    }

    /// The line of the oldest that has yet to end.
    pub(super) fn under_way(&self) -> Option<Line> {
        self.read(|mut open| Some(open.next()?.1.line))
    }

    /// The line of the latest that has yet to end, unless that is a minute old.
    pub(super) fn recent(&self) -> Option<Line> {
        let latest = self.read(|mut open| Some(open.next_back()?.1.clone()))?;
        latest.is_recent(self.lane.run().now()).then_some(latest.line)
    }

    /// Has those that have yet to end give up.
    pub(super) fn make_overdue(&self) {
        self.all().iter().for_each(|it| it.overdue.open());
    }

    /// Whether the lane must see the end of any of them.
    pub(super) fn have_dropped_guest(&self) -> bool {
        self.all().iter().any(|it| it.dropped_guest.get().is_some() && !it.overdue.is_open())
    }

    pub(super) fn all(&self) -> Vec<Arc<CheckState>> {
        self.read(|open| open.map(|(_, it)| it.clone()).collect())
    }

    fn read<O: Default>(&self, look: impl FnOnce(Range<'_, Ticket, Arc<CheckState>>) -> O) -> O {
        self.lane.if_any(|state| look(state.awaited.checks.open.range(self.tickets.clone())))
    }
}
