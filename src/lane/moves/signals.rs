//! Reacting to a change in the run's signals.

use super::{snapshots, stopping};
use crate::lane::parts::setup::SetupStage;
use crate::lane::parts::teardown::Phase;
use crate::lane::state::Lane;
use crate::report::{FailureKind, Origin, StopCause};

use crate::runtime::Signals;

pub(in crate::lane) fn changed(lane: &mut Lane, signals: Signals) {
    let before = std::mem::replace(&mut lane.signals, signals);
    if signals.aborted() && !before.aborted() {
        return stopping::abort(lane, true);
    }
    // Lanes that were admitted together begin together, whichever of them is polled first.
    let has_waited = lane.shared.next_id() > 0 || before.frozen() || signals.frozen();
    if has_waited && !before.held_back() {
        stopping::hold_back(lane);
    }
    let is_monitor = lane.shared.row().is_monitor();
    // A monitor of the run first watches the lanes clean up.
    let cancels = |signals: Signals| signals.cancelled() && (!is_monitor || signals.lanes_ended());
    let is_cancelled = cancels(signals) && !cancels(before);
    if lane.shared.has_called_run() {
        for request in before.snapshot_requests()..signals.snapshot_requests() {
            let cause = lane.run().control().snapshot_request(request);
            lane.rare().children.calls().for_each(|call| call.request_snapshots(cause.clone()));
        }
    }
    if !is_monitor && is_under_way(lane) {
        take_requested_snapshots(lane, before, is_cancelled);
    }
    if is_cancelled && lane.teardown.phase() != Phase::Cleanups {
        lane.halt();
    }
}

/// Whether it has started something that is still to be seen.
fn is_under_way(lane: &Lane) -> bool {
    !lane.teardown.is_halted()
        && lane.teardown.phase() != Phase::Backoff
        && lane.shared.next_id() > 0
        && (stopping::has_work(lane) || lane.setup_stage() == Some(SetupStage::Hosting))
}

fn take_requested_snapshots(lane: &mut Lane, before: Signals, is_cancelled: bool) {
    let requests = before.snapshot_requests()..lane.signals.snapshot_requests();
    for request in requests.clone() {
        let cause = lane.run().control().snapshot_request(request);
        // A setup asks for these at a failure of its own.
        if cause.lane() == Some(lane.shared.id()) {
            continue;
        }
        let kind = if is_cancelled { FailureKind::Cancelled } else { cause.kind() };
        snapshots::witness(lane, cause.by().clone(), kind, cause.message().to_owned());
    }
    let run = lane.run();
    if is_cancelled && requests.is_empty() && run.rules().snapshot_on_cancel {
        let by = lane.shared.new_actor(Origin::Run, run.name().clone().into(), 1);
        let cause = run.control().stop_cause().unwrap_or(StopCause::Cancelled);
        snapshots::witness(lane, by, FailureKind::Cancelled, cause.to_string());
    }
}
