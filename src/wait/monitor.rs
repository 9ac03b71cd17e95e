//! Probing beside the steps, and keeping account of outages.

use std::panic::Location;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, Either, select};

use super::probe::{DEFAULT_LIMIT, is_decisive, probe};
use crate::backoff::MIN_GAP;
use crate::cx::{Background, Cx, Mail, RawCx, TaskControl};
use crate::error::{StepError, StepResult};
use crate::guard::{self, long_text};
use crate::report::{Nanos, Origin, Outage};
use crate::runtime::Latch;
use crate::text::Time;

/// How long a monitor that is due to end waits for an outage to be over.
const RECOVERY: Duration = Duration::from_secs(60);
/// The longest pause meanwhile, so that a slow monitor gets its chances too.
const RECOVERY_PAUSE: Duration = Duration::from_secs(10);

/// Watches for damage that no step is looking for: see [`Cx::monitor`] and
/// [`Run::monitor`](crate::Run::monitor).
///
/// An outage runs from the start of a failed probe to the start of the next good one. When the
/// outages add up to more than the budget, the monitor fails there and then. A probe's panic, skip
/// or fatal error fails it whatever the budget. Silence is an outage too: a probe that alone outlasts
/// the budget has spent it, whatever it would have answered.
///
/// A monitor never ends in an outage. If its last probe fails, it goes on probing until one
/// succeeds. When the budget is spent or a minute has passed, it fails as "never recovered".
///
/// ```
/// # use std::time::Duration;
/// # use laneway::Monitor;
/// # struct Cluster;
/// # impl Cluster { async fn put(&self) -> std::io::Result<()> { Ok(()) } }
/// # let mut plan = laneway::Plan::<Cluster>::builder("upgrade");
/// plan.step("watch writes", async |cx| {
///     let writes = Monitor::new("writes succeed")
///         .every(Duration::from_millis(100))
///         .outage_budget(Duration::from_secs(2));
///     cx.monitor(writes, async |cx| Ok(cx.target().put().await?));
///     Ok(())
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Monitor {
    pub(crate) name: String,
    every: Duration,
    probe_timeout: Duration,
    budget: Duration,
    keep_going: bool,
}

impl Monitor {
    /// A monitor that probes every second and allows no outage.
    pub fn new(name: impl Into<String>) -> Self {
        let every = Duration::from_secs(1);
        Self {
            name: name.into(),
            every,
            probe_timeout: DEFAULT_LIMIT,
            budget: Duration::ZERO,
            keep_going: false,
        }
    }

    /// Pauses this long between probes, and at least 1 ms. The default is 1 s.
    pub fn every(mut self, interval: Duration) -> Self {
        self.every = interval;
        self
    }

    /// Fails a probe that takes longer than this. The default is 10 s.
    pub fn probe_timeout(mut self, limit: Duration) -> Self {
        self.probe_timeout = limit;
        self
    }

    /// Allows outages up to this total. With the default of zero, any failed probe is a failure.
    pub fn outage_budget(mut self, total: Duration) -> Self {
        self.budget = total;
        self
    }

    /// Lets the steps finish after the monitor has failed. The snapshot is still taken at once,
    /// and the lane or run still fails.
    pub fn keep_going(mut self) -> Self {
        self.keep_going = true;
        self
    }
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// Starts a [`Monitor`], whose failure fails the lane.
    ///
    /// It probes beside the steps until it is stopped or they end; then it finishes the probe in
    /// flight and takes a last one, and more if that fails. It stops without that if the lane fails or this attempt is
    /// retried. The closure is cloned for each probe, so **a counter captured by value starts
    /// afresh every time**. The probe's context ends with the monitor, so a task that is to outlast it
    /// must wait on the step's.
    ///
    /// After a last probe that fails, it probes at least every 10 s, and fails as "never recovered"
    /// when its budget is spent or a minute has passed. Only that and its `probe_timeout` bound its
    /// end. If the budget runs out during a probe that is shorter than the budget, that probe
    /// decides.
    #[track_caller]
    pub fn monitor<F, Fut>(&self, monitor: Monitor, probe: F) -> Background
    where
        F: FnOnce(Cx<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        let (name, body) = (monitor.name.clone(), monitor.into_body(probe));
        Background::start(
            self.raw(),
            Origin::Monitor,
            name,
            Location::caller(),
            TaskControl::default(),
            body,
        )
    }
}

impl Monitor {
    /// What a lane runs in order to watch with `probe`.
    pub(crate) fn into_body<T, F, Fut>(
        self,
        probe: F,
    ) -> impl FnOnce(RawCx, Arc<TaskControl>) -> BoxFuture<'static, StepResult> + Send + 'static
    where
        F: FnOnce(Cx<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        move |cx, control| {
            let past = Duration::ZERO;
            let watch =
                Watch { monitor: self, cx, past, open: None, reported: false, is_ending: false };
            let call = move |raw| probe.clone()(Cx::new(raw));
            Box::pin(async move { watch.run(control.ending(), call).await })
        }
    }
}

struct Watch {
    monitor: Monitor,
    cx: RawCx,
    /// The sum of the outages that have ended.
    past: Duration,
    open: Option<OpenOutage>,
    /// Whether it has failed and keeps going.
    reported: bool,
    /// Whether its last probe has started.
    is_ending: bool,
}

/// The outage under way.
struct OpenOutage {
    start: Nanos,
    entry: Option<u32>,
    probes: u32,
    /// What its latest probe said.
    error: Option<StepError>,
}

impl Watch {
    async fn run<Fut: Future<Output = StepResult>>(
        mut self,
        stop: &Latch,
        call: impl Fn(RawCx) -> Fut,
    ) -> StepResult {
        while !stop.is_open() {
            let delay = self.probe(&call).await?;
            self.pause(delay, stop).await?;
        }
        let clock = self.cx.run().clock();
        let give_up = clock.until(clock.now() + RECOVERY);
        self.is_ending = true;
        let mut delay = self.probe(&call).await?;
        let recovery = async {
            let never = Latch::default();
            while self.open.is_some() && !self.reported {
                self.pause(delay.min(RECOVERY_PAUSE), &never).await?;
                delay = self.probe(&call).await?;
            }
            Ok(())
        };
        if let Either::Left((result, _)) = select(pin!(recovery), pin!(give_up)).await {
            return result;
        }
        self.breach(&format!("never recovered within {} of its end", Time(RECOVERY)))
    }

    /// Probes once, and gives the delay before the next.
    async fn probe<Fut: Future<Output = StepResult>>(
        &mut self,
        call: &impl Fn(RawCx) -> Fut,
    ) -> StepResult<Duration> {
        let clock = self.cx.run().clock();
        let start = clock.now();
        // An outage lasts until a good probe starts, which may be later than was planned.
        if start > self.spent_at() {
            self.overspend()?;
        }
        let called = guard::catch(|| call(self.cx.clone()));
        let mut delay = self.monitor.every;
        let Monitor { probe_timeout, budget, .. } = self.monitor;
        let is_held_to_budget = !budget.is_zero() && budget < probe_timeout;
        let limit = if is_held_to_budget { budget } else { probe_timeout };
        match probe(&self.cx, Some(limit), called).await {
            Ok(()) => self.close(start, true),
            Err(error) => {
                delay = error.class().delay.unwrap_or(delay);
                let was_silent = !budget.is_zero() && clock.now() >= start + budget;
                self.failed(start, error, was_silent)?;
            }
        }
        Ok(delay)
    }

    async fn pause(&mut self, delay: Duration, stop: &Latch) -> StepResult {
        let clock = self.cx.run().clock();
        let (earliest, due) = (clock.now() + MIN_GAP, clock.now() + delay);
        // If the budget runs out before the next probe, no probe can save it.
        let spent = self.spent_at();
        if spent < due && sleep_unless(stop, clock.until(spent)).await {
            self.overspend()?;
        }
        sleep_unless(stop, clock.until(due)).await;
        if clock.now() < earliest && !stop.is_open() {
            clock.until(earliest).await;
        }
        Ok(())
    }

    /// `was_silent` says that the probe alone took the whole budget.
    fn failed(&mut self, start: Nanos, error: StepError, was_silent: bool) -> StepResult {
        let (run, recorder) = (self.cx.run(), self.cx.recorder());
        let (now, decisive) = (run.now(), is_decisive(&error));
        let open = self.open.get_or_insert_with(|| {
            let by = self.cx.actor();
            let message = long_text(&error, run.limits().note_bytes, run.secrets()).into();
            let outage =
                Outage { by: by.clone(), start, end: now, recovered: false, probes: 1, message };
            OpenOutage { start, entry: recorder.add_newest(&by, outage), probes: 0, error: None }
        });
        open.probes = open.probes.saturating_add(1);
        error.untrack();
        open.error = Some(error);
        if open.probes > 1 {
            recorder.update(open.entry, |outage: &mut Outage| {
                (outage.end, outage.probes) = (now, open.probes)
            });
        }
        if decisive || was_silent || self.monitor.budget.is_zero() || now > self.spent_at() {
            self.overspend()
        } else {
            Ok(())
        }
    }

    /// When the outage under way uses up the budget.
    fn spent_at(&self) -> Nanos {
        match &self.open {
            Some(open) if !self.reported => {
                open.start + self.monitor.budget.saturating_sub(self.past)
            }
            _ => Nanos::NEVER,
        }
    }

    fn overspend(&mut self) -> StepResult {
        let outlook = if self.is_ending { "never recovered: " } else { "" };
        self.breach(&format!("{outlook}outages passed the budget of {}", Time(self.monitor.budget)))
    }

    fn breach(&mut self, why: &str) -> StepResult {
        let Some(mut error) = self.open.as_mut().and_then(|open| open.error.take()) else {
            return Ok(());
        };
        if !is_decisive(&error) && !self.monitor.budget.is_zero() {
            let saw = self.cx.run().note_text(&error);
            error = error.context(format_args!("{why}; the last probe saw: {saw}"));
        }
        if !self.monitor.keep_going || self.cx.is_cancelled() {
            return Err(error);
        }
        if !std::mem::replace(&mut self.reported, true) {
            self.cx.lane().post(Mail::Breach(self.cx.scope().clone(), error));
        }
        Ok(())
    }

    fn close(&mut self, end: Nanos, recovered: bool) {
        if let Some(open) = self.open.take() {
            self.past += end.since(open.start);
            self.cx.recorder().update(open.entry, |outage: &mut Outage| {
                (outage.end, outage.recovered) = (end, recovered)
            });
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if self.open.is_some() {
            self.close(self.cx.run().now(), false);
        }
    }
}

/// Says whether the sleep ran to its end before `stop` opened.
async fn sleep_unless(stop: &Latch, sleep: impl Future<Output = ()>) -> bool {
    matches!(select(pin!(stop.opened()), pin!(sleep)).await, Either::Right(_))
}
