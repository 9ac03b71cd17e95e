//! The top of the page, which reads without scripts.

use std::collections::{HashMap, HashSet};
use std::ptr;
use std::time::Duration;

use super::words::{doing, headline, name, place, where_it_stopped};
use crate::limits::MAX_NAME;
use crate::report::{
    CleanupStatus, Failure, FailureGroup, LaneReport, Report, Role, Status, Verdict,
};
use crate::text::{Block, Count, Number, Time, bounded};

/// How many entries a section has before it counts the rest.
const ENTRIES: usize = 50;
/// How many lanes an entry names before it counts the rest.
const LINKS: usize = 4;

pub(super) struct Overview {
    pub(super) headline: String,
    pub(super) name: String,
    pub(super) facts: Vec<String>,
    /// Why the run did not reach its own end.
    pub(super) alerts: Vec<String>,
    pub(super) counts: Vec<(Status, usize)>,
    pub(super) first: Option<First>,
    pub(super) sections: Vec<Section>,
}

pub(super) struct First {
    /// Its row in the timeline, and that row's name.
    pub(super) lane: Option<(usize, String)>,
    pub(super) at: Duration,
    pub(super) headline: String,
    pub(super) message: String,
    pub(super) causes: Vec<String>,
    pub(super) place: Option<String>,
    /// What the other lanes were doing.
    pub(super) meanwhile: Section,
}

pub(super) struct Section {
    pub(super) title: &'static str,
    pub(super) is_open: bool,
    pub(super) entries: Vec<Entry>,
    /// How many entries there are, those left out included.
    pub(super) total: usize,
    /// How much it covers, for when it is folded: `3 lanes`.
    pub(super) reach: String,
}

pub(super) struct Entry {
    pub(super) text: String,
    pub(super) rows: Vec<usize>,
    /// The first few rows, with their names.
    pub(super) links: Vec<(usize, String)>,
}

impl Overview {
    pub(super) fn new(report: &Report) -> Self {
        let rows = Rows::new(report);
        let counts = Status::ALL.map(|status| (status, report.count(status)));
        let mut alerts = Vec::new();
        if report.verdict() == Verdict::Incomplete {
            alerts.push("The run has no recorded end: it was killed, or is still going.".into());
        }
        alerts.extend(report.stop_cause().map(|cause| format!("Stopped early: {cause}.")));
        Self {
            headline: bounded(&report.headline(), 2 * MAX_NAME),
            name: name(report.name()),
            facts: facts(report),
            alerts,
            counts: counts.into_iter().filter(|(_, count)| *count > 0).collect(),
            first: report.failure().map(|failure| rows.first(failure)),
            sections: rows.sections(report),
        }
    }
}

fn facts(report: &Report) -> Vec<String> {
    let mut lanes = Count(report.lanes().len(), "lane").to_string();
    if report.lanes_offered() > report.lanes().len() {
        lanes += &format!(" of {}", Number(report.lanes_offered()));
    }
    let started = format!("{:.0}", report.header.started).replace('T', " ").replace('Z', " UTC");
    let mut facts = vec![lanes, Time(report.duration()).to_string(), started];
    facts.extend(report.shard().map(|(index, of)| format!("shard {index} of {of}")));
    facts.extend(report.is_filtered().then(|| "filtered".to_owned()));
    facts.extend(report.is_rerun().then(|| "rerun".to_owned()));
    facts.push(format!("seed {}", report.seed()));
    facts
}

/// The timeline's rows, and which of them holds each failure.
struct Rows<'a> {
    all: Vec<&'a LaneReport>,
    /// By address, since a monitor's failure names no lane.
    holders: HashMap<*const Failure, usize>,
}

impl<'a> Rows<'a> {
    fn new(report: &'a Report) -> Self {
        let all: Vec<_> = report.rows().collect();
        let held = all.iter().enumerate().flat_map(|(row, lane)| {
            lane.failures().map(move |failure| (ptr::from_ref(failure), row))
        });
        Self { holders: held.collect(), all }
    }

    fn holder(&self, failure: &Failure) -> Option<usize> {
        self.holders.get(&ptr::from_ref(failure)).copied()
    }

    fn each(&self) -> impl Iterator<Item = (usize, &'a LaneReport)> {
        self.all.iter().copied().enumerate()
    }

    fn first(&self, failure: &Failure) -> First {
        let row = self.holder(failure);
        let others = self.each().filter(|(other, lane)| Some(*other) != row && !lane.is_monitor);
        let doings = others.map(|(row, lane)| (doing(lane, failure.at()), row));
        let text = |text, cap| bounded(&Block(text, 0), cap);
        First {
            lane: row.map(|row| (row, bounded(self.all[row].id(), 2 * MAX_NAME))),
            at: failure.at(),
            headline: headline(failure),
            message: text(failure.message(), 256 << 10),
            causes: failure.causes().map(|cause| text(cause, 16 << 10)).collect(),
            place: place(failure),
            meanwhile: self.tally("The other lanes at that moment", true, doings),
        }
    }

    fn sections(&self, report: &Report) -> Vec<Section> {
        let [later, retried, hooks] =
            [Role::Secondary, Role::Retried, Role::Hook].map(|role| report.lane_failures(role));
        let mut groups = report.failure_groups();
        if report.primary_failures().nth(1).is_none() {
            groups.clear();
        }

        let unfinished = self.each().filter(|(_, lane)| !lane.status().is_success());
        let unfinished = unfinished.filter(|(_, lane)| lane.failure().is_none());
        let unfinished = unfinished.map(|(row, lane)| (where_it_stopped(lane), row));
        let leftovers = self.each().flat_map(|(row, lane)| {
            let left = lane.cleanups().iter().filter(|one| one.status() != CleanupStatus::Passed);
            left.map(move |one| (format!("with '{}' {}", name(one.name()), one.status()), row))
        });
        let outages = self.each().flat_map(|(row, lane)| {
            lane.outages()
                .iter()
                .map(move |one| (format!("with an outage of '{}'", name(one.by().name())), row))
        });
        let left_out =
            self.each().filter(|(_, lane)| lane.snapshots().iter().any(|one| one.left_out));
        let left_out = left_out.map(|(row, _)| ("past max_snapshots".to_owned(), row));
        let warnings =
            report.warnings().map(|text| (bounded(&Block(text, 0), 4 << 10), Vec::new()));

        let mut sections = vec![
            self.groups("All failures", true, &groups),
            self.tally("Unfinished", report.failure().is_none(), unfinished),
            self.tally("Cleanups that did not complete, so something may be left", true, leftovers),
            self.section("Warnings", true, warnings),
            self.groups("Later failures in failed lanes", false, &FailureGroup::of(later)),
            self.groups("Failed attempts that were due a retry", false, &FailureGroup::of(retried)),
            self.groups("Snapshot hooks that did not finish", false, &FailureGroup::of(hooks)),
            self.tally("Snapshots left out", false, left_out),
            self.tally("Outages", false, outages),
        ];
        sections.retain(|section| section.total > 0);
        sections
    }

    fn groups(&self, title: &'static str, is_open: bool, groups: &[FailureGroup<'_>]) -> Section {
        let entries = groups.iter().map(|group| {
            let rows = group.failures().iter().filter_map(|failure| self.holder(failure));
            (bounded(group, 2 * MAX_NAME), rows.collect())
        });
        self.section(title, is_open, entries)
    }

    /// A section that counts the rows of each text, the commonest first.
    fn tally(
        &self,
        title: &'static str,
        is_open: bool,
        texts: impl Iterator<Item = (String, usize)>,
    ) -> Section {
        let mut rows = HashMap::<_, Vec<_>>::new();
        for (text, row) in texts {
            let rows = rows.entry(text).or_default();
            if rows.last() != Some(&row) {
                rows.push(row);
            }
        }
        let mut entries: Vec<_> = rows.into_iter().collect();
        entries.sort_by(|one, other| other.1.len().cmp(&one.1.len()).then(one.0.cmp(&other.0)));
        let counted =
            entries.into_iter().map(|(text, rows)| (format!("{} {text}", self.count(&rows)), rows));
        self.section(title, is_open, counted)
    }

    fn section(
        &self,
        title: &'static str,
        is_open: bool,
        entries: impl ExactSizeIterator<Item = (String, Vec<usize>)>,
    ) -> Section {
        let total = entries.len();
        let (mut shown, mut reached) = (Vec::new(), Vec::new());
        for (text, mut rows) in entries {
            dedup(&mut rows);
            reached.extend(&rows);
            if shown.len() < ENTRIES {
                let links = rows.iter().take(LINKS);
                let links = links.map(|&row| (row, name(self.all[row].id().name()))).collect();
                shown.push(Entry { text, links, rows });
            }
        }
        dedup(&mut reached);
        let reach = if reached.is_empty() {
            Number(total).to_string()
        } else {
            self.count(&reached).to_string()
        };
        Section { title, is_open, entries: shown, total, reach }
    }

    fn count(&self, rows: &[usize]) -> Count {
        let are_monitors = rows.iter().all(|&row| self.all[row].is_monitor);
        Count(rows.len(), if are_monitors { "monitor" } else { "lane" })
    }
}

/// Keeps the first of each row, in order.
fn dedup(rows: &mut Vec<usize>) {
    let mut seen = HashSet::new();
    rows.retain(|&row| seen.insert(row));
}
