//! What an earlier run left unanswered, which its rerun must answer in order to pass.
//!
//! A rerun stores these in its own report. So it can be judged alone, and a rerun of it, which may
//! never see the first report, takes over those that are still open.

use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::actor::{Actor, Origin};
use super::lane::LaneReport;
use super::place::RowKind;
use super::run::Report;
use super::status::Verdict;
use crate::text::{Brief, Number, Plain};

/// How many a message tells of before it counts the rest.
const TOLD: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Unanswered {
    pub(crate) plan: Arc<str>,
    pub(crate) lane: SmolStr,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    monitor: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    setup: bool,
    /// Absent for a lane that has only to run again and succeed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<EarlierFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct EarlierFailure {
    /// Its attempt of the lane is 0, which comes before any of the rerun's.
    by: Actor,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    started_by: Option<SmolStr>,
    message: String,
}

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
        Self { plan: plan.into(), lane: lane.into(), monitor: false, setup: false, failure: None }
    }

    pub(crate) fn is_of_lane(&self) -> bool {
        self.key().0 == RowKind::Lane
    }

    fn key(&self) -> RowKey<'_> {
        (RowKind::of_flags(self.monitor, self.setup), &self.plan, &self.lane)
    }

    fn of_row(row: &LaneReport) -> impl Iterator<Item = Self> {
        row.unanswered().into_iter().map(|at| {
            let ((_, plan, lane), failure) = (key_of(row), &row.records().failures[at]);
            let failure = Some(EarlierFailure {
                by: Actor { attempt: 1, lane_attempt: 0, ..failure.by().clone() },
                started_by: failure.facts.started_by.clone(),
                message: Brief(failure.message(), 200).to_string(),
            });
            let (monitor, setup) = (row.is_monitor(), row.is_setup());
            Self { monitor, setup, failure, ..Self::left_out(plan, lane) }
        })
    }

    fn is_answered_by(&self, row: &LaneReport) -> bool {
        match &self.failure {
            Some(it) => row.records().answers().cover(&it.by, it.started_by.as_deref()),
            None => row.verdict() == Verdict::Passed,
        }
    }

    fn describe(&self) -> String {
        let lane = format!("{}/{}", Plain(&self.plan), Plain(&self.lane));
        match &self.failure {
            Some(it) => {
                format!("{} of {lane} failed, and has not passed since: {}", it.by, it.message)
            }
            None => format!("lane {lane} had to run again, and was not listed or was filtered out"),
        }
    }
}

impl Report {
    /// All that a rerun of this run would have to answer. A parent's step stands for its children.
    pub(crate) fn open_failures(&self) -> Vec<Unanswered> {
        let rows = self.rows().filter(|row| row.parent.is_none());
        let mut all = self.inherited_failures();
        all.extend(rows.flat_map(Unanswered::of_row));
        let mut seen = foldhash::HashSet::default();
        all.retain(|it| {
            let who = it.failure.as_ref().map(|it| (it.by.clone(), it.started_by.clone()));
            seen.insert((it.key().0, it.plan.clone(), it.lane.clone(), who))
        });
        all
    }

    /// Those that it took over as a rerun, and has not answered.
    pub(crate) fn inherited_failures(&self) -> Vec<Unanswered> {
        let inherited = &self.header.selection.unanswered;
        if inherited.is_empty() {
            return Vec::new();
        }
        let mut rows = HashMap::<_, Vec<_>>::default();
        for row in self.rows().filter(|row| row.parent.is_none()) {
            rows.entry(key_of(row)).or_default().push(row);
        }
        let is_open = |it: &&Unanswered| match rows.get(&it.key()) {
            // A shard with no lanes starts neither its setup nor its monitors.
            Some(_) if self.lanes.is_empty() && self.part_name().is_some() => false,
            Some(rows) => !rows.iter().all(|row| it.is_answered_by(row)),
            // Another process has run the lane, and judges it.
            None if it.is_of_lane() => self.process_name().is_none() || it.failure.is_none(),
            // No step starts a monitor of the run or a listing of lanes, so any whole run answers for it.
            None => it
                .failure
                .as_ref()
                .is_some_and(|it| it.by.origin == Origin::Step || it.started_by.is_some()),
        };
        inherited.iter().filter(is_open).cloned().collect()
    }

    pub(super) fn describe_unanswered(&self) -> Option<String> {
        let mut open = self.inherited_failures();
        // That a lane was left out says less than its failure does.
        let failed: foldhash::HashSet<_> = open
            .iter()
            .filter(|it| it.failure.is_some())
            .map(|it| (it.plan.clone(), it.lane.clone()))
            .collect();
        open.retain(|it| {
            it.failure.is_some() || !failed.contains(&(it.plan.clone(), it.lane.clone()))
        });
        let mut lines: Vec<_> = open.iter().take(TOLD).map(Unanswered::describe).collect();
        if open.len() > TOLD {
            lines.push(format!("and {} more", Number(open.len() - TOLD)));
        }
        (!open.is_empty()).then(|| {
            format!(
                "the rerun does not settle the earlier run: {}\nIf that lane or step is gone for good, start afresh, without a rerun.",
                lines.join("\n")
            )
        })
    }
}
