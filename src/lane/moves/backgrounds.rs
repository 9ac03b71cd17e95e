//! Monitors and tasks, and the rest of what contexts ask of their lane.

use super::{children, failing, snapshots, stopping};
use crate::cx::{Mail, Scope, Spawn};
use crate::error::{StepError, StepResult};
use crate::lane::call::{Call, Dropped, FirstPoll};
use crate::lane::decide::Recovery;
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::job::{Job, JobKey, JobKind};
use crate::lane::parts::teardown::Phase;
use crate::lane::state::Lane;
use crate::report::{ActivityKind, Nanos, Origin, Status};

pub(in crate::lane) fn receive(lane: &mut Lane, mail: Mail, first_poll: FirstPoll) {
    match mail {
        Mail::Spawn(new) => spawn(lane, new, first_poll),
        Mail::Unlock(ticket) => lane.later(Todo::Unlock(ticket)),
        Mail::Breach(scope, error) => breached(lane, &scope, error),
        Mail::Drained(scope) => {
            lane.backgrounds.stop_awaiting(&scope);
            stopping::last_look_ended(lane, scope.parent());
        }
        Mail::DropPanicked(scope, panic) => failing::panicked(lane, &scope, panic),
        Mail::Fail(scope, error) => failing::misused(lane, &scope, error),
        Mail::MonitorEnded(scope) => {
            lane.backgrounds.key_of(&scope).into_iter().for_each(|key| lane.call(Call::Poll(key)))
        }
        Mail::RunChildren(request) => children::start(lane, request),
        Mail::StopChildren(call) => lane.later(Todo::StopChildren(call)),
        Mail::GuestFailed(failure, host, guests) => {
            snapshots::take_for_guest(lane, &failure, &host, guests)
        }
    }
}

pub(super) fn spawn(lane: &mut Lane, spawn: Spawn, first_poll: FirstPoll) {
    if spawn.from.as_ref().is_some_and(|from| lane.shared.is_cancelled(from))
        || lane.signals.aborted()
    {
        return refuse(lane, spawn);
    }
    let Spawn { scope, start, .. } = spawn;
    let (by, now) = (lane.shared.actor(&scope), lane.run().now());
    let is_monitor = by.origin() == Origin::Monitor;
    let (kind, activity) = match is_monitor {
        true => (JobKind::Monitor(scope.clone()), ActivityKind::Monitor),
        false => (JobKind::Task(scope.clone()), ActivityKind::Task),
    };
    let entry = lane.recorder().begin_activity(activity, by, now, None);
    let key = lane.jobs.insert(Job::new(scope.id(), kind, now).recorded_at(entry));
    let is_due_to_end = match lane.teardown.phase() {
        _ if (scope.is_shielded() || !is_monitor) && lane.backgrounds.join_last_looks(&scope) => {
            true
        }
        _ if scope.is_shielded() => false,
        Phase::LastProbes => is_monitor,
        phase => phase == Phase::Draining,
    };
    if is_due_to_end {
        scope.control().inspect(|control| control.ask_to_end());
    }
    lane.backgrounds.add(&scope, key, is_monitor);
    lane.call(Call::Start(key, start, first_poll));
}

/// Drops one whose context has ended. That is a check unmade, unless what started it was being
/// stopped anyway.
fn refuse(lane: &mut Lane, spawn: Spawn) {
    let is_starter = |job: &Job| spawn.from.as_ref().is_some_and(|from| from.id() == job.id());
    let is_stopping = lane.signals.aborted()
        || (lane.teardown.is_halted() && lane.teardown.phase() != Phase::Cleanups)
        || lane.jobs.iter().any(|(_, job)| is_starter(job));
    if spawn.is_late && !is_stopping {
        failing::panicked(lane, &spawn.scope, spawn.too_late());
    }
    let dropped = Dropped::Unstarted(lane.shared.actor(&spawn.scope), spawn.scope.hook().cloned());
    lane.call(Call::DropValue(Box::new(spawn.start), dropped, None));
}

/// A live monitor or task has ended.
pub(super) fn ended(lane: &mut Lane, key: JobKey, result: StepResult, now: Nanos) {
    let Some(mut job) = stopping::remove(lane, key) else { return };
    let (entry, Some(scope)) = (job.take_entry(), job.scope()) else { return };
    let control = scope.control().cloned().unwrap_or_default();
    let status = match &result {
        Ok(()) if control.was_stopped() => Status::Cancelled,
        Ok(()) => Status::Passed,
        Err(_) => Status::Failed,
    };
    lane.recorder().end_activity(entry, status, now);
    match &result {
        Ok(()) => control.passed(),
        Err(error) => {
            control.failed(error, lane.run().secrets());
            // A hook may be waiting for its own task, and the snapshot for that hook.
            match scope.hook() {
                Some(_) => control.let_join(),
                None => lane.later(Todo::LetJoin(control)),
            }
        }
    }
    stopping::job_gone(lane, job, Ok(()));
    if let Err(error) = result {
        failed(lane, &scope, error, Recovery::Lane);
    }
}

/// A monitor with `keep_going` failed.
fn breached(lane: &mut Lane, scope: &Scope, error: StepError) {
    if let Some(job) = lane.backgrounds.key_of(scope).and_then(|key| lane.jobs.get_mut(key)) {
        if !job.is_live() {
            return failing::note_late_error(lane, scope, error);
        }
        let entry = job.take_entry();
        lane.recorder().end_activity(entry, Status::Failed, lane.run().now());
    }
    failed(lane, scope, error, Recovery::LaneAfterSteps);
}

fn failed(lane: &mut Lane, scope: &Scope, mut error: StepError, recovery: Recovery) {
    scope.declared().inspect(|declared| error.default_line(declared));
    let by = lane.shared.actor(scope);
    if let Some(hook) = scope.hook() {
        snapshots::hook_failed(lane, hook.clone(), error.context(format!("its {by} failed")), None);
    } else if scope.is_shielded() {
        failing::forbid_retry(lane, scope.owner());
        failing::fail_scope(lane, scope, error, Recovery::None);
    } else {
        failing::fail_scope(lane, scope, error, recovery);
    }
}
