//! Handing what has happened to the feature that it concerns: mail, the end of a job's work, and the
//! drop of a job.

use super::attempt::JournalWait;
use super::call::{Call, FirstPoll, Todo};
use super::decide::Cause;
use super::jobs::{Job, JobKey, JobKind, JobRef, JobState};
use super::{
    Lane, background, children, cleanup, failure, last_look, limits, pause, references, retry,
    setup, snapshot, steps, stop, timeout,
};
use crate::cx::{Mail, Output, Scope};
use crate::error::{StepError, StepResult};
use crate::report::{CleanupStatus, Nanos, Status};

pub(super) fn to_mail(lane: &mut Lane, mail: Mail, first_poll: FirstPoll) {
    match mail {
        Mail::Spawn(spawn) => background::spawn(lane, spawn, first_poll),
        Mail::Breach(scope, error) => background::breached(lane, &scope, error),
        Mail::Looked { scope, has_waited } => last_look::note(lane, &scope, has_waited),
        Mail::MonitorEnded(scope) => {
            lane.backgrounds.key_of(&scope).into_iter().for_each(|key| lane.call(Call::Poll(key)));
        }
        Mail::Unlock(ticket) => lane.later(Todo::Unlock(ticket)),
        Mail::DropPanicked(scope, panic) => {
            failure::fail_lane_or_hook(lane, &scope, panic, Cause::DropPanic)
        }
        Mail::Fail(scope, error) => failure::fail_misuse(lane, &scope, error),
        Mail::RunChildren(request) => children::start(lane, request),
        Mail::StopChildren(call) => lane.later(Todo::StopChildren(call)),
        Mail::GuestFailed(failure, host, guests) => {
            snapshot::take_for_guest(lane, &failure, &host, guests)
        }
    }
}

/// Whether the mail that is waiting must be read before this job's result.
#[inline]
pub(super) fn is_mail_first(lane: &Lane, key: JobKey, is_ok: bool) -> bool {
    let Some(job) = lane.jobs.get(key).filter(|job| job.is_live() && lane.shared.has_mail()) else {
        return false;
    };
    match job.kind {
        // The breach at a last probe.
        JobKind::Monitor(_) | JobKind::Task(_) => true,
        // The tasks that it started.
        JobKind::Cleanup(_) | JobKind::Listing(_) => is_ok,
        // Child lanes that it did not await, and failures that came before its own end.
        JobKind::Attempt(_) => lane.shared.has_mail_that(|mail| {
            matches!(
                mail,
                Mail::RunChildren(_) | Mail::Breach(..) | Mail::Fail(..) | Mail::MonitorEnded(_)
            )
        }),
        _ => false,
    }
}

/// A job's work has ended, and been dropped.
pub(super) fn to_result(lane: &mut Lane, key: JobKey, result: StepResult<Output>, now: Nanos) {
    let Some(job) = lane.jobs.get(key) else { return };
    let this = JobRef { key, id: job.id };
    if !job.is_live() {
        let (scope, state) = (job.scope(), job.state);
        if state == JobState::Cancelled {
            lane.later(Todo::DropJob(this));
        }
        return match (result, scope) {
            (Ok(output), _) => cleanup::keep_unused(lane, this.id, output),
            (Err(error), Some(scope)) => failure::note_late(lane, &scope, error),
            (Err(_), None) => {}
        };
    }
    // Its limit may have passed during its own poll, which no timer can interrupt.
    if let Some(limit) = limits::passed(lane, job, now) {
        let cause = result.map(|output| cleanup::keep_unused(lane, this.id, output)).err();
        return timeout::time_out(lane, key, limit, cause, now);
    }
    match (&job.kind, result) {
        (&JobKind::Attempt(attempt), result) => {
            children::attempt_returned(lane, key, attempt, result, now)
        }
        (&JobKind::Children(attempt), result) => children::ended(lane, key, attempt, result, now),
        // The job stays until the attempt begins, so that the lane's timeout can find it.
        (JobKind::Queue(_), Ok(_)) => lane.later(Todo::Begin(this)),
        (JobKind::Queue(_), Err(refusal)) => {
            failure::fail_attempt(lane, key, refusal, Cause::Refusal, now)
        }
        (JobKind::Listing(_), Err(error)) => failure::fail_listing(lane, key, error, now),
        (JobKind::Pause, answer) => pause::answered(lane, key, answer),
        (JobKind::Hosting, _) => setup::released(lane, key),
        (JobKind::Hook(_), result) => failure::hook_ended(lane, key, result.map(drop), now),
        (JobKind::Reference(_), result) => references::ended(lane, key, result.map(drop), now),
        (JobKind::Cleanup(_), result) => cleanup::ended(lane, key, result.map(drop)),
        (JobKind::Monitor(_) | JobKind::Task(_), result) => {
            background::ended(lane, key, result.map(drop), now)
        }
        _ => lane.call(Call::DropJob(key)),
    }
}

/// What counts as the result of work that gave `result`, and then panicked as it was dropped.
pub(super) fn with_drop_panic(
    lane: &Lane,
    key: JobKey,
    result: StepResult<Output>,
    panic: StepError,
) -> StepResult<Output> {
    let Some(job) = lane.jobs.get(key) else { return result };
    match (result, job.scope()) {
        (Ok(output), _) => {
            cleanup::keep_unused(lane, job.id, output);
            Err(StepError::fatal(panic))
        }
        (Err(error), Some(scope)) => {
            // The panic goes by mail, so that it is recorded second.
            lane.shared.post(Mail::DropPanicked(scope, panic));
            Err(error)
        }
        (Err(error), None) => Err(error),
    }
}

/// A job has been dropped. This ends its entry, and goes on with whatever waited for it to be gone.
pub(super) fn to_drop(lane: &mut Lane, job: Job, dropped: StepResult) {
    let is_cut_short = job.background().is_some() || matches!(job.kind, JobKind::Reference(_));
    let ran_out = job.is_live() && !lane.is_halted && !is_cut_short;
    match (job.entry, &job.kind) {
        (None, _) => {}
        (entry, JobKind::Cleanup(_)) => cleanup::record_end(lane, entry, CleanupStatus::Abandoned),
        (entry, _) if ran_out => lane.recorder().end_activity(entry, Status::Passed, lane.now()),
        (entry, _) => lane.recorder().end_activity(entry, Status::Cancelled, lane.now()),
    }
    if let (Err(panic), Some(scope)) = (dropped, job.scope()) {
        failure::fail_lane_or_hook(lane, &scope, panic, Cause::DropPanic);
    }
    if let JobKind::Attempt(_) | JobKind::Queue(_) | JobKind::Cleanup(_) = job.kind {
        // Its monitors and tasks go with it, newest first.
        for theirs in last_look::ending_with(lane, job.id, job.attempt()).into_iter().rev() {
            stop::cancel(lane, theirs.key);
            lane.later(Todo::DropJob(theirs));
        }
    }
    if let Some(attempt) = job.attempt()
        && lane.steps.end_stopping(attempt.step)
        && !lane.is_halted
    {
        steps::move_past(lane, attempt.step);
    }
    let is_undone = |scope: &Scope| {
        scope.step().filter(|&step| {
            lane.retries.undoing(step).is_some_and(|failed| failed.id == scope.owner())
        })
    };
    let undoing = job.scope().as_ref().and_then(is_undone);
    match job.kind {
        JobKind::Attempt(attempt) | JobKind::Queue(attempt) => {
            lane.children
                .forget(job.id)
                .into_iter()
                .for_each(|output| cleanup::keep_unused(lane, job.id, output));
            if undoing.is_some() {
                return lane.later(Todo::Undo(attempt.step));
            }
            lane.shared.scope_ended(job.id, || false);
            lane.later(Todo::UnlockDeclared(job.id));
            steps::cancel(lane, attempt.step);
        }
        JobKind::Cleanup(_) | JobKind::Listing(_) => match undoing {
            Some(step) => lane.later(Todo::Undo(step)),
            None => lane.shared.scope_ended(job.id, || false),
        },
        JobKind::Backoff(failed) if ran_out => lane.steps.requeue(failed.step),
        JobKind::Backoff(failed) => steps::cancel(lane, failed.step),
        JobKind::LaneBackoff if ran_out => retry::restart_lane(lane),
        JobKind::Pause => pause::gone(lane),
        JobKind::JournalCatchUp => lane.journal_wait = JournalWait::Done,
        JobKind::JournalFlush | JobKind::HostSnapshot => lane.snapshots.wait_ended(),
        JobKind::Hook(_) | JobKind::Reference(_) => {
            // At once, so that their panics are still part of its snapshot.
            lane.backgrounds
                .of(job.id)
                .into_iter()
                .for_each(|theirs| lane.call(Call::DropJob(theirs.key)));
            match job.kind {
                JobKind::Hook(_) => lane.snapshots.hook_gone(),
                _ => references::gone(lane),
            }
        }
        JobKind::Monitor(scope) | JobKind::Task(scope) => background::gone(lane, &scope),
        JobKind::LaneBackoff | JobKind::Children(_) | JobKind::Hosting | JobKind::GuestChecks => {}
    }
}
