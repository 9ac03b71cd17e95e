//! Which time limit is nearest.

use std::fmt;
use std::time::Duration;

use super::jobs::{Job, JobKey, JobKind};
use super::{Lane, Phase};
use crate::limits::DEFAULT_TIMEOUT;
use crate::plan::StepBody;
use crate::report::Nanos;
use crate::shape::StepIndex;
use crate::text::Time;

/// Whose limit it is. At a tie the first wins, since it is the one that rules out a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)] // As for a `Call`.
pub(super) enum LimitKind {
    Run,
    Lane,
    LaneRetries,
    Retries,
    Attempt,
    /// That of an attempt which no other covers.
    Default,
    Hook,
    Cleanup,
}

/// A time limit. Of two, the lesser is the nearer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    /// When it passes. That may keep moving later, so ask again when it comes.
    pub(super) at: Nanos,
    pub(super) kind: LimitKind,
    length: Nanos,
}

impl Limit {
    #[inline(always)]
    pub(super) fn new(kind: LimitKind, start: Nanos, length: Duration) -> Self {
        let length = Nanos::from(length);
        Self { at: start + length, kind, length }
    }

    /// When it began to run, had no time been left out.
    pub(super) fn start(self) -> Nanos {
        Nanos(self.at.0.saturating_sub(self.length.0))
    }

    /// Whether it bounds all of a lane's steps together.
    pub(super) fn is_of_lane(self) -> bool {
        self.kind <= LimitKind::LaneRetries
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.kind {
            LimitKind::Run => "the run's timeout",
            LimitKind::Lane => "the lane's timeout",
            LimitKind::LaneRetries => "the lane's retry limit (within)",
            LimitKind::Retries => "the step's retry limit (within)",
            LimitKind::Attempt => "the step's timeout",
            LimitKind::Default => "the default timeout",
            LimitKind::Hook => "the snapshot timeout",
            LimitKind::Cleanup => "the cleanup timeout",
        };
        write!(f, "{name} of {}", Time(self.length.duration()))
    }
}

/// When a limit passes, if there is one.
pub(super) fn deadline(limit: Option<Limit>) -> Nanos {
    limit.map_or(Nanos::NEVER, |limit| limit.at)
}

/// Gives a job the deadline of its nearest limit.
#[inline(always)]
pub(super) fn set_deadline(lane: &mut Lane, key: JobKey, now: Nanos) {
    let limit = lane.jobs.get(key).and_then(|job| of_job(lane, job, now));
    lane.jobs.set_deadline(key, deadline(limit));
}

/// The same, for the limits on all the lane's steps.
pub(super) fn set_lane_deadline(lane: &mut Lane, now: Nanos) {
    lane.jobs.set_lane_deadline(deadline(of_lane(lane, now)));
}

/// The nearest limit that applies to a live job, if it has passed.
#[inline]
pub(super) fn passed(lane: &Lane, job: &Job, now: Nanos) -> Option<Limit> {
    let own = (now >= job.deadline()).then(|| of_job(lane, job, now)).flatten();
    if now < job.deadline() && !lane.has_limit {
        return None;
    }
    let is_under_lane = job.attempt().is_some() || matches!(job.kind, JobKind::Listing(_));
    let outer = is_under_lane.then(|| of_lane(lane, now)).flatten();
    nearest(own, outer).filter(|limit| limit.at <= now)
}

/// The nearest limit on all the lane's steps, while any may still run.
pub(super) fn of_lane(lane: &Lane, now: Nanos) -> Option<Limit> {
    let has_hosted = lane.setup.as_ref().is_some_and(|setup| setup.has_handed_over());
    if lane.is_halted || has_hosted || !matches!(lane.phase, Phase::Steps | Phase::Backoff) {
        return None;
    }
    // A monitor of the run watches until the lanes have cleaned up, however late that is.
    let run = lane.run().rules().timeout.filter(|_| !lane.shared.row().is_monitor());
    let run = run.map(|length| Limit {
        at: lane.run().deadline(length, now),
        kind: LimitKind::Run,
        length: length.into(),
    });
    let own = lane.settings().lane_timeout;
    let own = own.map(|length| {
        of_running_time(lane, Limit::new(LimitKind::Lane, own_start(lane), length), now)
    });
    nearest(nearest(run, own), of_lane_retries(lane, now))
}

pub(super) fn of_lane_retries(lane: &Lane, now: Nanos) -> Option<Limit> {
    let length = lane.settings().retry.as_ref()?.within?;
    Some(of_running_time(lane, Limit::new(LimitKind::LaneRetries, own_start(lane), length), now))
}

/// The limit on a step's attempts and delays, once its first attempt has started.
#[inline(always)]
pub(super) fn of_step_retries(lane: &Lane, step: StepIndex, now: Nanos) -> Option<Limit> {
    let (length, record) = (lane.def(step).retry()?.within?, lane.steps.record(step));
    let limit = Limit::new(LimitKind::Retries, record.start, length);
    (record.attempts > 0).then(|| of_running_time(lane, limit, now))
}

/// A live job's own nearest limit.
#[inline(always)]
pub(super) fn of_job(lane: &Lane, job: &Job, now: Nanos) -> Option<Limit> {
    let settings = lane.settings();
    let from_start = |kind, length| unpaused(lane, Limit::new(kind, job.started, length), now);
    // For a hook that is the time that the disk or a server held it up, and otherwise that of waits and queues.
    let without_waits = |limit: Limit| {
        let waited = lane.shared.if_any(|state| state.awaited.waited(job.id, now));
        Limit { at: limit.at + waited, ..limit }
    };
    let by_default = || without_waits(from_start(LimitKind::Default, DEFAULT_TIMEOUT));
    match &job.kind {
        JobKind::Attempt(attempt) => {
            let own = match lane
                .def(attempt.step)
                .timeout
                .map(|it| from_start(LimitKind::Attempt, it.duration()))
            {
                // A freeze holds up its child lanes, and so the attempt itself.
                Some(limit) if lane.children.has(attempt.id) => Some(unfrozen(lane, limit, now)),
                Some(limit) => Some(limit),
                None => (!is_set(lane, attempt.step)).then(by_default),
            };
            nearest(own, of_step_retries(lane, attempt.step, now))
        }
        JobKind::Queue(attempt) | JobKind::Backoff(attempt) => {
            of_step_retries(lane, attempt.step, now)
        }
        JobKind::Listing(_) => match settings.step_timeout {
            Some(length) => Some(from_start(LimitKind::Attempt, length)),
            None => (!is_set_for_lane(lane)).then(by_default),
        },
        JobKind::Hook(_) => {
            Some(without_waits(from_start(LimitKind::Hook, settings.snapshot_timeout)))
        }
        JobKind::Cleanup(_) => Some(from_start(LimitKind::Cleanup, settings.cleanup_timeout)),
        _ => None,
    }
}

/// Whether the user has set a limit that covers this step, so that it needs no default. A barrier
/// needs none, since it waits only for other steps.
pub(super) fn is_set(lane: &Lane, step: StepIndex) -> bool {
    let def = lane.def(step);
    def.timeout.is_some()
        || def.retry().is_some_and(|retry| retry.within.is_some())
        || matches!(def.body, StepBody::Barrier)
        || is_set_for_lane(lane)
}

fn is_set_for_lane(lane: &Lane) -> bool {
    lane.has_limit || lane.shared.hosts().any(|host| host.state.is_limited())
}

/// Whether [`of_lane`] can ever give a limit.
pub(super) fn is_on_lane(lane: &Lane) -> bool {
    let settings = lane.settings();
    settings.lane_timeout.is_some()
        || settings.retry.as_ref().is_some_and(|retry| retry.within.is_some())
        || lane.run().rules().timeout.is_some()
}

/// When the lane would have started, had it read no references.
fn own_start(lane: &Lane) -> Nanos {
    lane.started + lane.references.time()
}

fn of_running_time(lane: &Lane, limit: Limit, now: Nanos) -> Limit {
    unfrozen(lane, unpaused(lane, limit, now), now)
}

/// Leaves out the time for which any lane was paused.
#[inline(always)]
fn unpaused(lane: &Lane, limit: Limit, now: Nanos) -> Limit {
    Limit { at: lane.run().without_pauses(limit.start(), limit.at, now), ..limit }
}

/// Leaves out the time for which the run was frozen.
fn unfrozen(lane: &Lane, limit: Limit, now: Nanos) -> Limit {
    match lane.run().rules().freeze_on_failure {
        true => {
            Limit { at: lane.run().control().without_freeze(limit.start(), limit.at, now), ..limit }
        }
        false => limit,
    }
}

#[inline]
fn nearest(one: Option<Limit>, other: Option<Limit>) -> Option<Limit> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}
