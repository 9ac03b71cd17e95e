//! How a step that failed went in the lanes where it passed.

use std::fmt::{self, Display};
use std::time::Duration;

use crate::report::{
    Activity, ActivityKind, Failure, LaneReport, Origin, Report, Status, StepReport,
};
use crate::text::{Count, Time};

/// It displays as `this step passed in 480 lanes, taking 12s at the median and 15s at most; here
/// it timed out after 5m`.
pub(super) struct Comparison<'a> {
    failure: &'a Failure,
    /// How long the attempt that failed had run, if it had started.
    here: Option<Duration>,
    lanes: usize,
    median: Duration,
    longest: Duration,
}

impl<'a> Comparison<'a> {
    /// `None` unless a step failed that passed somewhere. This looks at every lane.
    pub(super) fn of(report: &Report, failure: &'a Failure) -> Option<Self> {
        let id = failure.lane().filter(|_| failure.origin() == Origin::Step)?;
        let rows = report.setups().iter().chain(report.lanes());
        let peers = rows.filter(|lane| lane.id.outline.names() == id.outline.names());
        let mut times: Vec<_> = peers
            .clone()
            .filter_map(|lane| time_to_pass(lane, lane.step(failure.name())?))
            .collect();
        let longest = *times.iter().max()?;
        let lanes = times.len();
        let median = *times.select_nth_unstable((lanes - 1) / 2).1;

        // The children of the shards' setups have the same names.
        let has_it = |lane: &LaneReport| lane.failures().any(|one| one.order() == failure.order());
        let activities = peers.clone().find(|lane| lane.id == *id && has_it(lane))?.activities();
        let attempt = attempts(&activities).find(|attempt| attempt.by() == failure.by());
        let here = attempt.map(|attempt| failure.at().saturating_sub(attempt.start()));
        Some(Self { failure, here, lanes, median, longest })
    }
}

impl Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "this step passed in {}, taking {}",
            Count(self.lanes, "lane"),
            Time(self.median)
        )?;
        if self.lanes > 1 {
            write!(f, " at the median and {} at most", Time(self.longest))?;
        }
        write!(f, "; here it {}", self.failure.kind().verb())?;
        self.here.map_or(Ok(()), |here| write!(f, " after {}", Time(here)))
    }
}

/// The time of the attempt that passed. The step's own would count failed attempts and backoff.
fn time_to_pass(lane: &LaneReport, step: StepReport<'_>) -> Option<Duration> {
    if !matches!(step.status(), Status::Passed | Status::Flaky) || step.skip_reason().is_some() {
        return None;
    }
    let last = attempts(lane.stored_activities())
        .rfind(|one| one.by().name() == step.name() && lane.is_last_attempt(one, step));
    Some(last.map_or(step.duration(), |last| step.record.end.since(last.start)))
}

fn attempts(all: &[Activity]) -> impl DoubleEndedIterator<Item = &Activity> {
    all.iter().filter(|one| one.kind() == ActivityKind::Attempt)
}

impl LaneReport {
    /// Whether this attempt of `step` is the one that gave the step its status.
    pub(crate) fn is_last_attempt(&self, attempt: &Activity, step: StepReport<'_>) -> bool {
        (attempt.by().lane_attempt(), attempt.by().attempt()) == (self.attempts(), step.attempts())
    }
}
