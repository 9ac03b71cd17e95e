//! Undoing a failed attempt, and starting a step or the lane again.

use super::{cleanups, limits, records};
use crate::cx::ScopeId;
use crate::lane::limit::Limit;
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::job::{Job, JobKind};
use crate::lane::parts::journal_wait::JournalWait;
use crate::lane::parts::retry::LaneRetry;
use crate::lane::parts::soft::SoftFailures;
use crate::lane::parts::steps::LaneSteps;
use crate::lane::state::Lane;
use crate::report::{ActivityKind, EventKind, Nanos, RowKind, lone_attempts};
use crate::shape::StepIndex;

/// Whether `step` is due a retry, and its failed attempt `owner` is still being undone.
pub(super) fn is_undoing(lane: &mut Lane, step: StepIndex, owner: ScopeId) -> bool {
    lane.rare().step_retries.undoing(step).is_some_and(|(failed, _)| failed.id == owner)
}

/// Takes the next move in undoing a failed attempt, and after the last starts the backoff.
pub(super) fn undo(lane: &mut Lane, step: StepIndex) {
    let Some((failed, delay)) = lane.rare().step_retries.undoing(step) else { return };
    let now = lane.run().now();
    if lane.teardown.is_halted() {
        // What is left of it is cleaned up with the rest of the lane.
        lane.shared.scope_ended(failed.id, || false);
        lane.shared.unlock_declared(Some(failed.id));
        records::cancel_step(lane, step, now);
    } else if cleanups::drop_hooks(lane, Some(failed.id)) {
        lane.later(Todo::Undo(step));
    } else if cleanups::are_frozen(lane, Some(failed.id)) {
        lane.rare().agenda.push_after_thaw(Todo::Undo(step));
    } else if !cleanups::pop(lane, Some(failed)) {
        lane.shared.unlock_declared(Some(failed.id));
        lane.rare().step_retries.undone(step);
        let by = lane.shared.step_actor(step, failed.number);
        let entry = lane.recorder().begin_activity(ActivityKind::Backoff, by, now, None);
        let deadline = Limit::deadline(limits::of_step_retries(lane, step, now)).min(now + delay);
        let job = Job::new(lane.shared.new_id(), JobKind::Backoff(failed), now);
        lane.jobs.insert(job.until(deadline).recorded_at(entry));
    }
}

/// Starts the delay before the lane's retry, if one is due.
pub(super) fn back_off_lane(lane: &mut Lane) {
    let Some((delay, failure)) = lane.rare().lane_retry.back_off() else { return };
    if lane.signals.cancelled() {
        return lane.rare().outcome.cancel();
    }
    let now = lane.run().now();
    let entry =
        lane.recorder().begin_activity(ActivityKind::Backoff, failure.by().clone(), now, None);
    lane.rare().outcome.skip_reason.take();
    lane.rare().journal_wait = JournalWait::No;
    lane.teardown.back_off();
    lane.steps.set_deadline(Limit::deadline(limits::of_lane(lane, now)));
    let job = Job::new(lane.shared.new_id(), JobKind::LaneBackoff, now);
    lane.jobs.insert(job.until(now + delay).recorded_at(entry));
}

/// Starts the lane's first attempt.
#[inline]
pub(in crate::lane) fn start_lane(lane: &mut Lane) {
    let now = lane.run().now();
    lane.steps = LaneSteps::new(&lane.shared.id().outline.graph, now);
    begin_lane_attempt(lane, now);
}

/// Starts the lane's next attempt.
pub(super) fn restart_lane(lane: &mut Lane, now: Nanos) {
    // The step records are about to be reused, so what only they tell moves to the timeline.
    let (id, attempt) = (lane.shared.id(), lane.shared.lane_attempt());
    let attempts = lane.recorder().detail(|detail| {
        detail.step_skips.clear();
        lone_attempts(id, attempt, lane.steps.records(), &detail.activities)
    });
    for activity in attempts.into_iter().flatten() {
        lane.recorder().add(activity);
    }
    lane.steps.reset(&id.outline.graph);
    lane.rare().lane_retry = LaneRetry::None;
    lane.rare().soft = SoftFailures::default();
    lane.shared.next_lane_attempt();
    begin_lane_attempt(lane, now);
}

#[inline]
fn begin_lane_attempt(lane: &mut Lane, now: Nanos) {
    lane.teardown.start_steps();
    lane.steps.set_deadline(Limit::deadline(limits::of_lane(lane, now)));
    let is_setup = || lane.run().reported_kind(lane.shared.row().kind()) == RowKind::Setup;
    let started =
        || EventKind::LaneStarted { attempt: lane.shared.lane_attempt(), is_setup: is_setup() };
    lane.recorder().emit(now, started);
    lane.remember(now);
}
