//! Stopping what is under way: signal, grace, drop.

use std::cell::LazyCell;

use super::{children, cleanups, failing, records, retries, snapshots};
use crate::cx::{Attempt, Mail, Scope, ScopeId};
use crate::error::{Class, StepError, StepResult};
use crate::lane::call::Call;
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::job::{Job, JobKey, JobKind, JobRef, JobStage};
use crate::lane::parts::journal_wait::JournalWait;
use crate::lane::parts::setup::SetupStage;
use crate::lane::parts::teardown::Phase;
use crate::lane::state::Lane;
use crate::plan::StepBody;
use crate::report::{CleanupStatus, FailureKind, Status, StopCause};
use crate::report::{LaneEnding, RowKind};
use crate::runtime::StopLevel;

/// Whether stopping now would cut a step, a monitor or a task short.
pub(super) fn has_work(lane: &Lane) -> bool {
    let is_running =
        |(_, job): (_, &Job)| job.is_live() && job.attempt().is_some() && !only_waits(lane, job);
    let is_spawn = |mail: &Mail| matches!(mail, Mail::Spawn(_));
    let is_yet_to_host = lane.setup_stage().is_some_and(|stage| stage < SetupStage::Hosting);
    match lane.teardown.phase() {
        Phase::Steps if !lane.starts_no_more() || lane.jobs.iter().any(is_running) => true,
        Phase::Steps if is_yet_to_host && !lane.is_skipped() => true,
        Phase::Steps | Phase::LastProbes | Phase::Draining => {
            lane.backgrounds.is_busy()
                || lane.shared.if_any(|parts| parts.mail.iter().any(is_spawn))
        }
        phase => phase == Phase::Backoff,
    }
}

/// Carries out a halt, now that no snapshot is under way.
pub(super) fn carry_out(lane: &mut Lane) {
    if lane.signals.cancelled() && has_work(lane) {
        lane.rare().outcome.cancel();
    }
    // Nothing starts any more, so the thaw need not be awaited to give up.
    lane.rare().agenda.thaw();
    leave_barriers(lane);
    lane.shared.cancel_attempts();
    let stops =
        |job: &Job| job.is_of_steps() || job.background().is_some_and(|it| !it.is_shielded());
    // All are told before any is dropped: a drop that panics starts a snapshot.
    for JobRef(key, _) in lane.jobs.select(stops) {
        cancel(lane, key);
    }
}

/// Whether it is a step that has done nothing but wait, in its first queue or at a barrier.
fn only_waits(lane: &Lane, job: &Job) -> bool {
    match job.kind() {
        JobKind::Queue(attempt) => attempt.number == 1,
        JobKind::Attempt(attempt) => matches!(lane.def(attempt.step).body, StepBody::Barrier),
        _ => false,
    }
}

/// Carries out a skip. The steps that are at work go on.
pub(super) fn stop_waiting(lane: &mut Lane) {
    leave_barriers(lane);
    for JobRef(key, _) in lane.jobs.select(|job| only_waits(lane, job)) {
        cancel(lane, key);
    }
}

/// Has the monitors and tasks that end with a job take their last look, and then cancels it.
pub(super) fn cancel_after_last_look(lane: &mut Lane, job: JobRef) {
    let Some(attempt) = lane.jobs.find(job).map(Job::attempt) else { return };
    let theirs = ending_with(lane, job.1, attempt);
    theirs.iter().for_each(|&job| lane.jobs.ask_to_end(job));
    if theirs.is_empty() {
        return lane.later(Todo::Cancel(job));
    }
    lane.backgrounds.begin_last_looks(job, theirs.iter().map(|job| job.1));
    last_look_ended(lane, job.1);
}

/// Cancels the job `parent` if it waited for last looks, and they have all been taken.
pub(super) fn last_look_ended(lane: &mut Lane, parent: ScopeId) {
    if let Some(job) = lane.backgrounds.end_last_looks(parent) {
        lane.later(Todo::Cancel(job));
    }
}

/// Stops the barriers from awaiting this lane, if it is certain to start no more steps.
pub(super) fn leave_barriers(lane: &mut Lane) {
    // After a skip, a monitor's last probe may yet fail and bring a retry.
    let is_settled = lane.teardown.is_halted()
        || lane.teardown.phase() == Phase::Cleanups
        || lane.settings().retry.is_none();
    if (lane.teardown.is_halted() || lane.is_skipped())
        && is_settled
        && !lane.rare().lane_retry.is_due()
    {
        lane.plan.leave_barriers(lane.member);
    }
}

/// Signals cancellation to a job, and has it dropped after its grace. A monitor or task is left
/// for the steps that are in their grace, which may need it.
pub(super) fn cancel(lane: &mut Lane, key: JobKey) {
    let Some(job) = lane.jobs.get_mut(key).filter(|job| job.stage() != JobStage::Cancelled) else {
        return;
    };
    let was_live = job.is_live();
    job.set_stage(JobStage::Cancelled);
    job.scope().inspect(|scope| lane.shared.cancel(scope));
    if let Some(scope) = job.background() {
        return lane.backgrounds.stop_awaiting(scope);
    }
    let running = match job.kind() {
        JobKind::Attempt(attempt) if job.has_work() => Some(attempt.step),
        _ => None,
    };
    let (id, attempt) = (job.id(), job.attempt());
    for JobRef(key, _) in ending_with(lane, id, attempt) {
        cancel(lane, key);
    }
    if let Some(attempt) = attempt.filter(|_| lane.shared.has_called_run()) {
        cancel_children(lane, attempt);
    }
    match running.and_then(|step| lane.def(step).grace()) {
        Some(grace) => lane.jobs.set_deadline(key, lane.shared.run().now() + grace),
        None => lane.later(Todo::DropJob(JobRef(key, id))),
    }
    if let Some(attempt) = attempt.filter(|_| was_live) {
        children::attempt_cancelled(lane, JobRef(key, id), attempt);
    }
}

/// The monitors and tasks that end with the scope `id`. What a step has set watching outlasts its
/// failure if the lane keeps going, since later steps could pass over what it would see.
fn ending_with(lane: &Lane, id: ScopeId, attempt: Option<Attempt>) -> Vec<JobRef> {
    let mut theirs = lane.backgrounds.of(id);
    let soft = lane.rare_if_any().map(|rare| &rare.soft);
    if soft.zip(attempt).is_some_and(|(soft, attempt)| soft.is_stopping(attempt.step)) {
        let watches = |job: &Job| match job.kind() {
            JobKind::Task(scope) => scope.control().is_some_and(|it| it.is_watching()),
            _ => true,
        };
        theirs.retain(|&job| !lane.jobs.find(job).is_some_and(watches));
    }
    theirs
}

fn cancel_children(lane: &mut Lane, attempt: Attempt) {
    let is_cancelled = lane.signals.cancelled();
    let cause = lane.run().control().stop_cause().filter(|_| is_cancelled);
    let (inherited, rare) = (lane.run().skip_reason().cloned(), lane.rare());
    let own = rare.soft.known(attempt.step);
    let rehearsed = || rare.outcome.is_rehearsed.then(|| "its parent was failed on purpose".into());
    let skip_reason = own.cloned().or(inherited).or_else(rehearsed);
    for call in lane.children_of(attempt.id).into_iter().flat_map(|children| children.calls()) {
        skip_reason.iter().for_each(|reason| call.run().skip(reason.clone()));
        call.stop(StopLevel::Cancel, cause.unwrap_or(StopCause::Cancelled));
    }
}

/// Takes a job out of the lane, for the driver to drop its work and then call [`job_gone`].
pub(in crate::lane) fn remove(lane: &mut Lane, key: JobKey) -> Option<Job> {
    let job = lane.jobs.remove(key)?;
    if let Some(scope @ Scope::Support(_)) = &job.scope() {
        lane.shared.cancel(scope);
    }
    Some(job)
}

/// Ends a dropped job's entry, and goes on with whatever was waiting for it to be gone.
pub(in crate::lane) fn job_gone(lane: &mut Lane, mut job: Job, dropped: StepResult) {
    let (id, clock) = (job.id(), lane.run().clock());
    let now = LazyCell::new(|| clock.now());
    let is_live = job.is_live() && !lane.teardown.is_halted();
    match (job.take_entry(), job.kind()) {
        (entry @ Some(_), JobKind::Cleanup(..)) => {
            cleanups::record_end(lane, entry, CleanupStatus::Abandoned)
        }
        (None, _) => {}
        (entry, _) => {
            let ran_out = is_live && job.background().is_none();
            lane.recorder().end_activity(
                entry,
                if ran_out { Status::Passed } else { Status::Cancelled },
                *now,
            );
        }
    }
    if let (Err(panic), Some(scope)) = (dropped, job.scope()) {
        failing::panicked(lane, &scope, panic);
    }
    if let JobKind::Attempt(_) | JobKind::Queue(_) | JobKind::Cleanup(..) = job.kind() {
        drop_backgrounds_later(lane, &job);
    }
    if let Some(attempt) = job.attempt()
        && lane.rare().soft.end_stopping(attempt.step)
        && !lane.teardown.is_halted()
    {
        lane.steps.move_past(attempt.step, &lane.shared.id().outline.graph);
    }
    match *job.kind() {
        JobKind::Attempt(attempt) | JobKind::Queue(attempt) => {
            if let Some(output) = lane.rare().children.forget(id) {
                cleanups::keep_unused(lane, id, output);
            }
            if retries::is_undoing(lane, attempt.step, id) {
                return lane.later(Todo::Undo(attempt.step));
            }
            lane.shared.scope_ended(id, || false);
            lane.later(Todo::UnlockDeclared(id));
            records::cancel_step(lane, attempt.step, *now);
        }
        JobKind::Cleanup(ref scope, undoing) => {
            match undoing.filter(|&step| retries::is_undoing(lane, step, scope.owner())) {
                Some(step) => lane.later(Todo::Undo(step)),
                None => lane.shared.scope_ended(id, || false),
            }
        }
        JobKind::Backoff(failed) if is_live => lane.steps.requeue(failed.step),
        JobKind::Backoff(failed) => records::cancel_step(lane, failed.step, *now),
        JobKind::LaneBackoff if is_live => retries::restart_lane(lane, *now),
        JobKind::LaneBackoff => {}
        JobKind::JournalCatchUp => lane.rare().journal_wait = JournalWait::Done,
        JobKind::JournalFlush => lane.rare().snapshot.flush_ended(id),
        JobKind::HostSnapshot => lane.rare().shared_snapshots.end_wait(),
        JobKind::Listing(_) => lane.shared.scope_ended(id, || false),
        // Only a lane that breaks down drops these.
        JobKind::Children(_) | JobKind::Hosting => {}
        JobKind::Hook(_) => {
            // At once, so that their panics are still part of its snapshot.
            for JobRef(key, _) in lane.backgrounds.of(id) {
                lane.call(Call::DropJob(key));
            }
            lane.rare().snapshot.current().into_iter().for_each(|open| open.hook_ended());
        }
        JobKind::Monitor(ref scope) | JobKind::Task(ref scope) => {
            lane.backgrounds.remove(scope);
            // A failure is told of only after its snapshot.
            scope.control().filter(|it| !it.has_failed()).inspect(|it| it.let_join());
            lane.shared.scope_ended(id, || false);
            last_look_ended(lane, scope.parent());
        }
    }
}

/// The monitors and tasks of an attempt or cleanup go with it, newest first.
fn drop_backgrounds_later(lane: &mut Lane, parent: &Job) {
    for job in ending_with(lane, parent.id(), parent.attempt()).into_iter().rev() {
        cancel(lane, job.0);
        lane.later(Todo::DropJob(job));
    }
}

/// Gives up hooks, grace and cleanups. The lane then advances to its end without waiting, but for
/// its guests if it `can_wait`. They are aborted too, and it must not lose their reports.
pub(in crate::lane) fn abort(lane: &mut Lane, can_wait: bool) {
    if has_work(lane) {
        lane.rare().outcome.cancel();
    }
    lane.halt();
    lane.shared.cancel_attempts();
    lane.rare().children.calls().for_each(|call| call.stop(StopLevel::Abort, StopCause::Aborted));
    for job_ref @ JobRef(key, _) in
        lane.jobs.select(|job| !(can_wait && job.is_of_guests())).into_iter().rev()
    {
        let Some(job) = lane.jobs.get_mut(key) else { continue };
        let live_attempt = job.attempt().filter(|_| job.is_live());
        job.set_stage(JobStage::Cancelled);
        if let JobKind::Hook(scope) = job.kind() {
            let by = lane.shared.actor(scope);
            let error = StepError::new(StopCause::Aborted.to_string(), Class::default());
            snapshots::hook_failed(lane, by, error, Some(FailureKind::Cancelled));
        } else if let Some(attempt) = live_attempt {
            children::attempt_cancelled(lane, job_ref, attempt);
        }
        lane.call(Call::DropJob(key));
    }
}

/// Ends a lane that has begun no step, if the run has had too many failures. Says whether it did.
pub(super) fn hold_back(lane: &mut Lane) -> bool {
    let is_held = lane.signals.held_back()
        && lane.shared.row().kind() == RowKind::Lane
        && lane.shared.lane_attempt() == 1
        && !lane.teardown.is_halted()
        && !lane.starts_no_more()
        && lane.steps.records().iter().all(|step| step.attempts == 0);
    if is_held {
        lane.rare().outcome.ending = LaneEnding::HeldBack;
        lane.halt();
    }
    is_held
}
