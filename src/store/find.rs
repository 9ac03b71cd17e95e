//! Finding reports in a tree of folders, such as a CI job's downloaded artifacts, and pruning the
//! old ones.

use std::collections::{BTreeMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::folder::{
    ARTIFACTS, EARLIER, JOURNAL, LEDGER, REPORT, STATE_LOCK, earlier_runs, is_live,
};
use super::sweeping::tidy;
use crate::file::{cannot, list};
use crate::report::{CleanupReport, CleanupStatus, Leftovers, Report, Verdict};

/// Between a test's folder name and the number of a nextest retry.
pub(crate) const ATTEMPT: &str = ".attempt-";

/// Between a test's folder name and the number of an iteration of nextest's stress run, or of `--repeat`.
pub(crate) const STRESS: &str = ".stress-";

impl Report {
    /// The report folders at or under `path`, at any depth and sorted, for [`load`](Self::load).
    ///
    /// Superseded reports are left out: those in a folder's `earlier`, and all but the last of a
    /// test's nextest attempts. If `path` is a file, it is the only result.
    ///
    /// # Errors
    ///
    /// If a folder cannot be read, or there is no report at all.
    pub fn find(path: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
        let path = path.as_ref();
        let found = walk(path, |folder, entries, reports| {
            // Between two runs a folder may hold only earlier ones, which must not stand in.
            let is_report = entries.iter().any(|entry| is_report_file(entry))
                || !earlier_runs(folder).is_empty();
            if is_report {
                reports.push(folder.to_owned());
                entries.retain(|entry| !entry.ends_with(EARLIER) && !entry.ends_with(ARTIFACTS));
            }
        })?;
        if let Some((folder, error)) = found.unreadable.into_iter().next() {
            return Err(cannot("read", &folder, &error));
        }
        let mut last = BTreeMap::new();
        for report in found.reports {
            let (test, attempt) = attempt_of(&report);
            let known = last.entry(test).or_insert_with(|| (attempt, report.clone()));
            if attempt > known.0 {
                *known = (attempt, report);
            }
        }
        if last.is_empty() {
            let message = format!("there is no report in {}", path.display());
            return Err(io::Error::new(io::ErrorKind::NotFound, message));
        }
        Ok(last.into_values().map(|(_, report)| report).collect())
    }
}

#[derive(Default)]
pub(crate) struct Found {
    pub(crate) reports: Vec<PathBuf>,
    /// Folders below the top that could not be listed.
    pub(crate) unreadable: Vec<(PathBuf, io::Error)>,
}

/// All that may be a report under `root`: superseded ones and loose JSON files too.
pub(crate) fn every_report(root: &Path) -> io::Result<Found> {
    walk(root, |folder, entries, reports| {
        if entries.iter().any(|entry| is_report_file(entry)) {
            reports.push(folder.to_owned());
            entries.retain(|entry| !is_report_file(entry) && !entry.ends_with(ARTIFACTS));
        }
        let is_json = |end: &OsStr| end == "json" || end == "jsonl";
        entries.retain(|entry| !entry.ends_with(LEDGER));
        let loose = entries.iter().filter(|entry| entry.extension().is_some_and(is_json));
        reports.extend(loose.filter(|entry| entry.is_file()).cloned());
    })
}

/// The folder of every run under `root`, even one that has nothing left but its ledger.
pub(crate) fn run_folders(root: &Path) -> io::Result<Found> {
    walk(root, |folder, entries, runs| {
        if entries.iter().any(|entry| {
            is_report_file(entry) || entry.ends_with(LEDGER) || entry.ends_with(STATE_LOCK)
        }) {
            runs.push(folder.to_owned());
            entries.retain(|entry| !entry.ends_with(ARTIFACTS));
        }
    })
}

/// The folders under `root` that a run is writing to.
pub(crate) fn live_folders(root: &Path) -> Vec<PathBuf> {
    let found = walk(root, |folder, entries, live| {
        live.extend(is_live(folder).then(|| folder.to_owned()));
        if entries.iter().any(|entry| is_report_file(entry)) {
            entries.retain(|entry| !entry.ends_with(ARTIFACTS) && !entry.ends_with(EARLIER));
        }
    });
    found.map(|found| found.reports).unwrap_or_default()
}

/// The folder of a test's first attempt, and the attempt that `folder` is of.
pub(crate) fn attempt_of(folder: &Path) -> (OsString, u32) {
    let retry = folder.file_name().and_then(OsStr::to_str).and_then(|name| {
        let (test, attempt) = name.rsplit_once(ATTEMPT)?;
        Some((folder.with_file_name(test), attempt.parse().ok()?))
    });
    let (first, attempt) = retry.unwrap_or_else(|| (folder.to_owned(), 1));
    (first.into_os_string(), attempt)
}

/// The folders of the runs that may have come before the one in `folder`, the latest first.
pub(crate) fn before(folder: &Path) -> Vec<PathBuf> {
    let home =
        folder.parent().filter(|it| it.ends_with(EARLIER)).and_then(Path::parent).unwrap_or(folder);
    let name = home.file_name().and_then(OsStr::to_str).unwrap_or_default();
    // A test's later attempts and repeats are beside its first.
    let first = [STRESS, ATTEMPT]
        .iter()
        .find_map(|it| name.split_once(it))
        .map(|it| home.with_file_name(it.0));
    let earlier = earlier_runs(first.as_deref().unwrap_or(home));
    first.into_iter().chain(earlier).collect()
}

/// Shows `visit` each folder once, whatever links lead to it, and enters the entries that it leaves.
fn walk(
    root: &Path,
    visit: impl Fn(&Path, &mut Vec<PathBuf>, &mut Vec<PathBuf>),
) -> io::Result<Found> {
    let mut found = Found::default();
    if root.is_file() {
        found.reports.push(root.to_owned());
        return Ok(found);
    }
    let (mut pending, mut seen) = (vec![root.to_owned()], HashSet::new());
    while let Some(folder) = pending.pop() {
        match folder.canonicalize().and_then(|real| Ok((seen.insert(real), list(&folder)?))) {
            Ok((true, mut entries)) => {
                visit(&folder, &mut entries, &mut found.reports);
                pending.extend(entries.into_iter().rev().filter(|entry| entry.is_dir()));
            }
            Ok((false, _)) => {}
            Err(error) if folder == root => return Err(cannot("read", root, &error)),
            // A test that is running beside this one may have moved it.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => found.unreadable.push((folder, error)),
        }
    }
    Ok(found)
}

fn is_report_file(path: &Path) -> bool {
    [REPORT, JOURNAL].iter().any(|name| path.ends_with(name))
}

/// Removes all but the latest `keep` earlier runs, except those that may have left something.
pub(crate) fn prune(folder: &Path, keep: usize) -> io::Result<()> {
    let mut old = earlier_runs(folder).into_iter().skip(keep).filter(|run| is_disposable(run));
    old.try_for_each(|run| fs::remove_dir_all(&run).map_err(|error| cannot("remove", &run, &error)))
}

/// A retry's folder may hold earlier runs of its own. What cannot be read is kept.
fn is_disposable(run: &Path) -> bool {
    let is_settled = |path: &PathBuf| {
        Report::load(path).is_ok_and(|report| !may_have_left_something(&report))
            && tidy(path).is_ok()
    };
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
