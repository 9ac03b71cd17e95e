//! What one lane's failure means for the others.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::board::Board;
use super::sentries::Sentries;
use crate::cx::Env;
use crate::error::StepError;
use crate::guard::lock;
use crate::report::{Actor, EventKind, Failure, Nanos, Role, StopCause};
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
    pub(crate) span: Option<tracing::Span>,
    pub(crate) board: Board,
    pub(super) sentries: Sentries,
    /// The freeze for a monitor's failure, until that comes. The lanes' snapshots are that
    /// failure's evidence, so each running lane holds a share.
    alarm_freeze: Option<Mutex<Option<Arc<Freeze>>>>,
    counts: Counts,
}

// Aligned so that failing lanes, which write these, do not slow the others' reads of the rest.
#[derive(Default)]
#[repr(align(128))]
struct Counts {
    failures: AtomicU64,
    failed_lanes: AtomicUsize,
    /// Snapshots asked for at final failures, at retried ones and by the run.
    snapshots: [AtomicUsize; 3],
}

/// What a lane must do for the run once its snapshot is taken.
#[derive(Default)]
pub(super) struct Duty {
    cancel: bool,
    freeze: Option<Arc<Freeze>>,
}

/// A share in the run's freeze. If this is the one that froze the run, its last holder thaws it.
pub(super) struct Freeze {
    env: Arc<Env>,
    engaged: AtomicBool,
}

impl Freeze {
    fn new(env: &Arc<Env>) -> Arc<Self> {
        Arc::new(Self { env: env.clone(), engaged: AtomicBool::new(false) })
    }

    fn engage(&self) {
        self.engaged.store(self.env.control.freeze(self.env.clock.now()), Relaxed);
    }
}

impl Drop for Freeze {
    fn drop(&mut self) {
        if *self.engaged.get_mut() {
            self.env.control.thaw(self.env.clock.now());
        }
    }
}

impl Shared {
    pub(crate) fn new(
        env: Arc<Env>,
        name: Arc<str>,
        seed: u64,
        rules: Rules,
        span: Option<tracing::Span>,
    ) -> Self {
        let (board, counts) = Default::default();
        let alarm_freeze = (rules.freeze_on_failure && env.monitors > 0)
            .then(|| Mutex::new(Some(Freeze::new(&env))));
        Self {
            sentries: Sentries::new(env.clone()),
            env,
            name,
            seed,
            rules,
            span,
            board,
            alarm_freeze,
            counts,
        }
    }

    pub(crate) fn stop(&self, level: Level, cause: StopCause) {
        if self.env.control.stop(level, cause) {
            self.announce(cause);
        }
    }

    /// The run's next failure, as yet of no lane.
    pub(super) fn new_failure(&self, by: Actor, error: StepError, now: Nanos) -> Failure {
        let mut failure =
            Failure::new(self.without_stray_line(error), by, now, self.env.limits.message_bytes);
        failure.facts_mut().sequence = self.counts.failures.fetch_add(1, Relaxed);
        failure
    }

    /// Takes the line from a panic if this run opted out of the hook, which another may have installed.
    pub(crate) fn without_stray_line(&self, mut error: StepError) -> StepError {
        if self.rules.without_panic_hook && error.class().panic {
            error.class_mut().line = None;
        }
        error
    }

    /// Uses up one snapshot of the allowance, if there is one left.
    pub(super) fn allow_snapshot(&self, role: Role) -> bool {
        let allowance = match role {
            Role::Primary | Role::Secondary => 0,
            Role::Retried => 1,
            Role::Witnessed | Role::Hook => 2,
        };
        let taken = &self.counts.snapshots[allowance];
        self.rules.max_snapshots.is_none_or(|max| taken.fetch_add(1, Relaxed) < max)
    }

    /// Counts a lane at its first final failure.
    pub(super) fn lane_failed(&self) -> Duty {
        let control = &self.env.control;
        let freeze = self
            .rules
            .freeze_on_failure
            .then(|| Freeze::new(&self.env))
            .inspect(|freeze| freeze.engage());
        let failed = self.counts.failed_lanes.fetch_add(1, Relaxed) + 1;
        // The run's timeout stops every lane by itself, each with a failure and a snapshot.
        let reached = |&(max, _): &(usize, Stop)| {
            failed == max && control.stop_cause() != Some(StopCause::Timeout)
        };
        let then = self.rules.max_failures.filter(reached).map(|(_, then)| then);
        if then.is_some() {
            self.stop(Level::Drain, StopCause::MaxFailures);
        }
        Duty { freeze, cancel: then == Some(Stop::Cancel) }
    }

    /// A new lane's share in the freeze for an alarm. It must have read its signals first, so
    /// that it cannot miss the alarm at which it lets go.
    pub(super) fn alarm_share(&self) -> Option<Arc<Freeze>> {
        lock(self.alarm_freeze.as_ref()?).clone()
    }

    pub(super) fn monitor_failed(&self, failure: Failure, cancel: bool) -> Duty {
        let freeze = self
            .alarm_freeze
            .as_ref()
            .and_then(|freeze| lock(freeze).take())
            .inspect(|freeze| freeze.engage());
        if self.env.control.alarm(failure, cancel) {
            self.announce(StopCause::Monitor);
        }
        Duty { freeze, cancel: false }
    }

    pub(super) fn discharge(&self, duty: Duty) {
        // Cancel first, or lanes would start steps between the thaw and their cancellation.
        if duty.cancel {
            self.stop(Level::Cancel, StopCause::MaxFailures);
        }
        drop(duty.freeze);
    }

    fn announce(&self, cause: StopCause) {
        self.env.sinks.announce(self.env.clock.now(), EventKind::Stopping(cause));
    }
}
