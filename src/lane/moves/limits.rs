//! Which time limit is nearest.

use std::time::Duration;

use crate::lane::limit::{Limit, LimitKind};
use crate::lane::parts::job::{Job, JobKind};
use crate::lane::state::Lane;
use crate::limits::DEFAULT_TIMEOUT;
use crate::plan::StepBody;
use crate::report::Nanos;
use crate::shape::StepIndex;

/// The nearest limit on all the lane's steps.
#[inline(always)]
pub(super) fn of_lane(lane: &Lane, now: Nanos) -> Option<Limit> {
    // A monitor of the run watches until the lanes have cleaned up, however late that is.
    let run = lane.run().rules().timeout.filter(|_| !lane.shared.row().is_monitor());
    let run = run.map(|length| {
        Limit::new(LimitKind::Run, lane.run().start(), length)
            .postponed_to(lane.run().deadline(length, now))
    });
    let own = lane.settings().lane_timeout;
    let own = own.map(|length| unfrozen(lane, LimitKind::Lane, lane.steps.started(), length, now));
    Limit::nearest(Limit::nearest(run, own), of_lane_retries(lane, now))
}

#[inline]
pub(super) fn of_lane_retries(lane: &Lane, now: Nanos) -> Option<Limit> {
    let length = lane.settings().retry.as_ref()?.within?;
    Some(unfrozen(lane, LimitKind::LaneRetries, lane.steps.started(), length, now))
}

/// The limit on a step's attempts and delays, once its first attempt has started.
pub(super) fn of_step_retries(lane: &Lane, step: StepIndex, now: Nanos) -> Option<Limit> {
    let (length, record) = (lane.def(step).retry()?.within?, lane.steps.record(step));
    (record.attempts > 0).then(|| unfrozen(lane, LimitKind::Retries, record.start, length, now))
}

/// A live job's own nearest limit.
pub(super) fn of_job(lane: &Lane, job: &Job, now: Nanos) -> Option<Limit> {
    let from_start = |kind, length| Limit::new(kind, job.started(), length);
    match job.kind() {
        JobKind::Attempt(attempt) => {
            let own = lane.def(attempt.step).timeout;
            // A freeze holds up its child lanes, and so the attempt itself.
            let has_children = lane.rare_if_any().is_some_and(|rare| rare.children.has(attempt.id));
            let own = own.map(Nanos::duration).map(|length| match has_children {
                true => unfrozen(lane, LimitKind::Attempt, job.started(), length, now),
                false => from_start(LimitKind::Attempt, length),
            });
            let own =
                own.or_else(|| (!is_set(lane, attempt.step)).then(|| by_default(lane, job, now)));
            Limit::nearest(own, of_step_retries(lane, attempt.step, now))
        }
        JobKind::Queue(attempt) | JobKind::Backoff(attempt) => {
            of_step_retries(lane, attempt.step, now)
        }
        JobKind::Hook(_) => {
            let limit = from_start(LimitKind::Hook, lane.settings().snapshot_timeout);
            let pauses = lane.rare_if_any().and_then(|rare| rare.hook_scopes.pauses(job.id()));
            Some(pauses.map_or(limit, |pauses| limit.postponed_to(limit.at() + pauses.total(now))))
        }
        JobKind::Listing(_) => {
            let own =
                lane.settings().step_timeout.map(|length| from_start(LimitKind::Attempt, length));
            own.or_else(|| (!covers_lane(lane)).then(|| by_default(lane, job, now)))
        }
        JobKind::Cleanup(..) => {
            Some(from_start(LimitKind::Cleanup, lane.settings().cleanup_timeout))
        }
        _ => None,
    }
}

/// The nearest limit that applies to a live job, if it has passed.
pub(super) fn passed(lane: &Lane, job: &Job, now: Nanos) -> Option<Limit> {
    let is_lane_late = job.attempt().is_some() && now >= lane.steps.deadline();
    let outer = if is_lane_late { of_lane(lane, now) } else { None };
    Limit::nearest(of_job(lane, job, now), outer).filter(|limit| limit.at() <= now)
}

/// A limit that leaves out the time for which the run was frozen.
fn unfrozen(lane: &Lane, kind: LimitKind, start: Nanos, length: Duration, now: Nanos) -> Limit {
    let (limit, run) = (Limit::new(kind, start, length), lane.run());
    match run.rules().freeze_on_failure {
        true => limit.postponed_to(run.control().without_freeze(start, limit.at(), now)),
        false => limit,
    }
}

/// Whether the user has set a limit that covers this step, so that it needs no default.
pub(super) fn is_set(lane: &Lane, step: StepIndex) -> bool {
    let def = lane.def(step);
    def.timeout.is_some()
        || def.retry().is_some_and(|retry| retry.within.is_some())
        || matches!(def.body, StepBody::Barrier)
        || covers_lane(lane)
}

fn covers_lane(lane: &Lane) -> bool {
    let settings = lane.settings();
    settings.lane_timeout.is_some()
        || settings.retry.as_ref().is_some_and(|retry| retry.within.is_some())
        || lane.run().rules().timeout.is_some()
        || lane.shared.hosts().any(|host| host.state.is_limited())
}

fn by_default(lane: &Lane, job: &Job, now: Nanos) -> Limit {
    let limit = Limit::new(LimitKind::Default, job.started(), DEFAULT_TIMEOUT);
    limit.postponed_to(limit.at() + lane.shared.if_any(|parts| parts.awaited.waited(job.id(), now)))
}

/// When the own or the default timeout passes, for an attempt that starts `now`.
pub(super) fn deadline(lane: &Lane, step: StepIndex, now: Nanos) -> Nanos {
    match lane.def(step).timeout {
        Some(timeout) => now + timeout,
        None if is_set(lane, step) => Nanos::NEVER,
        None => now + DEFAULT_TIMEOUT,
    }
}
