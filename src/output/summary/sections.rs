//! The digest's sections as titled lists. All their lines are safe for a terminal.

use std::fmt::{self, Formatter};

use super::evidence::write_snapshot;
use crate::analysis::FailureGroup;
use crate::analysis::digest::{
    Digest, LeftBehind, ProcessLanes, RestoredStep, RowsBy, StoppingPlace, SweepCommand, awaited,
};
use crate::report::{Failure, Outage, Role, Status};
use crate::text::{Brief, Count, Number, Plain, Time, bounded, displayed, names};

/// How many entries a section has before it counts the rest.
const ENTRIES: usize = 8;

pub(super) fn write_sections(f: &mut Formatter<'_>, digest: &Digest<'_>) -> fmt::Result {
    let all = digest.all_failures();
    let all = all.iter().enumerate().map(|(at, group)| {
        // The first failure has been compared already.
        let comparison = (at > 0).then(|| digest.comparison(group.first())).flatten();
        let more = comparison.into_iter().chain(brief_findings(digest, group).filter(|_| at > 0));
        more.fold(failures(group), |entry, more| format!("{entry}\n    {more}"))
    });
    section(f, "All failures", all)?;
    let most = digest.most_final_failures().clamp(ENTRIES, 12 * ENTRIES);
    let later = digest.later_failures();
    section_of(most, f, "Later failures in those lanes", later.iter().map(failures))?;
    let parents: Vec<_> = digest.failures_of_parents().filter_map(parent).collect();
    section(f, "Lanes that failed with their child lanes", parents)?;
    let retried = digest.retried_failures();
    let retried = retried.iter().map(|group| {
        brief_findings(digest, group)
            .fold(failures(group), |entry, more| format!("{entry}\n    {more}"))
    });
    section(f, "Failed attempts that were due a retry", retried)?;
    section(f, "Known failures", digest.known_failures().iter().map(known))?;
    section(f, "Snapshot hooks that did not finish", digest.hook_failures().iter().map(failures))?;

    let places = digest.unfinished();
    section(f, "Unfinished", places.iter().map(|(place, rows)| unfinished(digest, place, rows)))?;
    let left = cleanups(digest, digest.cleanups());
    section(f, "Cleanups that did not complete, so something may be left", left)?;
    write_left_behind(f, "Left behind", digest.left_behind())?;
    write_superseded(f, digest)?;
    section(f, "Warnings", warnings(digest))?;
    let skipped = digest.skipped().into_iter();
    let skipped = skipped.map(|(why, rows)| format!("{}: {}", who(digest, &rows), Brief(why, 300)));
    section(f, "Skipped lanes", skipped)?;
    let untested = digest.untested_steps().into_keys();
    let untested = untested.map(|(plan, step)| format!("'{}' of '{}'", Plain(step), Plain(plan)));
    section(f, "Steps that every lane skipped", untested)?;
    let restored =
        digest.restored().into_iter().map(|RestoredStep { plan, name, ran_at, rows }| {
            format!("'{}' of '{}', from {ran_at}: {}", Plain(name), Plain(plan), who(digest, &rows))
        });
    section(f, "Restored steps", restored)?;
    section(f, "Outages", digest.outages().iter().map(|(name, all)| outages(digest, name, all)))?;
    section(f, "Processes", digest.processes().iter().map(process))
}

/// A titled list, or nothing if it would be empty.
fn section(
    f: &mut Formatter<'_>,
    title: &str,
    entries: impl IntoIterator<Item = String, IntoIter: ExactSizeIterator>,
) -> fmt::Result {
    section_of(ENTRIES, f, title, entries.into_iter())
}

/// A [`section`] of at `most` so many entries. The rest are counted, and never made.
fn section_of(
    most: usize,
    f: &mut Formatter<'_>,
    title: &str,
    mut entries: impl ExactSizeIterator<Item = String>,
) -> fmt::Result {
    if entries.len() > 0 {
        write!(f, "\n\n{title}")?;
    }
    entries.by_ref().take(most).try_for_each(|entry| write!(f, "\n  {entry}"))?;
    match entries.len() {
        0 => Ok(()),
        more => write!(f, "\n  and {} more", Number(more)),
    }
}

/// The names of the first few rows.
fn who(digest: &Digest<'_>, rows: &[usize]) -> String {
    names(&rows.iter().map(|&row| digest.tree.get(row).id().name()).collect::<Vec<_>>())
}

fn failures(group: &FailureGroup<'_>) -> String {
    let lanes = group.lanes();
    let Some(first) = lanes.first() else { return group.to_string() };
    let all: Vec<_> = lanes.iter().map(|lane| lane.name()).collect();
    format!("{group}\n    in '{}': {}", Plain(first.plan()), names(&all))
}

/// What the group's lanes share, unless the first failure has told of that, and the top line of its first file.
fn brief_findings<'a>(
    digest: &Digest<'a>,
    group: &FailureGroup<'_>,
) -> impl Iterator<Item = String> + use<'a> {
    let step = group.first().step_of_plan();
    let is_told = digest.first_failure().is_some_and(|(first, _)| first.step_of_plan() == step);
    let shared = digest.shared_by_failures(group.first()).filter(|_| !is_told);
    let top = digest.findings(group.first(), 6).into_iter().find_map(|it| {
        let (file, row) = (it.file?, it.rows.first()?);
        Some(format!("{}: {}  {}", Plain(&file.name), row.label, row.text))
    });
    shared.map(str::to_owned).into_iter().chain(top)
}

fn known(group: &FailureGroup<'_>) -> String {
    let reason = Brief(group.first().known_reason().unwrap_or_default(), 300);
    format!("{}\n    known: {reason}", failures(group))
}

fn parent(failure: &Failure) -> Option<String> {
    let (step, message) = (Plain(failure.name()), Brief(failure.message(), 300));
    Some(format!("{} at '{step}': {message}", bounded(failure.lane()?, 200)))
}

/// The lanes that stopped at one place, and what the first of them was waiting for and saw.
fn unfinished(digest: &Digest<'_>, place: &StoppingPlace<'_>, rows: &[usize]) -> String {
    let first = digest.tree.get(rows[0]);
    let status = match first.status() {
        Status::Unknown if digest.processes().iter().any(|process| process.is_lost) => "lost",
        Status::Unknown => "still running",
        _ => &place.status,
    };
    let at = place.step.map(|step| format!(" at '{}'", Plain(step))).unwrap_or_default();
    let (count, plan) = (digest.count(rows), Plain(place.plan));
    let mut entry = format!("{count} of '{plan}' {status}{at}: {}", who(digest, rows));
    if let Some(detail) = awaited(first) {
        entry += &format!("\n    {} was {}", Plain(first.id().name()), Brief(detail, 300));
    }
    let witnessed = first.failures().rfind(|one| one.role() == Role::Witnessed);
    if let Some(snapshot) = witnessed.and_then(Failure::snapshot) {
        entry += &displayed(|f| write_snapshot(f, snapshot, 0, &Default::default())).to_string();
    }
    entry
}

fn cleanups(digest: &Digest<'_>, all: RowsBy<(&str, String)>) -> Vec<String> {
    let entries = all.into_iter().map(|((name, status), rows)| {
        format!("'{}' {status} in {}", Plain(name), who(digest, &rows))
    });
    entries.collect()
}

pub(crate) fn write_left_behind(
    f: &mut Formatter<'_>,
    title: &str,
    left: LeftBehind,
) -> fmt::Result {
    section(f, title, left.lines)?;
    left.commands.iter().take(ENTRIES).try_for_each(|command| match command {
        SweepCommand::Shell(line) => write!(f, "\n  To remove it, run: {line}"),
        SweepCommand::Rust(call) => write!(f, "\n  To remove it, run {call} with each kind."),
    })
}

/// The failures of superseded lanes are left out, as they are among the retried ones.
fn write_superseded(f: &mut Formatter<'_>, digest: &Digest<'_>) -> fmt::Result {
    let superseded = digest.superseded();
    let left = cleanups(digest, superseded.cleanups).into_iter();
    let left = left.map(|entry| format!("cleanup {entry}, so something may be left"));
    let outside = superseded.outside_lanes.iter().map(FailureGroup::to_string);
    let tries = superseded.tries.iter().map(|((status, plan), rows)| {
        let (count, noun) = (Number(rows.len()), if rows.len() == 1 { "try" } else { "tries" });
        format!("{count} {noun} of '{}', {status}: {}", Plain(plan), who(digest, rows))
    });
    let title =
        if superseded.has_reruns { "Superseded by a rerun" } else { "Superseded by a retry" };
    section(f, title, left.chain(outside).chain(tries).collect::<Vec<_>>())
}

fn warnings(digest: &Digest<'_>) -> Vec<String> {
    let left_out = digest.snapshots_left_out().map(|(_, count)| count).sum();
    let left_out = (left_out > 0)
        .then(|| format!("{} left out, past max_snapshots", Count(left_out, "snapshot")));
    let others = digest.report.warnings().map(|warning| Brief(warning, 2000).to_string());
    left_out.into_iter().chain(others).collect()
}

fn outages(digest: &Digest<'_>, monitor: &str, all: &[(usize, &Outage)]) -> String {
    let longest = all.iter().max_by_key(|(_, outage)| outage.duration());
    let &(row, longest) = longest.expect("a monitor is listed only if it saw an outage");
    let place = match digest.tree.get(row) {
        lane if lane.is_monitor() => String::new(),
        lane => format!(" in {}", Plain(lane.id().name())),
    };
    let (count, time) = (Count(all.len(), "outage"), Time(longest.duration()));
    let message = Brief(longest.message(), 300);
    format!("'{}': {count}, the longest {time}{place}: {message}", Plain(monitor))
}

fn process(process: &ProcessLanes<'_>) -> String {
    let own = if process.is_own { " (this one)" } else { "" };
    let lost = if process.is_lost { ", lost" } else { "" };
    format!("{}{own}: {}{lost}", Plain(process.name), Count(process.given, "lane"))
}
