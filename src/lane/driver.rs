//! The loop that polls a lane's flights and moves the lane on.

use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::task::coop;

use super::background::FirstPoll;
use super::chain::Exit;
use super::extras::{Extras, Halt, Todo};
use super::flights::{Flight, Flights, Key, Stage};
use super::group::Group;
use super::roster::Roster;
use super::schedule::Schedule;
use super::timer::Timer;
use crate::cx::{Core, RawCx, Scope, ScopeId, Work};
use crate::report::{EventKind, Nanos, StepRecord};
use crate::shape::StepIndex;
use crate::sync::Signals;

/// How many polls and moves a lane makes before it lets other tasks run.
pub(super) const TURNS: u32 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Not yet polled.
    New,
    Steps,
    /// The steps have ended, and the monitors take their last probes.
    LastProbes,
    /// The tasks read what is ready for them.
    Draining,
    Cleanups,
    /// Between two attempts of the lane.
    Rest,
    Done,
}

pub(super) struct Lane {
    pub(super) core: Arc<Core>,
    pub(super) group: Arc<Group>,
    /// Its position among its plan's lanes, by which barriers know it.
    pub(super) member: u32,
    pub(super) phase: Phase,
    pub(super) halt: Halt,
    /// The run's signals, as last acted on.
    pub(super) signals: Signals,
    pub(super) schedule: Schedule,
    pub(super) steps: Vec<StepRecord>,
    pub(super) flights: Flights,
    pub(super) backgrounds: Roster,
    pub(super) next_scope: ScopeId,
    pub(super) started: Nanos,
    /// The nearest limit on all its steps, while any may still run.
    pub(super) deadline: Nanos,
    /// A reading of the clock since which no user code has run, or `NEVER`.
    pub(super) reading: Nanos,
    timer: Timer,
    /// Whether the run has the task's waker.
    pub(super) registered: bool,
    pub(super) span: Option<Box<tracing::Span>>,
    pub(super) extras: Option<Box<Extras>>,
}

impl Lane {
    #[inline]
    pub(super) fn new(core: Arc<Core>, group: Arc<Group>, member: u32, signals: Signals) -> Self {
        Self {
            signals,
            schedule: Schedule::default(),
            core,
            group,
            member,
            phase: Phase::New,
            halt: Halt::No,
            steps: Vec::new(),
            flights: Flights::default(),
            backgrounds: Roster::default(),
            next_scope: 0,
            started: Nanos(0),
            deadline: Nanos::NEVER,
            reading: Nanos::NEVER,
            timer: Timer::UNSET,
            registered: false,
            span: None,
            extras: None,
        }
    }

    pub(super) fn poll(&mut self, task: &mut Context<'_>) -> Poll<()> {
        self.reading = Nanos::NEVER;
        self.flights.task_woken();
        if self.phase == Phase::New {
            self.open();
        } else if self.timer.rang(&self.group.run, self.core.row) {
            self.expire(task);
        }
        let exit = if self.is_plain_chain() { self.follow_chain(task) } else { Exit::Driver };
        match exit {
            Exit::Waiting => {
                self.set_timer(task);
                Poll::Pending
            }
            Exit::OutOfTurns => self.give_way(task),
            Exit::Driver => self.take_turns(task),
        }
    }

    #[inline(never)]
    fn take_turns(&mut self, task: &mut Context<'_>) -> Poll<()> {
        for _ in 0..TURNS {
            if self.core.env.control.signals() != self.signals {
                self.heed_run(task);
            }
            if self.core.has_mail() {
                self.read_mail(FirstPoll::Now, task);
            }
            if let Some(key) = self.flights.pop_due() {
                if !coop::has_budget_remaining() {
                    self.flights.put_back(key);
                    break;
                }
                self.drive(key, task);
            } else if self.core.has_mail() {
                // What the mail started has posted more, which may tell of a failure.
                continue;
            } else if !(self.advance(task) | self.flights.next_sweep()) {
                if self.phase == Phase::Done {
                    return Poll::Ready(());
                }
                if self.registered {
                    self.set_timer(task);
                    return Poll::Pending;
                }
                // Go round once more, for a signal or mail that came before the waker was there.
                self.register(task);
            }
        }
        self.give_way(task)
    }

    /// Lets other tasks run, and comes back after them.
    fn give_way(&mut self, task: &mut Context<'_>) -> Poll<()> {
        self.register(task);
        self.set_timer(task);
        task.waker().wake_by_ref();
        Poll::Pending
    }

    /// Makes one move, and says whether there was one to make.
    #[inline(always)]
    pub(super) fn advance(&mut self, task: &mut Context<'_>) -> bool {
        if self.extras.is_some()
            && let Some(moved) = self.advance_extras(task)
        {
            return moved;
        }
        match self.phase {
            Phase::Steps if self.halt == Halt::No && !self.schedule.is_done() => {
                self.start_next(task)
            }
            Phase::Steps | Phase::Rest => self.end_steps(),
            Phase::LastProbes => self.drain_tasks(),
            Phase::Draining => self.end_backgrounds(),
            Phase::Cleanups => self.clean_up(task),
            Phase::New | Phase::Done => false,
        }
    }

    /// The moves that come before the phase's own. `None` if there are none.
    #[inline(never)]
    fn advance_extras(&mut self, task: &mut Context<'_>) -> Option<bool> {
        self.reading = Nanos::NEVER;
        if self.extras().is_snapshotting() {
            return Some(self.end_snapshot(task));
        }
        if let Some(duty) = self.extras().duty.take() {
            self.group.run.discharge(duty);
            self.leave_barriers();
            return Some(true);
        }
        if self.signals.alarms() > 0 && self.extras().alarm_share.take().is_some() {
            return Some(true);
        }
        if self.extras.as_ref()?.halted < self.halt {
            self.wind_down();
            return Some(true);
        }
        let (frozen, extras) = (self.is_frozen(), self.extras());
        if !frozen && !extras.frozen.is_empty() {
            extras.agenda.extend(extras.frozen.drain(..));
        }
        let todo = extras.agenda.pop_front()?;
        match todo {
            Todo::Dismiss(key, scope) if self.stage(key, scope).is_some() => self.dismiss(key),
            Todo::Retire(key, scope) if self.stage(key, scope).is_some() => self.retire(key, task),
            Todo::Begin(..) if frozen => self.extras().frozen.push(todo),
            Todo::Begin(key, scope)
                if self.stage(key, scope) == Some(Stage::Live) && self.halt == Halt::No =>
            {
                self.begin_queued(key, task);
            }
            Todo::Dismiss(..) | Todo::Retire(..) | Todo::Begin(..) => {}
            Todo::Release(scope) => self.core.unlock_declared(Some(scope)),
            Todo::Unlock(ticket) => self.core.unlock(ticket),
            Todo::Undo(step) => self.undo(step, task),
            Todo::Join(remote) => remote.let_join(),
            Todo::Conclude => self.conclude_steps(),
        }
        Some(true)
    }

    /// Adds a flight with the work that `start` gives, and polls it. `start` is user code.
    #[inline(always)]
    pub(super) fn launch(
        &mut self,
        flight: Flight,
        task: &mut Context<'_>,
        start: impl FnOnce(&Self, &Scope) -> Work,
    ) {
        let key = self.flights.insert(flight);
        if self.give_work(key, task, start) {
            // Even with no budget left: put off, its first line could run after a failure.
            self.drive(key, task);
        }
    }

    /// Gives a flight the work that `start` makes, and says whether it has any to poll.
    #[inline(always)]
    pub(super) fn give_work(
        &mut self,
        key: Key,
        task: &mut Context<'_>,
        start: impl FnOnce(&Self, &Scope) -> Work,
    ) -> bool {
        let Some(flight) = self.flights.peek(key) else { return false };
        match self.in_span(&flight.scope, start) {
            Ok(work) => {
                if let Some(flight) = self.flights.get(key) {
                    flight.work = Some(work);
                }
                true
            }
            Err(panic) => {
                self.failed_to_start(key, panic, task);
                false
            }
        }
    }

    /// Starts the lane's first attempt.
    pub(super) fn open(&mut self) {
        self.span = self.lane_span();
        self.started = self.core.env.clock.now();
        self.steps = vec![StepRecord::NOT_RUN; self.group.plan.steps.len()];
        self.open_attempt(self.started);
    }

    pub(super) fn open_attempt(&mut self, now: Nanos) {
        self.phase = Phase::Steps;
        self.schedule = Schedule::new(&self.group.plan.outline.graph);
        self.deadline = self.lane_limit(now).map_or(Nanos::NEVER, |limit| limit.at);
        self.core.emit(now, || EventKind::LaneStarted { attempt: self.core.lane_attempt() });
        self.remember(now);
    }

    /// Lets the next step start at `now` without reading the clock, unless an observer has run since.
    #[inline]
    pub(super) fn remember(&mut self, now: Nanos) {
        self.reading = if self.core.env.sinks.active { Nanos::NEVER } else { now };
    }

    #[inline]
    pub(super) fn now(&self) -> Nanos {
        if self.reading == Nanos::NEVER { self.core.env.clock.now() } else { self.reading }
    }

    #[inline]
    pub(super) fn new_scope(&mut self, step: StepIndex, attempt: u32) -> Scope {
        self.next_scope += 1;
        Scope { id: self.next_scope - 1, step, attempt, aside: None }
    }

    #[inline]
    pub(super) fn cx(&self, scope: &Scope) -> RawCx {
        RawCx::new(&self.core, scope)
    }

    #[inline]
    pub(super) fn extras(&mut self) -> &mut Extras {
        self.extras.get_or_insert_with(Extras::boxed)
    }

    pub(super) fn later(&mut self, todo: Todo) {
        self.extras().agenda.push_back(todo);
    }

    #[inline]
    pub(super) fn is_frozen(&self) -> bool {
        self.signals.frozen() && !self.signals.aborted()
    }

    /// The stage of the flight at `key`, if that is still the one with this scope.
    fn stage(&mut self, key: Key, scope: ScopeId) -> Option<Stage> {
        self.flights.get(key).filter(|flight| flight.scope.id == scope).map(|flight| flight.stage)
    }

    /// Gives the run the task's waker, unless it has it.
    #[inline]
    pub(super) fn register(&mut self, task: &Context<'_>) {
        if !self.registered {
            self.core.env.control.set_waker(self.core.row, Some(task.waker().clone()));
            self.registered = true;
        }
    }

    #[inline(always)]
    fn set_timer(&mut self, task: &mut Context<'_>) {
        let next = self.deadline.min(self.flights.next_deadline());
        if !self.timer.rings_by(next) {
            self.timer.set(next, &self.group.run, self.core.row, task);
        }
    }
}
