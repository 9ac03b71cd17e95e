//! Nothing starts before what it needs, or after its lane has stopped.

use std::time::Duration;

use laneway::{Origin, Status};

use super::Checked;
use super::view::*;

pub fn check(case: &Case<'_>, lane: &Lane<'_>) -> Checked {
    for &call in &lane.calls {
        let rounds = lane.spec.settings.retry_lane.map_or(1, |retry| retry.attempts);
        require!(
            call.lane_attempt <= lane.report.attempts() && lane.report.attempts() <= rounds,
            "a lane has no more attempts than allowed and reported",
            "{call}"
        );
        if let Some(step) = call.step() {
            needs(case, lane, call, step)?;
            not_stopped(case, lane, call)?;
            in_sequence(lane, call, step)?;
            not_cut_short(case, lane, call)?;
        }
    }
    reads(lane)
}

fn needs(case: &Case<'_>, lane: &Lane<'_>, call: &Call, step: usize) -> Checked {
    let ready = lane.ready(step, call.lane_attempt);
    require!(ready < call.began, "a step waits for its dependencies", "{call}");
    let barriers =
        lane.ancestors(step).into_iter().filter(|&it| lane.spec.steps[it].script.is_none());
    for barrier in barriers {
        for other in case.lanes.iter().filter(|other| other.plan == lane.plan) {
            let reached =
                (1..=other.report.attempts()).any(|round| other.ready(barrier, round) < call.began);
            let finals = other.failures.iter().filter(|fail| fail.report.is_final());
            let failed = finals.into_iter().any(|fail| {
                let window = other.snapshots.iter().find(|it| same(it.failure, fail.report));
                fail.report.at() <= case.trace.time(call.began)
                    && window.is_none_or(|it| it.close < call.began)
            });
            let skipped = other.skipped().is_some_and(|skip| skip.returned < call.began);
            let held_back = other.report.status() == Status::NotRun;
            require!(
                reached
                    || failed
                    || skipped
                    || held_back
                    || case.earliest_stop() <= case.trace.time(call.began),
                "a barrier waits for every lane that can reach it",
                "{call} passed s{barrier} ahead of l{}",
                other.index
            );
        }
    }
    Ok(())
}

fn not_stopped(case: &Case<'_>, lane: &Lane<'_>, call: &Call) -> Checked {
    for fail in lane.failures.iter().filter(|fail| fail.known < call.began && lane.halts(fail)) {
        require!(
            (!fail.report.is_final() || super::answers::may_stand(lane, fail))
                && fail.report.by().lane_attempt() < call.lane_attempt,
            "no step starts after its lane's failure",
            "{call} after {fail}"
        );
    }
    let skipped = lane.skipped_in(call.lane_attempt).is_some_and(|skip| skip.returned < call.began);
    require!(!skipped || call.attempt > 1, "no step starts after its lane is skipped", "{call}");
    let stop = case.interrupted_at().min(case.policy.timeout.map_or(Duration::MAX, span));
    require!(
        !case.exact() || case.trace.time(call.began) <= stop,
        "no step starts after the run is stopped",
        "{call}"
    );
    // A step that is cancelled with no failure of its own shows that the lane was stopping.
    let stopped = lane.calls.iter().find(|other| {
        other.is_attempt()
            && other.lane_attempt == call.lane_attempt
            && other.cancelled <= call.began.min(other.ended())
            && lane.failures_of(other).next().is_none()
    });
    require!(stopped.is_none(), "no step starts after its lane is cancelled", "{call}");
    Ok(())
}

fn not_cut_short(case: &Case<'_>, lane: &Lane<'_>, call: &Call) -> Checked {
    require!(
        call.timely_outcome().is_some()
            || lane.failures.iter().any(|fail| fail.overran(call))
            || lane.may_have_stopped(
                case,
                call.lane_attempt,
                case.trace.time(call.cancelled),
                None
            ),
        "only a failure or the run cancels a step at work",
        "{call}"
    );
    Ok(())
}

fn in_sequence(lane: &Lane<'_>, call: &Call, step: usize) -> Checked {
    let spec = &lane.spec.steps[step];
    let before = lane.tries(step, call.lane_attempt).rfind(|it| it.began < call.began);
    let allowed = before.is_some_and(|it| !it.is_attempt() && it.outcome == Some(Outcome::Ok));
    let number = before.map_or(1, |it| it.attempt + u32::from(!allowed));
    require!(call.attempt == number, "attempts are numbered in turn", "{call} should be {number}");
    let has_held = lane
        .tries(step, call.lane_attempt)
        .any(|it| it.began < call.began && !it.is_attempt() && it.outcome == Some(Outcome::Ok));
    require!(
        call.is_attempt() == (spec.when.is_none() || has_held),
        "a condition is asked until it has held, and its step waits for that",
        "{call}"
    );
    if let Some(before) = before.filter(|_| !allowed) {
        require!(lane.may_retry(before), "only a retryable failure is retried", "{call}");
        let owned = |other: &&&Call| {
            other.id == before.id || lane.owner(other.parent).is_some_and(|it| it.id == before.id)
        };
        let alive = lane.calls.iter().filter(owned).find(|other| other.dropped > call.began);
        require!(
            alive.is_none(),
            "a failed attempt is undone before its retry",
            "{} at {call}",
            alive.unwrap()
        );
    }
    let stale =
        lane.calls.iter().find(|it| it.lane_attempt < call.lane_attempt && it.dropped > call.began);
    require!(stale.is_none(), "a lane is undone before its retry", "{} at {call}", stale.unwrap());
    Ok(())
}

fn reads(lane: &Lane<'_>) -> Checked {
    for read in &lane.trace.reads {
        let call = &lane.trace.calls[read.call];
        if call.lane != Some(lane.index) {
            continue;
        }
        let passed = |it: &&Call| {
            it.is_attempt() && it.returned < read.at && lane.success(it) == Some(Outcome::Ok)
        };
        let output = lane.tries(read.step, call.lane_attempt).find(passed).map(|it| it.id);
        let alive = |item: &&Item| matches!(item.kind, ItemKind::Output) && item.dropped > read.at;
        let output =
            lane.items.iter().copied().filter(alive).find(|item| item.by == output).and(output);
        let time = |moment| lane.trace.time(moment);
        let is_overtaken = lane.failures.iter().any(|it| it.report.origin() == Origin::Monitor)
            && output.is_some_and(|it| time(lane.trace.calls[it].returned) == time(read.at));
        let right = match call.role {
            Role::Attempt { step } => {
                read.got == output.filter(|_| lane.ancestors(step).contains(&read.step))
            }
            // A task reads through the context of whoever spawned it.
            Role::Task => read.got.is_none() || read.got == output,
            // A monitor's failure that came first starts the hooks before the step's result is taken.
            Role::Hook { .. } if read.got.is_none() && is_overtaken => true,
            _ => read.got == output,
        };
        require!(
            right,
            "a read gives the right output",
            "{call} read s{} and got {:?}",
            read.step,
            read.got
        );
    }
    Ok(())
}
