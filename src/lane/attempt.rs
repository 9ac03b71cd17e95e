//! One attempt of a step, from its conditions and its queue to its result.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::poll_immediate;

use super::call::{Call, Todo};
use super::decide::Cause;
use super::jobs::{JobKey, JobKind, JobRef};
use super::{Lane, cleanup, failure, limits, references, resume, steps, timeout};
use crate::cx::{Attempt, Awaited, Awaiting, Output, RawCx, Scope, Work, acquire_declared};
use crate::error::{Class, Skip, StepError, StepResult, Wording};
use crate::report::{ActivityKind, Detail, Nanos, Status};
use crate::runtime::{Access, Claim};
use crate::shape::StepIndex;
use crate::{backoff, guard, hash};

/// Whether the lane's next step is held back because the journal is behind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum JournalWait {
    #[default]
    No,
    Waiting,
    /// The next step starts however far behind the journal is, so that every lane makes progress.
    Done,
}

/// What a step's conditions and key functions said.
pub(super) enum Preparation {
    Keys(Vec<(String, Access)>),
    ConditionFalse,
    ConditionFailed(StepError),
    KeyPanicked(StepError),
}

/// Starts the step that is first in line, unless something holds it back. Says whether it did anything.
pub(super) fn start_next(lane: &mut Lane) -> bool {
    let Some(step) = lane.steps.next() else { return false };
    let number = lane.steps.record(step).attempts + 1;
    if lane.steps.is_skipped() && number == 1 {
        lane.steps.take_next();
        return true;
    } else if lane.signals.frozen()
        || lane.journal_wait == JournalWait::Waiting
        || lane.references.are_running()
    {
        return false;
    }
    let now = lane.just_ended.take().unwrap_or_else(|| lane.now());
    if wait_for_journal(lane, now)
        || (lane.def(step).is_gated() && steps::hold_back(lane))
        || (lane.has_limit && timeout::check_lane(lane, now))
    {
        return true;
    }
    lane.steps.take_next();
    let attempt = Attempt { id: lane.shared.new_id(), step, number };
    if (lane.resume.is_some() && resume::restore(lane, step))
        || !(lane.def(step).needs_preparing() || lane.run().rules().jitter.is_some())
    {
        run(lane, attempt, now);
    } else if !leave_out(lane, step, now) {
        lane.call(Call::Prepare(attempt));
    }
    true
}

/// Starts a job that holds the next step back, if the journal is behind. Says whether it did.
fn wait_for_journal(lane: &mut Lane, now: Nanos) -> bool {
    let has_waited = std::mem::take(&mut lane.journal_wait) == JournalWait::Done;
    if has_waited || !lane.run().sinks().journal.as_ref().is_some_and(|journal| journal.is_behind())
    {
        return false;
    }
    let run = lane.shared.run().clone();
    let (key, job) = lane.jobs.insert(lane.shared.new_id(), JobKind::JournalCatchUp, now);
    job.work = Some(Work::new(async move {
        run.journal_caught_up().await;
        Ok(())
    }));
    lane.journal_wait = JournalWait::Waiting;
    lane.call(Call::Poll(key));
    true
}

/// Moves past a step if one of its `needs` did not pass and kept going. Says whether it did.
fn leave_out(lane: &mut Lane, step: StepIndex, now: Nanos) -> bool {
    let needs = || lane.def(step).soft_needs().iter().copied();
    let has_failed = |need| match lane.steps.record(need).status {
        Status::Passed | Status::Flaky => steps::is_rehearsed(lane, need),
        status => !status.is_success(),
    };
    if needs().any(has_failed) {
        steps::move_past(lane, step);
    } else if let Some(reason) = needs().find_map(|need| lane.steps.known(need).cloned()) {
        lane.steps.note_known(step, reason.clone());
        let reason = format!("{}: {reason}", Detail::LEFT_OUT);
        steps::skip(lane, step, reason.into(), false, now);
    } else {
        return false;
    }
    true
}

/// Queues for the step's slot and keys, or starts, skips or fails it.
pub(super) fn prepared(lane: &mut Lane, attempt: Attempt, preparation: Preparation) {
    let now = lane.now();
    let (error, cause) = match preparation {
        Preparation::Keys(keys) => return queue(lane, attempt, keys, now),
        Preparation::ConditionFalse => {
            (StepError::skip_step("its condition was false"), Cause::Condition)
        }
        Preparation::ConditionFailed(error) => (error, Cause::Condition),
        Preparation::KeyPanicked(panic) => (panic, Cause::Attempt),
    };
    if error.class().skip.is_some() {
        return skip(lane, None, attempt, &error, now);
    }
    let key = begin(lane, attempt, now);
    failure::fail_attempt(lane, key, error, cause, now);
}

/// Waits out any jitter, and takes the slot and then the keys in sorted order. Every step does so, which rules out a cycle.
fn queue(lane: &mut Lane, attempt: Attempt, mut keys: Vec<(String, Access)>, now: Nanos) {
    // Exclusive sorts first, and so wins.
    keys.sort_unstable();
    keys.dedup_by(|later, earlier| later.0 == earlier.0);
    let slot = lane.plan.slots(attempt.step).cloned().map(Claim::slot);
    let keys = keys.into_iter().map(|(key, access)| lane.run().keys().claim(key.into(), access));
    let claims: Vec<_> = slot.into_iter().chain(keys).collect();
    let delay = jitter(lane, attempt);
    if claims.is_empty() && delay.is_none() {
        return run(lane, attempt, now);
    }
    let cx = RawCx::new(lane.shared.clone(), Scope::Attempt(attempt));
    let (key, job) = lane.jobs.insert(attempt.id, JobKind::Queue(attempt), now);
    job.work = Some(Work::new(async move {
        if let Some(delay) = delay {
            let waited = Arc::new(JitterWait);
            let awaiting = Awaiting::begin(&cx, ActivityKind::Queue, waited, "jitter");
            cx.run().clock().until(now + delay).await;
            awaiting.end(Status::Passed);
        }
        for claim in claims {
            acquire_declared(&cx, claim)
                .await
                .map_err(|why| StepError::new(why, Class::default()))?;
        }
        Ok(())
    }));
    limits::set_deadline(lane, key, now);
    lane.call(Call::Poll(key));
}

/// How long [`Run::jitter`](crate::Run::jitter) holds an attempt back.
fn jitter(lane: &Lane, attempt: Attempt) -> Option<Duration> {
    let (max, id) = (lane.run().rules().jitter.filter(|max| !max.is_zero())?, lane.shared.id());
    let tries = format!("start {}.{}", lane.shared.lane_attempt(), attempt.number);
    let parts = [id.plan(), id.name(), id.outline.step(attempt.step), &tries];
    Some(backoff::share(max, hash::stable(lane.run().seed(), &parts)))
}

struct JitterWait;

impl Awaited for JitterWait {
    fn describe(&self, _: Nanos) -> Wording {
        "held back by the run's jitter".to_owned().into()
    }
}

/// Starts an attempt that has come through its queue, unless it is about to be stopped.
pub(super) fn begin_queued(lane: &mut Lane, queued: JobRef) {
    let (Some(job), now) = (lane.jobs.find(queued), lane.now()) else { return };
    let Some(attempt) = job.attempt().filter(|_| job.is_live() && !lane.is_halted) else { return };
    if lane.steps.is_skipped() && attempt.number == 1 {
        return;
    }
    match limits::passed(lane, job, now) {
        Some(limit) => timeout::time_out(lane, queued.key, limit, None, now),
        None => {
            lane.jobs.remove(queued.key);
            lane.shared.if_any(|state| state.awaited.restart(attempt.id));
            run(lane, attempt, now);
        }
    }
}

#[inline(always)]
fn run(lane: &mut Lane, attempt: Attempt, now: Nanos) {
    let key = begin(lane, attempt, now);
    lane.call(Call::StartAttempt(key, attempt));
}

/// Records the start of an attempt, and makes its job.
#[inline(always)]
fn begin(lane: &mut Lane, attempt: Attempt, now: Nanos) -> JobKey {
    let Attempt { id, step, number } = attempt;
    steps::begin(lane, step, number, now);
    // A first attempt gets its activity only if a second follows.
    let activity = || {
        lane.recorder().begin_activity(
            ActivityKind::Attempt,
            lane.shared.step_actor(step, number),
            now,
            None,
        )
    };
    let entry = (number > 1).then(activity).flatten();
    let (key, job) = lane.jobs.insert(id, JobKind::Attempt(attempt), now);
    job.entry = entry;
    limits::set_deadline(lane, key, now);
    key
}

/// The work of a step that is a barrier.
pub(super) fn meet(lane: &Lane, attempt: Attempt) -> Work {
    let cx = RawCx::new(lane.shared.clone(), Scope::Attempt(attempt));
    let (barrier, position) = (lane.plan.barrier(attempt.step).clone(), lane.position);
    Work::new(async move {
        let mut opened = pin!(barrier.meet(position));
        let met = match poll_immediate(&mut opened).await {
            Some(met) => met,
            None => {
                let awaiting =
                    Awaiting::begin(&cx, ActivityKind::Queue, barrier.clone(), &barrier.describe());
                let _keys = cx.lane().keep_keys_at(&barrier, attempt.step);
                let met = opened.await;
                if met.is_err() && cx.run().is_cut_off() {
                    // The lane is about to cancel the step, which has not failed.
                    return std::future::pending().await;
                }
                awaiting.end(if met.is_ok() { Status::Passed } else { Status::Failed });
                met
            }
        };
        met.map_err(|why| StepError::new(why, Class::default()))
    })
}

/// A live attempt has ended in time, and so have its child lanes.
#[inline(always)]
pub(super) fn ended(
    lane: &mut Lane,
    key: JobKey,
    attempt: Attempt,
    result: StepResult<Output>,
    now: Nanos,
) {
    match result {
        Ok(output) if steps::is_rehearsed(lane, attempt.step) => {
            cleanup::keep_unused(lane, attempt.id, output);
            failure::rehearse(lane, key, attempt, now);
        }
        Ok(output) => {
            if lane.resume.is_some()
                && let Err(error) = resume::save(lane, attempt, Some(&output), None)
            {
                cleanup::keep_unused(lane, attempt.id, output);
                return failure::fail_attempt(lane, key, error, Cause::Unchecked, now);
            }
            end_job(lane, key, Status::Passed, now);
            keep_output(lane, attempt, output);
            let (id, def) = (lane.shared.id(), lane.def(attempt.step));
            if !def.known_failures().is_empty() {
                lane.run().note_known_pass(id.plan(), id.outline.step(attempt.step), def.declared);
            }
            steps::finish(lane, attempt.step, Status::Passed, None, now);
            references::step_passed(lane, attempt, now);
        }
        Err(error) if error.class().skip.is_some() => skip(lane, Some(key), attempt, &error, now),
        Err(error) => {
            let cause =
                if error.class().is_drop_panic() { Cause::DropPanic } else { Cause::Attempt };
            failure::fail_attempt(lane, key, error, cause, now)
        }
    }
}

/// Ends an attempt that returned well, but whose child lanes were all skipped. Later steps can still
/// read its output.
pub(super) fn skip_with_children(
    lane: &mut Lane,
    key: JobKey,
    attempt: Attempt,
    output: Output,
    now: Nanos,
) {
    let reason = "its child lanes were all skipped";
    if let Err(error) = resume::save(lane, attempt, Some(&output), Some(reason)) {
        cleanup::keep_unused(lane, attempt.id, output);
        return failure::fail_attempt(lane, key, error, Cause::Unchecked, now);
    }
    end_job(lane, key, Status::Skipped, now);
    steps::skip(lane, attempt.step, reason.into(), false, now);
    keep_output(lane, attempt, output);
}

#[inline(always)]
fn end_job(lane: &mut Lane, key: JobKey, status: Status, now: Nanos) {
    let entry = lane.jobs.get(key).and_then(|job| job.entry);
    lane.jobs.remove(key);
    lane.recorder().end_activity(entry, status, now);
}

/// It has a job only if the attempt had begun.
fn skip(lane: &mut Lane, job: Option<JobKey>, attempt: Attempt, skip: &StepError, now: Nanos) {
    let reason: Arc<str> =
        guard::long_text(skip, lane.run().limits().message_bytes, lane.run().secrets()).into();
    let whole_lane = skip.class().skip == Some(Skip::Lane);
    if !whole_lane && let Err(error) = resume::save(lane, attempt, None, Some(&reason)) {
        let key = job.unwrap_or_else(|| begin(lane, attempt, now));
        return failure::fail_attempt(lane, key, error, Cause::Unchecked, now);
    }
    job.into_iter().for_each(|key| end_job(lane, key, Status::Skipped, now));
    release_keys(lane, attempt);
    steps::skip(lane, attempt.step, reason, whole_lane, now);
}

/// The output comes first, since it may hold the guard of a key.
#[inline(always)]
fn keep_output(lane: &mut Lane, attempt: Attempt, output: Output) {
    if !output.is_unit() || lane.def(attempt.step).has_handle {
        lane.shared.set_output(attempt, output);
    }
    release_keys(lane, attempt);
}

#[inline(always)]
fn release_keys(lane: &mut Lane, attempt: Attempt) {
    let has_tasks = || lane.shared.has_mail() || !lane.backgrounds.of(attempt.id).is_empty();
    lane.shared.scope_ended(attempt.id, has_tasks);
    if lane.def(attempt.step).is_gated() {
        lane.later(Todo::UnlockDeclared(attempt.id));
    }
}
