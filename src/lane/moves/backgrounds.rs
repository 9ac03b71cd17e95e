//! Monitors and tasks, and the rest of what contexts ask of their lane.

use super::{children, cleanups, failing, snapshots, stopping};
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
            cleanups::resume(lane, scope.parent());
        }
        Mail::DropPanicked(scope, panic) => failing::panicked(lane, &scope, panic),
        Mail::RunChildren(request) => children::start(lane, request),
        Mail::StopChildren(call) => lane.later(Todo::StopChildren(call)),
        Mail::GuestFailed(failure, host, guests) => {
            snapshots::take_for_guest(lane, &failure, &host, guests)
        }
    }
}

pub(super) fn spawn(lane: &mut Lane, spawn: Spawn, first_poll: FirstPoll) {
    let Spawn { from, by, declared, control, start } = spawn;
    if from.as_ref().is_some_and(|from| lane.shared.is_cancelled(from)) || lane.signals.aborted() {
        let dropped = Dropped::Unstarted(by, from.as_ref().and_then(Scope::hook).cloned());
        return lane.call(Call::DropValue(Box::new(start), dropped, None));
    }
    let (id, now, is_monitor) =
        (lane.jobs.new_id(), lane.run().now(), by.origin() == Origin::Monitor);
    let scope = Scope::of_background(id, by.clone(), declared, from.as_ref(), control.clone());
    let (kind, activity) = match is_monitor {
        true => (JobKind::Monitor(scope.clone()), ActivityKind::Monitor),
        false => (JobKind::Task(scope.clone()), ActivityKind::Task),
    };
    let entry = lane.recorder().begin_activity(activity, by, now, None);
    let key = lane.jobs.insert(Job::new(id, kind, now).recorded_at(entry));
    let is_due_to_end = match lane.teardown.phase() {
        _ if scope.is_shielded() => lane.backgrounds.has_cleanup_passed(scope.parent()),
        Phase::LastProbes => is_monitor,
        phase => phase == Phase::Draining,
    };
    if is_due_to_end {
        control.ask_to_end();
    }
    lane.backgrounds.add(&scope, key, is_monitor);
    lane.call(Call::Start(key, start, first_poll));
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
        failing::fail_finally(lane, by, error, lane.run().now());
    } else {
        failing::fail_lane(lane, by, error, recovery);
    }
}
