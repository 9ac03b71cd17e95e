//! Picking the lanes that run.

use super::earlier::{Earlier, Pick, RerunContext};
use super::refusal::refusal;
use super::split::Split;
use crate::error::StepResult;
use crate::guard;
use crate::report::ChildPlans;
use crate::report::{Accepted, Checksum, LaneId, LaneReport, PlanDigest, Selection, Shard};
use crate::text::Count;

type Filter = Box<dyn Fn(&LaneId) -> bool + Send>;

#[derive(Default)]
pub(super) struct Selector {
    shard: Option<Shard>,
    filters: Vec<Filter>,
    split: Split,
    earlier: Option<Earlier>,
    allow_empty: bool,
}

impl Selector {
    pub(super) fn set_shard(&mut self, shard: Shard) {
        self.shard = Some(shard);
    }

    pub(super) fn set_split(&mut self, split: Split) {
        self.split = split;
    }

    pub(super) fn add_filter(&mut self, filter: Filter) {
        self.filters.push(filter);
    }

    pub(super) fn set_earlier(&mut self, earlier: Earlier) {
        self.earlier = Some(earlier);
    }

    pub(super) fn allow_empty(&mut self) {
        self.allow_empty = true;
    }

    pub(super) fn allows_empty(&self) -> bool {
        self.allow_empty
    }

    /// The first option that picks among the lanes, if any is set.
    pub(super) fn picking_option(&self) -> Option<&'static str> {
        let options = [
            (self.shard.is_some(), "shard"),
            (!self.filters.is_empty(), "filter"),
            (self.earlier.is_some(), "rerun"),
            (!matches!(self.split, Split::Hash), "a split"),
        ];
        options.into_iter().find_map(|(is_set, option)| is_set.then_some(option))
    }

    #[cfg(feature = "temporal")]
    pub(super) fn has_shard(&self) -> bool {
        self.shard.is_some()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match self.shard {
            Some(Shard { index, of }) if !(1..=of).contains(&index) => {
                Err(format!("shard {index} of {of} is out of range: shards count from 1"))
            }
            _ => Ok(()),
        }
    }

    /// `None` unless this is a rerun.
    #[cfg(feature = "harness")]
    pub(super) fn proven(&self, run: RerunContext<'_>) -> Option<super::earlier::Proven> {
        Some(self.earlier.as_ref()?.proven(run))
    }

    /// What the report says of how it picks from `lanes`, before it has.
    pub(super) fn describe(&self, lanes: &[LaneReport]) -> Selection {
        let mut selection = Selection {
            offered: lanes.len(),
            shard: self.shard,
            filtered: !self.filters.is_empty(),
            rerun: self.earlier.is_some(),
            allow_empty: self.allow_empty,
            ..Selection::default()
        };
        if !self.keeps_all() {
            selection.plans = PlanDigest::of(lanes);
        }
        selection
    }

    /// Whether each lane runs, and the child plans of those that a rerun leaves out. `None` if all
    /// run. `selection` gets the rest of its story.
    pub(super) fn select(
        mut self,
        run: RerunContext<'_>,
        selection: &mut Selection,
    ) -> StepResult<Option<(Vec<bool>, ChildPlans)>> {
        if self.keeps_all() {
            return Ok(None);
        }
        let earlier = self.earlier.take();
        // It goes under the guard itself, since its filters are the user's to drop.
        let mut picks = guard::catch(|| { self }.pick(run.lanes, selection)).flatten()?;
        let relied_on = earlier.map(|earlier| earlier.apply(run, &mut picks, selection));
        let keep = picks.into_iter().map(|pick| pick == Pick::Runs).collect();
        Ok(Some((keep, relied_on.unwrap_or_default())))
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
