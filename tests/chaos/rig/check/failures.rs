//! Every fault is reported, nothing else is, and the right ones are final.

use laneway::{FailureKind, Origin};

use super::Checked;
use super::view::*;

pub fn check(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    faults_are_reported(case, lane)?;
    for fail in &lane.failures {
        require!(has_cause(case, lane, fail), "every failure has a cause", "{fail}");
        finality(case, lane, fail)?;
    }
    for pair in lane.failures.windows(2) {
        let in_order = !case.exact() || pair[0].report.at() <= pair[1].report.at();
        require!(in_order, "failures are listed in order", "{} before {}", pair[0], pair[1]);
    }
    Ok(())
}

fn faults_are_reported(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    for &call in &lane.calls {
        if call.drop_panicked {
            let told = |fail: &Fail<'_>| matches!(fail.cause, Cause::CallDrop(_));
            // A timeout may give the panic as its cause.
            let covered = lane.failures_of(call).any(|fail| {
                told(fail) || fail.report.causes().any(|cause| cause.contains("drop#"))
            });
            let breach = monitor_failed(lane, call);
            require!(covered || breach, "a panic in a drop is reported", "{call}");
        }
        let Some(outcome) = call.outcome else { continue };
        let late =
            call.timely_outcome().is_none() || lane.failures.iter().any(|it| it.overran(call));
        let is_fault = match (outcome, &call.role) {
            (Outcome::Ok | Outcome::False, _) => false,
            (Outcome::Panic, _) => true,
            _ if late => false,
            (Outcome::SkipStep | Outcome::SkipLane, _) => call.step().is_none(),
            (Outcome::Error | Outcome::RetryAfter(_), Role::Probe { item }) => {
                matches!(&case.trace.items[*item].kind, ItemKind::Monitor(spec) if spec.budget == 0)
            }
            _ => true,
        };
        let reported = lane
            .failures_of(call)
            .any(|fail| !fail.overran(call) || call.returned < call.cancelled);
        require!(
            !is_fault || reported || monitor_failed(lane, call),
            "every fault is reported",
            "{call}: {outcome:?}"
        );
    }
    for &item in lane.items.iter().filter(|item| item.drop_panicked) {
        let told = |fail: &Fail<'_>| matches!(fail.cause, Cause::ItemDrop(it) if it.id == item.id);
        require!(lane.failures.iter().any(told), "a panic in a drop is reported", "{item}");
    }
    Ok(())
}

fn monitor_failed(lane: &Lane<'_>, probe: &Call) -> bool {
    matches!(probe.role, Role::Probe { .. })
        && lane.failures.iter().any(|fail| fail.report.name() == probe.name)
}

fn has_cause(case: &Case<'_>, lane: &Lane<'_>, fail: &Fail<'_>) -> bool {
    let failure = fail.report;
    let names = |call: &Call| {
        let origin = match call.role {
            Role::Condition { .. } | Role::Attempt { .. } => Origin::Step,
            Role::Hook { .. } => Origin::Snapshot,
            Role::Cleanup { .. } => Origin::Cleanup,
            Role::Task => Origin::Task,
            Role::Probe { .. } => Origin::Monitor,
        };
        call.lane == Some(lane.index)
            && (failure.origin(), failure.name()) == (origin, &call.name)
            && (call.step().is_none()
                || (failure.attempt(), failure.by().lane_attempt())
                    == (call.attempt, call.lane_attempt))
    };
    // A hook answers for its tasks.
    let names =
        |call: &Call| names(lane.owner(Some(call.id)).filter(|it| it.is_hook()).unwrap_or(call));
    match fail.cause {
        Cause::Outcome(call) => {
            let kind = match call.outcome {
                Some(Outcome::Panic) => FailureKind::Panic,
                None | Some(Outcome::Ok | Outcome::False) => return false,
                Some(Outcome::SkipStep | Outcome::SkipLane) if call.step().is_some() => {
                    return false;
                }
                // An error that comes after the signal changes nothing.
                _ if call.is_attempt() && call.timely_outcome().is_none() => return false,
                _ => FailureKind::Error,
            };
            names(call) && failure.kind() == kind
        }
        Cause::CallDrop(call) => {
            call.drop_panicked && names(call) && failure.kind() == FailureKind::Panic
        }
        Cause::ItemDrop(item) => {
            item.drop_panicked
                && item.lane == Some(lane.index)
                && failure.kind() == FailureKind::Panic
        }
        Cause::Monitor(item, spec) => {
            let mut probes = lane.calls.iter().filter(|call| call.name == item.name());
            probes.any(|probe| is_bad_probe(case.trace, probe, spec) || !case.exact())
        }
        Cause::Asked if failure.origin() == Origin::Run => case.policy.snapshot_on_cancel,
        Cause::Asked => !case.monitor_failures().is_empty(),
        Cause::Outside if failure.kind() == FailureKind::Cancelled => {
            failure.origin() == Origin::Snapshot && case.aborted != NEVER
        }
        // The timing checks hold a timeout against its limit.
        Cause::Overrun(_) | Cause::Outside => failure.kind() == FailureKind::Timeout,
    }
}

pub fn is_bad_probe(trace: &Trace, probe: &Call, spec: &MonitorSpec) -> bool {
    let took = trace.time(probe.ended()) - trace.time(probe.began);
    probe.drop_panicked
        || probe.outcome.is_some_and(|it| it != Outcome::Ok)
        || probe.outcome.is_none() && took >= spec.probe_limit()
}

fn finality(case: &Case<'_>, lane: &Lane<'_>, fail: &Fail<'_>) -> Checked {
    let failure = fail.report;
    if !fail.counts() {
        require!(!failure.is_final(), "hooks and cancellations fail no lane", "{fail}");
        return Ok(());
    }
    let round = failure.by().lane_attempt();
    let lane_retry = lane.spec.settings.retry_lane.filter(|it| allows(*it, failure, round));
    let policies = [lane.step_retry(failure), lane_retry];
    let stopping = lane.may_have_stopped(case, round, failure.at(), Some(failure));
    let plain = matches!(fail.cause, Cause::Outcome(call) if call.step().is_some())
        || fail.call().is_some_and(|call| {
            fail.overran(call)
                && call.is_attempt()
                && !call.drop_panicked
                && !super::timing::outer_limit_passed(case, lane, failure)
        });
    // The step's policy is asked first, and its panic leaves nothing to the lane's.
    let own = lane.step_of(failure).and_then(|step| lane.spec.steps[step].retry);
    let only_if_panics = own.is_some_and(|it| it.only_if_panics && failure.attempt() < it.attempts);
    let never = failure.origin() == Origin::Cleanup
        || fail.is_late(lane)
        || (only_if_panics && plain && !stopping)
        || matches!(fail.cause, Cause::Outcome(call) if call.outcome == Some(Outcome::Fatal));
    if !failure.will_retry() {
        require!(failure.is_final(), "a failure with no retry is final", "{fail}");
        let owed = plain && !never && policies.iter().flatten().any(|it| it.within.is_none());
        require!(!owed || stopping, "a failure is retried while its policy allows", "{fail}");
        return Ok(());
    }
    require!(
        !never && policies.iter().any(Option::is_some),
        "a failure is retried only if its policy allows",
        "{fail}"
    );
    let step_retried = fail.call().and_then(|call| lane.retry_of(call)).is_some();
    let followed = step_retried || lane.report.attempts() > round;
    let may_stand = super::answers::may_stand(lane, fail);
    require!(
        !(followed && failure.is_final()) || may_stand,
        "a failure that was retried is final only for want of an answer",
        "{fail}"
    );
    let others = || lane.failures.iter().filter(|it| !std::ptr::eq(it.report, failure));
    let other_final = others().any(Fail::is_final_at_once);
    require!(
        followed || other_final || case.earliest_stop() != std::time::Duration::MAX,
        "a retry that is due comes, unless the lane is stopped",
        "{fail}"
    );
    require!(
        !failure.is_final() || other_final || may_stand,
        "only another failure, or the want of an answer, makes a retried one final",
        "{fail}"
    );
    let cleanup_failed =
        fail.call().filter(|call| call.is_attempt() && !stopping).is_some_and(|call| {
            let first = others().find(|it| it.report.is_final()).and_then(Fail::call);
            first.is_some_and(|first| {
                lane.cleanups_of(call).any(|it| it.id == first.id)
                    && case.trace.time(first.ended()) < case.earliest_stop()
            }) && !others().any(|it| lane.may_halt(it) && !it.report.is_final())
        });
    require!(
        !cleanup_failed || failure.is_final(),
        "a failed cleanup makes the failure before it final",
        "{fail}"
    );
    Ok(())
}
