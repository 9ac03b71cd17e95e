//! Which lanes a run would have, found without running it.

use std::mem::take;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::prepare::{blank_report, plan_rows};
use super::secrets::check_names;
use super::select::{Picker, Split};
use super::{Run, RunSpec};
use crate::error::StepResult;
use crate::redact::Secrets;
use crate::report::Labels;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct LaneListing {
    pub(crate) lanes: Vec<ListedLane>,
    /// The plans whose lanes the setup is to list.
    pub(crate) later: Vec<ListedPlan>,
    /// Whether it has lanes, and the filters accept none in any shard.
    pub(crate) selects_none: bool,
    /// Those of all the lanes, selected or not.
    pub(crate) labels: Labels,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListedLane {
    pub(crate) name: SmolStr,
    #[serde(flatten)]
    pub(crate) plan: ListedPlan,
    pub(crate) labels: Labels,
    /// As `2/3`, if the run has shards and the lane's is known.
    pub(crate) shard: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListedPlan {
    pub(crate) plan: String,
    pub(crate) steps: Box<[SmolStr]>,
}

impl Run {
    /// The error is the first reason for which it would be refused. The run's secrets are added to `secrets`.
    pub(crate) fn list(self, secrets: &Secrets) -> StepResult<LaneListing> {
        let (terms, is_rehearsal) = (self.rerun_terms(), self.rules().is_rehearsal());
        let Self { spec: mut run, mut root } = self;
        root.selector.order.read_at_once();
        let (_, unmasked) = run.options.secrets.move_to(secrets);
        run.refusals.extend(unmasked);
        check_names(&mut run, &mut root.selector, secrets);
        let later = take_later(&mut run);
        if !later.is_empty() && !matches!(root.selector.split, Split::Hash) {
            // An even split depends on all the lanes.
            root.selector.shard = None;
        }
        let shard = root.selector.shard.map(|it| format!("{}/{}", it.index, it.of));
        let (mut picker, mut report) =
            (Picker::new(root.selector, terms), blank_report(&run, is_rehearsal));
        plan_rows(&mut run, &mut picker, &mut report);
        take(&mut run.refusals).into_iter().try_for_each(Err)?;
        let lanes = report.lanes.iter().map(|lane| ListedLane {
            name: lane.id.name.clone(),
            plan: ListedPlan {
                plan: lane.id.plan().to_owned(),
                steps: lane.id.outline.steps.clone(),
            },
            labels: lane.labels.clone(),
            shard: shard.clone(),
        });
        let unselected = report.header.selection.unselected.clone().filter(|_| later.is_empty());
        let (selects_none, labels) = (unselected.is_some(), unselected.unwrap_or_default());
        Ok(LaneListing { lanes: lanes.collect(), later, selects_none, labels })
    }
}

/// Leaves the run with the lanes that are known, which may then be none.
fn take_later(run: &mut RunSpec) -> Vec<ListedPlan> {
    let outlines = run.setup.listed_plans().iter().map(|plan| &plan.outline);
    let later: Vec<_> = outlines
        .map(|it| ListedPlan { plan: it.plan.to_string(), steps: it.steps.clone() })
        .collect();
    run.options.allow_empty |= !later.is_empty();
    run.refusals.extend(run.setup.finish_listing(&mut run.lanes));
    later
}
