//! Choosing the lane's next move: the snapshot's end, then the agenda, then what its phase asks.

use super::{
    attempts, children, cleanups, failing, hosts, records, retries, run_monitor, setup, snapshots,
    stopping,
};
use crate::lane::call::{Advance, Call};
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::job::{Job, JobKind, JobStage};
use crate::lane::parts::setup::SetupStage;
use crate::lane::parts::teardown::{Phase, UnderWay};
use crate::lane::state::Lane;
use crate::report::{Nanos, Status, StopCause};
use crate::runtime::{AfterSnapshot, StopLevel};
use crate::shape::StepIndex;

/// Makes one move, if there is one to make.
#[inline(always)]
pub(in crate::lane) fn advance(lane: &mut Lane) -> Advance {
    if lane.rare_if_any().is_some()
        && let Some(moved) = before_phase(lane)
    {
        return moved.into();
    }
    let teardown = &lane.teardown;
    if teardown.phase() != Phase::Steps || teardown.is_halted() || lane.starts_no_more() {
        return after_steps(lane).into();
    }
    match (&lane.settings().monitor, lane.steps.next()) {
        (None, Some(step)) if lane.is_skipped() && lane.steps.record(step).attempts == 0 => {
            lane.steps.take_next();
            Advance::Moved
        }
        (None, Some(step)) => attempts::start(lane, step),
        (None, None) => Advance::Idle,
        (Some(start), _) => {
            let start = start.clone();
            run_monitor::advance(lane, &start).into()
        }
    }
}

/// The step that [`advance`] would start, if the lane has no job and has never had a rare part.
#[inline(always)]
pub(in crate::lane) fn next_plain_step(lane: &Lane) -> Option<StepIndex> {
    let is_plain =
        lane.jobs.is_bare() && lane.rare_if_any().is_none() && lane.settings().monitor.is_none();
    lane.steps.next().filter(|_| is_plain)
}

/// Makes a move of a lane that starts no more steps, and says whether there was one.
#[inline(always)]
fn after_steps(lane: &mut Lane) -> bool {
    match lane.teardown.phase() {
        Phase::Steps | Phase::Backoff | Phase::LastProbes | Phase::Draining => wind_up(lane),
        Phase::Cleanups => clean_up(lane),
        Phase::New | Phase::Done => false,
    }
}

/// The moves that come before the phase's own: whether one was made, or `None` to go on to those.
#[inline(never)]
fn before_phase(lane: &mut Lane) -> Option<bool> {
    lane.reading.forget();
    let rare = lane.rare_if_any()?;
    if rare.shared_snapshots.is_waiting() {
        return Some(false);
    } else if !rare.snapshot.is_idle() {
        return Some(snapshots::close(lane));
    } else if rare.shared_snapshots.has_guests() {
        return Some(snapshots::release_guests(lane));
    }
    // A setup's monitors and tasks go on until the last lane has cleaned up.
    let may_halt = lane.setup_stage() != Some(SetupStage::Hosting);
    if !rare.after_snapshot.is_empty() {
        lane.rare().after_snapshot.drain(..).for_each(AfterSnapshot::carry_out);
        stopping::leave_barriers(lane);
    } else if lane.signals.snapshot_requests() > 0 && rare.monitor_freeze.is_some() {
        lane.rare().monitor_freeze = None;
    } else if may_halt && lane.teardown.take_due_halt() {
        stopping::carry_out(lane);
    } else {
        let (is_frozen, agenda) = (lane.signals.frozen(), &mut lane.rare().agenda);
        if !is_frozen {
            agenda.thaw();
        }
        let todo = agenda.pop()?;
        carry_out(lane, todo);
    }
    Some(true)
}

#[inline(never)]
fn carry_out(lane: &mut Lane, todo: Todo) {
    match todo {
        Todo::Cancel(job) if lane.jobs.find(job).is_some() => stopping::cancel(lane, job.0),
        Todo::DropJob(job) if lane.jobs.find(job).is_some() => {
            if !lane.children_of(job.1).is_some_and(|children| children.put_off_drop()) {
                lane.call(Call::DropJob(job.0));
            }
        }
        Todo::Begin(_) if lane.signals.frozen() => lane.rare().agenda.push_after_thaw(todo),
        Todo::Begin(job)
            if lane.jobs.find(job).is_some_and(Job::is_live) && !lane.teardown.is_halted() =>
        {
            attempts::begin_queued(lane, job.0);
        }
        Todo::CancelAfterLastLook(job) => stopping::cancel_after_last_look(lane, job),
        Todo::StopWaiting => stopping::stop_waiting(lane),
        Todo::Cancel(_) | Todo::DropJob(_) | Todo::Begin(_) => {}
        Todo::UnlockDeclared(attempt) => lane.shared.unlock_declared(Some(attempt)),
        Todo::Unlock(ticket) => drop(lane.shared.if_any(|parts| parts.keys.remove(ticket))),
        Todo::Undo(step) => retries::undo(lane, step),
        Todo::LetJoin(control) => control.let_join(),
        Todo::StopChildren(call) => call.stop(StopLevel::Cancel, StopCause::Dropped),
        Todo::StopChildrenOf(attempt) => children::stop_those_of(lane, attempt),
        Todo::Reply(reply, error) => drop(reply.send(error)),
        Todo::ConcludeSteps => conclude_steps(lane),
    }
}

/// Moves through the phases between the steps and the cleanups, and says whether it could.
#[inline(always)]
fn wind_up(lane: &mut Lane) -> bool {
    if lane.setup_stage().is_some() && lane.teardown.phase() == Phase::Steps && setup::advance(lane)
    {
        return true;
    }
    let under_way = UnderWay {
        steps: lane.jobs.len() > lane.backgrounds.len(),
        monitors: lane.backgrounds.is_monitoring(),
        backgrounds: lane.backgrounds.is_busy(),
    };
    match lane.teardown.wind_up(under_way) {
        None => return false,
        Some(Phase::LastProbes) => {
            lane.steps.set_deadline(Nanos::NEVER);
            if lane.backgrounds.len() > 0 && !lane.teardown.is_halted() {
                ask_to_end(lane, |job| matches!(job.kind(), JobKind::Monitor(_)));
            }
        }
        Some(Phase::Draining) => ask_to_end(lane, |_| true),
        Some(_) => end_steps(lane),
    }
    true
}

fn ask_to_end(lane: &Lane, pick: fn(&Job) -> bool) {
    lane.jobs.select(pick).into_iter().for_each(|job| lane.jobs.ask_to_end(job));
}

/// Drops the tasks, which have nothing left to read, and gives every step its status.
#[inline(never)]
fn end_steps(lane: &mut Lane) {
    lane.shared.cancel_attempts();
    if lane.backgrounds.len() > 0 {
        for job in lane.jobs.select(|_| true).into_iter().rev() {
            lane.jobs.get_mut(job.0).into_iter().for_each(|job| job.set_stage(JobStage::Cancelled));
            lane.later(Todo::DropJob(job));
        }
    }
    if lane.rare_if_any().is_none() {
        return;
    }
    let records = lane.steps.records();
    if lane.teardown.is_halted() && records.iter().any(|step| step.status == Status::Unknown) {
        let (steps, now) = (0..records.len() as StepIndex, lane.run().now());
        steps.for_each(|step| records::cancel_step(lane, step, now));
    }
    lane.rare().step_retries.give_up();
    lane.later(Todo::ConcludeSteps);
}

/// Releases the steps' locks, and decides on `keep_on_failure`, before the first cleanup.
fn conclude_steps(lane: &mut Lane) {
    failing::settle(lane);
    lane.shared.unlock_declared(None);
    stopping::leave_barriers(lane);
    if !lane.run().rules().keep_on_failure {
        return;
    }
    let setup = lane.rare().setup.as_ref().and_then(|setup| setup.host());
    if setup.is_some_and(|host| host.has_withholding_guest())
        || (lane.rare().outcome.has_failed && !hosts::may_be_superseded(lane))
    {
        lane.teardown.withhold();
        lane.shared.hosts().for_each(|host| host.state.note_withholding_guest());
    }
}

/// Takes the next move in the lane's last cleanups, and says whether there was one.
#[inline(never)]
fn clean_up(lane: &mut Lane) -> bool {
    if lane.jobs.len() > 0 {
        return false;
    }
    if lane.shared.has_parts() {
        lane.reading.forget();
        if cleanups::are_frozen(lane, None) {
            return false;
        } else if cleanups::release_next(lane) {
            return true;
        }
    }
    lane.shared.forget_unit_outputs();
    lane.teardown.end_cleanups();
    if lane.rare_if_any().is_some() {
        retries::back_off_lane(lane);
    }
    lane.teardown.phase() != Phase::Done
}
