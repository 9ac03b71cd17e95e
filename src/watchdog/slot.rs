//! What each thread is polling. Its owner writes that with plain stores, and takes no lock.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use super::polled::Polled;
use crate::guard::lock;
use crate::limits::DEFAULT_TIMEOUT;

/// How often the watchdog looks at the slots.
pub(super) const ROUND: Duration = Duration::from_millis(100);

/// Every slot there is, and whether a thread has it. There are as many as ever polled lanes at once.
static SLOTS: Mutex<Vec<(&'static ThreadSlot, bool)>> = Mutex::new(Vec::new());
/// Stands in on a thread that has none of its own. Nobody watches it.
static UNWATCHED: ThreadSlot = ThreadSlot::new();

thread_local! {
    /// Apart from [`LEASE`], since a value with no destructor is quicker to reach.
    static OWN: Cell<Option<&'static ThreadSlot>> = const { Cell::new(None) };
    static LEASE: SlotLease = SlotLease::take();
}

/// One look at a slot. While two are equal, the thread has not come back to its runtime.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Sighting {
    turn: u32,
    pub(super) lane: u32,
    pub(super) polled: Polled,
    /// For how many rounds the poll may go on before its limit and grace have passed.
    pub(super) allowed: u32,
    /// For how many it may go on once it is cancelled.
    pub(super) grace: u32,
}

/// How long a poll may block its thread.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// Until its limit and grace have passed.
    pub(crate) time: Duration,
    /// From a cancellation on.
    pub(crate) grace: Duration,
}

impl Allowance {
    /// For what has no limit, such as a drop that tears something down.
    pub(crate) const OTHER: Self = Self { time: DEFAULT_TIMEOUT, grace: Duration::MAX };
}

/// What the watchdog saw of one poll.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocked {
    pub(crate) polled: Polled,
    pub(crate) at_least: Duration,
}

// Aligned so that no two threads write to one cache line.
#[repr(align(128))]
pub(crate) struct ThreadSlot {
    /// Rises as the thread enters or leaves a lane, and is odd in between.
    turn: AtomicU32,
    lane: AtomicU32,
    polled: AtomicU32,
    allowed: AtomicU32,
    grace: AtomicU32,
    is_flagged: AtomicBool,
    flags: Mutex<Vec<(Sighting, Duration)>>,
}

impl ThreadSlot {
    const fn new() -> Self {
        Self {
            turn: AtomicU32::new(0),
            lane: AtomicU32::new(0),
            polled: AtomicU32::new(Polled::OTHER.0),
            allowed: AtomicU32::new(rounds(Allowance::OTHER.time)),
            grace: AtomicU32::new(rounds(Allowance::OTHER.grace)),
            is_flagged: AtomicBool::new(false),
            flags: Mutex::new(Vec::new()),
        }
    }

    /// `lane` is the key of its [`NamedLane`](super::NamedLane), or 0.
    pub(crate) fn enter_lane(lane: u32) -> &'static Self {
        let slot = OWN.get().unwrap_or_else(lease);
        slot.lane.store(lane, Relaxed);
        slot.turn.store(slot.turn.load(Relaxed) | 1, Relaxed);
        slot
    }

    pub(crate) fn leave_lane(&self) {
        self.turn.store((self.turn.load(Relaxed) | 1).wrapping_add(1), Relaxed);
    }

    pub(crate) fn own() -> &'static Self {
        OWN.get().unwrap_or(&UNWATCHED)
    }

    pub(crate) fn set_polled(&self, polled: Polled) {
        self.polled.store(polled.0, Relaxed);
    }

    /// Says how long the poll that is about to start may block.
    pub(crate) fn allow(&self, Allowance { time, grace }: Allowance) {
        self.allowed.store(rounds(time), Relaxed);
        self.grace.store(rounds(grace), Relaxed);
    }

    pub(crate) fn is_flagged(&self) -> bool {
        self.is_flagged.load(Relaxed)
    }

    /// What has blocked since the thread entered its lane.
    pub(crate) fn take_flags(&self) -> Vec<Blocked> {
        self.is_flagged.store(false, Relaxed);
        let flags = std::mem::take(&mut *lock(&self.flags)).into_iter();
        // A flag that came a moment too late must not fall on the next lane.
        let own = flags.filter(|(sighting, _)| sighting.turn == self.turn.load(Relaxed));
        own.map(|(Sighting { polled, .. }, at_least)| Blocked { polled, at_least }).collect()
    }

    /// Each slot keeps its position.
    pub(super) fn all() -> Vec<&'static Self> {
        lock(&SLOTS).iter().map(|&(slot, _)| slot).collect()
    }

    /// `None` unless its thread is in a lane.
    pub(super) fn look(&self) -> Option<Sighting> {
        let (turn, lane) = (self.turn.load(Relaxed), self.lane.load(Relaxed));
        let (polled, allowed) = (Polled(self.polled.load(Relaxed)), self.allowed.load(Relaxed));
        (turn % 2 == 1).then(|| Sighting {
            turn,
            lane,
            polled,
            allowed,
            grace: self.grace.load(Relaxed),
        })
    }

    /// Has its thread told, when it comes back, that it was seen so for that long.
    pub(super) fn flag(&self, sighting: Sighting, at_least: Duration) {
        let mut flags = lock(&self.flags);
        flags.pop_if(|(last, _)| *last == sighting);
        flags.push((sighting, at_least));
        self.is_flagged.store(true, Relaxed);
    }
}

const fn rounds(time: Duration) -> u32 {
    match time.as_millis() / ROUND.as_millis() {
        rounds if rounds < u32::MAX as u128 => rounds as u32,
        _ => u32::MAX,
    }
}

fn lease() -> &'static ThreadSlot {
    OWN.set(LEASE.try_with(|lease| lease.slot).ok());
    ThreadSlot::own()
}

/// Frees the slot for another thread when this one ends.
struct SlotLease {
    position: usize,
    slot: &'static ThreadSlot,
}

impl SlotLease {
    fn take() -> Self {
        let mut slots = lock(&SLOTS);
        let position = slots.iter().position(|&(_, is_taken)| !is_taken).unwrap_or(slots.len());
        if position == slots.len() {
            slots.push((Box::leak(Box::new(ThreadSlot::new())), false));
        }
        slots[position].1 = true;
        Self { position, slot: slots[position].0 }
    }
}

impl Drop for SlotLease {
    fn drop(&mut self) {
        OWN.set(None);
        lock(&SLOTS)[self.position].1 = false;
    }
}
