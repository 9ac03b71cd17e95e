//! The task that sees a run through, whether or not anyone still awaits it.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use jiff::Timestamp;
use tokio::task::{spawn_blocking, unconstrained};

use super::admission::Queue;
use super::builder::Run;
use super::finish::Ending;
use super::pace::Pace;
use super::select::refusal;
use super::signals::Signals;
use crate::cx::Env;
use crate::guard;
use crate::lane::Shared;
use crate::output::Sinks;
use crate::report::{EventKind, Header, Nanos, Report, Selection, StopCause};
use crate::sync::{Clock, Control, Latch, Level};

/// How many lanes are started, or reports gathered, between two looks at the signals.
const BATCH: usize = 256;

impl Run {
    /// The report of this run before anything has happened.
    pub(super) fn blank_report(&self, selection: Selection) -> Report {
        // Small enough for tools that read JSON numbers as floats.
        let seed = self.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32);
        let started = Timestamp::try_from(std::time::SystemTime::now()).unwrap_or_default();
        Report::new(Header {
            name: self.name.as_str().into(),
            started,
            seed,
            selection,
            plans: Default::default(),
        })
    }

    /// `span` is the run's, if there is a subscriber where it was awaited. Gives `None` if the runtime is shutting down.
    pub(super) async fn supervise(mut self, span: Option<tracing::Span>) -> Option<Report> {
        let clock = Clock::start();
        if !self.rules.without_panic_hook {
            guard::install_hook();
        }
        let mut report = self.blank_report(Selection::default());
        report.header.selection = self.select();
        if guard::catch(|| drop(tokio::time::sleep(std::time::Duration::ZERO))).is_err() {
            self.refusals.push(refusal(
                "the tokio runtime has no timer: build it with `enable_time`".to_owned(),
            ));
        }
        report.lanes = self.lanes;
        report.header.plans.add(self.batches.iter().map(|batch| &batch.plan.outline));
        let (mut batches, mut watching) = (Vec::new(), Vec::new());
        for monitor in self.monitors {
            watching.push(monitor.done.clone());
            let (lane, batch) = monitor.into_lane(&report.header.name);
            report.monitors.push(lane);
            batches.push(batch);
        }
        batches.append(&mut self.batches);

        let (mut outputs, mut journal, mut write_errors) = (self.outputs, None, Vec::new());
        if !outputs.is_empty() {
            let limits = self.limits.clone();
            let open = move || (outputs.open(&report, &limits), outputs, report);
            ((journal, write_errors), outputs, report) = spawn_blocking(open).await.ok()?;
        }
        let env = Arc::new(Env {
            clock,
            limits: self.limits,
            control: Control::new(report.monitors.len() + report.lanes.len()),
            keys: Arc::default(),
            sinks: Sinks::new(self.observers, journal),
            monitors: report.monitors.len() as u32,
            warnings: Default::default(),
        });
        let run =
            Arc::new(Shared::new(env, report.header.name.clone(), report.seed(), self.rules, span));
        let started = EventKind::RunStarted { name: run.name.clone(), lanes: report.lanes.len() };
        run.env.sinks.announce(Nanos(0), started);

        let mut queue = Queue::new(run.clone(), batches, &report);
        let mut ending = Ending { run, report, outputs, write_errors, strictness: self.strictness };
        if self.refusals.is_empty() {
            let concurrency = self.concurrency.unwrap_or(usize::MAX);
            run_lanes(
                &ending.run,
                &mut ending.report,
                &mut queue,
                concurrency,
                &watching,
                &mut self.signals,
            )
            .await;
        } else {
            ending.run.stop(Level::Drain, StopCause::Refused);
        }
        let now = clock.now();
        self.refusals.into_iter().for_each(|error| ending.fail(error, now));
        self.signals.close(now).into_iter().for_each(|(at, panic)| ending.fail(panic, at));
        queue.close().into_iter().for_each(|panic| ending.fail(panic, now));
        ending
            .report
            .warnings
            .extend(self.outside_warnings.into_iter().flat_map(|collect| collect()));
        ending.finish().await
    }
}

/// Admits lanes and gathers their reports, until none is running.
async fn run_lanes(
    run: &Shared,
    report: &mut Report,
    queue: &mut Queue,
    concurrency: usize,
    watching: &[Arc<Latch>],
    signals: &mut Signals,
) {
    let (control, monitors) = (&run.env.control, report.monitors.len());
    let rows = monitors + report.lanes.len();
    // These are admitted together, so that a quick failure does not decide which of them run.
    let first_wave = monitors.saturating_add(concurrency);
    let may_admit = |row: usize| {
        if row >= first_wave
            && run.rules.timeout.is_some_and(|limit| run.env.clock.now() >= limit.into())
        {
            run.stop(Level::Drain, StopCause::Timeout);
        }
        !control.signals().cancelled() && (row < first_wave || control.stop_cause().is_none())
    };
    let (mut lanes, mut watchers, mut ended) = (0, 0, Vec::new());
    let mut pace = Pace::default();
    signals.during(run, async {}).await;
    loop {
        let end = rows.min(queue.next() + BATCH);
        while queue.next() < end && lanes < concurrency && may_admit(queue.next()) {
            let row = queue.next();
            *if row < monitors { &mut watchers } else { &mut lanes } += 1;
            queue.admit(report.row_mut(row).id.clone());
        }
        queue.spawn();
        let more =
            queue.next() < rows && control.stop_cause().is_none_or(|_| may_admit(queue.next()));
        let wanted = match (more, lanes) {
            (true, _) if lanes < concurrency => 0,
            (true, _) => 1,
            (false, 0) if watchers == 0 => return,
            (false, 0) => {
                control.end_lanes(run.env.monitors);
                watching.iter().for_each(|done| done.open());
                watchers
            }
            (false, _) => lanes.min(BATCH),
        };
        let gather = async {
            if wanted == 0 {
                pace.after_batch().await;
            }
            if let Some(journal) =
                run.env.sinks.journal.as_ref().filter(|journal| more && journal.is_behind())
            {
                journal.caught_up().await;
            }
            tokio::task::consume_budget().await;
            poll_fn(|task| run.board.poll_collect(wanted, &mut ended, task)).await;
        };
        signals.during(run, gather).await;
        for row in ended.drain(..).map(|row| row as usize) {
            *if row < monitors { &mut watchers } else { &mut lanes } -= 1;
            pace.lane_ended();
            // The task is a few instructions from its end, if it is not there already.
            match unconstrained(queue.take_task(row)).await {
                Ok(ended) => *report.row_mut(row) = ended.report,
                Err(error) => {
                    let error =
                        refusal(format!("lane {} broke down: {error}", report.row_mut(row).id));
                    report.fail(error, run.env.clock.now(), run.env.limits.message_bytes);
                }
            }
        }
    }
}
