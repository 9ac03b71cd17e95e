//! Failures that no lane of a report has as its own, and that still need an answer.
//!
//! They are what a rerun or a resume takes over from the earlier run, and those of child lanes whose parent went on
//! without passing. The report stores them. So a rerun can be judged alone, and a rerun of it, which may
//! never see the first report, takes over those that are still open.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use smol_str::SmolStr;

use super::actor::{Actor, Origin, RowKind};
use super::failure::{Failure, FailureKind};
use super::lane::LaneReport;
use super::run::Report;
use super::selection::{Need, Unanswered};
use super::status::Verdict;
use super::verdict::has_tested;
use crate::text::{Brief, Number, Plain};

/// How many a message tells of before it counts the rest.
const TOLD: usize = 3;

/// What a row is known by in every run. A merge adds to the names of setups and monitors.
type RowKey<'a> = (RowKind, &'a str, &'a str);

fn key_of(row: &LaneReport) -> RowKey<'_> {
    let name = match row.kind {
        RowKind::Lane => row.id.name(),
        RowKind::Monitor => row.monitor_name(),
        RowKind::Setup => "setup",
    };
    (row.kind, row.id.plan(), name)
}

impl Unanswered {
    /// For a lane that needs to run again, and is not going to.
    pub(crate) fn left_out(plan: &str, lane: &str) -> Self {
        Self::new((RowKind::Lane, plan, lane), Need::Run)
    }

    /// For a lane that had passed when the run failed outside its lanes.
    pub(crate) fn lane_pass(plan: &str, lane: &str) -> Self {
        Self::new((RowKind::Lane, plan, lane), Need::LanePass)
    }

    pub(crate) fn is_left_out(&self) -> bool {
        self.need == Need::Run
    }

    pub(crate) fn is_of_child(&self) -> bool {
        matches!(self.need, Need::StepPass { .. })
    }

    pub(crate) fn is_of_lane(&self) -> bool {
        self.key().0 == RowKind::Lane
    }

    /// Whether a joined report keeps it among a lane's own failures.
    pub(crate) fn is_failure_of_lane(&self) -> bool {
        self.is_of_lane() && matches!(self.need, Need::Answer { .. })
    }

    /// Keeps the first of those that differ only in their messages.
    pub(crate) fn dedup(all: &mut Vec<Self>) {
        let mut seen = HashSet::default();
        all.retain(|it| seen.insert(it.identity()));
    }

    fn new((kind, plan, lane): RowKey<'_>, need: Need) -> Self {
        let (monitor, setup) = (kind == RowKind::Monitor, kind == RowKind::Setup);
        Self { plan: plan.into(), lane: lane.into(), monitor, setup, own: false, need }
    }

    fn key(&self) -> RowKey<'_> {
        (RowKind::of_flags(self.monitor, self.setup), &self.plan, &self.lane)
    }

    /// What it is of, without its message.
    fn identity(&self) -> (RowKind, Arc<str>, SmolStr, Need) {
        let mut need = self.need.clone();
        if let Need::Answer { message, .. } | Need::StepPass { message, .. } = &mut need {
            message.clear();
        }
        (self.key().0, self.plan.clone(), self.lane.clone(), need)
    }

    fn is_answered_by(&self, row: &LaneReport) -> bool {
        match &self.need {
            Need::Answer { by, started_by, .. } => {
                row.records().answers().cover(by, started_by.as_deref())
            }
            Need::StepPass { step, .. } => row.records().answers().has_passed_after(step, (0, 0)),
            Need::LanePass => has_tested(std::slice::from_ref(row)),
            Need::Run => row.verdict() == Verdict::Passed,
            Need::Unknown => false,
        }
    }

    /// Whether it is open in a report that does not have its row.
    fn is_open_without_row(&self, is_of_process: bool) -> bool {
        match (self.key().0, &self.need) {
            // Another process has run the lane, and judges it.
            (RowKind::Lane, need) => !is_of_process || *need == Need::Run,
            // No step starts a monitor of the run or a listing of lanes, so any whole run answers for it.
            (_, Need::Answer { by, started_by, .. }) => {
                by.origin == Origin::Step || started_by.is_some()
            }
            _ => true,
        }
    }

    fn describe(&self) -> String {
        let lane = format!("{}/{}", Plain(&self.plan), Plain(&self.lane));
        match &self.need {
            Need::Answer { by, message, .. } => {
                format!(
                    "{by} of {lane} failed in the earlier run, and has not passed since: {message}"
                )
            }
            Need::StepPass { step, message } => {
                format!(
                    "a child lane of step '{}' of {lane} failed, and that step has not passed since: {message}",
                    Plain(step)
                )
            }
            Need::LanePass => {
                format!("the earlier run failed outside its lanes, and {lane} has not passed again")
            }
            Need::Run | Need::Unknown => {
                format!("lane {lane} had to run again, and was not listed or was left out")
            }
        }
    }
}

fn brief(failure: &Failure) -> String {
    Brief(failure.message(), 200).to_string()
}

impl Report {
    /// Notes the failures of child lanes that no later pass of an ancestor's step has answered, and says
    /// whether there are any. It is for a run that has just ended, in which every row has a name of its own.
    pub(crate) fn note_failures_of_children(&mut self) -> bool {
        let rows = || self.rows().chain(&self.superseded);
        let children = rows().filter(|row| row.parent.is_some());
        let mut open: Vec<_> = children
            .flat_map(|child| child.unanswered_failures().map(move |it| (child, it)))
            .collect();
        // Only one is kept for each step, and that must be the first cause.
        open.sort_by_key(|(_, failure)| (failure.facts.of_child, failure.order()));
        let by_id = std::cell::LazyCell::new(|| {
            rows().map(|row| (&row.id, row)).collect::<HashMap<_, _>>()
        });
        let mut answers = HashMap::default();
        let mut trace_up = |(child, failure): (&LaneReport, &Failure)| {
            let mut parent = child.parent.clone()?;
            loop {
                let (row, by) = (*by_id.get(&parent.lane)?, &parent.by);
                let answers = answers.entry(&row.id).or_insert_with(|| row.records().answers());
                if answers.has_passed_after(by.name(), (by.lane_attempt, by.attempt)) {
                    return None;
                }
                let Some(next) = row.parent.clone() else {
                    let need = Need::StepPass { step: by.name.clone(), message: brief(failure) };
                    return Some(Unanswered { own: true, ..Unanswered::new(key_of(row), need) });
                };
                parent = next;
            }
        };
        let mut seen = HashSet::default();
        let found: Vec<_> = open
            .into_iter()
            .filter_map(&mut trace_up)
            .filter(|it| seen.insert(it.identity()))
            .collect();
        drop(answers);
        drop(by_id);
        let any = !found.is_empty();
        self.header.selection.unanswered.extend(found);
        any
    }

    /// Whether the run has failed outside its lanes, as by a stray task's panic. Its timeout does not count.
    pub(crate) fn has_own_failure(&self) -> bool {
        self.failures.iter().any(|it| !it.facts.derived && it.kind() != FailureKind::Timeout)
    }

    /// All that a rerun of this run would have to answer.
    pub(crate) fn open_failures(&self) -> Vec<Unanswered> {
        let mut all = self.still_unanswered();
        all.iter_mut().for_each(|it| it.own = false);
        for row in self.rows().filter(|row| row.parent.is_none()) {
            all.extend(row.unanswered_failures().map(|failure| {
                let by = Actor { attempt: 1, lane_attempt: 0, ..failure.by().clone() };
                let (started_by, message) = (failure.facts.started_by.clone(), brief(failure));
                Unanswered::new(key_of(row), Need::Answer { by, started_by, message })
            }));
        }
        // Any lane may have been the cause, and a skip of it would hide that.
        let mut around = self.monitors.iter().chain(&self.setups).filter(|it| it.parent.is_none());
        if self.has_own_failure() || around.any(|it| it.failure().is_some()) {
            let passed = self.top_lanes().filter(|lane| lane.has_passed());
            all.extend(passed.map(|lane| Unanswered::lane_pass(lane.id.plan(), lane.id.name())));
        }
        Unanswered::dedup(&mut all);
        all
    }

    /// Those of its list that its rows do not answer.
    pub(crate) fn still_unanswered(&self) -> Vec<Unanswered> {
        let listed = &self.header.selection.unanswered;
        if listed.is_empty() {
            return Vec::new();
        }
        let mut rows = HashMap::<_, Vec<_>>::default();
        for row in self.rows().filter(|row| row.parent.is_none()) {
            rows.entry(key_of(row)).or_default().push(row);
        }
        // A shard with no lanes starts neither its setup nor its monitors, and leaves them to the others.
        let is_idle_part = self.part_name().is_some() && self.passed_over_its_setup();
        let is_open = |it: &&Unanswered| match rows.get(&it.key()) {
            _ if it.own => true,
            Some(_) if is_idle_part => false,
            Some(rows) => !rows.iter().all(|row| it.is_answered_by(row)),
            None => it.is_open_without_row(self.process_name().is_some()),
        };
        listed.iter().filter(is_open).cloned().collect()
    }

    pub(crate) fn passed_over_its_setup(&self) -> bool {
        self.lanes.is_empty() && self.setups.iter().all(|setup| setup.attempts == 0)
    }

    pub(super) fn describe_unanswered(&self) -> Option<String> {
        let mut open = self.still_unanswered();
        // One line for each row is enough, and a failure says more than that it was left out.
        open.sort_by_key(Unanswered::is_left_out);
        let mut seen = HashSet::default();
        open.retain(|it| seen.insert((it.key().0, it.plan.clone(), it.lane.clone())));
        let mut lines: Vec<_> = open.iter().take(TOLD).map(Unanswered::describe).collect();
        if open.len() > TOLD {
            lines.push(format!("and {} more", Number(open.len() - TOLD)));
        }
        if open.iter().any(|it| !it.own) {
            let how = if self.is_rerun() { ", without a rerun" } else { "" };
            lines.push(format!("If that lane or step is gone for good, start afresh{how}."));
        }
        (!open.is_empty()).then(|| lines.join("\n"))
    }
}
