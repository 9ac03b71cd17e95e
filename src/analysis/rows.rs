//! Every row of a report by its number, and which row each stands under.

use std::cmp::Reverse;
use std::iter::successors;

use foldhash::HashMap;

use crate::limits::MAX_DEPTH;
use crate::report::{Actor, Failure, LaneId, LaneReport, Report, Status};

/// The setups, the monitors, the lanes, and last the superseded rows.
pub(crate) struct RowTree<'a> {
    lists: [&'a [LaneReport]; 4],
    /// A child stands under its parent, and an earlier try under the one that replaced it.
    above: HashMap<usize, usize>,
    /// The first wave with a failed lane, for the run and for each attempt that had children.
    failed_waves: HashMap<Option<(usize, &'a Actor)>, usize>,
}

impl<'a> RowTree<'a> {
    pub(crate) fn new(report: &'a Report) -> Self {
        let lists = [report.setups(), report.monitors(), report.lanes(), report.superseded()];
        let mut tree = Self { lists, above: HashMap::default(), failed_waves: HashMap::default() };
        tree.link_by_position();
        tree.link_superseded_by_id();
        tree.find_failed_waves();
        tree
    }

    fn find_failed_waves(&mut self) {
        let mut last_begun = 0;
        for (row, lane) in self.all() {
            let (Some(wave), parent) = (lane.wave(), self.parent(row)) else { continue };
            if parent.is_none() && (lane.parent.is_some() || self.is_superseded(row)) {
                continue;
            }
            if lane.status() == Status::Failed {
                let first = self.failed_waves.entry(parent).or_insert(wave);
                *first = wave.min(*first);
            }
            if parent.is_none() && lane.attempts > 0 {
                last_begun = wave.max(last_begun);
            }
        }
        // Each shard has its own waves, so in a merged report the failed one may be another's.
        self.failed_waves.retain(|parent, failed| parent.is_some() || *failed >= last_begun);
    }

    /// A child follows its parent, unless a retry moved it alone to the superseded rows.
    fn link_by_position(&mut self) {
        let (mut open, first_superseded) = (Vec::<(usize, &LaneReport)>::new(), self.standing());
        for (row, lane) in self.all() {
            let is_parent = |&(other, candidate): &(usize, &LaneReport)| {
                lane.parent() == Some(candidate.id())
                    && (row < first_superseded
                        || (other >= first_superseded
                            && began_during(lane, candidate)
                            && may_descend(lane, candidate)))
            };
            match open.iter().take(MAX_DEPTH + 1).position(is_parent) {
                Some(depth) => {
                    self.above.insert(row, open[depth].0);
                    open.truncate(depth + 1);
                }
                None => open.clear(),
            }
            open.push((row, lane));
        }
    }

    fn link_superseded_by_id(&mut self) {
        let wanted = |lane: &'a LaneReport| lane.parent().unwrap_or(lane.id());
        let loose = self.superseded().filter(|(row, _)| !self.above.contains_key(row));
        let loose: Vec<_> = loose.collect();
        let mut by_id: HashMap<&LaneId, Vec<_>> =
            loose.iter().map(|(_, lane)| (wanted(lane), Vec::new())).collect();
        for (row, lane) in self.all() {
            by_id.get_mut(lane.id()).into_iter().for_each(|rows| rows.push(row));
        }
        for (row, lane) in loose {
            let may_be_above =
                |&it: &usize| !self.is_superseded(it) || may_descend(lane, self.get(it));
            let rows = || by_id[wanted(lane)].iter().copied().filter(may_be_above);
            let then = rows().find(|&it| lane.parent.is_some() && began_during(lane, self.get(it)));
            let above = then.or_else(|| rows().find(|&it| !self.is_superseded(it)));
            self.above.extend(above.map(|above| (row, above)));
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (usize, &'a LaneReport)> + Clone + use<'a> {
        self.lists.into_iter().flatten().enumerate()
    }

    /// The rows that decide the verdict.
    pub(crate) fn current(
        &self,
    ) -> impl Iterator<Item = (usize, &'a LaneReport)> + Clone + use<'a> {
        self.all().take(self.standing())
    }

    pub(crate) fn superseded(
        &self,
    ) -> impl Iterator<Item = (usize, &'a LaneReport)> + Clone + use<'a> {
        (self.standing()..).zip(self.lists[3])
    }

    /// How many rows are not superseded.
    fn standing(&self) -> usize {
        self.lists[..3].iter().map(|list| list.len()).sum()
    }

    pub(crate) fn get(&self, mut row: usize) -> &'a LaneReport {
        for list in self.lists {
            match list.get(row) {
                Some(lane) => return lane,
                None => row -= list.len(),
            }
        }
        unreachable!("a row's number comes from this tree")
    }

    pub(crate) fn is_superseded(&self, row: usize) -> bool {
        row >= self.standing()
    }

    /// Whether it is a current setup, or descends from one.
    pub(crate) fn is_of_setup(&self, row: usize) -> bool {
        row < self.lists[0].len()
    }

    pub(crate) fn above(&self, row: usize) -> Option<usize> {
        self.above.get(&row).copied()
    }

    /// The row of a child's parent, and the attempt that started the child.
    pub(crate) fn parent(&self, row: usize) -> Option<(usize, &'a Actor)> {
        Some((self.above(row)?, &self.get(row).parent.as_ref()?.by))
    }

    /// Its parent, then that one's, and so on.
    pub(crate) fn ancestors(&self, row: usize) -> impl Iterator<Item = (usize, &'a Actor)> {
        successors(self.parent(row), |&(parent, _)| self.parent(parent))
    }

    /// What a child's name adds to its parent's: `<step>/<its own name>`.
    pub(crate) fn short_name(&self, row: usize) -> Option<&'a str> {
        let (parent, name) = (self.get(self.parent(row)?.0), self.get(row).id().name());
        match name.strip_prefix(parent.id().name()).and_then(|rest| rest.strip_prefix('/')) {
            // A merge renames a setup, but not its children.
            None if parent.is_setup() => Some(name.split_once('/')?.1),
            short => short,
        }
    }

    /// The wave whose failure kept the lane from starting.
    pub(crate) fn held_back_by(&self, row: usize) -> Option<usize> {
        let lane = self.get(row);
        let own = lane.wave().filter(|_| lane.status() == Status::NotRun)?;
        self.failed_waves.get(&self.parent(row)).copied().filter(|&failed| failed < own)
    }

    /// The rows in the order in which budgets are spent: by their primary failure, then by any
    /// other, then those that did not succeed, then the superseded ones likewise, then the rest.
    pub(crate) fn by_urgency(&self) -> Vec<(usize, &'a LaneReport)> {
        let is_quiet = |lane: &LaneReport| lane.failures().len() == 0 && lane.status().is_success();
        // Most rows need no sorting, nor the memory for a key.
        let mut rows: Vec<_> = self.all().filter(|(_, lane)| !is_quiet(lane)).collect();
        rows.sort_by_cached_key(|&(row, lane)| {
            let first = lane.failure().or(lane.failures().next()).map(Failure::order);
            let has_failed = Reverse((lane.failure().is_some(), first.is_some()));
            (self.is_superseded(row), has_failed, first, lane.status().is_success())
        });
        rows.reserve_exact(self.standing() + self.lists[3].len() - rows.len());
        rows.extend(self.all().filter(|(_, lane)| is_quiet(lane)));
        rows
    }
}

/// Tells the tries of a parent apart. A child that never started fits any.
fn began_during(child: &LaneReport, parent: &LaneReport) -> bool {
    child.attempts == 0 || (parent.start..=parent.end).contains(&child.start)
}

/// A child's name extends that of a parent which is a child too. Holding the superseded rows of a
/// loaded report to that rules out a circle.
fn may_descend(child: &LaneReport, parent: &LaneReport) -> bool {
    parent.parent.is_none() || parent.id().name().len() < child.id().name().len()
}
