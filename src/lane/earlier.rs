//! Holding a lane to the failures from before it started: those in a saved state, and a child's in an earlier try.

use super::decide::Cause;
use super::{Lane, failure, resume, steps};
use crate::error::StepError;
use crate::report::{Actor, LaneEnding};

/// Fails the lane if it is about to end well, or to hand over, with no answer to one of them. Says whether it
/// did. A step that the plan no longer has needs none, since changing the failed step is what a resume is for.
pub(super) fn fail_if_unanswered(lane: &mut Lane) -> bool {
    let as_child = lane.run().failures_of_child(lane.shared.id());
    let ends_well = || {
        !lane.failures.has_final
            && !lane.retries.is_lane_due()
            && lane.ending == LaneEnding::Finished
    };
    let found = resume::earlier_failures(lane)
        .chain(&as_child)
        .filter(|it| ends_well() && !steps::answer(lane, it))
        .find_map(|it| Some((it.by.clone(), lane.shared.id().outline.position(&it.step)?)));
    let Some((by, at)) = found else { return false };
    let cure = match lane.resume {
        Some(_) => "let the lane run on, take the step out, or start afresh",
        None => "let it run, or decide on the skip before it can fail",
    };
    let problem = format!("it failed in an earlier try, and a skip does not answer that: {cure}");
    let by = Actor { lane_attempt: lane.shared.lane_attempt(), ..by };
    let error = StepError::at(lane.def(at).declared, problem);
    failure::fail_actor(lane, by, None, error, Cause::Unchecked);
    true
}
