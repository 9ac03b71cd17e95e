//! The lanes that a run was given, before any has started.

use smol_str::SmolStr;

use super::targets::Batch;
use crate::error::{StepError, StepResult};
use crate::guard;
use crate::plan::Plan;
use crate::report::{LaneId, LaneReport, RowKind};

#[derive(Default)]
pub(super) struct LaneList {
    /// Every lane, as not yet run.
    reports: Vec<LaneReport>,
    /// Their targets, in the same order.
    batches: Vec<Batch>,
}

impl LaneList {
    /// Adds a lane for each item, of which `split` makes a name and a target. Both are user code.
    pub(super) fn add<T: Send + Sync + 'static, I>(
        &mut self,
        plan: &Plan<T>,
        items: impl IntoIterator<Item = I>,
        mut split: impl FnMut(I) -> StepResult<(SmolStr, T)>,
    ) -> StepResult {
        let mut targets = Vec::new();
        let listed = guard::catch(|| {
            let items = items.into_iter();
            // Only a hint, which may be absurd.
            let expected = items.size_hint().0;
            let _ = (targets.try_reserve(expected), self.reports.try_reserve(expected));
            for item in items {
                let (name, target) = split(item)?;
                self.reports.push(LaneReport::not_run(
                    LaneId { outline: plan.compiled.outline.clone(), name },
                    RowKind::Lane,
                ));
                targets.push(target);
            }
            Ok(())
        });
        self.batches
            .push(Batch { plan: plan.compiled.clone(), targets: Box::new(targets.into_iter()) });
        let explain = |error: StepError| {
            error.context(format_args!("cannot list the lanes of plan '{}'", plan.name()))
        };
        listed.flatten().map_err(explain)
    }

    /// Puts the lanes of `other` after the first `position` batches.
    pub(super) fn insert(&mut self, position: usize, other: Self) {
        let before: usize = self.batches[..position].iter().map(|batch| batch.targets.len()).sum();
        self.reports.splice(before..before, other.reports);
        self.batches.splice(position..position, other.batches);
    }

    pub(super) fn len(&self) -> usize {
        self.reports.len()
    }

    pub(super) fn reports(&self) -> &[LaneReport] {
        &self.reports
    }

    pub(super) fn reports_mut(&mut self) -> &mut [LaneReport] {
        &mut self.reports
    }

    pub(super) fn batches(&self) -> &[Batch] {
        &self.batches
    }

    /// Drops the lanes that `keep` does not list as true, and gives the panics of those drops.
    pub(super) fn retain(&mut self, keep: &[bool]) -> Vec<StepError> {
        let (mut for_lanes, mut for_targets) = (keep.iter(), keep.iter());
        self.reports.retain(|_| for_lanes.next() == Some(&true));
        self.reports.shrink_to_fit();
        let mut keeps = || for_targets.next() == Some(&true);
        self.batches.iter_mut().flat_map(|batch| batch.targets.retain(&mut keeps)).collect()
    }

    pub(super) fn into_parts(self) -> (Vec<LaneReport>, Vec<Batch>) {
        (self.reports, self.batches)
    }
}
