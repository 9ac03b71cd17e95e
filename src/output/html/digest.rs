//! Lanes that have something in common, counted and linked.

use std::collections::{HashMap, HashSet};
use std::ptr;

use super::words::{Remark, doing, name, where_it_stopped};
use crate::limits::MAX_NAME;
use crate::output::budget::snapshot_owners;
use crate::report::{CleanupStatus, Failure, FailureGroup, LaneReport, Report, Role};
use crate::text::{Block, Count, Number, bounded};

/// How many entries a section has before it counts the rest.
const ENTRIES: usize = 50;
/// How many lanes an entry names before it counts the rest.
const LINKS: usize = 4;

pub(super) struct Section {
    pub(super) title: &'static str,
    pub(super) is_open: bool,
    pub(super) entries: Vec<DigestEntry>,
    /// How many entries there are, those left out included.
    pub(super) total: usize,
    /// How much it covers, for when it is folded: `3 lanes`.
    pub(super) reach: String,
}

pub(super) struct DigestEntry {
    pub(super) remark: Remark,
    /// The plan of its lanes, if the run has several.
    pub(super) plan: Option<String>,
    pub(super) rows: Vec<usize>,
    /// The first few rows, with their names.
    pub(super) links: Vec<(usize, String)>,
}

/// The timeline's rows, and which of them holds each failure.
pub(super) struct RowIndex<'a> {
    pub(super) all: Vec<&'a LaneReport>,
    /// By address, since a monitor's failure names no lane.
    holders: HashMap<*const Failure, usize>,
    has_many_plans: bool,
}

impl<'a> RowIndex<'a> {
    pub(super) fn new(report: &'a Report) -> Self {
        let all: Vec<_> = report.rows().collect();
        let held = all.iter().enumerate().flat_map(|(row, lane)| {
            lane.failures().map(move |failure| (ptr::from_ref(failure), row))
        });
        let has_many_plans =
            report.lanes().windows(2).any(|pair| pair[0].id.plan() != pair[1].id.plan());
        Self { holders: held.collect(), all, has_many_plans }
    }

    pub(super) fn holder(&self, failure: &Failure) -> Option<usize> {
        self.holders.get(&ptr::from_ref(failure)).copied()
    }

    /// The row's plan, where that tells it from other rows.
    fn plan(&self, row: usize) -> Option<&'a str> {
        let lane = self.all[row];
        (self.has_many_plans && !lane.is_monitor()).then(|| lane.id.plan())
    }

    fn each(&self) -> impl Iterator<Item = (usize, &'a LaneReport)> {
        self.all.iter().copied().enumerate()
    }

    /// What the other lanes were doing when it happened.
    pub(super) fn meanwhile(&self, failure: &Failure) -> Section {
        let row = self.holder(failure);
        let others = self.each().filter(|(other, lane)| Some(*other) != row && !lane.is_monitor());
        let doings = others.map(|(row, lane)| (doing(lane, failure.at()), row));
        self.tally("The other lanes at that moment", true, doings)
    }

    pub(super) fn sections(&self, report: &Report) -> Vec<Section> {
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
            left.map(move |one| {
                let text = format!("with '{}' {}", name(one.name()), one.status());
                (Remark::about(one.by(), text), row)
            })
        });
        let outages = self.each().flat_map(|(row, lane)| {
            lane.outages().iter().map(move |one| {
                let text = format!("with an outage of '{}'", name(one.by().name()));
                (Remark::about(one.by(), text), row)
            })
        });
        let left_out = self.each().filter_map(|(row, lane)| {
            let first = lane.snapshots().iter().position(|one| one.left_out)?;
            let text = "past max_snapshots".to_owned();
            let remark = match snapshot_owners(lane).get(&(first as u32)) {
                Some(by) => Remark::about(by, format!("{text}, at '{}'", name(by.name()))),
                None => Remark::plain(text),
            };
            Some((remark, row))
        });
        let warnings = report
            .warnings()
            .map(|text| (Remark::plain(bounded(&Block(text, 0), 4 << 10)), Vec::new()));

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
            (Remark::about(group.first().by(), bounded(group, 2 * MAX_NAME)), rows.collect())
        });
        self.section(title, is_open, entries)
    }

    /// A section that counts the rows of each plan and remark, the commonest first.
    fn tally(
        &self,
        title: &'static str,
        is_open: bool,
        remarks: impl Iterator<Item = (Remark, usize)>,
    ) -> Section {
        let mut rows = HashMap::<_, Vec<_>>::new();
        for (remark, row) in remarks {
            let rows = rows.entry((self.plan(row), remark)).or_default();
            if rows.last() != Some(&row) {
                rows.push(row);
            }
        }
        let mut entries: Vec<_> = rows.into_iter().collect();
        entries.sort_by(|one, other| other.1.len().cmp(&one.1.len()).then(one.0.cmp(&other.0)));
        let counted = entries.into_iter().map(|((_, remark), rows)| {
            (Remark { text: format!("{} {}", self.count(&rows), remark.text), ..remark }, rows)
        });
        self.section(title, is_open, counted)
    }

    fn section(
        &self,
        title: &'static str,
        is_open: bool,
        entries: impl ExactSizeIterator<Item = (Remark, Vec<usize>)>,
    ) -> Section {
        let total = entries.len();
        let (mut shown, mut reached) = (Vec::new(), Vec::new());
        for (remark, mut rows) in entries {
            dedup(&mut rows);
            reached.extend(&rows);
            if shown.len() < ENTRIES {
                let links = rows.iter().take(LINKS);
                let links = links.map(|&row| (row, name(self.all[row].id().name()))).collect();
                let plan = rows.first().and_then(|&row| self.plan(row)).map(name);
                shown.push(DigestEntry { remark, plan, links, rows });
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
        let are_monitors = rows.iter().all(|&row| self.all[row].is_monitor());
        Count(rows.len(), if are_monitors { "monitor" } else { "lane" })
    }
}

/// Keeps the first of each row, in order.
fn dedup(rows: &mut Vec<usize>) {
    let mut seen = HashSet::new();
    rows.retain(|&row| seen.insert(row));
}
