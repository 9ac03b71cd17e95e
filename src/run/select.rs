//! Picking the lanes that run: shards, filters, and what a [rerun](super::rerun) leaves out.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::mem::take;
use std::time::Duration;

use super::rerun::{Earlier, Pick, RerunTerms};
use super::{Run, RunSpec};
use crate::error::{StepError, StepResult};
use crate::report::{
    Accepted, Checksum, ChildPlans, LaneId, LaneReport, PlanDigest, Report, Selection, Shard,
    Verdict,
};
use crate::text::Count;
use crate::{guard, hash};

impl Run {
    /// Runs only shard `index` of `of`, counted from 1. [`Report::merge`]
    /// joins the shards' reports.
    ///
    /// By default a lane's shard follows from its plan's name and its own, by a hash that never
    /// changes; [`split_by_count`](Self::split_by_count) and
    /// [`split_by_duration`](Self::split_by_duration) are more even. Locks and barriers hold within
    /// a shard. A shard that tested nothing is judged when it is merged, and an index out of range
    /// fails the run.
    pub fn shard(mut self, index: usize, of: usize) -> Self {
        self.root.selector.shard = Some(Shard { index, of });
        self
    }

    /// Runs only the lanes of this shard that `keep` accepts. Each call adds a filter, and all must.
    ///
    /// The others are absent, from barriers and the report too. If no lane of any shard is
    /// accepted, the run fails. `keep` is asked about the lanes of other shards too, so that a
    /// merge can tell whether all had the same filter.
    pub fn filter(mut self, keep: impl Fn(&LaneId) -> bool + Send + 'static) -> Self {
        self.root.selector.filters.push(Box::new(keep));
        self
    }

    /// Lets the run pass though it tested nothing: a list of its lanes is empty, its filter accepts
    /// none, or every lane is skipped.
    pub fn allow_empty(mut self) -> Self {
        self.spec.options.allow_empty = true;
        self
    }

    /// Gives each [`shard`](Self::shard) the same number of lanes, to within one.
    ///
    /// Every shard must split in the same way, which [`Report::merge`] checks. Unlike under the
    /// hash, a new lane can move others to another shard. A run without shards has nothing to split.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// let mut plan = laneway::Plan::<u32>::builder("pools");
    /// plan.step("scale", async |_cx| Ok(()));
    ///
    /// let report = plan.build()?.run(1..=15).shard(2, 5).split_by_count().await;
    /// assert_eq!(report.lanes().len(), 3);
    /// # Ok(()) }
    /// ```
    pub fn split_by_count(mut self) -> Self {
        self.root.selector.split = Split::by_count();
        self
    }

    /// Gives each [`shard`](Self::shard) about the same total time, by how long the lanes took in
    /// `earlier`. See also [`split_by_count`](Self::split_by_count).
    ///
    /// Every shard needs the same report, so give it a whole or a merged one. A lane that was
    /// skipped there, or did not run to its end, counts as the mean of the others. With no others,
    /// the split is by count.
    pub fn split_by_duration(mut self, earlier: &Report) -> Self {
        self.root.selector.split = Split::by_duration(earlier);
        self
    }

    /// Splits by the hash of each lane's name, which is the default.
    pub fn split_by_hash(mut self) -> Self {
        self.root.selector.split = Split::Hash;
        self
    }
}

type Filter = Box<dyn Fn(&LaneId) -> bool + Send>;

/// The options that pick among a run's lanes. The default picks them all.
#[derive(Default)]
pub(super) struct Selector {
    pub(super) shard: Option<Shard>,
    pub(super) filters: Vec<Filter>,
    pub(super) split: Split,
    pub(super) earlier: Option<Earlier>,
}

/// A selector that waits until all the lanes are known, which may be after the setup. A run of
/// child lanes has the default.
#[derive(Default)]
pub(super) struct Picker {
    pub(super) selector: Selector,
    terms: RerunTerms,
    /// In a rerun, the child plans that passed under the lanes which were left out.
    pub(super) relied_on: ChildPlans,
}

impl Picker {
    pub(super) fn new(selector: Selector, terms: RerunTerms) -> Self {
        Self { selector, terms, relied_on: ChildPlans::default() }
    }

    /// What the report says of how `lanes` are picked, before they have been.
    pub(super) fn describe(&self, run: &RunSpec, lanes: &[LaneReport]) -> Selection {
        let unanswered =
            self.selector.earlier.as_ref().map(|earlier| earlier.unanswered(run, self.terms));
        Selection {
            unanswered: unanswered.unwrap_or_default(),
            resumed: run.restoration.as_ref().is_some_and(|it| it.is_resumed()),
            ..self.selector.describe(lanes, run.options.allow_empty)
        }
    }

    /// Drops the lanes that are not selected, and completes `selection`. This uses up the selector.
    pub(super) fn apply(&mut self, run: &mut RunSpec, selection: &mut Selection) -> StepResult {
        let mut selector = take(&mut self.selector);
        if selector.keeps_all() {
            return Ok(());
        }
        let earlier = selector.earlier.take();
        // The selector is dropped under the guard too, since its filters are the user's.
        let mut picks =
            guard::catch(|| { selector }.pick(run.lanes.reports(), selection)).flatten()?;
        if let Some(earlier) = earlier {
            self.relied_on = earlier.apply(run, self.terms, &mut picks, selection);
        }
        let keep: Vec<_> = picks.into_iter().map(|pick| pick == Pick::Runs).collect();
        run.refusals.extend(run.lanes.retain(&keep));
        Ok(())
    }
}

impl Selector {
    pub(super) fn check(&self) -> Result<(), String> {
        match self.shard {
            Some(Shard { index, of }) if !(1..=of).contains(&index) => {
                Err(format!("shard {index} of {of} is out of range: shards count from 1"))
            }
            _ => Ok(()),
        }
    }

    fn describe(&self, lanes: &[LaneReport], allow_empty: bool) -> Selection {
        let mut selection = Selection {
            offered: lanes.len(),
            shard: self.shard,
            filtered: !self.filters.is_empty(),
            rerun: self.earlier.is_some(),
            allow_empty,
            ..Selection::default()
        };
        if !self.keeps_all() {
            selection.plans = PlanDigest::of(lanes);
        }
        selection
    }

    fn keeps_all(&self) -> bool {
        self.shard.is_none() && self.filters.is_empty() && self.earlier.is_none()
    }

    /// Whether each lane is in the shard and passes the filters. `selection` gets the digests.
    fn pick(&self, lanes: &[LaneReport], selection: &mut Selection) -> StepResult<Vec<Pick>> {
        let Shard { index, of } = self.shard.unwrap_or(Shard { index: 1, of: 1 });
        let ids = || lanes.iter().map(LaneReport::id);
        let shards = self.split.assign(lanes, of);
        if of > 1 && !matches!(self.split, Split::Hash) {
            selection.split = Some(Checksum::of_lanes(ids().zip(shards.iter().copied())));
        }
        // Its own lanes come first, for a filter that keeps count.
        let mut accepted = vec![false; lanes.len()];
        for own in [true, false] {
            for (at, id) in ids().enumerate().filter(|&(at, _)| (shards[at] == index) == own) {
                accepted[at] = self.filters.iter().all(|keep| keep(id));
            }
        }
        if !selection.allow_empty && !accepted.contains(&true) {
            let example = ids().next().map(|id| format!(", such as {id}")).unwrap_or_default();
            return Err(StepError::without_line(format!(
                "the filter matches none of the run's {}{example}",
                Count(lanes.len(), "lane")
            )));
        }
        if selection.filtered {
            let kept =
                ids().zip(&accepted).filter(|(_, accepted)| **accepted).map(|(id, _)| (id, 0));
            selection.accepted =
                Some(Accepted { count: kept.clone().count(), lanes: Checksum::of_lanes(kept) });
        }
        let pick = |(is_accepted, shard)| match is_accepted {
            _ if shard != index => Pick::InOtherShard,
            true => Pick::Runs,
            false => Pick::LeftOut,
        };
        Ok(accepted.into_iter().zip(shards).map(pick).collect())
    }
}

/// Which shard gets which lane. Every shard works this out alone, so it must not depend on the
/// order of the lanes, and must never change between versions.
#[derive(Default)]
pub(super) enum Split {
    #[default]
    Hash,
    /// By how long each lane took. With no durations, that is by count.
    Even(HashMap<LaneId, Duration>),
}

impl Split {
    fn by_count() -> Self {
        Self::Even(HashMap::new())
    }

    fn by_duration(earlier: &Report) -> Self {
        let ended = |lane: &&LaneReport| {
            matches!(lane.verdict(), Verdict::Passed | Verdict::Failed)
                && lane.skip_reason().is_none()
        };
        let lanes = earlier.lanes().iter().filter(ended);
        Self::Even(lanes.map(|lane| (lane.id().clone(), lane.duration())).collect())
    }

    /// The shard of each lane, from 1 to `of`.
    fn assign(&self, lanes: &[LaneReport], of: usize) -> Vec<usize> {
        let ids = lanes.iter().map(LaneReport::id);
        let Self::Even(durations) = self else {
            let by_hash = |id: &LaneId| hash::stable(0, &[id.plan(), id.name()]) % of as u64;
            return ids.map(|id| by_hash(id) as usize + 1).collect();
        };
        let known = |id| durations.get(id).map(Duration::as_nanos);
        let (total, count) =
            ids.clone().filter_map(known).fold((0, 0), |(sum, count), one| (sum + one, count + 1));
        let mean = total.checked_div(count).unwrap_or(0);
        let mut longest_first: Vec<_> =
            ids.enumerate().map(|(at, id)| (Reverse(known(id).unwrap_or(mean)), id, at)).collect();
        longest_first.sort_unstable();

        // Each goes to the shard with the least time so far, and among equals the fewest lanes.
        let mut loads: BinaryHeap<_> =
            (1..=of.min(lanes.len())).map(|shard| Reverse((0_u128, 0_usize, shard))).collect();
        let mut shards = vec![0; lanes.len()];
        for (Reverse(duration), _, at) in longest_first {
            if let Some(mut least) = loads.peek_mut() {
                let (time, count, shard) = least.0;
                (shards[at], least.0) = (shard, (time + duration, count + 1, shard));
            }
        }
        shards
    }
}
