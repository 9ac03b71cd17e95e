//! The run admits and stops its lanes as it was told to, and gives the right verdict.

use std::time::Duration;

use laneway::{Failure, LaneReport, Status, Stop, StopCause, Verdict};

use super::Checked;
use super::view::*;

/// A barrier could never open if its lanes were not all admitted.
pub fn is_refused(scenario: &Scenario) -> bool {
    scenario.plans.iter().flat_map(|plan| &plan.steps).any(|step| step.script.is_none())
        && scenario.policy.concurrency.is_some_and(|room| room < scenario.lanes().count())
}

pub fn nothing_starts(case: &Case<'_>) -> Checked {
    let refused = case.record.report.as_ref().is_none_or(|report| {
        (report.verdict(), report.stop_cause()) == (Verdict::Failed, Some(StopCause::Refused))
    });
    require!(
        refused && case.trace.calls.is_empty(),
        "a run that could deadlock is refused",
        "it was not"
    );
    Ok(())
}

pub fn check(case: &Case<'_>) -> Checked {
    admission(case)?;
    holding_back(case)?;
    freeze(case)?;
    snapshot_allowance(case)?;
    verdict(case)
}

/// When a lane was surely known to have failed finally.
fn failed_at(lane: &Lane<'_>) -> Option<Duration> {
    lane.failures.iter().find(|it| it.is_final_at_once()).map(|it| it.report.at())
}

/// The time by which `max_failures` must have cancelled the run.
pub fn cancels_at(case: &Case<'_>) -> Duration {
    let cancels = matches!(case.policy.max_failures, Some((_, Stop::Cancel)));
    let limit = case.too_many_at(|lane| failed_at(lane).filter(|_| cancels));
    case.lanes.iter().map(|lane| super::timing::after_snapshots(lane, limit)).max().unwrap_or(limit)
}

fn admission(case: &Case<'_>) -> Checked {
    let life = |lane: &Lane<'_>| {
        Some((lane.calls.first()?.began, lane.calls.iter().map(|it| it.dropped).max()?))
    };
    let closed = case.too_many_at(failed_at).min(case.interrupted_at());
    for (position, lane) in case.lanes.iter().enumerate() {
        let index = lane.index;
        if let (Some(room), Some((began, _))) = (case.policy.concurrency, life(lane)) {
            let running = case
                .lanes
                .iter()
                .filter_map(life)
                .filter(|(from, to)| (*from..*to).contains(&began));
            require!(running.count() <= room, "no more lanes run at once than allowed", "l{index}");
        }
        if case.exact() {
            let start = lane.report.start();
            let in_order =
                position == index && (index == 0 || case.lanes[index - 1].report.start() <= start);
            require!(in_order, "lanes are admitted in order", "l{index}");
            require!(start <= Some(closed), "no lane is admitted once the run stops", "l{index}");
        }
    }
    let may_close = case.earliest_stop() != Duration::MAX
        || case.policy.concurrency.is_some()
            && case.too_many_at(|lane| lane.report.failure().map(Failure::at)) != Duration::MAX;
    let started = case.lanes.len();
    require!(
        started == case.scenario.lanes().count() || may_close,
        "every lane runs unless the run stops",
        "{started} did"
    );
    Ok(())
}

/// Whether `max_failures` may have kept an admitted lane from beginning any step.
pub fn may_be_held_back(case: &Case<'_>, lane: &Lane<'_>) -> bool {
    let too_many = case.too_many_at(|lane| lane.report.failure().map(Failure::at));
    let queues = |step: &StepSpec| !step.locks.is_empty() || step.concurrency.is_some();
    too_many <= lane.end()
        && lane.report.attempts() == 1
        && lane.report.steps().all(|step| step.attempts() == 0)
        && (case.policy.freeze_on_failure || lane.spec.steps.iter().any(queues))
}

fn holding_back(case: &Case<'_>) -> Checked {
    let too_many = case.too_many_at(failed_at);
    for lane in case.lanes.iter().filter(|_| case.exact()) {
        // A condition that fails has begun its step, and so has a barrier that was reached.
        let has_begun = |call: &&&Call| {
            call.is_attempt() || (call.step().is_some() && lane.failures_of(call).next().is_some())
        };
        let Some(first) = lane.calls.iter().find(has_begun) else { continue };
        let barriers = lane.spec.steps.iter().enumerate().filter(|(_, it)| it.script.is_none());
        let begun = barriers.map(|(at, _)| lane.ready(at, 1)).fold(first.began, Moment::min);
        require!(
            begun == 0 || case.trace.time(begun) <= too_many,
            "a lane that has begun no step begins none after too many failures",
            "{first}"
        );
    }
    Ok(())
}

fn freeze(case: &Case<'_>) -> Checked {
    if !case.policy.freeze_on_failure || !case.exact() {
        return Ok(());
    }
    let all = case.lanes.iter().flat_map(|lane| lane.failures.iter().map(move |fail| (lane, fail)));
    let finals: Vec<_> = all.filter(|(_, it)| it.is_final_at_once()).collect();
    let Some(&(lane, first)) = finals.iter().min_by_key(|(_, fail)| fail.report.at()) else {
        return Ok(());
    };
    let rivals =
        finals.iter().filter(|(other, _)| other.index != lane.index).map(|(_, fail)| fail.report);
    // One that a skipped retry has left standing is the first, and has had its snapshot long before.
    let all = case.lanes.iter().flat_map(|lane| lane.report.failures());
    let standing = all.filter(|it| it.is_final() && it.will_retry());
    if rivals
        .chain(standing)
        .chain(case.monitor_failures())
        .any(|rival| rival.at() <= first.report.at())
    {
        return Ok(());
    }
    let Some(window) = lane.snapshots.iter().find(|it| same(it.failure, first.report)) else {
        return Ok(());
    };
    for call in case.trace.calls.iter().filter(|call| call.is_attempt() || call.is_cleanup()) {
        require!(
            !window.spans(call.began) || case.aborted_by(call.began),
            "a freeze holds every lane",
            "{call} during {first}"
        );
    }
    Ok(())
}

fn snapshot_allowance(case: &Case<'_>) -> Checked {
    let Some(allowance) = case.policy.max_snapshots else { return Ok(()) };
    // A snapshot is charged to the failure that started it.
    let allowance_of = |failure: &Failure| match (failure.will_retry(), failure.is_final()) {
        (true, _) => "retried",
        (false, true) => "final",
        (false, false) => "asked for",
    };
    let mut starters = Vec::new();
    for lane in &case.lanes {
        let mut snapshots: Vec<_> = lane
            .report
            .failures()
            .filter_map(|it| Some((it.snapshot()?, allowance_of(it))))
            .collect();
        snapshots.dedup_by_key(|(snapshot, _)| std::ptr::from_ref(*snapshot));
        starters.append(&mut snapshots);
    }
    for kind in ["retried", "final", "asked for"] {
        let wanted = || starters.iter().filter(|(_, its_kind)| *its_kind == kind);
        let taken = wanted().filter(|(snapshot, _)| !snapshot.is_left_out()).count();
        require!(
            taken == wanted().count().min(allowance),
            "snapshots are taken up to their allowance, and no further",
            "{taken} were"
        );
    }
    Ok(())
}

fn verdict(case: &Case<'_>) -> Checked {
    let Some(report) = &case.record.report else { return Ok(()) };
    let names: Vec<_> = report.lanes().iter().map(|lane| lane.id().to_string()).collect();
    let selected = case.scenario.lanes().enumerate().map(|(lane, plan)| format!("p{plan}/l{lane}"));
    require!(
        selected.eq(names.iter().cloned()),
        "the selected lanes are reported, in order",
        "{names:?}"
    );

    let breached = !case.monitor_failures().is_empty();
    if let Some(spec) = &case.policy.monitor {
        let probes = || case.trace.calls.iter().filter(|call| call.lane.is_none());
        let decisive = probes().find(|probe| match probe.timely_outcome() {
            None | Some(Outcome::Ok) => false,
            Some(Outcome::Error | Outcome::RetryAfter(_)) => spec.budget == 0,
            Some(_) => true,
        });
        require!(
            breached || decisive.is_none(),
            "the run's monitor fails the run",
            "{}",
            decisive.unwrap()
        );
        let bad = probes().any(|probe| super::failures::is_bad_probe(case.trace, probe, spec));
        require!(
            !breached || bad || !case.exact(),
            "every failure has a cause",
            "the run's monitor"
        );
    }

    let rows = || report.lanes().iter().chain(report.monitors()).map(LaneReport::status);
    let flaky = case.policy.fail_on_flaky && rows().any(|status| status == Status::Flaky);
    let warned = case.policy.fail_on_warnings && report.warnings().len() > 0;
    let has_passed = |lane: &Lane<'_>| {
        // A barrier has no attempts in the trace, and tests nothing.
        let passes = |call: &&Call| {
            call.lane_attempt == lane.report.attempts() && lane.success(call) == Some(Outcome::Ok)
        };
        lane.skipped().is_none() && lane.calls.iter().filter(|it| it.is_attempt()).any(passes)
    };
    let unfinished = rows().any(|status| !status.is_success());
    // Lanes that never started fail the run by its timeout, or by a panic in their targets' drop.
    let timed_out = report.stop_cause() == Some(StopCause::Timeout) && unfinished;
    let unstarted = |item: &&Item| case.lanes.iter().all(|lane| Some(lane.index) != item.lane);
    let stray_panic = case.trace.items.iter().filter(unstarted).any(|item| item.drop_panicked);
    let expected = if breached
        || flaky
        || warned
        || timed_out
        || stray_panic
        || case.policy.observer_panics
        || rows().any(|status| status == Status::Failed)
    {
        Verdict::Failed
    } else if unfinished {
        Verdict::Cancelled
    } else if case.lanes.iter().any(has_passed) {
        Verdict::Passed
    } else {
        Verdict::Failed
    };
    let verdict = report.verdict();
    require!(
        verdict == expected,
        "the verdict follows from the lanes",
        "{verdict}, not {expected}"
    );
    let finals = report.lanes().iter().chain(report.monitors()).filter_map(LaneReport::failure);
    let earliest = finals.chain(report.run_failures()).map(Failure::at).min();
    require!(
        report.failure().map(Failure::at) == earliest
            && earliest.is_some() == (verdict == Verdict::Failed),
        "a failed run names its earliest final failure",
        "{:?}",
        report.failure()
    );
    Ok(())
}
