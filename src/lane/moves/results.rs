//! What the end of a job's work means: in time, too late, or with a panic in its drop.

use super::{
    attempts, backgrounds, children, cleanups, failing, limits, setup, snapshots, timeouts,
};
use crate::cx::{Mail, Output};
use crate::error::{StepError, StepResult};
use crate::lane::call::Call;
use crate::lane::decide::Recovery;
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::job::{Job, JobKey, JobKind, JobRef, JobStage};
use crate::lane::state::Lane;
use crate::report::Nanos;

/// Passes a live attempt that has returned before any deadline. Otherwise it gives the output
/// back, for [`job_ended`].
#[inline(always)]
pub(in crate::lane) fn pass_if_in_time(
    lane: &mut Lane,
    key: JobKey,
    output: Output,
    now: Nanos,
) -> Option<Output> {
    let job = lane.jobs.get(key)?;
    match *job.kind() {
        JobKind::Attempt(attempt)
            if job.is_live()
                && now < job.deadline().min(lane.steps.deadline())
                && lane.shared.takes_steps_at_their_word() =>
        {
            attempts::pass(lane, key, attempt, output, now);
            None
        }
        _ => Some(output),
    }
}

pub(in crate::lane) fn job_ended(
    lane: &mut Lane,
    key: JobKey,
    result: StepResult<Output>,
    now: Nanos,
) {
    let Some(job) = lane.jobs.get(key) else { return };
    if !job.is_live() {
        return ended_late(lane, key, result);
    }
    // Its limit may have passed during its own poll, which no timer can interrupt.
    if let Some(limit) = limits::passed(lane, job, now) {
        let cause = result.map(|output| keep_unused(lane, key, output)).err();
        return timeouts::time_out(lane, key, limit, cause, now);
    }
    match *job.kind() {
        JobKind::Attempt(attempt) => children::attempt_returned(lane, key, attempt, result, now),
        JobKind::Children(attempt) => children::ended(lane, key, attempt, result, now),
        JobKind::Listing(_) => setup::listed(lane, key, result.map(drop), now),
        JobKind::Hosting => setup::released(lane, key),
        JobKind::Queue(attempt) => match result {
            // The job stays until the attempt begins, so that the lane's timeout can find it.
            Ok(_) => lane.later(Todo::Begin(JobRef(key, attempt.id))),
            Err(refusal) => failing::fail_step(lane, key, refusal, Recovery::None, false, now),
        },
        JobKind::Hook(_) => snapshots::hook_ended(lane, key, result.map(drop), now),
        JobKind::Cleanup(..) => cleanups::ended(lane, key, result.map(drop)),
        JobKind::Monitor(_) | JobKind::Task(_) => {
            backgrounds::ended(lane, key, result.map(drop), now)
        }
        JobKind::Backoff(_)
        | JobKind::LaneBackoff
        | JobKind::JournalCatchUp
        | JobKind::JournalFlush
        | JobKind::HostSnapshot => {
            lane.call(Call::DropJob(key));
        }
    }
}

/// The work of a job that had already failed or been cancelled has ended.
fn ended_late(lane: &mut Lane, key: JobKey, result: StepResult<Output>) {
    let Some(job) = lane.jobs.get(key) else { return };
    let scope = job.scope();
    if job.stage() == JobStage::Cancelled {
        lane.later(Todo::DropJob(JobRef(key, job.id())));
    }
    match (result, scope) {
        (Ok(output), _) => keep_unused(lane, key, output),
        (Err(error), Some(scope)) => failing::note_late_error(lane, &scope, error),
        (Err(_), None) => {}
    }
}

/// What counts as the result of work that gave `result`, and then panicked as it was dropped.
#[cold]
pub(in crate::lane) fn after_drop_panic(
    lane: &Lane,
    key: JobKey,
    result: StepResult<Output>,
    panic: StepError,
) -> StepResult<Output> {
    let error = match result {
        Ok(output) => {
            keep_unused(lane, key, output);
            return Err(StepError::fatal(panic));
        }
        Err(error) => error,
    };
    // The panic goes by mail, so that it is recorded second.
    if let Some(scope) = lane.jobs.get(key).and_then(Job::scope) {
        lane.shared.post(Mail::DropPanicked(scope, panic));
    }
    Err(error)
}

fn keep_unused(lane: &Lane, key: JobKey, output: Output) {
    if let Some(job) = lane.jobs.get(key) {
        cleanups::keep_unused(lane, job.id(), output);
    }
}
