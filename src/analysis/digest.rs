//! What a reader is told of a run: its counts, and what belongs in each section.
//!
//! The summary, the page and JUnit take these from here, so that they agree. They choose only the
//! words, the order and how much fits.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::ptr;

use jiff::Timestamp;

use super::comparison::Comparison;
use super::differences::{Finding, findings};
use super::groups::FailureGroup;
use super::rows::RowTree;
use crate::report::{
    ActivityKind, CleanupReport, CleanupStatus, ComparedFile, Differences, Failure, LaneReport,
    Leftovers, Outage, Report, Role, RowKind, Status, Verdict,
};
use crate::text::{Brief, Count, Moment, Plain, displayed, shell_word};

/// The numbers of the rows that have each key in common.
pub(crate) type RowsBy<K> = BTreeMap<K, Vec<usize>>;

/// A report's sections and counts. Each is worked out when an output asks for it.
pub(crate) struct Digest<'a> {
    pub(crate) report: &'a Report,
    pub(crate) tree: RowTree<'a>,
    /// The row of each failure, by its address, since a monitor's failure names no lane.
    holders: HashMap<*const Failure, usize>,
}

/// The run's lanes. Monitors, setups, the children of setups and superseded rows are not among them.
pub(crate) struct LaneCounts {
    /// The lanes that the run itself was given.
    pub(crate) top: usize,
    pub(crate) children: usize,
    pub(crate) by_status: Vec<(Status, usize)>,
}

/// Where a lane got to. Those that were under way come first, and those that never started last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StoppingPlace<'a> {
    rank: usize,
    pub(crate) status: String,
    pub(crate) plan: &'a str,
    pub(crate) step: Option<&'a str>,
}

/// What the ledgers list as created and not removed.
pub(crate) struct LeftBehind {
    /// A line for each resource and each damaged ledger, safe for a terminal.
    pub(crate) lines: Vec<String>,
    /// One for each report folder that has any.
    pub(crate) commands: Vec<SweepCommand>,
}

/// How to sweep a report folder. The texts are safe for a terminal.
pub(crate) enum SweepCommand {
    /// A command line, if the ledger names the test binary.
    Shell(String),
    /// Otherwise a call, to which the user must add each kind of resource.
    Rust(String),
}

/// What retries and reruns replaced.
pub(crate) struct Superseded<'a> {
    pub(crate) has_reruns: bool,
    /// The tries of lanes, by status and plan.
    pub(crate) tries: RowsBy<(String, &'a str)>,
    /// The final failures of those tries, without those that only pass on a child's.
    pub(crate) in_lanes: Vec<FailureGroup<'a>>,
    /// The failures of setups, monitors and the run itself.
    pub(crate) outside_lanes: Vec<FailureGroup<'a>>,
    /// The cleanups that did not complete, by name and status.
    pub(crate) cleanups: RowsBy<(&'a str, String)>,
}

/// A step that another process had run.
pub(crate) struct RestoredStep<'a> {
    pub(crate) plan: &'a str,
    pub(crate) name: &'a str,
    /// When it first passed there, as text.
    pub(crate) ran_at: String,
    pub(crate) rows: Vec<usize>,
}

/// How far a run got through its waves.
pub(crate) struct WaveProgress {
    /// The lanes of each wave, by its number.
    pub(crate) lanes: RowsBy<usize>,
    /// The first wave that did not pass, and how many lanes of later waves were not run.
    pub(crate) stopped: Option<(usize, usize)>,
    /// Whether that wave had only not ended yet.
    pub(crate) is_under_way: bool,
}

/// A process of a distributed run.
pub(crate) struct ProcessLanes<'a> {
    pub(crate) name: &'a str,
    /// How many lanes it was given, and those of them that this report holds.
    pub(crate) given: usize,
    pub(crate) rows: Vec<usize>,
    /// Whether it is the one that wrote this report.
    pub(crate) is_own: bool,
    pub(crate) is_lost: bool,
    /// Whether this report was merged without the one that it wrote.
    pub(crate) is_missing: bool,
}

impl<'a> Digest<'a> {
    pub(crate) fn new(report: &'a Report) -> Self {
        let tree = RowTree::new(report);
        let held = tree.all().flat_map(|(row, lane)| {
            lane.failures().map(move |failure| (ptr::from_ref(failure), row))
        });
        Self { report, holders: held.collect(), tree }
    }

    /// The row that lists a failure, unless it is the run's own.
    pub(crate) fn row_of(&self, failure: &Failure) -> Option<usize> {
        self.holders.get(&ptr::from_ref(failure)).copied()
    }

    pub(crate) fn lane_counts(&self) -> LaneCounts {
        let (lanes, top) = (self.report.lanes(), self.report.top_lanes().count());
        LaneCounts { top, children: lanes.len() - top, by_status: count_by_status(lanes.iter()) }
    }

    /// Counts rows as what they are: `3 lanes and 1 monitor`.
    pub(crate) fn count(&self, rows: &[usize]) -> impl Display + use<> {
        let [mut lanes, mut setups, mut of_setups, mut monitors] = [0; 4];
        for &row in rows {
            let top = self.tree.ancestors(row).last().map_or(row, |(top, _)| top);
            *match self.tree.get(top).kind {
                RowKind::Lane => &mut lanes,
                RowKind::Setup if top == row => &mut setups,
                RowKind::Setup => &mut of_setups,
                RowKind::Monitor => &mut monitors,
            } += 1;
        }
        let mut parts = vec![
            (Count(lanes, "lane"), ""),
            (Count(setups, "setup"), ""),
            (Count(of_setups, "child lane"), " of the setup"),
            (Count(monitors, "monitor"), ""),
        ];
        parts.retain(|(count, _)| count.0 > 0);
        displayed(move |f| {
            parts.iter().enumerate().try_for_each(|(at, (count, whose))| match at {
                0 => write!(f, "{count}{whose}"),
                _ if at + 1 < parts.len() => write!(f, ", {count}{whose}"),
                _ => write!(f, " and {count}{whose}"),
            })
        })
    }

    pub(crate) fn has_setup_failed(&self) -> bool {
        self.report.setups().iter().any(|row| row.status() == Status::Failed)
    }

    /// The first failure, and its row.
    pub(crate) fn first_failure(&self) -> Option<(&'a Failure, Option<usize>)> {
        self.report.failure().map(|failure| (failure, self.row_of(failure)))
    }

    /// The lanes that ran beside the one that failed. Its ancestors and the setup only waited for it.
    pub(crate) fn lanes_beside(
        &self,
        failure: &Failure,
    ) -> impl Iterator<Item = (usize, &'a LaneReport)> {
        let (tree, row) = (&self.tree, self.row_of(failure));
        let is_in_setup = row.is_some_and(|row| tree.is_of_setup(row));
        let ancestors = row.into_iter().flat_map(|row| tree.ancestors(row));
        let waiting: Vec<_> = ancestors.map(|(ancestor, _)| ancestor).chain(row).collect();
        // A child lane exists only from the start of the first of its siblings.
        let has_begun = |lane: &LaneReport| lane.start().is_some_and(|it| it <= failure.at());
        let begun = tree.current().filter(|(_, lane)| has_begun(lane));
        let families: HashSet<_> = begun.filter_map(|(row, _)| tree.parent(row)).collect();
        tree.current().filter(move |(other, lane)| {
            lane.kind == RowKind::Lane
                && tree.parent(*other).is_none_or(|family| families.contains(&family))
                && !waiting.contains(other)
                && (is_in_setup || !tree.is_of_setup(*other))
        })
    }

    /// How the step of a failure went where it passed. This looks at every lane.
    pub(crate) fn comparison(&self, failure: &Failure) -> Option<String> {
        Comparison::of(self.report, failure).map(|comparison| comparison.to_string())
    }

    /// What is different about the lane of a failure, in about `room` lines.
    pub(crate) fn findings(&self, failure: &Failure, room: usize) -> Vec<Finding<'a>> {
        findings(self.shared_by_failures(failure), self.compared_files(failure), room)
    }

    /// What sets apart the lanes that failed at the same step, as a sentence.
    pub(crate) fn shared_by_failures(&self, failure: &Failure) -> Option<&'a str> {
        let (plan, step) = failure.step_of_plan()?;
        self.differences().shared.get(&(plan.into(), step.into())).map(String::as_str)
    }

    /// The files of a failure that were compared or folded. Only the first few primary failures have any.
    pub(crate) fn compared_files(&self, failure: &Failure) -> &'a [ComparedFile] {
        let row =
            self.row_of(failure).filter(|_| failure.is_final() && failure.role() == Role::Primary);
        row.and_then(|row| self.differences().files.get(&row)).map_or(&[], Vec::as_slice)
    }

    /// The outputs of one report share these, since it takes reading its files.
    pub(crate) fn differences(&self) -> &'a Differences {
        let work_out = || Differences::of(self.report, &self.tree, |failure| self.row_of(failure));
        self.report.differences.known.get_or_init(work_out)
    }

    /// The primary failures, unless the first is the only one.
    pub(crate) fn all_failures(&self) -> Vec<FailureGroup<'a>> {
        let has_several = self.report.primary_failures().nth(1).is_some();
        if has_several { self.report.failure_groups() } else { Vec::new() }
    }

    /// The final failures that came after a lane's first.
    pub(crate) fn later_failures(&self) -> Vec<FailureGroup<'a>> {
        let secondary = self.report.lane_failures(Role::Secondary);
        FailureGroup::of(secondary.filter(|one| !one.facts.of_child))
    }

    /// The most final failures that one row has. Steps that keep going are there to find many
    /// faults at once, so a section should have room for that many.
    pub(crate) fn most_final_failures(&self) -> usize {
        let finals = |lane: &LaneReport| lane.failures().filter(|one| one.is_final()).count();
        self.report.rows().map(finals).max().unwrap_or(0)
    }

    /// The failures of parents that only pass on a child lane's.
    pub(crate) fn failures_of_parents(&self) -> impl Iterator<Item = &'a Failure> {
        self.report.lane_failures(Role::Secondary).filter(|one| one.facts.of_child)
    }

    /// The failures that were due a retry. One that is like its lane's final failure is no news.
    pub(crate) fn retried_failures(&self) -> Vec<FailureGroup<'a>> {
        FailureGroup::of(self.report.rows().flat_map(|lane| {
            let last = LazyCell::new(|| lane.failure().map(Failure::signature));
            let retried = lane.failures().filter(|one| one.role() == Role::Retried);
            retried.filter(move |one| last.as_ref().is_none_or(|last| *last != one.signature()))
        }))
    }

    pub(crate) fn known_failures(&self) -> Vec<FailureGroup<'a>> {
        FailureGroup::of(self.report.lane_failures(Role::Known))
    }

    pub(crate) fn hook_failures(&self) -> Vec<FailureGroup<'a>> {
        FailureGroup::of(self.report.lane_failures(Role::Hook))
    }

    /// The lanes and setups that neither succeeded nor failed, by where they were.
    pub(crate) fn unfinished(&self) -> RowsBy<StoppingPlace<'a>> {
        // A setup that was stopped only with the lanes has nothing to add.
        let is_idle = |row, lane: &LaneReport| {
            self.tree.is_of_setup(row) && lane.steps().all(|step| step.status().is_success())
        };
        let rows = self.unfinished_rows();
        let rows = rows.filter(|&(row, lane)| !lane.is_monitor() && !is_idle(row, lane));
        group(rows.map(|(row, lane)| {
            let (status, plan) = (lane.status(), lane.id().plan());
            let step = lane.steps().find(|step| step.status() == status && step.attempts() > 0);
            let step = step.map(|step| step.name());
            (StoppingPlace { rank: rank(status), status: status.to_string(), plan, step }, row)
        }))
    }

    /// The monitors of the run that neither succeeded nor failed.
    pub(crate) fn unfinished_monitors(&self) -> impl Iterator<Item = usize> {
        self.unfinished_rows().filter(|(_, lane)| lane.is_monitor()).map(|(row, _)| row)
    }

    /// The cleanups that did not complete and that no sweep has finished, by name and status.
    pub(crate) fn cleanups(&self) -> RowsBy<(&'a str, String)> {
        self.unswept_cleanups(self.tree.current())
    }

    pub(crate) fn left_behind(&self) -> LeftBehind {
        LeftBehind::of(&self.report.leftovers)
    }

    pub(crate) fn superseded(&self) -> Superseded<'a> {
        let (lanes, others): (Vec<_>, Vec<_>) =
            self.tree.superseded().partition(|(_, lane)| lane.kind == RowKind::Lane);
        let key = |lane: &'a LaneReport| (lane.status().to_string(), lane.id().plan());
        let in_lanes = lanes.iter().flat_map(|(_, lane)| lane.failures());
        let outside = others.iter().filter_map(|(_, other)| other.failure());
        Superseded {
            has_reruns: !self.report.reruns.is_empty(),
            tries: group(lanes.iter().map(|&(row, lane)| (key(lane), row))),
            in_lanes: FailureGroup::of(in_lanes.filter(|it| it.is_final() && !it.facts.of_child)),
            outside_lanes: FailureGroup::of(outside.chain(self.report.superseded_failures())),
            cleanups: self.unswept_cleanups(self.tree.superseded()),
        }
    }

    /// The rows that had snapshots past `max_snapshots`, and how many each had.
    pub(crate) fn snapshots_left_out(&self) -> impl Iterator<Item = (usize, usize)> {
        let left_out = |lane: &LaneReport| lane.snapshots().iter().filter(|it| it.left_out).count();
        let counts = self.tree.current().map(move |(row, lane)| (row, left_out(lane)));
        counts.filter(|&(_, count)| count > 0)
    }

    /// The lanes and setups that were skipped, by reason. Known failures have their own section.
    pub(crate) fn skipped(&self) -> RowsBy<&'a str> {
        group(self.tree.current().filter_map(|(row, lane)| {
            let reason = lane.skip_reason().filter(|_| lane.status().is_success())?;
            let is_known = lane.failures().any(|one| one.known_reason() == Some(reason));
            let is_unused_setup = self.tree.is_of_setup(row) && lane.attempts() == 0;
            (!is_known && !is_unused_setup && !lane.is_monitor()).then_some((reason, row))
        }))
    }

    /// In a run that passed, the steps that every lane skipped, by plan and name, since a wrong condition
    /// looks the same.
    pub(crate) fn untested_steps(&self) -> RowsBy<(&'a str, &'a str)> {
        let rows = || {
            let all = self.tree.current().filter(|_| self.report.passed());
            all.filter(|(_, lane)| lane.skip_reason().is_none())
        };
        let mut skipped = group(rows().flat_map(|(row, lane)| {
            let steps = lane.steps.iter().zip(&lane.id.outline.steps);
            let skipped = steps.filter(|(step, _)| step.status == Status::Skipped);
            skipped.map(move |(_, name)| ((lane.id.plan(), name.as_str()), row))
        }));
        if !skipped.is_empty() {
            let plans = group(rows().map(|(row, lane)| (lane.id.plan(), row)));
            skipped.retain(|(plan, _), rows| rows.len() == plans[plan].len());
        }
        skipped
    }

    /// The steps that were restored, by plan and place, each with its name and its rows.
    pub(crate) fn restored(&self) -> Vec<RestoredStep<'a>> {
        let steps = group(self.tree.current().flat_map(|(row, lane)| {
            let restored = lane.detail.iter().flat_map(|detail| &detail.restored);
            restored.map(move |(&step, &at)| {
                ((!lane.is_setup(), lane.id.plan(), step, &**lane.id.outline.step(step)), (row, at))
            })
        }));
        let describe = |((_, plan, _, name), all): (_, Vec<(usize, Timestamp)>)| {
            let ran_at = all.iter().map(|&(_, at)| at).min().unwrap_or_default();
            let ran_at = Moment(ran_at).to_string();
            RestoredStep { plan, name, ran_at, rows: all.into_iter().map(|(row, _)| row).collect() }
        };
        steps.into_iter().map(describe).collect()
    }

    /// The outages and their rows, by the name of their monitor.
    pub(crate) fn outages(&self) -> BTreeMap<&'a str, Vec<(usize, &'a Outage)>> {
        group(self.tree.current().flat_map(|(row, lane)| {
            lane.outages().iter().map(move |outage| (outage.by().name(), (row, outage)))
        }))
    }

    /// The processes of a distributed run, the lost ones first.
    pub(crate) fn processes(&self) -> Vec<ProcessLanes<'a>> {
        let (report, own) = (self.report, self.report.process_name());
        let ran = self.top_lanes().filter_map(|(row, lane)| Some((lane.process_name()?, row)));
        let mut ran = group(ran);
        let processes = report.processes().iter().map(|process| {
            let (name, given) = (&*process.name, process.lanes);
            let rows = ran.remove(name).unwrap_or_default();
            let is_missing = own.is_none() && report.reruns.is_empty() && rows.len() < given;
            let (is_own, is_lost) = (own == Some(name), process.lost);
            ProcessLanes { name, given, rows, is_own, is_lost, is_missing }
        });
        let mut processes: Vec<_> = processes.collect();
        processes.sort_by_key(|process| !process.is_lost);
        processes
    }

    /// The run's own waves. One process has only some lanes of each, so its report tells of none.
    pub(crate) fn waves(&self) -> WaveProgress {
        let lanes = self.top_lanes().filter(|_| self.report.process_name().is_none());
        let lanes = group(lanes.filter_map(|(row, lane)| Some((lane.wave()?, row))));
        let status = |row: &usize| self.tree.get(*row).status();
        let mut waves = lanes.iter();
        let first = waves.find(|(_, rows)| !rows.iter().all(|row| status(row).is_success()));
        let not_run = waves.flat_map(|(_, rows)| rows).filter(|row| status(row) == Status::NotRun);
        let stopped = first.map(|(&wave, _)| (wave, not_run.count()));
        let is_open = |row| !matches!(status(row), Status::Failed | Status::Cancelled);
        let has_no_end = self.report.verdict() == Verdict::Incomplete;
        let is_under_way = has_no_end && first.is_some_and(|(_, rows)| rows.iter().all(is_open));
        WaveProgress { lanes, stopped, is_under_way }
    }

    fn top_lanes(&self) -> impl Iterator<Item = (usize, &'a LaneReport)> {
        self.tree.current().filter(|(_, lane)| lane.kind == RowKind::Lane && lane.parent.is_none())
    }

    fn unfinished_rows(&self) -> impl Iterator<Item = (usize, &'a LaneReport)> {
        let rows = self.tree.current();
        rows.filter(|(_, lane)| !lane.status().is_success() && lane.failure().is_none())
    }

    fn unswept_cleanups(
        &self,
        rows: impl Iterator<Item = (usize, &'a LaneReport)>,
    ) -> RowsBy<(&'a str, String)> {
        let mut all = group(rows.flat_map(|(row, lane)| {
            let is_to_come = |one: &CleanupReport| {
                self.report.is_running
                    && matches!(one.status(), CleanupStatus::Pending | CleanupStatus::Running)
            };
            let left = incomplete_cleanups(lane)
                .filter(move |one| !self.report.has_swept(one) && !is_to_come(one));
            left.map(move |one| ((one.name(), one.status().to_string()), row))
        }));
        // A lane may have several cleanups of one name.
        all.iter_mut().for_each(|(_, rows)| rows.dedup());
        all
    }
}

impl LeftBehind {
    pub(crate) fn of(ledgers: &[Leftovers]) -> Self {
        let folders = || ledgers.iter().filter(|folder| !folder.is_empty());
        let resources = folders().flat_map(|folder| &folder.resources);
        let resources = resources.map(|(what, lane)| format!("{what} of {}", Brief(lane, 200)));
        let damage = folders().filter_map(|folder| folder.damage.as_ref());
        let damage = damage.map(|damage| format!("perhaps more, since {damage}"));
        Self {
            lines: resources.chain(damage).collect(),
            commands: folders().map(SweepCommand::of).collect(),
        }
    }
}

impl SweepCommand {
    fn of(Leftovers { folder, program, .. }: &Leftovers) -> Self {
        match program {
            Some(program) => Self::Shell(Self::line(folder, program)),
            None => Self::Rust(format!("laneway::Sweep::new({folder:?})")),
        }
    }

    /// The command with which a test binary sweeps a folder.
    pub(crate) fn line(folder: &std::path::Path, program: &str) -> String {
        let (folder, program) = (shell_word(&folder.to_string_lossy()), shell_word(program));
        Plain(&format!("LANEWAY_SWEEP={folder} {program}")).to_string()
    }
}

/// Where a status stands among all, the worst first.
pub(crate) fn rank(status: Status) -> usize {
    Status::ALL.iter().position(|&it| it == status).unwrap_or(0)
}

/// What an unfinished lane was last waiting for, and what it saw.
pub(crate) fn awaited(lane: &LaneReport) -> Option<&str> {
    let mut all = lane.stored_activities().iter();
    all.rfind(|activity| {
        matches!(activity.kind(), ActivityKind::Wait | ActivityKind::Queue)
            && matches!(activity.status(), Status::Cancelled | Status::Unknown)
    })?
    .detail()
}

/// The cleanups of a row that did not pass, whatever a sweep has done since.
pub(crate) fn incomplete_cleanups(
    lane: &LaneReport,
) -> impl DoubleEndedIterator<Item = &CleanupReport> {
    lane.cleanups().iter().filter(|cleanup| cleanup.status() != CleanupStatus::Passed)
}

/// How many of the rows have each status that occurs.
pub(crate) fn count_by_status<'a>(
    rows: impl Iterator<Item = &'a LaneReport> + Clone,
) -> Vec<(Status, usize)> {
    let count = |status| (status, rows.clone().filter(|row| row.status() == status).count());
    Status::ALL.into_iter().map(count).filter(|&(_, count)| count > 0).collect()
}

fn group<K: Ord, V>(pairs: impl Iterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}
