//! What one lane's failure means for the others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use super::board::Board;
use crate::cx::Env;
use crate::report::{EventKind, Failure, StopCause};
use crate::sync::Level;

/// What happens to running lanes once [`Run::max_failures`](crate::Run::max_failures) is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stop {
    /// They run to their own end.
    Drain,
    /// They are cancelled, once the last failure's snapshot is taken.
    Cancel,
}

/// The options of a run that its lanes act on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_failures: Option<(usize, Stop)>,
    pub(crate) max_snapshots: Option<usize>,
    pub(crate) freeze_on_failure: bool,
    pub(crate) snapshot_on_cancel: bool,
    pub(crate) keep_on_failure: bool,
    pub(crate) without_panic_hook: bool,
}

/// What the drivers of a run's lanes share, beside what their contexts do.
pub(crate) struct Shared {
    pub(crate) env: Arc<Env>,
    pub(crate) name: Arc<str>,
    pub(crate) seed: u64,
    pub(crate) rules: Rules,
    pub(crate) span: tracing::Span,
    /// Apart, since lanes write to it all the time and only read the rest.
    pub(crate) board: Box<Board>,
    sequence: AtomicU64,
    failed_lanes: AtomicUsize,
    /// Snapshots asked for at retried failures, and at others.
    snapshots: [AtomicUsize; 2],
}

/// What a failed lane must do for the run once its snapshot is taken.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Duty {
    thaw: bool,
    cancel: bool,
}

impl Shared {
    pub(crate) fn new(
        env: Arc<Env>,
        name: Arc<str>,
        seed: u64,
        rules: Rules,
        span: tracing::Span,
    ) -> Self {
        let (board, sequence, failed_lanes, snapshots) = Default::default();
        Self { env, name, seed, rules, span, board, sequence, failed_lanes, snapshots }
    }

    pub(crate) fn stop(&self, level: Level, cause: StopCause) {
        if self.env.control.stop(level, cause) {
            self.announce(cause);
        }
    }

    pub(super) fn next_sequence(&self) -> u64 {
        self.sequence.fetch_add(1, Relaxed)
    }

    /// Uses up one snapshot of the allowance, if there is one left.
    pub(super) fn allow_snapshot(&self, retried: bool) -> bool {
        self.rules
            .max_snapshots
            .is_none_or(|max| self.snapshots[usize::from(retried)].fetch_add(1, Relaxed) < max)
    }

    /// Counts a lane at its first final failure.
    pub(super) fn lane_failed(&self) -> Duty {
        let control = &self.env.control;
        let thaw = self.rules.freeze_on_failure && control.freeze(self.env.clock.now());
        let failed = self.failed_lanes.fetch_add(1, Relaxed) + 1;
        // The run's timeout stops every lane by itself, each with a failure and a snapshot.
        let reached = |&(max, _): &(usize, Stop)| {
            failed == max && control.stop_cause() != Some(StopCause::Timeout)
        };
        let then = self.rules.max_failures.filter(reached).map(|(_, then)| then);
        if then.is_some() {
            self.stop(Level::Drain, StopCause::MaxFailures);
        }
        Duty { thaw, cancel: then == Some(Stop::Cancel) }
    }

    pub(super) fn monitor_failed(&self, failure: Failure, cancel: bool) -> Duty {
        let thaw = self.rules.freeze_on_failure && self.env.control.freeze(self.env.clock.now());
        if self.env.control.alarm(failure, cancel) {
            self.announce(StopCause::Monitor);
        }
        Duty { thaw, cancel: false }
    }

    pub(super) fn discharge(&self, duty: Duty) {
        // Cancel first, or lanes would start steps between the thaw and their cancellation.
        if duty.cancel {
            self.stop(Level::Cancel, StopCause::MaxFailures);
        }
        if duty.thaw {
            self.env.control.thaw(self.env.clock.now());
        }
    }

    fn announce(&self, cause: StopCause) {
        self.env.sinks.announce(self.env.clock.now(), EventKind::Stopping(cause));
    }
}
