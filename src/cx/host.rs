//! A lane that other lanes run within: a run's setup, or a lane whose step called `Cx::run`.
//!
//! Those other lanes are its *guests*. They read its outputs, borrow its keys and have its hooks run
//! at their first failure, and it cleans up only after them. A host may be a guest in turn.

use std::error::Error;
use std::fmt;
use std::panic::Location;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::SetOnce;

use super::scope::Attempt;
use crate::error::{Class, StepError};
use crate::guard::lock;
use crate::report::Nanos;
use crate::report::{Failure, Snapshot, StopCause};
use crate::runtime::{Latch, RunState, StopLevel};
use crate::shape::Outline;

/// What passes between a host and its guests.
pub(crate) struct HostState {
    /// The attempt that started the guests. A setup has none.
    attempt: Option<Attempt>,
    has_plan_hooks: bool,
    has_attempts_left: bool,
    /// When its step must have ended, if a time limit that the user set covers the guests.
    deadline: Option<Nanos>,
    has_failed_guest: AtomicBool,
    has_failed_cleanup: AtomicBool,
    has_withholding_guest: AtomicBool,
    has_missed_step: AtomicBool,
    has_stopped_guest: AtomicBool,
    has_listing_made_something: AtomicBool,
    were_hooks_asked: AtomicBool,
    /// The latest snapshot that its guests wait for.
    snapshot: Mutex<Option<Arc<HostSnapshot>>>,
    /// The position in its own report of the snapshot that it took for a guest.
    entry: OnceLock<u32>,
}

/// Set when a host's hooks have ended, with what they took if that is to be passed on.
pub(crate) type HostSnapshot = SetOnce<Option<Snapshot>>;

/// Lets the guests go on when it is dropped, so that nothing can leave them waiting.
pub(crate) struct GuestsWaiting(Arc<HostSnapshot>);

impl GuestsWaiting {
    pub(crate) fn release(self, taken: Option<Snapshot>) {
        let _ = self.0.set(taken);
    }
}

impl Drop for GuestsWaiting {
    fn drop(&mut self) {
        let _ = self.0.set(None);
    }
}

impl HostState {
    pub(crate) fn new(
        attempt: Option<Attempt>,
        has_plan_hooks: bool,
        has_attempts_left: bool,
        deadline: Option<Nanos>,
    ) -> Arc<Self> {
        let [has_failed_guest, has_failed_cleanup, has_withholding_guest, were_hooks_asked] =
            Default::default();
        Arc::new(Self {
            attempt,
            has_plan_hooks,
            has_attempts_left,
            deadline,
            has_failed_guest,
            has_failed_cleanup,
            has_withholding_guest,
            has_missed_step: false.into(),
            has_stopped_guest: false.into(),
            has_listing_made_something: false.into(),
            were_hooks_asked,
            snapshot: Mutex::default(),
            entry: OnceLock::new(),
        })
    }

    pub(crate) fn attempt(&self) -> Option<Attempt> {
        self.attempt
    }

    /// Whether its step or lane had attempts left when its guests started.
    pub(crate) fn has_attempts_left(&self) -> bool {
        self.has_attempts_left
    }

    pub(crate) fn is_limited(&self) -> bool {
        self.deadline.is_some()
    }

    pub(crate) fn deadline(&self) -> Nanos {
        self.deadline.unwrap_or(Nanos::NEVER)
    }

    pub(crate) fn note_failed_guest(&self) {
        self.has_failed_guest.store(true, SeqCst);
    }

    pub(crate) fn has_failed_guest(&self) -> bool {
        self.has_failed_guest.load(SeqCst)
    }

    pub(crate) fn note_failed_cleanup(&self) {
        self.has_failed_cleanup.store(true, SeqCst);
    }

    /// Whether a cleanup failed in a guest, at any depth.
    pub(crate) fn has_failed_cleanup(&self) -> bool {
        self.has_failed_cleanup.load(SeqCst)
    }

    pub(crate) fn note_withholding_guest(&self) {
        self.has_withholding_guest.store(true, SeqCst);
    }

    /// Whether a guest, at any depth, has left something in place.
    pub(crate) fn has_withholding_guest(&self) -> bool {
        self.has_withholding_guest.load(SeqCst)
    }

    pub(crate) fn note_stopped_guest(&self) {
        self.has_stopped_guest.store(true, SeqCst);
    }

    /// Whether a guest has stopped at the step that it was to run until.
    pub(crate) fn has_stopped_guest(&self) -> bool {
        self.has_stopped_guest.load(SeqCst)
    }

    pub(crate) fn note_made_by_listing(&self) {
        self.has_listing_made_something.store(true, SeqCst);
    }

    /// Whether the guests may build on what no step has made, and so no resume can restore.
    pub(crate) fn has_listing_made_something(&self) -> bool {
        self.has_listing_made_something.load(SeqCst)
    }

    pub(crate) fn note_missed_step(&self) {
        self.has_missed_step.store(true, SeqCst);
    }

    /// Whether some step of a guest did not pass here, and so may not have read the host's outputs.
    pub(crate) fn has_missed_step(&self) -> bool {
        self.has_missed_step.load(SeqCst)
    }

    pub(crate) fn has_plan_hooks(&self) -> bool {
        self.has_plan_hooks
    }

    pub(crate) fn were_hooks_asked(&self) -> bool {
        self.were_hooks_asked.load(SeqCst)
    }

    /// Begins the one snapshot that it takes for its guests, unless that has been done.
    pub(crate) fn ask_for_hooks(&self) -> Option<(Arc<HostSnapshot>, GuestsWaiting)> {
        // Under the lock, so that whoever comes second finds the snapshot to wait for.
        let mut current = lock(&self.snapshot);
        (!self.were_hooks_asked.swap(true, SeqCst)).then(|| {
            let snapshot = current.insert(Arc::default());
            (snapshot.clone(), GuestsWaiting(snapshot.clone()))
        })
    }

    /// Has the guests wait for the snapshot of a failure of its own.
    pub(crate) fn hold_guests(&self) -> GuestsWaiting {
        GuestsWaiting(lock(&self.snapshot).insert(Arc::default()).clone())
    }

    pub(crate) fn snapshot_under_way(&self) -> Option<Arc<HostSnapshot>> {
        lock(&self.snapshot).clone().filter(|snapshot| !snapshot.initialized())
    }

    pub(crate) fn set_entry(&self, entry: u32) {
        let _ = self.entry.set(entry);
    }

    pub(crate) fn entry(&self) -> Option<u32> {
        self.entry.get().copied()
    }
}

pub(crate) struct ChildCall {
    run: Arc<RunState>,
    /// Opens when the future is first polled, or when the call is stopped before that.
    begun: Latch,
    /// Whether any of its lanes passed or met a known failure, once they have ended. Unset if it had none.
    has_tested: OnceLock<bool>,
    /// If its setup has skipped, the plans of all its rows, and of the lanes that it was to list.
    skipped_plans: OnceLock<Vec<Arc<Outline>>>,
    line: &'static Location<'static>,
}

impl ChildCall {
    pub(crate) fn new(run: Arc<RunState>, line: &'static Location<'static>) -> Arc<Self> {
        let (has_tested, skipped_plans) = Default::default();
        Arc::new(Self { run, begun: Latch::default(), has_tested, skipped_plans, line })
    }

    pub(crate) fn run(&self) -> &Arc<RunState> {
        &self.run
    }

    pub(crate) fn begun(&self) -> &Latch {
        &self.begun
    }

    pub(crate) fn has_tested(&self) -> &OnceLock<bool> {
        &self.has_tested
    }

    pub(crate) fn skipped_plans(&self) -> &OnceLock<Vec<Arc<Outline>>> {
        &self.skipped_plans
    }

    /// The error if its setup may have skipped a child that had failed. Another call of the attempt can still run
    /// that child, so this is for when all have ended.
    pub(crate) fn hidden_failure(&self) -> Option<ChildError> {
        let mut plans = self.skipped_plans.get()?.iter();
        let (plan, by) = plans.find_map(|it| Some((&it.plan, self.run.open_failure_among(it)?)))?;
        let message = format!(
            "{by} of a child lane of '{plan}' failed in an earlier try, and a skip does not answer that: \
            have its setup let it run, under the same name"
        );
        Some(ChildError { message, first: None, has_failed: true, line: self.line })
    }

    /// Has each running child take a snapshot, for a failure outside them.
    pub(crate) fn request_snapshots(&self, cause: Failure) {
        self.run.request_snapshots(cause, None).carry_out();
    }

    pub(crate) fn stop(&self, level: StopLevel, cause: StopCause) {
        self.run.stop(level, cause);
        if level > StopLevel::Drain {
            self.begun.open();
        }
    }
}

/// Why a run of child lanes did not pass. Its source is the error of the first child that failed.
#[derive(Clone, Debug)]
pub(crate) struct ChildError {
    pub(crate) message: String,
    pub(crate) first: Option<Failure>,
    /// Whether a child or the run itself failed. If not, the run was only cut short.
    pub(crate) has_failed: bool,
    pub(crate) line: &'static Location<'static>,
}

impl ChildError {
    pub(crate) fn into_step_error(self) -> StepError {
        let class = Class { line: Some(self.line.into()), ..Class::default() };
        StepError::new(self, class)
    }
}

impl fmt::Display for ChildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl Error for ChildError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.first.as_ref()?.facts.original()?.chain().next()
    }
}
