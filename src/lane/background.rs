//! Monitors and tasks, and the rest of what contexts ask of their lane.

use std::sync::Arc;
use std::task::Context;

use super::driver::{Lane, Phase};
use super::extras::{Halt, Todo};
use super::failing::Retries;
use super::flights::{Flight, Job, Key, Stage};
use crate::cx::{Mail, Scope, ScopeId, Spawn};
use crate::error::{StepError, StepResult};
use crate::guard;
use crate::report::{ActivityKind, Nanos, Origin, Status};

impl Lane {
    pub(super) fn read_mail(&mut self, task: &mut Context<'_>) {
        for mail in self.core.take_mail() {
            match mail {
                Mail::Spawn(spawn) => self.spawn(spawn, task),
                Mail::Unlock(ticket) => self.later(Todo::Unlock(ticket)),
                Mail::Breach(scope, error) => self.breached(&scope, error, task),
            }
        }
    }

    fn spawn(&mut self, Spawn { from, aside, start }: Spawn, task: &mut Context<'_>) {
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
            ..Flight::new(job, scope, now)
        };
        if self.phase == Phase::LastProbes {
            ask_for_last_probe(&flight);
        }
        self.backgrounds += 1;
        self.launch(flight, task, |_, cx| start(cx));
    }

    pub(super) fn background_ended(
        &mut self,
        key: Key,
        result: StepResult,
        now: Nanos,
        task: &mut Context<'_>,
    ) {
        // A breach at its last probe is in the mail, and comes first.
        self.read_mail(task);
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
        let key = self.flights.keys(|flight| flight.scope.id == scope.id).pop();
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

    /// The monitors and tasks that an attempt, hook or cleanup started.
    pub(super) fn backgrounds_of(&self, parent: ScopeId) -> Vec<Key> {
        // Most have started none, and a search for each would be quadratic in a wide lane.
        if self.backgrounds == 0 || !self.core.is_parent(parent) {
            return Vec::new();
        }
        self.flights.keys(|flight| flight.job.is_background() && flight.scope.parent() == parent)
    }

    /// Moves on to the last probes, once no step and no undoing is left.
    #[inline]
    pub(super) fn end_steps(&mut self) -> bool {
        if self.flights.len() > self.backgrounds as usize {
            return false;
        }
        (self.phase, self.deadline) = (Phase::LastProbes, Nanos::NEVER);
        if self.backgrounds > 0 && self.halt < Halt::Hard {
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
        if self.backgrounds > 0 && self.is_monitoring() {
            return false;
        }
        self.core.cancel_attempts(self.next_scope);
        self.phase = Phase::Cleanups;
        if self.backgrounds > 0 {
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

    pub(super) fn is_monitoring(&self) -> bool {
        let watches = |flight: &Flight| {
            flight.job == Job::Monitor
                && flight.stage == Stage::Live
                && !flight.scope.is_sheltered()
        };
        self.flights.iter().any(|(_, flight)| watches(flight))
    }
}

fn ask_for_last_probe(flight: &Flight) {
    if let (Job::Monitor, Some(stop)) =
        (flight.job, flight.scope.aside.as_ref().and_then(|aside| aside.stop.as_ref()))
    {
        stop.open();
    }
}
