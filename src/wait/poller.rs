//! What every kind of wait does: probe, pause, and give up at a deadline or a cancellation.

use std::panic::Location;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{Either, select};

use super::changes::Changes;
use super::probe::{probe, seen};
use super::progress::Progress;
use crate::backoff::{Backoff, MIN_GAP};
use crate::cx::{Awaiting, RawCx};
use crate::error::{Class, StepError, StepResult, WaitError};
use crate::guard::lock;
use crate::report::{ActivityKind, Nanos, Status};
use crate::text::Time;

/// What the user chose for a wait.
pub(super) struct Options<'a> {
    pub(super) cx: &'a RawCx,
    pub(super) declared: &'static Location<'static>,
    pub(super) backoff: Backoff,
    pub(super) probe_timeout: Option<Duration>,
    pub(super) changes: Changes<'a>,
}

pub(super) struct Poller<'a> {
    options: Options<'a>,
    progress: Arc<Progress>,
    awaiting: Awaiting<'a>,
    deadline: Nanos,
    /// How many pauses there have been since the delay last started afresh.
    pauses: u32,
    /// The error of the latest probe, if it failed.
    last: Option<StepError>,
}

impl<'a> Poller<'a> {
    pub(super) fn new(options: Options<'a>, doing: String, limit: Option<Duration>) -> Self {
        let (cx, start) = (options.cx, options.cx.core.env.clock.now());
        let progress = Arc::new(Progress {
            doing,
            start,
            declared: options.declared,
            probes: Mutex::default(),
        });
        let awaiting = cx.awaiting(ActivityKind::Wait, progress.clone(), &progress.doing);
        let deadline = limit.map_or(Nanos::NEVER, |limit| start + limit);
        Self { options, progress, awaiting, deadline, pauses: 0, last: None }
    }

    pub(super) fn now(&self) -> Nanos {
        self.options.cx.core.env.clock.now()
    }

    /// Runs a probe. The outer error ends the wait; the inner one is the probe's.
    pub(super) async fn probe<O>(
        &mut self,
        called: StepResult<impl Future<Output = StepResult<O>>>,
    ) -> Result<StepResult<O>, WaitError> {
        let now = self.now();
        {
            let mut probes = lock(&self.progress.probes);
            probes.started += 1;
            probes.in_flight = Some(now);
        }
        self.options.changes.seen = false;
        let result = self.act(called).await?;
        lock(&self.progress.probes).in_flight = None;
        Ok(result)
    }

    /// Runs user code under a probe's limits, without counting it as one.
    pub(super) async fn act<O>(
        &mut self,
        called: StepResult<impl Future<Output = StepResult<O>>>,
    ) -> Result<StepResult<O>, WaitError> {
        let work = probe(self.options.cx.core.env.clock, self.options.probe_timeout, called);
        let result = self.race(false, work).await?.expect("only a pause is interrupted");
        // It blocked the thread past the limit. A limit of zero still allows its one probe.
        if result.is_ok() && self.now() > self.deadline && self.deadline > self.progress.start {
            return Err(self.timed_out());
        }
        Ok(result)
    }

    /// Waits until the next probe is due, and no later than `latest` if it can help it.
    pub(super) async fn pause(&mut self, latest: Nanos) -> Result<(), WaitError> {
        let (clock, now) = (self.options.cx.core.env.clock, self.now());
        self.pauses = self.pauses.saturating_add(1);
        let asked = self.last.as_ref().and_then(|error| error.class().delay);
        let due = (now + asked.unwrap_or(self.options.backoff.after(self.pauses))).min(latest);
        let earliest = now + MIN_GAP;
        // Twice, so that a change cuts the delay short but not the least gap.
        self.race(true, clock.until(due)).await?;
        if self.now() < earliest {
            self.race(false, clock.until(earliest)).await?;
        }
        if self.now() >= self.deadline { Err(self.timed_out()) } else { Ok(()) }
    }

    /// Starts the delay from its shortest again.
    pub(super) fn hurry(&mut self) {
        self.pauses = 0;
    }

    /// Takes a probe's error as "not yet".
    pub(super) fn not_yet(&mut self, error: StepError) {
        let cap = self.options.cx.core.env.limits.note_bytes;
        self.saw(seen(&error, cap));
        self.last = Some(error);
    }

    pub(super) fn saw(&mut self, text: String) {
        self.last = None;
        let before = lock(&self.progress.probes).last_saw.replace(text.clone());
        if before.as_ref() != Some(&text) {
            self.awaiting.saw(&format!("{}; last saw: {text}", self.progress.doing));
        }
    }

    /// How many probes have started, and how long the wait has lasted.
    pub(super) fn tally(&self) -> (usize, Duration) {
        (lock(&self.progress.probes).started, self.now().since(self.progress.start))
    }

    pub(super) fn finish<O>(self, outcome: Result<O, WaitError>) -> Result<O, WaitError> {
        self.awaiting.end(match outcome {
            Ok(_) => Status::Passed,
            Err(_) if self.options.cx.is_cancelled() => Status::Cancelled,
            Err(_) => Status::Failed,
        });
        outcome
    }

    /// Runs `work` unless the deadline or a cancellation comes first. With `interrupt`, a change
    /// ends it and gives `None`.
    async fn race<O>(
        &mut self,
        interrupt: bool,
        work: impl Future<Output = O>,
    ) -> Result<Option<O>, WaitError> {
        let (cx, deadline) = (self.options.cx, self.deadline);
        let is_cancelled = {
            let work = pin!(self.options.changes.during(interrupt, work));
            let limit = pin!(cx.core.env.clock.until(deadline));
            match cx.unless_cancelled(select(work, limit)).await {
                Some(Either::Left((output, _))) => return Ok(output),
                Some(Either::Right(_)) => false,
                None => true,
            }
        };
        Err(if is_cancelled { self.cancelled() } else { self.timed_out() })
    }

    fn cancelled(&mut self) -> WaitError {
        let hint = self.options.cx.cancellation_hint();
        let message = format!("stopped {}: {hint}", self.progress.doing);
        self.error(message, Class { fatal: true, ..Class::default() })
    }

    fn timed_out(&mut self) -> WaitError {
        let (limit, findings) =
            (Time(self.deadline.since(self.progress.start)), self.progress.findings(self.now()));
        let message = format!("timed out after {limit} {}; {findings}", self.progress.doing);
        self.error(message, Class { timeout: true, ..Class::default() })
    }

    fn error(&mut self, message: String, class: Class) -> WaitError {
        let class = Class { line: Some(self.options.declared.into()), ..class };
        WaitError::new(StepError::caused(message, self.last.take(), class))
    }
}
