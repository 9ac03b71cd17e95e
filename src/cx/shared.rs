//! What a lane shares with its contexts: who it is, its target, who is cancelled, and the state of
//! every topic behind one lock.
//!
//! No user code runs, and nothing of the user's is dropped, while that is locked. Once the lane has
//! ended the state is gone for good, and what contexts do has no effect.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use smol_str::SmolStr;

use super::SharedState;
use super::host::HostState;
use super::scope::{Attempt, Scope, ScopeId};
use crate::error::StepResult;
use crate::guard::{self, lock};
use crate::report::{Actor, Labels, LaneId, Origin, Parent, RowKind};
use crate::runtime::{Latch, Row, RunState};
use crate::shape::StepIndex;

/// A lane's place in its run.
#[derive(Clone)]
pub(crate) struct LaneIdentity {
    pub(crate) run: Arc<RunState>,
    pub(crate) row: Row,
    pub(crate) id: LaneId,
    pub(crate) labels: Labels,
    pub(crate) parent: Option<Arc<Parent>>,
    pub(crate) host: Option<Arc<Host>>,
}

/// The lane that another runs within. See [`host`](super::host).
pub(crate) struct Host {
    pub(crate) lane: Arc<LaneShared>,
    pub(crate) state: Arc<HostState>,
}

pub(crate) struct LaneShared {
    identity: LaneIdentity,
    target: Box<dyn Any + Send + Sync>,
    /// Allocated on first use, which for many lanes never comes. Until then no lock is taken.
    state: Mutex<Option<Box<SharedState>>>,
    has_state: AtomicBool,
    has_ended: AtomicBool,
    has_failed: AtomicBool,
    is_withholding: AtomicBool,
    /// A bit for each of the first 64 steps that has returned `()`, which then needs no `state`.
    unit_outputs: AtomicU64,
    lane_attempt: AtomicU32,
    next_id: AtomicU64,
    /// The job that the lane polled last.
    polled: AtomicU64,
    /// Every attempt with a lower id is cancelled.
    cancelled_below: AtomicU64,
}

/// The attempts that were cancelled one by one, and the scopes that await their cancellation.
#[derive(Default)]
pub(super) struct Cancellations {
    attempts: BTreeSet<ScopeId>,
    /// One for each scope, so that cancelling it wakes no other.
    latches: BTreeMap<ScopeId, Arc<Latch>>,
}

impl LaneShared {
    pub(crate) fn new(identity: LaneIdentity, target: Box<dyn Any + Send + Sync>) -> Arc<Self> {
        Arc::new(Self {
            identity,
            target,
            state: Mutex::default(),
            has_state: false.into(),
            has_ended: false.into(),
            has_failed: false.into(),
            is_withholding: false.into(),
            unit_outputs: 0.into(),
            lane_attempt: 1.into(),
            next_id: 0.into(),
            polled: 0.into(),
            cancelled_below: 0.into(),
        })
    }

    pub(crate) fn run(&self) -> &Arc<RunState> {
        &self.identity.run
    }

    pub(crate) fn parent(&self) -> Option<&Parent> {
        self.identity.parent.as_deref()
    }

    pub(crate) fn row(&self) -> &Row {
        &self.identity.row
    }

    pub(crate) fn id(&self) -> &LaneId {
        &self.identity.id
    }

    /// Its identity, unless it is a monitor of the whole run, whose records belong to no lane.
    pub(crate) fn reported_id(&self) -> Option<&LaneId> {
        (self.run().reported_kind(self.row().kind()) != RowKind::Monitor).then(|| self.id())
    }

    /// The lanes that it runs within, the nearest first.
    pub(crate) fn hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        std::iter::successors(self.identity.host.as_deref(), |host| {
            host.lane.identity.host.as_deref()
        })
    }

    pub(super) fn target(&self) -> &(dyn Any + Send + Sync) {
        &*self.target
    }

    pub(crate) fn lane_attempt(&self) -> u32 {
        self.lane_attempt.load(Relaxed)
    }

    pub(crate) fn next_lane_attempt(&self) {
        self.lane_attempt.fetch_add(1, Relaxed);
    }

    /// The id for a new job or scope.
    pub(crate) fn new_id(&self) -> ScopeId {
        self.next_id.fetch_add(1, Relaxed)
    }

    /// Every id so far is less than this.
    pub(crate) fn next_id(&self) -> ScopeId {
        self.next_id.load(Relaxed)
    }

    pub(crate) fn set_polled(&self, job: ScopeId) {
        self.polled.store(job, Relaxed);
    }

    pub(super) fn polled(&self) -> ScopeId {
        self.polled.load(Relaxed)
    }

    /// Notes that it has failed for good, or is sure to, and says whether that is news.
    pub(crate) fn note_failed(&self) -> bool {
        !self.has_failed.swap(true, SeqCst)
    }

    pub(super) fn unit_outputs(&self) -> &AtomicU64 {
        &self.unit_outputs
    }

    /// Tells its hosts that it leaves something in place, which may need what they have.
    pub(crate) fn hold_hosts(&self) {
        self.hosts().for_each(|host| host.state.note_withholding_guest());
    }

    /// Leaves all its resources in place, as for `keep_on_failure`.
    pub(crate) fn withhold_cleanups(&self) {
        self.is_withholding.store(true, SeqCst);
        self.hold_hosts();
        self.run().sinks().journal.iter().for_each(|journal| journal.ledger.mark_kept());
    }

    pub(crate) fn is_withholding(&self) -> bool {
        self.is_withholding.load(SeqCst)
    }

    pub(crate) fn actor(&self, scope: &Scope) -> Actor {
        match scope {
            Scope::Attempt(Attempt { step, number, .. }) => self.step_actor(*step, *number),
            Scope::Other(other) => other.by().clone(),
        }
    }

    pub(crate) fn step_actor(&self, step: StepIndex, attempt: u32) -> Actor {
        self.new_actor(Origin::Step, self.id().outline.step(step).clone(), attempt)
    }

    pub(crate) fn new_actor(&self, origin: Origin, name: SmolStr, attempt: u32) -> Actor {
        Actor { origin, name, attempt, lane_attempt: self.lane_attempt() }
    }

    /// Runs `change` on the state, or drops it and gives `None` if the lane has ended.
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut SharedState) -> R) -> Option<R> {
        let mut slot = lock(&self.state);
        if self.has_ended.load(Relaxed) {
            drop(slot);
            return None;
        } else if slot.is_none() {
            self.has_state.store(true, SeqCst);
        }
        Some(change(slot.get_or_insert_default()))
    }

    /// Like [`with`](Self::with), but gives the default rather than create the state.
    #[inline]
    pub(crate) fn if_any<R: Default>(&self, change: impl FnOnce(&mut SharedState) -> R) -> R {
        if !self.has_state.load(SeqCst) {
            return R::default();
        }
        lock(&self.state).as_deref_mut().map(change).unwrap_or_default()
    }

    /// Ends the lane for its contexts, and takes what they left.
    pub(super) fn close(&self) -> Option<Box<SharedState>> {
        let mut slot = lock(&self.state);
        self.has_ended.store(true, Relaxed);
        self.unit_outputs.store(0, SeqCst);
        slot.take()
    }

    /// Lets go of the lane, and drops its target unless a context is still held somewhere.
    pub(crate) fn release(self: Arc<Self>) -> (LaneIdentity, StepResult) {
        match Arc::try_unwrap(self) {
            Ok(Self { identity, target, .. }) => (identity, guard::discard(target)),
            Err(held) => (held.identity.clone(), guard::discard(held)),
        }
    }

    pub(crate) fn is_cancelled(&self, scope: &Scope) -> bool {
        match scope {
            Scope::Other(other) => other.cancelled().load(SeqCst),
            // By the time that the state is gone, every attempt is below that id.
            Scope::Attempt(Attempt { id, .. }) => {
                self.if_any(|state| state.cancellations.attempts.contains(id))
                    || *id < self.cancelled_below.load(SeqCst)
            }
        }
    }

    /// What opens when that scope may have been cancelled, unless the lane has ended.
    pub(super) fn cancellation(&self, scope: ScopeId) -> Option<Arc<Latch>> {
        self.with(|state| state.cancellations.latches.entry(scope).or_default().clone())
    }

    pub(crate) fn cancel(&self, scope: &Scope) {
        match scope {
            Scope::Other(other) => other.cancelled().store(true, SeqCst),
            Scope::Attempt(_) if self.is_cancelled(scope) => return,
            Scope::Attempt(attempt) => {
                _ = self.with(|state| state.cancellations.attempts.insert(attempt.id))
            }
        }
        self.if_any(|state| state.cancellations.latches.remove(&scope.id()))
            .inspect(|latch| latch.open());
    }

    /// Cancels every attempt that has started so far.
    pub(crate) fn cancel_attempts(&self) {
        self.cancelled_below.store(self.next_id(), SeqCst);
        let latches = self.if_any(|state| Some(std::mem::take(&mut state.cancellations.latches)));
        latches.iter().flat_map(BTreeMap::values).for_each(|latch| latch.open());
    }
}
