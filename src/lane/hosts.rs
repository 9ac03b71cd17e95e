//! What a lane's failure means for its run, and for its *hosts*: the setup and the ancestors that it
//! runs within.

use super::{Lane, Phase, decide};
use crate::cx::{Host, LaneShared};
use crate::report::Failure;
use crate::runtime::AfterSnapshot;

/// Whether an ancestor may yet retry, which would supersede this lane.
pub(super) fn may_be_superseded(lane: &Lane) -> bool {
    lane.shared.hosts().any(may_retry)
}

/// The hosts that a final failure of `lane` concerns: up to the first that may retry.
pub(super) fn concerned(lane: &LaneShared) -> impl Iterator<Item = &Host> {
    let mut is_shielded = false;
    lane.hosts().take_while(move |host| !std::mem::replace(&mut is_shielded, may_retry(host)))
}

/// Counts a final failure in the runs of the ancestors that it is sure to fail. Gives what those runs do
/// once its snapshot is taken.
pub(super) fn tell_ancestors(shared: &LaneShared, failure: &Failure) -> Vec<AfterSnapshot> {
    let mut all = Vec::new();
    for parent in concerned(shared).filter(|host| host.state.attempt().is_some()) {
        parent.state.note_failed_guest();
        if !may_retry(parent) {
            all.extend(count(&parent.lane, failure));
        }
    }
    all
}

/// Stops the barriers from awaiting this lane, if it is certain to start no more steps.
pub(super) fn leave_barriers(lane: &Lane) {
    // After a skip, a step under way or a monitor's last probe may yet fail and bring a retry.
    let is_settled = lane.phase == Phase::Cleanups || lane.settings().retry.is_none();
    if (lane.is_halted || (lane.steps.is_skipped() && is_settled)) && !lane.retries.is_lane_due() {
        lane.plan.leave_barriers(lane.position);
    }
}

/// The same for its own run.
pub(super) fn count(lane: &LaneShared, failure: &Failure) -> Option<AfterSnapshot> {
    lane.note_failed().then(|| lane.run().row_failed(lane.row().kind(), failure))
}

fn may_retry(host: &Host) -> bool {
    decide::may_retry_host(host.state.has_attempts_left(), host.state.has_failed_cleanup())
}
