//! The report as text for people. Its length is bounded, however many lanes failed.

mod artifacts;
mod processes;
mod reruns;
mod sweeps;
mod waves;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};

use crate::report::activity::ActivityKind;
use crate::report::actor::Actor;
use crate::report::cleanup::CleanupStatus;
use crate::report::comparison::Comparison;
use crate::report::failure::Failure;
use crate::report::groups::FailureGroup;
use crate::report::lane::LaneReport;
use crate::report::role::Role;
use crate::report::run::Report;
use crate::report::status::{Status, Verdict};
use crate::text::{
    Block, Brief, Count, Number, Plain, Time, bounded, few_lines, names, uncoloured,
};

/// How many of a lane's latest notes, and of its log lines, are given.
const LATEST: usize = 5;
/// How many lines a section has before it counts the rest.
const LINES: usize = 8;

impl Report {
    /// Panics with the summary, unless the run passed.
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "{self}");
    }

    /// `Ok` if the run passed, for the `?` of a test or of `main`.
    ///
    /// # Errors
    ///
    /// Otherwise the error holds this report, and prints as its summary.
    pub fn into_result(self) -> Result<(), RunFailed> {
        if self.passed() { Ok(()) } else { Err(RunFailed(Box::new(self))) }
    }

    /// The first line of the summary: verdict, name, time and the lanes by status.
    pub(crate) fn headline(&self) -> impl Display {
        fmt::from_fn(|f| {
            let verdict = self.verdict.to_string().to_uppercase();
            let what = if self.is_rehearsal() { "rehearsal of " } else { "" };
            write!(f, "{verdict}: {what}'{}'", Plain(self.name()))?;
            if let Some((index, of)) = self.shard() {
                write!(f, ", shard {index} of {of},")?;
            }
            if let Some(process) = self.process() {
                write!(f, ", in process '{}',", Plain(process))?;
            }
            write!(f, " after {}. {}", Time(self.duration()), Count(self.lanes.len(), "lane"))?;
            if let children @ 1.. = self.lanes.len() - self.top_lanes().count() {
                write!(f, ", counting {}", Count(children, "child lane"))?;
            }
            let counts = Status::ALL.map(|status| (self.count(status), status));
            let mut gap = ": ";
            for (count, status) in counts.into_iter().filter(|(count, _)| *count > 0) {
                write!(f, "{gap}{} {status}", Number(count))?;
                gap = ", ";
            }
            if self.setups.iter().any(|row| row.status == Status::Failed) {
                f.write_str(". The setup failed")?;
            }
            f.write_str(match self.failures.iter().all(|it| it.facts.in_process.is_some()) {
                _ if self.failures.is_empty() => ".",
                true => ". Another process failed.",
                false => ". The run itself failed.",
            })
        })
    }
}

/// A run that did not pass. Its `Display` and its `Debug` are both the report's summary.
#[derive(Clone, thiserror::Error)]
#[error("{0}")]
pub struct RunFailed(Box<Report>);

impl RunFailed {
    /// The run's report.
    pub fn report(&self) -> &Report {
        &self.0
    }

    /// Takes the run's report.
    pub fn into_report(self) -> Report {
        *self.0
    }
}

impl fmt::Debug for RunFailed {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Display::fmt(&self.0, f)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.headline().fmt(f)?;
        if self.verdict == Verdict::Incomplete {
            f.write_str(
                "\nThe journal ends before the run did: it was killed, or is still going.",
            )?;
        }
        if let Some(cause) = self.stopped {
            write!(f, "\nStopped early: {cause}.")?;
        }
        // One process has only some of each wave.
        if self.process().is_none() {
            waves::describe(f, self)?;
        }
        if let Some(reason) = self.rerun_reason() {
            let reason = bounded(&Plain(reason), 300);
            write!(f, "\nLanes that had passed were not left out of the rerun: {reason}.")?;
        }
        if let Some(first) = self.failure() {
            write!(
                f,
                "\n\nFirst failure\n  {}",
                Block(&first.display_with(abridged).to_string(), 2)
            )?;
            if let Some(comparison) = Comparison::of(self, first) {
                write!(f, "\n    {comparison}")?;
            }
            let is_first = |failure: &Failure| std::ptr::eq(failure, first);
            if let Some(lane) = self.rows().find(|lane| lane.failure().is_some_and(is_first)) {
                evidence(f, lane, first)?;
            }
        }
        if self.primary_failures().nth(1).is_some() {
            all_failures(f, self)?;
        }
        let secondary = self.lane_failures(Role::Secondary).filter(|one| !one.facts.of_child);
        let later = FailureGroup::of(secondary).iter().map(describe_group).collect();
        // Steps that keep going are there to find many faults at once, so one lane's all fit.
        let finals = |lane: &LaneReport| lane.failures().filter(|one| one.is_final()).count();
        let most = self.rows().map(finals).max().unwrap_or(0).clamp(LINES, 12 * LINES);
        long_section(f, "Later failures in those lanes", later, most)?;
        let parents = self.lane_failures(Role::Secondary).filter(|one| one.facts.of_child);
        section(f, "Lanes that failed with their child lanes", with_children(parents))?;
        let retried = self.rows().flat_map(|lane| {
            // One that is like the lane's final failure has been told of already.
            let last = lane.failure().map(Failure::signature);
            let is_news =
                move |one: &Failure| last.as_ref().is_none_or(|last| *last != one.signature());
            lane.failures().filter(move |one| one.role() == Role::Retried && is_news(one))
        });
        groups(f, "Failed attempts that were due a retry", FailureGroup::of(retried))?;
        section(f, "Known failures", known(self))?;
        let hooks = self.lane_failures(Role::Hook);
        groups(f, "Snapshot hooks that did not finish", FailureGroup::of(hooks))?;

        section(f, "Unfinished", unfinished(self))?;
        section(
            f,
            "Cleanups that did not complete, so something may be left",
            leftovers(self, self.rows()),
        )?;
        sweeps::left_behind(f, self)?;
        let cause = if self.reruns.is_empty() { "retry" } else { "rerun" };
        section(f, &format!("Superseded by a {cause}"), reruns::superseded(self))?;
        section(f, "Warnings", warnings(self))?;
        section(f, "Skipped lanes", skipped(self))?;
        section(f, "Outages", outages(self))?;
        section(f, "Processes", processes::lines(self))
    }
}

/// About a screen of a message or cause, so that a long one hides nothing that follows it.
fn abridged(text: &str) -> Cow<'_, str> {
    bounded(&uncoloured(&few_lines(text, 5 * LINES)), 8 << 10).into()
}

/// What else the lane of the first failure knows.
fn evidence(f: &mut Formatter<'_>, lane: &LaneReport, failure: &Failure) -> fmt::Result {
    match failure.snapshot() {
        Some(snapshot) if snapshot.is_left_out() => {
            f.write_str("\n    snapshot: left out, past max_snapshots")?;
        }
        Some(snapshot) => artifacts::snapshot(f, snapshot, 5 * LINES)?,
        None => {}
    }
    // A process's hook has its name, and gives the log as it was at the failure. The whole log ends
    // with the process's shutdown instead.
    let ends = failure.snapshot().into_iter().flat_map(|snapshot| snapshot.artifacts());
    let ends = ends.filter(|end| end.name().strip_suffix(".log") == Some(end.by().name()));
    let quoted: BTreeSet<_> = ends.map(|end| end.name()).collect();
    let attached = lane
        .artifacts()
        .iter()
        .filter(|one| one.by() == failure.by() && !quoted.contains(one.name()));
    artifacts::list(f, "attached", attached.collect(), 0, LINES)?;
    let is_of_another_attempt = |by: &Actor| {
        let failed = failure.by();
        let is_same_step = (by.origin(), by.name()) == (failed.origin(), failed.name());
        by.lane_attempt() != failed.lane_attempt() || (is_same_step && by != failed)
    };
    let notes = lane.notes();
    for note in &notes[notes.len().saturating_sub(LATEST)..] {
        let when = if is_of_another_attempt(note.by()) { ", in another attempt" } else { "" };
        write!(f, "\n    note from {}{when}: {}", note.by(), Brief(note.text(), 300))?;
    }
    let logs = &lane.logs()[..lane.logs().partition_point(|line| line.at() <= failure.at())];
    let own = logs.iter().rev().take(LATEST).take_while(|line| !is_of_another_attempt(line.by()));
    for line in &logs[logs.len() - own.count()..] {
        write!(f, "\n    log: {} {}", Plain(line.level()), Brief(line.text(), 300))?;
    }
    for status in [Status::Cancelled, Status::NotRun] {
        let steps = lane.steps().filter(|step| step.status() == status);
        let steps: Vec<_> = steps.map(|step| format!("'{}'", step.name())).collect();
        if !steps.is_empty() && !lane.is_monitor() {
            write!(f, "\n    {status}: {}", names(&steps))?;
        }
    }
    Ok(())
}

fn all_failures(f: &mut Formatter<'_>, report: &Report) -> fmt::Result {
    let groups = report.failure_groups();
    let mut lines: Vec<_> = groups.iter().map(describe_group).collect();
    // The first has been compared already. Each costs a pass over the lanes, so only those shown are.
    for (line, group) in lines.iter_mut().zip(&groups).take(LINES).skip(1) {
        if let Some(comparison) = Comparison::of(report, group.first()) {
            *line += &format!("\n    {comparison}");
        }
    }
    section(f, "All failures", lines)
}

fn groups(f: &mut Formatter<'_>, title: &str, groups: Vec<FailureGroup<'_>>) -> fmt::Result {
    section(f, title, groups.iter().map(describe_group).collect())
}

fn describe_group(group: &FailureGroup<'_>) -> String {
    let mut lanes: Vec<_> = group.failures().iter().filter_map(|one| one.lane()).collect();
    let mut seen = std::collections::HashSet::new();
    lanes.retain(|lane| seen.insert(*lane));
    let Some(plan) = lanes.first().map(|lane| Plain(lane.plan())) else {
        return group.to_string();
    };
    let lanes: Vec<_> = lanes.iter().map(|lane| lane.name()).collect();
    format!("{group}\n    in '{plan}': {}", names(&lanes))
}

fn with_children<'a>(failures: impl Iterator<Item = &'a Failure>) -> Vec<String> {
    let describe = |failure: &Failure| {
        let (step, message) = (Plain(failure.name()), Brief(failure.message(), 300));
        Some(format!("{} at '{step}': {message}", bounded(failure.lane()?, 200)))
    };
    failures.filter_map(describe).collect()
}

fn known(report: &Report) -> Vec<String> {
    let describe = |group: &FailureGroup<'_>| {
        let reason = Brief(group.first().known_reason().unwrap_or_default(), 300);
        format!("{}\n    known: {reason}", describe_group(group))
    };
    FailureGroup::of(report.lane_failures(Role::Known)).iter().map(describe).collect()
}

/// Lanes that neither passed nor failed, by where they were.
fn unfinished(report: &Report) -> Vec<String> {
    let mut places = BTreeMap::<_, Vec<&LaneReport>>::new();
    // A setup that was cancelled only with the lanes has nothing to add.
    let setups =
        report.setups.iter().filter(|it| it.steps().any(|step| !step.status().is_success()));
    let rows = setups.chain(&report.lanes);
    for lane in rows.filter(|lane| !lane.status.is_success() && lane.failure().is_none()) {
        let step = lane
            .steps()
            .take(lane.steps.len())
            .find(|step| step.status() == lane.status && step.attempts() > 0);
        let place = (lane.status.to_string(), lane.id.plan(), step.map(|step| step.name()));
        places.entry(place).or_default().push(lane);
    }
    let describe =
        |((status, plan, step), lanes): ((String, &str, Option<&str>), Vec<&LaneReport>)| {
            let status = match lanes[0].status {
                Status::Unknown if report.processes().iter().any(|it| it.lost) => "lost",
                Status::Unknown => "still running",
                _ => &status,
            };
            let at = step.map(|step| format!(" at '{}'", Plain(step))).unwrap_or_default();
            let all: Vec<_> = lanes.iter().map(|lane| lane.id.name()).collect();
            let count = Count(lanes.len(), "lane");
            let mut line = format!("{count} of '{}' {status}{at}: {}", Plain(plan), names(&all));
            let awaited = lanes[0].stored_activities().iter().rfind(|activity| {
                matches!(activity.kind, ActivityKind::Wait | ActivityKind::Queue)
                    && matches!(activity.status, Status::Cancelled | Status::Unknown)
            });
            if let Some(detail) = awaited.and_then(|activity| activity.detail()) {
                line += &format!("\n    {} was {}", Plain(all[0]), Brief(detail, 300));
            }
            let witnessed = lanes[0].failures().rfind(|one| one.role() == Role::Witnessed);
            if let Some(snapshot) = witnessed.and_then(Failure::snapshot) {
                line += &fmt::from_fn(|f| artifacts::snapshot(f, snapshot, 0)).to_string();
            }
            line
        };
    places.into_iter().map(describe).collect()
}

fn skipped(report: &Report) -> Vec<String> {
    let mut reasons = BTreeMap::<_, Vec<&str>>::new();
    let setups = report.setups.iter().filter(|setup| setup.attempts > 0);
    for lane in setups.chain(&report.lanes).filter(|lane| lane.status.is_success()) {
        let is_known =
            |reason: &&str| lane.failures().any(|one| one.known_reason() == Some(reason));
        if let Some(reason) = lane.skip_reason().filter(|reason| !is_known(reason)) {
            reasons.entry(reason).or_default().push(lane.id.name());
        }
    }
    let describe =
        |(reason, lanes): (&str, Vec<&str>)| format!("{}: {}", names(&lanes), Brief(reason, 300));
    reasons.into_iter().map(describe).collect()
}

fn leftovers<'a>(report: &Report, lanes: impl Iterator<Item = &'a LaneReport>) -> Vec<String> {
    let mut kinds = BTreeMap::<_, Vec<&str>>::new();
    for lane in lanes {
        let unfinished = lane.cleanups().iter().filter(|one| one.status != CleanupStatus::Passed);
        for cleanup in unfinished.filter(|one| !report.has_swept(one)) {
            let kind = (cleanup.name(), cleanup.status.to_string());
            kinds.entry(kind).or_default().push(lane.id.name());
        }
    }
    let describe = |((name, status), lanes): ((&str, String), Vec<&str>)| {
        format!("'{}' {status} in {}", Plain(name), names(&lanes))
    };
    kinds.into_iter().map(describe).collect()
}

fn outages(report: &Report) -> Vec<String> {
    let mut monitors = BTreeMap::<_, Vec<_>>::new();
    for lane in report.rows() {
        for outage in lane.outages() {
            monitors.entry(outage.by.name()).or_default().push((lane, outage));
        }
    }
    let describe = |(name, all): (&str, Vec<(&LaneReport, &crate::report::Outage)>)| {
        let (lane, longest) = all.iter().max_by_key(|(_, outage)| outage.duration())?;
        let place = if lane.is_monitor() {
            String::new()
        } else {
            format!(" in {}", Plain(lane.id.name()))
        };
        Some(format!(
            "'{}': {}, the longest {}{place}: {}",
            Plain(name),
            Count(all.len(), "outage"),
            Time(longest.duration()),
            Brief(longest.message(), 300),
        ))
    };
    monitors.into_iter().filter_map(describe).collect()
}

fn warnings(report: &Report) -> Vec<String> {
    let left_out = report.rows().flat_map(LaneReport::snapshots).filter(|one| one.left_out).count();
    let left_out = (left_out > 0)
        .then(|| format!("{} left out, past max_snapshots", Count(left_out, "snapshot")));
    let others = report.warnings().map(|warning| Brief(warning, 2000).to_string());
    left_out.into_iter().chain(others).collect()
}

/// A titled list of lines that are already safe for a terminal, or nothing if there are none.
fn section(f: &mut Formatter<'_>, title: &str, lines: Vec<String>) -> fmt::Result {
    long_section(f, title, lines, LINES)
}

fn long_section(
    f: &mut Formatter<'_>,
    title: &str,
    lines: Vec<String>,
    most: usize,
) -> fmt::Result {
    if lines.is_empty() {
        return Ok(());
    }
    write!(f, "\n\n{title}")?;
    lines.iter().take(most).try_for_each(|line| write!(f, "\n  {line}"))?;
    match lines.len().saturating_sub(most) {
        0 => Ok(()),
        more => write!(f, "\n  and {} more", Number(more)),
    }
}
