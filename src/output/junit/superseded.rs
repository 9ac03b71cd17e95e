//! Which case tells of a superseded row's failure. Such a row has no suite: a failure there would
//! turn a run red that passed.

use foldhash::{HashMap, HashSet};

use super::names::LaneNames;
use crate::analysis::rows::RowTree;
use crate::report::{Actor, Artifact, Failure, LaneReport, Role};

/// A failure of a superseded row, as an earlier attempt of a current row's case.
pub(super) struct EarlierFailure<'a> {
    /// Whose case it goes with.
    pub(super) by: &'a Actor,
    pub(super) failure: &'a Failure,
    lane: &'a LaneReport,
}

impl<'a> EarlierFailure<'a> {
    /// Its snapshot, and then what the failed code attached.
    pub(super) fn artifacts(&self) -> Vec<&'a Artifact> {
        let taken = self.failure.snapshot().map_or(&[][..], |snapshot| snapshot.artifacts());
        let attached = self.lane.artifacts().iter().filter(|one| one.by() == self.failure.by());
        taken.iter().chain(attached).collect()
    }
}

#[derive(Default)]
pub(super) struct EarlierFailures<'a> {
    by_row: HashMap<usize, Vec<EarlierFailure<'a>>>,
    /// Those of rows that nothing took the place of.
    pub(super) without_case: Vec<&'a Failure>,
}

impl<'a> EarlierFailures<'a> {
    /// Each goes to the row of the same name, or else to the step that started its lane.
    pub(super) fn new(tree: &RowTree<'a>, names: &LaneNames<'a>) -> Self {
        let is_told = |failure: &&Failure| failure.is_final() || failure.role() == Role::Retried;
        let failed = tree.superseded().filter(|(_, lane)| lane.failures().any(|it| is_told(&it)));
        let key = |row| (tree.get(row).id().plan(), names.of(tree, row));
        let mut namesakes: HashMap<_, Vec<_>> =
            failed.clone().map(|(row, _)| (key(row), Vec::new())).collect();
        let mut this = Self::default();
        if namesakes.is_empty() {
            return this;
        }
        for (row, _) in tree.current() {
            namesakes.entry(key(row)).and_modify(|rows| rows.push(row));
        }

        // A lane that a rerun mended lists the failures of its earlier tries already.
        let mark = |row, failure: &'a Failure| (row, failure.at(), failure.order().1);
        let of_row =
            |(row, lane): (usize, &'a LaneReport)| lane.failures().map(move |it| mark(row, it));
        let mut listed: HashSet<_> = tree.current().flat_map(of_row).collect();
        let heir = |row| match namesakes.get(&key(row))?[..] {
            [only] => Some(only),
            _ => None,
        };
        for (row, lane) in failed {
            let own = heir(row).map(|heir| (heir, None));
            let of_ancestor = |(parent, by)| {
                Some((if tree.is_superseded(parent) { heir(parent)? } else { parent }, Some(by)))
            };
            let home = own.or_else(|| tree.ancestors(row).find_map(of_ancestor));
            for failure in lane.failures().filter(is_told) {
                match home {
                    Some((home, _)) if !listed.insert(mark(home, failure)) => {}
                    Some((home, by)) => {
                        let by = by.unwrap_or(failure.by());
                        this.by_row.entry(home).or_default().push(EarlierFailure {
                            by,
                            failure,
                            lane,
                        });
                    }
                    None => this.without_case.push(failure),
                }
            }
        }
        this
    }

    pub(super) fn of(&self, row: usize) -> &[EarlierFailure<'a>] {
        self.by_row.get(&row).map_or(&[], Vec::as_slice)
    }
}
