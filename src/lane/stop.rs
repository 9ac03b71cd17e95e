//! Stopping what is under way: signal, grace, drop. A failure, a skip or the run's signals may ask for it.

use super::call::{Call, Todo};
use super::jobs::{Job, JobKey, JobKind, JobRef, JobState};
use super::{Lane, Phase, children, failure, hosts, last_look, snapshot, steps};
use crate::cx::Mail;
use crate::error::{Class, StepError};
use crate::plan::StepBody;
use crate::report::{FailureKind, StopCause};
use crate::runtime::{Signals, StopLevel};

/// Reacts to a change in the run's signals.
pub(super) fn signals_changed(lane: &mut Lane, signals: Signals) {
    let before = std::mem::replace(&mut lane.signals, signals);
    if signals.aborted() && !before.aborted() {
        return abort(lane, true);
    }
    // Lanes that were admitted together begin together, whichever of them is polled first.
    let has_waited = lane.has_started_a_job() || before.frozen() || signals.frozen();
    if has_waited && !before.held_back() {
        steps::hold_back(lane);
    }
    // A monitor of the run first watches the lanes clean up.
    let is_monitor = lane.shared.row().is_monitor();
    let cancels = |signals: Signals| signals.cancelled() && (!is_monitor || signals.lanes_ended());
    let is_cancelled = cancels(signals) && !cancels(before);

    snapshot::take_for_signals(lane, before, is_cancelled, has_work);
    if is_cancelled && lane.phase != Phase::Cleanups {
        lane.halt();
    }
}

/// Whether stopping now would cut a step, a monitor or a task short.
fn has_work(lane: &Lane) -> bool {
    let is_at_work =
        |(_, job): (_, &Job)| job.is_live() && job.attempt().is_some() && !only_waits(lane, job);
    let is_yet_to_host = lane.setup.as_ref().is_some_and(|setup| !setup.has_handed_over());
    match lane.phase {
        Phase::Steps if !lane.starts_no_more() || lane.jobs.iter().any(is_at_work) => true,
        Phase::Steps if is_yet_to_host && !lane.steps.is_skipped() => true,
        Phase::Steps | Phase::LastLook => {
            let is_of_steps = |job: &Job| {
                matches!(job.kind, JobKind::GuestChecks)
                    || job.background().is_some_and(|it| !it.is_shielded())
            };
            lane.jobs.iter().any(|(_, job)| job.is_live() && is_of_steps(job))
                || lane.shared.has_mail_that(|mail| matches!(mail, Mail::Spawn(_)))
        }
        phase => phase == Phase::Backoff,
    }
}

/// Stops the steps, with their monitors and tasks, now that no snapshot is under way.
pub(super) fn stop_steps(lane: &mut Lane) {
    if lane.signals.cancelled() && has_work(lane) {
        lane.note_cancelled();
    }
    // Nothing starts any more, so the thaw need not be awaited to give up.
    lane.todo.thaw();
    hosts::leave_barriers(lane);
    lane.shared.cancel_attempts();
    let is_of_steps = |job: &Job| match &job.kind {
        JobKind::Monitor(scope) | JobKind::Task(scope) => !scope.is_shielded(),
        JobKind::LaneBackoff
        | JobKind::JournalCatchUp
        | JobKind::GuestChecks
        | JobKind::Reference(_)
        | JobKind::Listing(_) => true,
        _ => job.attempt().is_some(),
    };
    // All are told before any is dropped: a drop that panics starts a snapshot.
    lane.jobs.select(is_of_steps).into_iter().for_each(|job| cancel(lane, job.key));
}

/// Carries out a skip of the lane. The steps that are at work go on.
pub(super) fn stop_waiting(lane: &mut Lane) {
    hosts::leave_barriers(lane);
    lane.jobs.select(|job| only_waits(lane, job)).into_iter().for_each(|job| cancel(lane, job.key));
}

/// Whether it is a step that has done nothing but wait, in its first queue or at a barrier.
fn only_waits(lane: &Lane, job: &Job) -> bool {
    match job.kind {
        JobKind::Queue(attempt) => attempt.number == 1,
        JobKind::Attempt(attempt) => matches!(lane.def(attempt.step).body, StepBody::Barrier),
        _ => false,
    }
}

/// Signals cancellation to a job, and has it dropped after its grace. A monitor or task is left for the
/// steps that are in their grace, which may need it.
pub(super) fn cancel(lane: &mut Lane, key: JobKey) {
    let Some(job) = lane.jobs.get_mut(key).filter(|job| job.state != JobState::Cancelled) else {
        return;
    };
    let was_live = std::mem::replace(&mut job.state, JobState::Cancelled) == JobState::Live;
    job.scope().inspect(|scope| lane.shared.cancel(scope));
    if let Some(scope) = job.background().cloned() {
        return last_look::note(lane, &scope, false);
    }
    let (this, attempt) = (JobRef { key, id: job.id }, job.attempt());
    let running = attempt.filter(|_| matches!(job.kind, JobKind::Attempt(_)) && job.work.is_some());
    last_look::ending_with(lane, this.id, attempt)
        .into_iter()
        .for_each(|job| cancel(lane, job.key));
    attempt.inspect(|&attempt| children::cancel(lane, attempt));
    match running.and_then(|attempt| lane.def(attempt.step).grace()) {
        Some(grace) => lane.jobs.set_deadline(key, lane.shared.run().now() + grace),
        None => lane.later(Todo::DropJob(this)),
    }
    if let Some(attempt) = attempt.filter(|_| was_live) {
        children::attempt_cancelled(lane, this, attempt);
    }
}

/// Gives up hooks, grace and cleanups. The lane then advances to its end without waiting, but for its
/// guests if it `can_wait`. They are aborted too, and it must not lose their reports.
pub(super) fn abort(lane: &mut Lane, can_wait: bool) {
    // Unlike a cancellation, it also cuts short the monitors and tasks of cleanups.
    let is_checking = |job: &Job| job.background().is_some_and(|it| it.hook().is_none());
    if has_work(lane) || lane.jobs.iter().any(|(_, job)| job.is_live() && is_checking(job)) {
        lane.note_cancelled();
    }
    lane.halt();
    lane.shared.cancel_attempts();
    lane.children.calls().for_each(|call| call.stop(StopLevel::Abort, StopCause::Aborted));
    let is_waited_for =
        |job: &Job| can_wait && matches!(job.kind, JobKind::Children(_) | JobKind::Hosting);
    for this in lane.jobs.select(|job| !is_waited_for(job)).into_iter().rev() {
        let Some(job) = lane.jobs.get_mut(this.key) else { continue };
        let live_attempt = job.attempt().filter(|_| job.is_live());
        job.state = JobState::Cancelled;
        if let JobKind::Hook(scope) = &job.kind {
            let (by, error) = (
                lane.shared.actor(scope),
                StepError::new(StopCause::Aborted.to_string(), Class::default()),
            );
            failure::fail_hook(lane, by, error, Some(FailureKind::Cancelled));
        } else if let Some(attempt) = live_attempt {
            children::attempt_cancelled(lane, this, attempt);
        }
        lane.call(Call::DropJob(this.key));
    }
}
