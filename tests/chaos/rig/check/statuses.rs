//! Steps and lanes are reported as they went.

use std::time::Duration;

use laneway::{CleanupStatus, Status};

use super::Checked;
use super::view::*;

pub fn check(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    let (index, report) = (lane.index, lane.report);
    require!(report.steps().len() == lane.spec.steps.len(), "every step is reported", "l{index}");
    for (step, reported) in report.steps().enumerate() {
        let (status, allowed) = (reported.status(), step_statuses(case, lane, step));
        require!(
            allowed.contains(&status),
            "a step is reported as it went",
            "l{index} s{step} is {status}, not {allowed:?}"
        );
        let counted = |call: &&Call| call.is_attempt() || lane.failures_of(call).next().is_some();
        let attempts = lane.tries(step, report.attempts()).filter(counted).count();
        require!(
            reported.attempts() as usize == attempts || lane.spec.steps[step].script.is_none(),
            "a step's attempts are counted",
            "l{index} s{step} had {attempts}"
        );
    }
    let (status, allowed) = (report.status(), lane_statuses(case, lane));
    require!(
        allowed.contains(&status),
        "a lane is reported as it went",
        "l{index} is {status}, not {allowed:?}"
    );
    Ok(())
}

fn step_statuses(case: &Case<'_>, lane: &Lane<'_>, step: usize) -> Vec<Status> {
    let round = lane.report.attempts();
    let failures =
        || lane.failures.iter().filter(|it| it.counts() && lane.step_of(it.report) == Some(step));
    let last = lane.tries(step, round).next_back();
    let finals = || failures().filter(|fail| fail.report.is_final());
    if finals().any(|fail| !fail.is_late(lane)) {
        return vec![Status::Failed];
    }
    // A late panic fails the lane, but need not change the status of a step that was being stopped.
    if finals().next().is_some() {
        return vec![Status::Failed, Status::Cancelled];
    }
    if lane.spec.steps[step].script.is_none() {
        let mut after =
            (step..lane.spec.steps.len()).filter(|&it| lane.ancestors(it).contains(&step));
        // A step that failed in an earlier try is reported as failed, though it was skipped in this one.
        let was_skipped = |at| {
            let last = lane.tries(at, round).next_back();
            last.and_then(|call| lane.success(call)).is_some_and(|it| it != Outcome::Ok)
        };
        let mut steps = lane.report.steps().zip(&lane.spec.steps).enumerate();
        let is_alone = steps.all(|(at, (it, spec))| {
            spec.script.is_none() || it.status() == Status::Skipped || was_skipped(at)
        });
        let passed = if is_alone { Status::Skipped } else { Status::Passed };
        return match lane.ready(step, round) {
            NEVER => vec![Status::NotRun],
            _ if after.any(|it| lane.tries(it, round).next().is_some()) => vec![passed],
            _ => vec![passed, Status::Cancelled, Status::NotRun],
        };
    }
    let failed_now = failures().any(|fail| fail.report.by().lane_attempt() == round);
    let left_to_lane = |fail: &Fail<'_>| {
        let stopping = lane.may_have_stopped(case, round, fail.report.at(), Some(fail.report));
        let in_round = fail.report.by().lane_attempt() == round;
        in_round && lane.spec.settings.retry_lane.is_some() && (lane.may_halt(fail) || stopping)
    };
    match last.and_then(|call| lane.success(call)) {
        Some(Outcome::Ok) if failures().next().is_some() => vec![Status::Flaky],
        Some(Outcome::Ok) => vec![Status::Passed],
        Some(_) => vec![Status::Skipped],
        // It ended the lane's attempt, and the lane was stopped before its retry.
        None if failures().any(left_to_lane) => {
            vec![Status::Failed, Status::Cancelled]
        }
        None if failed_now || last.is_some_and(Call::is_attempt) => vec![Status::Cancelled],
        None => vec![Status::NotRun],
    }
}

fn lane_statuses(case: &Case<'_>, lane: &Lane<'_>) -> Vec<Status> {
    let report = lane.report;
    if report.failure().is_some() {
        return vec![Status::Failed];
    }
    if report.status() == Status::NotRun && super::policy::may_be_held_back(case, lane) {
        return vec![Status::NotRun];
    }
    let round = report.attempts();
    let skipped = lane.skipped().is_some();
    // A skip leaves out the steps that have not begun, and ends only the wait at a barrier.
    let done = report.steps().zip(&lane.spec.steps).all(|(step, spec)| match step.status() {
        Status::NotRun => skipped,
        Status::Cancelled => skipped && spec.script.is_none(),
        status => status.is_success(),
    });
    let due_a_retry = lane.failures.iter().any(|fail| {
        fail.counts()
            && fail.report.by().lane_attempt() == round
            && lane.step_retry(fail.report).is_none()
    });
    // A step that is out of time for its own retries leaves the retry to its lane.
    let due_a_retry = due_a_retry || report.steps().any(|step| step.status() == Status::Failed);
    let abandoned = report.cleanups().iter().any(|it| it.status() == CleanupStatus::Abandoned);
    let mut allowed = Vec::new();
    if done && !due_a_retry && !abandoned {
        allowed.push(match skipped {
            _ if lane.failures.iter().any(Fail::counts) => Status::Flaky,
            true => Status::Skipped,
            false => Status::Passed,
        });
    }
    // A lane whose steps, monitors and tasks were done when the stop came keeps its status.
    let working =
        lane.calls.iter().filter(|it| it.step().is_some() || matches!(it.role, Role::Task));
    let monitors = lane.items.iter().filter(|item| matches!(item.kind, ItemKind::Monitor(_)));
    let ends = working.map(|call| call.dropped).chain(monitors.map(|item| item.dropped));
    let busy_until =
        ends.map(|end| super::timing::after_snapshots(lane, case.trace.time(end))).max();
    let has_barrier = lane.spec.steps.iter().any(|step| step.script.is_none());
    let stop = case.earliest_stop();
    let in_time = allowed.is_empty()
        || has_barrier
        || !case.exact()
        || stop <= busy_until.unwrap_or_default();
    if stop != Duration::MAX && in_time {
        allowed.push(Status::Cancelled);
    }
    allowed
}
