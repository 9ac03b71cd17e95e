//! The signals from a run to all its lanes: stop, freeze and take a snapshot.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};
use std::task::Waker;

use crate::guard::lock;
use crate::report::{Failure, Nanos, StopCause};

/// How hard a run is stopping. It only rises.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    /// No more lanes are admitted.
    Drain,
    /// Running lanes are cancelled too.
    Cancel,
    /// Hooks and cleanups are given up too.
    Abort,
}

/// All that a lane must know of the run, in one word, so that checking costs one load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Signals(u32);

impl Signals {
    const CANCELLED: u32 = 1;
    const ABORTED: u32 = 2;
    const FROZEN: u32 = 4;
    const LANES_ENDED: u32 = 8;
    /// The bits from here up count the alarms.
    const ALARM: u32 = 16;

    pub(crate) fn cancelled(self) -> bool {
        self.0 & Self::CANCELLED != 0
    }

    pub(crate) fn aborted(self) -> bool {
        self.0 & Self::ABORTED != 0
    }

    pub(crate) fn frozen(self) -> bool {
        self.0 & Self::FROZEN != 0
    }

    pub(crate) fn alarms(self) -> usize {
        (self.0 / Self::ALARM) as usize
    }

    /// Whether a monitor of the run is cancelled. It first watches the lanes clean up.
    pub(crate) fn cancels_monitors(self) -> bool {
        self.cancelled() && self.0 & (Self::LANES_ENDED | Self::ABORTED) != 0
    }

    /// The same, as if the run had been aborted.
    pub(crate) fn with_abort(self) -> Self {
        Self(self.0 | Self::CANCELLED | Self::ABORTED)
    }

    /// What a lane that starts now has no need to act on: the alarms so far.
    pub(crate) fn history(self) -> Self {
        Self(self.0 & !(Self::ALARM - 1))
    }
}

#[derive(Debug)]
pub(crate) struct Control {
    signals: AtomicU32,
    /// A slot for each lane, so that lanes never contend to register.
    wakers: Box<[Mutex<Option<Waker>>]>,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    stop: Option<(Level, StopCause)>,
    /// Failures of the run's monitors, at which running lanes take a snapshot.
    alarms: Vec<Failure>,
    /// The start and end of the run's one freeze.
    freeze: Option<(Nanos, Option<Nanos>)>,
}

impl Control {
    pub(crate) fn new(lanes: usize) -> Self {
        let wakers = (0..lanes).map(|_| Mutex::default()).collect();
        Self { signals: AtomicU32::new(0), wakers, state: Mutex::default() }
    }

    /// How many lanes and monitors the run has.
    pub(crate) fn rows(&self) -> u32 {
        self.wakers.len() as u32
    }

    #[inline]
    pub(crate) fn signals(&self) -> Signals {
        Signals(self.signals.load(Ordering::Acquire))
    }

    /// Sets or clears a lane's waker. After setting it, the lane must look at its signals again.
    pub(crate) fn set_waker(&self, row: u32, waker: Option<Waker>) {
        *lock(&self.wakers[row as usize]) = waker;
    }

    pub(crate) fn wake(&self, row: u32) {
        if let Some(waker) = &*lock(&self.wakers[row as usize]) {
            waker.wake_by_ref();
        }
    }

    pub(crate) fn stop_cause(&self) -> Option<StopCause> {
        lock(&self.state).stop.map(|(_, cause)| cause)
    }

    /// Raises the level, and says whether it rose.
    pub(crate) fn stop(&self, level: Level, cause: StopCause) -> bool {
        let mut state = lock(&self.state);
        if state.stop.is_some_and(|(reached, _)| reached >= level) {
            return false;
        }
        state.stop = Some((level, cause));
        let bits = match level {
            Level::Drain => return true,
            Level::Cancel => Signals::CANCELLED,
            Level::Abort => Signals::CANCELLED | Signals::ABORTED,
        };
        // An alarm that is waiting to be published goes in the same store: a lane that saw the
        // cancellation first would be gone before its snapshot.
        self.publish(&state, bits);
        drop(state);
        self.wake_all();
        true
    }

    /// Asks running lanes for a snapshot, and with `cancel` cancels them after it. Says whether
    /// the level rose.
    pub(crate) fn alarm(&self, failure: Failure, cancel: bool) -> bool {
        lock(&self.state).alarms.push(failure);
        let rose = cancel && self.stop(Level::Cancel, StopCause::Monitor);
        if !rose {
            self.publish(&lock(&self.state), 0);
            self.wake_all();
        }
        rose
    }

    /// Tells the run's monitors that every lane has cleaned up.
    pub(crate) fn end_lanes(&self, monitors: u32) {
        self.publish(&lock(&self.state), Signals::LANES_ENDED);
        (0..monitors).for_each(|row| self.wake(row));
    }

    pub(crate) fn alarm_at(&self, position: usize) -> Failure {
        lock(&self.state).alarms[position].clone()
    }

    /// Starts the freeze, unless the run has had one. Whoever starts it must [`thaw`](Self::thaw).
    pub(crate) fn freeze(&self, now: Nanos) -> bool {
        let mut state = lock(&self.state);
        let first = state.freeze.is_none();
        if first {
            state.freeze = Some((now, None));
            self.publish(&state, Signals::FROZEN);
        }
        first
    }

    pub(crate) fn thaw(&self, now: Nanos) {
        let mut state = lock(&self.state);
        state.freeze = state.freeze.map(|(start, _)| (start, Some(now)));
        self.signals.fetch_and(!Signals::FROZEN, Ordering::Release);
        drop(state);
        self.wake_all();
    }

    /// When a limit that would run from `start` to `end` passes, leaving out frozen time. During
    /// the freeze the answer keeps moving later, so ask again when it comes.
    pub(crate) fn without_freeze(&self, start: Nanos, end: Nanos, now: Nanos) -> Nanos {
        match lock(&self.state).freeze {
            Some((froze, thawed)) if froze < end => {
                end + thawed.unwrap_or(now).since(froze.max(start))
            }
            _ => end,
        }
    }

    /// Stores the signals. Holding `state` keeps other writers out.
    fn publish(&self, state: &State, bits: u32) {
        let flags = self.signals().0 & (Signals::ALARM - 1) | bits;
        self.signals.store(flags + state.alarms.len() as u32 * Signals::ALARM, Ordering::Release);
    }

    fn wake_all(&self) {
        (0..self.rows()).for_each(|row| self.wake(row));
    }
}
