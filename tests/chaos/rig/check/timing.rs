//! Limits fire neither early nor late, and nothing waits without a reason.
//!
//! In real time only "not early" can be checked.

use std::time::Duration;

use laneway::{Failure, FailureKind, Origin, Status};

use super::Checked;
use super::view::*;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

pub fn check(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    for fail in lane.failures.iter().filter(|fail| fail.report.kind() == FailureKind::Timeout) {
        require!(limit_passed(case, lane, fail), "no limit fires early", "{fail}");
    }
    for &call in &lane.calls {
        backoff(case, lane, call)?;
        if case.exact() {
            limits_fire(case, lane, call)?;
            grace(case, lane, call)?;
            starts_promptly(case, lane, call)?;
        }
    }
    lane_backoff(case, lane)?;
    if case.exact() { monitors(case, lane) } else { Ok(()) }
}

fn own_limit(case: &Case<'_>, lane: &Lane<'_>, call: &Call) -> Option<Duration> {
    let settings = &lane.spec.settings;
    let ticks = match call.role {
        Role::Attempt { step } => match lane.spec.steps[step].timeout.or(settings.step_timeout) {
            Some(ticks) => ticks,
            None => return default_limit(case, lane, call, step),
        },
        Role::Hook { .. } => settings.snapshot_timeout,
        Role::Cleanup { .. } => settings.cleanup_timeout,
        _ => return None,
    };
    Some(span(ticks))
}

/// An hour and the time that the attempt has waited, unless another limit covers it.
fn default_limit(case: &Case<'_>, lane: &Lane<'_>, call: &Call, step: usize) -> Option<Duration> {
    let within = lane.spec.steps[step].retry.and_then(|retry| retry.within);
    let is_covered = within.or(case.policy.timeout).is_some() || lane_deadline(lane).is_some();
    let time = |moment| case.trace.time(moment);
    let waits = case.trace.waits.iter().filter(|it| it.call == call.id);
    // A last probe that runs past the wait's limit is the step's own time.
    let waits = waits.map(|it| it.took.min(span(it.spec.limit)));
    let asks = case.trace.asks.iter().filter(|it| it.call == call.id);
    let queues = asks.map(|it| time(it.granted.min(it.refused).min(call.ended())) - time(it.asked));
    (!is_covered).then(|| DEFAULT_TIMEOUT + waits.chain(queues).sum::<Duration>())
}

/// When the lane's limits pass, if no freeze puts them off.
fn lane_deadline(lane: &Lane<'_>) -> Option<Duration> {
    let settings = &lane.spec.settings;
    let limits = [settings.lane_timeout, settings.retry_lane.and_then(|retry| retry.within)];
    Some(lane.report.start()? + span(limits.into_iter().flatten().min()?))
}

/// When a step's `within` passes, if no freeze puts it off.
fn step_deadline(lane: &Lane<'_>, step: usize, round: u32) -> Option<Duration> {
    let within = span(lane.spec.steps[step].retry?.within?);
    let first =
        lane.tries(step, round).find(|it| it.is_attempt() || it.outcome != Some(Outcome::Ok))?;
    Some(lane.trace.time(first.began) + within)
}

/// Whether a limit other than an attempt's own may have passed at a step's failure.
pub fn outer_limit_passed(case: &Case<'_>, lane: &Lane<'_>, failure: &Failure) -> bool {
    let within = lane.step_of(failure).and_then(|step| match case.exact() {
        true => step_deadline(lane, step, failure.by().lane_attempt()),
        false => lane.spec.steps[step].retry?.within.map(span),
    });
    let deadlines = [lane_deadline(lane), case.policy.timeout.map(span), within];
    deadlines.into_iter().flatten().any(|deadline| deadline <= failure.at())
}

fn limit_passed(case: &Case<'_>, lane: &Lane<'_>, fail: &Fail<'_>) -> bool {
    let failure = fail.report;
    let own = match fail.cause {
        Cause::Monitor(..) | Cause::Asked => true,
        // The engine reads its clock before it calls, so in real time the call's start is no base.
        Cause::Overrun(call) => {
            own_limit(case, lane, call).is_some_and(|limit| match case.exact() {
                true => case.trace.time(call.began) + limit == failure.at(),
                false => limit <= failure.at(),
            })
        }
        _ => !case.exact(),
    };
    own || !matches!(failure.origin(), Origin::Cleanup | Origin::Snapshot)
        && outer_limit_passed(case, lane, failure)
}

fn limits_fire(case: &Case<'_>, lane: &Lane<'_>, call: &Call) -> Checked {
    let time = |moment| case.trace.time(moment);
    let running_until = time(call.ended().min(call.cancelled));
    let overran = lane.failures.iter().any(|fail| fail.overran(call));
    // A limit that is reached exactly has passed.
    let outlasts = |deadline| {
        running_until > deadline || running_until == deadline && lane.success(call).is_some()
    };
    let is_stopping = |deadline| match call.is_attempt() {
        true => {
            lane.may_have_stopped(case, call.lane_attempt, deadline, None)
                && lane.success(call).is_none()
        }
        false => time(case.aborted) <= deadline,
    };
    let own = own_limit(case, lane, call).map(|limit| time(call.began) + limit);
    let unfrozen = |_: &Duration| call.is_attempt() && !case.policy.freeze_on_failure;
    let within =
        call.step().and_then(|step| step_deadline(lane, step, call.lane_attempt)).filter(unfrozen);
    for deadline in own.into_iter().chain(within) {
        require!(
            !outlasts(deadline) || overran || is_stopping(deadline),
            "a limit fires when it passes",
            "{call} at {deadline:?}"
        );
    }
    let run = case.policy.timeout.map(span).filter(|_| call.is_attempt());
    for deadline in lane_deadline(lane).filter(unfrozen).into_iter().chain(run) {
        let failed = lane
            .failures
            .iter()
            .any(|fail| fail.is_final_at_once() && fail.report.at() <= deadline);
        let excused =
            lane.failures.iter().any(|fail| lane.may_halt(fail) && fail.report.at() <= deadline)
                || case.earliest_stop() < deadline
                || case.interrupted_at() <= deadline
                || case.too_many_at(|lane| lane.report.failure().map(Failure::at)) <= deadline;
        require!(
            !outlasts(deadline) || failed || excused,
            "a lane's or run's limit fires when it passes",
            "{call} at {deadline:?}"
        );
        require!(time(call.began) <= deadline, "no step starts after its lane's limit", "{call}");
    }
    // Whatever stops the lane reaches its steps as soon as the snapshots allow.
    if call.is_attempt() {
        let halts = lane.failures.iter().filter(|fail| {
            (lane.halts(fail) || fail.overran(call))
                && fail.report.by().lane_attempt() == call.lane_attempt
        });
        let stops = halts.map(|fail| fail.report.at());
        let stop =
            stops.fold(case.interrupted_at().min(super::policy::cancels_at(case)), Duration::min);
        require!(
            running_until <= after_snapshots(lane, stop),
            "cancellation follows the snapshot at once",
            "{call}"
        );
    }
    Ok(())
}

/// The first time from `time` on at which the lane's hooks are idle.
pub fn after_snapshots(lane: &Lane<'_>, time: Duration) -> Duration {
    lane.snapshots.iter().fold(time, |time, window| match lane.trace.time(window.open) <= time {
        true => time.max(lane.trace.time(window.close)),
        false => time,
    })
}

fn grace(case: &Case<'_>, lane: &Lane<'_>, call: &Call) -> Checked {
    let Role::Attempt { step } = call.role else { return Ok(()) };
    if call.outcome.is_some() || case.aborted_by(call.dropped) {
        return Ok(());
    }
    require!(call.cancelled <= call.dropped, "a step is cancelled before it is dropped", "{call}");
    let due = case.trace.time(call.cancelled) + span(lane.spec.steps[step].grace);
    let dropped = case.trace.time(call.dropped);
    require!(
        (due..=after_snapshots(lane, due)).contains(&dropped),
        "a cancelled step gets its grace, and no more",
        "{call}"
    );
    Ok(())
}

/// The least and the greatest delay after that attempt.
fn delays(retry: RetrySpec, attempt: u32, outcome: Option<Outcome>) -> (Duration, Duration) {
    let (delay, jitter) = match outcome {
        Some(Outcome::RetryAfter(delay)) => (span(delay), false),
        _ => (
            span(retry.cap.map_or(retry.delay, |cap| cap.min(retry.delay.max(1) << (attempt - 1)))),
            retry.jitter,
        ),
    };
    ((if jitter { delay / 2 } else { delay }).max(span(1)), delay.max(span(1)))
}

fn failed_outcome(lane: &Lane<'_>, call: &Call) -> Option<Outcome> {
    call.outcome
        .filter(|_| lane.failures_of(call).all(|fail| matches!(fail.cause, Cause::Outcome(_))))
}

fn backoff(case: &Case<'_>, lane: &Lane<'_>, call: &Call) -> Checked {
    let (Some(next), Some(step)) = (lane.retry_of(call), call.step()) else { return Ok(()) };
    let (Some(retry), Some(fail)) = (lane.spec.steps[step].retry, lane.failures_of(call).next())
    else {
        return Ok(());
    };
    let (least, _) = delays(retry, call.attempt, failed_outcome(lane, call));
    require!(
        fail.report.at() + least <= case.trace.time(next.began),
        "a retry waits for its backoff",
        "{next}"
    );
    Ok(())
}

fn lane_backoff(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    let Some(retry) = lane.spec.settings.retry_lane else { return Ok(()) };
    for round in 1..lane.report.attempts() {
        let Some(next) = lane.calls.iter().find(|call| call.lane_attempt > round) else { continue };
        let reasons = lane
            .failures
            .iter()
            .filter(|fail| fail.report.by().lane_attempt() == round && fail.counts());
        let earliest = reasons.map(|fail| {
            let outcome = match fail.cause {
                Cause::Outcome(call) => call.outcome,
                // Its last probe, or its last words, may have asked for any delay.
                _ => Some(Outcome::RetryAfter(0)),
            };
            fail.report.at() + delays(retry, round, outcome).0
        });
        let began = case.trace.time(next.began);
        require!(
            earliest.min().is_some_and(|at| at <= began),
            "a lane's retry waits for its backoff",
            "{next}"
        );
    }
    Ok(())
}

/// When the last lane of the plan reached a barrier or dropped out, if no lane is retried.
fn opening(case: &Case<'_>, lane: &Lane<'_>, barrier: usize) -> Duration {
    let members = case.lanes.iter().filter(|other| other.plan == lane.plan);
    let settled = members.map(|other| {
        let failures = other.failures.iter().filter(|fail| other.halts(fail));
        let left = failures.map(|fail| fail.known).chain(other.skipped().map(|skip| skip.returned));
        let held_back = (other.report.status() == Status::NotRun).then(|| other.end());
        held_back.unwrap_or(case.trace.time(left.fold(other.ready(barrier, 1), Moment::min)))
    });
    settled.max().unwrap_or_default()
}

/// A step starts as soon as it is ready, unless a snapshot, a freeze, a lock or a barrier holds it.
fn starts_promptly(case: &Case<'_>, lane: &Lane<'_>, call: &Call) -> Checked {
    let Some(step) = call.step() else { return Ok(()) };
    let (spec, time) = (&lane.spec.steps[step], |moment| case.trace.time(moment));
    let began = time(call.began);
    let mut barriers = lane.ancestors(step);
    barriers.retain(|&it| lane.spec.steps[it].script.is_none());
    let due = match lane.tries(step, call.lane_attempt).rfind(|it| it.began < call.began) {
        Some(before) if before.attempt == call.attempt => time(before.returned),
        Some(before) => {
            let freezes = |it: &Call| it.is_hook() && case.policy.freeze_on_failure;
            let cleans = |it: &Call| lane.lineage(Some(it.id)).any(Call::is_cleanup);
            let undoes = |it: &Call| it.lane == call.lane && (cleans(it) || it.is_hook());
            let undone = case
                .trace
                .calls
                .iter()
                .filter(|it| it.began < call.began && (undoes(it) || freezes(it)));
            let idle =
                undone.map(|it| it.dropped.min(call.began)).fold(before.dropped, Moment::max);
            time(idle)
                + spec.retry.map_or(Duration::ZERO, |it| {
                    delays(it, before.attempt, failed_outcome(lane, before)).1
                })
        }
        None if !barriers.is_empty() && lane.spec.settings.retry_lane.is_some() => return Ok(()),
        None if call.lane_attempt > 1 && lane.ancestors(step).is_empty() => return Ok(()),
        None => {
            let openings = barriers.iter().map(|&barrier| opening(case, lane, barrier));
            openings
                .chain(lane.report.start())
                .fold(time(lane.ready(step, call.lane_attempt)), Duration::max)
        }
    };
    if began <= due {
        return Ok(());
    }
    let queues = call.is_attempt() && (!spec.locks.is_empty() || spec.concurrency.is_some());
    let just_before = |from, to| time(from) < began && began <= time(to);
    let paused = case.lanes.iter().any(|other| {
        (other.index == lane.index
            || queues
            || !barriers.is_empty()
            || case.policy.freeze_on_failure)
            && other.snapshots.iter().any(|window| just_before(window.open, window.close))
    });
    let queued =
        queues && super::locks::holds(case).iter().any(|hold| just_before(hold.from, hold.latest));
    require!(paused || queued, "a step starts as soon as it can", "{call} was due at {due:?}");
    Ok(())
}

/// A monitor's outages, summed from the probes themselves, stay within its budget or fail the lane.
fn monitors(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    let time = |moment| case.trace.time(moment);
    for &item in &lane.items {
        let ItemKind::Monitor(spec) = &item.kind else { continue };
        let name = item.name();
        let probes: Vec<_> = lane.calls.iter().filter(|call| call.name == name).collect();
        let failed = lane.failures.iter().any(|fail| fail.report.name() == name);
        let bad = |pair: &&[&&Call]| {
            super::failures::is_bad_probe(case.trace, pair[0], spec)
                && pair[1].cancelled > pair[1].began
        };
        let outage: Duration = probes
            .windows(2)
            .filter(bad)
            .map(|pair| time(pair[1].began) - time(pair[0].began))
            .sum();
        require!(
            outage <= span(spec.budget) || failed,
            "outages past the budget fail the lane",
            "{item}: {outage:?}"
        );
        for probe in &probes {
            let took = time(probe.ended()) - time(probe.began);
            require!(took <= spec.probe_limit(), "a probe is cut off at its limit", "{probe}");
            let was_silent =
                spec.budget > 0 && took >= span(spec.budget) && probe.outcome != Some(Outcome::Ok);
            require!(
                !was_silent || failed || probe.cancelled <= probe.ended(),
                "a bad probe that takes the whole budget has spent it",
                "{probe}"
            );
        }
        let attempt = lane
            .owner(item.by)
            .filter(|it| it.lane_attempt == lane.report.attempts() && lane.success(it).is_some());
        if attempt.is_some() && lane.report.status().is_success() {
            let steps_end = lane
                .calls
                .iter()
                .filter(|call| call.step().is_some())
                .map(|call| call.ended())
                .max();
            let last = probes.last().filter(|probe| Some(time(probe.began)) >= steps_end.map(time));
            require!(
                last.is_some_and(|probe| probe.outcome == Some(Outcome::Ok)),
                "a monitor takes a last probe, and a good one, when the steps end",
                "{item}"
            );
        }
    }
    Ok(())
}
