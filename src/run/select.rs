//! Picking the lanes that run, and refusing a run that cannot.

use super::builder::Run;
use super::rerun::Earlier;
use super::split::Split;
use crate::error::{Class, StepError, StepResult};
use crate::guard;
use crate::limits::{MAX_NAME, MAX_PLANNED};
use crate::plan::Action;
use crate::report::{Accepted, Digest, LaneId, LaneReport, PlanDigest, Selection, Shard};
use crate::shape::first_repeat;
use crate::text::{Count, Number, bounded};

type Filter = Box<dyn Fn(&LaneId) -> bool + Send>;

#[derive(Default)]
pub(super) struct Selector {
    shard: Option<Shard>,
    filters: Vec<Filter>,
    pub(super) split: Split,
    pub(super) earlier: Option<Earlier>,
    allow_empty: bool,
}

impl Run {
    /// Runs only shard `index` of `of`, counted from 1. [`Report::merge`](crate::Report::merge)
    /// joins the shards' reports.
    ///
    /// By default a lane's shard follows from its plan's name and its own, by a hash that never
    /// changes; [`split_by_count`](Self::split_by_count) and
    /// [`split_by_duration`](Self::split_by_duration) are more even. Locks and barriers hold within
    /// a shard. An empty shard passes, and an index out of range fails the run.
    pub fn shard(mut self, index: usize, of: usize) -> Self {
        self.selector.shard = Some(Shard { index, of });
        self
    }

    /// Runs only the lanes of this shard that `keep` accepts. Each call adds a filter, and all must.
    ///
    /// The others are absent, from barriers and the report too. If no lane of any shard is
    /// accepted, the run fails. `keep` is asked about the lanes of other shards too, so that a
    /// merge can tell whether all had the same filter.
    pub fn filter(mut self, keep: impl Fn(&LaneId) -> bool + Send + 'static) -> Self {
        self.selector.filters.push(Box::new(keep));
        self
    }

    /// Lets the run pass when it is given no lanes, or its filter accepts none.
    pub fn allow_empty(mut self) -> Self {
        self.selector.allow_empty = true;
        self
    }

    /// Drops the lanes that are not selected, and adds to `refusals` whatever is wrong.
    pub(super) fn select(&mut self) -> Selection {
        let proven = self.proven();
        let selector = std::mem::take(&mut self.selector);
        let mut selection = Selection {
            offered: self.lanes.len(),
            shard: selector.shard,
            filtered: !selector.filters.is_empty(),
            rerun: proven.is_some(),
            ..Selection::default()
        };
        let keeps_all = selection.shard.is_none() && !selection.filtered && !selection.rerun;
        if !keeps_all {
            selection.plans = PlanDigest::of(&self.lanes);
        }
        let checked = self.check_lanes(selector.allow_empty).map_err(refusal);
        // The selector goes under the guard too, since its filters are the user's to drop.
        let pick = || match keeps_all {
            true => Ok(None),
            false => { selector }.pick(&self.lanes, &mut selection).map(Some),
        };
        let picked = checked.and_then(|()| guard::catch(pick).flatten());
        match picked {
            Ok(Some(mut keep)) => {
                if let Some(proven) = proven {
                    keep.iter_mut().zip(proven.lanes).for_each(|(keep, proven)| *keep &= !proven);
                    selection.rerun_reason = proven.doubt;
                }
                self.retain(&keep);
            }
            Ok(None) => {}
            Err(error) => self.refusals.push(error),
        }
        let planned: usize =
            self.batches.iter().map(|batch| batch.targets.len() * batch.plan.steps.len()).sum();
        if planned > MAX_PLANNED {
            let (steps, limit) = (Count(planned, "step"), Number(MAX_PLANNED));
            self.refusals.push(refusal(format!(
                "the run has {steps} over all its lanes, and the limit is {limit}"
            )));
            // A report that listed them would be too large to write or load.
            self.retain(&[]);
        }
        self.refusals.extend(self.check_policy().err().map(refusal));
        selection
    }

    fn retain(&mut self, keep: &[bool]) {
        let (mut for_lanes, mut for_targets) = (keep.iter(), keep.iter());
        self.lanes.retain(|_| for_lanes.next() == Some(&true));
        self.lanes.shrink_to_fit();
        for batch in &mut self.batches {
            self.refusals.extend(batch.targets.retain(&mut || for_targets.next() == Some(&true)));
        }
    }

    fn check_lanes(&self, allow_empty: bool) -> Result<(), String> {
        let ids = || self.lanes.iter().map(LaneReport::id);
        if self.lanes.is_empty() && !allow_empty && self.refusals.is_empty() {
            Err("the run has no lanes; `allow_empty` lets such a run pass".to_owned())
        } else if let Some(id) = ids().find(|id| id.name().len() > MAX_NAME) {
            Err(format!(
                "a lane's name is over the limit of {} bytes: {}",
                Number(MAX_NAME),
                bounded(id, 100)
            ))
        } else if let Some(id) = first_repeat(ids()) {
            Err(format!("lane '{}' of plan '{}' is repeated", id.name(), id.plan()))
        } else if let Some(name) = first_repeat(self.monitors.iter().map(|monitor| &monitor.name)) {
            Err(format!("the run's monitor '{name}' is repeated"))
        } else {
            Ok(())
        }
    }

    fn check_policy(&self) -> Result<(), String> {
        let batches = || self.batches.iter().filter(|batch| batch.targets.len() > 0);
        if self.concurrency == Some(0) {
            return Err("the run's concurrency is zero".to_owned());
        } else if matches!(self.rules.max_failures, Some((0, _))) {
            return Err(
                "the run's max_failures is zero; give 1 to stop at the first failure".to_owned()
            );
        }
        let Some(concurrency) = self.concurrency.filter(|&at_once| at_once < self.lanes.len())
        else {
            return Ok(());
        };
        for batch in batches() {
            if let Some(step) =
                batch.plan.steps.iter().position(|def| matches!(def.action, Action::Barrier))
            {
                let (outline, lanes) = (&batch.plan.outline, Count(self.lanes.len(), "lane"));
                return Err(format!(
                    "barrier '{}' of plan '{}' needs every lane running at once, but the run has {lanes} and a concurrency of {concurrency}",
                    outline.steps[step], outline.plan,
                ));
            }
        }
        Ok(())
    }
}

impl Selector {
    /// Whether each lane is in the shard and passes the filters. `selection` gets the digests.
    fn pick(&self, lanes: &[LaneReport], selection: &mut Selection) -> StepResult<Vec<bool>> {
        let Shard { index, of } = self.shard.unwrap_or(Shard { index: 1, of: 1 });
        if !(1..=of).contains(&index) {
            return Err(refusal(format!(
                "shard {index} of {of} is out of range: shards count from 1"
            )));
        }
        let ids = || lanes.iter().map(LaneReport::id);
        let shards = self.split.assign(lanes, of);
        if of > 1 && !matches!(self.split, Split::Hash) {
            selection.split = Some(Digest::of_lanes(ids().zip(shards.iter().copied())));
        }
        // Its own lanes come first, for a filter that keeps count.
        let mut accepted = vec![false; lanes.len()];
        for own in [true, false] {
            for (at, id) in ids().enumerate().filter(|&(at, _)| (shards[at] == index) == own) {
                accepted[at] = self.filters.iter().all(|keep| keep(id));
            }
        }
        if !self.allow_empty && !accepted.contains(&true) {
            let example = ids().next().map(|id| format!(", such as {id}")).unwrap_or_default();
            return Err(refusal(format!(
                "the filter matches none of the run's {}{example}",
                Count(lanes.len(), "lane")
            )));
        }
        if selection.filtered {
            let kept =
                ids().zip(&accepted).filter(|(_, accepted)| **accepted).map(|(id, _)| (id, 0));
            selection.accepted =
                Some(Accepted { count: kept.clone().count(), lanes: Digest::of_lanes(kept) });
        }
        Ok(accepted.into_iter().zip(shards).map(|(kept, shard)| kept && shard == index).collect())
    }
}

/// An error of the run itself, which has no line in the user's source.
pub(crate) fn refusal(message: String) -> StepError {
    StepError::new(message, Class::default())
}
