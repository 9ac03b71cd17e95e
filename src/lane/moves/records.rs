//! The only place where a step begins or gets its status.

use std::sync::Arc;

use crate::lane::parts::agenda::Todo;
use crate::lane::state::Lane;
use crate::report::{Nanos, Status};
use crate::shape::StepIndex;

#[inline(always)]
pub(super) fn begin_step(lane: &mut Lane, step: StepIndex, attempt: u32, now: Nanos) {
    lane.steps.begin(step, attempt, now);
    lane.recorder().step_started(step, attempt, now);
}

#[inline(always)]
pub(super) fn finish_step(
    lane: &mut Lane,
    step: StepIndex,
    mut status: Status,
    skip_reason: Option<Arc<str>>,
    now: Nanos,
) {
    let mut is_past = status.is_success();
    if lane.rare_if_any().is_some() {
        if lane.rare().step_retries.step_ended(step) && status == Status::Passed {
            status = Status::Flaky;
        }
        is_past &= !lane.rare().soft.is_stopping(step);
    }
    lane.steps.finish(step, status, now);
    if is_past {
        lane.steps.move_past(step, &lane.shared.id().outline.graph);
    }
    lane.recorder().step_finished(step, status, skip_reason, now);
}

/// Ends a step as cancelled, unless it has a status or never started.
pub(super) fn cancel_step(lane: &mut Lane, step: StepIndex, now: Nanos) {
    if lane.steps.record(step).status == Status::Unknown {
        finish_step(lane, step, Status::Cancelled, None, now);
    }
}

/// Ends a step as skipped, and with `whole_lane` the lane's steps too.
pub(super) fn skip_step(
    lane: &mut Lane,
    step: StepIndex,
    reason: Arc<str>,
    whole_lane: bool,
    now: Nanos,
) {
    lane.recorder().detail(|detail| detail.step_skips.insert(step, reason.clone()));
    if lane.def(step).has_handle {
        lane.shared.set_skipped(step);
    }
    if whole_lane || lane.shared.rehearses(step) {
        // During the snapshot of a cancellation the lane is halted, but results still count.
        let (is_halted, rare) = (lane.teardown.is_halted(), lane.rare());
        let has_failed = is_halted && (rare.outcome.has_failed || rare.lane_retry.is_due());
        if !has_failed && rare.outcome.skip_reason.is_none() {
            rare.outcome.skip_reason = Some(reason.clone());
            lane.later(Todo::StopWaiting);
        }
    }
    finish_step(lane, step, Status::Skipped, Some(reason), now);
}
