//! The only place where a step begins or gets its status.

use std::sync::Arc;

use crate::lane::state::Lane;
use crate::report::{EventKind, Nanos, Status};
use crate::shape::StepIndex;

#[inline]
pub(super) fn begin_step(lane: &mut Lane, step: StepIndex, attempt: u32, now: Nanos) {
    lane.steps.begin(step, attempt, now);
    let name = || lane.shared.id().outline.step(step).clone().into();
    lane.recorder().emit(now, || EventKind::StepStarted { step: name(), attempt });
}

#[inline]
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
    let outline = &lane.shared.id().outline;
    lane.steps.finish(step, status, now, &outline.graph);
    let name = || outline.step(step).clone().into();
    lane.recorder().emit(now, || EventKind::StepFinished { step: name(), status, skip_reason });
}

/// Ends a step as cancelled, unless it has a status or never started.
pub(super) fn cancel_step(lane: &mut Lane, step: StepIndex, now: Nanos) {
    if lane.steps.record(step).status == Status::Unknown {
        finish_step(lane, step, Status::Cancelled, None, now);
    }
}
