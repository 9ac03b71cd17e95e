//! What a task may have been awaiting in a tokio task of the user's when it was dropped.
//!
//! Only the fate of an error tells whether it was meant for that task. So the lane that it is of, or the outer of
//! the two, judges it at its own end. The error was lost unless it has come back to the code of a lane by then.

use std::mem::take;
use std::sync::Arc;

use smol_str::SmolStr;

use super::checks::{Check, Line, PolledBy};
use super::context::RawCx;
use super::guest_tasks::{LeftError, leave_to_hosts, note_error_if_left, take_left_errors};
use super::held_errors::FailedCheck;
use super::last_look::Stay;
use super::shared::LaneShared;
use crate::error::StepError;
use crate::report::Actor;

const PROBLEM: &str =
    "may have been awaiting a `tokio::spawn` whose error has not come back to the lane";

/// Follows the error of a wait or command on `cx`, so that no task can lose it unnoticed.
pub(crate) fn track_error(cx: &RawCx, line: Line, check: &Check, error: &mut StepError) {
    let failed = FailedCheck::track(cx, line, check, error);
    if failed.by == PolledBy::TokioTask {
        note_error_if_left(cx, &failed);
    }
}

/// Dropped just before its task, so that no error is lost with that.
pub(super) struct DropWatch<'a> {
    pub(super) task: &'a RawCx,
    /// What the task stayed for in its last look. `None` before that, and once it has ended or been stopped.
    pub(super) stay: Option<Stay>,
}

impl Drop for DropWatch<'_> {
    fn drop(&mut self) {
        let (cx, lane) = (self.task, self.task.lane());
        let Some((control, stay)) = cx.scope().control().zip(self.stay) else { return };
        control.note_drop();
        if cx.scope().hook().is_some() {
            return;
        }
        leave_to_hosts(cx, stay == Stay::Checks);
        let now = cx.run().now();
        lane.if_any(|state| {
            let held = state.failed_checks.held().filter(|it| it.by == PolledBy::TokioTask);
            let errors = Vec::from_iter(held.filter(|it| !it.has_failed_recently(now)).cloned());
            if !errors.is_empty() {
                let started_by = cx.scope().step().map(|it| lane.id().outline.step(it).clone());
                state.dropped_tasks.push(DroppedTask { by: cx.actor(), started_by, errors });
            }
        });
    }
}

pub(crate) struct DroppedTask {
    pub(crate) by: Actor,
    pub(crate) started_by: Option<SmolStr>,
    errors: Vec<Arc<FailedCheck>>,
}

impl DroppedTask {
    /// Its failure, once the lane has let go of all that it held.
    pub(crate) fn lost_error(&self) -> Option<StepError> {
        let how =
            format!("it {PROBLEM} (`join` or `stop` the task, or keep only the error's text)");
        Some(self.errors.iter().find(|it| !it.has_reached_lane())?.lost(&how))
    }
}

/// Those that the latest attempt of a lane answers for.
pub(crate) struct DroppedTasks {
    pub(crate) own: Vec<DroppedTask>,
    /// The errors that those of its guests may have been awaiting.
    lost_by_guests: Vec<LeftError>,
}

impl DroppedTasks {
    #[inline]
    pub(crate) fn take(lane: &LaneShared) -> Self {
        let mut own = lane.if_any(|state| take(&mut state.dropped_tasks));
        own.retain(|it| it.by.lane_attempt == lane.lane_attempt());
        Self { own, lost_by_guests: take_left_errors(lane) }
    }

    /// The failure of a guest's task, once the lane has let go of all that it held.
    pub(crate) fn error_lost_by_guest(&self) -> Option<StepError> {
        let LeftError { guest, check, .. } =
            self.lost_by_guests.iter().find(|it| !it.check.has_reached_lane())?;
        let cure = "`join` or `stop` those tasks, or use `cx.spawn` in place of the tokio task";
        Some(check.lost(&format!("a task such as {guest} {PROBLEM} ({cure})")))
    }
}
