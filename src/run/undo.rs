//! Removing the resources of a saved state that no step holds any more, before a resume starts its lanes.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Run;
use crate::cx::{Cx, SavedGroup};
use crate::error::{StepError, StepResult};
use crate::plan::Plan;
use crate::runtime::RunState;

/// Removes those entries of the ledger in the order of their cleanups, one stage at a time.
pub(super) async fn undo(group: &SavedGroup, mut ids: Vec<u64>, run: &Arc<RunState>) -> StepResult {
    ids.sort_unstable();
    let mut stages = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (id, it) in ids.into_iter().filter_map(|id| Some((id, group.state.resources.get(&id)?))) {
        stages.entry(Reverse(it.stage)).or_default().entry(&*it.lane).or_default().push(id);
    }
    for lanes in stages.into_values() {
        undo_stage(group, lanes, run).await?;
    }
    Ok(())
}

/// The removals are the cleanups of a run of their own.
async fn undo_stage(
    group: &SavedGroup,
    lanes: BTreeMap<&str, Vec<u64>>,
    outer: &Arc<RunState>,
) -> StepResult {
    let mut plan = Plan::<(SavedGroup, Vec<u64>)>::builder("undo");
    plan.cleanup_timeout(Duration::from_secs(3600)).step("undo", async |cx| {
        for &id in &cx.target().1 {
            cx.defer(format!("remove {}", cx.target().0.state.resources[&id]), async move |cx| {
                let SavedGroup { state, options, .. } = cx.target().0.clone();
                options.kinds.read(&state.resources[&id], "run", "Run::sweeps")?(Cx::new(
                    cx.into_raw(),
                ))
                .await?;
                state.ledger.mark_removed(id);
                Ok(())
            });
        }
        Ok(())
    });
    let lanes = lanes
        .into_iter()
        .map(|(name, ids)| (crate::text::bounded(&name, 500), (group.clone(), ids)));
    let mut run = Run::new("undo").named_lanes(&plan.build()?, lanes);
    run = outer.secrets().after(0).iter().fold(run, |run, secret| run.redact(&**secret));
    #[cfg(feature = "progress")]
    if group.options.shows_progress {
        run = run.progress();
    }
    let outer = outer.clone();
    let aborted = async move {
        while !outer.control().signals().aborted() {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    };
    let report = run.abort_on(aborted).await;
    let why = report.failure().map_or("the run was aborted".to_owned(), ToString::to_string);
    if report.passed() {
        Ok(())
    } else {
        Err(StepError::without_line(format!("cannot undo what an earlier run has left: {why}")))
    }
}
