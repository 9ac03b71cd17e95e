//! Child lanes in a report. Each comes after its parent, in the list that its parent is in.

use std::mem::take;
use std::sync::Arc;

use foldhash::HashMap;

use super::actor::Actor;
use super::failure::Role;
use super::lane::LaneReport;
use super::run::Report;

impl Report {
    /// Puts child lanes after their parents. They come in the order planned, in lists that each
    /// stem from one attempt. Those of an attempt that was retried are superseded.
    pub(crate) fn place_children(&mut self, lists: Vec<Vec<LaneReport>>) {
        if lists.is_empty() {
            return;
        }
        self.lanes.reserve(lists.iter().map(Vec::len).sum());
        let mut by_parent = HashMap::<_, Vec<_>>::default();
        for list in lists {
            if let Some(parent) = list.first().and_then(|first| first.parent.clone()) {
                by_parent.entry(parent.lane.clone()).or_default().push((parent, list));
            }
        }
        for rows in [&mut self.setups, &mut self.lanes] {
            let mut pending: Vec<_> = rows.drain(..).rev().map(|lane| (lane, false)).collect();
            while let Some((lane, is_superseded)) = pending.pop() {
                for (parent, list) in by_parent.remove(&lane.id).into_iter().flatten().rev() {
                    let are_superseded = is_superseded || lane.was_retried(&parent.by);
                    pending.extend(list.into_iter().rev().map(|child| (child, are_superseded)));
                }
                if is_superseded { &mut self.superseded } else { &mut *rows }.push(lane);
            }
        }
        // Only a damaged journal has children without a parent, and they must still count.
        self.lanes.extend(by_parent.into_values().flatten().flat_map(|(_, list)| list));
    }

    /// The lanes that the run itself was given.
    pub(crate) fn top_lanes(&self) -> impl Iterator<Item = &LaneReport> + Clone {
        self.lanes.iter().filter(|lane| lane.parent.is_none())
    }
}

impl LaneReport {
    /// Whether that attempt of a step gave way to a retry, of the step or of this lane.
    pub(crate) fn was_retried(&self, by: &Actor) -> bool {
        let failures = || self.failures().filter(|one| one.by() == by);
        // The retry may have been skipped, or never have come. Then its children are the first cause.
        let stands = failures().any(|one| one.facts.of_child && one.is_final());
        let has_successor = by.lane_attempt < self.attempts
            || self.step(by.name()).is_some_and(|step| by.attempt < step.attempts());
        !stands && (has_successor || failures().any(|one| one.role() == Role::Retried))
    }
}

/// Each top-level row, followed by its descendants.
pub(crate) fn families(rows: &[LaneReport]) -> impl Iterator<Item = &[LaneReport]> {
    rows.chunk_by(|_, next| next.parent.is_some())
}

/// Empties `rows` into each top-level row and its descendants.
pub(crate) fn take_families(rows: &mut Vec<LaneReport>) -> Vec<(LaneReport, Vec<LaneReport>)> {
    let mut families: Vec<(_, Vec<_>)> = Vec::new();
    for row in take(rows) {
        match families.last_mut().filter(|_| row.parent.is_some()) {
            Some((_, descendants)) => descendants.push(row),
            None => families.push((row, Vec::new())),
        }
    }
    families
}

/// Adds `suffix` to the name of a setup, which every shard or try has alike.
pub(crate) fn rename_setup(family: &mut [LaneReport], suffix: &str) {
    let Some((setup, descendants)) = family.split_first_mut() else { return };
    let old = setup.id.clone();
    setup.id.name = format!("{}{suffix}", old.name).into();
    for failure in setup.detail.iter_mut().flat_map(|detail| &mut detail.failures) {
        failure.facts_mut().lane = Some(setup.id.clone());
    }
    let parents = descendants.iter_mut().filter_map(|row| row.parent.as_mut());
    parents.filter(|it| it.lane == old).for_each(|it| Arc::make_mut(it).lane = setup.id.clone());
}
