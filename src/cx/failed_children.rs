//! Saving a child lane's failure as one of its parent's step too, for as long as it stands.
//!
//! The parent may be killed before it hears of that, or fail with an error of its own. Its step must then pass on a
//! resume, since a skip or a known failure may come before it has run any child.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::saving::{FailedChildren, SavingLane};
use super::shared::LaneShared;
use crate::graph::StepIndex;
use crate::guard::lock;
use crate::report::{Actor, OpenFailure};
use crate::store::StateLine;

/// A child lane's place under a parent that is saved.
pub(crate) struct SavedParent {
    saving: Arc<SavingLane>,
    step: StepIndex,
    row: u32,
}

impl SavedParent {
    pub(crate) fn of(child: &LaneShared) -> Option<Self> {
        let (parent, step) = parent_of(child)?;
        Some(Self { saving: parent.saving()?, step, row: child.row().number() })
    }

    /// Takes back the child's failures, which have all been answered.
    pub(crate) fn note_healed(self) {
        let mut all = lock(&self.saving.failed_children);
        let Some(of_step) = all.get_mut(&self.step) else { return };
        if of_step.rows.remove(&self.row) && of_step.rows.is_empty() && !of_step.is_older {
            self.saving.state().record_setback(StateLine::Answered(of_step.saved.clone()));
            all.remove(&self.step);
        }
    }
}

fn parent_of(child: &LaneShared) -> Option<(&LaneShared, StepIndex)> {
    child.hosts().find_map(|host| Some((&*host.lane, host.state.attempt()?.step)))
}

/// Saves a failure of `child` for each of its ancestors. This blocks briefly.
pub(crate) fn save_for_ancestors(mut child: &LaneShared) {
    while let Some((parent, step)) = parent_of(child) {
        if let Some(saving) = parent.saving() {
            let mut all = lock(&saving.failed_children);
            let of_step = all.entry(step).or_insert_with(|| {
                let by = Actor { lane_attempt: 1, ..parent.step_actor(step, 1) };
                let step = by.name.clone();
                let failure = OpenFailure { by, step, of_child: true, group: None, listing: None };
                let saved = saving.own_failure(parent, failure);
                let is_older = saving.state().read(|lanes| lanes.has_failure(&saved));
                saving.state().record_setback(StateLine::Failed(saved.clone()));
                FailedChildren { saved, is_older, rows: BTreeSet::new() }
            });
            of_step.rows.insert(child.row().number());
        }
        child = parent;
    }
}
