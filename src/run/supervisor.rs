//! The task that sees a run through, whether or not anyone still awaits it.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;
use tokio::task::unconstrained;
use tracing::Span;

use super::admission::Admission;
use super::builder::Run;
use super::checks::{check_for_secrets, select_and_check};
use super::finish::Ending;
use super::pace::Pace;
use super::refusal::refusal;
use super::stop_signals::StopSignals;
use crate::blocking::on_thread;
use crate::guard;
use crate::output::Sinks;
use crate::redact::Secrets;
use crate::report::{EventKind, Header, Nanos, Report, Selection, StopCause};
use crate::runtime::{Clock, RowKind, RunConfig, RunState, StopLevel};
use crate::watchdog::WatchedRun;

/// How many lanes are started, or reports gathered, between two looks at the signals.
const BATCH: usize = 256;

/// The report of a run before anything has happened.
pub(super) fn blank_report(run: &Run) -> Report {
    // Small enough for tools that read JSON numbers as floats.
    let seed = run.seed.unwrap_or_else(|| RandomState::new().hash_one(()) >> 32);
    let started = Timestamp::try_from(std::time::SystemTime::now()).unwrap_or_default();
    let (name, selection, plans) =
        (run.name.as_str().into(), Selection::default(), Default::default());
    Report::new(Header { name, started, seed, selection, plans })
}

/// `span` is the run's, if there is a subscriber where it was awaited. Gives `None` if the runtime
/// is shutting down.
pub(super) async fn supervise(mut run: Run, span: Option<Span>) -> Option<Report> {
    let clock = Clock::start();
    let _watched = WatchedRun::start(clock);
    if !run.rules.without_panic_hook {
        guard::install_hook();
    }
    let secrets = Secrets::default();
    let warnings = [secrets.add_from_environment(), run.secrets.move_to(&secrets)].concat();
    check_for_secrets(&mut run, &secrets);
    let mut report = blank_report(&run);
    report.warnings = warnings;
    report.header.selection = select_and_check(&mut run);
    if guard::catch(|| drop(tokio::time::sleep(std::time::Duration::ZERO))).is_err() {
        let problem = "the tokio runtime has no timer: build it with `enable_time`";
        run.refusals.push(refusal(problem.to_owned()));
    }
    let (lanes, batches) = run.lanes.into_parts();
    report.lanes = lanes;
    report.header.plans.add(batches.iter().map(|batch| &batch.plan.outline));
    let monitors = run.monitors.into_iter().map(|monitor| monitor.into_row(&report.header.name));
    let (monitors, monitor_batches) = monitors.unzip();
    report.monitors = monitors;

    let (mut outputs, mut journal, mut write_errors) = (run.outputs, None, Vec::new());
    if !outputs.is_empty() {
        let limits = run.limits.clone();
        let open = move || (outputs.open(&report, &limits), outputs, report);
        ((journal, write_errors), outputs, report) = on_thread(open).await?;
    }
    let state = RunState::new(RunConfig {
        name: report.header.name.clone(),
        seed: report.seed(),
        clock,
        limits: run.limits,
        rules: run.rules,
        sinks: Sinks::new(run.observers, journal, run.sweeping),
        secrets,
        has_monitors: !report.monitors.is_empty(),
    });
    let started = EventKind::RunStarted { name: state.name().clone(), lanes: report.lanes.len() };
    state.sinks().announce(Nanos(0), started);

    let admission =
        |rows, lanes, batches| Admission::new(&state, span.as_ref(), rows, lanes, batches);
    let mut monitors = admission((RowKind::Monitor, 0), &report.monitors, monitor_batches);
    let mut lanes =
        admission((RowKind::Lane, report.monitors.len() as u32), &report.lanes, batches);
    if run.refusals.is_empty() {
        let concurrency = run.concurrency.unwrap_or(usize::MAX);
        run_rows(&state, &mut report, [&mut monitors, &mut lanes], concurrency, &mut run.signals)
            .await;
    } else {
        state.stop(StopLevel::Drain, StopCause::Refused);
    }

    let mut ending =
        Ending { run: state, report, outputs, write_errors, strictness: run.strictness };
    let now = clock.now();
    run.refusals.into_iter().chain(run.failures).for_each(|error| ending.fail(error, now));
    run.signals.close(now).into_iter().for_each(|(at, panic)| ending.fail(panic, at));
    monitors.close().into_iter().chain(lanes.close()).for_each(|panic| ending.fail(panic, now));
    ending.report.warnings.extend(run.outside_warnings.into_iter().flat_map(|collect| collect()));
    ending.finish().await
}

/// Admits monitors and lanes and gathers their reports, until none is running.
async fn run_rows(
    run: &RunState,
    report: &mut Report,
    [monitors, lanes]: [&mut Admission; 2],
    concurrency: usize,
    signals: &mut StopSignals,
) {
    let (control, count) = (run.control(), report.lanes.len());
    let may_admit = |position: usize| {
        // The first are admitted together, so that a quick failure does not decide which of them run.
        let is_among_first = position < concurrency;
        if !is_among_first && run.rules().timeout.is_some_and(|limit| run.now() >= limit.into()) {
            run.stop(StopLevel::Drain, StopCause::Timeout);
        }
        !control.signals().cancelled() && (is_among_first || control.stop_cause().is_none())
    };
    let (mut pace, mut ended) = (Pace::default(), Vec::new());
    signals.during(run, async {}).await;
    if !control.signals().cancelled() {
        report.monitors.iter().for_each(|monitor| monitors.admit(monitor.id.clone()));
        monitors.spawn();
    }
    loop {
        let end = count.min(lanes.next() + BATCH);
        while lanes.next() < end && lanes.running() < concurrency && may_admit(lanes.next()) {
            lanes.admit(report.lanes[lanes.next()].id.clone());
        }
        lanes.spawn();
        let more =
            lanes.next() < count && control.stop_cause().is_none_or(|_| may_admit(lanes.next()));
        let wanted = match (more, lanes.running()) {
            (true, running) => usize::from(running >= concurrency),
            (false, 0) if monitors.running() == 0 => return,
            (false, 0) => {
                control.end_lanes();
                monitors.running()
            }
            (false, running) => running.min(BATCH),
        };
        let gather = async {
            if wanted == 0 {
                pace.after_batch().await;
            }
            if let Some(journal) = run.sinks().journal.as_ref().filter(|it| more && it.is_behind())
            {
                journal.caught_up().await;
            }
            tokio::task::consume_budget().await;
            poll_fn(|task| run.finished().poll_collect(wanted, &mut ended, task)).await;
        };
        signals.during(run, gather).await;
        for row in ended.drain(..) {
            let Some((_, task)) = lanes.collect(row).or_else(|| monitors.collect(row)) else {
                continue;
            };
            pace.lane_ended();
            // The task is a few instructions from its end, if it is not there already.
            match unconstrained(task).await {
                Ok(finished) => *report.row_mut(row as usize) = finished.into_report(),
                Err(error) => {
                    let problem =
                        format!("lane {} broke down: {error}", report.row_mut(row as usize).id);
                    report.fail(
                        refusal(problem),
                        run.now(),
                        run.limits().message_bytes,
                        run.secrets(),
                    );
                }
            }
        }
    }
}
