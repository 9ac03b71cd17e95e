//! The tokio tasks that wait on a host's contexts, which the task of a guest may be awaiting.
//!
//! The host may just as well be awaiting them, perhaps only after its guests. So a guest's task gives each wait its
//! first minute, and cannot make it overdue. A tokio task whose wait is older when that task is dropped is left to the
//! host, and to those around that, whose contexts it may go on to. From then on, any error of it that does not come
//! back to a lane may be one that the guest has lost.

use std::collections::hash_map::Entry;
use std::iter::once;
use std::mem::take;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smol_str::{SmolStr, format_smolstr};

use super::checks::{LONGEST_CHECK, Line, OF_STEPS, OpenChecks, TokioTaskId};
use super::context::RawCx;
use super::held_errors::{FailedCheck, RecentErrors};
use super::scope::Scope;
use super::shared::LaneShared;
use crate::report::{LaneId, Nanos};

/// Those that the tasks of a host's guests have left to it.
#[derive(Default)]
pub(super) struct LeftTokioTasks {
    /// Each has kept a task for a whole series of checks or for a second long one, and would keep every guest as long.
    loads: HashSet<TokioTaskId>,
    /// Each with the name of the first task that was dropped while it may have been awaiting that.
    awaited: HashMap<TokioTaskId, SmolStr>,
    /// The lanes from each such task out to the host. A check on their contexts may come too late to be made.
    guests: HashSet<LaneId>,
    /// Those of the `awaited`, oldest first.
    errors: Vec<LeftError>,
    /// The attempt of the lane that has done with their checks.
    finished_in: u32,
}

/// An error that the task `guest` has lost, unless it comes back to a lane.
pub(super) struct LeftError {
    pub(super) guest: SmolStr,
    pub(super) check: Arc<FailedCheck>,
    /// The attempt of the host that answers for it.
    lane_attempt: u32,
}

impl LeftTokioTasks {
    /// Now and then it clears out those that can no longer be reported.
    fn add(&mut self, host: &LaneShared, guest: SmolStr, check: Arc<FailedCheck>) {
        let (errors, lane_attempt) = (&mut self.errors, host.lane_attempt());
        if errors.len().is_power_of_two() {
            errors.retain(|it| it.lane_attempt == lane_attempt && !it.check.has_reached_lane());
            if let Some(first) = errors.iter().position(|it| it.check.is_lost()) {
                errors.truncate(first + 1);
            }
        }
        errors.push(LeftError { guest, check, lane_attempt });
    }
}

/// What the tokio tasks of a task's hosts were at in one moment, but for the loads.
#[derive(Default)]
pub(super) struct HostWork {
    pub(super) checks: OpenChecks,
    pub(super) errors: RecentErrors,
    /// The recent checks of those that have outlasted a guest's task before.
    pub(super) later_checks: OpenChecks,
}

impl HostWork {
    pub(super) fn of(task: &RawCx) -> Self {
        let (mut all, now) = (Self::default(), task.run().now());
        for host in task.lane().hosts() {
            host.lane.if_any(|state| {
                let counts =
                    |id| state.left_tokio_tasks.as_ref().is_none_or(|it| !it.loads.contains(&id));
                all.checks.add(&state.awaited.checks, OF_STEPS, |it| counts(it.tokio_task));
                if let Some(left) = &state.left_tokio_tasks {
                    all.later_checks.add(&state.awaited.checks, OF_STEPS, |it| {
                        let id = it.tokio_task;
                        counts(id)
                            && left.awaited.contains_key(&id)
                            && now < it.start + LONGEST_CHECK
                    });
                }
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
    let mut all = HashMap::<TokioTaskId, Line>::default();
    for (depth, host) in task.lane().hosts().enumerate() {
        host.lane.if_any(|state| {
            let mut open = OpenChecks::default();
            open.add(&state.awaited.checks, OF_STEPS, |it| finishes && is_old(it.start));
            let held = state.failed_checks.own.iter().filter(|it| it.is_held() && is_old(it.start));
            let failed = held.filter_map(|it| Some((it.tokio_task?, it.line)));
            let found =
                Vec::from_iter(open.left().map(|it| (it.tokio_task, it.line)).chain(failed));
            if !found.is_empty() {
                let guests =
                    once(task.lane()).chain(task.lane().hosts().take(depth).map(|it| &it.lane));
                state
                    .left_tokio_tasks
                    .get_or_insert_default()
                    .guests
                    .extend(guests.map(|it| it.id().clone()));
                all.extend(found);
            }
        });
        all.keys().for_each(|&id| leave_to(&host.lane, id, task));
    }
    // The host may fail or be killed before it can tell, and a resume would leave out the guest.
    if let Some((line, state)) = all.into_values().min().zip(run.own_state()) {
        state.doubt();
        let problem = "it may have been awaiting a `tokio::spawn` on the context of a parent or setup, so a \
            resume runs again all that passes in this run: `join` or `stop` the task";
        run.warn(&task.actor().to_string(), problem, line);
    }
}

fn leave_to(host: &LaneShared, id: TokioTaskId, task: &RawCx) {
    host.with(|state| {
        let left = state.left_tokio_tasks.get_or_insert_default();
        let Entry::Vacant(entry) = left.awaited.entry(id) else { return };
        let guest =
            entry.insert(format_smolstr!("{} of {}", task.actor(), task.lane().id())).clone();
        // It has dealt with the others itself.
        let held =
            state.failed_checks.own.iter().filter(|it| it.is_held() && it.tokio_task == Some(id));
        for check in held.filter(|it| it.lane_attempt == host.lane_attempt()) {
            left.add(host, guest.clone(), check.clone());
        }
    });
}

/// Gives an error that the current tokio task got on `cx` to the nearest lane that the task has been left to.
///
/// That lane does not answer for an attempt that it has cancelled, nor for any cancelled context but of its `guests`.
pub(super) fn note_error_if_left(cx: &RawCx, check: &Arc<FailedCheck>) {
    let (id, is_cancelled) = (TokioTaskId::current(), check.tokio_task.is_none());
    let hosts = cx.lane().hosts().map(|it| (&it.lane, it.state.attempt()));
    for (lane, attempt) in once((cx.lane(), None)).chain(hosts) {
        let is_over = attempt.is_some_and(|it| lane.is_cancelled(&Scope::Attempt(it)));
        let found = lane.if_any(|state| {
            let left = state.left_tokio_tasks.as_mut()?;
            let guest = left.awaited.get(&id)?.clone();
            if !is_over && (!is_cancelled || left.guests.contains(cx.lane().id())) {
                left.add(lane, guest, check.clone());
            }
            Some(())
        });
        if found.is_some() {
            return;
        }
    }
}

/// The checks of the tokio tasks that guests have left to `lane`, unless there are no such tasks or it has done with them.
#[inline]
pub(super) fn left_checks(lane: &LaneShared) -> Option<OpenChecks> {
    lane.if_any(|state| {
        let left = state.left_tokio_tasks.as_ref()?;
        (!left.awaited.is_empty() && left.finished_in != lane.lane_attempt()).then(|| {
            let mut all = OpenChecks::default();
            all.add(&state.awaited.checks, OF_STEPS, |it| {
                left.awaited.contains_key(&it.tokio_task)
            });
            all
        })
    })
}

/// Ends the [`left_checks`] for this attempt of the lane, since their tokio tasks may go on for ever.
pub(super) fn note_left_checks_finished(lane: &LaneShared) {
    lane.with(|state| {
        state.left_tokio_tasks.get_or_insert_default().finished_in = lane.lane_attempt()
    });
}

/// The errors that the lane's latest attempt answers for.
pub(super) fn take_left_errors(lane: &LaneShared) -> Vec<LeftError> {
    let mut all = lane
        .if_any(|state| state.left_tokio_tasks.as_mut().map(|it| take(&mut it.errors)))
        .unwrap_or_default();
    all.retain(|it| it.lane_attempt == lane.lane_attempt());
    all
}
