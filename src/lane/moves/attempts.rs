//! One attempt of a step, from its conditions and its queue to its result.

use std::pin::pin;

use futures::future::poll_immediate;

use super::{failing, journal, limits, records, rehearsal, timeouts};
use crate::cx::{Attempt, Awaiting, Output, RawCx, Scope, Work, acquire_declared};
use crate::error::{Class, Skip, StepError, StepResult};
use crate::guard;
use crate::lane::call::{Advance, Call};
use crate::lane::decide::Recovery;
use crate::lane::limit::Limit;
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::job::{Job, JobKey, JobKind};
use crate::lane::state::Lane;
use crate::report::{ActivityKind, Nanos, Status};
use crate::runtime::{Access, Claim};
use crate::shape::StepIndex;

/// Starts the step that is first in line, unless something holds it back.
#[inline(always)]
pub(in crate::lane) fn start(lane: &mut Lane, step: StepIndex) -> Advance {
    if lane.signals.frozen() {
        return Advance::Idle;
    }
    if lane.run().sinks().active
        && let Some(moved) = journal::hold_back(lane)
    {
        return moved.into();
    }
    if lane.def(step).is_gated() && super::stopping::hold_back(lane) {
        return Advance::Moved;
    }
    let now = lane.now();
    if now >= lane.steps.deadline() && timeouts::lane_expired(lane, now) {
        return Advance::Moved;
    }
    lane.jobs.reserve(|| lane.steps.in_line());
    lane.steps.take_next();
    let attempt =
        Attempt { id: lane.shared.new_id(), step, number: lane.steps.record(step).attempts + 1 };
    let def = lane.def(step);
    let key = if def.policy.is_none() {
        add_job(lane, attempt, limits::deadline(lane, step, now), now)
    } else if def.needs_preparing() {
        if !leave_out(lane, step, now) {
            lane.call(Call::Prepare(attempt));
        }
        return Advance::Moved;
    } else {
        begin(lane, attempt, now)
    };
    Advance::StartAttempt(key, attempt)
}

/// Moves past a step if one of its `needs` did not pass and kept going. Says whether it did.
#[inline(never)]
fn leave_out(lane: &mut Lane, step: StepIndex, now: Nanos) -> bool {
    let needs = || lane.def(step).soft_needs().iter().copied();
    let known = |need| lane.rare_if_any()?.soft.known(need).cloned();
    let has_failed = |need| match lane.steps.record(need).status {
        Status::Passed | Status::Flaky => lane.shared.rehearses(need),
        status => !status.is_success(),
    };
    if needs().any(has_failed) {
        lane.steps.move_past(step, &lane.shared.id().outline.graph);
    } else if let Some(reason) = needs().find_map(known) {
        lane.rare().soft.note_known(step, reason.clone());
        let reason = format!("it needs a step that has a known failure: {reason}");
        records::skip_step(lane, step, reason.into(), false, now);
    } else {
        return false;
    }
    true
}

/// What a step's conditions and key functions said.
pub(in crate::lane) enum Preparation {
    Keys(Vec<(String, Access)>),
    ConditionFalse,
    ConditionFailed(StepError),
    KeyPanicked(StepError),
}

/// Queues for the step's slot and keys, or starts, skips or fails it.
pub(in crate::lane) fn prepared(lane: &mut Lane, attempt: Attempt, preparation: Preparation) {
    let now = lane.now();
    let (error, is_cleared) = match preparation {
        Preparation::Keys(keys) => return queue(lane, attempt, keys, now),
        Preparation::ConditionFalse => (StepError::skip_step("its condition was false"), false),
        Preparation::ConditionFailed(error) => (error, false),
        Preparation::KeyPanicked(panic) => (panic, true),
    };
    if error.class().skip.is_some() {
        return skip(lane, attempt, error, now);
    }
    let key = begin(lane, attempt, now);
    failing::fail_step(lane, key, error, Recovery::Step, is_cleared, now);
}

/// Takes the slot, then the keys in sorted order. Every step does so, which rules out a cycle.
fn queue(lane: &mut Lane, attempt: Attempt, mut keys: Vec<(String, Access)>, now: Nanos) {
    // Exclusive sorts first, and so wins.
    keys.sort_unstable();
    keys.dedup_by(|later, earlier| later.0 == earlier.0);
    let slot = lane.plan.slots(attempt.step).cloned().map(Claim::slot);
    let keys = keys.into_iter().map(|(key, access)| lane.run().keys().claim(key.into(), access));
    let claims: Vec<_> = slot.into_iter().chain(keys).collect();
    if claims.is_empty() {
        let key = begin(lane, attempt, now);
        return lane.call(Call::StartAttempt(key, attempt));
    }
    let deadline = Limit::deadline(limits::of_step_retries(lane, attempt.step, now));
    let mut job = Job::new(attempt.id, JobKind::Queue(attempt), now).until(deadline);
    let cx = RawCx::new(lane.shared.clone(), Scope::Attempt(attempt));
    *job.work() = Some(Work::new(async move {
        for claim in claims {
            acquire_declared(&cx, claim)
                .await
                .map_err(|why| StepError::new(why, Class::default()))?;
        }
        Ok(())
    }));
    let key = lane.jobs.insert(job);
    lane.call(Call::Poll(key));
}

/// Starts an attempt that has come through its queue.
pub(super) fn begin_queued(lane: &mut Lane, key: JobKey) {
    let (Some(job), now) = (lane.jobs.get(key), lane.now()) else { return };
    if lane.is_skipped() && job.attempt().is_some_and(|attempt| attempt.number == 1) { // The skip is about to stop it.
    } else if let Some(limit) = limits::passed(lane, job, now) {
        timeouts::time_out(lane, key, limit, None, now);
    } else if let Some(attempt) = job.attempt() {
        lane.jobs.clear(key);
        let key = begin(lane, attempt, now);
        lane.call(Call::StartAttempt(key, attempt));
    }
}

/// Records the start of an attempt that may be a retry, and makes its job.
#[inline(never)]
fn begin(lane: &mut Lane, attempt: Attempt, now: Nanos) -> JobKey {
    let Attempt { step, number, .. } = attempt;
    let key = add_job(lane, attempt, limits::deadline(lane, step, now), now);
    if let Some(limit) = limits::of_step_retries(lane, step, now)
        && lane.jobs.get(key).is_some_and(|job| limit.at() < job.deadline())
    {
        lane.jobs.set_deadline(key, limit.at());
    }
    // A first attempt gets its activity only if a second follows.
    if number > 1 {
        let by = lane.shared.step_actor(step, number);
        let entry = lane.recorder().begin_activity(ActivityKind::Attempt, by, now, None);
        lane.jobs.get_mut(key).into_iter().for_each(|job| job.set_entry(entry));
    }
    key
}

/// All that [`begin`] comes to for a step with no policy.
#[inline(always)]
fn add_job(lane: &mut Lane, attempt: Attempt, deadline: Nanos, now: Nanos) -> JobKey {
    records::begin_step(lane, attempt.step, attempt.number, now);
    lane.jobs.insert_with(|| Job::new(attempt.id, JobKind::Attempt(attempt), now).until(deadline))
}

/// The work of a step that is a barrier.
#[cold]
pub(in crate::lane) fn meet(lane: &Lane, attempt: Attempt) -> Work {
    let cx = RawCx::new(lane.shared.clone(), Scope::Attempt(attempt));
    let (barrier, member) = (lane.plan.barrier(attempt.step).clone(), lane.member);
    Work::new(async move {
        let mut opened = pin!(barrier.meet(member));
        let met = match poll_immediate(&mut opened).await {
            Some(met) => met,
            None => {
                let awaiting =
                    Awaiting::begin(&cx, ActivityKind::Queue, barrier.clone(), &barrier.describe());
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

/// A live attempt has ended in time.
pub(super) fn ended(
    lane: &mut Lane,
    key: JobKey,
    attempt: Attempt,
    result: StepResult<Output>,
    now: Nanos,
) {
    match result {
        Ok(output) if lane.shared.rehearses(attempt.step) => {
            rehearsal::fail(lane, key, attempt, output, now)
        }
        Ok(output) => pass(lane, key, attempt, output, now),
        Err(error) if error.class().skip.is_some() => {
            end_job(lane, key, Status::Skipped, now);
            skip(lane, attempt, error, now);
        }
        Err(error) => failing::fail_step(lane, key, error, Recovery::Step, true, now),
    }
}

#[inline(always)]
pub(super) fn pass(lane: &mut Lane, key: JobKey, attempt: Attempt, output: Output, now: Nanos) {
    end_job(lane, key, Status::Passed, now);
    let def = lane.def(attempt.step);
    lane.shared.set_output(attempt, output, def.has_handle);
    if !def.known_failures().is_empty() {
        let id = lane.shared.id();
        lane.run().note_known_pass(id.plan(), id.outline.step(attempt.step), def.declared);
    }
    // A key is either declared, or taken by hand and so among the parts.
    if def.policy.is_some() || lane.shared.has_parts() {
        release(lane, attempt);
    }
    records::finish_step(lane, attempt.step, Status::Passed, None, now);
    lane.remember(now);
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
    end_job(lane, key, Status::Skipped, now);
    records::skip_step(lane, attempt.step, "its child lanes were all skipped".into(), false, now);
    lane.shared.set_output(attempt, output, lane.def(attempt.step).has_handle);
    release(lane, attempt);
}

#[inline(always)]
fn end_job(lane: &mut Lane, key: JobKey, status: Status, now: Nanos) {
    let entry = lane.jobs.get_mut(key).and_then(Job::take_entry);
    lane.jobs.clear(key);
    lane.recorder().end_activity(entry, status, now);
}

fn skip(lane: &mut Lane, attempt: Attempt, skip: StepError, now: Nanos) {
    let reason =
        guard::long_text(&skip, lane.run().limits().message_bytes, lane.run().secrets()).into();
    release(lane, attempt);
    records::skip_step(lane, attempt.step, reason, skip.class().skip == Some(Skip::Lane), now);
    lane.remember(now);
}

/// Lets go of the keys of an attempt that has succeeded.
#[inline(never)]
fn release(lane: &mut Lane, attempt: Attempt) {
    let has_tasks = || lane.shared.has_mail() || !lane.backgrounds.of(attempt.id).is_empty();
    lane.shared.scope_ended(attempt.id, has_tasks);
    if lane.def(attempt.step).is_gated() {
        lane.later(Todo::UnlockDeclared(attempt.id));
    }
}
