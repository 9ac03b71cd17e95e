//! The tokio tasks that wait on a host's contexts, which the task of a guest may be awaiting.
//!
//! The host may just as well be awaiting them, perhaps only after its guests. So a guest's task gives each wait its
//! first minute, and cannot make it overdue. What is older when that task is dropped is left to the host, which sees
//! it to its end and tells by the fate of its error whether the guest has lost that.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::{SmolStr, format_smolstr};

use super::checks::{LONGEST_CHECK, Line, OF_STEPS, OpenChecks, TokioTaskId};
use super::context::RawCx;
use super::held_errors::{FailedCheck, FailedChecks, RecentErrors};
use super::shared::LaneShared;
use crate::report::Nanos;

/// Those of one host that the tasks of its guests stay for no longer.
#[derive(Default)]
pub(super) struct LeftTokioTasks {
    /// Each has kept a task for a whole series of checks, and would keep every guest as long.
    loads: HashSet<TokioTaskId>,
    /// Each with the name of a task that was dropped while it may have been awaiting that.
    awaited: HashMap<TokioTaskId, SmolStr>,
    /// The attempt of the lane that has made their checks overdue.
    overdue_in: u32,
}

impl LeftTokioTasks {
    /// The task that has lost that error, unless it yet comes back to a lane.
    pub(super) fn guest_that_lost(&self, error: &FailedCheck) -> Option<&SmolStr> {
        self.awaited.get(&error.tokio_task?).filter(|_| !error.has_reached_lane())
    }

    /// A tokio task that goes on has dealt with the errors that it has dropped, unless nobody will see its end.
    pub(super) fn note_next_check(
        &self,
        id: TokioTaskId,
        lane: &LaneShared,
        errors: &mut FailedChecks,
    ) {
        if self.awaited.contains_key(&id) && self.overdue_in != lane.lane_attempt() {
            forget_dropped(id, errors);
        }
    }
}

fn forget_dropped(id: TokioTaskId, errors: &mut FailedChecks) {
    errors.own.retain(|it| it.is_held() || it.tokio_task != Some(id));
}

/// What the tokio tasks of a task's hosts were at in one moment, but for the loads.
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
                let counts =
                    |id| state.left_tokio_tasks.as_ref().is_none_or(|it| !it.loads.contains(&id));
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

/// Leaves to its hosts what a task that is being dropped may have been awaiting for a minute. Unless it `finishes`
/// checks, that is only errors.
pub(super) fn leave_to_hosts(task: &RawCx, finishes: bool) {
    let (now, name) =
        (task.run().now(), || format_smolstr!("{} of {}", task.actor(), task.lane().id()));
    let is_old = |start: Nanos| now >= start + LONGEST_CHECK;
    for host in task.lane().hosts() {
        host.lane.if_any(|state| {
            let mut open = OpenChecks::default();
            open.add(&state.awaited.checks, OF_STEPS, |it| finishes && is_old(it.start));
            let failed =
                state.failed_checks.own.iter().filter(|it| it.is_held() && is_old(it.start));
            let ids =
                open.left().map(|it| it.tokio_task).chain(failed.filter_map(|it| it.tokio_task));
            for id in HashSet::from_iter(ids) {
                state.left_tokio_tasks.get_or_insert_default().awaited.entry(id).or_insert_with(
                    || {
                        forget_dropped(id, &mut state.failed_checks);
                        name()
                    },
                );
            }
        });
    }
}

/// The checks that guests have left to `lane`, unless it has made them overdue.
#[inline]
pub(super) fn left_checks(lane: &LaneShared) -> OpenChecks {
    let mut all = OpenChecks::default();
    lane.if_any(|state| {
        let left =
            state.left_tokio_tasks.as_ref().filter(|it| it.overdue_in != lane.lane_attempt())?;
        all.add(&state.awaited.checks, OF_STEPS, |it| left.awaited.contains_key(&it.tokio_task));
        Some(())
    });
    all
}

/// Has the [`left_checks`] give up, and gives them.
pub(super) fn make_left_checks_overdue(lane: &LaneShared) -> OpenChecks {
    let checks = left_checks(lane);
    lane.if_any(|state| {
        state.left_tokio_tasks.iter_mut().for_each(|it| it.overdue_in = lane.lane_attempt())
    });
    checks.make_overdue();
    checks
}

/// For a lane that fails or stops. A resume would leave out the guests that have passed, and so never make their checks.
#[inline]
pub(crate) fn doubt_left_checks(lane: &LaneShared) {
    if let Some((line, state)) = left_checks(lane).under_way().zip(lane.run().own_state()) {
        state.doubt();
        let problem = "it failed or stopped during a wait or command in a `tokio::spawn`, which another lane's task may have \
            been awaiting, so a resume runs again all that has passed: `join` or `stop` that task";
        lane.run().warn(&lane.id().to_string(), problem, line);
    }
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
