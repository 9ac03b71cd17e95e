//! Finding the earlier reports that a test reruns from, or splits its lanes by.

use std::io::ErrorKind;
use std::path::Path;

use super::folder::TestFolder;
use super::settings::{EnvSettings, SplitBy};
use super::stderr::say;
use crate::analysis::apply_reruns;
use crate::error::{BoxError, StepError, StepResult};
use crate::report::Report;
use crate::run::Run;
use crate::store::LoadError;
use crate::store::folder::earlier_runs;
use crate::text::Count;
use crate::variables::{RERUN, SPLIT, given_as};

/// What the environment's folders hold of one test.
pub(super) struct EarlierReports {
    /// There are several only if it was repeated.
    pub(super) rerun: Vec<Report>,
    durations: Option<Report>,
}

impl EarlierReports {
    pub(super) fn read(settings: &EnvSettings, place: &TestFolder) -> StepResult<Self> {
        let unusable = |name| {
            move |error| {
                StepError::without_line(format!("{} cannot be used: {error}", given_as(name)))
            }
        };
        let rerun = settings
            .rerun
            .as_ref()
            .map(|tree| to_rerun_from(tree, place, settings.split.is_some()));
        let rerun = rerun.transpose().map_err(unusable(RERUN))?.unwrap_or_default();
        let durations = match &settings.split {
            Some(SplitBy::Duration(tree)) => to_split_by(tree, place).map_err(unusable(SPLIT))?,
            _ => None,
        };
        Ok(Self { rerun, durations })
    }

    /// Whether a rerun has anything to answer, so that the test must not be ignored.
    pub(super) fn need_answer(&self) -> bool {
        self.rerun.iter().any(|report| !report.passed())
    }

    /// Gives them to `run`, and says what a rerun leaves out.
    pub(super) fn apply(self, mut run: Run, settings: &EnvSettings) -> Run {
        if let Some(earlier) = self.durations {
            run = run.split_by_duration(&earlier);
        }
        run = run.rerun_all(&self.rerun);
        if settings.rerun.is_some() && run.lists_lanes() {
            say(&format!(
                "{RERUN} picks from the lanes of '{}' once its setup has listed them.",
                run.name()
            ));
        } else if settings.rerun.is_some() {
            let (lanes, doubt) = run.proven().map(|one| (one.lanes, one.doubt)).unwrap_or_default();
            let (name, why) = (run.name(), doubt.map(|why| format!(": {why}")).unwrap_or_default());
            say(&match lanes.into_iter().filter(|&proven| proven).count() {
                0 => format!("{RERUN} shows no lanes of '{name}' to leave out, so all run{why}."),
                done => format!("{RERUN} leaves out {} of '{name}'.", Count(done, "lane")),
            });
        }
        run
    }
}

/// The report of this shard, or else of the whole run. The whole comes first if the split may move a
/// lane to another shard.
fn to_rerun_from(
    tree: &Path,
    place: &TestFolder,
    may_lanes_move: bool,
) -> Result<Vec<Report>, BoxError> {
    let (mut reports, repetitions) = latest_reports(tree, place, RERUN)?;
    let is_own_shard = |report: &Report| report.shard() == place.shard;
    if !repetitions.is_empty() {
        return Ok(reports.into_iter().filter(is_own_shard).chain(repetitions).collect());
    }
    if may_lanes_move && let Ok(whole) = Report::merge_with_reruns(reports.clone()) {
        return Ok(vec![whole]);
    }
    if reports.iter().any(is_own_shard) {
        reports.retain(is_own_shard);
    }
    let parts = apply_reruns(reports)?;
    Ok(if parts.len() > 1 { vec![Report::merge(parts)?] } else { parts })
}

/// The report of the whole run, since every shard must go by the same.
fn to_split_by(tree: &Path, place: &TestFolder) -> Result<Option<Report>, BoxError> {
    // A project's first job has nothing to download.
    let is_empty =
        tree.is_dir() && Report::find(tree).is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let (reports, repetitions) =
        if is_empty { Default::default() } else { latest_reports(tree, place, SPLIT)? };
    if reports.is_empty() || !repetitions.is_empty() {
        say(&format!("{SPLIT} shows no durations of '{}', so it splits by count.", place.run));
        return Ok(None);
    }
    Ok(Some(Report::merge_with_reruns(reports)?))
}

/// The test's reports under `tree` that have as many shards as its latest. The second list has the later
/// repetitions of this shard, unless it has run again since.
fn latest_reports(
    tree: &Path,
    place: &TestFolder,
    variable: &str,
) -> Result<(Vec<Report>, Vec<Report>), BoxError> {
    let (folders, mut reports, mut repetitions) = (Report::find(tree)?, Vec::new(), Vec::new());
    for folder in &folders {
        match Report::load(folder) {
            Ok(report) if report.name() != place.run => {}
            Ok(report) if place.is_repeated_in(folder) => repetitions.push(report),
            Ok(report) => reports.push(with_its_past(report, folder)),
            Err(error) if place.is_like(folder) || (folders.len() == 1 && !is_absent(&error)) => {
                return Err(error.into());
            }
            // It may be of another test, which is replacing it just now.
            Err(error) => say(&format!("warning: {variable} passes over a report: {error}")),
        }
    }
    // Runs that were split in different ways leave their folders side by side.
    let split = |report: &Report| report.shard().map(|(_, of)| of);
    let latest = reports.iter().max_by_key(|report| report.started_at()).map(split);
    reports.retain(|report| Some(split(report)) == latest);
    let latest =
        reports.iter().filter(|it| it.shard() == place.shard).map(Report::started_at).max();
    repetitions.retain(|it| it.started_at().checked_add(it.duration()) > latest);
    Ok((reports, repetitions))
}

fn is_absent(error: &LoadError) -> bool {
    error.io_kind() == Some(ErrorKind::NotFound)
}

/// A rerun's report lacks the lanes that had passed. This joins it to the runs that it displaced,
/// so that rerunning in place again and again runs only what still fails.
fn with_its_past(report: Report, folder: &Path) -> Report {
    // What a filter left out may have failed since the displaced run, in some other folder.
    let left_out_only_passes = |report: &Report| report.is_rerun() && !report.is_filtered();
    let (mut oldest, mut later) = (report, Vec::new());
    let mut displaced = earlier_runs(folder).into_iter();
    while left_out_only_passes(&oldest)
        && let Some(Ok(before)) = displaced.next().map(Report::load)
    {
        later.push(std::mem::replace(&mut oldest, before));
    }
    let join = |past: Report, rerun: Report| past.with_rerun(rerun.clone()).unwrap_or(rerun);
    later.into_iter().rev().fold(oldest, join)
}
