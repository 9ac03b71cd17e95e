//! Polling a flight, and what the end of its work means: in time, too late, or with a panic.

use std::task::{Context, Poll};

use super::driver::Lane;
use super::extras::Todo;
use super::flights::{Job, Key, Stage};
use crate::cx::{Deferred, Output, Scope, Work};
use crate::error::{StepError, StepResult};
use crate::guard;
use crate::report::Nanos;

impl Lane {
    /// Polls a flight, and reacts if it ends.
    #[inline(always)]
    pub(super) fn drive(&mut self, key: Key, task: &mut Context<'_>) {
        self.reading = Nanos::NEVER;
        if let Poll::Ready((result, work)) = self.flights.poll(key, task) {
            self.landed(key, result, work, task);
        }
    }

    /// Drops the work of a flight that has ended, and reacts.
    #[inline(always)]
    pub(super) fn landed(
        &mut self,
        key: Key,
        result: StepResult<Output>,
        work: Option<Work>,
        task: &mut Context<'_>,
    ) {
        match result {
            Ok(output) => self.returned(key, output, work, task),
            Err(error) => self.erred(key, error, work, task),
        }
    }

    #[cold]
    pub(super) fn failed_to_start(&mut self, key: Key, panic: StepError, task: &mut Context<'_>) {
        self.reading = Nanos::NEVER;
        self.landed_otherwise(key, Err(panic), self.core.env.clock.now(), task);
    }

    #[inline(never)]
    fn erred(&mut self, key: Key, error: StepError, work: Option<Work>, task: &mut Context<'_>) {
        match guard::discard(work) {
            Ok(()) => self.landed_otherwise(key, Err(error), self.core.env.clock.now(), task),
            Err(panic) => self.landed_badly(key, Err(error), panic, task),
        }
    }

    #[inline(never)]
    fn returned(&mut self, key: Key, output: Output, work: Option<Work>, task: &mut Context<'_>) {
        if let Err(panic) = guard::discard(work) {
            return self.landed_badly(key, Ok(output), panic, task);
        }
        let now = self.core.env.clock.now();
        let Some(flight) = self.flights.get(key) else { return };
        let in_time = now < flight.deadline.min(self.deadline);
        if in_time && flight.stage == Stage::Live && flight.job == Job::Attempt {
            self.attempt_passed(key, output, now);
        } else {
            self.landed_otherwise(key, Ok(output), now, task);
        }
    }

    #[inline(never)]
    pub(super) fn landed_otherwise(
        &mut self,
        key: Key,
        result: StepResult<Output>,
        now: Nanos,
        task: &mut Context<'_>,
    ) {
        let Some(flight) = self.flights.get(key) else { return };
        let (stage, job) = (flight.stage, flight.job);
        if stage != Stage::Live {
            return self.landed_late(key, result, task);
        }
        // Its limit may have passed during its own poll, which no timer can interrupt.
        if let Some(limit) = self.passed_limit(key, now) {
            let cause = result.map(|output| self.keep_unused(key, output)).err();
            return self.timed_out(key, limit, cause, now, task);
        }
        match job {
            Job::Attempt => self.attempt_ended(key, result, now, task),
            Job::Queue => self.queue_ended(key),
            Job::Hook => self.hook_ended(key, result.map(drop), now, task),
            Job::Cleanup => self.cleanup_ended(key, result.map(drop), now, task),
            Job::Monitor | Job::Task => self.background_ended(key, result.map(drop), now, task),
            Job::Backoff | Job::Rest | Job::CatchUp | Job::Flush => self.retire(key, task),
        }
    }

    /// The work of a flight that had already failed or been dismissed has ended.
    fn landed_late(&mut self, key: Key, result: StepResult<Output>, task: &mut Context<'_>) {
        let Some(flight) = self.flights.get(key) else { return };
        let (scope, stage) = (flight.scope.clone(), flight.stage);
        if stage == Stage::Dismissed {
            self.later(Todo::Retire(key, scope.id));
        }
        match result {
            Ok(output) => self.keep_unused(key, output),
            Err(error) => self.ignore(&scope, error, task),
        }
    }

    /// Notes an error that came too late to count. A panic is a fault whenever it comes.
    pub(super) fn ignore(&mut self, scope: &Scope, error: StepError, task: &mut Context<'_>) {
        let by = self.core.actor(scope);
        let noted = match error.class().panic {
            true => Err(error),
            false => guard::catch(|| {
                self.core.note(by.clone(), &format_args!("ended late, with: {:#}", { error }))
            }),
        };
        if let Err(panic) = noted {
            self.panicked(scope, panic, task);
        }
    }

    /// Fails the lane for good with a panic that no retry may hide, unless a hook answers for it.
    pub(super) fn panicked(&mut self, scope: &Scope, panic: StepError, task: &mut Context<'_>) {
        match scope.hook() {
            Some(hook) => self.hook_failed(hook.clone(), panic, None),
            None => {
                self.spoil_retry(scope.owner());
                self.fail_finally(self.core.actor(scope), panic, task);
            }
        }
    }

    /// The work of a flight ended, and then its drop panicked.
    #[cold]
    pub(super) fn landed_badly(
        &mut self,
        key: Key,
        result: StepResult<Output>,
        panic: StepError,
        task: &mut Context<'_>,
    ) {
        let Some(flight) = self.flights.get(key) else { return };
        let (scope, job) = (flight.scope.clone(), flight.job);
        let (panic, now) = (StepError::fatal(panic), self.core.env.clock.now());
        match result {
            Ok(output) => {
                self.keep_unused(key, output);
                self.landed_otherwise(key, Err(panic), now, task);
            }
            Err(error) if job == Job::Hook => {
                self.hook_failed(self.core.actor(&scope), error, None);
                self.landed_otherwise(key, Err(panic), now, task);
            }
            Err(error) => {
                self.landed_otherwise(key, Err(error), now, task);
                self.ignore(&scope, panic, task);
            }
        }
    }

    /// Keeps an output that no step will read until its attempt is cleaned up, since dropping it
    /// could destroy evidence.
    fn keep_unused(&mut self, key: Key, output: Output) {
        if let (Some(flight), Some(value)) = (self.flights.get(key), output.0) {
            self.core.push(flight.scope.id, Deferred::Kept(value, "an unused output"));
        }
    }
}
