//! Holding a lane to the failures from before it started: those in a saved state, and a child's in an earlier try.

use super::decide::Cause;
use super::{Lane, failure, resume, steps};
use crate::error::StepError;
use crate::report::{Actor, LaneEnding};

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
    let found = resume::earlier_failures(lane)
        .chain(&as_child)
        .find(|it| ends_well() && it.concerns(outline) && !steps::answer(lane, it));
    let Some((by, at)) = found.map(|it| (it.by.clone(), outline.position(&it.step))) else {
        return false;
    };
    let cure = match lane.resume {
        Some(_) => "let the lane run on, take the step out, or start afresh",
        None => "let it run, or decide on the skip before it can fail",
    };
    let problem = format!("it failed in an earlier try, and a skip does not answer that: {cure}");
    let by = Actor { lane_attempt: lane.shared.lane_attempt(), ..by };
    let error = match at {
        Some(at) => StepError::at(lane.def(at).declared, problem),
        None => StepError::without_line(problem),
    };
    failure::fail_actor(lane, by, None, error, Cause::Unchecked);
    true
}
