//! Lanes that have something in common, counted and linked.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ptr;

use super::words::{Remark, doing, name, where_it_stopped};
use crate::limits::MAX_NAME;
use crate::output::budget::snapshot_owners;
use crate::output::rows::RowTree;
use crate::report::{
    CleanupStatus, Failure, FailureGroup, LaneReport, Origin, Report, Role, Status,
};
use crate::text::{Block, Count, Number, bounded};

/// How many entries a section has before it counts the rest.
const ENTRIES: usize = 50;
/// How many it has at most, where one lane alone has more failures than that.
const MOST_ENTRIES: usize = 1000;
/// The most bytes of an entry's warning or detail.
const DETAIL: usize = 4 << 10;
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
    tree: &'a RowTree<'a>,
    /// By address, since a monitor's failure names no lane.
    holders: HashMap<*const Failure, usize>,
    has_many_plans: bool,
    /// How many entries a section has, so that one lane's soft failures all fit.
    entries: usize,
}

impl<'a> RowIndex<'a> {
    pub(super) fn new(report: &Report, tree: &'a RowTree<'a>) -> Self {
        let held = tree.all().flat_map(|(row, lane)| {
            lane.failures().map(move |failure| (ptr::from_ref(failure), row))
        });
        let has_many_plans =
            report.lanes().windows(2).any(|pair| pair[0].id.plan() != pair[1].id.plan());
        let finals = |lane: &LaneReport| lane.failures().filter(|one| one.is_final()).count();
        let entries = report.rows().map(finals).max().unwrap_or(0).clamp(ENTRIES, MOST_ENTRIES);
        Self { tree, holders: held.collect(), has_many_plans, entries }
    }

    pub(super) fn holder(&self, failure: &Failure) -> Option<usize> {
        self.holders.get(&ptr::from_ref(failure)).copied()
    }

    /// The row's plan, where that tells it from other rows.
    fn plan(&self, row: usize) -> Option<&'a str> {
        let lane = self.tree.get(row);
        (self.has_many_plans && !lane.is_monitor()).then(|| lane.id.plan())
    }

    fn each(&self) -> impl Iterator<Item = (usize, &'a LaneReport)> {
        self.tree.current()
    }

    /// What the other lanes were doing when it happened.
    pub(super) fn meanwhile(&self, failure: &Failure) -> Section {
        let row = self.holder(failure);
        let (tree, is_in_setup) = (self.tree, row.is_some_and(|row| self.tree.is_of_setup(row)));
        // Its ancestors and the setup were only waiting for it.
        let ancestors = row.into_iter().flat_map(|row| tree.ancestors(row));
        let waiting: Vec<_> = ancestors.map(|(ancestor, _)| ancestor).chain(row).collect();
        let others = self.each().filter(|(other, lane)| {
            !(waiting.contains(other) || lane.is_monitor() || lane.is_setup())
                && (is_in_setup || !tree.is_of_setup(*other))
        });
        let doings = others.map(|(row, lane)| (doing(lane, failure.at()), row));
        self.tally("The other lanes at that moment", true, doings)
    }

    pub(super) fn sections(&self, report: &Report) -> Vec<Section> {
        let [secondary, retried, known, hooks] =
            [Role::Secondary, Role::Retried, Role::Known, Role::Hook]
                .map(|it| report.lane_failures(it));
        let (of_children, later): (Vec<_>, Vec<_>) = secondary.partition(|one| one.facts.of_child);
        // A step that kept going found a fault of its own, which the first does not explain.
        let has_soft = later.iter().any(|one| one.origin() == Origin::Step);
        let parents = of_children.into_iter().filter_map(|one| {
            let remark = Remark::about(one.by(), format!("at '{}'", name(one.name())));
            Some((remark, self.holder(one)?))
        });
        let mut groups = report.failure_groups();
        if report.primary_failures().nth(1).is_none() {
            groups.clear();
        }

        let unfinished = self.each().filter(|(_, lane)| !lane.status().is_success());
        let unfinished = unfinished.filter(|(_, lane)| lane.failure().is_none());
        // A setup that was cancelled only with the lanes has nothing to add.
        let is_idle = |lane: &LaneReport| {
            lane.is_setup()
                && lane.status() == Status::Cancelled
                && lane.steps().all(|step| step.status().is_success())
        };
        let unfinished =
            unfinished.filter(|(_, lane)| !is_idle(lane)).map(|(row, lane)| {
                match self.tree.held_back_by(row) {
                    Some(wave) => {
                        (Remark::plain(format!("not run, since wave {wave} failed")), row)
                    }
                    None => (where_it_stopped(lane), row),
                }
            });
        let leftovers = self.tree.all().flat_map(|(row, lane)| {
            let left = lane.cleanups().iter().filter(|one| one.status() != CleanupStatus::Passed);
            let when = if self.tree.is_superseded(row) { ", in a superseded try" } else { "" };
            left.map(move |one| {
                let text = format!("with '{}' {}{when}", name(one.name()), one.status());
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
                Some(one) => Remark::about(one.by(), format!("{text}, at '{}'", name(one.name()))),
                None => Remark::plain(text),
            };
            Some((remark, row))
        });
        let warnings = report
            .warnings()
            .map(|text| (Remark::plain(bounded(&Block(text, 0), DETAIL)), Vec::new()));

        let mut sections = vec![
            self.groups("All failures", true, &groups),
            self.tally("Unfinished", report.failure().is_none(), unfinished),
            self.tally("Cleanups that did not complete, so something may be left", true, leftovers),
            self.section("Warnings", true, warnings),
            self.groups(
                "Later failures in failed lanes",
                has_soft,
                &FailureGroup::of(later.into_iter()),
            ),
            self.tally("Lanes that failed with their child lanes", false, parents),
            self.known(known),
            self.waves(report),
            self.processes(report),
            self.groups("Failed attempts that were due a retry", false, &FailureGroup::of(retried)),
            self.superseded(report),
            self.groups("Snapshot hooks that did not finish", false, &FailureGroup::of(hooks)),
            self.tally("Snapshots left out", false, left_out),
            self.tally("Outages", false, outages),
        ];
        sections.retain(|section| section.total > 0);
        sections
    }

    fn groups(&self, title: &'static str, is_open: bool, groups: &[FailureGroup<'_>]) -> Section {
        self.section(title, is_open, groups.iter().map(|group| self.entry(group)))
    }

    fn entry(&self, group: &FailureGroup<'_>) -> (Remark, Vec<usize>) {
        let rows = group.failures().iter().filter_map(|failure| self.holder(failure));
        (Remark::about(group.first().by(), bounded(group, 2 * MAX_NAME)), rows.collect())
    }

    /// Like failures together, if they have one reason.
    fn known<'f>(&self, failures: impl Iterator<Item = &'f Failure>) -> Section {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        failures.for_each(|one| by_reason.entry(one.known_reason()).or_default().push(one));
        let mut entries = Vec::new();
        for (reason, failures) in by_reason {
            let reason =
                format!("Known: {}", bounded(&Block(reason.unwrap_or_default(), 0), DETAIL));
            for (remark, rows) in
                FailureGroup::of(failures.into_iter()).iter().map(|it| self.entry(it))
            {
                entries.push((Remark { detail: Some(reason.clone()), ..remark }, rows));
            }
        }
        self.section("Known failures", true, entries.into_iter())
    }

    /// The run's own waves, each with its lanes by status.
    fn waves(&self, report: &Report) -> Section {
        let mut waves = BTreeMap::<_, Vec<_>>::new();
        for (row, lane) in self.each().filter(|(_, lane)| lane.parent().is_none()) {
            lane.wave().into_iter().for_each(|wave| waves.entry(wave).or_default().push(row));
        }
        // One process has only some of each wave.
        let waves = waves
            .into_iter()
            .filter(|_| report.process_name().is_none())
            .map(|(wave, rows)| (format!("Wave {wave}"), rows));
        self.by_status(("Waves", "wave"), !report.passed(), waves)
    }

    /// The processes of a merged run, each with its lanes by status.
    fn processes(&self, report: &Report) -> Section {
        let mut rows = HashMap::<_, Vec<_>>::new();
        for (row, lane) in self
            .each()
            .filter(|(_, lane)| lane.parent().is_none() && !lane.is_setup() && !lane.is_monitor())
        {
            rows.entry(lane.process_name()).or_default().push(row);
        }
        let processes =
            report.processes().iter().filter(|_| report.process_name().is_none()).map(|it| {
                let rows = rows.remove(&Some(&*it.name)).unwrap_or_default();
                let remark = match it.lanes.saturating_sub(rows.len()) {
                    _ if it.lost => ", which was lost",
                    1.. if report.reruns.is_empty() => ", whose report is missing",
                    _ => "",
                };
                (format!("{}{remark}", name(&it.name)), rows)
            });
        self.by_status(("Processes", "process"), true, processes)
    }

    /// An entry for each titled set of rows, which counts them by status.
    fn by_status(
        &self,
        (title, noun): (&'static str, &'static str),
        is_open: bool,
        sets: impl Iterator<Item = (String, Vec<usize>)>,
    ) -> Section {
        let entries = sets.map(|(title, mut rows)| {
            let status_of = |row: &usize| self.tree.get(*row).status();
            let counts = Status::ALL.iter().filter_map(|status| {
                let count = rows.iter().filter(|row| status_of(row) == *status).count();
                (count > 0).then(|| format!("{} {status}", Number(count)))
            });
            let counts = if rows.is_empty() {
                "no lanes here".to_owned()
            } else {
                counts.collect::<Vec<_>>().join(", ")
            };
            rows.sort_by_key(|row| status_of(row).is_success());
            (Remark::plain(format!("{title}: {counts}")), rows)
        });
        let mut section = self.section(title, is_open, entries.collect::<Vec<_>>().into_iter());
        // A set may have lanes of several plans.
        section.entries.iter_mut().for_each(|entry| entry.plan = None);
        Section { reach: Count(section.total, noun).to_string(), ..section }
    }

    /// The failures that decide no verdict any more, and then the other rows by status.
    fn superseded(&self, report: &Report) -> Section {
        // The run's own have no row to open, so they are given whole.
        let of_the_run = report.superseded_failures().iter().map(|failure| {
            let detail = Some(bounded(failure, DETAIL));
            (Remark { detail, ..Remark::plain("The run itself failed") }, Vec::new())
        });
        let is_own = |failure: &&Failure| failure.is_final() && !failure.facts.of_child;
        let failures = report.superseded().iter().flat_map(LaneReport::failures).filter(is_own);
        let groups = FailureGroup::of(failures);
        let others =
            self.tree.superseded().filter(|(_, lane)| !lane.failures().any(|it| is_own(&it)));
        let others = others.map(|(row, lane)| match lane.failure() {
            Some(one) => (Remark::about(one.by(), "failed with child lanes".to_owned()), row),
            None => (Remark::plain(lane.status()), row),
        });
        let entries = of_the_run.chain(groups.iter().map(|group| self.entry(group)));
        let entries: Vec<_> = entries.chain(self.counted(others)).collect();
        let is_rerun = !report.reruns.is_empty();
        let title =
            if is_rerun { "Superseded by a rerun or a retry" } else { "Superseded by a retry" };
        self.section(title, is_rerun && report.passed(), entries.into_iter())
    }

    fn tally(
        &self,
        title: &'static str,
        is_open: bool,
        remarks: impl Iterator<Item = (Remark, usize)>,
    ) -> Section {
        self.section(title, is_open, self.counted(remarks))
    }

    /// Counts the rows of each plan and remark, the commonest first.
    fn counted(
        &self,
        remarks: impl Iterator<Item = (Remark, usize)>,
    ) -> impl ExactSizeIterator<Item = (Remark, Vec<usize>)> {
        let mut rows = HashMap::<_, Vec<_>>::new();
        for (remark, row) in remarks {
            let rows = rows.entry((self.plan(row), remark)).or_default();
            if rows.last() != Some(&row) {
                rows.push(row);
            }
        }
        let mut entries: Vec<_> = rows.into_iter().collect();
        entries.sort_by(|one, other| other.1.len().cmp(&one.1.len()).then(one.0.cmp(&other.0)));
        entries.into_iter().map(|((_, remark), rows)| {
            (Remark { text: format!("{} {}", self.count(&rows), remark.text), ..remark }, rows)
        })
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
            if shown.len() < self.entries {
                let links = rows.iter().take(LINKS);
                let links = links.map(|&row| (row, name(self.tree.get(row).id().name()))).collect();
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
        let all_are = |is: fn(&LaneReport) -> bool| rows.iter().all(|&row| is(self.tree.get(row)));
        let noun = match (all_are(LaneReport::is_monitor), all_are(LaneReport::is_setup)) {
            (true, _) => "monitor",
            (_, true) => "setup",
            _ => "lane",
        };
        Count(rows.len(), noun)
    }
}

/// Keeps the first of each row, in order.
fn dedup(rows: &mut Vec<usize>) {
    let mut seen = HashSet::new();
    rows.retain(|&row| seen.insert(row));
}
