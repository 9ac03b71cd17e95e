//! The child lanes of an attempt. It neither passes nor goes before they have ended, and it fails if
//! they did.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::call::{Call, Held, Todo};
use super::decide::{self, Cause};
use super::jobs::{Job, JobKey, JobKind, JobRef};
use super::lazy::shared_default;
use super::{Lane, attempt, cleanup, failure, limits, resume, retry};
use crate::cx::{Attempt, ChildCall, ChildError, ChildRequest, HostState, Output, ScopeId};
use crate::error::{StepError, StepResult};
use crate::report::{Nanos, OpenFailure, Status, StopCause};
use crate::runtime::{AfterPause, StopLevel};
use crate::shape::StepIndex;

#[derive(Default)]
pub(super) struct ChildRuns {
    /// From an attempt's first call of `Cx::run` until its job is gone.
    by_attempt: BTreeMap<ScopeId, AttemptsChildren>,
    /// For each step, the latest attempts of the lane and of the step in which a child missed a step.
    missed_steps: BTreeMap<StepIndex, (u32, u32)>,
    /// Whether any has left something in place.
    pub(super) has_kept_guest: bool,
}

shared_default!(ChildRuns);

struct AttemptsChildren {
    attempt: JobRef,
    /// By the id of the job that supervises each.
    running: BTreeMap<ScopeId, ChildRun>,
    /// Those that did not pass, in the order that they ended.
    failed: Vec<(ChildError, Arc<HostState>)>,
    /// Those whose setup skipped.
    skipped: Vec<(Arc<ChildCall>, Arc<HostState>)>,
    /// Whether any child lane has passed or met a known failure. `None` while there has been none.
    has_tested: Option<bool>,
    /// What the attempt returned, if that does not count yet or at all.
    result: Option<StepResult<Output>>,
    is_drop_due: bool,
}

struct ChildRun {
    call: Arc<ChildCall>,
    host: Arc<HostState>,
    reply: oneshot::Sender<Option<ChildError>>,
}

impl ChildRuns {
    pub(super) fn has(&self, attempt: ScopeId) -> bool {
        self.by_attempt.contains_key(&attempt)
    }

    /// Whether some step of a child lane did not pass, in these attempts of the lane and of `step`.
    pub(super) fn has_missed_step(&self, step: StepIndex, attempts: (u32, u32)) -> bool {
        self.missed_steps.get(&step) == Some(&attempts)
    }

    /// The calls that are under way.
    pub(super) fn calls(&self) -> impl Iterator<Item = &ChildCall> {
        self.by_attempt.keys().flat_map(|&attempt| self.calls_of(attempt))
    }

    pub(super) fn calls_of(&self, attempt: ScopeId) -> impl Iterator<Item = &ChildCall> {
        self.by_attempt
            .get(&attempt)
            .into_iter()
            .flat_map(|it| it.running.values().map(|run| &*run.call))
    }

    /// Says whether the attempt's drop must wait, since its children may need what it holds.
    pub(super) fn put_off_drop(&mut self, attempt: ScopeId) -> bool {
        self.by_attempt.get_mut(&attempt).is_some_and(|children| {
            children.is_drop_due = true;
            !children.running.is_empty()
        })
    }

    /// Forgets an attempt that has none running, and gives the output that it had returned.
    pub(super) fn forget(&mut self, attempt: ScopeId) -> Option<Output> {
        self.by_attempt.get(&attempt).filter(|children| children.running.is_empty())?;
        self.by_attempt.remove(&attempt)?.result?.ok()
    }

    /// Admits no more of a failed attempt's child lanes.
    pub(super) fn drain(&self, attempt: ScopeId) {
        self.calls_of(attempt).for_each(|call| call.stop(StopLevel::Drain, StopCause::Cancelled));
    }

    /// Adds to an attempt's error what its child lanes did.
    pub(super) fn annotate(&self, attempt: ScopeId, error: &mut StepError) {
        let Some(children) = self.by_attempt.get(&attempt) else { return };
        let of_child =
            error.downcast_ref::<ChildError>().is_some_and(|error| error.first.is_some());
        let class = error.class_mut();
        class.of_child = of_child;
        class.snapshot = children.hosts().find_map(HostState::entry);
        class.has_failed_child_cleanup = children.has_failed_cleanup();
        class.has_failed_children = children.hosts().any(HostState::has_failed_guest)
            || children.error().is_some()
            || children.skipped.iter().any(|(call, _)| call.hidden_failure().is_some());
    }
}

impl AttemptsChildren {
    /// What the attempt fails with, whatever it returns. A child's failure says most.
    fn error(&self) -> Option<&ChildError> {
        self.failed
            .iter()
            .map(|(error, _)| error)
            .min_by_key(|error| (error.first.is_none(), !error.has_failed))
    }

    /// As [`error`](Self::error), once the attempt has returned and no child is running.
    fn final_error(&mut self) -> Option<ChildError> {
        let hidden =
            self.skipped.drain(..).find_map(|(it, host)| Some((it.hidden_failure()?, host)));
        self.failed.extend(hidden);
        self.error().cloned()
    }

    fn has_failed_cleanup(&self) -> bool {
        self.hosts().any(HostState::has_failed_cleanup)
    }

    fn hosts(&self) -> impl Iterator<Item = &HostState> {
        let running = self.running.values().map(|run| &run.host);
        self.failed.iter().map(|(_, host)| host).chain(running).map(|host| &**host)
    }
}

/// Starts the supervisor of the child lanes, unless their attempt is over.
pub(super) fn start(lane: &mut Lane, request: ChildRequest) {
    let attempt = request.attempt;
    let known = lane.children.by_attempt.get(&attempt.id).map(|children| children.attempt);
    let caller = known.or_else(|| lane.jobs.select(|job| job.id == attempt.id).pop());
    let Some(caller) = caller.filter(|&job| lane.jobs.find(job).is_some_and(Job::is_live)) else {
        let by = lane.shared.step_actor(attempt.step, attempt.number);
        return lane.call(Call::drop(request, Held::Unstarted(by, None), None));
    };
    let ChildRequest { call, start, reply, .. } = request;
    let has_attempts_left = retry::situation(lane, Some(attempt), lane.now()).has_attempts_left();
    let deadline = limits::is_set(lane, attempt.step).then(|| {
        let own = lane.jobs.find(caller).and_then(|job| limits::of_job(lane, job, lane.now()));
        limits::deadline(own).min(limits::deadline(limits::of_lane(lane, lane.now())))
    });
    let host = HostState::new(
        Some(attempt),
        !lane.settings().hooks.is_empty(),
        has_attempts_left,
        deadline,
    );
    let (id, now) = (lane.shared.new_id(), lane.now());
    let (key, job) = lane.jobs.insert(id, JobKind::Children(attempt), now);
    job.work = Some(start(host.clone()));
    lane.jobs.make_due(key);
    lane.shared.with(|state| state.keys.begin_hosting(Some(attempt.id)));
    let children = lane.children.by_attempt.entry(attempt.id).or_insert_with(|| AttemptsChildren {
        attempt: caller,
        running: BTreeMap::new(),
        failed: Vec::new(),
        skipped: Vec::new(),
        has_tested: None,
        result: None,
        is_drop_due: false,
    });
    children.running.insert(id, ChildRun { call, host, reply });
}

/// A live attempt has returned in time. Unless it has failed, its child lanes have their say.
#[inline(always)]
pub(super) fn attempt_returned(
    lane: &mut Lane,
    key: JobKey,
    attempt: Attempt,
    result: StepResult<Output>,
    now: Nanos,
) {
    let is_error = result.as_ref().is_err_and(|error| error.class().skip.is_none());
    let children = lane.children.if_any().and_then(|all| all.by_attempt.get_mut(&attempt.id));
    let Some(children) = children.filter(|_| !is_error) else {
        return attempt::ended(lane, key, attempt, result, now);
    };
    if !children.running.is_empty() {
        children.result = Some(result);
        return lane.later(Todo::StopChildrenOf(attempt.id));
    } else if let Some(error) = children.final_error() {
        children.result = Some(result);
        return attempt::ended(lane, key, attempt, Err(error.into_step_error()), now);
    }
    let are_all_skipped = children.has_tested == Some(false);
    lane.children.forget(attempt.id);
    match result {
        Ok(output) if are_all_skipped => {
            attempt::skip_with_children(lane, key, attempt, output, now)
        }
        result => attempt::ended(lane, key, attempt, result, now),
    }
}

/// The supervisor of some child lanes has ended.
pub(super) fn ended(
    lane: &mut Lane,
    key: JobKey,
    attempt: Attempt,
    result: StepResult<Output>,
    now: Nanos,
) {
    let Some(supervisor) = lane.jobs.remove(key) else { return };
    let error = match result {
        Ok(output) => Option::clone(&output.typed::<Option<ChildError>>()),
        Err(panic) => {
            let message = format!("the run of its child lanes broke down: {panic}");
            Some(ChildError {
                message,
                first: None,
                has_failed: true,
                line: lane.def(attempt.step).declared,
            })
        }
    };
    if error.as_ref().is_some_and(|it| it.has_failed && it.first.is_none()) {
        // The attempt is sure to fail for that, but a kill may come first.
        let by = lane.shared.step_actor(attempt.step, attempt.number);
        resume::save_failure(
            lane,
            OpenFailure { of_child: false, ..OpenFailure::of_children(&by) },
        );
    }
    let returned = lane.shared.if_any(|state| state.keys.end_hosting(Some(attempt.id)));
    returned.into_iter().for_each(|ticket| lane.later(Todo::Unlock(ticket)));
    let ChildRuns { by_attempt, missed_steps, has_kept_guest } = &mut *lane.children;
    let Some(children) = by_attempt.get_mut(&attempt.id) else { return };
    let Some(ChildRun { call, reply, host }) = children.running.remove(&supervisor.id) else {
        return;
    };
    children.has_tested = children.has_tested.max(call.has_tested().get().copied());
    children.failed.extend(error.clone().map(|error| (error, host.clone())));
    children.skipped.extend(call.skipped_plans().get().map(|_| (call.clone(), host.clone())));
    *has_kept_guest |= host.has_withholding_guest();
    if host.has_missed_step() {
        missed_steps.insert(attempt.step, (lane.shared.lane_attempt(), attempt.number));
    }
    // It stops nothing unless the supervisor broke down.
    call.stop(StopLevel::Cancel, StopCause::Dropped);

    let (job, is_last) = (children.attempt, children.running.is_empty());
    let is_drop_due = is_last && children.is_drop_due;
    if host.has_stopped_guest() && error.as_ref().is_some_and(|error| !error.has_failed) {
        // Its step is cancelled before it can hear of that.
        resume::stop(lane);
    } else if lane.jobs.find(job).is_none_or(|job| !job.is_live()) {
        if let Some(error) = error.clone().filter(|error| error.has_failed) {
            failed_late(lane, job, attempt, error.into_step_error(), host.has_failed_cleanup());
        }
    } else if let Some(result) = children.result.take_if(|_| is_last) {
        attempt_returned(lane, job.key, attempt, result, now);
    }
    if lane.jobs.find(job).is_none() {
        // An abort has dropped the attempt ahead of its children.
        let output = lane.children.forget(attempt.id);
        output.into_iter().for_each(|output| cleanup::keep_unused(lane, attempt.id, output));
    } else if is_drop_due {
        lane.later(Todo::DropJob(job));
    }
    lane.later(Todo::Reply(reply, Box::new(error)));
}

/// Cancels the children of an attempt that is being stopped. If it is not for a fault, they count as
/// skipped.
pub(super) fn cancel(lane: &Lane, attempt: Attempt) {
    for call in lane.children.calls_of(attempt.id) {
        let rehearsed =
            || lane.failures.has_rehearsed.then(|| "its parent was failed on purpose".into());
        let reason =
            lane.steps.known(attempt.step).or(lane.run().skip_reason()).cloned().or_else(rehearsed);
        reason.into_iter().for_each(|reason| call.run().skip(reason));
        let is_retried = lane.retries.step_of(attempt.id).is_some() || lane.retries.is_lane_due();
        let is_cleaned_up =
            lane.pause.answer == Some(AfterPause::CleanUp) || lane.run().is_given_up();
        ((is_retried && !lane.run().is_cancelled()) || is_cleaned_up).then(|| call.run().give_up());
        let cause = lane.run().control().stop_cause().filter(|_| lane.signals.cancelled());
        call.stop(StopLevel::Cancel, cause.unwrap_or(StopCause::Cancelled));
    }
}

/// A live attempt has been cancelled, so it will never return the failure of a child that has already
/// ended.
pub(super) fn attempt_cancelled(lane: &mut Lane, job: JobRef, attempt: Attempt) {
    let Some(children) = lane.children.by_attempt.get(&attempt.id) else { return };
    if let Some(error) = children.error().filter(|error| error.has_failed).cloned() {
        failed_late(lane, job, attempt, error.into_step_error(), children.has_failed_cleanup());
    }
}

/// A child has failed, and its attempt had failed or been cancelled before it could hear of that.
fn failed_late(
    lane: &mut Lane,
    job: JobRef,
    attempt: Attempt,
    mut error: StepError,
    has_failed_cleanup: bool,
) {
    let is_step_due = lane.retries.step_of(attempt.id).is_some();
    let status = lane.steps.record(attempt.step).status;
    if status == Status::Unknown && !is_step_due && lane.jobs.find(job).is_some() {
        return failure::fail_attempt(lane, job.key, error, Cause::LateChild, lane.now());
    }
    let is_retry_due = is_step_due || lane.retries.is_lane_due();
    let has_own_failure = matches!(status, Status::Failed | Status::Unknown);
    let Some(cause) = decide::late_child(has_failed_cleanup, is_retry_due, has_own_failure) else {
        return;
    };
    lane.children.drain(attempt.id);
    lane.children.annotate(attempt.id, &mut error);
    let by = lane.shared.step_actor(attempt.step, attempt.number);
    failure::fail_actor(lane, by, Some(attempt.id), error, cause);
}
