//! The waits and commands that a task finishes before it is dropped, since they show nothing until they end.
//!
//! A task's own are those that it polls, on any context. Nothing tells who awaits one in a tokio task of the user's,
//! so every task of its lane stays for that, and so do [those of its guests](super::guest_tasks).

use std::collections::BTreeMap;
use std::future::pending;
use std::panic::Location;
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};
use std::time::Duration;

use tokio::task;

use super::context::RawCx;
use super::scope::{Scope, ScopeId, Ticket};
use super::shared::LaneShared;
use crate::report::Nanos;
use crate::runtime::Latch;

/// How long a task has for a wait or a command, as a monitor has to recover, and then for its error to be returned.
pub(super) const LONGEST_CHECK: Duration = Duration::from_secs(60);

pub(super) type Line = &'static Location<'static>;

/// A plain thread counts as a tokio task too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum TokioTaskId {
    Task(task::Id),
    Thread(ThreadId),
}

impl TokioTaskId {
    pub(super) fn current() -> Self {
        task::try_id().map_or_else(|| Self::Thread(thread::current().id()), Self::Task)
    }
}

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
pub(super) const OF_STEPS: ScopeId = ScopeId::MAX;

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
    open: BTreeMap<Ticket, Arc<OpenCheck>>,
    begun: u64,
}

pub(super) struct OpenCheck {
    pub(super) line: Line,
    pub(super) start: Nanos,
    pub(super) tokio_task: TokioTaskId,
    /// In a tokio task, it opens when the lane can stay no longer.
    overdue: Latch,
}

/// One that is under way, until this is dropped.
#[derive(Default)]
pub(crate) struct Check(Option<(Arc<LaneShared>, Ticket, Arc<OpenCheck>)>);

impl Check {
    /// What to tell one that is [`overdue`](Self::overdue).
    pub(crate) const OVERDUE: &str = "it had not ended a minute after the lane's tasks were due to";

    pub(crate) fn begin(cx: &RawCx, line: Line) -> Self {
        let (by, cx) = polled_by(cx);
        if by == PolledBy::Lane {
            return Self::default();
        }
        let (owner, start, tokio_task) =
            (owner(by, cx.scope()), cx.run().now(), TokioTaskId::current());
        let check = Arc::new(OpenCheck { line, start, tokio_task, overdue: Latch::default() });
        Self(cx.lane().with(|state| {
            let checks = &mut state.awaited.checks;
            checks.begun += 1;
            checks.open.insert((owner, checks.begun), check.clone());
            (cx.lane().clone(), (owner, checks.begun), check)
        }))
    }

    pub(super) fn start(&self) -> Option<Nanos> {
        self.0.as_ref().map(|(.., check)| check.start)
    }

    /// Ends when it must give up with an error.
    pub(crate) async fn overdue(&self) {
        match &self.0 {
            Some((.., check)) => Box::pin(check.overdue.opened()).await,
            None => pending().await,
        }
    }
}

impl Drop for Check {
    fn drop(&mut self) {
        if let Some((lane, ticket, _)) = &self.0 {
            lane.if_any(|state| state.awaited.checks.open.remove(ticket));
        }
    }
}

/// Some that were under way at one moment.
#[derive(Default)]
pub(super) struct OpenChecks(Vec<Weak<OpenCheck>>);

impl OpenChecks {
    /// Those of its own lane that `task` stays for.
    pub(super) fn of(task: &RawCx, by: PolledBy) -> Self {
        let (mut all, owner) = (Self::default(), owner(by, task.scope()));
        task.lane().if_any(|state| all.add(&state.awaited.checks, owner, |_| true));
        all
    }

    pub(super) fn add(
        &mut self,
        checks: &Checks,
        owner: ScopeId,
        counts: impl Fn(&OpenCheck) -> bool,
    ) {
        let open = checks.open.range((owner, 0)..=(owner, u64::MAX)).map(|(_, it)| it);
        self.0.extend(open.filter(|it| counts(it)).map(Arc::downgrade));
    }

    /// Those that have yet to end.
    pub(super) fn left(&self) -> impl Iterator<Item = Arc<OpenCheck>> {
        self.0.iter().filter_map(Weak::upgrade)
    }

    /// The line of the first that has yet to end.
    pub(super) fn under_way(&self) -> Option<Line> {
        Some(self.left().next()?.line)
    }

    /// The line of the first that has yet to end, and is less than a minute old.
    pub(super) fn begun_recently(&self, now: Nanos) -> Option<Line> {
        Some(self.left().find(|it| now < it.start + LONGEST_CHECK)?.line)
    }

    /// Has those that have yet to end give up.
    pub(super) fn make_overdue(&self) {
        self.left().for_each(|it| it.overdue.open());
    }
}
