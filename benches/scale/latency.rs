//! How long laneway takes to react, under load.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use laneway::{Plan, Run, Status};

use crate::LIMITS;
use crate::common::engine::{self, Meeting};
use crate::common::step::{self, Refused, Twist};
use crate::common::table::{self, Table};
use crate::common::workload::Workload;
use crate::common::{child, contender};

/// Failures in a turn: enough for a 99th percentile. They come a millisecond apart.
const FAILURES: usize = 500;

pub fn cancel() -> Result<()> {
    let title = "From a cancel signal to the report, with every lane parked in a step";
    print(title, &["time"], "sample-cancel", &["10,000", "100,000"])
}

pub fn hook() -> Result<()> {
    let title =
        "From a step's error to the start of its snapshot hook, among lanes that keep yielding";
    print(title, &["median", "p99", "longest"], "sample-hook", &["10,000"])
}

fn print(title: &str, figures: &[&str], turn: &str, sizes: &[&str]) -> Result<()> {
    let table = Table::new(title, figures);
    let cases: Vec<_> = sizes.iter().map(|lanes| vec![turn, "yield", lanes]).collect();
    for (lanes, outcome) in sizes.iter().zip(child::interleave(&cases, LIMITS)?) {
        let cells = (0..figures.len()).map(|figure| table::cell(&outcome, figure, table::time));
        table.row(&format!("{lanes} lanes"), cells);
    }
    Ok(())
}

pub fn sample_cancel(words: &[&str]) -> Result<()> {
    static SIGNALLED: OnceLock<Instant> = OnceLock::new();

    let workload = Workload { twist: Twist::Park, ..Workload::parse(words)? };
    let run = engine::cancellable(workload, Meeting::Never, async move {
        step::all_parked(workload.lanes).await;
        SIGNALLED.get_or_init(Instant::now);
    });
    let (report, ended) =
        contender::drive(&contender::runtime(), async { (run.await, Instant::now()) });
    ensure!(
        report.count(Status::Cancelled) == workload.lanes,
        "not every lane was cancelled:\n{report}"
    );
    let signalled = SIGNALLED.get().context("the signal never came")?;
    child::answer(&[(ended - *signalled).as_secs_f64()]);
    Ok(())
}

/// When one lane failed, and how long its hook took to start.
#[derive(Default)]
struct Stopwatch {
    failed: OnceLock<Instant>,
    delay: OnceLock<Duration>,
}

static HOOKS_STARTED: AtomicUsize = AtomicUsize::new(0);

pub fn sample_hook(words: &[&str]) -> Result<()> {
    let lanes = Workload::parse(words)?.lanes;
    let stopwatches: Vec<Arc<Stopwatch>> = (0..FAILURES).map(|_| Arc::default()).collect();
    let victims = stopwatches.iter().cloned().enumerate();
    // Lanes are admitted in order, so the busy ones are under way before any fails.
    let run = Run::new("hook delay")
        .lanes(&busy_plan()?, 0..lanes)
        .named_lanes(&failing_plan()?, victims.map(|victim| (victim.0.to_string(), victim)))
        .max_snapshots(FAILURES);
    let report = contender::drive(&contender::runtime(), run.into_future());
    ensure!(engine::failed(&report) == FAILURES, "other lanes failed too:\n{report}");

    let delays = stopwatches.iter().map(|watch| Some(watch.delay.get()?.as_secs_f64()));
    let delays: Vec<_> = delays.collect::<Option<_>>().context("a hook never ran")?;
    child::answer(&[0.5, 0.99, 1.0].map(|share| child::quantile(delays.clone(), share)));
    Ok(())
}

fn busy_plan() -> Result<Plan<usize>> {
    let mut plan = Plan::<usize>::builder("busy");
    plan.step_timeout(step::TIMEOUT);
    plan.step("spin", async |_cx| {
        while HOOKS_STARTED.load(Relaxed) < FAILURES {
            tokio::task::yield_now().await;
        }
        Ok(())
    });
    Ok(plan.build()?)
}

fn failing_plan() -> Result<Plan<(usize, Arc<Stopwatch>)>> {
    let mut plan = Plan::<(usize, Arc<Stopwatch>)>::builder("failing");
    plan.step_timeout(step::TIMEOUT);
    plan.step("fail", async |cx| {
        let (place, watch) = cx.target();
        tokio::time::sleep(Duration::from_millis(*place as u64)).await;
        watch.failed.get_or_init(Instant::now);
        Err::<(), _>(Refused.into())
    });
    plan.snapshot("stopwatch", async |cx, _failure| {
        let (_, watch) = cx.target();
        if let Some(failed) = watch.failed.get() {
            watch.delay.get_or_init(|| failed.elapsed());
        }
        HOOKS_STARTED.fetch_add(1, Relaxed);
        Ok(())
    });
    Ok(plan.build()?)
}
