//! Running user code, always under a guard, and handing what comes of it to a move.

use std::pin::Pin;
use std::task::{Context, Poll};

use tracing::Instrument;

use super::paced::PacedHook;
use crate::cx::{Attempt, Output, RawCx, Scope, Work};
use crate::error::StepResult;
use crate::guard;
use crate::lane::call::{Call, DueHook, Fault, FirstPoll};
use crate::lane::decide::decide;
use crate::lane::moves::attempts::{self, Preparation};
use crate::lane::moves::{backgrounds, blocking, failing, results, snapshots, stopping};
use crate::lane::parts::job::{Job, JobKey, JobKind};
use crate::lane::state::Lane;
use crate::plan::{Retry, StepBody};
use crate::report::{Failure, Nanos};
use crate::watchdog::{Polled, ThreadSlot};

/// Makes the calls that moves have asked for, and those that follow from them.
#[inline(always)]
pub(super) fn make_all(lane: &mut Lane, task: &mut Context<'_>) {
    while lane.rare_if_any().is_some_and(|rare| !rare.calls.is_empty()) {
        make_next(lane, task);
    }
}

#[inline(never)]
fn make_next(lane: &mut Lane, task: &mut Context<'_>) {
    let Some(call) = lane.rare().calls.pop() else { return };
    lane.reading.forget();
    match call {
        Call::Prepare(attempt) => {
            let preparation = prepare(lane, attempt);
            attempts::prepared(lane, attempt, preparation);
        }
        Call::StartAttempt(key, attempt) => {
            if start_attempt(lane, key, attempt, task) {
                poll_other(lane, key, task);
            }
        }
        Call::Start(key, start, first_poll) => {
            let Some(scope) = lane.jobs.get(key).and_then(Job::scope) else { return };
            let started = call_in_span(lane, scope, start);
            match (give_work(lane, key, started, task), first_poll) {
                (false, _) => {}
                (true, FirstPoll::Now) => poll_other(lane, key, task),
                (true, FirstPoll::Soon) => lane.jobs.make_due(key),
            }
        }
        Call::StartHook(hook, failure) => start_hook(lane, hook, failure, task),
        Call::Poll(key) => poll_other(lane, key, task),
        Call::Decide(fault) => decide_on(lane, *fault),
        Call::DropJob(key) => {
            let Some(mut job) = stopping::remove(lane, key) else { return };
            let dropped = guard::discard(job.work().take());
            stopping::job_gone(lane, job, dropped);
        }
        Call::DropValue(value, dropped, undoing) => {
            if let Err(panic) = guard::discard(value) {
                failing::drop_panicked(lane, dropped, undoing, panic);
            }
        }
    }
}

pub(super) fn read_mail(lane: &mut Lane, first_poll: FirstPoll, task: &mut Context<'_>) {
    for mail in lane.shared.take_mail() {
        backgrounds::receive(lane, mail, first_poll);
        make_all(lane, task);
    }
}

/// Asks a step's conditions, unless they held for an earlier attempt, and then its keys.
fn prepare(lane: &mut Lane, attempt: Attempt) -> Preparation {
    let is_cleared = lane.rare().step_retries.is_cleared(attempt.step);
    let Some(policy) = &lane.def(attempt.step).policy else { return Preparation::Keys(Vec::new()) };
    let scope = Scope::Attempt(attempt);
    let cx = || RawCx::new(lane.shared.clone(), scope.clone());
    for condition in policy.conditions.iter().filter(|_| !is_cleared) {
        let ask = || lane.span.of_scope(&lane.shared, &scope).in_scope(|| condition(cx()));
        match guard::catch(ask).flatten() {
            Ok(true) => {}
            Ok(false) => return Preparation::ConditionFalse,
            Err(error) => return Preparation::ConditionFailed(error),
        }
    }
    let keys = || policy.keys.iter().map(|(key, access)| (key(cx()), *access)).collect();
    guard::catch(keys).map_or_else(Preparation::KeyPanicked, Preparation::Keys)
}

fn decide_on(lane: &mut Lane, fault: Fault) {
    let Fault { failure, class, recovery, .. } = &fault;
    let situation = failing::situation(lane, &fault);
    let accepts = |retry: &Retry| guard::catch(|| retry.accepts(failure));
    let known = || {
        let step = fault.step.as_ref().filter(|step| step.is_own);
        let known = step.map_or(&[][..], |step| lane.def(step.attempt.step).known_failures());
        guard::catch(|| known.iter().position(|known| (known.matches)(failure)))
    };
    let decision = decide(failure, class, *recovery, situation, accepts, known);
    failing::apply(lane, fault, decision);
}

/// Calls a step, and says whether there is now work to poll.
#[inline(always)]
pub(super) fn start_attempt(
    lane: &mut Lane,
    key: JobKey,
    attempt: Attempt,
    task: &mut Context<'_>,
) -> bool {
    let started = match &lane.def(attempt.step).body {
        // What is guarded is kept small, or it would not be inlined.
        StepBody::Run(start) if !lane.span.is_enabled() => {
            let (start, cx) = (&**start, RawCx::new(lane.shared.clone(), Scope::Attempt(attempt)));
            guard::catch(move || start(cx))
        }
        _ => call_any_step(lane, attempt),
    };
    give_work(lane, key, started, task)
}

#[inline(never)]
fn call_any_step(lane: &Lane, attempt: Attempt) -> StepResult<Work> {
    call_in_span(lane, Scope::Attempt(attempt), |scope| match &lane.def(attempt.step).body {
        StepBody::Run(start) => start(RawCx::new(lane.shared.clone(), scope)),
        StepBody::Barrier => attempts::meet(lane, attempt),
    })
}

fn start_hook(lane: &mut Lane, hook: DueHook, failure: Failure, task: &mut Context<'_>) {
    let (key, scope) = snapshots::begin_hook(lane, &hook, &failure);
    let id = scope.id();
    let start = |scope| match hook {
        DueHook::OfPlan(position) => {
            (lane.settings().hooks[position].start)(RawCx::new(lane.shared.clone(), scope), failure)
        }
        DueHook::OfLane(hook) => (hook.start)(scope, failure),
    };
    let mut started = call_in_span(lane, scope, start);
    if lane.run().sinks().journal.is_some() {
        let (run, pauses) = (lane.shared.run().clone(), lane.rare().hook_scopes.add_pauses(id));
        started = started.map(|hook| Work::new(PacedHook::new(hook, run, pauses)));
    }
    if give_work(lane, key, started, task) {
        poll_other(lane, key, task);
    }
}

/// Has `start`, and the work that it gives, run in the scope's span.
#[inline]
fn call_in_span(lane: &Lane, scope: Scope, start: impl FnOnce(Scope) -> Work) -> StepResult<Work> {
    #[cold]
    fn instrumented(lane: &Lane, scope: Scope, start: impl FnOnce(Scope) -> Work) -> Work {
        let span = lane.span.of_scope(&lane.shared, &scope);
        Work::new(span.in_scope(|| start(scope)).instrument(span))
    }
    guard::catch(|| {
        if lane.span.is_enabled() { instrumented(lane, scope, start) } else { start(scope) }
    })
}

/// Gives a job its work, or ends it with the panic of its start. Says whether it has work.
#[inline(always)]
fn give_work(
    lane: &mut Lane,
    key: JobKey,
    started: StepResult<Work>,
    task: &mut Context<'_>,
) -> bool {
    match started {
        Ok(work) => lane.jobs.get_mut(key).map(|job| *job.work() = Some(work)).is_some(),
        Err(panic) => {
            lane.reading.forget();
            job_ended(lane, key, Err(panic), lane.run().now(), task);
            false
        }
    }
}

/// Polls a job. If its work ends, this drops the work and reacts.
#[inline(always)]
pub(super) fn poll_job(lane: &mut Lane, key: JobKey, task: &mut Context<'_>) {
    lane.reading.forget();
    let Some((job, waker)) = lane.jobs.with_waker(key, task.waker()) else { return };
    let who = blocking::polled(job);
    lane.shared.set_polled(job.id());
    let Some(work) = job.work() else { return };
    let thread = ThreadSlot::own();
    thread.set_polled(who);
    let mut result = match guard::catch(|| Pin::new(work).poll(&mut Context::from_waker(waker))) {
        Ok(Poll::Pending) => return thread.set_polled(Polled::OTHER),
        Ok(Poll::Ready(result)) => result,
        Err(panic) => Err(panic),
    };
    if let Err(panic) = guard::discard(job.work().take()) {
        result = results::after_drop_panic(lane, key, result, panic);
    }
    thread.set_polled(Polled::OTHER);
    let now = lane.run().now();
    let result = match result {
        Ok(output) if lane.shared.has_mail() => Ok(output),
        Ok(output) => match results::pass_if_in_time(lane, key, output, now) {
            Some(output) => Ok(output),
            None => return,
        },
        Err(error) => Err(error),
    };
    job_ended(lane, key, result, now, task);
}

/// One copy of [`poll_job`] for all the places where speed matters less.
#[inline(never)]
pub(super) fn poll_other(lane: &mut Lane, key: JobKey, task: &mut Context<'_>) {
    poll_job(lane, key, task);
}

#[inline(never)]
fn job_ended(
    lane: &mut Lane,
    key: JobKey,
    result: StepResult<Output>,
    now: Nanos,
    task: &mut Context<'_>,
) {
    blocking::own_up(lane, ThreadSlot::own());
    // The breach at a monitor's last probe, the tasks that a cleanup started, or the child
    // lanes that an attempt did not await, come first.
    let mail_comes_first = |job: &Job| match job.kind() {
        JobKind::Monitor(_) | JobKind::Task(_) => job.is_live(),
        JobKind::Cleanup(..) | JobKind::Listing(_) => job.is_live() && result.is_ok(),
        JobKind::Attempt(_) => {
            job.is_live() && (lane.shared.has_called_run() || lane.shared.has_urgent_mail())
        }
        _ => false,
    };
    if lane.shared.has_mail() && lane.jobs.get(key).is_some_and(mail_comes_first) {
        read_mail(lane, FirstPoll::Soon, task);
    }
    results::job_ended(lane, key, result, now);
}
