//! What the passing of a limit means, and how its message reads.

use super::call::{Call, Todo};
use super::decide::Cause;
use super::jobs::{Expired, Job, JobKey, JobKind, JobRef};
use super::limits::{self, Limit, LimitKind};
use super::{Lane, Phase, cleanup, failure, snapshot, steps};
use crate::cx::ScopeId;
use crate::error::{StepError, Wording};
use crate::report::{Failure, Nanos, Status, StopCause};
use crate::runtime::StopLevel;
use crate::shape::StepIndex;

use crate::watchdog::suspension_since;

/// How many other steps a lane's timeout tells of.
const OTHERS: usize = 3;

/// Reacts to a deadline that has come.
pub(super) fn expired(lane: &mut Lane, whose: Expired, now: Nanos) {
    let Expired::Job(key) = whose else {
        if !check_lane(lane, now) && limits::of_lane(lane, now).is_some_and(|limit| limit.at > now)
        {
            limits::set_lane_deadline(lane, now);
        }
        return;
    };
    let Some(job) = lane.jobs.get(key) else { return };
    let drop_it = Todo::DropJob(JobRef { key, id: job.id });
    match (limits::of_job(lane, job, now), &job.kind) {
        // Its grace is over.
        _ if !job.is_live() => lane.later(drop_it),
        (Some(limit), _) if limit.at <= now => time_out(lane, key, limit, None, now),
        (_, JobKind::Backoff(_) | JobKind::LaneBackoff) => lane.later(drop_it),
        (_, JobKind::JournalFlush | JobKind::Reference(_)) => lane.call(Call::DropJob(key)),
        // Time that does not count has moved it.
        (limit, _) => lane.jobs.set_deadline(key, limits::deadline(limit)),
    }
}

/// Fails the lane if a limit on all its steps has passed, and says whether it did.
pub(super) fn check_lane(lane: &mut Lane, now: Nanos) -> bool {
    let Some(limit) = limits::of_lane(lane, now).filter(|limit| limit.at <= now) else {
        return false;
    };
    // It is pinned on the attempt that has run longest, or else on a queue, or else on a backoff.
    let rank = |job: &Job| match job.kind {
        JobKind::Attempt(_) | JobKind::Listing(_) => Some(0),
        JobKind::Queue(_) => Some(1),
        JobKind::Backoff(_) => Some(2),
        _ => None,
    };
    let live = lane.jobs.iter().filter(|(_, job)| job.is_live());
    match live.filter_map(|(it, job)| Some((rank(job)?, it.id, it.key))).min() {
        Some((.., key)) => time_out(lane, key, limit, None, now),
        None if lane.phase == Phase::Steps && lane.starts_no_more() => return false,
        None => time_out_between_steps(lane, limit, now),
    }
    true
}

/// The lane is undoing an attempt, in its own backoff, or about to start a step.
fn time_out_between_steps(lane: &mut Lane, limit: Limit, now: Nanos) {
    let (step, earlier) = match lane.retries.awaited() {
        Some((step, failure)) => (step, Some(failure)),
        None => (lane.steps.next(), None),
    };
    // With no step in line, it has been held up by one that has failed and is still being stopped.
    let holds_up =
        |&it: &StepIndex| lane.steps.is_stopping(it) || !lane.steps.record(it).status.is_success();
    let blamed = step.or_else(|| (0..lane.shared.id().outline.graph.len()).find(holds_up));
    let blamed = blamed.unwrap_or_default();
    let by = earlier.map_or_else(
        || lane.shared.step_actor(blamed, lane.steps.record(blamed).attempts.max(1)),
        |it| it.by().clone(),
    );
    let message = match (step, earlier) {
        (None, None) => format!("{limit} passed while the step was being stopped").into(),
        _ => before_start(limit, earlier),
    };
    let message = message.then(suspension(lane, limit));
    let error = StepError::timeout(message, None, lane.def(blamed).declared);
    tell_run(lane, limit);
    failure::fail_actor(lane, by, None, error, Cause::Limit(limit.kind));
    step.into_iter().for_each(|step| steps::finish(lane, step, Status::Failed, None, now));
}

/// Fails a live job whose limit has passed. `cause` is its own error, if it has just ended.
pub(super) fn time_out(
    lane: &mut Lane,
    key: JobKey,
    limit: Limit,
    cause: Option<StepError>,
    now: Nanos,
) {
    let Some(job) = lane.jobs.get(key) else { return };
    let has_drop_panicked = cause.as_ref().is_some_and(|error| error.class().is_drop_panic());
    let (attempt, Some(error)) = (job.attempt(), describe(lane, job, limit, cause, now)) else {
        return;
    };
    tell_run(lane, limit);
    attempt.inspect(|&attempt| snapshot::ask_children(lane, attempt, limit, now));
    match limit.kind {
        LimitKind::Hook => failure::hook_ended(lane, key, Err(error), now),
        LimitKind::Cleanup => cleanup::ended(lane, key, Err(error)),
        _ if attempt.is_none() => failure::fail_listing(lane, key, error, now),
        _ if has_drop_panicked => failure::fail_attempt(lane, key, error, Cause::DropPanic, now),
        kind => failure::fail_attempt(lane, key, error, Cause::Limit(kind), now),
    }
}

/// The error for a job whose limit has passed, which says what it was waiting for.
fn describe(
    lane: &Lane,
    job: &Job,
    limit: Limit,
    cause: Option<StepError>,
    now: Nanos,
) -> Option<StepError> {
    let of_step = job.attempt().map(|attempt| lane.def(attempt.step).declared);
    let declared = of_step.or_else(|| job.scope()?.declared())?;
    let awaited = lane.shared.if_any(|state| state.awaited.by(job.id));
    let mut message = match job.kind {
        _ if !awaited.is_empty() => Wording::from(format!("{limit} passed while ")),
        JobKind::Backoff(attempt) => before_start(limit, lane.retries.cause_for(attempt.step)),
        JobKind::Queue(_) => before_start(limit, None),
        _ if job.work.is_none() => format!("{limit} passed before it returned").into(),
        _ => format!("{limit} passed").into(),
    };
    for (depth, wait) in awaited.iter().enumerate() {
        message = message.then(if depth == 0 { "" } else { ", inside " }).then(wait.describe(now));
    }
    #[cfg(feature = "capture")]
    if let Some(spans) = lane.shared.if_any(|state| state.spans.clone()) {
        let spans = Some(spans.describe(job.id, now)).filter(|it| !it.is_empty());
        message = message.then(spans.map(Wording::incidental).unwrap_or_default());
    }
    if limit.kind == LimitKind::Default {
        message = message
            .then("\nIf it needs longer, set `timeout` on the step or `step_timeout` on the plan.");
    } else if limit.is_of_lane() {
        message = message.then(other_steps(lane, job.id, now));
    }
    let at = awaited.iter().find_map(|awaited| awaited.location()).unwrap_or(declared);
    Some(StepError::timeout(message.then(suspension(lane, limit)), cause, at))
}

fn before_start(limit: Limit, earlier: Option<&Failure>) -> Wording {
    match earlier {
        Some(earlier) => {
            Wording::from(format!("{limit} passed before a retry of: ")).then(earlier.wording())
        }
        None => format!("{limit} passed before the step could start").into(),
    }
}

/// What the lane's other steps are doing, since any of them may be the one that hangs.
fn other_steps(lane: &Lane, culprit: ScopeId, now: Nanos) -> Wording {
    let attempts = lane.jobs.iter().filter_map(|(_, job)| job.scope()?.attempt());
    let others = attempts
        .filter(|it| it.id != culprit && lane.steps.record(it.step).status != Status::Failed);
    others.take(OTHERS).fold(Wording::default(), |told, other| {
        let awaited = lane.shared.if_any(|state| state.awaited.by(other.id));
        let doing = awaited.first().map_or_else(|| "running too".into(), |it| it.describe(now));
        told.then(format!("\nstep '{}' was ", lane.shared.id().outline.step(other.step)))
            .then(doing)
    })
}

fn suspension(lane: &Lane, limit: Limit) -> Wording {
    suspension_since(lane.run().clock(), limit.start())
}

fn tell_run(lane: &Lane, limit: Limit) {
    if limit.kind == LimitKind::Run {
        lane.run().stop(StopLevel::Drain, StopCause::Timeout);
    }
}
