//! Finding what an earlier run of a test left to do. In any doubt, more lanes run, never fewer.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::Path;

use super::folder::TestFolder;
use super::settings::RERUN;
use super::stderr::say;
use crate::error::BoxError;
use crate::output::LoadError;
use crate::output::find::earlier_runs;
use crate::report::{Failure, FailureKind, Report, StopCause, Verdict};

/// The report under `tree` to rerun from, or `None` if every lane must run.
pub(super) fn earlier(tree: &Path, place: &TestFolder) -> Result<Option<Report>, BoxError> {
    let (folders, mut reports) = (Report::find(tree)?, Vec::new());
    // The iterations of a stress run disagree on which lanes pass.
    if folders.iter().any(|folder| place.is_repeated_in(folder)) {
        return Ok(None);
    }
    for folder in &folders {
        match Report::load(folder) {
            Ok(report) if report.name() == place.run => reports.push(with_its_past(report, folder)),
            Ok(_) => {}
            Err(error) if place.is_like(folder) || (folders.len() == 1 && !is_absent(&error)) => {
                return Err(error.into());
            }
            // It may be of another test, which is replacing it just now.
            Err(error) => say(&format!("warning: {RERUN} passes over a report: {error}")),
        }
    }
    // Runs that were split in different ways leave their folders side by side.
    let split = |report: &Report| report.shard().map(|(_, of)| of);
    let latest = reports.iter().max_by_key(|report| report.started_at()).map(split);
    reports.retain(|report| Some(split(report)) == latest);
    let is_own_shard = |report: &Report| report.shard() == place.shard;
    if reports.iter().any(is_own_shard) {
        reports.retain(is_own_shard);
    }
    let report = match reports.len() {
        0 | 1 => reports.pop(),
        _ => Some(Report::merge(reports)?),
    };
    Ok(report.filter(is_down_to_its_lanes))
}

fn is_absent(error: &LoadError) -> bool {
    error.io_kind() == Some(ErrorKind::NotFound)
}

/// Whether running the lanes that did not pass would settle all that went wrong. It would not for
/// a monitor's failure, say. The run's timeout stands for the lanes that it kept from starting.
fn is_down_to_its_lanes(report: &Report) -> bool {
    let is_timeout = |failure: &Failure| failure.kind() == FailureKind::Timeout;
    report.passed()
        || (report.lanes().iter().any(|lane| !lane.status().is_success())
            && report.run_failures().iter().all(is_timeout)
            && report.monitors().iter().all(|monitor| monitor.failure().is_none()))
}

/// A rerun's report lacks the lanes that had passed. This adds them from the runs that it displaced,
/// so that rerunning in place again and again runs only what still fails.
fn with_its_past(mut report: Report, folder: &Path) -> Report {
    let left_out_only_passes = |report: &Report| {
        let is_whole = report.verdict() != Verdict::Incomplete
            && report.stop_cause() != Some(StopCause::Refused);
        report.is_rerun() && !report.is_filtered() && is_whole
    };
    if !left_out_only_passes(&report) {
        return report;
    }
    let mut known: HashSet<_> = report.lanes().iter().map(|lane| lane.id().clone()).collect();
    for before in earlier_runs(folder).iter().map_while(|run| Report::load(run).ok()) {
        if before.name() != report.name() {
            break;
        }
        let goes_on = left_out_only_passes(&before);
        let absent = before.lanes.into_iter().filter(|lane| known.insert(lane.id().clone()));
        report.lanes.extend(absent);
        if !goes_on {
            break;
        }
    }
    report
}
