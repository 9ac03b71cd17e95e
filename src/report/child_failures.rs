//! The failures that a child lane must answer if it runs again, after a retry of an ancestor, a rerun or a resume.
//!
//! A later pass of its parent's step answers for a child that is gone, since each try may have other children. But
//! one that is there again must not pass by skipping what had failed.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::actor::{Actor, LaneId, Origin, Parent};
use super::failure::Failure;
use super::lane::LaneReport;
use super::run::Report;

/// A failure from before a lane's first attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenFailure {
    pub(crate) by: Actor,
    /// The step that failed, or that started what did.
    pub(crate) step: SmolStr,
}

impl OpenFailure {
    /// `None` if it needs no answer, or no step can give one.
    pub(crate) fn of(failure: &Failure) -> Option<Self> {
        let own = (failure.origin() == Origin::Step).then(|| failure.by().name.clone());
        let step = own.or_else(|| failure.facts.started_by.clone())?;
        let by = Actor { attempt: 1, lane_attempt: 1, ..failure.by().clone() };
        failure.needs_answer().then_some(Self { by, step })
    }
}

/// What a child lane is known by in every try: its parent's plan and step, and its own plan and name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ChildKey([SmolStr; 4]);

impl ChildKey {
    pub(crate) fn new(parent: &Parent, id: &LaneId) -> Self {
        let name = id.name().split('/').map(without_numbers).collect::<Vec<_>>().join("/");
        Self([parent.lane.plan(), parent.by.name(), id.plan(), &name].map(SmolStr::new))
    }
}

/// A name without the ` #2` that it got for being taken.
fn without_numbers(mut name: &str) -> &str {
    while let Some((start, number)) = name.rsplit_once(" #")
        && number.parse::<u32>().is_ok()
    {
        name = start;
    }
    name
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ChildFailures(HashMap<ChildKey, Vec<OpenFailure>>);

impl ChildFailures {
    /// Those that still stand at the end of a run.
    pub(crate) fn in_report(report: &Report) -> Self {
        let mut all = Self::default();
        report.superseded.iter().chain(report.rows()).for_each(|row| _ = all.update(row));
        all
    }

    #[cfg(feature = "harness")]
    pub(crate) fn extend(&mut self, more: Self) {
        more.0.into_iter().for_each(|(key, more)| self.0.entry(key).or_default().extend(more));
    }

    pub(crate) fn of(&self, key: &ChildKey) -> &[OpenFailure] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn set(&mut self, key: ChildKey, failures: Vec<OpenFailure>) {
        if failures.is_empty() {
            self.0.remove(&key);
        } else {
            self.0.insert(key, failures);
        }
    }

    /// Strikes off what a child that has ended has answered, and adds what it has left open. Gives its new
    /// list, if that has changed.
    pub(crate) fn update(&mut self, child: &LaneReport) -> Option<(ChildKey, Vec<OpenFailure>)> {
        let (parent, records, open) = (child.parent.as_ref()?, child.records(), child.unanswered());
        if open.is_empty() && self.is_empty() {
            return None;
        }
        let key = ChildKey::new(parent, &child.id);
        let mut all = self.of(&key).to_vec();
        all.retain(|earlier| !records.answer_earlier(earlier));
        for new in open.into_iter().filter_map(|at| OpenFailure::of(&records.failures[at])) {
            (!all.contains(&new)).then(|| all.push(new));
        }
        (all != self.of(&key)).then(|| {
            self.set(key.clone(), all.clone());
            (key, all)
        })
    }
}
