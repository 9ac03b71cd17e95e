//! The lane's one loop, which calls, polls and drops the user's code.
//!
//! It does each of those under a guard, and hands what comes of it to the file that it concerns.

use std::future::poll_fn;

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::task::{coop, unconstrained};
use tokio::time::{Sleep, sleep_until};
use tracing::{Instrument, Span, error_span};

use super::advance::advance;
use super::attempt::{self, Preparation};
use super::blocking::{self, polled, warn_of_blocking};
use super::call::{Call, DueHook, Fault, FirstPoll};
use super::decide::{Cause, intend};
use super::jobs::{Job, JobKey};
use super::{Lane, Phase, failure, react, resume, retry, snapshot, stop, timeout};
use crate::cx::{Attempt, Output, RawCx, Scope, Work};
use crate::error::{StepError, StepResult};
use crate::guard;

use crate::plan::{Retry, StepBody};
use crate::report::{Failure, Nanos, Origin};
use crate::runtime::StopLevel;
use crate::watchdog::{Allowance, NamedLane, Polled, ThreadSlot, overdue};

/// How many polls and advances a lane makes before it lets other tasks run.
const TURNS: u32 = 128;

pub(super) struct Driver {
    pub(super) lane: Lane,
    /// Set for the lane's next deadline, or earlier. With no `Sleep`, it is the one that its row shares.
    timer: Option<(Nanos, Option<Pin<Box<Sleep>>>)>,
    /// `None` if no subscriber wants it.
    span: Option<Box<Span>>,
    name: NamedLane,
    /// Whether jobs have been polled since the lane last tried to advance.
    owes_advance: bool,
}

impl Driver {
    #[inline(always)]
    pub(super) fn new(lane: Lane, task: &Waker) -> Box<Self> {
        let id = lane.shared.id();
        // Spans are at the `ERROR` level so that a line of any level carries its lane and step.
        let span = |run| error_span!(target: "laneway", parent: run, "lane", plan = id.plan(), lane = id.name());
        let span = guard::catch(|| lane.plan.run_span().map(span)).ok().flatten();
        let name = NamedLane::new(lane.shared.run(), id, task);
        let span = span.filter(|it| !it.is_disabled()).map(Box::new);
        Box::new(Self { lane, timer: None, span, name, owes_advance: false })
    }

    /// Polls the lane in sight of the watchdog. User code is guarded where it is called, so an error
    /// is a panic of tokio or of a subscriber.
    pub(super) fn poll(&mut self, task: &mut Context<'_>) -> StepResult<Poll<()>> {
        let thread = ThreadSlot::enter_lane(self.name.key());
        let polled = guard::catch(|| self.take_turns(task));
        self.lane.just_ended = None;
        warn_of_blocking(&self.lane, thread);
        thread.leave_lane();
        overdue::note_work(|| self.lane.phase == Phase::Done || blocking::has_own_work(&self.lane));
        polled
    }

    fn take_turns(&mut self, task: &mut Context<'_>) -> Poll<()> {
        let has_fired = |(_, own): &mut (_, Option<Pin<Box<Sleep>>>)| match own {
            Some(sleep) => sleep.is_elapsed(),
            None => self.lane.shared.row().has_shared_timer_fired(),
        };
        if self.timer.take_if(has_fired).is_some() {
            let now = self.lane.now();
            while let Some(whose) = self.lane.jobs.pop_expired(now) {
                timeout::expired(&mut self.lane, whose, now);
                self.make_calls();
            }
        }
        // Jobs that are due from the last poll go first, and then the lane advances. So a job that
        // spends tokio's budget starves neither the other jobs nor the lane.
        let mut has_looked = !self.lane.jobs.has_due() && !self.owes_advance;
        if has_looked {
            self.lane.jobs.make_woken_due();
        }
        for _ in 0..TURNS {
            let signals = self.lane.run().control().signals();
            if signals != self.lane.signals {
                stop::signals_changed(&mut self.lane, signals);
                self.make_calls();
            }
            if self.lane.shared.has_mail() {
                self.read_mail(FirstPoll::Now);
            }
            if self.lane.jobs.has_due() {
                if !coop::has_budget_remaining() {
                    break;
                }
                self.owes_advance = true;
                self.lane.jobs.pop_due().into_iter().for_each(|key| self.poll_job(key));
            } else if self.lane.shared.has_mail() {
                // What the last mail started has posted more, which may tell of a failure.
                continue;
            } else {
                self.owes_advance = false;
                let has_advanced = advance(&mut self.lane);
                if !std::mem::replace(&mut has_looked, true) && !self.lane.jobs.has_due() {
                    self.lane.jobs.make_woken_due();
                } else if !has_advanced && self.lane.phase == Phase::Done {
                    return Poll::Ready(());
                } else if !has_advanced {
                    self.set_timer(task);
                    return Poll::Pending;
                }
            }
            self.make_calls();
        }
        // Let other tasks run, and come back after them.
        self.set_timer(task);
        task.waker().wake_by_ref();
        Poll::Pending
    }

    /// The timer only ever moves earlier. When it fires too soon, the lane finds nothing due and sets it
    /// again, so a chain of quick steps sets it once.
    fn set_timer(&mut self, task: &mut Context<'_>) {
        let (next, clock) = (self.lane.jobs.next_deadline(), self.lane.run().clock());
        if next >= self.timer.as_ref().map_or(Nanos::NEVER, |(set_for, _)| *set_for) {
            return;
        }
        if let Some(at) = self.lane.shared.row().share_timer(clock, next) {
            self.timer = Some((at, None));
        } else if let Some(instant) = clock.instant(next) {
            let mut sleep = Box::pin(sleep_until(instant));
            if pin!(unconstrained(&mut sleep)).poll(task).is_ready() {
                task.waker().wake_by_ref();
            }
            self.timer = Some((next, Some(sleep)));
        }
    }

    /// Ends the lane as an abort would, without waiting, because it can be polled no more.
    pub(super) fn salvage(&mut self, panic: Option<StepError>) {
        self.lane.signals = self.lane.signals.with_stop(StopLevel::Abort);
        let _ = guard::catch(|| {
            self.make_calls();
            if let Some(panic) = panic {
                let by = self.lane.run_actor();
                failure::fail_actor(&mut self.lane, by, None, panic, Cause::Breakdown);
            }
            stop::abort(&mut self.lane, false);
            loop {
                self.make_calls();
                self.read_mail(FirstPoll::Now);
                if !advance(&mut self.lane) {
                    break;
                }
            }
        });
        if self.lane.phase != Phase::Done {
            self.lane.note_cancelled();
        }
    }

    fn read_mail(&mut self, first_poll: FirstPoll) {
        for mail in self.lane.shared.take_mail() {
            react::to_mail(&mut self.lane, mail, first_poll);
            self.make_calls();
        }
    }

    /// Makes the calls that have been asked for, and those that follow from them.
    fn make_calls(&mut self) {
        while let Some(call) = self.lane.calls.pop() {
            self.lane.just_ended = None;
            match call {
                Call::Prepare(attempt) => {
                    let preparation = self.prepare(attempt);
                    attempt::prepared(&mut self.lane, attempt, preparation);
                }
                Call::StartAttempt(key, attempt) => {
                    let lane = &self.lane;
                    let started = self.start(Scope::Attempt(attempt), |scope| {
                        match &lane.def(attempt.step).body {
                            _ if resume::is_restored(lane, attempt.step) => {
                                resume::read_output(lane, attempt.step)
                            }
                            StepBody::Run(start) => start(RawCx::new(lane.shared.clone(), scope)),
                            StepBody::Barrier => attempt::meet(lane, attempt),
                        }
                    });
                    self.give_work(key, started, FirstPoll::Now);
                }
                Call::Start(key, start, first_poll) => {
                    let Some(scope) = self.lane.jobs.get(key).and_then(Job::scope) else {
                        continue;
                    };
                    self.give_work(key, self.start(scope, start), first_poll);
                }
                Call::StartHook(hook) => self.start_hook(hook.0, hook.1),
                Call::Poll(key) => self.poll_job(key),
                Call::Record(fault) => record(&mut self.lane, *fault),
                Call::DropJob(key) => {
                    let Some(mut job) = self.lane.jobs.remove(key) else { continue };
                    // An attempt's context lasts until the steps end, unless it has been cancelled.
                    job.scope()
                        .filter(|it| it.attempt().is_none())
                        .inspect(|it| self.lane.shared.cancel(it));
                    let dropped = guard::discard(job.work.take());
                    react::to_drop(&mut self.lane, job, dropped);
                }
                Call::DropValue(value, dropped) => {
                    guard::discard(value).unwrap_or_else(|panic| {
                        failure::fail_drop(&mut self.lane, *dropped, panic)
                    });
                }
            }
        }
    }

    /// Asks a step's conditions, unless they held for an earlier attempt, and then its keys.
    fn prepare(&self, attempt: Attempt) -> Preparation {
        let (lane, scope) = (&self.lane, Scope::Attempt(attempt));
        let Some(policy) = &lane.def(attempt.step).policy else {
            return Preparation::Keys(Vec::new());
        };
        let cx = || RawCx::new(lane.shared.clone(), scope.clone());
        for condition in
            policy.conditions.iter().filter(|_| !lane.retries.has_met_conditions(attempt.step))
        {
            let span = || self.span.as_ref().map_or(Span::none(), |it| self.span_of(it, &scope));
            let ask = || span().in_scope(|| condition(cx()));
            match guard::catch(ask).flatten() {
                Ok(true) => {}
                Ok(false) => return Preparation::ConditionFalse,
                Err(error) => return Preparation::ConditionFailed(error),
            }
        }
        let keys = || policy.keys.iter().map(|(key, access)| (key(cx()), *access)).collect();
        guard::catch(keys).map_or_else(Preparation::KeyPanicked, Preparation::Keys)
    }

    fn start_hook(&mut self, hook: DueHook, failure: Failure) {
        let (key, scope) = snapshot::begin_hook(&mut self.lane, &hook, &failure);
        let cx = RawCx::new(self.lane.shared.clone(), scope.clone());
        let started = self.start(scope, |scope| match hook {
            DueHook::OfPlan(position) => {
                (self.lane.settings().hooks[position].start)(cx.clone(), failure)
            }
            DueHook::OfLane(hook) => (hook.start)(scope, failure),
        });
        let has_journal = self.lane.run().sinks().journal.is_some();
        self.give_work(
            key,
            started.map(|hook| if has_journal { paced(hook, cx) } else { hook }),
            FirstPoll::Now,
        );
    }

    /// Has `start`, and the work that it gives, run in the scope's span.
    fn start(&self, scope: Scope, start: impl FnOnce(Scope) -> Work) -> StepResult<Work> {
        guard::catch(|| match &self.span {
            Some(lane) => {
                let span = self.span_of(lane, &scope);
                Work::new(span.in_scope(|| start(scope)).instrument(span))
            }
            None => start(scope),
        })
    }

    fn span_of(&self, lane: &Span, scope: &Scope) -> Span {
        let by = self.lane.shared.actor(scope);
        let name = by.name();
        let create = || match by.origin() {
            Origin::Monitor => error_span!(target: "laneway", parent: lane, "monitor", name),
            Origin::Task => error_span!(target: "laneway", parent: lane, "task", name),
            Origin::Cleanup => error_span!(target: "laneway", parent: lane, "cleanup", name),
            Origin::Snapshot => error_span!(target: "laneway", parent: lane, "snapshot", name),
            _ => {
                error_span!(target: "laneway", parent: lane, "attempt", step = name, attempt = by.attempt())
            }
        };
        #[cfg(feature = "capture")]
        let create = || crate::cx::capturing(&self.lane.shared, scope, create);
        create()
    }

    /// Gives a job its work, or ends it with the panic of its start.
    #[inline(always)]
    fn give_work(&mut self, key: JobKey, started: StepResult<Work>, first_poll: FirstPoll) {
        match (started, self.lane.jobs.get_mut(key)) {
            (Ok(work), Some(job)) => job.work = Some(work),
            (Ok(_), None) => return,
            (Err(panic), _) => return self.work_ended(key, Err(panic)),
        }
        match first_poll {
            // Even with no budget left: put off, a step's first line could run after a failure.
            FirstPoll::Now => self.poll_job(key),
            FirstPoll::Soon => self.lane.jobs.make_due(key),
        }
    }

    /// Polls a job. If its work ends, this drops the work and reacts.
    fn poll_job(&mut self, key: JobKey) {
        let Some(job) = self.lane.jobs.get(key) else { return };
        let (id, who, thread) = (job.id, polled(job), ThreadSlot::own());
        let allowance = overdue::heeds_limits().then(|| blocking::allowance(&self.lane, job));
        let Some((work, waker)) = self.lane.jobs.work_to_poll(key) else { return };
        allowance.inspect(|&it| blocking::prepare(thread, it));
        let leave = || {
            thread.set_polled(Polled::OTHER);
            allowance.inspect(|_| thread.allow(Allowance::OTHER));
        };
        self.lane.just_ended = None;
        self.lane.shared.set_polled(id);
        thread.set_polled(who);
        let mut result = match guard::catch(|| work.poll_unpin(&mut Context::from_waker(waker))) {
            Ok(Poll::Pending) => return leave(),
            Ok(Poll::Ready(result)) => result,
            Err(panic) => Err(panic),
        };
        let work = self.lane.jobs.get_mut(key).and_then(|job| job.work.take());
        if let Err(panic) = guard::discard(work) {
            result = react::with_drop_panic(&self.lane, key, result, panic);
        }
        leave();
        self.work_ended(key, result);
    }

    fn work_ended(&mut self, key: JobKey, result: StepResult<Output>) {
        let now = self.lane.now();
        warn_of_blocking(&self.lane, ThreadSlot::own());
        let is_mail_first = react::is_mail_first(&self.lane, key, result.is_ok());
        if is_mail_first {
            self.read_mail(FirstPoll::Soon);
        }
        // Observers are user code, and so is the `Display` of an error.
        self.lane.just_ended =
            (result.is_ok() && !is_mail_first && !self.lane.run().sinks().active).then_some(now);
        react::to_result(&mut self.lane, key, result, now);
    }
}

/// Records a failure, once `only_if` and `known_failure` have had their say.
fn record(lane: &mut Lane, fault: Fault) {
    let Fault { failure, class, cause, attempt, .. } = &fault;
    let attempt = attempt.as_ref().map(|failed| failed.attempt);
    let accepts = |retry: &Retry| guard::catch(|| retry.accepts(failure));
    let known = attempt.map_or(&[][..], |attempt| lane.def(attempt.step).known_failures());
    let matching = || guard::catch(|| known.iter().position(|known| (known.matches)(failure)));
    let situation = retry::situation(lane, attempt, failure.facts.at);
    let intent = intend(failure, class, *cause, situation, accepts, matching);
    failure::record(lane, fault, intent);
}

/// Holds a hook back while the disk is behind, so that its artifacts do not pile up in memory. A check
/// at its start would not do, since most hooks attach after an `await`, by when all have started.
fn paced(mut hook: Work, cx: RawCx) -> Work {
    let mut room: Option<BoxFuture<'static, ()>> = None;
    Work::new(poll_fn(move |task| {
        if room.is_none() && cx.run().sinks().journal.as_ref().is_some_and(|it| !it.has_room()) {
            room = Some(cx.clone().wait_for_disk().boxed());
        }
        if let Some(waiting) = &mut room {
            ready!(waiting.poll_unpin(task));
            room = None;
        }
        hook.poll_unpin(task)
    }))
}
