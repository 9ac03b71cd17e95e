//! Telling when lanes that block their threads past their limits are all that keeps a process alive.
//!
//! Only a process that somebody else can end asks for this. While a lane is overdue, the watchdog
//! wakes all the others now and then, and each says whether it still has work of its own. One that
//! waits for other lanes does not, and one that no thread is free to poll cannot.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::named_lane;
use super::slot::{ROUND, Sighting};
use crate::report::Nanos;

/// How long past its limit and grace a lane may block. If it returns by then, its hooks and cleanups run.
pub(crate) const MARGIN: Duration = Duration::from_secs(5);
/// How many rounds past its grace a step may block once the process is cancelled. It is long, since
/// ending the process loses every plain cleanup.
const AFTER_CANCEL: u32 = 300;
/// The other lanes are asked at every so many rounds.
const ASKING: u32 = 5;
/// So many rounds without a sign of work mean that none will come.
const SILENCE: u32 = 20;

/// Code that blocks its thread past its limit.
#[derive(Debug)]
#[cfg_attr(
    not(all(unix, feature = "harness")),
    allow(dead_code, reason = "only the harness listens")
)]
pub(crate) struct Overdue {
    /// Such as `step 'drain' of nodes/node-1`.
    pub(crate) who: String,
    /// When its limit and grace passed, by the clock of its run.
    pub(crate) since: Option<Nanos>,
}

type StuckListener = Box<dyn Fn(Vec<Overdue>) + Send + Sync>;

static LISTENER: OnceLock<StuckListener> = OnceLock::new();
static IS_CANCELLED: AtomicBool = AtomicBool::new(false);
static IS_ASKING: AtomicBool = AtomicBool::new(false);
static HAS_WORKED: AtomicBool = AtomicBool::new(false);

/// Has `listener` told when nothing can go on but what is overdue, the earliest first.
#[cfg(all(unix, feature = "harness"))]
pub(crate) fn when_stuck(listener: impl Fn(Vec<Overdue>) + Send + Sync + 'static) {
    let _ = LISTENER.set(Box::new(listener));
}

/// Notes that the process has been told to stop, so that no step has long left.
#[cfg(all(unix, feature = "harness"))]
pub(crate) fn note_cancelled() {
    IS_CANCELLED.store(true, Relaxed);
}

/// Whether lanes should tell their thread's slot how long each poll may take.
#[inline]
pub(crate) fn heeds_limits() -> bool {
    LISTENER.get().is_some()
}

/// Notes that a lane can go on by itself, if `has_work` says so and that matters just now.
#[inline]
pub(crate) fn note_work(has_work: impl FnOnce() -> bool) {
    if IS_ASKING.load(Relaxed) && has_work() {
        HAS_WORKED.store(true, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct Standstill {
    /// For how many rounds something has been overdue while nothing else has worked.
    silent: u32,
    /// How many have passed since the process was cancelled.
    cancelled: u32,
}

impl Standstill {
    /// `polls` are those under way, each with the rounds that it has lasted.
    pub(super) fn round(&mut self, polls: &[(Sighting, u32)]) {
        let Some(listener) = LISTENER.get() else { return };
        self.cancelled = self.cancelled.saturating_add(IS_CANCELLED.load(Relaxed).into());
        let cancelled = self.cancelled;
        let lateness = |&(sighting, rounds): &(Sighting, u32)| {
            let past_grace =
                rounds.min(cancelled).checked_sub(sighting.grace.saturating_add(AFTER_CANCEL));
            let late = ROUND * rounds.checked_sub(sighting.allowed).max(past_grace)?;
            (late >= MARGIN).then_some((late, sighting))
        };
        let mut overdue: Vec<_> = polls.iter().filter_map(lateness).collect();
        let was_asking = IS_ASKING.swap(!overdue.is_empty(), Relaxed);
        // A lane that blocks within its limit cannot answer, and may yet return.
        let may_return = polls.iter().any(|poll| poll.1 > 0 && lateness(poll).is_none());
        let has_worked = HAS_WORKED.swap(false, Relaxed) || may_return;
        self.silent = if overdue.is_empty() || has_worked { 0 } else { self.silent + 1 };
        if !overdue.is_empty() && (!was_asking || self.silent % ASKING == ASKING - 1) {
            named_lane::wake_all();
        }
        if self.silent == SILENCE {
            overdue.sort_by_key(|(late, _)| std::cmp::Reverse(*late));
            let describe = |(late, sighting): (Duration, Sighting)| {
                let (who, now) = named_lane::describe(sighting).unzip();
                let since = now.map(|now| now.duration().saturating_sub(late).into());
                Overdue { who: who.unwrap_or_else(|| "a lane of an inner run".to_owned()), since }
            };
            listener(overdue.into_iter().map(describe).collect());
        }
    }
}
