//! Changing a run's signals, and waking its lanes to read them.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::clock::Clock;
use super::rows::Rows;
use super::signals::{Signals, StopLevel};
use crate::guard::lock;
use crate::report::{Failure, Nanos, StopCause};

// Every step reads the signals, so they share no cache line with the count of the `Arc`.
#[repr(align(128))]
pub(crate) struct Control {
    signals: AtomicU32,
    clock: Clock,
    rows: Rows,
    reasons: Mutex<Reasons>,
}

/// Why the signals are as they are. Whoever changes the signals holds this locked.
#[derive(Default)]
struct Reasons {
    stop: Option<(StopLevel, StopCause)>,
    /// The failures for which running lanes were asked to take a snapshot.
    snapshot_requests: Vec<Failure>,
    /// The start and end of the run's one freeze.
    freeze: Option<(Nanos, Option<Nanos>)>,
    /// The runs of child lanes that freeze and thaw with this one. Their locks come after its lock.
    followers: Vec<Weak<Control>>,
}

impl Control {
    pub(super) fn new(clock: Clock) -> Self {
        Self { signals: AtomicU32::new(0), clock, rows: Rows::default(), reasons: Mutex::default() }
    }

    pub(crate) fn rows(&self) -> &Rows {
        &self.rows
    }

    pub(crate) fn signals(&self) -> Signals {
        Signals::from_bits(self.signals.load(Ordering::Acquire))
    }

    pub(crate) fn stop_cause(&self) -> Option<StopCause> {
        lock(&self.reasons).stop.map(|(_, cause)| cause)
    }

    /// Raises the level, and says whether it rose.
    pub(super) fn stop(&self, level: StopLevel, cause: StopCause) -> bool {
        let mut reasons = lock(&self.reasons);
        let rose = reasons.raise(level, cause);
        if rose && cause == StopCause::MaxFailures {
            self.publish(reasons, Signals::with_held_back);
        } else if rose && level > StopLevel::Drain {
            self.publish(reasons, |signals| signals);
        }
        rose
    }

    /// Asks running lanes for a snapshot, and with `cancel` cancels them after it. Says whether
    /// the level rose.
    pub(super) fn request_snapshots(&self, failure: Failure, cancel: Option<StopCause>) -> bool {
        let mut reasons = lock(&self.reasons);
        reasons.snapshot_requests.push(failure);
        // Both go in one store: a lane that saw the cancellation first would take no snapshot.
        let rose = cancel.is_some_and(|cause| reasons.raise(StopLevel::Cancel, cause));
        self.publish(reasons, |signals| signals);
        rose
    }

    pub(crate) fn snapshot_request(&self, position: usize) -> Failure {
        lock(&self.reasons).snapshot_requests[position].clone()
    }

    /// Tells the run's monitors that every lane has cleaned up.
    pub(crate) fn end_lanes(&self) {
        self.publish(lock(&self.reasons), Signals::with_lanes_ended);
    }

    /// Starts the freeze, unless the run has had one. Whoever starts it must [`thaw`](Self::thaw).
    pub(super) fn freeze(&self) -> bool {
        let mut reasons = lock(&self.reasons);
        let first = reasons.freeze.is_none();
        if first {
            reasons.freeze = Some((self.clock.now(), None));
            // No lane need wake in order to start nothing.
            self.store(&reasons, |signals| signals.with_frozen(true));
            reasons.followers().for_each(|follower| _ = follower.freeze());
        }
        first
    }

    /// Has `follower` freeze and thaw with this run.
    pub(super) fn lead(&self, follower: &Arc<Control>) {
        let mut reasons = lock(&self.reasons);
        match reasons.freeze {
            Some((_, Some(_))) => return,
            Some((_, None)) => _ = follower.freeze(),
            None => {}
        }
        if reasons.followers.len() == reasons.followers.capacity() {
            reasons.followers.retain(|other| other.strong_count() > 0);
            let left = reasons.followers.len();
            reasons.followers.reserve(left);
        }
        reasons.followers.push(Arc::downgrade(follower));
    }

    pub(super) fn thaw(&self) {
        let mut reasons = lock(&self.reasons);
        reasons.freeze = reasons.freeze.map(|(start, _)| (start, Some(self.clock.now())));
        reasons.followers().for_each(|follower| follower.thaw());
        self.publish(reasons, |signals| signals.with_frozen(false));
    }

    /// When a limit that would run from `start` to `end` passes, leaving out frozen time. During
    /// the freeze the answer keeps moving later, so ask again when it comes.
    pub(crate) fn without_freeze(&self, start: Nanos, end: Nanos, now: Nanos) -> Nanos {
        match lock(&self.reasons).freeze {
            Some((froze, thawed)) if froze < end => {
                end + thawed.unwrap_or(now).since(froze.max(start))
            }
            _ => end,
        }
    }

    fn publish(&self, reasons: MutexGuard<'_, Reasons>, change: impl FnOnce(Signals) -> Signals) {
        self.store(&reasons, change);
        drop(reasons);
        self.rows.wake_all();
    }

    fn store(&self, reasons: &Reasons, change: impl FnOnce(Signals) -> Signals) {
        let level = reasons.stop.map_or(StopLevel::Drain, |(level, _)| level);
        let signals = change(self.signals())
            .with_stop(level)
            .with_snapshot_requests(reasons.snapshot_requests.len());
        self.signals.store(signals.bits(), Ordering::Release);
    }
}

impl Reasons {
    fn followers(&self) -> impl Iterator<Item = Arc<Control>> {
        self.followers.iter().filter_map(Weak::upgrade)
    }

    fn raise(&mut self, level: StopLevel, cause: StopCause) -> bool {
        let rises = self.stop.is_none_or(|(reached, _)| reached < level);
        if rises {
            self.stop = Some((level, cause));
        }
        rises
    }
}

/// A share in the run's freeze. If this is the one that froze the run, its last holder thaws it.
pub(crate) struct Freeze {
    control: Arc<Control>,
    engaged: AtomicBool,
}

impl Freeze {
    pub(super) fn new(control: &Arc<Control>) -> Arc<Self> {
        Arc::new(Self { control: control.clone(), engaged: AtomicBool::new(false) })
    }

    pub(super) fn engage(&self) {
        self.engaged.store(self.control.freeze(), Ordering::Relaxed);
    }
}

impl Drop for Freeze {
    fn drop(&mut self) {
        if *self.engaged.get_mut() {
            self.control.thaw();
        }
    }
}
