//! Recording a failure, and deciding whether a retry follows it.

use std::task::Context;
use std::time::Duration;

use super::deadline::Limit;
use super::driver::Lane;
use super::extras::{Halt, Recorded, Retrying, Todo};
use super::flights::{Job, Key, Stage};
use crate::cx::Scope;
use crate::error::{Class, StepError};
use crate::plan::Retry;
use crate::report::{ActivityKind, Actor, Failure, Nanos, Status};
use crate::shape::StepIndex;
use crate::{guard, hash};

/// Which retries may follow a failure, if the plan asks for them.
#[derive(Clone, Debug)]
pub(super) enum Retries {
    /// That of this attempt's step, or else the lane's.
    Step(Scope),
    Lane,
    /// The lane's, after its steps have gone on to their end.
    LaneAfterSteps,
    None,
}

impl Lane {
    /// Fails an attempt in a way that its step's retry may cure.
    pub(super) fn attempt_failed(
        &mut self,
        key: Key,
        error: StepError,
        now: Nanos,
        task: &mut Context<'_>,
    ) {
        let Some(flight) = self.flights.get(key) else { return };
        let retries = Retries::Step(flight.scope.clone());
        self.condemn_step(key, error, retries, now, task);
    }

    /// Fails a step's attempt, queue or backoff, which is left as it is until the snapshot is done.
    pub(super) fn condemn_step(
        &mut self,
        key: Key,
        mut error: StepError,
        retries: Retries,
        now: Nanos,
        task: &mut Context<'_>,
    ) {
        let Some((scope, entry)) = self.condemn(key) else { return };
        let Some(flight) = self.flights.get(key) else { return };
        let (job, started, by) = (flight.job, flight.started, self.core.actor(&scope));
        if !error.class().panic {
            error.class_mut().line.get_or_insert(self.def(scope.step).declared.into());
        }
        let recorded = self.fail(by.clone(), error, retries, now);
        let extras = self.extras();
        if recorded.will_retry() {
            extras.failed_steps.insert(scope.step);
        }
        let retried = job == Job::Attempt
            && extras
                .retrying
                .get(&scope.step)
                .is_some_and(|retrying| retrying.scope.id == scope.id);
        // The step's record cannot tell of an attempt that is not its only one.
        let first_of_several =
            || self.core.begin_activity(ActivityKind::Attempt, by, started, None);
        let entry = if retried && scope.attempt == 1 { first_of_several() } else { entry };
        self.core.end_activity(entry, Status::Failed, now);
        if !retried {
            self.step_failed(scope.step, now);
        }
        self.run_hooks(&recorded, task);
    }

    pub(super) fn step_failed(&mut self, step: StepIndex, now: Nanos) {
        self.extras().retrying.remove(&step);
        self.finish_step(step, Status::Failed, None, now);
    }

    /// Takes a flight's result out of account, and has it dismissed after the snapshot. Gives its
    /// scope and its entry in the report.
    pub(super) fn condemn(&mut self, key: Key) -> Option<(Scope, Option<u32>)> {
        self.flights.set_deadline(key, Nanos::NEVER);
        let flight = self.flights.get(key)?;
        flight.stage = Stage::Condemned;
        let (scope, entry) = (flight.scope.clone(), flight.entry.take());
        self.later(Todo::Dismiss(key, scope.id));
        Some((scope, entry))
    }

    /// Fails the lane for good, and takes a snapshot.
    pub(super) fn fail_finally(&mut self, by: Actor, error: StepError, task: &mut Context<'_>) {
        let recorded = self.fail(by, error, Retries::None, self.core.env.clock.now());
        self.run_hooks(&recorded, task);
    }

    /// Records a failure and settles what follows it. The caller then [runs the hooks](Self::run_hooks).
    pub(super) fn fail(
        &mut self,
        by: Actor,
        error: StepError,
        retries: Retries,
        now: Nanos,
    ) -> Failure {
        let class = error.class().clone();
        let mut failure = self.new_failure(by, error, now);
        let step_delay = match &retries {
            Retries::Step(scope) if self.halt == Halt::No => {
                let (retry, limit) =
                    (self.def(scope.step).retry(), self.retry_limit(scope.step, now));
                self.retry_delay(retry, scope.attempt, limit, &class, &mut failure)
            }
            _ => None,
        };
        let may_retry_lane =
            step_delay.is_none() && !matches!(retries, Retries::None) && !self.extras().failed;
        let lane_delay = may_retry_lane.then(|| {
            let (retry, limit) =
                (self.group.plan.settings.retry.as_ref(), self.lane_retry_limit(now));
            self.retry_delay(retry, self.core.lane_attempt(), limit, &class, &mut failure)
        });
        let lane_delay = lane_delay.flatten();
        let will_retry = step_delay.or(lane_delay).is_some();
        (failure.facts_mut().will_retry, failure.facts_mut().is_final) = (will_retry, !will_retry);

        if !will_retry {
            self.abandon_lane_retry();
        }
        let recorded = self.record(failure);
        let failure = recorded.failure.clone();
        self.extras().flaky |= will_retry;
        let keeps_going = matches!(retries, Retries::LaneAfterSteps);
        if let (Some(delay), Retries::Step(scope)) = (step_delay, retries) {
            let retrying =
                Retrying { scope, delay, failure: recorded, cleared: true, undoing: true };
            self.extras().retrying.insert(retrying.scope.step, retrying);
            return failure;
        }
        match lane_delay {
            Some(delay) => {
                self.extras().lane_retry.get_or_insert((Vec::new(), delay)).0.push(recorded)
            }
            None => self.tell_run(&failure, keeps_going),
        }
        if !keeps_going {
            self.halt(Halt::Hard);
        }
        failure
    }

    pub(super) fn new_failure(&self, by: Actor, error: StepError, now: Nanos) -> Failure {
        let mut failure = self.group.run.new_failure(by, error, now);
        failure.facts_mut().lane = (!self.core.is_monitor()).then(|| self.core.id.clone());
        failure
    }

    /// Adds a failure to the report, with the snapshot that it starts or shares.
    pub(super) fn record(&mut self, mut failure: Failure) -> Recorded {
        #[cfg(feature = "capture")]
        self.core.keep_logs();
        let snapshot = self.snapshot_position();
        failure.facts_mut().snapshot = snapshot;
        let entry = self.core.add(failure.clone());
        if snapshot.is_some() && self.extras().snapshot.is_none() {
            self.open_snapshot(failure.role());
        }
        Recorded { entry, failure }
    }

    /// Makes final a failure whose retry will not come.
    pub(super) fn abandon_retry(&self, recorded: &Recorded) {
        self.core
            .update(recorded.entry, |failure: &mut Failure| failure.facts_mut().is_final = true);
    }

    fn abandon_lane_retry(&mut self) {
        let (failures, _) = self.extras().lane_retry.take().unwrap_or_default();
        failures.iter().for_each(|recorded| self.abandon_retry(recorded));
    }

    fn tell_run(&mut self, failure: &Failure, keeps_going: bool) {
        let first = !std::mem::replace(&mut self.extras().failed, true);
        let duty = match (first, self.core.is_monitor()) {
            (false, _) => return,
            (true, true) => self.group.run.monitor_failed(failure.clone(), !keeps_going),
            (true, false) => self.group.run.lane_failed(),
        };
        self.extras().duty = Some(duty);
    }

    /// The delay before the attempt after `attempt`, if there is to be one.
    fn retry_delay(
        &self,
        retry: Option<&Retry>,
        attempt: u32,
        limit: Option<Limit>,
        class: &Class,
        failure: &mut Failure,
    ) -> Option<Duration> {
        let retry = retry.filter(|retry| {
            attempt < retry.attempts && !class.fatal && !self.signals.cancelled()
        })?;
        let refusal = match guard::catch(|| retry.accepts(failure)) {
            Ok(false) => return None,
            Ok(true) => {
                let (id, tries) =
                    (&self.core.id, format!("{}.{attempt}", self.core.lane_attempt()));
                let hash = hash::stable(
                    self.group.run.seed,
                    &[id.plan(), id.name(), failure.name(), &tries],
                );
                let delay = retry.delay(attempt, class.delay, hash);
                match limit.filter(|limit| failure.facts.at + delay >= limit.at) {
                    Some(limit) => {
                        format!("the next attempt could not start before {limit} passed")
                    }
                    None => return Some(delay),
                }
            }
            Err(panic) => format!("only_if panicked: {panic:?}"),
        };
        let message = format!("{} (not retried: {refusal})", failure.message());
        failure.facts_mut().message = message.into();
        None
    }
}
