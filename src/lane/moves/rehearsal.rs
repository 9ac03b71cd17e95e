//! Failing a step on purpose, once its work has passed.

use super::{cleanups, failing, records, snapshots};
use crate::cx::{Attempt, Output};
use crate::error::StepError;
use crate::lane::parts::job::JobKey;
use crate::lane::state::Lane;
use crate::report::{Nanos, Status};

/// Does all that a final failure does within its lane, but fails neither the lane nor the run.
#[cold]
pub(super) fn fail(lane: &mut Lane, key: JobKey, attempt: Attempt, output: Output, now: Nanos) {
    let Attempt { id, step, number } = attempt;
    cleanups::keep_unused(lane, id, output);
    let entry = failing::set_aside(lane, key);
    let error = StepError::at(lane.def(step).declared, "this failure is only a rehearsal");
    let mut failure =
        snapshots::new_failure(lane, lane.shared.step_actor(step, number), error, now);
    failure.facts_mut().rehearsed = true;
    snapshots::record(lane, failure);
    match lane.def(step).keeps_going() {
        true => lane.rare().soft.begin_stopping(step),
        false => {
            lane.rare().outcome.is_rehearsed = true;
            lane.halt();
        }
    }
    lane.recorder().end_activity(entry, Status::Passed, now);
    records::finish_step(lane, step, Status::Passed, None, now);
}
