//! The only place where a step begins or gets its status.

use std::sync::Arc;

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
    let had_failed = lane.rare_if_any().is_some() && lane.rare().step_retries.step_ended(step);
    if had_failed && status == Status::Passed {
        status = Status::Flaky;
    }
    lane.steps.finish(step, status, now, &lane.shared.id().outline.graph);
    lane.recorder().step_finished(step, status, skip_reason, now);
}

/// Ends a step as cancelled, unless it has a status or never started.
pub(super) fn cancel_step(lane: &mut Lane, step: StepIndex, now: Nanos) {
    if lane.steps.record(step).status == Status::Unknown {
        finish_step(lane, step, Status::Cancelled, None, now);
    }
}
