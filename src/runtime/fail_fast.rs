//! What one row's failure means for the others: a freeze, their snapshots, and a stop.

use std::sync::Arc;

use super::control::Freeze;
use super::peers::PeerGuard;
use super::rules::Stop;
use super::signals::StopLevel;
use super::state::RunState;
use crate::guard::lock;
use crate::report::{Failure, RowKind, StopCause};

/// What a failed lane has yet to do to the run, once its snapshot is taken.
pub(crate) struct AfterSnapshot {
    cancel: Option<Arc<RunState>>,
    freeze: Option<Arc<Freeze>>,
    /// The other processes are not cancelled for this failure while it lives.
    _awaited: Option<PeerGuard>,
}

impl AfterSnapshot {
    pub(crate) fn carry_out(self) {
        // Cancel first, or lanes would start steps between the thaw and their cancellation.
        self.cancel.inspect(|run| run.stop(StopLevel::Cancel, StopCause::MaxFailures));
        drop(self.freeze);
    }
}

impl RunState {
    /// Counts a row at its first final failure. A child lane's freezes nothing until it is counted
    /// as its top-level ancestor's.
    pub(crate) fn row_failed(self: &Arc<Self>, kind: RowKind, failure: &Failure) -> AfterSnapshot {
        let freezes = self.rules().freeze_on_failure && self.config.nesting.is_none();
        let freeze = freezes.then(|| Freeze::new(&self.control));
        freeze.iter().for_each(|freeze| freeze.engage());
        if kind != RowKind::Lane {
            return AfterSnapshot { freeze, cancel: None, _awaited: None };
        }
        let _awaited = self.config.peers.clone().map(|peers| peers.lane_failed(failure));
        let failed = self.counts.failed_lane();
        // The run's timeout stops every lane by itself, each with a failure and a snapshot.
        let reached = |&(max, _): &(usize, Stop)| {
            failed == max && self.control.stop_cause() != Some(StopCause::Timeout)
        };
        let then = self.rules().max_failures.filter(reached).map(|(_, then)| then);
        if then.is_some() {
            self.stop(StopLevel::Drain, StopCause::MaxFailures);
        }
        AfterSnapshot {
            freeze,
            cancel: (then == Some(Stop::Cancel)).then(|| self.clone()),
            _awaited,
        }
    }

    /// A new lane's share in the freeze for a monitor's failure. The lane must have read its
    /// signals first, so that it cannot miss the request at which it lets go.
    pub(crate) fn monitor_freeze(&self) -> Option<Arc<Freeze>> {
        lock(self.root().monitor_freeze.as_ref()?).clone()
    }

    /// Has the running lanes take a snapshot for a failure outside them, and with `cancel` stop
    /// after it.
    pub(crate) fn request_snapshots(
        &self,
        failure: Failure,
        cancel: Option<StopCause>,
    ) -> AfterSnapshot {
        let freeze = self.monitor_freeze.as_ref().and_then(|freeze| lock(freeze).take());
        freeze.iter().for_each(|freeze| freeze.engage());
        if let Some((peers, cause)) = self.config.peers.as_ref().zip(cancel) {
            peers.stopped(StopLevel::Cancel, cause);
        }
        if self.control.request_snapshots(failure, cancel) {
            cancel.into_iter().for_each(|cause| self.announce(cause));
        }
        AfterSnapshot { freeze, cancel: None, _awaited: None }
    }

    /// Has the lanes of every process take a snapshot for a monitor's failure, and with `halts` stop.
    pub(crate) fn monitor_failed(&self, failure: Failure, halts: bool) -> AfterSnapshot {
        self.config.peers.iter().for_each(|peers| peers.monitor_failed(&failure, halts));
        self.request_snapshots(failure, halts.then_some(StopCause::Monitor))
    }
}
