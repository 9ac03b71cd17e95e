//! The part of a lane that its contexts share with it.
//!
//! 1. No user code runs, and nothing of the user's is dropped, while `state` is locked.
//! 2. `state` is allocated on first use. Until then `HAS_STATE` is clear, and the lane takes no lock.
//! 3. Once `CLOSED` is set, `state` is gone for good, and what contexts do has no effect.

use std::any::Any;
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use foldhash::HashSet;
use tokio::sync::Notify;

use super::awaiting::Awaited;
use super::background::Spawn;
use super::evidence::OwnHook;
use super::holds::{Hold, Ticket};
use super::marks::Order;
use super::outputs::{Slot, Units};
use super::owned::Owned;
use super::scope::{Scope, ScopeId};
use super::stack::Deferred;
use crate::error::{StepError, StepResult};
use crate::guard::{self, lock};
use crate::limits::Limits;
use crate::output::Sinks;
use crate::report::{Detail, LaneId};
use crate::sync::{Clock, Control, Keys, Latch, Warning, Warnings};

const HAS_STATE: u8 = 1;
const HAS_MAIL: u8 = 2;
const CLOSED: u8 = 4;
/// Some attempt was cancelled by itself, so `State::cancelled` must be consulted.
pub(super) const SINGLED_OUT: u8 = 8;
/// Some key was taken by hand.
pub(super) const KEY_BY_HAND: u8 = 16;

/// What all the lanes of a run share.
// Aligned so that the fields, which every step reads, do not share a cache line with the `Arc`'s count.
#[repr(align(128))]
pub(crate) struct Env {
    pub(crate) clock: Clock,
    pub(crate) limits: Limits,
    pub(crate) control: Control,
    pub(crate) keys: Arc<Keys>,
    pub(crate) sinks: Sinks,
    /// How many of the first rows are the run's monitors.
    pub(crate) monitors: u32,
    pub(crate) warnings: Warnings,
}

impl Env {
    /// Adds a warning to the report, and at once to the journal, in case the run is killed.
    pub(crate) fn warn(
        &self,
        subject: &str,
        problem: &'static str,
        at: &'static Location<'static>,
    ) {
        let first = self.warnings.add(Warning { problem, at }, subject);
        if let (Some(text), Some(journal)) = (first, &self.sinks.journal) {
            journal.warn(self.clock.now(), text);
        }
    }
}

/// A lane's place in its run.
pub(crate) struct Seat {
    pub(crate) id: LaneId,
    pub(crate) row: u32,
    pub(crate) env: Arc<Env>,
}

// In this order, what every step touches is within one cache line of the `Arc`'s count.
#[repr(C)]
pub(crate) struct Core {
    pub(super) flags: AtomicU8,
    pub(crate) row: u32,
    pub(crate) env: Arc<Env>,
    pub(super) target: Box<dyn Any + Send + Sync>,
    pub(super) units: Units,
    pub(crate) id: LaneId,
    lane_attempt: AtomicU32,
    /// Every attempt with a lower id is cancelled.
    pub(super) cancelled_below: AtomicU64,
    state: Mutex<Option<Box<State>>>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) detail: Option<Box<Detail>>,
    /// The lists that have reached their cap.
    pub(super) full: Vec<&'static str>,
    pub(super) outputs: Vec<Slot>,
    pub(crate) stack: Owned<Deferred>,
    pub(super) hooks: Owned<OwnHook>,
    pub(super) order: Order,
    /// Boxed, since the map makes room for eleven at once and a lane seldom has two.
    pub(super) holds: BTreeMap<Ticket, Box<Hold>>,
    pub(super) awaited: BTreeMap<Ticket, Arc<dyn Awaited>>,
    pub(super) cancelled: HashSet<ScopeId>,
    /// A latch for each scope that awaits its cancellation, so that cancelling one wakes no other.
    pub(super) on_cancel: BTreeMap<ScopeId, Arc<Latch>>,
    #[cfg(feature = "capture")]
    pub(super) recent_logs: super::capture::Recent,
    /// Tells those who queue for a key that the lane has come to keep one.
    pub(super) key_kept: Option<Arc<Notify>>,
    /// How often the tasks that are being drained were woken.
    pub(super) task_wakes: Option<Arc<AtomicU64>>,
    pub(crate) mail: Vec<Mail>,
    serial: u64,
}

impl State {
    /// A number greater than any given before.
    pub(super) fn serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

/// What a context asks of its lane.
pub(crate) enum Mail {
    Spawn(Spawn),
    /// A `KeyGuard` was dropped.
    Unlock(Ticket),
    /// A monitor with `keep_going` failed.
    Breach(Scope, StepError),
    /// A task that the lane asked to end has read all that was ready for it.
    Drained(Scope),
}

impl Core {
    pub(crate) fn new(seat: Seat, target: Box<dyn Any + Send + Sync>) -> Arc<Self> {
        Arc::new(Self {
            units: Units::new(seat.id.outline.steps.len()),
            id: seat.id,
            row: seat.row,
            env: seat.env,
            lane_attempt: AtomicU32::new(1),
            cancelled_below: AtomicU64::new(0),
            flags: AtomicU8::new(0),
            state: Mutex::new(None),
            target,
        })
    }

    pub(crate) fn is_monitor(&self) -> bool {
        self.row < self.env.monitors
    }

    pub(crate) fn lane_attempt(&self) -> u32 {
        self.lane_attempt.load(Relaxed)
    }

    pub(crate) fn next_lane_attempt(&self) {
        self.lane_attempt.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn has_state(&self) -> bool {
        self.flags.load(SeqCst) & HAS_STATE != 0
    }

    /// Runs `change` on the state, or drops it and gives `None` if the lane has ended.
    pub(super) fn with<R>(&self, change: impl FnOnce(&mut State) -> R) -> Option<R> {
        let mut slot = lock(&self.state);
        if slot.is_none() && self.flags.fetch_or(HAS_STATE, SeqCst) & CLOSED != 0 {
            drop(slot);
            return None;
        }
        Some(change(slot.get_or_insert_default()))
    }

    /// Like [`with`](Self::with), but gives `None` rather than create the state.
    #[inline]
    pub(super) fn with_existing<R>(&self, change: impl FnOnce(&mut State) -> R) -> Option<R> {
        if self.has_state() { lock(&self.state).as_deref_mut().map(change) } else { None }
    }

    /// Ends the lane for its contexts, and takes what they left.
    #[inline]
    pub(crate) fn close(&self) -> Option<Box<State>> {
        let had_state = self.flags.fetch_or(CLOSED, SeqCst) & HAS_STATE != 0;
        if had_state { lock(&self.state).take() } else { None }
    }

    /// Lets go of the lane, and drops its target unless a context is still held somewhere.
    #[inline]
    pub(crate) fn vacate(self: Arc<Self>) -> (Seat, StepResult) {
        match Arc::try_unwrap(self) {
            Ok(Self { id, row, env, target, .. }) => {
                (Seat { id, row, env }, guard::discard(target))
            }
            Err(held) => {
                let seat = Seat { id: held.id.clone(), row: held.row, env: held.env.clone() };
                (seat, guard::discard(held))
            }
        }
    }

    pub(crate) fn post(&self, mail: Mail) {
        self.with(|state| {
            state.mail.push(mail);
            self.flags.fetch_or(HAS_MAIL, SeqCst);
        });
        self.env.control.wake(self.row);
    }

    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.flags.load(Acquire) & HAS_MAIL != 0
    }

    /// Whether a monitor or task has yet to be started.
    pub(crate) fn has_spawn_mail(&self) -> bool {
        let is_spawn = |mail: &Mail| matches!(mail, Mail::Spawn(_));
        self.with_existing(|state| state.mail.iter().any(is_spawn)) == Some(true)
    }

    pub(crate) fn take_mail(&self) -> Vec<Mail> {
        let taken = self.with_existing(|state| {
            self.flags.fetch_and(!HAS_MAIL, SeqCst);
            std::mem::take(&mut state.mail)
        });
        taken.unwrap_or_default()
    }
}
