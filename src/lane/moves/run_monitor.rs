//! The row of a monitor of the whole run. It has no steps: it starts the monitor, and winds up as a
//! lane does once the run's lanes have cleaned up.

use super::{backgrounds, records};
use crate::lane::call::FirstPoll;
use crate::lane::state::Lane;
use crate::plan::MonitorStart;
use crate::report::Status;
use crate::shape::StepIndex;

/// The report gives the time for which the monitor watched in the form of one step.
const WATCH: StepIndex = 0;

/// Makes its next move, and says whether there was one.
#[cold]
pub(super) fn advance(lane: &mut Lane, start: &MonitorStart) -> bool {
    if lane.steps.next().is_some() && !lane.signals.frozen() {
        lane.steps.take_next();
        records::begin_step(lane, WATCH, 1, lane.now());
        backgrounds::spawn(lane, start(&lane.shared), FirstPoll::Now);
    } else if lane.steps.next().is_none() && lane.signals.lanes_ended() {
        records::finish_step(lane, WATCH, Status::Passed, None, lane.run().now());
    } else {
        return false;
    }
    true
}
