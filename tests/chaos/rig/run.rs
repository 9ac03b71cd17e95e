//! Builds a scenario's run through the public API, and drives it to its end.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use laneway::{Cx, EventKind, FailureKind, LaneReport, Plan, Report, Retry, Run};
use tempfile::TempDir;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tower::layer::util::Identity;

use super::play::{Stage, Target, raise};
use super::scenario::*;
use super::trace::{ItemKind, Recorder, Signal, Trace};

#[derive(Clone, Copy)]
pub enum Clock<'a> {
    /// One thread and tokio's paused clock, where every time is exact.
    Paused,
    /// Real time, on this runtime.
    Real(&'a Runtime),
}

/// All that is known of a scenario once it has run.
pub struct Record {
    pub trace: Trace,
    pub exact_times: bool,
    /// `None` if the run was dropped, or hung.
    pub report: Option<Report>,
    pub folder: Option<TempDir>,
    /// How many closures and values of the scenario were alive afterwards.
    pub survivors: usize,
    /// How many tokio tasks were, where that can be told.
    pub tasks: usize,
}

impl Record {
    pub fn lane(&self, index: usize) -> Option<&LaneReport> {
        if let Some(report) = &self.report {
            return report.lanes().get(index);
        }
        self.trace.events.iter().find_map(|(_, event)| match event.kind() {
            EventKind::LaneFinished(lane) if lane.id().name() == format!("l{index}") => Some(lane),
            _ => None,
        })
    }

    /// What the engine reported, in a line for each lane and failure.
    pub fn outcome(&self) -> String {
        let mut text = String::new();
        let targets = self.trace.items.iter().filter(|item| matches!(item.kind, ItemKind::Target));
        let lanes = targets.filter_map(|target| self.lane(target.lane?));
        for lane in lanes.chain(self.report.iter().flat_map(Report::monitors)) {
            let steps: Vec<_> = lane.steps().map(|step| (step.status(), step.attempts())).collect();
            let cleanups: Vec<_> = lane.cleanups().iter().map(|it| it.status()).collect();
            let _ = writeln!(text, "{}: {} {steps:?} {cleanups:?}", lane.id(), lane.status());
            for failure in lane.failures() {
                let (by, retry, last) = (failure.by(), failure.will_retry(), failure.is_final());
                let _ = writeln!(
                    text,
                    "  {:?} {by} [{}.{}] {}: {} (will_retry: {retry}, final: {last})",
                    failure.at(),
                    by.lane_attempt(),
                    by.attempt(),
                    failure.kind(),
                    failure.message(),
                );
            }
        }
        if let Some(report) = &self.report {
            let own: Vec<_> = report.run_failures().iter().map(|it| it.message()).collect();
            let _ = writeln!(text, "run: {} {:?} {own:?}", report.verdict(), report.stop_cause());
        }
        text
    }
}

pub fn run(scenario: &Arc<Scenario>, clock: Clock<'_>) -> Record {
    clock.block_on(drive(scenario, clock.is_paused()))
}

impl Clock<'_> {
    pub fn is_paused(self) -> bool {
        matches!(self, Self::Paused)
    }

    pub fn block_on<F: Future>(self, future: F) -> F::Output {
        match self {
            Self::Paused => {
                let runtime =
                    Builder::new_current_thread().enable_time().start_paused(true).build();
                runtime.unwrap().block_on(future)
            }
            Self::Real(runtime) => runtime.block_on(future),
        }
    }
}

async fn drive(scenario: &Arc<Scenario>, paused: bool) -> Record {
    // Only default timeouts make a scenario last a second. Real time gets more, for a loaded machine.
    let patience = Duration::from_secs(match paused {
        true if scenario.has_monitors() => 2,
        true => 1000 * 3600,
        false => 120,
    });
    let policy = &scenario.policy;
    let folder = policy.report_dir.then(|| TempDir::new().unwrap());
    let (recorder, finished) = (Arc::new(Recorder::new()), Arc::new(Notify::new()));
    let mut run = with_policy(with_lanes(scenario, &recorder), policy, &recorder);
    if let Some(folder) = &folder {
        run = run.report_dir(folder.path());
    }
    if policy.observed {
        let (recorder, finished) = (recorder.clone(), finished.clone());
        run = run.observe(move |event| {
            recorder.write(|trace, now| trace.events.push((now, event.clone())));
            if matches!(event.kind(), EventKind::RunFinished { .. }) {
                finished.notify_one();
            }
        });
    }

    let mut run = Box::pin(run.into_future());
    let report = timeout(policy.drop_at.map_or(patience, span), &mut run).await.ok();
    let mut ended = report.is_some();
    if !ended && policy.drop_at.is_some() {
        recorder.signal(Signal::Drop);
        drop(run);
        ended = timeout(patience, finished.notified()).await.is_ok();
    }
    if ended {
        recorder.signal(Signal::Ended);
    }
    // Whatever outlives the run gets the time to show itself.
    sleep(span(if paused { 50 } else { 1 })).await;
    let survivors = Arc::strong_count(&recorder) - 1;
    let trace = recorder.close();
    Record {
        trace,
        exact_times: paused,
        report,
        folder,
        survivors,
        tasks: if paused { Handle::current().metrics().num_alive_tasks() } else { 0 },
    }
}

fn with_lanes(scenario: &Arc<Scenario>, recorder: &Arc<Recorder>) -> Run {
    let mut run = Run::new("chaos");
    let mut next = 0;
    for (index, spec) in scenario.plans.iter().enumerate() {
        let stage = Stage { recorder: recorder.clone(), lane: None, handles: Arc::default() };
        let plan = plan(scenario, index, &stage);
        let lanes = (next..next + spec.lanes).map(|lane| {
            let stage = Stage { lane: Some(lane), ..stage.clone() };
            let panics = spec.settings.target_drop_panics;
            (format!("l{lane}"), stage.token(ItemKind::Target, None, panics))
        });
        let spare = || ("spare".to_owned(), stage.token(ItemKind::Target, None, false));
        run = run.named_lanes(&plan, lanes.chain(scenario.policy.filtered.then(spare)));
        next += spec.lanes;
    }
    run
}

fn plan(scenario: &Arc<Scenario>, index: usize, stage: &Stage) -> Plan<Target> {
    let spec = &scenario.plans[index];
    let mut plan = Plan::<Target>::builder(format!("p{index}"));
    let settings = &spec.settings;
    plan.snapshot_timeout(span(settings.snapshot_timeout));
    plan.cleanup_timeout(span(settings.cleanup_timeout));
    if let Some(limit) = settings.step_timeout {
        plan.step_timeout(span(limit));
    }
    if let Some(limit) = settings.lane_timeout {
        plan.lane_timeout(span(limit));
    }
    if let Some(spec) = settings.retry_lane {
        plan.retry_lane(retry(spec));
    }
    for (hook, script) in spec.hooks.iter().cloned().enumerate() {
        let name = format!("hook{hook}");
        plan.snapshot(name.clone(), move |cx: Cx<Target>, failure| {
            cx.target().stage.clone().hook(cx, &name, &script, failure)
        });
    }

    let (mut handles, mut barriers) = (Vec::new(), Vec::new());
    for (at, spec) in spec.steps.iter().enumerate() {
        let name = format!("s{at}");
        if spec.script.is_none() {
            handles.push(None);
            barriers.push(Some(plan.barrier(name)));
            continue;
        }
        let scenario = scenario.clone();
        let mut step = plan.step(name, move |cx: Cx<Target>| {
            cx.target().stage.clone().attempt(cx, at, &scenario.plans[index].steps[at])
        });
        if let Some(needs) = &spec.needs {
            step = needs.iter().fold(step.needs_nothing(), |step, &need| match handles[need] {
                Some(handle) => step.needs(handle),
                None => step.needs(barriers[need].unwrap()),
            });
        }
        if let Some(when) = spec.when {
            step = step.when(move |cx| cx.target().stage.condition(cx, at, &when));
        }
        step = set(step.grace(span(spec.grace)), spec.timeout, |it, limit| it.timeout(span(limit)));
        step = set(step, spec.retry, |it, spec| it.retry(retry(spec)));
        step = set(step, spec.concurrency, |it, at_once| it.concurrency(at_once));
        step = flag(step, spec.layered, |it| it.layer(Identity::new()));
        for &Lock { key, exclusive } in &spec.locks {
            let key = move |_: &Target| key.to_string();
            step = if exclusive { step.exclusive(key) } else { step.shared(key) };
        }
        handles.push(Some(step.handle()));
        barriers.push(None);
    }
    stage.handles.get_or_init(|| handles);
    plan.build().unwrap()
}

fn retry(spec: RetrySpec) -> Retry {
    let retry = match spec.cap {
        Some(cap) => Retry::attempts(spec.attempts).exponential(span(spec.delay), span(cap)),
        None => Retry::attempts(spec.attempts).fixed(span(spec.delay)),
    };
    let retry = set(flag(retry, spec.jitter, Retry::jitter), spec.within.map(span), Retry::within);
    match spec.only_if_panics {
        true => retry.only_if(|_| raise("only_if".to_owned())),
        false => flag(retry, spec.only_errors, |it| {
            it.only_if(|failure| failure.kind() == FailureKind::Error)
        }),
    }
}

fn with_policy(mut run: Run, policy: &Policy, recorder: &Arc<Recorder>) -> Run {
    let signal = |signal, at| {
        let (recorder, due) = (recorder.clone(), sleep(span(at)));
        async move {
            due.await;
            recorder.signal(signal);
        }
    };
    run = set(run.seed(policy.seed), policy.concurrency, Run::concurrency);
    run = set(run, policy.max_failures, |it, (lanes, then)| it.max_failures(lanes, then));
    run = set(run, policy.timeout.map(span), Run::timeout);
    run = set(run, policy.cancel_at, |it, at| it.cancel_on(signal(Signal::Cancel, at)));
    run = set(run, policy.abort_at, |it, at| it.abort_on(signal(Signal::Abort, at)));
    run = set(run, policy.max_snapshots, Run::max_snapshots);
    run = flag(run, policy.freeze_on_failure, Run::freeze_on_failure);
    run = flag(run, policy.snapshot_on_cancel, Run::snapshot_on_cancel);
    run = flag(run, policy.keep_on_failure, Run::keep_on_failure);
    run = flag(run, policy.fail_on_flaky, Run::fail_on_flaky);
    run = flag(run, policy.fail_on_warnings, Run::fail_on_warnings);
    run = flag(run, policy.filtered, |it| it.filter(|lane| lane.name() != "spare"));
    run = flag(run, policy.observer_panics, |it| it.observe(|_| raise("observer".to_owned())));
    set(run, policy.monitor.as_ref(), |it, spec| {
        let stage = Stage { recorder: recorder.clone(), lane: None, handles: Arc::default() };
        let (monitor, probe) = stage.monitor(spec, None);
        it.monitor(monitor, probe)
    })
}

pub fn set<B, V>(builder: B, value: Option<V>, setter: impl FnOnce(B, V) -> B) -> B {
    match value {
        Some(value) => setter(builder, value),
        None => builder,
    }
}

pub fn flag<B>(builder: B, on: bool, setter: impl FnOnce(B) -> B) -> B {
    if on { setter(builder) } else { builder }
}
