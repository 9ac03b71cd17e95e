//! How long lanes took in earlier runs, and starting the longest first.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::lanes::LaneList;
use super::{RootOptions, Run};
use crate::blocking::on_thread;
use crate::report::{LaneId, LaneReport, Report, Verdict};
use crate::store::folder::earlier_runs;

/// How many of a folder's reports are read, since the latest may have had only some of the lanes.
const REPORTS: usize = 3;

impl Run {
    /// Starts the lanes that took longest first, so that under a [`concurrency`](Self::concurrency) no long
    /// one is left to run alone at the end.
    ///
    /// Each lane's time is from the latest report that has it, among the last three in the
    /// [`report_dir`](Self::report_dir). A run with no such folder is refused. A new lane counts as the mean
    /// of the others. [Waves](Self::waves) keep their lanes, and the report lists the lanes in their new order.
    pub fn longest_first(mut self) -> Self {
        self.root.selector.order = LaneOrder::LongestInFolder(None);
        self
    }

    /// Has [`longest_first`](Self::longest_first) read that folder, and not the run's own.
    #[cfg(feature = "harness")]
    pub(crate) fn timed_by(mut self, folder: &Path) -> Self {
        if let LaneOrder::LongestInFolder(own) = &mut self.root.selector.order {
            *own = Some(folder.to_owned());
        }
        self
    }

    /// Like [`longest_first`](Self::longest_first), with the times of a given report.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() -> Result<(), laneway::PlanError> {
    /// use std::time::Duration;
    ///
    /// let mut plan = laneway::Plan::<u64>::builder("pools");
    /// plan.step("scale", async |cx| Ok(tokio::time::sleep(Duration::from_secs(*cx.target())).await));
    /// let plan = plan.build()?;
    ///
    /// let yesterday = plan.run([10, 20, 30]).concurrency(2).await;
    /// let today = plan.run([10, 20, 30]).concurrency(2).longest_first_by(&yesterday).await;
    /// assert_eq!((yesterday.duration().as_secs(), today.duration().as_secs()), (40, 30));
    /// # Ok(()) }
    /// ```
    pub fn longest_first_by(mut self, earlier: &Report) -> Self {
        self.root.selector.order = LaneOrder::Longest(Durations::of(earlier));
        self
    }
}

/// In which order the lanes of a wave start.
#[derive(Default)]
pub(super) enum LaneOrder {
    #[default]
    Given,
    /// Until the folder has been read.
    LongestInFolder(Option<PathBuf>),
    Longest(Durations),
}

impl LaneOrder {
    /// This blocks.
    #[cfg(feature = "harness")]
    pub(super) fn read_at_once(&mut self) {
        if let Self::LongestInFolder(Some(folder)) = self {
            *self = Self::Longest(Durations::in_folder(folder));
        }
    }

    pub(super) fn apply(&self, lanes: &mut LaneList) {
        let Self::Longest(durations) = self else { return };
        let estimates = durations.estimates(lanes.reports());
        let mut order: Vec<_> = (0..lanes.len()).collect();
        order.sort_by_key(|&at| (lanes.reports()[at].wave, Reverse(estimates[at])));
        lanes.reorder(&order);
    }
}

/// Reads the times for [`Run::longest_first`], before the run moves the latest report aside.
pub(super) async fn read_folder(root: &mut RootOptions) -> Result<(), String> {
    let LaneOrder::LongestInFolder(folder) = &root.selector.order else { return Ok(()) };
    #[cfg(feature = "temporal")]
    if root.temporal.is_some() {
        return Err("the processes of a distributed run must agree on the order of its lanes, so give each the same report with `longest_first_by`".to_owned());
    }
    let folder = folder.clone().or(root.outputs.folder.clone());
    let folder = folder.ok_or("longest_first is set, but the run has no report_dir")?;
    let durations = on_thread(move || Durations::in_folder(&folder)).await;
    root.selector.order = LaneOrder::Longest(durations.unwrap_or_default());
    Ok(())
}

/// The times of the lanes that ran to their end.
#[derive(Default)]
pub(super) struct Durations(HashMap<LaneId, Duration>);

impl Durations {
    pub(super) fn of(earlier: &Report) -> Self {
        let ended = |lane: &&LaneReport| {
            matches!(lane.verdict(), Verdict::Passed | Verdict::Failed)
                && lane.skip_reason().is_none()
        };
        let lanes = earlier.lanes().iter().filter(ended);
        Self(lanes.map(|lane| (lane.id().clone(), lane.duration())).collect())
    }

    /// This blocks.
    fn in_folder(folder: &Path) -> Self {
        let folders = [folder.to_owned()].into_iter().chain(earlier_runs(folder));
        let reports = folders.filter_map(|folder| Report::load(folder).ok()).take(REPORTS);
        // Those leave out steps, so their lanes are quicker than usual.
        let whole = reports.filter(|report| !report.is_resumed() && !report.is_rehearsal());
        let newest_first: Vec<_> = whole.map(|report| Self::of(&report).0).collect();
        Self(newest_first.into_iter().rev().flatten().collect())
    }

    /// Each lane's time in nanoseconds, or the mean of the others.
    pub(super) fn estimates(&self, lanes: &[LaneReport]) -> Vec<u128> {
        let known = || lanes.iter().map(|lane| self.0.get(lane.id()).map(Duration::as_nanos));
        let (total, count) =
            known().flatten().fold((0, 0), |(sum, count), one| (sum + one, count + 1));
        let mean = total.checked_div(count).unwrap_or(0);
        known().map(|time| time.unwrap_or(mean)).collect()
    }
}
