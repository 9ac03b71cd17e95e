//! Holding a lane to the failures of earlier tries: those in a saved state, its own as a child, and its children's.

use super::decide::Cause;
use super::{Lane, failure, resume, steps};
use crate::cx::attempts_with_failed_children;
use crate::error::StepError;
use crate::report::{Actor, LaneEnding, OpenFailure};

/// Fails the lane if it is about to end well, or to hand over, with no answer to one of them. Says whether it
/// did.
pub(super) fn fail_if_unanswered(lane: &mut Lane) -> bool {
    let as_child = lane.run().failures_of_child(lane.shared.id());
    let ends_well = || {
        !lane.failures.has_final
            && !lane.retries.is_lane_due()
            && lane.ending == LaneEnding::Finished
    };
    let outline = &lane.shared.id().outline;
    let is_open = |it: &&OpenFailure| {
        ends_well() && it.concerns(outline) && !steps::answer(lane, |all| all.answer_earlier(it))
    };
    let found = as_child.iter().chain(resume::earlier_failures(lane)).find(is_open).cloned();
    // The run would fail for these in the end, but by then a saved state has the lane as passed.
    let of_children = || {
        let is_open =
            |by: &Actor| ends_well() && !steps::answer(lane, |all| all.answer_children_of(by));
        let by = attempts_with_failed_children(&lane.shared).into_iter().find(is_open)?;
        Some(OpenFailure::of_children(&by))
    };
    let Some(OpenFailure { by, step, of_child, beside, .. }) = found.or_else(of_children) else {
        return false;
    };
    let at = outline.position(&step);
    let cure = match lane.resume {
        Some(_) => "let the lane run on, take the step out, or start afresh",
        None => "let it run, or decide on the skip before it can fail",
    };
    let (what, excuse) = match (of_child, beside) {
        (true, _) => ("a child lane failed", "a known failure or a skip"),
        (_, true) => ("it failed beside this lane", "a skip"),
        _ => ("it failed", "a skip"),
    };
    let problem = format!("{what} in an earlier try, and {excuse} does not answer that: {cure}");
    let by = Actor { lane_attempt: lane.shared.lane_attempt(), ..by };
    let error = match at {
        Some(at) => StepError::at(lane.def(at).declared, problem),
        None => StepError::without_line(problem),
    };
    failure::fail_actor(lane, by, None, error, Cause::Unchecked);
    true
}
