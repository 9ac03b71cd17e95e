//! What a lane does next: the end of a snapshot and of a pause, then what follows its failures, then what it left for
//! later, and only then what its phase asks.

use super::call::{Call, Todo};
use super::jobs::JobState;
use super::retry::Retries;
use super::{
    Lane, Phase, attempt, background, cleanup, earlier, failure, hosts, last_look, pause, resume,
    retry, setup, snapshot, steps, stop,
};
use crate::report::StopCause;
use crate::runtime::StopLevel;
use crate::shape::StepIndex;

/// Does one thing, and says whether there was any to do.
pub(super) fn advance(lane: &mut Lane) -> bool {
    if let Some(has_advanced) =
        snapshot::advance(lane).or_else(|| pause::advance(lane, failure::can_be_retried))
    {
        return has_advanced;
    }
    let was_snapshot_asked = lane.signals.snapshot_requests() > 0;
    if failure::resolve(lane)
        || (was_snapshot_asked && lane.snapshots.monitor_freeze.take().is_some())
    {
        return true;
    }
    // A setup's monitors and tasks go on until the last lane has cleaned up.
    if lane.is_stop_due && lane.setup.as_ref().is_none_or(|setup| setup.hosting().is_none()) {
        lane.is_stop_due = false;
        stop::stop_steps(lane);
        return true;
    }
    if !lane.signals.frozen() {
        lane.todo.thaw();
    }
    if let Some(todo) = lane.todo.pop() {
        carry_out(lane, todo);
        return true;
    }
    advance_phase(lane)
}

fn carry_out(lane: &mut Lane, todo: Todo) {
    match todo {
        Todo::Cancel(job) | Todo::DropJob(job) if lane.jobs.find(job).is_none() => {}
        Todo::Cancel(job) => stop::cancel(lane, job.key),
        Todo::DropJob(job) if lane.children.put_off_drop(job.id) => {}
        Todo::DropJob(job) => lane.call(Call::DropJob(job.key)),
        Todo::CancelAfterLastLook(job) => last_look::advance_for_job(lane, job),
        Todo::StopWaiting => stop::stop_waiting(lane),
        Todo::Begin(_) if lane.signals.frozen() => lane.todo.push_after_thaw(todo),
        Todo::Begin(job) => attempt::begin_queued(lane, job),
        Todo::UnlockDeclared(attempt) => lane.shared.unlock_declared(Some(attempt)),
        Todo::Unlock(ticket) => drop(lane.shared.if_any(|state| state.keys.remove(ticket))),
        Todo::Undo(step) => cleanup::undo(lane, step),
        Todo::LetJoin(control) => control.let_join(),
        Todo::StopChildren(call) => call.stop(StopLevel::Cancel, StopCause::Dropped),
        Todo::StopChildrenOf(attempt) => {
            lane.children
                .calls_of(attempt)
                .for_each(|call| call.stop(StopLevel::Cancel, StopCause::Dropped));
        }
        Todo::Reply(reply, error) => drop(reply.send(*error)),
        Todo::ConcludeSteps => conclude_steps(lane),
    }
}

fn advance_phase(lane: &mut Lane) -> bool {
    if lane.phase == Phase::Steps && !lane.is_halted && resume::stop_if_far_enough(lane) {
        return true;
    } else if lane.phase == Phase::Steps && !lane.is_halted && !lane.starts_no_more() {
        return match lane.settings().monitor.clone() {
            Some(start) => background::advance_run_monitor(lane, &start),
            None => attempt::start_next(lane),
        };
    } else if lane.phase == Phase::Steps && setup::advance(lane) {
        return true;
    }
    match lane.phase {
        Phase::Steps | Phase::Backoff if lane.jobs.len() == lane.backgrounds.len() => {
            last_look::begin_for_steps(lane);
        }
        Phase::LastLook => match last_look::advance_for_steps(lane) {
            Some(has_advanced) => return has_advanced,
            None => end_steps(lane),
        },
        Phase::Cleanups => {
            if let Some(has_advanced) = cleanup::advance(lane) {
                return has_advanced;
            }
            lane.phase = Phase::Done;
            retry::back_off_lane(lane);
        }
        _ => return false,
    }
    true
}

/// Drops the tasks, which have nothing left to read, and gives every step its status.
fn end_steps(lane: &mut Lane) {
    lane.phase = Phase::Cleanups;
    lane.shared.cancel_attempts();
    let left = lane.jobs.select(|_| true);
    for &job in left.iter().rev() {
        lane.jobs.get_mut(job.key).into_iter().for_each(|job| job.state = JobState::Cancelled);
        lane.later(Todo::DropJob(job));
    }
    (0..lane.steps.records().len() as StepIndex).for_each(|step| steps::cancel(lane, step));
    lane.retries.if_any().into_iter().for_each(Retries::give_up_steps);
    lane.later(Todo::ConcludeSteps);
}

/// All that comes between the steps and the first cleanup.
fn conclude_steps(lane: &mut Lane) {
    failure::settle(lane);
    if earlier::fail_if_unanswered(lane) {
        // What stays is decided after the snapshot and the pause.
        return lane.later(Todo::ConcludeSteps);
    }
    lane.shared.unlock_declared(None);
    hosts::leave_barriers(lane);
    cleanup::decide_what_stays(lane);
}
