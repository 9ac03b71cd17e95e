//! The errors of waits and commands, which may be on their way out of a task for as long as anyone holds them.
//!
//! An error can be passed anywhere, so a task stays for any that is recent, and only its drop shows who has held it.
//! One that goes with the task was the task's, whichever lane it is from. One that a tokio task got may still be
//! [on its way](super::dropped_tasks). Any other has been stored by the lane's own code.
//!
//! A lane shares contexts and channels with its ancestors and setups, so it sees their errors, and they see its own.

use std::sync::{Arc, OnceLock};

use super::checks::{
    Check, CheckState, LONGEST_CHECK, Line, POLLED_TASK, PolledBy, is_in_lane, polled_by,
};
use super::context::RawCx;
use super::shared::LaneShared;
use crate::error::{ErrorTracker, StepError};
use crate::guard::long_text;
use crate::report::Nanos;

/// Those of a lane and of the lanes within it, in the order in which they failed.
pub(super) type FailedChecks = Vec<Arc<FailedCheck>>;

#[derive(Debug)]
pub(crate) struct FailedCheck {
    /// The row of its lane.
    row: u32,
    pub(super) lane_attempt: u32,
    pub(super) check: Arc<CheckState>,
    at: Nanos,
    by: PolledBy,
    /// Whether a task got it that had been given up as a loop. Nothing stays for those, since there is no end to them.
    is_of_loop: bool,
    /// What its error says.
    text: String,
    /// Set when the error is let go: whether it was given to the engine, or dropped by a lane's own code.
    has_reached_lane: OnceLock<bool>,
}

impl FailedCheck {
    /// Follows the error of a wait or command on `cx`.
    pub(crate) fn track(cx: &RawCx, line: Line, check: &Check, error: &mut StepError) {
        let (by, cx) = polled_by(cx);
        let (run, lane) = (cx.run(), cx.lane());
        // A cancellation has a cause of its own, so no guest's task has lost anything by it.
        let state = check.state().filter(|_| !cx.is_cancelled());
        let failed = Arc::new(Self {
            row: lane.row().number(),
            lane_attempt: lane.lane_attempt(),
            check: state.unwrap_or_else(|| CheckState::new(line, run.now())),
            at: run.now(),
            by,
            is_of_loop: is_loop(&cx),
            text: long_text(error, run.limits().message_bytes, run.secrets()),
            has_reached_lane: OnceLock::new(),
        });
        error.track(Arc::new(CheckTracker(failed.clone())));
        for lane in with_hosts(lane) {
            lane.with(|state| {
                let all = &mut state.failed_checks;
                if all.len().is_power_of_two() {
                    all.retain(|it| it.is_held() || it.check.dropped_guest.get().is_some());
                }
                all.push(failed.clone());
            });
        }
    }

    /// Whether its error may yet be returned.
    fn is_held(&self) -> bool {
        self.has_reached_lane.get().is_none()
    }

    pub(super) fn has_reached_lane(&self) -> bool {
        self.has_reached_lane.get() == Some(&true)
    }

    pub(super) fn is_of(&self, lane: &LaneShared) -> bool {
        self.row == lane.row().number()
    }

    pub(super) fn has_had_its_time(&self, now: Nanos) -> bool {
        now >= self.at + LONGEST_CHECK
    }

    /// The failure for having lost its error.
    pub(super) fn lost(&self, how: &str) -> StepError {
        StepError::at(self.check.line, format!("{how}: {}", self.text))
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
            (check.is_of_loop || is_loop(&task)) && !check.has_had_its_time(task.run().now());
        if !is_excused && task.scope().control().is_some_and(|it| it.take_drop()) {
            let how = "it still held an error when it was dropped (`join` the task, or else drop the error or \
                `stop` the task)";
            task.fail(check.lost(how));
        }
    }
}

fn with_hosts(lane: &LaneShared) -> impl Iterator<Item = &LaneShared> {
    std::iter::once(lane).chain(lane.hosts().map(|host| &*host.lane))
}

/// Those that `counts` among the held errors which `task` sees, oldest first.
fn held_around(task: &RawCx, counts: impl Fn(&FailedCheck) -> bool) -> FailedChecks {
    let mut held = FailedChecks::new();
    for (depth, lane) in with_hosts(task.lane()).enumerate() {
        // The other lanes within a host are strangers to it.
        let is_seen =
            |it: &&Arc<FailedCheck>| (depth == 0 || it.is_of(lane)) && it.is_held() && counts(it);
        lane.if_any(|state| held.extend(state.failed_checks.iter().filter(is_seen).cloned()));
    }
    held.sort_by_key(|it| it.at);
    held
}

/// The errors that a task had to stay for at one moment.
pub(super) struct RecentErrors<'a> {
    task: &'a RawCx,
    errors: FailedChecks,
}

impl<'a> RecentErrors<'a> {
    /// With `by`, only those that it got in the task's own lane.
    pub(super) fn of(task: &'a RawCx, by: Option<PolledBy>) -> Self {
        let now = task.run().now();
        let errors = held_around(task, |it| {
            let is_picked = by.is_none_or(|by| by == it.by && it.is_of(task.lane()));
            is_picked && !it.is_of_loop && !it.has_had_its_time(now)
        });
        Self { task, errors }
    }

    /// The line of the latest that is held, unless that has had its time.
    pub(super) fn held(&self) -> Option<Line> {
        let latest = self.errors.iter().rfind(|it| it.is_held())?;
        (!latest.has_had_its_time(self.task.run().now())).then_some(latest.check.line)
    }
}

fn is_loop(cx: &RawCx) -> bool {
    cx.scope().control().is_some_and(|it| it.is_looping())
}

/// The held errors that tokio tasks have got in `lane` or within it.
pub(super) fn errors_of_tokio_tasks(lane: &LaneShared) -> FailedChecks {
    let counts = |it: &&Arc<FailedCheck>| it.by == PolledBy::TokioTask && it.is_held();
    lane.if_any(|state| state.failed_checks.iter().filter(counts).cloned().collect())
}
