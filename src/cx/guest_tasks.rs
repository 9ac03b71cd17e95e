//! The tokio tasks that wait on a host's contexts, which the task of a guest may be awaiting.
//!
//! The host may just as well be awaiting them, perhaps only after its guests. So a guest's task gives each wait its
//! first minute, and cannot make it overdue. A tokio task whose wait is older when that task is dropped is left to the
//! host. From then on, any error of it that does not come back to a lane may be one that the guest has lost.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::{SmolStr, format_smolstr};

use super::checks::{LONGEST_CHECK, Line, OF_STEPS, OpenChecks, TokioTaskId};
use super::context::RawCx;
use super::held_errors::{FailedCheck, RecentErrors};
use super::shared::LaneShared;
use crate::report::Nanos;

/// Those of one host that the tasks of its guests stay for no longer.
#[derive(Default)]
pub(super) struct LeftTokioTasks {
    /// Each has kept a task for a whole series of checks, and would keep every guest as long.
    loads: HashSet<TokioTaskId>,
    /// Each with the name of the first task that was dropped while it may have been awaiting that.
    awaited: HashMap<TokioTaskId, SmolStr>,
    /// The attempt of the lane that has done with their checks.
    finished_in: u32,
}

impl LeftTokioTasks {
    fn has(&self, id: TokioTaskId) -> bool {
        self.loads.contains(&id) || self.awaited.contains_key(&id)
    }

    /// The task that has lost that error, unless it yet comes back to a lane.
    pub(super) fn guest_that_lost(&self, error: &FailedCheck) -> Option<&SmolStr> {
        self.awaited.get(&error.tokio_task?).filter(|_| !error.has_reached_lane())
    }
}

/// What the tokio tasks of a task's hosts were at in one moment, but for those that have been left.
#[derive(Default)]
pub(super) struct HostWork {
    pub(super) checks: OpenChecks,
    pub(super) errors: RecentErrors,
}

impl HostWork {
    pub(super) fn of(task: &RawCx) -> Self {
        let mut all = Self::default();
        for host in task.lane().hosts() {
            host.lane.if_any(|state| {
                let counts = |id| state.left_tokio_tasks.as_ref().is_none_or(|it| !it.has(id));
                all.checks.add(&state.awaited.checks, OF_STEPS, |it| counts(it.tokio_task));
                all.errors.add(
                    state.failed_checks.own.iter().filter(|it| it.tokio_task.is_some_and(counts)),
                );
            });
        }
        all
    }

    /// The line of a check or error that is in its first minute.
    pub(super) fn recent(&self, now: Nanos) -> Option<Line> {
        self.checks.begun_recently(now).or_else(|| self.errors.held(now))
    }

    /// The tokio tasks that keep a task, or have done so.
    pub(super) fn tokio_tasks(&self, now: Nanos) -> HashSet<TokioTaskId> {
        let recent = self.checks.left().filter(|it| now < it.start + LONGEST_CHECK);
        recent.map(|it| it.tokio_task).chain(self.errors.tokio_tasks()).collect()
    }
}

/// Has no other guest of the task's hosts stay for those tokio tasks.
pub(super) fn note_loads<'a>(task: &RawCx, loads: impl Iterator<Item = &'a TokioTaskId> + Clone) {
    for host in task.lane().hosts() {
        host.lane.with(|state| {
            state.left_tokio_tasks.get_or_insert_default().loads.extend(loads.clone())
        });
    }
}

/// Leaves to its hosts the tokio tasks that a task may have been awaiting for a minute, as it is dropped. Unless it
/// `finishes` checks, only their errors count.
pub(super) fn leave_to_hosts(task: &RawCx, finishes: bool) {
    let (run, is_old) = (task.run(), |start| task.run().now() >= start + LONGEST_CHECK);
    let name = || format_smolstr!("{} of {}", task.actor(), task.lane().id());
    for host in task.lane().hosts() {
        let line = host.lane.if_any(|state| {
            let mut open = OpenChecks::default();
            open.add(&state.awaited.checks, OF_STEPS, |it| finishes && is_old(it.start));
            let errors = &mut state.failed_checks.own;
            let held = errors.iter().filter(|it| it.is_held() && is_old(it.start));
            let failed = held.filter_map(|it| Some((it.tokio_task?, it.line)));
            let all =
                HashMap::from_iter(open.left().map(|it| (it.tokio_task, it.line)).chain(failed));
            for &id in all.keys() {
                let left = state.left_tokio_tasks.get_or_insert_default();
                left.awaited.entry(id).or_insert_with(|| {
                    // It has dealt with these itself.
                    errors.retain(|it| it.is_held() || it.tokio_task != Some(id));
                    name()
                });
            }
            all.into_values().min()
        });
        // The host may fail or be killed before it can tell, and a resume would leave out the guest.
        if let Some((line, state)) = line.zip(run.own_state()) {
            state.doubt();
            let problem = "it may have been awaiting a `tokio::spawn` on the context of a parent or setup, so a \
                resume runs again all that passes in this run: `join` or `stop` the task";
            run.warn(&task.actor().to_string(), problem, line);
        }
    }
}

/// The checks of the tokio tasks that guests have left to `lane`, unless it has done with them.
#[inline]
pub(super) fn left_checks(lane: &LaneShared) -> OpenChecks {
    let mut all = OpenChecks::default();
    lane.if_any(|state| {
        let left = state.left_tokio_tasks.as_ref();
        if let Some(left) = left.filter(|it| it.finished_in != lane.lane_attempt()) {
            all.add(&state.awaited.checks, OF_STEPS, |it| {
                left.awaited.contains_key(&it.tokio_task)
            });
        }
    });
    all
}

/// Ends the [`left_checks`] for this attempt of the lane, since their tokio tasks may go on for ever.
pub(super) fn note_left_checks_finished(lane: &LaneShared) {
    lane.with(|state| {
        state.left_tokio_tasks.get_or_insert_default().finished_in = lane.lane_attempt()
    });
}

/// The errors of the lane's latest attempt that a guest's task may have lost, with that task's name.
pub(super) fn left_errors(lane: &LaneShared) -> Vec<(SmolStr, Arc<FailedCheck>)> {
    lane.if_any(|state| {
        let Some(left) = &state.left_tokio_tasks else { return Vec::new() };
        let errors =
            state.failed_checks.own.iter().filter(|it| it.lane_attempt == lane.lane_attempt());
        errors.filter_map(|it| Some((left.guest_that_lost(it)?.clone(), it.clone()))).collect()
    })
}
