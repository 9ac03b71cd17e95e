//! Stopping what is under way: signal, grace, drop.

use std::task::Context;

use super::driver::{Lane, Phase};
use super::extras::{Halt, JournalWait, Todo};
use super::flights::{Flight, Job, Key, Stage};
use crate::error::{Class, StepError, StepResult};
use crate::guard;
use crate::report::{CleanupStatus, FailureKind, Nanos, Origin, Status, StopCause};
use crate::shape::StepIndex;

impl Lane {
    /// Lets no more steps start. The rest happens in [`wind_down`](Self::wind_down).
    pub(super) fn halt(&mut self, halt: Halt) {
        self.extras();
        self.halt = self.halt.max(halt);
        self.deadline = Nanos::NEVER;
    }

    /// Reacts to a change in the run's signals.
    pub(super) fn heed_run(&mut self, task: &mut Context<'_>) {
        let signals = self.core.env.control.signals();
        let before = std::mem::replace(&mut self.signals, signals);
        if signals.aborted() && !before.aborted() {
            return self.abort(task);
        }
        let under_way = self.halt < Halt::Hard
            && self.has_work()
            && self.next_scope > 0
            && self.phase != Phase::Rest;
        let cancelled = match self.core.is_monitor() {
            true => signals.cancels_monitors() && !before.cancels_monitors(),
            false => signals.cancelled() && !before.cancelled(),
        };
        let alarms = before.alarms()..signals.alarms();
        if under_way && !self.core.is_monitor() {
            for alarm in alarms.clone() {
                let alarm = self.core.env.control.alarm_at(alarm);
                let kind = if cancelled { FailureKind::Cancelled } else { alarm.kind() };
                self.witness(alarm.by().clone(), kind, alarm.message().to_owned(), task);
            }
            if cancelled && alarms.is_empty() && self.group.run.rules.snapshot_on_cancel {
                let by = self.core.new_actor(Origin::Run, self.group.run.name.clone().into(), 1);
                let cause = self.core.env.control.stop_cause().unwrap_or(StopCause::Cancelled);
                self.witness(by, FailureKind::Cancelled, cause.to_string(), task);
            }
        }
        if cancelled && self.phase != Phase::Cleanups {
            self.halt(Halt::Hard);
        }
    }

    /// Whether stopping now would cut a step, a monitor or a task short.
    fn has_work(&self) -> bool {
        let skipped = self.extras.as_ref().is_some_and(|extras| extras.skipped.is_some());
        match self.phase {
            Phase::Steps if !self.schedule.is_done() && !skipped => true,
            Phase::Steps | Phase::LastProbes | Phase::Draining => {
                self.backgrounds.is_busy() || self.core.has_spawn_mail()
            }
            phase => phase == Phase::Rest,
        }
    }

    /// Carries out the lane's `halt`, now that no snapshot is under way.
    pub(super) fn wind_down(&mut self) {
        let (halt, cut_short) = (self.halt, self.signals.cancelled() && self.has_work());
        let extras = self.extras();
        extras.halted = halt;
        extras.cancelled |= cut_short;
        // Nothing starts any more, so the thaw need not be awaited to give up.
        extras.agenda.extend(extras.frozen.drain(..));
        self.leave_barriers();
        if halt == Halt::Hard {
            self.core.cancel_attempts(self.next_scope);
        }
        // All are told before any is dropped: a drop that panics starts a snapshot.
        let stops = |flight: &Flight| {
            flight.job.is_of_steps() || (halt == Halt::Hard && !flight.scope.is_sheltered())
        };
        for key in self.flights.keys(stops) {
            self.dismiss(key);
        }
    }

    /// Stops the barriers from awaiting this lane, if it is certain to start no more steps.
    pub(super) fn leave_barriers(&mut self) {
        // After a skip, a monitor's last probe may yet fail and bring a retry.
        let settled = self.halt == Halt::Hard
            || self.phase == Phase::Cleanups
            || self.group.plan.settings.retry.is_none();
        if self.halt != Halt::No && settled && self.extras().lane_retry.is_none() {
            self.group.leave(self.member);
        }
    }

    /// Signals cancellation to a flight, and has it dropped after its grace. A monitor or task is
    /// left for the steps that are in their grace, which may need it.
    pub(super) fn dismiss(&mut self, key: Key) {
        let Some(flight) = self.flights.get(key).filter(|flight| flight.stage != Stage::Dismissed)
        else {
            return;
        };
        flight.stage = Stage::Dismissed;
        let (job, scope, alive) = (flight.job, flight.scope.clone(), flight.work.is_some());
        self.core.cancel(&scope);
        if job.is_background() {
            return self.backgrounds.dismiss(&scope);
        }
        for key in self.backgrounds.of(scope.id) {
            self.dismiss(key);
        }
        let grace = (job == Job::Attempt && alive)
            .then(|| self.def(scope.step).policy.as_ref().map(|policy| policy.grace));
        match grace.flatten().filter(|grace| !grace.is_zero()) {
            Some(grace) => self.flights.set_deadline(key, self.core.env.clock.now() + grace),
            None => self.later(Todo::Retire(key, scope.id)),
        }
    }

    /// Drops a flight, and puts on the agenda what was waiting for it to be gone.
    pub(super) fn retire(&mut self, key: Key, task: &mut Context<'_>) {
        let Some(Flight { work, scope, job, stage, entry, .. }) = self.flights.remove(key) else {
            return;
        };
        if scope.aside.is_some() {
            self.core.cancel(&scope);
        }
        let mut panics: Vec<_> = guard::discard(work).err().into_iter().collect();
        let now = self.core.env.clock.now();
        let live = stage == Stage::Live && self.halt == Halt::No;
        match job {
            Job::Cleanup if entry.is_some() => self.end_cleanup(entry, CleanupStatus::Abandoned),
            _ => self.core.end_activity(
                entry,
                if live { Status::Passed } else { Status::Cancelled },
                now,
            ),
        }
        if job == Job::Hook {
            // Its tasks go with it, and their panics are the hook's, which fail nothing.
            let theirs = self
                .backgrounds
                .of(scope.id)
                .into_iter()
                .filter_map(|key| self.drop_background(key, now).err());
            panics.extend(theirs.collect::<Vec<_>>());
            panics
                .drain(..)
                .for_each(|panic| self.hook_failed(self.core.actor(&scope), panic, None));
        }
        for panic in panics {
            self.panicked(&scope, panic, task);
        }
        if matches!(job, Job::Attempt | Job::Queue | Job::Cleanup) {
            for key in self.backgrounds.of(scope.id).into_iter().rev() {
                self.dismiss(key);
                let id = self.flights.get(key).map(|flight| flight.scope.id);
                id.into_iter().for_each(|id| self.later(Todo::Retire(key, id)));
            }
        }
        match job {
            Job::Attempt | Job::Queue | Job::Cleanup
                if self.is_undoing(scope.step, scope.owner()) =>
            {
                self.later(Todo::Undo(scope.step))
            }
            Job::Attempt | Job::Queue => {
                self.core.scope_ended(scope.id, || false);
                self.later(Todo::Release(scope.id));
                self.cancel_step(scope.step, now);
            }
            Job::Cleanup => self.core.scope_ended(scope.id, || false),
            Job::Backoff if live => self.schedule.push(scope.step),
            Job::Backoff => self.cancel_step(scope.step, now),
            Job::Rest if live => self.start_afresh(now),
            Job::Rest => {}
            Job::CatchUp => self.extras().journal = JournalWait::Done,
            Job::Flush => self.extras().flushes -= 1,
            Job::Hook => self.extras().snapshot.iter_mut().for_each(|taking| taking.running -= 1),
            Job::Monitor | Job::Task => {
                self.backgrounds.remove(&scope);
                if let Some(remote) = scope.remote().filter(|remote| !remote.has_failed()) {
                    remote.let_join();
                }
                self.core.scope_ended(scope.id, || false);
                self.resume_cleanup(scope.parent());
            }
        }
    }

    fn drop_background(&mut self, key: Key, now: Nanos) -> StepResult {
        let Some(Flight { work, scope, entry, .. }) = self.flights.remove(key) else {
            return Ok(());
        };
        self.backgrounds.remove(&scope);
        scope.remote().into_iter().for_each(|remote| remote.let_join());
        self.core.cancel(&scope);
        self.core.end_activity(entry, Status::Cancelled, now);
        guard::discard(work)
    }

    /// Ends a step as cancelled, unless it has a status or never started.
    pub(super) fn cancel_step(&mut self, step: StepIndex, now: Nanos) {
        if self.steps[step as usize].status == Status::Unknown {
            self.finish_step(step, Status::Cancelled, None, now);
        }
    }

    /// Gives up hooks, grace and cleanups. The lane then advances to its end without waiting.
    pub(super) fn abort(&mut self, task: &mut Context<'_>) {
        let cut_short = self.has_work();
        self.extras().cancelled |= cut_short;
        self.halt(Halt::Hard);
        self.core.cancel_attempts(self.next_scope);
        for key in self.flights.keys(|_| true).into_iter().rev() {
            let Some(flight) = self.flights.get(key) else { continue };
            flight.stage = Stage::Dismissed;
            if flight.job == Job::Hook {
                let (by, error) = (
                    self.core.actor(&flight.scope),
                    StepError::new(StopCause::Aborted.to_string(), Class::default()),
                );
                self.hook_failed(by, error, Some(FailureKind::Cancelled));
            }
            self.retire(key, task);
        }
    }
}
