//! Whether a run has passed, by what its rows did.

use super::refusal::refusal;
use super::strictness::Strictness;
use crate::error::StepError;
use crate::report::{LaneReport, Report, Status, StopCause};
use crate::runtime::RunState;
use crate::text::{Count, Time};

/// The failures that a run has of its own because of how its lanes ended.
pub(super) fn own_failures(
    run: &RunState,
    report: &Report,
    strictness: Strictness,
) -> Vec<StepError> {
    let mut failures = Vec::new();
    let has = |status| move |lane: &&LaneReport| lane.status == status;
    if let (Some(StopCause::Timeout), Some(limit)) =
        (run.control().stop_cause(), run.rules().timeout)
        && let not_run @ 1.. = report
            .lanes
            .iter()
            .filter(|lane| lane.parent.as_ref() == run.parent())
            .filter(has(Status::NotRun))
            .count()
    {
        let (limit, lanes) = (Time(limit), Count(not_run, "lane"));
        let error =
            refusal(format!("the run's timeout of {limit} passed before {lanes} could start"));
        failures.push_mut(error).class_mut().timeout = true;
    }
    if strictness.flaky
        && let flaky @ 1.. = report.rows().filter(has(Status::Flaky)).count()
    {
        let lanes = Count(flaky, "lane");
        failures
            .push(refusal(format!("fail_on_flaky is set, and {lanes} passed only after a retry")));
    }
    failures
}

/// Whether any row neither succeeded nor failed.
pub(super) fn is_unfinished(report: &Report) -> bool {
    report.rows().any(|row| !row.status.is_success() && row.status != Status::Failed)
}
