//! Saving a child lane's failure as one of its ancestors' steps too, for as long as it stands.
//!
//! A parent may be killed before it hears of that, or fail with an error of its own. Its step must then pass on a
//! resume, since a skip or a known failure may come before it has run any child.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::saving::SavingLane;
use super::scope::Attempt;
use super::shared::LaneShared;
use crate::graph::StepIndex;
use crate::guard::lock;
use crate::report::{Actor, LaneReport, OpenFailure};
use crate::store::{SavedFailure, StateLine};

/// Those of one lane, by its step. A lane that is not saved has them too, since it must not pass for sound.
pub(super) type FailedChildren = Arc<Mutex<BTreeMap<StepIndex, OfStep>>>;

pub(super) struct OfStep {
    /// The attempt that started each, by its row. There is always one.
    rows: BTreeMap<u32, Actor>,
    /// What the state has of them, unless that had it already, in which case these children cannot take it back.
    saved: Option<(Arc<SavingLane>, SavedFailure)>,
}

impl OfStep {
    /// Saves the failure. This blocks briefly.
    fn begin(lane: &LaneShared, by: &Actor) -> Self {
        let saved = lane.saving().and_then(|saving| {
            let saved = saving.own_failure(lane, OpenFailure::of_children(by));
            let is_new = !saving.state().read(|lanes| lanes.has_failure(&saved));
            saving.state().record_setback(StateLine::Failed(saved.clone()));
            is_new.then_some((saving, saved))
        });
        Self { rows: BTreeMap::new(), saved }
    }

    fn latest_attempt(&self) -> Option<&Actor> {
        self.rows.values().max_by_key(|by| (by.lane_attempt, by.attempt))
    }

    fn take_back(&self) {
        if let Some((saving, saved)) = &self.saved {
            saving.state().record_setback(StateLine::Answered(saved.clone()));
        }
    }
}

fn parent_of(child: &LaneShared) -> Option<(&LaneShared, Attempt)> {
    child.hosts().find_map(|host| Some((&*host.lane, host.state.attempt()?)))
}

/// Notes a failure of `child` in each of its ancestors, if the run has a saved state.
pub(crate) fn save_for_ancestors(mut child: &LaneShared) {
    while let Some((parent, attempt)) =
        parent_of(child).filter(|_| child.run().states().count() > 0)
    {
        if let Some(all) =
            parent.with(|state| state.failed_children.get_or_insert_default().clone())
        {
            let (mut all, by) = (lock(&all), parent.step_actor(attempt.step, attempt.number));
            let of_step = all.entry(attempt.step).or_insert_with(|| OfStep::begin(parent, &by));
            of_step.rows.insert(child.row().number(), by);
        }
        child = parent;
    }
}

/// The attempts whose children's failures stand, unless their step has passed since.
#[inline]
pub(crate) fn attempts_with_failed_children(lane: &LaneShared) -> Vec<Actor> {
    let all = lane.if_any(|state| state.failed_children.clone());
    all.map(|all| lock(&all).values().filter_map(OfStep::latest_attempt).cloned().collect())
        .unwrap_or_default()
}

/// What the report of a lane that is ending may answer.
pub(crate) struct FamilyFailures {
    own: Option<FailedChildren>,
    /// Its parent's, with that step and its own row.
    of_parent: Option<(FailedChildren, StepIndex, u32)>,
}

impl FamilyFailures {
    #[inline]
    pub(crate) fn of(lane: &LaneShared) -> Self {
        let of = |lane: &LaneShared| lane.if_any(|state| state.failed_children.clone());
        let of_parent = parent_of(lane)
            .and_then(|(it, attempt)| Some((of(it)?, attempt.step, lane.row().number())));
        Self { own: of(lane), of_parent }
    }

    /// Takes back those that need no more answers, and gives those of its own that do.
    #[inline]
    pub(crate) fn settle(self, report: &LaneReport) -> Vec<OpenFailure> {
        let mut open = Vec::new();
        for (_, of_step) in self.own.iter().flat_map(|it| std::mem::take(&mut *lock(it))) {
            match of_step.latest_attempt().filter(|by| !report.records().answer_children_of(by)) {
                Some(by) => open.push(OpenFailure::of_children(by)),
                None => of_step.take_back(),
            }
        }
        let is_sound = |_: &_| open.is_empty() && report.unanswered().is_empty();
        if let Some((all, step, row)) = self.of_parent.filter(is_sound) {
            let mut all = lock(&all);
            if all
                .get_mut(&step)
                .is_some_and(|it| it.rows.remove(&row).is_some() && it.rows.is_empty())
            {
                all.remove(&step).inspect(OfStep::take_back);
            }
        }
        open
    }
}
