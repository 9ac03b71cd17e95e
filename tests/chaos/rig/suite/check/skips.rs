//! A skip or a known failure starts no more steps, stops none at work, and earns no pass.

use laneway::{Failure, LaneReport, Origin, Report, Status};

use super::verdict::Rows;
use crate::rig::check::Checked;
use crate::rig::suite::spec::{Awaiting, Fault};
use crate::rig::suite::trace::{Row, Span, Trace, What};

pub fn check(trace: &Trace, rows: &Rows<'_>) -> Checked {
    for row in rows.all() {
        starts_no_more(trace, row)?;
        if row.status().is_success() {
            hides_nothing(trace, rows, row)?;
        }
    }
    parents(trace, rows)?;
    tested(trace, rows.report)
}

/// The attempts of a row's steps, each with the position of its step.
fn attempts<'a>(trace: &'a Trace, row: &'a LaneReport) -> impl Iterator<Item = (usize, &'a Span)> {
    trace.of_lane(row.id()).filter_map(|span| match span.what {
        What::Attempt(at) => Some((at, span)),
        _ => None,
    })
}

fn failure_of<'a>(row: &'a LaneReport, at: usize, attempt: &Span) -> Option<&'a Failure> {
    row.failures().find(|it| {
        (it.origin(), it.name()) == (Origin::Step, &format!("s{at}"))
            && (it.by().lane_attempt(), it.attempt()) == attempt.attempt
    })
}

fn is_known(failure: &Failure) -> bool {
    failure.known_reason().is_some()
}

fn starts_no_more(trace: &Trace, row: &LaneReport) -> Checked {
    for (at, attempt) in attempts(trace, row).filter(|(_, it)| it.returned && !it.was_cancelled) {
        let step = trace.step_of(attempt).unwrap();
        let skips = match failure_of(row, at, attempt) {
            Some(failure) => is_known(failure) && !step.keep_going,
            None => attempt.fault == Some(Fault::SkipLane),
        };
        // A result counts only once the step's children have ended.
        let is_held = matches!(step.children, Some((_, Awaiting::Never | Awaiting::AtMost(_))));
        let late = attempts(trace, row)
            .find(|(_, it)| it.attempt == (attempt.attempt.0, 1) && it.start > attempt.end);
        require!(
            !skips || is_held || late.is_none(),
            "no step starts after its lane is skipped",
            "{late:?} after {attempt:?}"
        );
    }
    Ok(())
}

/// Of a row that succeeded.
fn hides_nothing(trace: &Trace, rows: &Rows<'_>, row: &LaneReport) -> Checked {
    // A step's known failure, such as its timeout, does stop that step's own children.
    let mut ancestors = std::iter::successors(Some(row), |it| rows.find(it.parent()?)).skip(1);
    let may_be_cut = ancestors.any(|it| it.failures().any(is_known));
    for (at, attempt) in attempts(trace, row) {
        let failure = failure_of(row, at, attempt);
        let has_finished = attempt.returned && !attempt.was_cancelled;
        require!(
            has_finished || failure.is_some() || attempt.attempt.0 < row.attempts() || may_be_cut,
            "a skip lets the steps at work finish",
            "{attempt:?}"
        );
        let answers = |(its, later): (usize, &Span)| {
            let has_passed = later.returned
                && !later.was_cancelled
                && matches!(later.fault, None | Some(Fault::Long));
            its == at
                && later.attempt > attempt.attempt
                && failure_of(row, at, later).map_or(has_passed, is_known)
        };
        require!(
            failure.is_none_or(is_known) || attempts(trace, row).any(answers),
            "a lane succeeds only if each failed step passed later",
            "{attempt:?}"
        );
    }
    Ok(())
}

/// A barrier tests nothing.
fn has_passed(lane: &LaneReport) -> bool {
    let mut steps = lane.steps().filter(|step| !step.name().starts_with("after "));
    lane.status().is_success()
        && lane.skip_reason().is_none()
        && steps.any(|step| step.status() != Status::Skipped)
}

fn parents(trace: &Trace, rows: &Rows<'_>) -> Checked {
    for (number, run) in trace.runs.iter().enumerate() {
        let Some(attempt) = run.parent.map(|it| &trace.spans[it]) else { continue };
        let (What::Attempt(at), Some(row)) = (&attempt.what, rows.find(&attempt.lane)) else {
            continue;
        };
        let step = row.step(&format!("s{at}")).unwrap();
        let ended_well = attempt.attempt == (row.attempts(), step.attempts())
            && step.status().is_success()
            && failure_of(row, *at, attempt).is_none()
            && matches!(attempt.fault, None | Some(Fault::Long));
        let lanes =
            trace.spans.iter().filter(|it| it.run == number && matches!(it.row, Row::Lane(_)));
        let has_known = |row: &LaneReport| row.failures().any(|it| it.known_reason().is_some());
        let any_passed =
            lanes.filter_map(|it| rows.find(&it.lane)).any(|row| has_passed(row) || has_known(row));
        require!(
            !ended_well || (step.status() == Status::Skipped) != any_passed,
            "a step is skipped if its children all were, and only so",
            "run {number}"
        );
    }
    Ok(())
}

fn tested(trace: &Trace, report: &Report) -> Checked {
    let has_passing_parent = |lane: &LaneReport| {
        attempts(trace, lane).any(|(at, attempt)| {
            let status = lane.step(&format!("s{at}")).unwrap().status();
            trace.step_of(attempt).is_some_and(|step| step.children.is_some())
                && matches!(status, Status::Passed | Status::Flaky)
        })
    };
    let mut top = report.lanes().iter().filter(|lane| lane.parent().is_none());
    let has_tested = top.any(|lane| has_passed(lane) || has_passing_parent(lane))
        || report.lanes().iter().flat_map(LaneReport::failures).any(is_known);
    let says_so = report.run_failures().iter().any(|it| it.message().contains("tested nothing"));
    require!(
        if has_tested { !says_so } else { !report.passed() },
        "a run passes only if it tested something",
        "{}",
        report.verdict()
    );
    Ok(())
}
