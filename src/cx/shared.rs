//! What a lane shares with its contexts: who it is, its target, and its parts behind one lock.
//!
//! 1. No user code runs, and nothing of the user's is dropped, while the parts are locked.
//! 2. The parts are allocated on first use. Until then `HAS_PARTS` is clear, and the lane takes no
//!    lock. The other flags likewise spare it the lock where a part has nothing to say.
//! 3. Once `CLOSED` is set, the parts are gone for good, and what contexts do has no effect.

use std::any::Any;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};

use smol_str::SmolStr;

use super::host::HostState;
use super::output::Output;
use super::parts::SharedParts;
use super::parts::mail::Mail;
use super::parts::outputs::OutputSlot;
use super::parts::unit_outputs::UnitOutputs;
use super::scope::{Attempt, Scope, ScopeId};
use crate::error::StepResult;
use crate::guard::{self, lock};
use crate::report::{Actor, LaneId, Origin, RowKind};
use crate::runtime::{Row, RunState};
use crate::shape::StepIndex;

const HAS_PARTS: u8 = 1;
const HAS_MAIL: u8 = 2;
const CLOSED: u8 = 4;
const HAS_CANCELLED_ATTEMPT: u8 = 8;
const HAS_KEY_BY_HAND: u8 = 16;
const HAS_CALLED_RUN: u8 = 32;
const HAS_FAILED: u8 = 64;
const IS_REHEARSED: u8 = 128;

/// A lane's place in its run.
#[derive(Clone)]
pub(crate) struct LaneIdentity {
    pub(crate) run: Arc<RunState>,
    pub(crate) row: Row,
    pub(crate) id: LaneId,
    pub(crate) host: Option<Arc<Host>>,
}

/// The lane that another runs within. See [`host`](super::host).
pub(crate) struct Host {
    pub(crate) lane: Arc<LaneShared>,
    pub(crate) state: Arc<HostState>,
}

impl Host {
    /// Whether it has hooks that have yet to run for a guest.
    pub(crate) fn has_hooks_due(&self) -> bool {
        let Self { lane, state } = self;
        !state.were_hooks_asked()
            && (state.has_plan_hooks() || lane.if_any(|parts| !parts.hooks.is_empty()))
    }
}

// In this order, what every step touches is close to the `Arc`'s count.
#[repr(C)]
pub(crate) struct LaneShared {
    flags: AtomicU8,
    lane_attempt: AtomicU32,
    target: Box<dyn Any + Send + Sync>,
    identity: LaneIdentity,
    units: UnitOutputs,
    /// Every attempt with a lower id is cancelled.
    cancelled_below: AtomicU64,
    next_id: AtomicU64,
    /// The job that the lane polled last.
    polled: AtomicU64,
    /// Whether a lane within this one, which might have read its outputs, left a step out.
    lacks_reader: AtomicBool,
    parts: Mutex<Option<Box<SharedParts>>>,
}

impl LaneShared {
    #[inline]
    pub(crate) fn new(identity: LaneIdentity, target: Box<dyn Any + Send + Sync>) -> Arc<Self> {
        Arc::new(Self {
            flags: AtomicU8::new(0),
            lane_attempt: AtomicU32::new(1),
            target,
            units: UnitOutputs::new(identity.id.outline.steps.len()),
            identity,
            cancelled_below: AtomicU64::new(0),
            next_id: AtomicU64::new(0),
            polled: AtomicU64::new(0),
            lacks_reader: AtomicBool::new(false),
            parts: Mutex::new(None),
        })
    }

    #[inline]
    pub(crate) fn run(&self) -> &Arc<RunState> {
        &self.identity.run
    }

    #[inline]
    pub(crate) fn row(&self) -> &Row {
        &self.identity.row
    }

    #[inline]
    pub(crate) fn id(&self) -> &LaneId {
        &self.identity.id
    }

    /// Its identity, unless it is a monitor of the whole run, whose records belong to no lane.
    pub(crate) fn reported_id(&self) -> Option<&LaneId> {
        (self.run().reported_kind(self.row().kind()) != RowKind::Monitor).then(|| self.id())
    }

    /// The lanes that it runs within, the nearest first.
    #[inline]
    pub(crate) fn hosts(&self) -> impl Iterator<Item = &Host> + Clone {
        std::iter::successors(self.identity.host.as_deref(), |host| {
            host.lane.identity.host.as_deref()
        })
    }

    /// Notes that it has failed for good, or is sure to, and says whether that is news.
    pub(crate) fn note_failed(&self) -> bool {
        self.flags.fetch_or(HAS_FAILED, SeqCst) & HAS_FAILED == 0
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

    pub(crate) fn polled(&self) -> ScopeId {
        self.polled.load(Relaxed)
    }

    pub(crate) fn note_missing_reader(&self) {
        self.lacks_reader.store(true, SeqCst);
    }

    pub(crate) fn lacks_reader(&self) -> bool {
        self.lacks_reader.load(SeqCst)
    }

    pub(crate) fn note_run_called(&self) {
        self.flags.fetch_or(HAS_CALLED_RUN, SeqCst);
    }

    /// Whether any of its steps has called `Cx::run`.
    #[inline]
    pub(crate) fn has_called_run(&self) -> bool {
        self.has(HAS_CALLED_RUN)
    }

    /// Whether a step that returns `Ok` in time has passed, with no more to ask.
    #[inline]
    pub(crate) fn takes_steps_at_their_word(&self) -> bool {
        !self.has(HAS_CALLED_RUN | IS_REHEARSED)
    }

    #[inline]
    pub(crate) fn note_if_rehearsed(&self) {
        let mut plans = self.run().rules().rehearsed.iter();
        if plans.any(|plan| Arc::ptr_eq(plan, &self.id().outline)) && self.run().depth() == 0 {
            self.flags.fetch_or(IS_REHEARSED, SeqCst);
        }
    }

    /// Whether this is the step that the lane is to fail at, in a rehearsal.
    pub(crate) fn rehearses(&self, step: StepIndex) -> bool {
        self.has(IS_REHEARSED) && *self.id().outline.step(step) == self.id().name
    }

    #[inline]
    pub(super) fn target(&self) -> &(dyn Any + Send + Sync) {
        &*self.target
    }

    pub(crate) fn lane_attempt(&self) -> u32 {
        self.lane_attempt.load(Relaxed)
    }

    pub(crate) fn next_lane_attempt(&self) {
        self.lane_attempt.fetch_add(1, Relaxed);
    }

    pub(crate) fn actor(&self, scope: &Scope) -> Actor {
        match scope {
            Scope::Attempt(Attempt { step, number, .. }) => self.step_actor(*step, *number),
            Scope::Support(support) => support.by().clone(),
        }
    }

    pub(crate) fn step_actor(&self, step: StepIndex, attempt: u32) -> Actor {
        self.new_actor(Origin::Step, self.id().outline.step(step).clone(), attempt)
    }

    pub(crate) fn new_actor(&self, origin: Origin, name: SmolStr, attempt: u32) -> Actor {
        Actor { origin, name, attempt, lane_attempt: self.lane_attempt() }
    }
}

/// Apart from its many callers, and built in place.
#[cold]
fn new_parts() -> Box<SharedParts> {
    Box::default()
}

/// The lock.
impl LaneShared {
    #[inline]
    pub(crate) fn has_parts(&self) -> bool {
        self.has(HAS_PARTS)
    }

    /// Runs `change` on the parts, or drops it and gives `None` if the lane has ended.
    pub(crate) fn with<R>(&self, change: impl FnOnce(&mut SharedParts) -> R) -> Option<R> {
        let mut slot = lock(&self.parts);
        if slot.is_none() && self.flags.fetch_or(HAS_PARTS, SeqCst) & CLOSED != 0 {
            drop(slot);
            return None;
        }
        Some(change(slot.get_or_insert_with(new_parts)))
    }

    /// Like [`with`](Self::with), but gives the default rather than create the parts.
    #[inline]
    pub(crate) fn if_any<R: Default>(&self, change: impl FnOnce(&mut SharedParts) -> R) -> R {
        if !self.has_parts() {
            return R::default();
        }
        lock(&self.parts).as_deref_mut().map(change).unwrap_or_default()
    }

    /// Ends the lane for its contexts, and takes what they left.
    #[inline]
    pub(crate) fn close(&self) -> Option<Box<SharedParts>> {
        let had_parts = self.flags.fetch_or(CLOSED, SeqCst) & HAS_PARTS != 0;
        if had_parts { lock(&self.parts).take() } else { None }
    }

    /// Lets go of the lane, and drops its target unless a context is still held somewhere.
    #[inline]
    pub(crate) fn release(self: Arc<Self>) -> (LaneIdentity, StepResult) {
        match Arc::try_unwrap(self) {
            Ok(Self { identity, target, .. }) => (identity, guard::discard(target)),
            Err(held) => (held.identity.clone(), guard::discard(held)),
        }
    }

    #[inline]
    fn has(&self, flag: u8) -> bool {
        self.flags.load(SeqCst) & flag != 0
    }
}

/// Mail.
impl LaneShared {
    pub(crate) fn post(&self, mail: Mail) {
        drop(self.try_post(mail));
    }

    /// Gives the mail back if the lane has ended.
    pub(crate) fn try_post(&self, mail: Mail) -> Option<Mail> {
        let mut mail = Some(mail);
        self.with(|parts| {
            parts.mail.extend(mail.take());
            self.flags.fetch_or(HAS_MAIL, SeqCst);
        });
        self.row().wake();
        mail
    }

    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.flags.load(Acquire) & HAS_MAIL != 0
    }

    /// Whether any tells of a failure, which came before whatever the lane has in hand.
    pub(crate) fn has_urgent_mail(&self) -> bool {
        let is_urgent =
            |mail: &Mail| matches!(mail, Mail::Breach(..) | Mail::Fail(..) | Mail::MonitorEnded(_));
        self.if_any(|parts| parts.mail.iter().any(is_urgent))
    }

    pub(crate) fn take_mail(&self) -> Vec<Mail> {
        self.if_any(|parts| {
            self.flags.fetch_and(!HAS_MAIL, SeqCst);
            std::mem::take(&mut parts.mail)
        })
    }
}

/// Cancellation.
impl LaneShared {
    #[inline]
    pub(crate) fn is_cancelled(&self, scope: &Scope) -> bool {
        let id = match scope {
            Scope::Support(support) => return support.cancelled().load(SeqCst),
            Scope::Attempt(attempt) => attempt.id,
        };
        // The parts are gone only once the lane has ended, and then everything is cancelled.
        let by_itself = || self.with(|parts| parts.cancellations.has_attempt(id)).unwrap_or(true);
        id < self.cancelled_below.load(SeqCst) || (self.has(HAS_CANCELLED_ATTEMPT) && by_itself())
    }

    pub(crate) fn cancel(&self, scope: &Scope) {
        match scope {
            Scope::Support(support) => support.cancelled().store(true, SeqCst),
            Scope::Attempt(_) if self.is_cancelled(scope) => return,
            Scope::Attempt(attempt) => {
                self.with(|parts| parts.cancellations.add_attempt(attempt.id));
                self.flags.fetch_or(HAS_CANCELLED_ATTEMPT, SeqCst);
            }
        }
        if let Some(latch) = self.if_any(|parts| parts.cancellations.take_latch(scope.id())) {
            latch.open();
        }
    }

    /// Cancels every attempt that has started so far.
    #[inline]
    pub(crate) fn cancel_attempts(&self) {
        self.cancelled_below.store(self.next_id(), SeqCst);
        if let Some(latches) = self.if_any(|parts| parts.cancellations.take_latches()) {
            latches.values().for_each(|latch| latch.open());
        }
    }
}

/// Outputs.
impl LaneShared {
    pub(super) fn read_output(&self, step: StepIndex) -> OutputSlot {
        match self.units.contains(step) {
            true => OutputSlot::Passed(Output::UNIT),
            false => self.if_any(|parts| parts.outputs.read(step)),
        }
    }

    /// Keeps an attempt's output, unless it is a `()` that nothing can ask for.
    #[inline(always)]
    pub(crate) fn set_output(&self, attempt: Attempt, output: Output, has_handle: bool) {
        if !output.is_unit() {
            self.keep_output(attempt.id, attempt.step, output);
        } else if has_handle {
            self.units.insert(attempt.step);
        }
    }

    #[inline(never)]
    fn keep_output(&self, attempt: ScopeId, step: StepIndex, output: Output) {
        self.with(|parts| {
            parts.keys.note_stored(attempt);
            parts.outputs.set(step, OutputSlot::Passed(output));
        });
    }

    pub(crate) fn set_skipped(&self, step: StepIndex) {
        self.with(|parts| parts.outputs.set(step, OutputSlot::Skipped));
    }

    /// Forgets the outputs that need no drop.
    #[inline]
    pub(crate) fn forget_unit_outputs(&self) {
        self.units.clear();
    }
}

/// Keys.
impl LaneShared {
    pub(super) fn note_key_by_hand(&self) {
        self.flags.fetch_or(HAS_KEY_BY_HAND, SeqCst);
    }

    /// Starts lending the keys whose guards have outlived a scope.
    #[inline(always)]
    pub(crate) fn scope_ended(&self, scope: ScopeId, has_tasks: impl FnOnce() -> bool) {
        if self.has(HAS_KEY_BY_HAND) {
            let has_tasks = has_tasks();
            self.if_any(|parts| parts.keys.start_lending(scope, has_tasks));
        }
    }

    /// Releases what one attempt declared, or what any did.
    pub(crate) fn unlock_declared(&self, of: Option<ScopeId>) {
        drop(self.if_any(|parts| parts.keys.remove_declared(of)));
    }
}
