//! Each row's artifacts. A file that several rows list is held once.

use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::artifact::{Base, Body};
use super::reserve::Reserve;
use crate::analysis::rows::RowTree;
use crate::output::budget::{Budget, snapshot_owners};
use crate::output::identity::FileIdentity;
use crate::report::{Artifact, LaneReport, Report, Role};

pub(super) struct PageFiles<'a> {
    base: Base,
    pub(super) reserve: Reserve,
    may_repeat: bool,
    /// The row that holds a file's content, and its position there.
    held: HashMap<FileIdentity<'a>, (usize, usize)>,
    /// What each parent's hooks took for a child's failure.
    of_parents: HashSet<(usize, FileIdentity<'a>)>,
    /// The setup whose hooks took a file for a lane's failure.
    of_setups: HashMap<FileIdentity<'a>, usize>,
}

impl<'a> PageFiles<'a> {
    /// Small files may reserve `reservable` bytes.
    pub(super) fn new(report: &Report, tree: &RowTree<'a>, page: &Path, reservable: u64) -> Self {
        let may_repeat = FileIdentity::may_repeat_in(report);
        let (mut of_parents, mut of_setups) = (HashSet::default(), HashMap::default());
        if may_repeat {
            let parents: HashSet<_> =
                tree.all().filter_map(|(row, _)| Some(tree.parent(row)?.0)).collect();
            for (row, lane) in tree.all() {
                for file in taken_for_others(lane).map(FileIdentity::of) {
                    of_parents.insert((row, file));
                    // The setup of child lanes is a child like them.
                    if lane.is_setup() || !parents.contains(&row) {
                        of_setups.entry(file).or_insert(row);
                    }
                }
            }
        }
        #[expect(clippy::mutable_key_type, reason = "content that can change is known by its path")]
        let mut seen = HashSet::default();
        let all = tree.all().flat_map(|(_, lane)| lane.artifacts());
        let distinct = all.filter(|one| !may_repeat || seen.insert(FileIdentity::of(one)));
        let reserve = Reserve::new(distinct.map(Artifact::size), reservable);
        let (base, held) = (Base::of(page), HashMap::default());
        Self { base, reserve, may_repeat, held, of_parents, of_setups }
    }

    /// The link to its file, and its content. `place` is its row, and its position there.
    pub(super) fn show(
        &mut self,
        artifact: &'a Artifact,
        place: (usize, usize),
        budget: &mut Budget,
    ) -> (Option<Vec<String>>, Body) {
        let (link, size) = (self.base.link(artifact), artifact.size());
        let identity = self.may_repeat.then(|| FileIdentity::of(artifact));
        if let Some(&(row, position)) = identity.and_then(|identity| self.held.get(&identity)) {
            return (link, Body::Same { row, position });
        }
        let mut reserved = self.reserve.take(size).then(|| Budget::for_artifact(size));
        let body = Body::of(artifact, link.is_some(), reserved.as_mut().unwrap_or(budget));
        if !matches!(body, Body::Absent { .. }) {
            self.held.extend(identity.map(|identity| (identity, place)));
        }
        (link, body)
    }

    /// The setup or ancestor whose hooks took an artifact that `row` lists.
    pub(super) fn taker(
        &self,
        tree: &RowTree<'a>,
        row: usize,
        artifact: &'a Artifact,
    ) -> Option<usize> {
        if self.of_parents.is_empty() || artifact.snapshot.is_none() {
            return None;
        }
        let file = FileIdentity::of(artifact);
        let ancestors = tree.ancestors(row).map(|(ancestor, _)| ancestor);
        let taker =
            ancestors.filter(|&ancestor| self.of_parents.contains(&(ancestor, file))).last();
        let is_other = |&setup: &usize| tree.get(setup).id() != tree.get(row).id();
        self.of_setups.get(&file).copied().filter(is_other).or(taker)
    }
}

/// The artifacts in those of the lane's snapshots that no failure of its own began.
fn taken_for_others(lane: &LaneReport) -> impl Iterator<Item = &Artifact> {
    let owners = snapshot_owners(lane);
    let is_for_other = move |at| {
        owners.get(&at).is_none_or(|failure| failure.facts.of_child || failure.role() == Role::Hook)
    };
    lane.artifacts().iter().filter(move |one| one.snapshot.is_some_and(&is_for_other))
}
