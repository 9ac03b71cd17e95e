//! Picking the lanes that run: shards, filters, labels, and what a [rerun](super::rerun) leaves out.

use std::cell::LazyCell;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::iter::repeat;
use std::mem::take;

use super::durations::{Durations, LaneOrder};
use super::rerun::{Earlier, Pick, RerunTerms};
use super::{Run, RunSpec};
use crate::error::{StepError, StepResult};
use crate::expression::LabelExpression;
use crate::report::{
    Accepted, Checksum, ChildPlans, Labels, LaneId, LaneReport, PlanDigest, Report, Selection,
    Shard,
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

    /// Runs only the lanes whose [labels](crate::PlanBuilder::labels) satisfy an expression, as a
    /// [`filter`](Self::filter) does. Each call adds one, and all must hold.
    ///
    /// It has labels, brackets, `!` for not, `&` for and, and `|` for or, which bind in that order. The run is
    /// refused if the expression is wrong, or selects no lane.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// let mut plan = laneway::Plan::<u32>::builder("pools");
    /// plan.labels(|_| ["smoke"]).labels(|&nodes| (nodes > 100).then_some("slow"));
    /// plan.step("scale", async |_cx| Ok(()));
    ///
    /// let report = plan.build()?.run([3, 500]).select("smoke & !(slow | gpu)").await;
    /// assert_eq!(report.lanes().len(), 1);
    /// # Ok(()) }
    /// ```
    pub fn select(mut self, expression: impl AsRef<str>) -> Self {
        match LabelExpression::parse(expression.as_ref()) {
            Ok(expression) => self.root.selector.expressions.push(expression),
            Err(problem) => self.spec.refuse(problem),
        }
        self
    }

    /// Gives those labels to all its top-level lanes.
    #[cfg(feature = "harness")]
    pub(crate) fn labelled(mut self, labels: Vec<String>) -> Self {
        match super::lanes::checked_labels(labels.into_iter()) {
            Ok(labels) => self.root.selector.labels = labels,
            Err(error) => self.spec.refusals.push(error),
        }
        self
    }

    /// Has it pass, with [`Selection::unselected`], if only the filters and expressions that it gets from now on
    /// leave it with no lane.
    #[cfg(feature = "harness")]
    pub(crate) fn excusing_empty_selection(mut self) -> Self {
        let selector = &mut self.root.selector;
        selector.unexcused = Some((selector.filters.len(), selector.expressions.len()));
        self
    }

    /// The labels of its lanes, if it is known already that it would be so excused.
    #[cfg(feature = "harness")]
    pub(crate) fn unselected(&mut self) -> Option<Labels> {
        let Self { spec: run, root: super::RootOptions { selector, .. } } = self;
        run.lanes.label_all(&selector.labels);
        let (lanes, [own, excused]) = (run.lanes.reports(), selector.parts());
        let is_known =
            selector.unexcused.is_some() && !run.setup.is_yet_to_list() && run.refusals.is_empty();
        let is_sound = || {
            run.options.allow_empty
                || (run.lanes.check_not_empty().is_ok() && lanes.iter().any(|it| own.accepts(it)))
        };
        let holds =
            guard::catch(|| is_known && !lanes.iter().any(|it| excused.accepts(it)) && is_sound());
        holds.is_ok_and(|holds| holds).then(|| labels_of(lanes))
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
        self.root.selector.split = Split::Even(Durations::default());
        self
    }

    /// Gives each [`shard`](Self::shard) about the same total time, by how long the lanes took in
    /// `earlier`. See also [`split_by_count`](Self::split_by_count).
    ///
    /// Every shard needs the same report, so give it a whole or a merged one. A lane that was
    /// skipped there, or did not run to its end, counts as the mean of the others. With no others,
    /// the split is by count.
    pub fn split_by_duration(mut self, earlier: &Report) -> Self {
        self.root.selector.split = Split::Even(Durations::of(earlier));
        self
    }

    /// Splits by the hash of each lane's name, which is the default.
    pub fn split_by_hash(mut self) -> Self {
        self.root.selector.split = Split::Hash;
        self
    }
}

type Filter = Box<dyn Fn(&LaneId) -> bool + Send>;

/// The options that pick among and order a run's lanes. The default picks them all.
#[derive(Default)]
pub(super) struct Selector {
    pub(super) shard: Option<Shard>,
    pub(super) filters: Vec<Filter>,
    pub(super) expressions: Vec<LabelExpression>,
    /// Those that every lane has beside its own.
    pub(super) labels: Labels,
    /// If the later filters and expressions may leave no lane, how many of each come before them.
    pub(super) unexcused: Option<(usize, usize)>,
    pub(super) split: Split,
    pub(super) earlier: Option<Earlier>,
    pub(super) order: LaneOrder,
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
        let mut selection = self.selector.describe(lanes, run.options.allow_empty);
        selection.resumed = run.restoration.as_ref().is_some_and(|it| it.is_resumed());
        if let Some(earlier) = &self.selector.earlier {
            selection.unanswered = earlier.unanswered(run, self.terms);
            selection.add_child_failures(earlier.child_failures(run, self.terms));
        }
        selection
    }

    /// Drops the lanes that are not selected, and completes `selection`. This uses up the selector.
    pub(super) fn apply(&mut self, run: &mut RunSpec, selection: &mut Selection) -> StepResult {
        let mut selector = take(&mut self.selector);
        if selector.keeps_all() {
            take_over_failures(run, repeat(Pick::Runs), selection);
            return Ok(());
        }
        let earlier = selector.earlier.take();
        // The selector is dropped under the guard too, since its filters are the user's.
        let mut picks =
            guard::catch(|| { selector }.pick(run.lanes.reports(), selection)).flatten()?;
        if let Some(earlier) = earlier {
            self.relied_on = earlier.apply(run, self.terms, &mut picks, selection);
        }
        take_over_failures(run, picks.iter().copied(), selection);
        let keep: Vec<_> = picks.into_iter().map(|pick| pick == Pick::Runs).collect();
        run.refusals.extend(run.lanes.retain(&keep));
        Ok(())
    }
}

/// Holds a resume to what its saved state has left open, as a rerun is held to its earlier report.
fn take_over_failures(run: &RunSpec, picks: impl Iterator<Item = Pick>, selection: &mut Selection) {
    let Some(restoration) = &run.restoration else { return };
    let names = run.lanes.reports().iter().map(|lane| (lane.id.plan(), lane.id.name()));
    let picks = LazyCell::new(|| names.zip(picks).collect::<HashMap<_, _>>());
    selection.unanswered = restoration.unanswered(|it| picks.contains_key(&(&*it.plan, &*it.name)));
    selection
        .unanswered
        .retain(|it| Pick::must_answer(picks.get(&(&*it.plan, &*it.lane)).copied(), it));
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
            filtered: self.is_filtered(),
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
        self.shard.is_none() && !self.is_filtered() && self.earlier.is_none()
    }

    fn is_filtered(&self) -> bool {
        !self.filters.is_empty() || !self.expressions.is_empty()
    }

    /// What must leave some lane, and what need not.
    fn parts(&self) -> [LaneCriteria<'_>; 2] {
        let (filters, expressions) =
            self.unexcused.unwrap_or((self.filters.len(), self.expressions.len()));
        let (filters, expressions) =
            (self.filters.split_at(filters), self.expressions.split_at(expressions));
        [LaneCriteria(filters.0, expressions.0), LaneCriteria(filters.1, expressions.1)]
    }

    fn why_none(&self, lanes: &[LaneReport], labels: &Labels) -> String {
        let count = Count(lanes.len(), "lane");
        if self.expressions.is_empty()
            || lanes.iter().any(|lane| LaneCriteria(&[], &self.expressions).accepts(lane))
        {
            let example = lanes.first().map(|lane| format!(", such as {}", lane.id));
            return format!(
                "the filter matches none of the run's {count}{}",
                example.unwrap_or_default()
            );
        }
        let expressions: Vec<_> = self.expressions.iter().map(ToString::to_string).collect();
        format!("{} selects none of the run's {count}; {labels}", expressions.join(" with "))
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
        let (mut accepted, [unexcused, excused], mut is_sound) =
            (vec![false; lanes.len()], self.parts(), selection.allow_empty);
        for own in [true, false] {
            for (at, lane) in
                lanes.iter().enumerate().filter(|&(at, _)| (shards[at] == index) == own)
            {
                let passes = unexcused.accepts(lane);
                (accepted[at], is_sound) = (passes && excused.accepts(lane), is_sound || passes);
            }
        }
        if !accepted.contains(&true) {
            let labels = labels_of(lanes);
            if self.unexcused.is_some() && is_sound {
                (selection.unselected, selection.allow_empty) = (Some(labels), true);
            } else if !selection.allow_empty {
                return Err(StepError::without_line(self.why_none(lanes, &labels)));
            }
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

struct LaneCriteria<'a>(&'a [Filter], &'a [LabelExpression]);

impl LaneCriteria<'_> {
    /// This calls user code.
    fn accepts(&self, lane: &LaneReport) -> bool {
        let has = |label: &str| lane.labels().any(|it| it == label);
        self.1.iter().all(|expression| expression.holds(has))
            && self.0.iter().all(|keep| keep(&lane.id))
    }
}

fn labels_of(lanes: &[LaneReport]) -> Labels {
    lanes.iter().flat_map(|lane| lane.labels.as_slice()).cloned().collect()
}

/// Which shard gets which lane. Every shard works this out alone, so it must not depend on the
/// order of the lanes, and must never change between versions.
#[derive(Default)]
pub(super) enum Split {
    #[default]
    Hash,
    /// By how long each lane took. With no durations, that is by count.
    Even(Durations),
}

impl Split {
    /// The shard of each lane, from 1 to `of`.
    fn assign(&self, lanes: &[LaneReport], of: usize) -> Vec<usize> {
        let ids = lanes.iter().map(LaneReport::id);
        let Self::Even(durations) = self else {
            let by_hash = |id: &LaneId| hash::stable(0, &[id.plan(), id.name()]) % of as u64;
            return ids.map(|id| by_hash(id) as usize + 1).collect();
        };
        let times = durations.estimates(lanes).into_iter().map(Reverse);
        let mut longest_first: Vec<_> =
            times.zip(ids).zip(0..).map(|((time, id), at)| (time, id, at)).collect();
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
