//! What a file leaves out so that GitLab will read it. A final failure is never left out.

use std::collections::HashMap;
use std::time::Duration;

use super::case::{Case, CaseResult};
use super::names::{SuiteNames, UniqueNames};
use super::xml::CaseElement;
use crate::analysis::digest::incomplete_cleanups;
use crate::report::{LaneReport, Role, RowKind, Status};
use crate::text::Count;

/// GitLab refuses a file of 30 MB.
pub(super) const MAX_BYTES: usize = 29_000_000;
/// How many lanes keep their texts and evidence, whatever the file's size.
pub(super) const DETAILED_LANES: usize = 100;

/// Each leaves out all that the one before does, and more.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Folding {
    Nothing,
    /// Lanes in which nothing failed are only counted.
    Lanes,
    /// The other lanes list only the steps that have something to tell.
    Steps,
    /// Past the first few lanes, failures have only their messages, and flaky lanes are counted.
    Texts,
}

impl Folding {
    pub(super) fn next(self) -> Option<Self> {
        match self {
            Self::Nothing => Some(Self::Lanes),
            Self::Lanes => Some(Self::Steps),
            Self::Steps => Some(Self::Texts),
            Self::Texts => None,
        }
    }

    /// Whether the lane is only counted.
    pub(super) fn folds(self, lane: &LaneReport) -> bool {
        self >= Self::Lanes
            && lane.kind == RowKind::Lane
            && !matches!(lane.status(), Status::Failed | Status::Unknown)
            && lane.steps().all(|step| !matches!(step.status(), Status::Failed | Status::Unknown))
            && lane.failures().all(|failure| failure.role() == Role::Witnessed)
            && incomplete_cleanups(lane).next().is_none()
    }

    /// What the reader is told of it.
    pub(super) fn warning(self) -> Option<String> {
        let what = match self {
            Self::Nothing => return None,
            Self::Lanes => "counts the lanes in which nothing failed",
            Self::Steps => "leaves out the lanes and steps in which nothing failed",
            Self::Texts => "has only failures, most of them with only a message",
        };
        Some(format!("To stay under 30 MB, this file {what}. The report has everything."))
    }
}

/// The lanes that are only counted, by plan and status.
#[derive(Default)]
pub(super) struct FoldedLanes<'a> {
    /// Each plan's lanes and their time, in the order of `Status::ALL`.
    plans: Vec<(&'a str, [(usize, Duration); Status::ALL.len()])>,
    positions: HashMap<&'a str, usize, foldhash::fast::FixedState>,
}

impl<'a> FoldedLanes<'a> {
    pub(super) fn add(&mut self, lane: &'a LaneReport) {
        let plan = lane.id().plan();
        let position = *self.positions.entry(plan).or_insert_with(|| {
            self.plans.push((plan, Default::default()));
            self.plans.len() - 1
        });
        let totals = Status::ALL.iter().zip(&mut self.plans[position].1);
        for (_, (lanes, time)) in totals.filter(|(status, _)| **status == lane.status()) {
            (*lanes, *time) = (*lanes + 1, time.saturating_add(lane.duration()));
        }
    }

    /// A class and a case for each plan and status.
    pub(super) fn into_cases(self, suites: &SuiteNames<'_>) -> Vec<(String, CaseElement)> {
        let (mut cases, mut names) = (Vec::new(), UniqueNames::default());
        for (plan, totals) in self.plans {
            let totals = Status::ALL.iter().zip(totals).filter(|(_, (lanes, _))| *lanes > 0);
            for (status, (lanes, time)) in totals {
                let count = format!("{} {status}", Count(lanes, "lane"));
                let outcome = match status {
                    Status::Passed | Status::Flaky => CaseResult::Passed,
                    _ => CaseResult::Skipped(status.to_string(), count.clone()),
                };
                // The count is kept out of the name, by which CI systems follow a case over time.
                let name = names.unique(&format_args!("{status} lanes of {plan}"));
                let case = Case::new(name.into(), outcome).finish_briefly();
                let class = suites.class_in(plan, "(folded)");
                cases.push((class, CaseElement { time, out: count, ..case }));
            }
        }
        cases
    }
}
