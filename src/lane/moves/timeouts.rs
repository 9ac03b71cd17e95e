//! What the passing of a limit means, and how its message reads.

use super::{cleanups, failing, limits, records, snapshots};
use crate::cx::{Attempt, ChildCall, ScopeId};
use crate::error::{StepError, Wording};
use crate::lane::call::Call;
use crate::lane::decide::Recovery;
use crate::lane::limit::{Limit, LimitKind};
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::job::{Job, JobKey, JobKind, JobRef};
use crate::lane::parts::teardown::Phase;
use crate::lane::state::Lane;
use crate::report::{Failure, Nanos, Origin, Status, StopCause};
use crate::runtime::StopLevel;
use crate::text::Plain;
use crate::watchdog::suspension_since;

/// How many other steps a lane's timeout tells of.
const OTHERS: usize = 3;

/// Reacts to the earliest deadline that has come by `now`, and says whether there was one. At a
/// tie the lane's comes first.
pub(in crate::lane) fn expire_next(lane: &mut Lane, now: Nanos) -> bool {
    let before_lanes = Nanos(lane.steps.deadline().0.saturating_sub(1));
    if let Some(key) = lane.jobs.pop_expired(now.min(before_lanes)) {
        job_expired(lane, key, now);
    } else if now >= lane.steps.deadline() {
        lane_expired(lane, now);
    } else {
        return false;
    }
    true
}

fn job_expired(lane: &mut Lane, key: JobKey, now: Nanos) {
    let Some(job) = lane.jobs.get(key) else { return };
    let drop_it = Todo::DropJob(JobRef(key, job.id()));
    // Its grace is over.
    if !job.is_live() {
        return lane.later(drop_it);
    }
    match (limits::of_job(lane, job, now), job.kind()) {
        (Some(limit), _) if limit.at() <= now => time_out(lane, key, limit, None, now),
        (_, JobKind::Backoff(_) | JobKind::LaneBackoff) => lane.later(drop_it),
        (_, JobKind::JournalFlush) => lane.call(Call::DropJob(key)),
        // The freeze, or a wait for the disk, has moved it.
        (limit, _) => lane.jobs.set_deadline(key, Limit::deadline(limit)),
    }
}

/// Fails the lane if its limit has passed, and says whether it had.
pub(super) fn lane_expired(lane: &mut Lane, now: Nanos) -> bool {
    let limit = limits::of_lane(lane, now);
    let Some(limit) = limit.filter(|limit| limit.at() <= now) else {
        lane.steps.set_deadline(Limit::deadline(limit));
        return false;
    };
    lane.steps.set_deadline(Nanos::NEVER);
    // It is pinned on the attempt that has run longest, or else on a queue, or else on a backoff.
    let rank = |job: &Job| match job.kind() {
        JobKind::Attempt(_) | JobKind::Listing(_) => Some(0),
        JobKind::Queue(_) => Some(1),
        JobKind::Backoff(_) => Some(2),
        _ => None,
    };
    let live = lane.jobs.iter().filter(|(_, job)| job.is_live());
    match live.filter_map(|(key, job)| Some((rank(job)?, job.id(), key))).min() {
        Some((.., key)) => time_out(lane, key, limit, None, now),
        None if lane.teardown.phase() == Phase::Steps && lane.starts_no_more() => return false,
        None => time_out_between_steps(lane, limit, now),
    }
    true
}

/// The lane is undoing an attempt, in its own backoff, or about to start a step.
fn time_out_between_steps(lane: &mut Lane, limit: Limit, now: Nanos) {
    let rare = lane.rare();
    let retried = rare.step_retries.first_step();
    let earlier = match retried {
        Some(step) => rare.step_retries.failure(step).map(|recorded| recorded.failure.clone()),
        None => rare.lane_retry.backing_off_for().cloned(),
    };
    let step = retried.or(lane.steps.next().filter(|_| earlier.is_none()));
    // With no step to blame, the plan's first is where a reader should start.
    let blamed = step.unwrap_or_default();
    let by =
        earlier.as_ref().map_or_else(|| lane.shared.step_actor(blamed, 1), |it| it.by().clone());
    let message = before_start(limit, earlier.as_ref()).then(suspension(lane, limit));
    let error = StepError::timeout(message, None, lane.def(blamed).declared);
    tell_run(lane, limit);
    failing::fail_finally(lane, by, error, now);
    if let Some(step) = step {
        records::finish_step(lane, step, Status::Failed, None, now);
    }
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
    let of_step = job.attempt().map(|attempt| lane.def(attempt.step).declared);
    let Some(declared) = of_step.or_else(|| job.scope()?.declared()) else { return };
    let awaited = lane.shared.if_any(|parts| parts.awaited.by(job.id()));
    let mut message = match job.kind() {
        _ if !awaited.is_empty() => Wording::from(format!("{limit} passed while ")),
        JobKind::Backoff(attempt) => {
            let earlier =
                lane.rare_if_any().and_then(|rare| rare.step_retries.failure(attempt.step));
            before_start(limit, earlier.map(|recorded| &recorded.failure))
        }
        JobKind::Queue(_) => before_start(limit, None),
        _ if !job.has_work() => format!("{limit} passed before it returned").into(),
        _ => format!("{limit} passed").into(),
    };
    for (depth, wait) in awaited.iter().enumerate() {
        message = message.then(if depth == 0 { "" } else { ", inside " }).then(wait.describe(now));
    }
    if limit.kind() == LimitKind::Default {
        message = message
            .then("\nIf it needs longer, set `timeout` on the step or `step_timeout` on the plan.");
    }
    if limit.kind() <= LimitKind::LaneRetries {
        message = message.then(other_steps(lane, job.id(), now));
    }
    let at = awaited.iter().find_map(|awaited| awaited.location()).unwrap_or(declared);
    let error = StepError::timeout(message.then(suspension(lane, limit)), cause, at);
    tell_run(lane, limit);
    let (attempt, is_listing) = (job.attempt(), matches!(job.kind(), JobKind::Listing(_)));
    if let Some(attempt) = attempt.filter(|_| lane.shared.has_called_run()) {
        have_children_witness(lane, attempt, limit, now);
    }
    let recovery = match limit.kind() {
        _ if is_listing => return failing::fail_listing(lane, key, error, now),
        LimitKind::Hook => return snapshots::hook_ended(lane, key, Err(error), now),
        LimitKind::Cleanup => return cleanups::ended(lane, key, Err(error)),
        LimitKind::Attempt | LimitKind::Default => Recovery::Step,
        LimitKind::Retries => Recovery::Lane,
        LimitKind::LaneRetries | LimitKind::Lane | LimitKind::Run => Recovery::None,
    };
    failing::fail_step(lane, key, error, recovery, true, now);
}

/// Has the child lanes that a limit stops take a snapshot, since one of them is the likely cause.
fn have_children_witness(lane: &mut Lane, attempt: Attempt, limit: Limit, now: Nanos) {
    let (id, declared) = (lane.shared.id(), lane.def(attempt.step).declared);
    let message =
        format!("{limit} passed in step '{}' of {id}", Plain(id.outline.step(attempt.step)));
    let by = lane.shared.new_actor(Origin::Run, lane.run().name().clone().into(), 1);
    let cause = lane.run().new_failure(by, StepError::timeout(message.into(), None, declared), now);
    let request = |call: &ChildCall| call.request_snapshots(cause.clone());
    match limit.kind() <= LimitKind::LaneRetries {
        true => lane.rare().children.calls().for_each(request),
        false => {
            lane.children_of(attempt.id).into_iter().flat_map(|it| it.calls()).for_each(request)
        }
    }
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
    let attempts = lane.jobs.iter().filter_map(|(_, job)| match job.kind() {
        JobKind::Attempt(attempt) | JobKind::Queue(attempt) => Some(*attempt),
        _ => None,
    });
    let others = attempts
        .filter(|it| it.id != culprit && lane.steps.record(it.step).status != Status::Failed);
    others.take(OTHERS).fold(Wording::default(), |told, other| {
        let awaited = lane.shared.if_any(|parts| parts.awaited.by(other.id));
        let doing = awaited.first().map_or_else(|| "running too".into(), |it| it.describe(now));
        told.then(format!("\nstep '{}' was ", lane.shared.id().outline.step(other.step)))
            .then(doing)
    })
}

fn suspension(lane: &Lane, limit: Limit) -> Wording {
    suspension_since(lane.run().clock(), limit.start())
}

fn tell_run(lane: &Lane, limit: Limit) {
    if limit.kind() == LimitKind::Run {
        lane.run().stop(StopLevel::Drain, StopCause::Timeout);
    }
}
