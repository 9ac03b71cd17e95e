//! The numbers and names of a run's rows, for those that are added as it goes, and the reports of
//! its child lanes.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use foldhash::{HashMap, HashSet};

use crate::guard::lock;
use crate::limits::MAX_PLANNED;
use crate::report::{LaneId, LaneReport, Nanos, PlanGraph, Report};
use crate::store::Journal;
use crate::text::{Count, Number};

#[derive(Default)]
pub(crate) struct Registry(Mutex<RegisteredRows>);

#[derive(Default)]
struct RegisteredRows {
    rows: usize,
    steps: usize,
    /// The names that a child lane could have, each with how often it was asked for.
    names: HashMap<LaneId, u32>,
    known_plans: HashSet<PlanGraph>,
    /// The same, in order.
    plans: Vec<PlanGraph>,
    /// By their parent, lists of consecutive child lanes, each with the number of its first.
    children: HashMap<LaneId, Vec<(u32, Vec<LaneReport>)>>,
}

impl Registry {
    /// Counts the rows that the journal opens with, and gives the number of the first.
    pub(crate) fn count(&self, rows: &[LaneReport]) -> u32 {
        lock(&self.0).count(rows)
    }

    /// Adds rows to the run and its journal, and gives the number of the first. A child lane whose
    /// name is taken gets another.
    pub(crate) fn add(
        &self,
        rows: &mut [LaneReport],
        journal: Option<&Journal>,
        now: Nanos,
    ) -> Result<u32, String> {
        // Held until the journal has them, since its order is what numbers them.
        let mut all = lock(&self.0);
        let steps = all.steps + steps_of(rows);
        if steps > MAX_PLANNED {
            let (steps, limit) = (Count(steps, "step"), Number(MAX_PLANNED));
            return Err(format!(
                "the run would have {steps} over all its lanes, and the limit is {limit}"
            ));
        }
        if rows.first().is_some_and(|row| row.parent.is_some()) {
            all.names.reserve(rows.len());
            rows.iter_mut().for_each(|row| all.claim_name(&mut row.id));
        }
        let known = all.plans.len();
        for same in rows.chunk_by(|one, other| Arc::ptr_eq(&one.id.outline, &other.id.outline)) {
            let plan = PlanGraph(same[0].id.outline.clone());
            if all.known_plans.insert(plan.clone()) {
                all.plans.push(plan);
            }
        }
        journal.inspect(|journal| journal.plan(now, &all.plans[known..], rows));
        Ok(all.count(rows))
    }

    /// Keeps the reports of child lanes that have ended, of which the first has that number.
    pub(crate) fn keep_children(&self, first_row: u32, children: Vec<LaneReport>) {
        if let Some(parent) = children.first().and_then(LaneReport::parent).cloned() {
            lock(&self.0).children.entry(parent).or_default().push((first_row, children));
        }
    }

    /// Whether a lane that has ended has tested something, by itself or through its descendants.
    /// As in the run's report, those of an attempt that was retried do not count.
    #[cfg(any(test, feature = "temporal"))]
    pub(crate) fn has_tested(&self, lane: &LaneReport) -> bool {
        let all = lock(&self.0);
        let (mut family, mut pending) = (Vec::new(), vec![lane]);
        while let Some(lane) = pending.pop() {
            let children = all.children.get(&lane.id).into_iter().flatten().flat_map(|it| &it.1);
            let counts = |child: &&LaneReport| {
                child.parent.as_ref().is_some_and(|it| !lane.was_retried(&it.by))
            };
            pending.extend(children.filter(counts));
            family.push(lane.clone());
        }
        crate::report::has_tested(&family)
    }

    /// Moves the child lanes and the added plans into the run's report.
    pub(crate) fn finish(&self, report: &mut Report) {
        let RegisteredRows { plans, children, .. } = std::mem::take(&mut *lock(&self.0));
        if !plans.is_empty() {
            report.header.plans.add(plans.iter().map(|plan| &plan.0));
        }
        let mut children: Vec<_> = children.into_values().flatten().collect();
        children.sort_unstable_by_key(|(first_row, _)| *first_row);
        report.place_children(children.into_iter().map(|(_, lanes)| lanes).collect());
    }
}

impl RegisteredRows {
    fn count(&mut self, rows: &[LaneReport]) -> u32 {
        let is_like_a_childs =
            |row: &&LaneReport| row.parent.is_none() && row.id.name().contains('/');
        self.names.extend(rows.iter().filter(is_like_a_childs).map(|row| (row.id.clone(), 1)));
        self.steps += steps_of(rows);
        self.rows += rows.len();
        (self.rows - rows.len()) as u32
    }

    fn claim_name(&mut self, id: &mut LaneId) {
        loop {
            match self.names.entry(id.clone()) {
                Entry::Vacant(free) => {
                    free.insert(1);
                    return;
                }
                Entry::Occupied(mut taken) => {
                    *taken.get_mut() += 1;
                    id.name = format!("{} #{}", id.name, taken.get()).into();
                }
            }
        }
    }
}

fn steps_of(rows: &[LaneReport]) -> usize {
    rows.iter().map(|row| row.id.outline.steps.len()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Graph;
    use crate::report::{Actor, Failure, Parent, RowKind, Status};
    use crate::shape::Outline;

    fn skipped(name: &str, parent: Option<(&LaneReport, u32)>) -> LaneReport {
        let outline = Outline::new("plan".into(), [].into(), Graph::default()).unwrap();
        let parent = parent.map(|(parent, lane_attempt)| {
            let by = Actor { lane_attempt, ..Failure::sample().by().clone() };
            Arc::new(Parent::new(parent.id.clone(), by))
        });
        let lane = LaneReport::not_run(LaneId { outline, name: name.into() }, RowKind::Lane);
        LaneReport { status: Status::Skipped, attempts: 2, parent, ..lane }
    }

    #[test]
    fn a_descendants_known_failure_is_a_test_unless_its_attempt_was_retried() {
        for (lane_attempt, counts) in [(1, false), (2, true)] {
            let (lane, other) = (skipped("lane", None), skipped("other", None));
            let child = skipped("child", Some((&lane, lane_attempt)));
            let mut grandchild = skipped("grandchild", Some((&child, 2)));
            let mut failure = Failure::sample();
            failure.facts_mut().known = Some("a known bug".into());
            grandchild.detail_mut().failures.push(failure);

            let registry = Registry::default();
            registry.keep_children(2, vec![child]);
            assert!(!registry.has_tested(&lane));
            registry.keep_children(3, vec![grandchild]);
            assert_eq!((registry.has_tested(&lane), registry.has_tested(&other)), (counts, false));
        }
    }
}
