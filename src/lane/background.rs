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
                Mail::Drained(scope) => {
                    self.backgrounds.dismiss(&scope);
                    self.resume_cleanup(scope.parent());
                }
            }
        }
    }

    fn spawn(&mut self, spawn: Spawn, first_poll: FirstPoll, task: &mut Context<'_>) {
        let Spawn { from, aside, start } = spawn;
        let by = aside.by.clone();
        if self.core.is_cancelled(&from) || self.signals.aborted() {
            if let Err(panic) = guard::discard(start) {
                match aside.hook {
                    Some(hook) => self.hook_failed(hook, panic, None),
                    None => self.fail_finally(by, panic, task),
                }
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
        let key = self.flights.insert(flight);
        let parent_ended = match scope.is_sheltered() {
            true => self.extras().ended_cleanups.iter().any(|&(id, _)| id == scope.parent()),
            false => {
                self.phase == Phase::Draining
                    || (self.phase, job) == (Phase::LastProbes, Job::Monitor)
            }
        };
        if parent_ended {
            self.ask_to_end(key);
        }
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
        let remote = scope.remote().cloned().unwrap_or_default();
        let status = match &result {
            Ok(()) if remote.was_stopped() => Status::Cancelled,
            Ok(()) => Status::Passed,
            Err(_) => Status::Failed,
        };
        self.core.end_activity(entry, status, now);
        if result.is_ok() {
            remote.passed();
        }
        if let Err(error) = &result {
            remote.failed(error);
            // A hook may be waiting for its own task, and the snapshot for that hook.
            match scope.hook() {
                Some(_) => remote.let_join(),
                None => self.later(Todo::Join(remote)),
            }
        }
        self.retire(key, task);
        if let Err(error) = result {
            self.background_failed(&scope, error, Retries::Lane, task);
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
        if let Some(hook) = scope.hook() {
            let what = format!("its {} failed", self.core.actor(scope));
            return self.hook_failed(hook.clone(), error.context(what), None);
        }
        if scope.is_sheltered() {
            self.spoil_retry(scope.owner());
        }
        let retries = if scope.is_sheltered() { Retries::None } else { retries };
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
            for key in self.flights.keys(|flight| flight.job == Job::Monitor) {
                self.ask_to_end(key);
            }
        }
        true
    }

    /// Has the tasks read what is ready for them, once the monitors have ended.
    #[inline]
    pub(super) fn drain_tasks(&mut self) -> bool {
        if self.backgrounds.is_monitoring() {
            return false;
        }
        self.phase = Phase::Draining;
        if !self.backgrounds.is_busy() {
            return self.end_backgrounds();
        }
        for key in self.flights.keys(|_| true) {
            self.ask_to_end(key);
        }
        true
    }

    /// Asks a monitor for its last probe, or a task to read what is ready for it.
    pub(super) fn ask_to_end(&mut self, key: Key) {
        if let Some(remote) = self.flights.get(key).and_then(|flight| flight.scope.remote()) {
            remote.ask_to_end();
        }
    }

    /// Drops the tasks and moves on to the cleanups, once they have nothing left to read.
    #[inline]
    pub(super) fn end_backgrounds(&mut self) -> bool {
        if self.backgrounds.is_busy() {
            return false;
        }
        self.core.cancel_attempts(self.next_scope);
        self.phase = Phase::Cleanups;
        if self.backgrounds.len() > 0 {
            for key in self.flights.keys(|_| true).into_iter().rev() {
                let Some(flight) = self.flights.get(key) else { continue };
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
