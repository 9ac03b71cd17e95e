//! What every kind of wait does: probe, pause, and give up at a deadline or a cancellation.

use std::panic::Location;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::{Either, select};

use super::changes::Changes;
use super::probe::probe;
use super::progress::WaitProgress;
use crate::backoff::{Backoff, MIN_GAP, in_proportion};
use crate::cx::{Awaiting, Check, RawCx, track_error};
use crate::error::{Class, StepError, StepResult, WaitError, Wording};
use crate::guard::{catch, lock, long_text};
use crate::report::{ActivityKind, Nanos, Status};
use crate::text::Time;
use crate::watchdog::suspension_since;

const DOUBLING: Backoff =
    Backoff { first: Duration::from_millis(100), cap: Duration::from_secs(2) };

/// What the user chose for a wait.
pub(super) struct WaitOptions<'a> {
    pub(super) cx: &'a RawCx,
    pub(super) declared: &'static Location<'static>,
    pub(super) every: Option<Duration>,
    pub(super) probe_timeout: Option<Duration>,
    pub(super) changes: Changes<'a>,
}

pub(super) struct Poller<'a> {
    options: WaitOptions<'a>,
    progress: Arc<WaitProgress>,
    awaiting: Awaiting<'a>,
    check: Check,
    /// How many pauses there have been since the delay last started afresh.
    pauses: u32,
    /// The error of the latest probe, if it failed.
    last: Option<StepError>,
    /// How long the latest probe took.
    probe_length: Duration,
    /// Whether the next probe may be moved so that it ends with the wait.
    looks_last: bool,
    /// Whether its pauses are in proportion to the time waited, and do not double.
    pub(super) is_eager: bool,
}

impl<'a> Poller<'a> {
    pub(super) fn new(options: WaitOptions<'a>, doing: String, limit: Option<Duration>) -> Self {
        let (cx, start) = (options.cx, options.cx.run().now());
        let progress = Arc::new(WaitProgress {
            doing,
            start,
            deadline: limit.map_or(Nanos::NEVER, |limit| start + limit),
            declared: options.declared,
            probes: Mutex::default(),
        });
        let awaiting = Awaiting::begin(cx, ActivityKind::Wait, progress.clone(), &progress.doing);
        // `consistently` has no limit, and has passed as far as it has got.
        let check = limit.map(|_| Check::begin(cx, options.declared)).unwrap_or_default();

        Self {
            options,
            progress,
            awaiting,
            check,
            pauses: 0,
            last: None,
            probe_length: Duration::ZERO,
            looks_last: true,
            is_eager: false,
        }
    }

    pub(super) fn now(&self) -> Nanos {
        self.options.cx.run().now()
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
        let is_last = self.tally().0 > 1 && now >= self.last_look();
        let deadline =
            if is_last { self.deadline().max(now + self.overrun()) } else { self.deadline() };
        let result = self.limited(deadline, called).await?;
        lock(&self.progress.probes).in_flight = None;
        self.probe_length = self.now().since(now);
        Ok(result)
    }

    /// Runs user code under a probe's limits, without counting it as one. It is not called once the
    /// time is up, since no probe could follow it.
    pub(super) async fn act<O, Fut: Future<Output = StepResult<O>>>(
        &mut self,
        call: impl FnOnce() -> Fut,
    ) -> Result<StepResult<O>, WaitError> {
        if self.now() >= self.deadline() && self.progress.deadline > self.progress.start {
            return Err(self.timed_out());
        }
        self.limited(self.deadline(), catch(call)).await
    }

    async fn limited<O>(
        &mut self,
        deadline: Nanos,
        called: StepResult<impl Future<Output = StepResult<O>>>,
    ) -> Result<StepResult<O>, WaitError> {
        let work = probe(self.options.cx, self.options.probe_timeout, called);
        let start = self.now();
        let result = self.race(deadline, false, work).await?.expect("only a pause is interrupted");
        let deadline = self.options.cx.run().without_pauses(start, deadline, self.now());
        // It blocked the thread past the limit. A limit of zero still allows its one probe.
        if result.is_ok() && self.now() > deadline && deadline > self.progress.start {
            return Err(self.timed_out());
        }
        Ok(result)
    }

    /// When a probe must start in order to end with the wait.
    fn last_look(&self) -> Nanos {
        match self.deadline() {
            Nanos::NEVER => Nanos::NEVER,
            deadline => deadline.duration().saturating_sub(self.probe_length).into(),
        }
    }

    /// How long the last probe may take. One that succeeds may be slower than those that failed.
    fn overrun(&self) -> Duration {
        let tenth = self.progress.deadline.since(self.progress.start) / 10;
        self.probe_length.saturating_mul(2).max(tenth)
    }

    /// Keeps probes at their usual pace to the end, for when their spacing is part of the check.
    pub(super) fn keep_pace(&mut self) {
        self.looks_last = false;
    }

    /// Waits until the next probe is due, and no later than `latest` if it can help it.
    pub(super) async fn pause(&mut self, latest: Nanos) -> Result<(), WaitError> {
        let (clock, now) = (self.options.cx.run().clock(), self.now());
        if now >= self.deadline() {
            return Err(self.timed_out());
        }
        self.pauses = self.pauses.saturating_add(1);
        let asked = self.last.as_ref().and_then(|error| error.class().delay);
        let usual = match self.options.every {
            Some(interval) => interval.max(MIN_GAP),
            None if self.is_eager => in_proportion(now.since(self.progress.start)),
            None => DOUBLING.after(self.pauses),
        };
        let mut due = (now + asked.unwrap_or(usual)).min(latest);
        // With no time for both this probe and a last one, this is the last. It is never sooner
        // than the target asked.
        if self.looks_last && due + self.probe_length >= self.last_look() {
            due = if asked.is_some() { due.max(self.last_look()) } else { self.last_look() };
        }
        let (earliest, limit) =
            (now + MIN_GAP, if due <= self.deadline() { Nanos::NEVER } else { self.deadline() });
        // Twice, so that a change cuts the delay short but not the least gap.
        self.race(limit, true, clock.until(due)).await?;
        if self.now() < earliest {
            self.race(Nanos::NEVER, false, clock.until(earliest)).await?;
        }
        let is_too_late = limit != Nanos::NEVER && self.now() >= self.deadline();
        if is_too_late { Err(self.timed_out()) } else { Ok(()) }
    }

    fn deadline(&self) -> Nanos {
        self.options.cx.run().without_pauses(
            self.progress.start,
            self.progress.deadline,
            self.now(),
        )
    }

    /// Starts the delay from its shortest again.
    pub(super) fn hurry(&mut self) {
        self.pauses = 0;
    }

    /// Takes a probe's error as "not yet".
    pub(super) fn not_yet(&mut self, error: StepError) {
        let run = self.options.cx.run();
        self.saw(long_text(&error, run.limits().note_bytes, run.secrets()));
        error.untrack();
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

    pub(super) fn finish<O>(self, mut outcome: Result<O, WaitError>) -> Result<O, WaitError> {
        if outcome.is_ok() && lock(&self.progress.probes).last_saw.is_some() {
            self.awaiting.saw(&self.progress.doing);
        }
        if let Err(error) = &mut outcome {
            track_error(self.options.cx, self.options.declared, &self.check, error.inner_mut());
        }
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
        deadline: Nanos,
        interrupt: bool,
        work: impl Future<Output = O>,
    ) -> Result<Option<O>, WaitError> {
        let cx = self.options.cx;
        let why_stopped = {
            let work = pin!(self.options.changes.during(interrupt, work));
            let limit = pin!(cx.run().until_limit(cx.run().now(), deadline));
            let overdue = pin!(self.check.overdue());
            match cx.unless_cancelled(select(work, select(limit, overdue))).await {
                Some(Either::Left((output, _))) => return Ok(output),
                Some(Either::Right((Either::Left(_), _))) => None,
                Some(Either::Right(_)) => Some(Check::OVERDUE.to_owned()),
                None => Some(cx.cancellation_hint()),
            }
        };
        Err(match why_stopped {
            Some(why) => self.stopped(&why),
            None => self.timed_out(),
        })
    }

    fn stopped(&mut self, why: &str) -> WaitError {
        let message = format!("stopped {}: {why}", self.progress.doing);
        let class =
            Class { fatal: true, line: Some(self.options.declared.into()), ..Class::default() };
        WaitError::new(StepError::caused(message, self.last.take(), class))
    }

    fn timed_out(&mut self) -> WaitError {
        let limit = Time(self.progress.deadline.since(self.progress.start));
        let message = Wording::from(format!("timed out after {limit} {}", self.progress.doing));
        let suspension = suspension_since(self.options.cx.run().clock(), self.progress.start);
        let message = message.then(self.progress.findings(self.now())).then(suspension);
        WaitError::new(StepError::timeout(message, self.last.take(), self.options.declared))
    }
}
