//! Removing the oldest of a report folder's earlier runs.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::find::run_folders;
use super::folder::earlier_runs;
use crate::file::cannot;
use crate::report::{CleanupReport, CleanupStatus, Leftovers, Report, Verdict};

/// Removes all but the latest `keep` earlier runs, except those that may have left something.
pub(crate) fn prune(folder: &Path, keep: usize) -> io::Result<()> {
    let mut old = earlier_runs(folder).into_iter().skip(keep).filter(|run| is_disposable(run));
    old.try_for_each(|run| fs::remove_dir_all(&run).map_err(|error| cannot("remove", &run, &error)))
}

/// A retry's folder may hold earlier runs of its own. What cannot be read is kept.
fn is_disposable(run: &Path) -> bool {
    let is_settled =
        |path: &PathBuf| Report::load(path).is_ok_and(|report| !may_have_left_something(&report));
    let found = run_folders(run).ok().filter(|found| found.unreadable.is_empty());
    run.is_dir() && found.is_some_and(|found| found.reports.iter().all(is_settled))
}

/// Whether the report may be the only record of a resource that still exists.
fn may_have_left_something(report: &Report) -> bool {
    let mut cleanups = report.rows().chain(report.superseded()).flat_map(|lane| lane.cleanups());
    let was_killed = matches!(report.verdict(), Verdict::Incomplete | Verdict::Unknown);
    let is_done = |cleanup: &CleanupReport| {
        cleanup.status() == CleanupStatus::Passed || report.has_swept(cleanup)
    };
    (was_killed && report.rows().next().is_some())
        || !report.leftovers.iter().all(Leftovers::is_empty)
        || !cleanups.all(is_done)
}
