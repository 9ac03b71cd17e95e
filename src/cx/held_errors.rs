//! The errors of waits and commands, which may be on their way out of a task for as long as anyone holds them.
//!
//! An error can be passed anywhere, so a task stays for any that is recent, and only its drop shows who has held it.
//! One that goes with the task was the task's, whichever lane it is from. One that a tokio task got may still be
//! [on its way](super::dropped_tasks). Any other has been stored by the lane's own code.
//!
//! A lane shares contexts and channels with its hosts, so it stays for their errors, and they for its own.

use std::sync::{Arc, OnceLock};

use super::checks::{
    Check, LONGEST_CHECK, Line, POLLED_TASK, PolledBy, TokioTaskId, is_in_lane, polled_by,
};
use super::context::RawCx;
use crate::error::{ErrorTracker, StepError};
use crate::guard::long_text;
use crate::report::Nanos;

/// Each list is in the order in which they failed.
#[derive(Default)]
pub(super) struct FailedChecks {
    pub(super) own: Vec<Arc<FailedCheck>>,
    /// At any depth.
    pub(super) of_guests: Vec<Arc<FailedCheck>>,
}

impl FailedChecks {
    pub(super) fn held(&self) -> impl Iterator<Item = &Arc<FailedCheck>> {
        self.own.iter().chain(&self.of_guests).filter(|it| it.is_held())
    }
}

#[derive(Debug)]
pub(super) struct FailedCheck {
    pub(super) line: Line,
    pub(super) start: Nanos,
    at: Nanos,
    pub(super) lane_attempt: u32,
    pub(super) by: PolledBy,
    /// Absent unless a tokio task of the user's got it, on a context that was not cancelled.
    pub(super) tokio_task: Option<TokioTaskId>,
    /// Whether a task got it that had been given up as a loop. Nothing stays for those, since there is no end to them.
    is_of_loop: bool,
    /// What its error says.
    text: String,
    /// Set when the error is let go: whether it was given to the engine, or dropped by a lane's own code.
    has_reached_lane: OnceLock<bool>,
}

impl FailedCheck {
    /// Lists the error of a wait or command on `cx` with its lane and that lane's hosts.
    pub(super) fn track(cx: &RawCx, line: Line, check: &Check, error: &mut StepError) -> Arc<Self> {
        let (by, cx) = polled_by(cx);
        let (run, lane, at) = (cx.run(), cx.lane(), cx.run().now());
        let failed = Arc::new(Self {
            line,
            start: check.start().unwrap_or(at),
            at,
            lane_attempt: lane.lane_attempt(),
            by,
            tokio_task: (by == PolledBy::TokioTask && !cx.is_cancelled())
                .then(TokioTaskId::current),
            is_of_loop: is_loop(&cx),
            text: long_text(error, run.limits().message_bytes, run.secrets()),
            has_reached_lane: OnceLock::new(),
        });
        error.track(Arc::new(CheckTracker(failed.clone())));
        lane.with(|state| failed.add_to(&mut state.failed_checks.own));
        for host in lane.hosts() {
            host.lane.with(|state| failed.add_to(&mut state.failed_checks.of_guests));
        }
        failed
    }

    /// Now and then it clears out those whose errors are gone.
    fn add_to(self: &Arc<Self>, list: &mut Vec<Arc<Self>>) {
        if list.len().is_power_of_two() {
            list.retain(|it| it.is_held());
        }
        list.push(self.clone());
    }

    /// Whether its error may yet be returned.
    pub(super) fn is_held(&self) -> bool {
        self.has_reached_lane.get().is_none()
    }

    pub(super) fn has_reached_lane(&self) -> bool {
        self.has_reached_lane.get() == Some(&true)
    }

    /// Whether its error is gone without having reached a lane.
    pub(super) fn is_lost(&self) -> bool {
        self.has_reached_lane.get() == Some(&false)
    }

    pub(super) fn has_failed_recently(&self, now: Nanos) -> bool {
        now < self.at + LONGEST_CHECK
    }

    /// The failure for having lost its error.
    pub(super) fn lost(&self, how: &str) -> StepError {
        StepError::at(self.line, format!("{how}: {}", self.text))
    }
}

#[derive(Debug)]
struct CheckTracker(Arc<FailedCheck>);

impl ErrorTracker for CheckTracker {
    fn hand_in(&self) {
        let _ = self.0.has_reached_lane.set(true);
    }
}

impl Drop for CheckTracker {
    fn drop(&mut self) {
        let check = &*self.0;
        let was_held = check.has_reached_lane.set(is_in_lane()).is_ok();
        let Some(task) = POLLED_TASK.try_with(RawCx::clone).ok().filter(|_| was_held) else {
            return;
        };
        // A loop may have been about to drop a recent one.
        let is_excused =
            (check.is_of_loop || is_loop(&task)) && check.has_failed_recently(task.run().now());
        if !is_excused && task.scope().control().is_some_and(|it| it.take_drop()) {
            let how = "it still held an error when it was dropped (`join` the task, or else drop the error or \
                `stop` the task)";
            task.fail(check.lost(how));
        }
    }
}

fn is_loop(cx: &RawCx) -> bool {
    cx.scope().control().is_some_and(|it| it.is_looping())
}

/// The errors that a task had to stay for at one moment.
#[derive(Default)]
pub(super) struct RecentErrors(Vec<Arc<FailedCheck>>);

impl RecentErrors {
    /// Those of the task's lane, its guests and its hosts.
    pub(super) fn around(task: &RawCx) -> Self {
        let mut all = Self::default();
        task.lane().if_any(|state| all.add(state.failed_checks.held()));
        for host in task.lane().hosts() {
            host.lane.if_any(|state| all.add(&state.failed_checks.own));
        }
        all
    }

    /// Those that `by` got in the task's own lane.
    pub(super) fn of(task: &RawCx, by: PolledBy) -> Self {
        let mut all = Self::default();
        task.lane()
            .if_any(|state| all.add(state.failed_checks.own.iter().filter(|it| it.by == by)));
        all
    }

    pub(super) fn add<'a>(&mut self, more: impl IntoIterator<Item = &'a Arc<FailedCheck>>) {
        self.0.extend(more.into_iter().filter(|it| it.is_held() && !it.is_of_loop).cloned());
        self.0.sort_by_key(|it| it.at);
    }

    /// The line of the latest that is held, unless that has had its time.
    pub(super) fn held(&self, now: Nanos) -> Option<Line> {
        let latest = self.0.iter().rfind(|it| it.is_held())?;
        latest.has_failed_recently(now).then_some(latest.line)
    }

    pub(super) fn tokio_tasks(&self) -> impl Iterator<Item = TokioTaskId> {
        self.0.iter().filter_map(|it| it.tokio_task)
    }
}
