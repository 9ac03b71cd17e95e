//! The short way through a chain of plain steps.
//!
//! Most lanes have one step under way and nothing else to do, and the driver's loop would ask at
//! every move about things that they do not have. This loop makes the same moves, with the same
//! checks between them, and leaves the lane to the driver as soon as anything else comes up.

use std::task::{Context, Poll};

use super::driver::{Lane, Phase, TURNS};
use super::flights::{Flight, Job, SOLO};
use crate::cx::{Output, Scope, Work};
use crate::guard;
use crate::plan::Action;
use crate::report::{Nanos, Status};
use crate::shape::StepIndex;

/// Why the short way ended.
pub(super) enum Exit {
    /// The step is waiting, and nothing else has come up.
    Waiting,
    OutOfTurns,
    /// The driver must take over.
    Driver,
}

impl Lane {
    /// Whether the lane is a chain that nobody watches, in which all has gone well so far.
    #[inline(always)]
    pub(super) fn is_plain_chain(&self) -> bool {
        self.phase == Phase::Steps
            && self.extras.is_none()
            && self.span.is_none()
            && self.backgrounds.len() == 0
            && self.schedule.is_chain()
            && !self.flights.has_crowd()
            && !self.signals.frozen()
            && !self.core.env.sinks.active
    }

    /// Only for a [plain chain](Self::is_plain_chain), whose task has just been woken.
    #[inline(always)]
    pub(super) fn follow_chain(&mut self, task: &mut Context<'_>) -> Exit {
        for _ in 0..TURNS {
            if self.has_news() || (self.flights.solo().is_none() && !self.start_plain(task)) {
                return Exit::Driver;
            }
            let Some(flight) = self.flights.take_turn_of(Job::Attempt) else { return Exit::Driver };
            self.reading = Nanos::NEVER;
            let (step, deadline) = (flight.scope.step, flight.deadline);
            match flight.poll(task.waker()) {
                Poll::Ready((Ok(output), work)) if self.def(step).policy.is_none() => {
                    if !self.pass_plain(step, deadline, output, work, task) {
                        return Exit::Driver;
                    }
                }
                Poll::Ready((result, work)) => {
                    self.landed(SOLO, result, work, task);
                    return Exit::Driver;
                }
                Poll::Pending => {
                    self.register(task);
                    return if self.has_news() { Exit::Driver } else { Exit::Waiting };
                }
            }
        }
        Exit::OutOfTurns
    }

    #[inline(always)]
    fn has_news(&self) -> bool {
        self.core.env.control.signals() != self.signals || self.core.has_mail()
    }

    /// Starts the next step if it is plain, and says whether there is now work to poll.
    #[inline(always)]
    fn start_plain(&mut self, task: &mut Context<'_>) -> bool {
        let now = self.now();
        let Some(step) = self.schedule.peek().filter(|_| now < self.deadline) else { return false };
        let def = &self.group.plan.steps[step as usize];
        let (Action::Run(start), None) = (&def.action, &def.policy) else { return false };
        self.schedule.pop();
        self.steps[step as usize].begin(1, now);
        let scope = Scope { id: self.next_scope, step, attempt: 1, aside: None };
        self.next_scope += 1;
        let flight =
            Flight { deadline: def.deadline(now), ..Flight::new(Job::Attempt, scope, now) };
        let flight = self.flights.solo().insert(flight);
        match guard::catch(|| start(&self.core, &flight.scope)) {
            Ok(work) => {
                flight.work = Some(work);
                true
            }
            Err(panic) => {
                self.failed_to_start(SOLO, panic, task);
                false
            }
        }
    }

    /// Reacts to a plain step's `Ok`, and says whether it has passed.
    #[inline(always)]
    fn pass_plain(
        &mut self,
        step: StepIndex,
        deadline: Nanos,
        output: Output,
        work: Option<Work>,
        task: &mut Context<'_>,
    ) -> bool {
        if let Err(panic) = guard::discard(work) {
            self.landed_badly(SOLO, Ok(output), panic, task);
            return false;
        }
        let now = self.core.env.clock.now();
        if now >= deadline.min(self.deadline) {
            self.landed_otherwise(SOLO, Ok(output), now, task);
            return false;
        }
        self.flights.clear(SOLO);
        self.keep_output(self.next_scope - 1, step, output);
        self.steps[step as usize].finish(Status::Passed, now);
        self.schedule.finish(step, &self.group.plan.outline.graph);
        self.reading = now;
        true
    }
}
