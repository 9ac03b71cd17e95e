//! The digest's sections as lists of entries, each with links to its rows.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::words::{LaneStage, Remark, doing, name, where_it_stopped};
use crate::analysis::FailureGroup;
use crate::analysis::digest::{
    Digest, RowsBy, Superseded, SweepCommand, awaited, count_by_status, rank,
};
use crate::limits::MAX_NAME;
use crate::output::artifacts::snapshot_owners;
use crate::report::{Failure, Origin, Outage, Status};
use crate::text::{Block, Count, Number, Time, bounded};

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
    pub(super) entries: Vec<SectionEntry>,
    /// How many entries there are, those left out included.
    pub(super) total: usize,
    /// How much it covers, for when it is folded: `3 lanes`.
    pub(super) reach: String,
    /// What removes the things that it lists.
    pub(super) commands: Vec<SweepCommand>,
}

pub(super) struct SectionEntry {
    pub(super) remark: Remark,
    /// The plan that its lanes share, if the run has several.
    pub(super) plan: Option<String>,
    pub(super) rows: Vec<usize>,
    /// The first few rows, with their names.
    pub(super) links: Vec<(usize, String)>,
}

/// A remark, and the rows that it is about.
type SectionItem = (Remark, Vec<usize>);

pub(super) struct SectionBuilder<'a> {
    digest: &'a Digest<'a>,
    has_many_plans: bool,
    most_entries: usize,
}

impl<'a> SectionBuilder<'a> {
    pub(super) fn new(digest: &'a Digest<'a>) -> Self {
        let mut neighbours = digest.report.lanes().windows(2);
        Self {
            digest,
            has_many_plans: neighbours.any(|pair| pair[0].id().plan() != pair[1].id().plan()),
            most_entries: digest.most_final_failures().clamp(ENTRIES, MOST_ENTRIES),
        }
    }

    /// What the other lanes were doing when it happened.
    pub(super) fn meanwhile(&self, failure: &Failure) -> Section {
        let others = self.digest.lanes_beside(failure);
        let doings = others.map(|(row, lane)| (doing(lane, failure.at()), row));
        let mut entries = self.tally(doings);
        entries.sort_by_key(|(_, rows)| LaneStage::of(self.digest.tree.get(rows[0]), failure.at()));
        self.section("The other lanes at that moment", true, entries)
    }

    /// The sections that have any entry, in their order.
    pub(super) fn all(&self) -> Vec<Section> {
        let (digest, superseded) = (self.digest, self.digest.superseded());
        let later = digest.later_failures();
        // A step that kept going found a fault of its own, which the first does not explain.
        let has_soft = later.iter().any(|group| group.first().origin() == Origin::Step);
        let parents = digest.failures_of_parents().filter_map(|one| {
            let remark = Remark::about(one.by(), format!("at '{}'", name(one.name())));
            Some((remark, digest.row_of(one)?))
        });
        let mut cleanups = self.cleanups(&digest.cleanups(), "");
        cleanups.extend(self.cleanups(&superseded.cleanups, ", in a superseded try"));
        let warnings = digest.report.warnings().map(|text| (Remark::plain(detail(text)), vec![]));
        let restored = digest.restored().into_iter().map(|step| {
            let detail =
                Some(detail(&format!("'{}' of '{}', from {}", step.name, step.plan, step.ran_at)));
            self.counted(Remark { detail, ..Remark::plain("restored") }, step.rows)
        });
        let skipped = digest.skipped().into_iter().map(|(reason, rows)| {
            self.counted(Remark { detail: Some(detail(reason)), ..Remark::plain("skipped") }, rows)
        });
        let untested = digest.untested_steps().into_iter().map(|((plan, step), rows)| {
            let detail = Some(detail(&format!("'{step}' of '{plan}'")));
            self.counted(Remark { detail, ..Remark::plain("skipped") }, rows)
        });
        let outages = digest.outages().into_iter().map(|(monitor, all)| self.outages(monitor, all));
        let retried = digest.retried_failures();

        let mut sections = vec![
            self.all_failures(),
            self.failed_and_under_way(),
            self.unfinished(),
            self.section(
                "Cleanups that did not complete, so something may be left",
                true,
                cleanups,
            ),
            self.left_behind(),
            self.section("Warnings", true, warnings),
            self.failures("Later failures in failed lanes", has_soft, &later),
            self.section("Lanes that failed with their child lanes", false, self.tally(parents)),
            self.known(),
            self.waves(),
            self.processes(),
            self.failures("Failed attempts that were due a retry", false, &retried),
            self.superseded(&superseded),
            self.failures("Snapshot hooks that did not finish", false, &digest.hook_failures()),
            self.snapshots_left_out(),
            self.section("Skipped lanes", false, skipped),
            self.section("Steps that every lane skipped", true, untested),
            self.section("Restored steps", false, restored),
            self.section("Outages", false, outages),
        ];
        sections.retain(|section| section.total > 0);
        sections
    }

    fn failures(&self, title: &'static str, is_open: bool, groups: &[FailureGroup<'_>]) -> Section {
        let entries = groups.iter().map(|group| {
            let ((remark, rows), shared) =
                (self.group(group), self.digest.shared_by_failures(group.first()));
            (Remark { detail: shared.map(detail), ..remark }, rows)
        });
        self.section(title, is_open, entries)
    }

    /// Its count adds up to the header's, which includes the lanes that failed only with a child.
    fn all_failures(&self) -> Section {
        let mut section = self.failures("All failures", true, &self.digest.all_failures());
        let lanes = self.digest.report.lanes().iter();
        let parents = lanes.filter(|it| it.failure().is_some_and(|it| it.facts.of_child)).count();
        if parents > 0 {
            section.reach += &format!(", and {} above them", Count(parents, "parent lane"));
        }
        section
    }

    /// The lanes that had failed, and were paused, taking their snapshot or cleaning up.
    fn failed_and_under_way(&self) -> Section {
        let rows = self.digest.tree.current();
        let rows = rows.filter(|(_, lane)| lane.failure().is_some() && lane.is_under_way());
        let remarks = rows.map(|(row, lane)| (doing(lane, Duration::MAX), row));
        self.section("Failed, and not at their end", true, self.tally(remarks))
    }

    /// The longest comes first.
    fn outages(&self, monitor: &str, mut all: Vec<(usize, &Outage)>) -> SectionItem {
        all.sort_by_key(|(_, outage)| Reverse(outage.duration()));
        let (longest, text) = (all[0].1, format!("with an outage of '{}'", name(monitor)));
        let which = if all.len() > 1 {
            format!("The longest of {}", Number(all.len()))
        } else {
            "It".to_owned()
        };
        let (time, start) = (Time(longest.duration()), Time(longest.start()));
        let detail =
            Some(detail(&format!("{which} lasted {time}, from {start}: {}", longest.message())));
        self.counted(
            Remark { detail, ..Remark::about(longest.by(), text) },
            all.iter().map(|it| it.0).collect(),
        )
    }

    fn known(&self) -> Section {
        let groups = self.digest.known_failures();
        let findings = groups.iter().map(|group| {
            let reasons = group.failures().iter().filter_map(|one| one.known_reason());
            let reasons = BTreeSet::from_iter(reasons).into_iter();
            let reasons: Vec<_> = reasons.map(|reason| format!("Known: {reason}")).collect();
            let (remark, rows) = self.group(group);
            (Remark { detail: Some(detail(&reasons.join("\n"))), ..remark }, rows)
        });
        self.section("Known failures", true, findings)
    }

    fn unfinished(&self) -> Section {
        let (digest, tree) = (self.digest, &self.digest.tree);
        let rows = digest.unfinished().into_values().flatten().chain(digest.unfinished_monitors());
        let remarks = rows.map(|row| match tree.held_back_by(row) {
            Some(wave) => (Remark::plain(format!("not run, since wave {wave} failed")), row),
            None => (where_it_stopped(tree.get(row), digest.report.is_running), row),
        });
        let (mut entries, first) = (self.tally(remarks), |rows: &[usize]| tree.get(rows[0]));
        entries.sort_by_key(|(_, rows)| rank(first(rows).status()));
        for (remark, rows) in entries.iter_mut().take(self.most_entries) {
            let (lane, awaited) = (first(rows).id().name(), awaited(first(rows)));
            remark.detail = awaited.map(|what| detail(&format!("{lane}: {what}")));
        }
        let was_under_way =
            entries.first().is_some_and(|(_, rows)| first(rows).status() == Status::Unknown);
        let title = if digest.report.is_running { "Under way or to come" } else { "Unfinished" };
        self.section(title, was_under_way || digest.first_failure().is_none(), entries)
    }

    fn cleanups(&self, all: &RowsBy<(&str, String)>, when: &str) -> Vec<SectionItem> {
        let remarks = all.iter().flat_map(|((cleanup, status), rows)| {
            let text = format!("with '{}' {status}{when}", name(cleanup));
            let remark = Remark::about_named(Origin::Cleanup, cleanup, text);
            rows.iter().map(move |&row| (remark.clone(), row))
        });
        self.tally(remarks)
    }

    fn left_behind(&self) -> Section {
        let mut left = self.digest.left_behind();
        left.commands.truncate(self.most_entries);
        let findings = left.lines.into_iter().map(|line| (Remark::plain(line), Vec::new()));
        Section { commands: left.commands, ..self.section("Left behind", true, findings) }
    }

    fn waves(&self) -> Section {
        let waves = self.digest.waves().lanes.into_iter();
        let waves = waves.map(|(wave, rows)| (format!("Wave {wave}"), rows));
        self.by_status(("Waves", "wave"), !self.digest.report.passed(), waves)
    }

    fn processes(&self) -> Section {
        let processes = self.digest.processes().into_iter().map(|process| {
            let own = if process.is_own { " (this one)" } else { "" };
            let fate = match (process.is_lost, process.is_missing) {
                (true, _) => ", which was lost",
                (_, true) => ", whose report is missing",
                _ => "",
            };
            (format!("{}{own}{fate}", name(process.name)), process.rows)
        });
        self.by_status(("Processes", "process"), true, processes)
    }

    /// The failures that decide no verdict any more, and then the tries by status.
    fn superseded(&self, superseded: &Superseded<'_>) -> Section {
        let groups = superseded.outside_lanes.iter().chain(&superseded.in_lanes);
        let failures = groups.map(|group| match self.group(group) {
            // The run's own have no row to open, so they are given whole.
            (_, rows) if rows.is_empty() => {
                let whole: Vec<_> = group.failures().iter().map(ToString::to_string).collect();
                let detail = Some(detail(&whole.join("\n")));
                (Remark { detail, ..Remark::plain("The run itself failed") }, rows)
            }
            finding => finding,
        });
        let tries = superseded.tries.iter();
        let tries =
            tries.map(|((status, _), rows)| self.counted(Remark::plain(status), rows.clone()));
        let (title, is_open) = match superseded.has_reruns {
            true => ("Superseded by a rerun or a retry", self.digest.report.passed()),
            false => ("Superseded by a retry", false),
        };
        self.section(title, is_open, failures.chain(tries))
    }

    /// Each row leads to the failure whose snapshot was the first to be left out.
    fn snapshots_left_out(&self) -> Section {
        let remarks = self.digest.snapshots_left_out().map(|(row, _)| {
            let (lane, text) = (self.digest.tree.get(row), "past max_snapshots");
            let first = lane.snapshots().iter().position(|one| one.is_left_out());
            match first.and_then(|first| snapshot_owners(lane).remove(&(first as u32))) {
                Some(one) => {
                    (Remark::about(one.by(), format!("{text}, at '{}'", name(one.name()))), row)
                }
                None => (Remark::plain(text), row),
            }
        });
        self.section("Snapshots left out", false, self.tally(remarks))
    }

    /// An entry for each titled set of rows, which counts them by status.
    fn by_status(
        &self,
        (title, noun): (&'static str, &'static str),
        is_open: bool,
        sets: impl Iterator<Item = (String, Vec<usize>)>,
    ) -> Section {
        let tree = &self.digest.tree;
        let findings = sets.map(|(title, mut rows)| {
            let counts = count_by_status(rows.iter().map(|&row| tree.get(row))).into_iter();
            let counts: Vec<_> = counts
                .map(|(status, count)| match status {
                    Status::Unknown if self.digest.report.is_running => {
                        format!("{} under way", Number(count))
                    }
                    _ => format!("{} {status}", Number(count)),
                })
                .collect();
            let counts = if rows.is_empty() { "no lanes here".into() } else { counts.join(", ") };
            rows.sort_by_key(|&row| tree.get(row).status().is_success());
            (Remark::plain(format!("{title}: {counts}")), rows)
        });
        let mut section = self.section(title, is_open, findings);
        section.entries.iter_mut().for_each(|entry| entry.plan = None);
        Section { reach: Count(section.total, noun).to_string(), ..section }
    }

    fn group(&self, group: &FailureGroup<'_>) -> SectionItem {
        let digest = self.digest;
        let rows: Vec<_> = group.failures().iter().filter_map(|one| digest.row_of(one)).collect();
        // The tries of one lane count once.
        let (mut lanes, mut seen) = (rows.clone(), HashSet::new());
        lanes.retain(|&row| seen.insert(digest.tree.get(row).id()));
        let text = bounded(&group.display_with(digest.count(&lanes)), 2 * MAX_NAME);
        (Remark::about(group.first().by(), text), rows)
    }

    /// Gathers the rows of each plan and remark, the commonest first.
    fn tally(&self, remarks: impl Iterator<Item = (Remark, usize)>) -> Vec<SectionItem> {
        let mut alike = HashMap::<_, Vec<_>>::new();
        for (remark, row) in remarks {
            alike.entry((self.plan(row), remark)).or_default().push(row);
        }
        let mut alike: Vec<_> = alike.into_iter().collect();
        alike.sort_by(|one, other| other.1.len().cmp(&one.1.len()).then(one.0.cmp(&other.0)));
        alike.into_iter().map(|((_, remark), rows)| self.counted(remark, rows)).collect()
    }

    /// Puts the number of the rows before the remark.
    fn counted(&self, remark: Remark, mut rows: Vec<usize>) -> SectionItem {
        dedup(&mut rows);
        (Remark { text: format!("{} {}", self.digest.count(&rows), remark.text), ..remark }, rows)
    }

    fn section(
        &self,
        title: &'static str,
        is_open: bool,
        findings: impl IntoIterator<Item = SectionItem>,
    ) -> Section {
        let (mut entries, mut reached, mut total) = (Vec::new(), Vec::new(), 0);
        for (remark, mut rows) in findings {
            dedup(&mut rows);
            reached.extend(&rows);
            total += 1;
            if total <= self.most_entries {
                let link = |&row: &usize| (row, name(self.digest.tree.get(row).id().name()));
                let links = rows.iter().take(LINKS).map(link).collect();
                let mut plans = rows.iter().map(|&row| self.plan(row));
                let plan = plans.next().flatten().filter(|&it| plans.all(|plan| plan == Some(it)));
                entries.push(SectionEntry { remark, plan: plan.map(name), links, rows });
            }
        }
        dedup(&mut reached);
        let reach = match reached.is_empty() {
            true => Number(total).to_string(),
            false => self.digest.count(&reached).to_string(),
        };
        Section { title, is_open, entries, total, reach, commands: Vec::new() }
    }

    /// The row's plan, where that tells it from other rows.
    fn plan(&self, row: usize) -> Option<&'a str> {
        let lane = self.digest.tree.get(row);
        (self.has_many_plans && !lane.is_monitor()).then(|| lane.id().plan())
    }
}

fn detail(text: &str) -> String {
    bounded(&Block(text, 0), DETAIL)
}

/// Keeps the first of each row, in order.
fn dedup(rows: &mut Vec<usize>) {
    let mut seen = HashSet::new();
    rows.retain(|&row| seen.insert(row));
}
