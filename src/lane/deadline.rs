//! Time limits: which is nearest, and what its passing means.

use std::fmt;
use std::panic::Location;
use std::task::Context;
use std::time::Duration;

use super::driver::{Lane, Phase};
use super::extras::Todo;
use super::failing::Retries;
use super::flights::{Flight, Job, Key, Stage};
use crate::error::{Class, StepError};
use crate::report::{Nanos, Status, StopCause};
use crate::shape::StepIndex;
use crate::sync::Level;
use crate::text::Time;

/// How many other steps a lane's timeout tells of.
const OTHERS: usize = 3;

/// Whose limit it is. At a tie the first wins, since it is the one that rules out a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Bound {
    Run,
    Lane,
    LaneRetries,
    Retries,
    Attempt,
    Hook,
    Cleanup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    pub(super) at: Nanos,
    bound: Bound,
    length: Duration,
}

impl Limit {
    fn new(bound: Bound, start: Nanos, length: Duration) -> Self {
        Self { at: start + length, bound, length }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.bound {
            Bound::Run => "the run's timeout",
            Bound::Lane => "the lane's timeout",
            Bound::LaneRetries => "the lane's retry limit (within)",
            Bound::Retries => "the step's retry limit (within)",
            Bound::Attempt => "the step's timeout",
            Bound::Hook => "the snapshot timeout",
            Bound::Cleanup => "the cleanup timeout",
        };
        write!(f, "{name} of {}", Time(self.length))
    }
}

impl Lane {
    /// The nearest limit on all the lane's steps.
    #[inline]
    pub(super) fn lane_limit(&self, now: Nanos) -> Option<Limit> {
        // A monitor of the run watches until the lanes have cleaned up, however late that is.
        let run = self
            .group
            .run
            .rules
            .timeout
            .filter(|_| !self.core.is_monitor())
            .map(|length| Limit::new(Bound::Run, Nanos(0), length));
        let lane = self
            .group
            .plan
            .settings
            .lane_timeout
            .map(|length| self.unfrozen(Bound::Lane, self.started, length, now));
        nearest(nearest(run, lane), self.lane_retry_limit(now))
    }

    #[inline]
    pub(super) fn lane_retry_limit(&self, now: Nanos) -> Option<Limit> {
        let length = self.group.plan.settings.retry.as_ref()?.within?;
        Some(self.unfrozen(Bound::LaneRetries, self.started, length, now))
    }

    /// The limit on a step's attempts and delays, once its first attempt has started.
    pub(super) fn retry_limit(&self, step: StepIndex, now: Nanos) -> Option<Limit> {
        let (length, record) = (self.def(step).retry()?.within?, &self.steps[step as usize]);
        (record.attempts > 0).then(|| self.unfrozen(Bound::Retries, record.start, length, now))
    }

    fn unfrozen(&self, bound: Bound, start: Nanos, length: Duration, now: Nanos) -> Limit {
        let mut limit = Limit::new(bound, start, length);
        if self.group.run.rules.freeze_on_failure {
            limit.at = self.core.env.control.without_freeze(start, limit.at, now);
        }
        limit
    }

    /// A live flight's own nearest limit.
    fn flight_limit(&mut self, key: Key, now: Nanos) -> Option<Limit> {
        let &mut Flight { job, started, ref scope, .. } = self.flights.get(key)?;
        let (step, settings) = (scope.step, &self.group.plan.settings);
        match job {
            Job::Attempt => {
                let own = self
                    .def(step)
                    .timeout
                    .map(|length| Limit::new(Bound::Attempt, started, length.duration()));
                nearest(own, self.retry_limit(step, now))
            }
            Job::Queue | Job::Backoff => self.retry_limit(step, now),
            Job::Hook => Some(Limit::new(Bound::Hook, started, settings.snapshot_timeout)),
            Job::Cleanup => Some(Limit::new(Bound::Cleanup, started, settings.cleanup_timeout)),
            _ => None,
        }
    }

    /// The nearest limit that applies to a live flight, if it has passed.
    pub(super) fn passed_limit(&mut self, key: Key, now: Nanos) -> Option<Limit> {
        let of_step =
            matches!(self.flights.get(key)?.job, Job::Attempt | Job::Queue | Job::Backoff);
        let lane = if of_step && now >= self.deadline { self.lane_limit(now) } else { None };
        nearest(self.flight_limit(key, now), lane).filter(|limit| limit.at <= now)
    }

    /// Reacts to every deadline that has come, in order.
    pub(super) fn expire(&mut self, task: &mut Context<'_>) {
        let now = self.core.env.clock.now();
        while let Some(key) =
            self.flights.pop_expired(now.min(Nanos(self.deadline.0.saturating_sub(1))))
        {
            self.flight_expired(key, now, task);
        }
        if now >= self.deadline {
            self.lane_expired(now, task);
        }
        while let Some(key) = self.flights.pop_expired(now) {
            self.flight_expired(key, now, task);
        }
    }

    fn flight_expired(&mut self, key: Key, now: Nanos, task: &mut Context<'_>) {
        let Some(&mut Flight { stage, job, ref scope, .. }) = self.flights.get(key) else { return };
        let retire = Todo::Retire(key, scope.id);
        if stage != Stage::Live {
            return self.later(retire);
        }
        match (self.flight_limit(key, now), job) {
            (Some(limit), _) if limit.at <= now => self.timed_out(key, limit, None, now, task),
            (_, Job::Backoff | Job::Rest) => self.later(retire),
            (_, Job::Flush) => self.retire(key, task),
            // The freeze has moved it.
            (limit, _) => {
                self.flights.set_deadline(key, limit.map_or(Nanos::NEVER, |limit| limit.at))
            }
        }
    }

    /// Fails the lane if its limit has passed, and says whether it had.
    pub(super) fn lane_expired(&mut self, now: Nanos, task: &mut Context<'_>) -> bool {
        let limit = self.lane_limit(now);
        let Some(limit) = limit.filter(|limit| limit.at <= now) else {
            self.deadline = limit.map_or(Nanos::NEVER, |limit| limit.at);
            return false;
        };
        self.deadline = Nanos::NEVER;
        if self.phase == Phase::Steps && self.schedule.is_done() {
            return false;
        }
        let live = |job| {
            self.flights
                .keys(|flight| flight.job == job && flight.stage == Stage::Live)
                .first()
                .copied()
        };
        if let Some(key) = [Job::Attempt, Job::Queue, Job::Backoff].into_iter().find_map(live) {
            self.timed_out(key, limit, None, now, task);
            return true;
        }
        // No step is under way: the lane is undoing an attempt, resting, or about to start a step.
        let extras = self.extras();
        let retrying = extras.retrying.iter().min_by_key(|(step, _)| **step);
        let (step, earlier) = match retrying {
            Some((&step, retrying)) => (Some(step), Some(retrying.failure.failure.clone())),
            None => (None, extras.resting_after.clone()),
        };
        let step = step.or(self.schedule.peek().filter(|_| earlier.is_none()));
        let by = match &earlier {
            Some(failure) => failure.by().clone(),
            None => self.core.step_actor(step.unwrap_or(0), 1),
        };
        let message = match &earlier {
            Some(failure) => format!("{limit} passed before a retry of: {}", failure.message()),
            None => format!("{limit} passed before the step could start"),
        };
        let error = timeout(message, None, self.def(step.unwrap_or(0)).declared);
        self.note_run_timeout(limit);
        let recorded = self.fail(by, error, Retries::None, now);
        if let Some(step) = step {
            self.step_failed(step, now);
        }
        self.run_hooks(&recorded, task);
        true
    }

    /// Fails a live flight whose limit has passed. `cause` is its own error, if it has just ended.
    pub(super) fn timed_out(
        &mut self,
        key: Key,
        limit: Limit,
        cause: Option<StepError>,
        now: Nanos,
        task: &mut Context<'_>,
    ) {
        let Some(flight) = self.flights.get(key) else { return };
        let (job, scope, ended) = (flight.job, flight.scope.clone(), flight.work.is_none());
        let awaited = self.core.awaited_by(scope.id);
        let doing: Vec<_> = awaited.iter().map(|awaited| awaited.describe(now)).collect();
        let earlier = self.extras.as_ref().and_then(|extras| extras.retrying.get(&scope.step));
        let mut message = match (job, earlier) {
            _ if !doing.is_empty() => format!("{limit} passed while {}", doing.join(", inside ")),
            (Job::Backoff, Some(earlier)) => {
                format!("{limit} passed before a retry of: {}", earlier.failure.failure.message())
            }
            (Job::Queue | Job::Backoff, _) => format!("{limit} passed before the step could start"),
            _ if ended => format!("{limit} passed before it returned"),
            _ => format!("{limit} passed"),
        };
        if limit.bound <= Bound::LaneRetries {
            message += &self.other_steps(key, now);
        }
        let declared = scope
            .aside
            .as_ref()
            .map_or_else(|| self.def(scope.step).declared, |aside| aside.declared);
        let at = awaited.iter().find_map(|awaited| awaited.location()).unwrap_or(declared);
        let error = timeout(message, cause, at);
        self.note_run_timeout(limit);
        match (job, limit.bound) {
            (Job::Hook, _) => self.hook_ended(key, Err(error), now, task),
            (Job::Cleanup, _) => self.cleanup_ended(key, Err(error), now, task),
            (_, Bound::Attempt) => self.attempt_failed(key, error, now, task),
            (_, Bound::Retries) => self.condemn_step(key, error, Retries::Lane, now, task),
            _ => self.condemn_step(key, error, Retries::None, now, task),
        }
    }

    /// What the lane's other steps are doing, since any of them may be the one that hangs.
    fn other_steps(&self, culprit: Key, now: Nanos) -> String {
        let under_way = |(key, flight): &(Key, &Flight)| {
            let is_step = matches!(flight.job, Job::Attempt | Job::Queue);
            *key != culprit
                && is_step
                && self.steps[flight.scope.step as usize].status != Status::Failed
        };
        let describe = |(_, flight): (Key, &Flight)| {
            let doing =
                self.core.awaited_by(flight.scope.id).first().map(|awaited| awaited.describe(now));
            let name = self.core.id.outline.step(flight.scope.step);
            format!("\nstep '{name}' was {}", doing.as_deref().unwrap_or("running too"))
        };
        self.flights.iter().filter(under_way).take(OTHERS).map(describe).collect()
    }

    fn note_run_timeout(&self, limit: Limit) {
        if limit.bound == Bound::Run {
            self.group.run.stop(Level::Drain, StopCause::Timeout);
        }
    }
}

fn timeout(message: String, cause: Option<StepError>, at: &'static Location<'static>) -> StepError {
    StepError::caused(
        message,
        cause,
        Class { line: Some(at.into()), timeout: true, ..Class::default() },
    )
}

#[inline]
fn nearest(one: Option<Limit>, other: Option<Limit>) -> Option<Limit> {
    match (one, other) {
        (Some(one), Some(other)) => Some(one.min(other)),
        _ => one.or(other),
    }
}
