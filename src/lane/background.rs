//! Monitors and tasks, and the rest of what contexts ask of their lane.

use std::sync::Arc;
use std::task::Context;

use super::driver::{Lane, Phase};
use super::extras::{Halt, Todo};
use super::failing::Retries;
use super::flights::{Flight, Job, Key, Stage};
use crate::cx::{Mail, Scope, Spawn};
use crate::error::{StepError, StepResult};
use crate::guard;
use crate::report::{ActivityKind, Nanos, Origin, Status};

/// When a monitor or task that comes in the mail is first polled.
#[derive(Clone, Copy)]
pub(super) enum FirstPoll {
    Now,
    /// Before the lane advances. Tasks that each start the next and end would otherwise recurse.
    Soon,
}

impl Lane {
    pub(super) fn read_mail(&mut self, first_poll: FirstPoll, task: &mut Context<'_>) {
        for mail in self.core.take_mail() {
            match mail {
                Mail::Spawn(spawn) => self.spawn(spawn, first_poll, task),
                Mail::Unlock(ticket) => self.later(Todo::Unlock(ticket)),
                Mail::Breach(scope, error) => self.breached(&scope, error, task),
            }
        }
    }

    fn spawn(&mut self, spawn: Spawn, first_poll: FirstPoll, task: &mut Context<'_>) {
        let Spawn { from, aside, start } = spawn;
        let by = aside.by.clone();
        if self.core.is_cancelled(&from) || self.signals.aborted() {
            if let Err(panic) = guard::discard(start) {
                self.fail_finally(by, panic, task);
            }
            return;
        }
        let (job, kind) = match by.origin() {
            Origin::Monitor => (Job::Monitor, ActivityKind::Monitor),
            _ => (Job::Task, ActivityKind::Task),
        };
        let scope =
            Scope { aside: Some(Arc::new(aside)), ..self.new_scope(from.step, from.attempt) };
        let now = self.core.env.clock.now();
        let flight = Flight {
            entry: self.core.begin_activity(kind, by, now, None),
            ..Flight::new(job, scope.clone(), now)
        };
        if self.phase == Phase::LastProbes {
            ask_for_last_probe(&flight);
        }
        let key = self.flights.insert(flight);
        self.backgrounds.add(job, &scope, key);
        if self.give_work(key, task, |lane, scope| start(lane.cx(scope))) {
            match first_poll {
                FirstPoll::Now => self.drive(key, task),
                FirstPoll::Soon => self.flights.make_due(key),
            }
        }
    }

    pub(super) fn background_ended(
        &mut self,
        key: Key,
        result: StepResult,
        now: Nanos,
        task: &mut Context<'_>,
    ) {
        // A breach at its last probe is in the mail, and comes first.
        self.read_mail(FirstPoll::Soon, task);
        let Some(flight) = self.flights.get(key) else { return };
        let (entry, scope) = (flight.entry.take(), flight.scope.clone());
        self.core.end_activity(
            entry,
            if result.is_ok() { Status::Passed } else { Status::Failed },
            now,
        );
        self.retire(key, task);
        if let Err(error) = result {
            let retries = if scope.is_sheltered() { Retries::None } else { Retries::Lane };
            self.background_failed(&scope, error, retries, task);
        }
    }

    /// A monitor with `keep_going` failed.
    fn breached(&mut self, scope: &Scope, error: StepError, task: &mut Context<'_>) {
        let key = self.backgrounds.key_of(scope);
        if let Some(flight) = key.and_then(|key| self.flights.get(key)) {
            if flight.stage != Stage::Live {
                return self.ignore(scope, error, task);
            }
            self.core.end_activity(flight.entry.take(), Status::Failed, self.core.env.clock.now());
        }
        self.background_failed(scope, error, Retries::LaneAfterSteps, task);
    }

    fn background_failed(
        &mut self,
        scope: &Scope,
        mut error: StepError,
        retries: Retries,
        task: &mut Context<'_>,
    ) {
        if let Some(aside) = &scope.aside
            && !error.class().panic
        {
            error.class_mut().line.get_or_insert(aside.declared.into());
        }
        let failure = self.fail(self.core.actor(scope), error, retries, self.core.env.clock.now());
        self.run_hooks(&failure, task);
    }

    /// Moves on to the last probes, once no step and no undoing is left.
    #[inline]
    pub(super) fn end_steps(&mut self) -> bool {
        if self.flights.len() > self.backgrounds.len() {
            return false;
        }
        (self.phase, self.deadline) = (Phase::LastProbes, Nanos::NEVER);
        if self.backgrounds.len() > 0 && self.halt < Halt::Hard {
            // Each gets one more poll, for whatever the last step did to it.
            for key in self.flights.keys(|_| true) {
                self.flights.get(key).into_iter().for_each(|flight| ask_for_last_probe(flight));
                self.flights.make_due(key);
            }
        }
        true
    }

    /// Drops the tasks and moves on to the cleanups, once the monitors have ended.
    #[inline]
    pub(super) fn end_backgrounds(&mut self) -> bool {
        if self.backgrounds.is_monitoring() {
            return false;
        }
        self.core.cancel_attempts(self.next_scope);
        self.phase = Phase::Cleanups;
        if self.backgrounds.len() > 0 {
            let (now, natural) = (self.core.env.clock.now(), self.halt < Halt::Hard);
            for key in self.flights.keys(|_| true).into_iter().rev() {
                let Some(flight) = self.flights.get(key) else { continue };
                if natural && flight.stage == Stage::Live {
                    self.core.end_activity(flight.entry.take(), Status::Passed, now);
                }
                flight.stage = Stage::Dismissed;
                let todo = Todo::Retire(key, flight.scope.id);
                self.later(todo);
            }
        }
        if self.extras.is_some() {
            self.settle_steps();
        }
        true
    }
}

fn ask_for_last_probe(flight: &Flight) {
    if let (Job::Monitor, Some(stop)) =
        (flight.job, flight.scope.aside.as_ref().and_then(|aside| aside.stop.as_ref()))
    {
        stop.open();
    }
}
