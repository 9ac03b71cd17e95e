//! Random runs that fail, pause or are stopped at any moment, and are resumed until one passes.

mod spec;
mod world;

use std::path::Path;
use std::sync::Arc;

use laneway::{AfterPause, Cx, Handle, Plan, Report, Retry, Run, Status, StepResult, ensure};
pub use spec::{BYTES, Series};
use spec::{Level, RunSpec, Stop};
use tokio::time::{sleep, timeout};
use world::{Place, Thing, WORLD, World};

use super::run::Clock;
use super::scenario::span;

/// Only the paused clock will do, since the world is its thread's.
pub fn verify(series: Series, clock: Clock<'_>) -> Result<(), String> {
    let state = tempfile::tempdir().unwrap();
    WORLD.set(World::default());
    WORLD.with_borrow_mut(|world| world.steps.clone_from(&series.steps));
    let (mut earlier, mut has_passed) = (None, false);
    for spec in series.runs.iter().cloned().chain([RunSpec::default()]) {
        let first = WORLD.with_borrow(|world| world.attempts.len());
        let report = clock.block_on(drive(&series, &spec, state.path()));
        WORLD.with_borrow_mut(|world| {
            world.trace.push(report.as_ref().map_or("killed".to_owned(), Report::to_string));
            report.iter().for_each(|it| judge(world, &series, &spec, first, it, earlier.as_ref()));
        });
        has_passed = report.as_ref().is_some_and(Report::passed);
        if has_passed {
            break;
        }
        // As its process would have ended, a killed run's threads must.
        if let Ok(lock) = std::fs::File::open(state.path().join("state.lock")) {
            lock.lock().unwrap();
            // Wine unlocks, and then gives an error.
            let _ = lock.unlock();
        }
        earlier = report;
    }
    let mut world = WORLD.take();
    let is_empty = world.alive.is_empty() && state.path().read_dir().unwrap().next().is_none();
    world.require(has_passed && is_empty, || "the last run must pass, and leave nothing".into());
    match world.violations.first() {
        Some(violation) => Err(format!("{violation}\n\n{}\n", world.trace.join("\n"))),
        None => Ok(()),
    }
}

/// The attempts from `first` on are this run's.
fn judge(
    world: &mut World,
    series: &Series,
    spec: &RunSpec,
    first: usize,
    report: &Report,
    earlier: Option<&Report>,
) {
    let places = (0..series.lanes).flat_map(|lane| {
        let steps = series.steps.iter().enumerate().filter(|it| it.1.level == Level::Lane);
        steps.map(move |(step, _)| Place { lane, child: None, step })
    });
    for place in places {
        let step = |report: &Report| {
            let mut lanes = report.lanes().iter().filter(|it| it.parent().is_none());
            let lane = lanes.find(|it| it.id().name() == place.lane.to_string())?;
            let step = lane.step(&place.step.to_string())?;
            Some((step.status(), step.restored_from().is_some(), lane.status()))
        };
        let latest = world.latest(place);
        let (has_run, has_passed) =
            (latest >= Some(first), latest.is_some_and(|it| world.attempts[it].1));
        world.require(has_passed || !report.passed(), || format!("{place:?} has not passed"));
        let is_restored = step(report).is_some_and(|it| it.1);
        world.require(!is_restored || (has_passed && !has_run), || {
            format!("{place:?} is not restored")
        });
        let was_kept = matches!(earlier.and_then(step), Some((Status::Passed, _, Status::Failed)));
        let is_due = was_kept && spec.from.is_none() && !series.steps[place.step].reruns;
        world.require(!(is_due && has_run), || format!("{place:?} had passed, and has run again"));
    }
}

async fn drive(series: &Series, spec: &RunSpec, state: &Path) -> Option<Report> {
    let spec = Arc::new(spec.clone());
    let (setup, outputs) = plan(series, Level::Setup, &spec, &[], None, |()| (0, None));
    let (child, _) = plan(series, Level::Child, &spec, &outputs, None, |it: &(u64, usize, u64)| {
        (it.0, Some((it.1, it.2)))
    });
    let (lane, _) = plan(series, Level::Lane, &spec, &outputs, child, |it: &u64| (*it, None));
    let (mut run, lanes) = (Run::new("series").resume(state).sweeps::<Thing>(), 0..series.lanes);
    run = match series.are_listed {
        true => run.lanes_from(&lane?, async move |_| Ok(lanes)),
        false => run.lanes(&lane?, lanes),
    };
    run = setup.iter().fold(run, Run::setup);
    run = spec.from.iter().fold(run, |run, step| run.from_step(step.to_string()));
    if spec.pauses {
        run = run.pause_on_failure(async |_| (sleep(span(2)).await, AfterPause::Retry).1);
    }
    let at = |ticks| async move { sleep(span(ticks)).await };
    match spec.stop {
        Some(Stop::Cancel(ticks)) => Some(run.cancel_on(at(ticks)).await),
        Some(Stop::Abort(ticks)) => Some(run.abort_on(at(ticks)).await),
        Some(Stop::Until(step)) => Some(run.until_step(step.to_string()).await),
        Some(Stop::Kill(ticks)) => {
            let mut running = Box::pin(run.into_future());
            let report = timeout(span(ticks), &mut running).await.ok();
            // The runtime drops it, when nothing can run any more.
            tokio::spawn(async move { (std::future::pending::<()>().await, running) });
            report
        }
        None => Some(run.await),
    }
}

/// A step, and the number of its attempt that passed.
type Output = (usize, Handle<usize>);
type Child = Plan<(u64, usize, u64)>;
type Where<T> = fn(&T) -> (u64, Option<(usize, u64)>);

/// The plan of that level's steps, if it has any, and their outputs. Each step reads those of `outer`.
fn plan<T: Send + Sync + 'static>(
    series: &Series,
    level: Level,
    run: &Arc<RunSpec>,
    outer: &[Output],
    child: Option<Child>,
    locate: Where<T>,
) -> (Option<Plan<T>>, Vec<Output>) {
    let (mut plan, mut outputs) = (Plan::<T>::builder(format!("{level:?}")), Vec::new());
    for (step, spec) in series.steps.iter().enumerate().filter(|it| it.1.level == level) {
        let own = outputs.iter().filter(|(it, _)| spec.needs.contains(it));
        let own: Vec<Handle<usize>> = own.map(|it| it.1).collect();
        let inputs: Vec<_> = outer.iter().map(|it| it.1).chain(own.clone()).collect();
        let (run, child) = (run.clone(), child.clone().filter(|_| spec.has_children));
        let mut builder = plan.step(step.to_string(), move |cx| {
            let (lane, within) = locate(cx.target());
            play(cx, Place { lane, child: within, step }, inputs, run, child)
        });
        builder = own.into_iter().fold(builder.needs_nothing(), |it, step| it.needs(step)).saved();
        if spec.reruns {
            builder = builder.rerun_on_resume();
        }
        if spec.is_retried {
            builder = builder.retry(Retry::attempts(2).fixed(span(1)));
        }
        outputs.push((step, builder.handle()));
    }
    ((!outputs.is_empty()).then(|| plan.build().unwrap()), outputs)
}

async fn play<T: Send + Sync + 'static>(
    cx: Cx<T>,
    place: Place,
    inputs: Vec<Handle<usize>>,
    run: Arc<RunSpec>,
    child: Option<Child>,
) -> StepResult<usize> {
    let inputs = inputs.into_iter().map(|it| Ok(*cx.get(it)?)).collect::<StepResult<Vec<_>>>()?;
    let (attempt, spec) = WORLD
        .with_borrow_mut(|world| (world.begin(place, &inputs), world.steps[place.step].clone()));
    for _ in 0..spec.resources {
        let thing = WORLD.with_borrow_mut(|world| world.register(attempt));
        cx.defer_removal(Thing(thing)).await?;
        WORLD.with_borrow_mut(|world| world.make(thing));
    }
    sleep(span(spec.ticks)).await;
    if let Some(child) = child {
        let lanes = (0..2).map(|it| (it.to_string(), (place.lane, place.step, it)));
        cx.run(Run::new("children").named_lanes(&child, lanes)).await?;
    }
    let bit = 1 << place.child.map_or(place.lane, |it| it.1);
    let is_broken = run.faults.iter().any(|&(step, lanes)| step == place.step && lanes & bit != 0);
    ensure!(!is_broken || (run.pauses && cx.attempt() > 2), "a planted fault");
    WORLD.with_borrow_mut(|world| world.attempts[attempt].1 = true);
    Ok(attempt)
}
