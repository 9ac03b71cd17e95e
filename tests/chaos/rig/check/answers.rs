//! A failure that was due a retry stands, unless something later answered it.

use laneway::{Origin, Status};

use super::Checked;
use super::view::*;

pub fn check(lane: &Lane<'_>) -> Checked {
    // Any other end has a cause of its own, and leaves what was due a retry as it is.
    let has_other_cause = lane.report.status() == Status::Cancelled
        || lane.failures.iter().any(Fail::is_final_at_once);
    for fail in lane.failures.iter().filter(|it| !has_other_cause && it.report.will_retry()) {
        require!(
            fail.report.is_final() == may_stand(lane, fail),
            "a retried failure is final if it is the latest that nothing answered, and only so",
            "{fail}"
        );
    }
    Ok(())
}

/// Whether a failure that was due a retry is one that the end of the steps would make final.
pub fn may_stand(lane: &Lane<'_>, fail: &Fail<'_>) -> bool {
    let is_open = |it: &Fail<'_>| it.counts() && it.report.will_retry() && !is_answered(lane, it);
    let mut its_own = lane.failures.iter().filter(|it| {
        (it.report.origin(), it.report.name()) == (fail.report.origin(), fail.report.name())
    });
    let is_latest =
        its_own.rfind(|it| is_open(it)).is_some_and(|it| std::ptr::eq(it.report, fail.report));
    let steps_end = lane.calls.iter().filter(|it| it.step().is_some()).map(|it| it.dropped).max();
    let had_failed =
        lane.failures.iter().any(|it| it.is_final_at_once() && Some(it.known) <= steps_end);
    is_latest && !had_failed
}

fn is_answered(lane: &Lane<'_>, fail: &Fail<'_>) -> bool {
    let (by, round) = (fail.report.by(), lane.report.attempts());
    let passes = |step| {
        let has_passed =
            move |it: &&&Call| it.step() == Some(step) && lane.success(it) == Some(Outcome::Ok);
        lane.calls.iter().filter(has_passed).map(|it| (it.lane_attempt, it.attempt))
    };
    if by.origin() == Origin::Step {
        let mut passes = lane.step_of(fail.report).into_iter().flat_map(passes);
        return passes.any(|pass| pass > (by.lane_attempt(), by.attempt()));
    }
    let source = match fail.cause {
        Cause::Monitor(item, _) | Cause::ItemDrop(item) => item.by,
        _ => fail.call().map(|call| call.id),
    };
    let starter = lane.lineage(source).find_map(Call::step);
    let has_passed_to_its_end =
        (0..lane.spec.steps.len()).all(|it| lane.cleared(it, round) != NEVER);
    round > by.lane_attempt()
        && has_passed_to_its_end
        && starter.is_none_or(|step| passes(step).any(|pass| pass.0 == round))
}
