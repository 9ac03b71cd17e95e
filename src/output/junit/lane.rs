//! Which cases a lane has, and how each ended.

use std::collections::HashMap;

use quick_junit::TestCase;

use super::JunitWriter;
use super::case::{Case, CaseResult};
use super::xml::Names;
use crate::report::{Actor, CleanupStatus, LaneReport, Origin, Report, Role, Status, StepReport};
use crate::text::{Plain, bounded};

/// A lane's cases: its steps, then whatever else needs telling.
pub(super) struct Cases<'a> {
    pub(super) lane: &'a LaneReport,
    pub(super) all: Vec<Case<'a>>,
    others: HashMap<(Origin, &'a str), usize>,
    names: Names,
}

impl<'a> Cases<'a> {
    /// The position of the actor's case, if it has one.
    pub(super) fn find(&self, by: &'a Actor) -> Option<usize> {
        let step = match by.origin() {
            Origin::Step => self.lane.id.outline.position(by.name()).map(|step| step as usize),
            // The one step of a run's monitor is that monitor.
            Origin::Monitor if self.lane.is_monitor && self.lane.steps().len() > 0 => Some(0),
            _ => None,
        };
        step.or_else(|| self.others.get(&(by.origin(), by.name())).copied())
    }

    fn of(&mut self, by: &'a Actor) -> &mut Case<'a> {
        let position = self.find(by).unwrap_or_else(|| {
            self.others.insert((by.origin(), by.name()), self.all.len());
            self.all.push(Case::new(self.names.unique(by), CaseResult::Passed));
            self.all.len() - 1
        });
        &mut self.all[position]
    }

    fn add_failures(&mut self) {
        for failure in self.lane.failures() {
            match failure.role() {
                Role::Primary | Role::Secondary => self.of(failure.by()).finals.push(failure),
                Role::Retried => self.of(failure.by()).retried.push(failure),
                Role::Hook | Role::Witnessed => {}
            }
        }
    }

    fn add_cleanups(&mut self) {
        for cleanup in self.lane.cleanups() {
            let status = cleanup.status().to_string();
            let why = format!("{status}, so something may be left");
            let outcome = match cleanup.status() {
                CleanupStatus::Passed => continue,
                CleanupStatus::Withheld | CleanupStatus::Pending => {
                    CaseResult::Skipped(status, why)
                }
                _ => CaseResult::Broken(status, why),
            };
            let case = self.of(cleanup.by());
            case.time = case.time.saturating_add(cleanup.duration());
            if !matches!(case.outcome, CaseResult::Broken(..)) {
                case.outcome = outcome;
            }
        }
    }
}

impl JunitWriter<'_> {
    pub(super) fn lane(&mut self, lane: &LaneReport) -> Vec<TestCase> {
        let mut cases =
            Cases { lane, all: Vec::new(), others: HashMap::new(), names: Names::default() };
        let stopped = why_stopped(self.report, lane);
        for step in lane.steps() {
            let mut case = Case::new(cases.names.unique(&step.name()), outcome(step, &stopped));
            case.time = step.duration();
            if let (Status::Flaky, Some(reason)) = (step.status(), step.skip_reason()) {
                case.say(&format!("skipped in the end: {}", bounded(&Plain(reason), 300)));
            }
            cases.all.push(case);
        }
        cases.add_failures();
        cases.add_cleanups();
        if matches!(lane.status(), Status::Failed | Status::Unknown)
            && !cases.all.iter().any(Case::is_red)
        {
            cases.all.push(Case::new(cases.names.unique(&"lane"), broken(lane.status())));
        }
        self.add_evidence(&mut cases);

        // The primary failure is the first to spend from the budget.
        let primary = lane.failure();
        let first = primary.and_then(|failure| cases.find(failure.by()));
        let first = first.map(|at| (at, cases.all.remove(at).finish(primary, &mut self.budgets)));
        let mut finished = Vec::with_capacity(cases.all.len() + usize::from(first.is_some()));
        finished.extend(cases.all.into_iter().map(|case| case.finish(primary, &mut self.budgets)));
        if let Some((at, case)) = first {
            finished.insert(at, case);
        }
        finished
    }
}

fn outcome(step: StepReport<'_>, stopped: &str) -> CaseResult {
    let status = step.status();
    let why = match status {
        Status::Passed | Status::Flaky => return CaseResult::Passed,
        Status::Failed | Status::Unknown => return broken(status),
        Status::Skipped => bounded(&step.skip_reason().unwrap_or("no reason was given"), 300),
        Status::Cancelled | Status::NotRun => format!("{status}: {stopped}"),
    };
    CaseResult::Skipped(status.to_string(), why)
}

fn broken(status: Status) -> CaseResult {
    let why = match status {
        Status::Failed => "it failed, and the report does not say why",
        _ => "the report does not say how it ended",
    };
    CaseResult::Broken(status.to_string(), why.to_owned())
}

/// Why the lane's steps did not all run.
fn why_stopped(report: &Report, lane: &LaneReport) -> String {
    match (lane.failure(), lane.skip_reason(), report.stop_cause()) {
        (Some(failure), ..) => {
            format!("{} {}", bounded(failure.by(), 200), failure.kind().verb())
        }
        (_, Some(reason), _) => format!("the lane was skipped: {}", bounded(&reason, 300)),
        (.., Some(cause)) => cause.to_string(),
        _ => "the run ended first".to_owned(),
    }
}
