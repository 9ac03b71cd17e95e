//! Which cases a lane has, and how each ended.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::rc::Rc;

use super::case::{Case, CaseResult};
use super::names::UniqueNames;
use super::superseded::EarlierFailure;
use super::xml::{self, CaseElement};
use crate::analysis::differences::Finding;
use crate::analysis::digest::incomplete_cleanups;
use crate::analysis::rows::RowTree;
use crate::output::budget::Budget;
use crate::report::{
    Actor, CleanupStatus, LaneReport, Origin, Report, Role, Status, StepReport, StopCause,
};
use crate::text::{Brief, Count, Plain, bounded, names};

/// The names of a plan's steps as cases, which all its lanes share.
#[derive(Default)]
pub(super) struct StepNames {
    steps: Vec<Rc<str>>,
    taken: UniqueNames,
}

impl StepNames {
    pub(super) fn of(lane: &LaneReport) -> Self {
        let mut taken = UniqueNames::default();
        let steps = lane.steps().map(|step| taken.unique(&step.name()).into()).collect();
        Self { steps, taken }
    }

    /// The cases of a lane that has nothing to tell but that every step passed, as most lanes do.
    pub(super) fn of_plain_pass(&self, lane: &LaneReport) -> Option<Vec<CaseElement>> {
        let is_plain = lane.detail.is_none()
            && lane.status() == Status::Passed
            && lane.steps.len() == self.steps.len()
            && lane.steps.iter().all(|step| step.status == Status::Passed);
        let steps = self.steps.iter().zip(&lane.steps);
        is_plain.then(|| {
            steps
                .map(|(name, step)| CaseElement::passed(name.clone(), step.end.since(step.start)))
                .collect()
        })
    }
}

/// A lane's cases: its steps, then whatever else needs telling.
pub(super) struct LaneCases<'a> {
    pub(super) lane: &'a LaneReport,
    pub(super) all: Vec<Case<'a>>,
    others: HashMap<(Origin, &'a str), usize>,
    names: Cow<'a, UniqueNames>,
}

impl<'a> LaneCases<'a> {
    pub(super) fn new(
        report: &Report,
        tree: &RowTree<'a>,
        row: usize,
        names: &'a StepNames,
    ) -> Self {
        let (lane, stopped) = (tree.get(row), LazyCell::new(|| why_stopped(report, tree, row)));
        let steps = lane.steps().zip(&names.steps).map(|(step, name)| {
            let mut case = Case::new(name.clone(), outcome(step, || &stopped));
            case.time = step.duration();
            if let (Status::Flaky, Some(reason)) = (step.status(), step.skip_reason()) {
                case.say(&format!("skipped in the end: {}", Brief(reason, 300)));
            }
            case
        });
        let (all, names) = (steps.collect(), Cow::Borrowed(&names.taken));
        let mut cases = Self { lane, all, others: HashMap::new(), names };
        cases.add_failures();
        cases.add_cleanups(report);
        if matches!(lane.status(), Status::Failed | Status::Unknown)
            && !cases.all.iter().any(Case::is_red)
        {
            let result = match lane.lost_with() {
                Some(why) => CaseResult::Broken(lane.status().to_string(), format!("it was {why}")),
                None => broken(lane.status()),
            };
            cases.add(&"lane", result);
        }
        cases
    }

    /// Makes the failures of superseded rows earlier attempts of its cases.
    pub(super) fn add_earlier(&mut self, earlier: &[EarlierFailure<'a>]) {
        if !earlier.is_empty() {
            earlier.iter().for_each(|one| self.of(one.by).retried.push(one.failure));
            self.all.iter_mut().for_each(|case| case.retried.sort_by_key(|one| one.order()));
        }
    }

    /// The finished cases. Unless `every_step` is set, steps with nothing to tell are left out.
    /// `findings` are those of the primary failure.
    pub(super) fn finish(
        mut self,
        budget: &mut Budget,
        every_step: bool,
        findings: &[Finding<'_>],
    ) -> Vec<CaseElement> {
        // The primary failure is the first to spend from the budget.
        let (primary, steps) = (self.lane.failure(), self.lane.steps().len());
        let first = primary.and_then(|failure| self.find(failure.by()));
        let mut first = first.map(|at| {
            let blank = Case::new("".into(), CaseResult::Passed);
            let mut case = std::mem::replace(&mut self.all[at], blank).finish(primary, budget);
            if let Some(result) = &mut case.result {
                findings.iter().for_each(|it| result.text += &xml::clean(&format!("\n{it}")));
            }
            (at, case)
        });
        let mut finished = Vec::with_capacity(self.all.len());
        for (at, case) in self.all.into_iter().enumerate() {
            let has_output = !case.out.is_empty() || !case.err.is_empty();
            if let Some((_, first)) = first.take_if(|(position, _)| *position == at) {
                finished.push(first);
            } else if case.has_failed() || has_output {
                finished.push(case.finish(primary, budget));
            } else if every_step || at >= steps {
                finished.push(case.finish_briefly());
            }
        }
        finished
    }

    /// Only its failures and errors, with their messages.
    pub(super) fn finish_briefly(self) -> Vec<CaseElement> {
        self.all.into_iter().filter(Case::is_red).map(Case::finish_briefly).collect()
    }

    /// The position of the actor's case, if it has one.
    pub(super) fn find(&self, by: &'a Actor) -> Option<usize> {
        let step = match by.origin() {
            Origin::Step => self.lane.id.outline.position(by.name()).map(|step| step as usize),
            // The one step of a run's monitor is that monitor.
            Origin::Monitor if self.lane.is_monitor() && self.lane.steps().len() > 0 => Some(0),
            _ => None,
        };
        step.or_else(|| self.others.get(&(by.origin(), by.name())).copied())
    }

    fn of(&mut self, by: &'a Actor) -> &mut Case<'a> {
        let position = self.find(by).unwrap_or_else(|| {
            self.others.insert((by.origin(), by.name()), self.all.len());
            self.add(by, CaseResult::Passed);
            self.all.len() - 1
        });
        &mut self.all[position]
    }

    fn add(&mut self, name: &dyn Display, outcome: CaseResult) {
        self.all.push(Case::new(self.names.to_mut().unique(name).into(), outcome));
    }

    fn add_failures(&mut self) {
        for failure in self.lane.failures() {
            match failure.role() {
                Role::Primary | Role::Secondary => self.of(failure.by()).finals.push(failure),
                Role::Retried => self.of(failure.by()).retried.push(failure),
                Role::Known => {
                    let why = format!(
                        "known failure: {}",
                        Brief(failure.known_reason().unwrap_or_default(), 300)
                    );
                    let case = self.of(failure.by());
                    if matches!(case.outcome, CaseResult::Skipped(..)) {
                        case.outcome = CaseResult::Skipped("known failure".to_owned(), why);
                    }
                }
                Role::Rehearsed | Role::Hook | Role::Witnessed => {}
            }
        }
    }

    fn add_cleanups(&mut self, report: &Report) {
        for cleanup in incomplete_cleanups(self.lane) {
            let status = cleanup.status().to_string();
            let why = match report.has_swept(cleanup) {
                true => format!("{status}, and a sweep has done it since"),
                false => format!("{status}, so something may be left"),
            };
            let outcome = match cleanup.status() {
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

fn outcome<'a>(step: StepReport<'_>, stopped: impl Fn() -> &'a String) -> CaseResult {
    let status = step.status();
    let why = match status {
        Status::Passed | Status::Flaky => return CaseResult::Passed,
        Status::Failed | Status::Unknown => return broken(status),
        Status::Skipped => {
            Brief(step.skip_reason().unwrap_or("no reason was given"), 300).to_string()
        }
        Status::Cancelled | Status::NotRun => format!("{status}: {}", stopped()),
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
fn why_stopped(report: &Report, tree: &RowTree<'_>, row: usize) -> String {
    let lane = tree.get(row);
    if let Some(why) = lane.lost_with() {
        return format!("the lane was {why}, and this step may have run");
    } else if let Some(wave) = tree.held_back_by(row) {
        return format!("wave {wave} had a failed lane");
    }
    // Of several steps that kept going, any may be the one that a step needed.
    let failed = lane.steps().filter(|step| step.status() == Status::Failed);
    let failed: Vec<_> = failed.map(|step| format!("'{}'", step.name())).collect();
    let rehearsed = lane.failures().find(|one| one.role() == Role::Rehearsed);
    match (lane.failure(), lane.skip_reason(), rehearsed) {
        _ if failed.len() > 1 => {
            format!("{} failed: {}", Count(failed.len(), "step"), names(&failed))
        }
        (Some(failure), ..) => {
            format!("{} {}", bounded(failure.by(), 200), failure.kind().verb())
        }
        (_, Some(reason), _) => format!("the lane was skipped: {}", Brief(reason, 300)),
        (.., Some(failure)) => {
            format!("{} was failed on purpose", bounded(failure.by(), 200))
        }
        _ => match (report.stop_cause(), &lane.parent) {
            // A failed wave stops no lane that is under way, nor its children.
            (None | Some(StopCause::Wave), Some(parent)) => {
                let (name, step) = (Plain(parent.lane.name()), Plain(parent.by.name()));
                format!("the child lanes of '{name}' were stopped early, at '{step}'")
            }
            (Some(cause), _) => cause.to_string(),
            (None, None) => "the run ended first".to_owned(),
        },
    }
}
