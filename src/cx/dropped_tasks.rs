//! What a task may have been awaiting in a tokio task of the user's when it was dropped.
//!
//! Only the fate of an error tells whether it was meant for that task. So the lane that it is of, or the outer of
//! the two, judges it at its own end. The error was lost unless it has come back to the code of a lane by then.

use std::mem::take;

use smol_str::SmolStr;

use super::checks::OpenChecks;
use super::context::RawCx;
use super::held_errors::{FailedChecks, errors_of_tokio_tasks};
use super::shared::LaneShared;
use crate::error::StepError;
use crate::report::Actor;

const PROBLEM: &str =
    "may have been awaiting a `tokio::spawn` whose error has not come back to the lane";

/// Dropped just before its task, so that no error is lost with that.
pub(super) struct DropWatch<'a> {
    pub(super) task: &'a RawCx,
    /// Whether the task has had its last look, and has neither ended nor been stopped.
    pub(super) is_armed: bool,
}

impl Drop for DropWatch<'_> {
    fn drop(&mut self) {
        let (cx, lane) = (self.task, self.task.lane());
        let Some(control) = cx.scope().control().filter(|_| self.is_armed) else { return };
        control.note_drop();
        if cx.scope().hook().is_some() {
            return;
        }
        let (mut errors, now) = (errors_of_tokio_tasks(lane), cx.run().now());
        errors.retain(|it| it.has_had_its_time(now));
        if !errors.is_empty() {
            let started_by = cx.scope().step().map(|it| lane.id().outline.step(it).clone());
            let task = DroppedTask { by: cx.actor(), started_by, errors };
            lane.with(|state| state.dropped_tasks.push(task));
        }
        for host in lane.hosts().map(|host| &*host.lane) {
            // In this order, one that fails meanwhile is in either list.
            let open = OpenChecks::in_tokio_tasks(host).all();
            let failed = errors_of_tokio_tasks(host);
            let failed = failed.iter().filter(|it| it.is_of(host)).map(|it| &it.check);
            for check in open.iter().chain(failed).filter(|it| !it.is_recent(now)) {
                check.dropped_guest.get_or_init(|| format!("{} of {}", cx.actor(), lane.id()));
            }
        }
    }
}

pub(crate) struct DroppedTask {
    pub(crate) by: Actor,
    pub(crate) started_by: Option<SmolStr>,
    errors: FailedChecks,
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
#[derive(Default)]
pub(crate) struct DroppedTasks {
    pub(crate) own: Vec<DroppedTask>,
    /// The errors that those of its guests may have been awaiting.
    of_guests: FailedChecks,
}

impl DroppedTasks {
    #[inline]
    pub(crate) fn take(lane: &LaneShared) -> Self {
        lane.if_any(|state| {
            let (mut own, mut of_guests) =
                (take(&mut state.dropped_tasks), take(&mut state.failed_checks));
            own.retain(|it| it.by.lane_attempt == lane.lane_attempt());
            of_guests.retain(|it| it.is_of(lane) && it.lane_attempt == lane.lane_attempt());
            Self { own, of_guests }
        })
    }

    /// The failure of a guest's task, once the lane has let go of all that it held.
    pub(crate) fn error_lost_by_guest(&self) -> Option<StepError> {
        self.of_guests.iter().filter(|it| !it.has_reached_lane()).find_map(|error| {
            let guest = error.check.dropped_guest.get()?;
            Some(error.lost(&format!(
                "{guest} {PROBLEM} (`join` or `stop` the task, or have a step await or abort the tokio task)"
            )))
        })
    }
}
