//! The child lanes of an attempt. It neither passes nor goes before they have ended, and it fails
//! if they did.

use super::{attempts, failing, limits};
use crate::cx::{Attempt, ChildError, ChildRequest, HostState, Output, ScopeId};
use crate::error::{StepError, StepResult};
use crate::lane::call::{Call, Dropped};
use crate::lane::decide::Recovery;
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::children::ChildRun;
use crate::lane::parts::job::{Job, JobKey, JobKind, JobRef};
use crate::lane::state::Lane;
use crate::report::{Nanos, Status, StopCause};
use crate::runtime::StopLevel;

/// Starts the supervisor of the child lanes, unless their attempt is over.
pub(super) fn start(lane: &mut Lane, request: ChildRequest) {
    let attempt = request.attempt;
    let known = lane.children_of(attempt.id).map(|children| children.job());
    let caller = known.or_else(|| lane.jobs.select(|job| job.id() == attempt.id).pop());
    let Some(caller) = caller.filter(|&job| lane.jobs.find(job).is_some_and(Job::is_live)) else {
        let by = lane.shared.step_actor(attempt.step, attempt.number);
        return lane.call(Call::DropValue(Box::new(request), Dropped::Unstarted(by, None), None));
    };
    let ChildRequest { call, start, reply, .. } = request;
    let has_plan_hooks = !lane.settings().hooks.is_empty();
    let host = HostState::new(
        Some(attempt),
        has_plan_hooks,
        has_attempts_left(lane, attempt),
        limits::is_set(lane, attempt.step),
    );
    let mut job = Job::new(lane.shared.new_id(), JobKind::Children(attempt), lane.run().now());
    *job.work() = Some(start(host.clone()));
    lane.shared.with(|parts| parts.keys.begin_hosting(Some(attempt.id)));
    lane.rare().children.add(caller, job.id(), ChildRun { call, host, reply });
    let key = lane.jobs.insert(job);
    lane.jobs.make_due(key);
}

fn has_attempts_left(lane: &Lane, attempt: Attempt) -> bool {
    let situation = failing::situation_of(lane, Some(attempt), lane.run().now());
    let of_lane = situation.lane.filter(|_| !situation.has_failed);
    situation.step.into_iter().chain(of_lane).any(|budget| budget.attempt < budget.retry.attempts)
}

/// A live attempt has returned in time. Unless it has failed, its child lanes have their say.
pub(super) fn attempt_returned(
    lane: &mut Lane,
    key: JobKey,
    attempt: Attempt,
    mut result: StepResult<Output>,
    now: Nanos,
) {
    let is_error = result.as_ref().is_err_and(|error| error.class().skip.is_none());
    if let Some(children) = lane.children_of(attempt.id).filter(|_| !is_error) {
        if children.are_running() {
            children.keep_result(result);
            return lane.later(Todo::StopChildrenOf(attempt.id));
        }
        match children.error().cloned() {
            Some(error) => {
                children.keep_result(std::mem::replace(&mut result, Err(error.into_step_error())))
            }
            None => {
                let are_all_skipped = children.are_all_skipped();
                drop(lane.rare().children.forget(attempt.id));
                result = match result {
                    Ok(output) if are_all_skipped => {
                        return attempts::skip_with_children(lane, key, attempt, output, now);
                    }
                    result => result,
                };
            }
        }
    }
    attempts::ended(lane, key, attempt, result, now);
}

pub(super) fn stop_those_of(lane: &mut Lane, attempt: ScopeId) {
    let calls = lane.children_of(attempt).into_iter().flat_map(|children| children.calls());
    calls.for_each(|call| call.stop(StopLevel::Cancel, StopCause::Dropped));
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
            Some(ChildError { message, first: None, line: lane.def(attempt.step).declared })
        }
    };
    let returned = lane.shared.if_any(|parts| parts.keys.end_hosting(Some(attempt.id)));
    returned.into_iter().for_each(|ticket| lane.later(Todo::Unlock(ticket)));
    let Some(children) = lane.children_of(attempt.id) else { return };
    let (job, run) = (children.job(), children.end(supervisor.id(), error.clone()));
    let (is_last, is_drop_due) = (!children.are_running(), children.is_drop_due());
    let Some(ChildRun { call, reply, host }) = run else { return };
    // It stops nothing unless the supervisor broke down.
    call.stop(StopLevel::Cancel, StopCause::Dropped);
    if lane.jobs.find(job).is_none_or(|job| !job.is_live()) {
        let failed = error.clone().filter(|error| error.first.is_some());
        if let Some(error) = failed {
            failed_late(
                lane,
                job,
                attempt,
                error.into_step_error(),
                host.has_failed_cleanup(),
                now,
            );
        }
    } else if is_last
        && let Some(result) = lane.children_of(attempt.id).and_then(|it| it.take_result())
    {
        attempt_returned(lane, job.0, attempt, result, now);
    }
    if is_last && is_drop_due {
        lane.later(Todo::DropJob(job));
    }
    lane.later(Todo::Reply(reply, error));
}

/// A live attempt has been cancelled, so it will never return the failure of a child that has
/// already ended.
pub(super) fn attempt_cancelled(lane: &mut Lane, job: JobRef, attempt: Attempt) {
    let Some(children) = lane.children_of(attempt.id) else { return };
    if let Some(error) = children.error().filter(|error| error.first.is_some()).cloned() {
        let (is_fatal, now) = (children.has_failed_cleanup(), lane.run().now());
        failed_late(lane, job, attempt, error.into_step_error(), is_fatal, now);
    }
}

/// A child has failed, and its attempt had failed or been cancelled before it could hear of that.
/// `is_fatal` says that a cleanup failed.
fn failed_late(
    lane: &mut Lane,
    job: JobRef,
    attempt: Attempt,
    mut error: StepError,
    is_fatal: bool,
    now: Nanos,
) {
    let is_step_due = lane.rare().step_retries.step_of(attempt.id).is_some();
    let is_retry_due = is_step_due || lane.rare().lane_retry.is_due();
    let by = lane.shared.step_actor(attempt.step, attempt.number);
    match lane.steps.record(attempt.step).status {
        Status::Unknown if !is_step_due && lane.jobs.find(job).is_some() => {
            failing::fail_step(lane, job.0, error, Recovery::Lane, true, now);
        }
        _ if is_fatal && is_retry_due => {
            failing::heed_children(lane, attempt, &mut error);
            failing::forbid_retry(lane, attempt.id);
            failing::fail_finally(lane, by, error, now);
        }
        // The attempt has a failure of its own, which stands for this one.
        Status::Failed | Status::Unknown => {}
        _ => {
            failing::heed_children(lane, attempt, &mut error);
            failing::fail_lane(lane, by, error, Recovery::Lane);
        }
    }
}
