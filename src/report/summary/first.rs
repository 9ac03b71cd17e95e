//! The evidence under the first failure.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt::{self, Formatter};

use super::artifacts;
use super::section::LINES;
use crate::report::actor::Actor;
use crate::report::failure::Failure;
use crate::report::lane::LaneReport;
use crate::report::status::Status;
use crate::text::{Brief, Plain, bounded, few_lines, names, uncoloured};

/// How many of a lane's latest notes, and of its log lines, are given.
const LATEST: usize = 5;

/// About a screen of a message or cause, so that a long one hides nothing that follows it.
pub(super) fn abridged(text: &str) -> Cow<'_, str> {
    bounded(&uncoloured(&few_lines(text, 5 * LINES)), 8 << 10).into()
}

/// What else the lane of the first failure knows.
pub(super) fn evidence(f: &mut Formatter<'_>, lane: &LaneReport, failure: &Failure) -> fmt::Result {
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
