//! Making a run ready to start, or refusing it.

use std::mem::take;

use super::builder::Run;
use super::monitor::RunMonitor;
use super::refusal::refusal;
use super::secrets::{check_names, lane_names, plan_names};
use crate::guard;
use crate::limits::{MAX_NAME, MAX_PLANNED};
use crate::plan::StepBody;
use crate::redact::Secrets;
use crate::report::{LaneReport, Selection};
use crate::shape::first_repeat;
use crate::text::{Count, Number, bounded};

/// Refuses a run in which a name holds a secret, and empties it, so that its report has no such name.
pub(super) fn check_for_secrets(run: &mut Run, secrets: &Secrets) {
    let plans = run.lanes.batches().iter().flat_map(|batch| plan_names(&batch.plan));
    let monitors = run.monitors.iter().map(|monitor| ("monitor", monitor.name()));
    let names = [("run", run.name())].into_iter().chain(plans).chain(monitors);
    let Err(error) = check_names(secrets, names.chain(lane_names(run.lanes.reports()))) else {
        return;
    };
    run.refusals.push(error);
    run.name = secrets.mask(&run.name).into_owned();
    run.refusals.extend(run.lanes.retain(&[]));
    let rest = (take(&mut run.lanes), take(&mut run.monitors), take(&mut run.selector));
    run.refusals.extend(guard::discard(rest).err());
}

/// Drops the lanes that are not selected, and adds to the run's refusals whatever is wrong.
pub(super) fn select_and_check(run: &mut Run) -> Selection {
    let selector = take(&mut run.selector);
    let mut selection = selector.describe(run.lanes.reports());
    let checked = check_lanes(run, selector.allows_empty()).map_err(refusal);
    match checked.and_then(|()| selector.select(run.rerun_context(), &mut selection)) {
        Ok(Some(keep)) => run.refusals.extend(run.lanes.retain(&keep)),
        Ok(None) => {}
        Err(error) => run.refusals.push(error),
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
    run.refusals.extend(check_policy(run).err().map(refusal));
    selection
}

fn check_lanes(run: &Run, allow_empty: bool) -> Result<(), String> {
    let ids = || run.lanes.reports().iter().map(LaneReport::id);
    if run.lanes.reports().is_empty() && !allow_empty && run.refusals.is_empty() {
        Err("the run has no lanes; `allow_empty` lets such a run pass".to_owned())
    } else if let Some(id) = ids().find(|id| id.name().len() > MAX_NAME) {
        Err(format!(
            "a lane's name is over the limit of {} bytes: {}",
            Number(MAX_NAME),
            bounded(id, 100)
        ))
    } else if let Some(id) = first_repeat(ids()) {
        Err(format!("lane '{}' of plan '{}' is repeated", id.name(), id.plan()))
    } else if let Some(name) = first_repeat(run.monitors.iter().map(RunMonitor::name)) {
        Err(format!("the run's monitor '{name}' is repeated"))
    } else {
        Ok(())
    }
}

fn check_policy(run: &Run) -> Result<(), String> {
    let batches = || run.lanes.batches().iter().filter(|batch| batch.targets.len() > 0);
    if run.concurrency == Some(0) {
        return Err("the run's concurrency is zero".to_owned());
    } else if matches!(run.rules.max_failures, Some((0, _))) {
        return Err(
            "the run's max_failures is zero; give 1 to stop at the first failure".to_owned()
        );
    }
    let Some(concurrency) = run.concurrency.filter(|&at_once| at_once < run.lanes.len()) else {
        return Ok(());
    };
    for batch in batches() {
        if let Some(step) =
            batch.plan.steps.iter().position(|def| matches!(def.body, StepBody::Barrier))
        {
            let (outline, lanes) = (&batch.plan.outline, Count(run.lanes.len(), "lane"));
            return Err(format!(
                "barrier '{}' of plan '{}' needs every lane running at once, but the run has {lanes} and a concurrency of {concurrency}",
                outline.steps[step], outline.plan,
            ));
        }
    }
    Ok(())
}
