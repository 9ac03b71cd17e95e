//! Running cleanups, before a retry and at the lane's end, and starting the retry.

use std::sync::Arc;
use std::task::Context;

use super::background::FirstPoll;
use super::driver::{Lane, Phase};
use super::extras::{Halt, JournalWait, Todo};
use super::failing::Retries;
use super::flights::{Flight, Job, Key};
use crate::cx::{Aside, Cleanup, Deferred, Scope, ScopeId};
use crate::error::{StepError, StepResult};
use crate::guard;
use crate::report::{
    Activity, ActivityKind, CleanupReport, CleanupStatus, Nanos, Origin, Status, StepRecord,
    lone_attempts,
};
use crate::shape::StepIndex;

impl Lane {
    /// Whether `step` is due a retry and its failed attempt, `owner`, is still being undone.
    pub(super) fn is_undoing(&mut self, step: StepIndex, owner: ScopeId) -> bool {
        self.extras()
            .retrying
            .get(&step)
            .is_some_and(|retrying| retrying.undoing && retrying.scope.id == owner)
    }

    /// Takes the next move in undoing a failed attempt, and after the last starts the backoff.
    pub(super) fn undo(&mut self, step: StepIndex, task: &mut Context<'_>) {
        let Some(retrying) = self.extras().retrying.get(&step) else { return };
        let (scope, delay, now) =
            (retrying.scope.clone(), retrying.delay, self.core.env.clock.now());
        if self.halt != Halt::No {
            // What is left of it is cleaned up with the rest of the lane.
            self.core.scope_ended(scope.id, || false);
            self.core.unlock_declared(Some(scope.id));
            return self.cancel_step(step, now);
        }
        if self.lapse(Some(scope.id), task) {
            return self.later(Todo::Undo(step));
        }
        if self.is_frozen() && self.core.has_deferred(Some(scope.id)) {
            return self.extras().frozen.push(Todo::Undo(step));
        }
        match self.core.pop(Some(scope.id)) {
            Some(Deferred::Cleanup(cleanup)) => self.start_cleanup(cleanup, Some(&scope), task),
            Some(Deferred::Kept(value, name)) => {
                if let Err(panic) = guard::discard(value) {
                    self.spoil_retry(scope.id);
                    self.drop_panicked(name.to_owned(), panic, task);
                }
                self.later(Todo::Undo(step));
            }
            None => {
                self.core.unlock_declared(Some(scope.id));
                self.extras().retrying.entry(step).and_modify(|retrying| retrying.undoing = false);
                let entry = self.core.begin_activity(
                    ActivityKind::Backoff,
                    self.core.actor(&scope),
                    now,
                    None,
                );
                let deadline = self
                    .retry_limit(step, now)
                    .map_or(now + delay, |limit| limit.at.min(now + delay));
                let scope = self.new_scope(step, scope.attempt);
                self.flights.insert(Flight {
                    deadline,
                    entry,
                    ..Flight::new(Job::Backoff, scope, now)
                });
            }
        }
    }

    /// The undoing of the attempt `owner` went wrong, so the failure that it was to be retried for
    /// is final. Call this before recording what went wrong, which then comes second.
    pub(super) fn spoil_retry(&mut self, owner: ScopeId) {
        if self.halt != Halt::No {
            return;
        }
        let mut retrying = self.extras().retrying.values();
        let Some(retrying) = retrying.find(|retrying| retrying.scope.id == owner) else {
            return;
        };
        let (step, recorded) = (retrying.scope.step, retrying.failure.clone());
        self.abandon_retry(&recorded);
        self.step_failed(step, self.core.env.clock.now());
    }

    /// Wraps up the steps of a lane that had more to it than passing.
    pub(super) fn settle_steps(&mut self) {
        if self.halt != Halt::No && self.steps.iter().any(|step| step.status == Status::Unknown) {
            let now = self.core.env.clock.now();
            (0..self.steps.len() as StepIndex).for_each(|step| self.cancel_step(step, now));
        }
        self.extras().retrying.clear();
        self.later(Todo::Conclude);
    }

    /// Releases the steps' locks, and decides on `keep_on_failure`, before the first cleanup.
    pub(super) fn conclude_steps(&mut self) {
        self.core.unlock_declared(None);
        self.leave_barriers();
        let keep = self.group.run.rules.keep_on_failure;
        let extras = self.extras();
        extras.withholding = keep && extras.failed;
    }

    /// Takes the next move in the lane's last cleanups, and says whether there was one.
    #[inline]
    pub(super) fn clean_up(&mut self, task: &mut Context<'_>) -> bool {
        if self.flights.len() > 0 {
            return false;
        }
        if self.core.has_state() {
            self.reading = Nanos::NEVER;
            if self.is_frozen() && self.core.has_deferred(None) {
                return false;
            }
            if self.unwind_one(task) {
                return true;
            }
        }
        self.core.forget_units();
        self.phase = Phase::Done;
        if self.extras.is_some() {
            self.rest();
        }
        self.phase != Phase::Done
    }

    /// Runs or drops the next thing that the lane holds: the stack, then the outputs, then the hooks.
    fn unwind_one(&mut self, task: &mut Context<'_>) -> bool {
        if self.extras.as_ref().is_some_and(|extras| extras.withholding) {
            while let Some(deferred) = self.core.pop(None) {
                if let Deferred::Cleanup(cleanup) = &deferred {
                    self.end_cleanup(cleanup.entry, CleanupStatus::Withheld);
                }
                std::mem::forget(deferred);
            }
            self.core.take_outputs().into_iter().for_each(std::mem::forget);
            self.core.lapse(None).into_iter().for_each(std::mem::forget);
            return false;
        }
        if let Some(extras) = &mut self.extras {
            let owner = self.core.newest_owner();
            extras.tidying =
                owner.is_some_and(|owner| extras.hook_scopes.binary_search(&owner).is_ok());
        }
        let (what, dropped) = match self.core.pop(None) {
            Some(Deferred::Cleanup(cleanup)) if self.signals.aborted() => {
                self.end_cleanup(cleanup.entry, CleanupStatus::Abandoned);
                (cleanup.by.to_string(), guard::discard(cleanup))
            }
            Some(Deferred::Cleanup(cleanup)) => {
                self.start_cleanup(cleanup, None, task);
                return true;
            }
            Some(Deferred::Kept(value, name)) => (name.to_owned(), guard::discard(value)),
            None => return self.drop_outputs(task) || self.lapse(None, task),
        };
        if let Err(panic) = dropped {
            self.drop_panicked(what, panic, task);
        }
        true
    }

    fn drop_outputs(&mut self, task: &mut Context<'_>) -> bool {
        let outputs = self.core.take_outputs();
        let any = !outputs.is_empty();
        // In a lane that was stopped, the reader may just not have had its turn.
        for &(step, ..) in outputs.iter().filter(|(.., is_read)| !is_read && self.halt == Halt::No)
        {
            if let Some(problem) = (self.def(step).unread_warning)() {
                let (name, plan) = (self.core.id.outline.step(step), self.core.id.plan());
                self.core.env.warn(
                    &format!("step '{name}' of '{plan}'"),
                    problem,
                    self.def(step).declared,
                );
            }
        }
        let panics: Vec<_> = outputs
            .into_iter()
            .filter_map(|(step, output, _)| Some((step, guard::discard(output).err()?)))
            .collect();
        for (step, panic) in panics {
            self.drop_panicked(
                format!("the output of '{}'", self.core.id.outline.step(step)),
                panic,
                task,
            );
        }
        any
    }

    pub(super) fn drop_panicked(&mut self, what: String, panic: StepError, task: &mut Context<'_>) {
        self.fail_finally(
            self.core.new_actor(Origin::Cleanup, format!("drop of {what}").into(), 1),
            panic,
            task,
        );
    }

    /// `undoing` is the failed attempt, if this runs before its retry.
    fn start_cleanup(&mut self, cleanup: Cleanup, undoing: Option<&Scope>, task: &mut Context<'_>) {
        let Cleanup { by, entry, declared, run } = cleanup;
        let now = self.core.env.clock.now();
        self.core.update(entry, |report: &mut CleanupReport| {
            (report.status, report.start) = (CleanupStatus::Running, Some(now))
        });
        let mut scope = self.new_scope(undoing.map_or(0, |attempt| attempt.step), by.attempt());
        let owner = undoing.map_or(scope.id, |attempt| attempt.id);
        if let Some(extras) = self.extras.as_mut().filter(|extras| extras.tidying) {
            extras.hook_scopes.push(scope.id);
        }
        scope.aside = Some(Arc::new(Aside { owner, ..Aside::sheltered(by, declared, scope.id) }));
        let deadline = now + self.group.plan.settings.cleanup_timeout;
        self.launch(
            Flight { deadline, entry, ..Flight::new(Job::Cleanup, scope, now) },
            task,
            |lane, scope| run(lane.cx(scope)),
        );
    }

    pub(super) fn cleanup_ended(
        &mut self,
        key: Key,
        result: StepResult,
        now: Nanos,
        task: &mut Context<'_>,
    ) {
        let Err(error) = result else {
            // It stays until its monitors and tasks have had their last look.
            self.flights.set_deadline(key, Nanos::NEVER);
            let Some(flight) = self.flights.get(key) else { return };
            let (id, entry) = (flight.scope.id, flight.entry.take());
            self.end_cleanup(entry, CleanupStatus::Passed);
            self.read_mail(FirstPoll::Soon, task);
            self.extras().ended_cleanups.push((id, key));
            for key in self.backgrounds.of(id) {
                self.ask_to_end(key);
            }
            return self.resume_cleanup(id);
        };
        let Some((scope, entry)) = self.condemn(key) else { return };
        self.end_cleanup(entry, CleanupStatus::Failed);
        self.spoil_retry(scope.owner());
        let failure = self.fail(self.core.actor(&scope), error, Retries::None, now);
        self.run_hooks(&failure, task);
    }

    /// Lets a cleanup that has passed go, if none of its monitors and tasks is still busy.
    pub(super) fn resume_cleanup(&mut self, id: ScopeId) {
        if !self.backgrounds.has_busy_of(id)
            && let Some(extras) = &mut self.extras
            && let Some(at) = extras.ended_cleanups.iter().position(|&(ended, _)| ended == id)
        {
            let (_, key) = extras.ended_cleanups.swap_remove(at);
            self.later(Todo::Dismiss(key, id));
        }
    }

    pub(super) fn end_cleanup(&mut self, entry: Option<u32>, status: CleanupStatus) {
        let now = self.core.env.clock.now();
        self.extras().cancelled |= status == CleanupStatus::Abandoned;
        self.core.update(entry, |report: &mut CleanupReport| {
            (report.status, report.end) = (status, report.start.map(|_| now))
        });
    }

    /// Starts the delay before the lane's retry, if one is due.
    fn rest(&mut self) {
        let Some((failures, delay)) = self.extras().lane_retry.take() else { return };
        if self.signals.cancelled() {
            self.extras().cancelled = true;
            return;
        }
        let (now, failure) = (self.core.env.clock.now(), failures[0].failure.clone());
        let entry =
            self.core.begin_activity(ActivityKind::Backoff, failure.by().clone(), now, None);
        let extras = self.extras();
        (extras.halted, extras.skipped, extras.journal) = (Halt::No, None, JournalWait::No);
        extras.resting_after = Some(failure);
        (self.phase, self.halt) = (Phase::Rest, Halt::No);
        self.deadline = self.lane_limit(now).map_or(Nanos::NEVER, |limit| limit.at);
        let scope = self.new_scope(0, 0);
        self.flights.insert(Flight {
            deadline: now + delay,
            entry,
            ..Flight::new(Job::Rest, scope, now)
        });
    }

    /// Starts the lane's next attempt.
    pub(super) fn start_afresh(&mut self, now: Nanos) {
        // The step records are about to be reused, so what only they tell moves to the timeline.
        let (id, attempt) = (&self.core.id, self.core.lane_attempt());
        let attempts: Option<Vec<Activity>> = self.core.detail(|detail| {
            detail.step_skips.clear();
            lone_attempts(id, attempt, &self.steps, &detail.activities)
        });
        for activity in attempts.into_iter().flatten() {
            self.core.add_capped(&activity.by.clone(), activity);
        }
        self.steps.fill(StepRecord::NOT_RUN);
        self.extras().resting_after = None;
        self.core.next_lane_attempt();
        self.open_attempt(now);
    }
}
