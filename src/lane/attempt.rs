//! One attempt of a step, from its conditions and its queue to its result.

use std::sync::Arc;
use std::task::Context;

use super::driver::Lane;
use super::extras::{Extras, Halt, JournalWait, Todo};
use super::flights::{Flight, Job, Key};
use crate::cx::{Output, Scope, ScopeId, Work, work};
use crate::error::{Skip, StepError, StepResult};
use crate::guard;
use crate::plan::{Action, StepDef};
use crate::report::{ActivityKind, EventKind, Nanos, Status};
use crate::shape::StepIndex;
use crate::sync::Claim;
use crate::text::bounded;

impl Lane {
    #[inline]
    pub(super) fn def(&self, step: StepIndex) -> &StepDef {
        &self.group.plan.steps[step as usize]
    }

    /// Starts the step that is first in line, and says whether anything happened.
    #[inline(always)]
    pub(super) fn start_next(&mut self, task: &mut Context<'_>) -> bool {
        let Some(step) = self.schedule.peek() else { return false };
        if self.is_frozen() {
            return false;
        }
        if self.core.env.sinks.active
            && let Some(moved) = self.wait_for_journal(task)
        {
            return moved;
        }
        let now = self.now();
        if now >= self.deadline && self.lane_expired(now, task) {
            return true;
        }
        self.flights.expect(self.schedule.ready());
        self.schedule.pop();
        let scope = self.new_scope(step, self.steps[step as usize].attempts + 1);
        match self.def(step).policy {
            None => self.begin(scope, now, task),
            Some(_) => self.prepare(scope, task),
        }
        true
    }

    /// Asks the step's conditions, and queues for its keys and slot.
    #[inline(never)]
    fn prepare(&mut self, scope: Scope, task: &mut Context<'_>) {
        self.reading = Nanos::NEVER;
        let step = scope.step;
        let retrying = self.extras.as_ref().and_then(|extras| extras.retrying.get(&step));
        let asked = if retrying.is_some_and(|retrying| retrying.cleared) {
            Ok(true)
        } else {
            self.ask_conditions(&scope)
        };
        let cleared = matches!(asked, Ok(true));
        let claims = match asked {
            Ok(true) => self.claims(&scope),
            Ok(false) => Err(StepError::skip_step("its condition was false")),
            Err(error) => Err(error),
        };
        let now = self.now();
        match claims {
            Ok(claims) if claims.is_empty() => self.begin(scope, now, task),
            Ok(claims) => {
                let mut flight = Flight::new(Job::Queue, scope, now);
                flight.deadline =
                    self.retry_limit(step, now).map_or(Nanos::NEVER, |limit| limit.at);
                self.launch(flight, task, |lane, scope| {
                    let cx = lane.cx(scope);
                    work(async move {
                        for claim in claims {
                            cx.acquire_declared(claim).await;
                        }
                        Ok(())
                    })
                });
            }
            Err(error) if error.class().skip.is_some() => self.skip(&scope, error, now),
            Err(error) => {
                let entry = self.record_start(step, scope.attempt, now);
                let key =
                    self.flights.insert(Flight { entry, ..Flight::new(Job::Attempt, scope, now) });
                self.attempt_failed(key, error, now, task);
                if let Some(retrying) = self.extras().retrying.get_mut(&step) {
                    retrying.cleared = cleared;
                }
            }
        }
    }

    fn ask_conditions(&self, scope: &Scope) -> StepResult<bool> {
        for condition in self.def(scope.step).policy.iter().flat_map(|policy| &policy.conditions) {
            if !guard::catch(|| self.scope_span(scope).in_scope(|| condition(self.cx(scope))))?? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The slot, then the keys in sorted order. Every step takes them so, which rules out a cycle.
    fn claims(&self, scope: &Scope) -> StepResult<Vec<Claim>> {
        let declared = self.def(scope.step).policy.iter().flat_map(|policy| &policy.keys);
        let mut keys: Vec<_> = guard::catch(|| {
            declared.map(|(key, access)| (key(self.cx(scope)), *access)).collect()
        })?;
        // Exclusive sorts first, and so wins.
        keys.sort_unstable();
        keys.dedup_by(|later, earlier| later.0 == earlier.0);
        let slot = self.group.slots.get(&scope.step).cloned().map(Claim::slot);
        let keys =
            keys.into_iter().map(|(key, access)| self.core.env.keys.claim(key.into(), access));
        Ok(slot.into_iter().chain(keys).collect())
    }

    /// The flight stays until the attempt begins, so that the lane's timeout can find it.
    pub(super) fn queue_ended(&mut self, key: Key) {
        let Some(flight) = self.flights.get(key) else { return };
        let todo = Todo::Begin(key, flight.scope.id);
        self.later(todo);
    }

    pub(super) fn begin_queued(&mut self, key: Key, task: &mut Context<'_>) {
        let now = self.now();
        if let Some(limit) = self.passed_limit(key, now) {
            self.timed_out(key, limit, None, now, task);
        } else if let Some(flight) = self.flights.remove(key) {
            self.begin(flight.scope, now, task);
        }
    }

    #[inline(always)]
    fn begin(&mut self, scope: Scope, now: Nanos, task: &mut Context<'_>) {
        let step = scope.step;
        let entry = self.record_start(step, scope.attempt, now);
        let def = self.def(step);
        let mut deadline = def.deadline(now);
        if def.policy.is_some()
            && let Some(limit) = self.retry_limit(step, now)
        {
            deadline = deadline.min(limit.at);
        }
        let flight = Flight { deadline, entry, ..Flight::new(Job::Attempt, scope, now) };
        self.launch(flight, task, |lane, scope| match &lane.def(step).action {
            Action::Run(start) => start(&lane.core, scope),
            Action::Barrier => lane.meet(scope),
        });
    }

    /// Records the start of an attempt, and gives its activity if it needs one.
    #[inline(always)]
    fn record_start(&mut self, step: StepIndex, attempt: u32, now: Nanos) -> Option<u32> {
        self.steps[step as usize].begin(attempt, now);
        let core = &*self.core;
        core.emit(now, move || EventKind::StepStarted {
            step: core.id.outline.step(step).clone().into(),
            attempt,
        });
        let by = (attempt > 1).then(|| self.core.step_actor(step, attempt))?;
        self.core.begin_activity(ActivityKind::Attempt, by, now, None)
    }

    #[cold]
    fn meet(&self, scope: &Scope) -> Work {
        let cx = self.cx(scope);
        let (barrier, member) = (self.group.barriers[&cx.scope.step].clone(), self.member);
        work(async move {
            let arrival = barrier.arrive(member);
            if !barrier.is_open() {
                let awaiting =
                    cx.awaiting(ActivityKind::Queue, barrier.clone(), &barrier.describe());
                arrival.opened().await;
                awaiting.end(Status::Passed);
            }
            Ok(())
        })
    }

    pub(super) fn attempt_ended(
        &mut self,
        key: Key,
        result: StepResult<Output>,
        now: Nanos,
        task: &mut Context<'_>,
    ) {
        match result {
            Ok(output) => self.attempt_passed(key, output, now),
            Err(error) if error.class().skip.is_some() => {
                let Some(Flight { scope, entry, .. }) = self.flights.remove(key) else { return };
                self.core.end_activity(entry, Status::Skipped, now);
                self.skip(&scope, error, now);
            }
            Err(error) => self.attempt_failed(key, error, now, task),
        }
    }

    #[inline(always)]
    pub(super) fn attempt_passed(&mut self, key: Key, output: Output, now: Nanos) {
        let Some(&mut Flight { scope: Scope { id, step, .. }, entry, .. }) = self.flights.get(key)
        else {
            return;
        };
        self.flights.clear(key);
        self.core.end_activity(entry, Status::Passed, now);
        self.keep_output(id, step, output);
        self.succeed(id, step, Status::Passed, None, now);
    }

    #[inline(always)]
    pub(super) fn keep_output(&mut self, attempt: ScopeId, step: StepIndex, output: Output) {
        if output.0.is_some() {
            self.core.scope_stored(attempt);
        }
        self.core.set_output(step, output, self.def(step).has_handle);
        self.attempt_over(attempt);
    }

    #[inline(always)]
    fn attempt_over(&self, attempt: ScopeId) {
        self.core.scope_ended(attempt, || {
            self.core.has_mail() || !self.backgrounds.of(attempt).is_empty()
        });
    }

    fn skip(&mut self, scope: &Scope, skip: StepError, now: Nanos) {
        let (whole_lane, cap) =
            (skip.class().skip == Some(Skip::Lane), self.core.env.limits.message_bytes);
        let reason = guard::catch(move || bounded(&format_args!("{skip:#}"), cap));
        let reason: Arc<str> = reason.unwrap_or_else(|panic| panic.to_string()).into();
        self.core.detail(|detail| detail.step_skips.insert(scope.step, reason.clone()));
        if self.def(scope.step).has_handle {
            self.core.set_skipped(scope.step);
        }
        // During the snapshot of a cancellation the lane is halted, but results still count.
        let undecided = |it: &Extras| it.skipped.is_none() && !it.failed && it.lane_retry.is_none();
        if whole_lane && (self.halt == Halt::No || undecided(self.extras())) {
            self.extras().skipped = Some(reason.clone());
            self.halt(Halt::Skip);
        }
        self.attempt_over(scope.id);
        self.succeed(scope.id, scope.step, Status::Skipped, Some(reason), now);
    }

    #[inline(always)]
    fn succeed(
        &mut self,
        attempt: ScopeId,
        step: StepIndex,
        mut status: Status,
        skip_reason: Option<Arc<str>>,
        now: Nanos,
    ) {
        let had_failed = self.extras.as_mut().is_some_and(|extras| extras.recovered(step));
        if had_failed && status == Status::Passed {
            status = Status::Flaky;
        }
        if self.def(step).is_gated() {
            self.later(Todo::Release(attempt));
        }
        self.finish_step(step, status, skip_reason, now);
        self.schedule.finish(step, &self.group.plan.outline.graph);
        self.remember(now);
    }

    #[inline(always)]
    pub(super) fn finish_step(
        &mut self,
        step: StepIndex,
        status: Status,
        skip_reason: Option<Arc<str>>,
        now: Nanos,
    ) {
        self.steps[step as usize].finish(status, now);
        let core = &*self.core;
        core.emit(now, move || EventKind::StepFinished {
            step: core.id.outline.step(step).clone().into(),
            status,
            skip_reason,
        });
    }

    /// Holds the next step back while the journal is behind. `None` if it may start.
    #[inline(never)]
    fn wait_for_journal(&mut self, task: &mut Context<'_>) -> Option<bool> {
        let behind = self.core.env.sinks.journal.as_ref()?.is_behind();
        match self.extras.as_mut().map(|extras| &mut extras.journal) {
            Some(JournalWait::Waiting) => Some(false),
            Some(done @ JournalWait::Done) => {
                *done = JournalWait::No;
                None
            }
            _ if behind => {
                self.extras().journal = JournalWait::Waiting;
                self.await_journal(Job::CatchUp, Nanos::NEVER, task);
                Some(true)
            }
            _ => None,
        }
    }

    pub(super) fn await_journal(&mut self, job: Job, deadline: Nanos, task: &mut Context<'_>) {
        let env = self.core.env.clone();
        let written = work(async move {
            if let Some(journal) = &env.sinks.journal {
                journal.caught_up().await;
            }
            Ok(())
        });
        let flight = Flight {
            work: Some(written),
            deadline,
            ..Flight::new(job, self.new_scope(0, 0), self.now())
        };
        let key = self.flights.insert(flight);
        self.drive(key, task);
    }
}
