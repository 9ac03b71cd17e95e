//! Making a run ready to start, or refusing it.

use std::mem::take;
use std::sync::Arc;

use foldhash::HashMap;

use super::builder::Run;
use super::monitor::RunMonitor;
use super::refusal::refusal;
use super::secrets::{check_names, lane_names, plan_names};
use super::setup;
use super::waves::{Waves, each_wave};
use crate::guard;
use crate::limits::{MAX_NAME, MAX_PLANNED};
use crate::plan::{Compiled, StepBody};
use crate::redact::Secrets;
use crate::report::{LaneReport, Selection};
use crate::shape::first_repeat;
use crate::text::{Count, Number, bounded};

/// Refuses a run in which a name holds a secret, and empties it, so that its report has no such name.
pub(super) fn check_for_secrets(run: &mut Run, secrets: &Secrets) {
    let plans = run.lanes.batches().iter().map(|batch| &*batch.plan).chain(run.setup.plan());
    let plans = plans.flat_map(plan_names);
    let monitors = run.monitors.iter().map(|monitor| ("monitor", monitor.name()));
    let names = [("run", run.name())].into_iter().chain(plans).chain(monitors);
    let Err(error) = check_names(secrets, names.chain(lane_names(run.lanes.reports()))) else {
        return;
    };
    run.refusals.push(error);
    run.name = secrets.mask(&run.name).into_owned();
    run.refusals.extend(run.lanes.retain(&[]));
    let rest = (
        take(&mut run.lanes),
        take(&mut run.monitors),
        take(&mut run.setup),
        take(&mut run.selector),
    );
    run.refusals.extend(guard::discard(rest).err());
}

/// Adds to the run's refusals what is wrong whatever its lanes.
pub(super) fn check_options(run: &mut Run) {
    let problems = [
        run.selector.check(),
        check_policy(run),
        run.outputs.check(),
        run.waves.as_ref().map_or(Ok(()), Waves::check),
        run.setup.plan().map_or(Ok(()), check_setup),
        first_repeat(run.monitors.iter().map(RunMonitor::name))
            .map_or(Ok(()), |name| Err(format!("the run's monitor '{name}' is repeated"))),
    ];
    run.refusals.extend(problems.into_iter().filter_map(Result::err).map(refusal));
}

/// Drops the lanes that are not selected, and adds to the run's refusals whatever is wrong with them.
pub(super) fn select_and_check(run: &mut Run) -> Selection {
    let selector = take(&mut run.selector);
    let mut selection = selector.describe(run.lanes.reports());
    let checked = check_lanes(run, selector.allows_empty()).map_err(refusal);
    if selector.check().is_ok() {
        match checked.and_then(|()| selector.select(run.rerun_context(), &mut selection)) {
            Ok(Some((keep, relied_on))) => {
                run.relied_on = relied_on;
                run.refusals.extend(run.lanes.retain(&keep));
            }
            Ok(None) => {}
            Err(error) => run.refusals.push(error),
        }
    }
    let batches = run.lanes.batches().iter();
    let planned: usize = batches.map(|batch| batch.targets.len() * batch.plan.steps.len()).sum();
    if planned > MAX_PLANNED {
        let (steps, limit) = (Count(planned, "step"), Number(MAX_PLANNED));
        let problem = format!("the run has {steps} over all its lanes, and the limit is {limit}");
        run.refusals.push(refusal(problem));
        // A report that listed them would be too large to write or load.
        run.refusals.extend(run.lanes.retain(&[]));
    }
    if let Some(waves) = run.waves.as_ref().filter(|waves| waves.check().is_ok()) {
        run.refusals.extend(waves.assign(run.lanes.reports_mut()).err().map(refusal));
    }
    run.refusals.extend(check_barriers(run).err().map(refusal));
    selection
}

fn check_lanes(run: &Run, allow_empty: bool) -> Result<(), String> {
    let ids = || run.lanes.reports().iter().map(LaneReport::id);
    let setup = run.setup.plan().map(setup::id_of);
    if run.lanes.reports().is_empty() && !allow_empty && run.refusals.is_empty() {
        Err("the run has no lanes; `allow_empty` lets such a run pass".to_owned())
    } else if let Some(batch) = run
        .lanes
        .batches()
        .iter()
        .find(|it| it.targets.len() == 0 && !allow_empty && run.refusals.is_empty())
    {
        Err(format!(
            "a list of the lanes of plan '{}' is empty, so nothing there is tested; `allow_empty` lets such a run pass",
            batch.plan.outline.plan
        ))
    } else if let Some(id) = ids().find(|id| id.name().len() > MAX_NAME) {
        Err(format!(
            "a lane's name is over the limit of {} bytes: {}",
            Number(MAX_NAME),
            bounded(id, 100)
        ))
    } else if let Some(id) = first_repeat(ids().chain(&setup)) {
        Err(format!("lane '{}' of plan '{}' is repeated", id.name(), id.plan()))
    } else {
        Ok(())
    }
}

fn check_policy(run: &Run) -> Result<(), String> {
    if run.concurrency == Some(0) {
        Err("the run's concurrency is zero".to_owned())
    } else if matches!(run.rules.max_failures, Some((0, _))) {
        Err("the run's max_failures is zero; give 1 to stop at the first failure".to_owned())
    } else {
        Ok(())
    }
}

fn check_setup(setup: &Compiled) -> Result<(), String> {
    match setup.steps.iter().position(|def| !def.known_failures().is_empty()) {
        Some(step) => Err(format!(
            "step '{}' of the setup has a known failure, which would skip every lane in silence",
            setup.outline.steps[step]
        )),
        None => Ok(()),
    }
}

fn check_barriers(run: &Run) -> Result<(), String> {
    let Some(concurrency) =
        run.concurrency.filter(|at_once| (1..run.lanes.len()).contains(at_once))
    else {
        return Ok(());
    };
    let barrier =
        |plan: &Compiled| plan.steps.iter().position(|def| matches!(def.body, StepBody::Barrier));
    let plans = run.lanes.batches().iter().map(|batch| &batch.plan);
    let barriers: HashMap<_, _> =
        plans.filter_map(|plan| Some((Arc::as_ptr(&plan.outline), barrier(plan)?))).collect();
    if barriers.is_empty() {
        return Ok(());
    }
    for wave in each_wave(run.lanes.reports()).filter(|wave| wave.len() > concurrency) {
        for LaneReport { id, wave: number, .. } in wave {
            if let Some(&step) = barriers.get(&Arc::as_ptr(&id.outline)) {
                let whole = number.map_or("the run".to_owned(), |number| format!("wave {number}"));
                return Err(format!(
                    "barrier '{}' of plan '{}' needs every lane running at once, but {whole} has {} and a concurrency of {concurrency}",
                    id.outline.steps[step],
                    id.plan(),
                    Count(wave.len(), "lane"),
                ));
            }
        }
    }
    Ok(())
}
