//! All that the lanes of one run share, and what one lane's failure means for the others.

use std::fmt::Display;
use std::panic::Location;
use std::sync::{Arc, Mutex};

use super::clock::Clock;
use super::control::Control;
use super::counts::FailureCounts;
use super::finished::FinishedRows;
use super::freeze::Freeze;
use super::locks::KeyTable;
use super::rules::{Rules, Stop};
use super::signals::StopLevel;
use super::warnings::{Warning, Warnings};
use crate::error::StepError;
use crate::guard::lock;
use crate::limits::Limits;
use crate::output::Sinks;
use crate::redact::Secrets;
use crate::report::{Actor, EventKind, Failure, Nanos, Role, StopCause};

/// What a [`RunState`] is made from.
pub(crate) struct RunConfig {
    pub(crate) name: Arc<str>,
    pub(crate) seed: u64,
    pub(crate) clock: Clock,
    pub(crate) limits: Limits,
    pub(crate) rules: Rules,
    pub(crate) sinks: Sinks,
    pub(crate) secrets: Secrets,
    pub(crate) has_monitors: bool,
}

// Aligned so that the fields, which every step reads, do not share a cache line with the `Arc`'s count.
#[repr(align(128))]
pub(crate) struct RunState {
    config: RunConfig,
    control: Arc<Control>,
    keys: Arc<KeyTable>,
    warnings: Warnings,
    finished: FinishedRows,
    counts: FailureCounts,
    /// The freeze for a monitor's failure, until that comes. The lanes' snapshots are that
    /// failure's evidence, so each running lane holds a share.
    monitor_freeze: Option<Mutex<Option<Arc<Freeze>>>>,
}

/// What a failed lane has yet to do to the run, once its snapshot is taken.
pub(crate) struct AfterSnapshot {
    cancel: bool,
    freeze: Option<Arc<Freeze>>,
}

impl RunState {
    pub(crate) fn new(config: RunConfig) -> Arc<Self> {
        let control = Arc::new(Control::new(config.clock));
        let monitor_freeze = (config.rules.freeze_on_failure && config.has_monitors)
            .then(|| Mutex::new(Some(Freeze::new(&control))));
        let (keys, warnings, finished, counts) = Default::default();
        Arc::new(Self { config, control, keys, warnings, finished, counts, monitor_freeze })
    }

    pub(crate) fn name(&self) -> &Arc<str> {
        &self.config.name
    }

    pub(crate) fn seed(&self) -> u64 {
        self.config.seed
    }

    #[inline]
    pub(crate) fn clock(&self) -> Clock {
        self.config.clock
    }

    #[inline]
    pub(crate) fn now(&self) -> Nanos {
        self.config.clock.now()
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.config.limits
    }

    #[inline]
    pub(crate) fn rules(&self) -> &Rules {
        &self.config.rules
    }

    #[inline]
    pub(crate) fn sinks(&self) -> &Sinks {
        &self.config.sinks
    }

    #[inline]
    pub(crate) fn secrets(&self) -> &Secrets {
        &self.config.secrets
    }

    /// A note, a log line or what a probe saw, as the report may hold it: masked, and then cut.
    pub(crate) fn note_text(&self, text: &dyn Display) -> String {
        self.secrets().bounded(text, self.limits().note_bytes)
    }

    #[inline]
    pub(crate) fn control(&self) -> &Control {
        &self.control
    }

    pub(crate) fn keys(&self) -> &Arc<KeyTable> {
        &self.keys
    }

    pub(crate) fn finished(&self) -> &FinishedRows {
        &self.finished
    }

    /// Adds a warning to the report, and at once to the journal, in case the run is killed.
    pub(crate) fn warn(
        &self,
        subject: &str,
        problem: &'static str,
        at: &'static Location<'static>,
    ) {
        let first = self.warnings.add(Warning { problem, at }, &self.secrets().mask(subject));
        if let (Some(text), Some(journal)) = (first, &self.sinks().journal) {
            journal.warn(self.now(), text);
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.warnings.texts()
    }

    pub(crate) fn stop(&self, level: StopLevel, cause: StopCause) {
        if self.control.stop(level, cause) {
            self.announce(cause);
        }
    }

    /// The run's next failure, as yet of no lane.
    pub(crate) fn new_failure(&self, by: Actor, error: StepError, now: Nanos) -> Failure {
        let (error, cap) = (self.without_stray_line(error), self.limits().message_bytes);
        let mut failure = Failure::new(error, by, now, cap, self.secrets());
        failure.facts_mut().sequence = self.counts.failure();
        failure
    }

    /// Takes the line from a panic if this run opted out of the hook, which another may have installed.
    pub(crate) fn without_stray_line(&self, mut error: StepError) -> StepError {
        if self.rules().without_panic_hook && error.class().panic {
            error.class_mut().line = None;
        }
        error
    }

    /// Uses up one snapshot of the allowance, if there is one left.
    pub(crate) fn allow_snapshot(&self, role: Role) -> bool {
        self.rules().max_snapshots.is_none_or(|max| self.counts.snapshot(role) <= max)
    }

    /// Counts a lane at its first final failure.
    pub(crate) fn lane_failed(&self) -> AfterSnapshot {
        let freeze = self.rules().freeze_on_failure.then(|| Freeze::new(&self.control));
        freeze.iter().for_each(|freeze| freeze.engage());
        let failed = self.counts.failed_lane();
        // The run's timeout stops every lane by itself, each with a failure and a snapshot.
        let reached = |&(max, _): &(usize, Stop)| {
            failed == max && self.control.stop_cause() != Some(StopCause::Timeout)
        };
        let then = self.rules().max_failures.filter(reached).map(|(_, then)| then);
        if then.is_some() {
            self.stop(StopLevel::Drain, StopCause::MaxFailures);
        }
        AfterSnapshot { freeze, cancel: then == Some(Stop::Cancel) }
    }

    /// A new lane's share in the freeze for a monitor's failure. The lane must have read its
    /// signals first, so that it cannot miss the request at which it lets go.
    pub(crate) fn monitor_freeze(&self) -> Option<Arc<Freeze>> {
        lock(self.monitor_freeze.as_ref()?).clone()
    }

    /// Has the running lanes take a snapshot, and with `cancel` stop after it.
    pub(crate) fn monitor_failed(&self, failure: Failure, cancel: bool) -> AfterSnapshot {
        let freeze = self.monitor_freeze.as_ref().and_then(|freeze| lock(freeze).take());
        freeze.iter().for_each(|freeze| freeze.engage());
        if self.control.request_snapshots(failure, cancel.then_some(StopCause::Monitor)) {
            self.announce(StopCause::Monitor);
        }
        AfterSnapshot { freeze, cancel: false }
    }

    pub(crate) fn snapshot_taken(&self, after: AfterSnapshot) {
        // Cancel first, or lanes would start steps between the thaw and their cancellation.
        if after.cancel {
            self.stop(StopLevel::Cancel, StopCause::MaxFailures);
        }
        drop(after.freeze);
    }

    fn announce(&self, cause: StopCause) {
        self.sinks().announce(self.now(), EventKind::Stopping(cause));
    }
}
