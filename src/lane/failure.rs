//! The one path of a failure, whether it is an error, a panic or a timeout, and whoever had it.
//!
//! 1. [`record`]: it enters the report, marked with what the plan [intends](super::decide::intend) to
//!    follow it. Hooks are told that, and `max_failures` counts it now. Nothing is touched yet.
//! 2. The [`snapshot`] is taken, while the lane does not advance.
//! 3. [`resolve`] has it [decided](super::decide::decide) what does follow, since more may have failed
//!    meanwhile.
//! 4. [`act`] does that.

use std::sync::Arc;

use super::call::{Call, Dropped, FailedAttempt, Fault, Held, Todo};
use super::decide::{self, Action, Intent, Recovery, Sequel, Situation};
use super::jobs::{Job, JobKey, JobRef, JobState};
use super::retry::{self, Recorded};
use super::{Lane, hosts, snapshot, steps};
use crate::cx::{Attempt, Scope};
use crate::error::{Class, StepError, StepResult};
use crate::guard;
use crate::report::{ActivityKind, Actor, Failure, FailureKind, Nanos, Origin, Status};
use crate::runtime::AfterSnapshot;

#[derive(Default)]
pub(super) struct Failures {
    /// Those that wait for their snapshot to end.
    unresolved: Vec<Unresolved>,
    pub(super) has_final: bool,
    /// Whether a rehearsal has halted the lane.
    pub(super) has_rehearsed: bool,
}

struct Unresolved {
    sequel: Sequel,
    job: Option<JobRef>,
    /// Whether it is what halted the lane.
    halts: bool,
    of_runs: Vec<AfterSnapshot>,
}

/// Stage 1, which also starts stage 2.
pub(super) fn record(lane: &mut Lane, fault: Fault, Intent { sequel, halts, refusals }: Intent) {
    let Fault { mut failure, job, attempt, .. } = fault;
    let step = attempt.as_ref().map(|failed| failed.attempt.step);
    let facts = failure.facts_mut();
    facts.is_final = sequel == Sequel::Final;
    facts.will_retry = matches!(sequel, Sequel::RetryStep(_) | Sequel::RetryLane(_));
    for refusal in refusals {
        facts.message =
            format!("{} (not retried: {})", facts.message, lane.run().note_text(&refusal)).into();
    }
    if let (Sequel::Known(at), Some(step)) = (sequel, step) {
        facts.known =
            Some(lane.run().secrets().mask(&lane.def(step).known_failures()[at].reason).into());
    } else if sequel == Sequel::Final {
        retry::abandon_lane(lane);
    }

    let entry = snapshot::take(lane, &mut failure);
    let (known, now) = (failure.facts.known.clone(), failure.facts.at);
    let of_runs = if sequel == Sequel::Final { count(lane, &failure, halts) } else { Vec::new() };
    match (sequel, &attempt) {
        (Sequel::RetryStep(delay), Some(failed)) => {
            lane.retries.schedule_step(
                failed.attempt,
                Recorded { entry, failure },
                delay,
                failed.is_cleared,
            );
        }
        (Sequel::RetryLane(delay), _) => {
            lane.retries.schedule_lane(step, Recorded { entry, failure }, delay)
        }
        _ => {}
    }
    await_snapshot(lane, Unresolved { sequel, job, halts, of_runs });
    attempt.into_iter().for_each(|failed| end_attempt(lane, failed, sequel, known.clone(), now));
}

/// Stage 3, for each failure whose snapshot has ended. Says whether there was any.
pub(super) fn resolve(lane: &mut Lane) -> bool {
    let failures = std::mem::take(&mut lane.failures.unresolved);
    let any = !failures.is_empty();
    for failure in failures {
        let action = decide::decide(failure.sequel, failure.halts, lane.is_halted);
        act(lane, failure, action);
    }
    any
}

/// Stage 4. A retry follows by itself once the failed job is gone.
fn act(lane: &mut Lane, Unresolved { job, of_runs, .. }: Unresolved, action: Action) {
    of_runs.into_iter().for_each(AfterSnapshot::carry_out);
    hosts::leave_barriers(lane);
    lane.is_stop_due |= action == Action::StopLane;
    let stop = if action == Action::CancelJobAfterLastLook {
        Todo::CancelAfterLastLook
    } else {
        Todo::Cancel
    };
    job.into_iter().for_each(|job| lane.later(stop(job)));
}

fn await_snapshot(lane: &mut Lane, mut failure: Unresolved) {
    // A lane is stopped once. Later failures, such as its cleanups', stop only their own job.
    failure.halts = failure.halts && !std::mem::replace(&mut lane.is_halted, true);
    lane.failures.unresolved.push(failure);
}

fn count(lane: &mut Lane, failure: &Failure, halts: bool) -> Vec<AfterSnapshot> {
    lane.failures.has_final = true;
    hosts::tell_runs(lane, failure, halts)
}

/// Ends the failed attempt in the report, and its step too unless that is to be retried.
fn end_attempt(
    lane: &mut Lane,
    failed: FailedAttempt,
    sequel: Sequel,
    known: Option<Arc<str>>,
    now: Nanos,
) {
    let FailedAttempt { attempt: Attempt { step, number, .. }, started, mut entry, .. } = failed;
    let is_retried = matches!(sequel, Sequel::RetryStep(_));
    if is_retried && number == 1 {
        // The step's record cannot tell of an attempt that is not its only one.
        let by = lane.shared.step_actor(step, 1);
        entry = lane.recorder().begin_activity(ActivityKind::Attempt, by, started, None);
    }
    lane.recorder().end_activity(entry, Status::Failed, now);
    if is_retried {
        return;
    }
    let keeps_going = lane.def(step).keeps_going();
    if keeps_going || known.is_some() {
        lane.steps.begin_stopping(step);
    }
    match known {
        Some(reason) => {
            lane.steps.note_known(step, reason.clone());
            steps::skip(lane, step, reason, !keeps_going, now);
        }
        None => steps::finish(lane, step, Status::Failed, None, now),
    }
}

/// What the plan's intent for a fault depends on.
pub(super) fn situation<'a>(lane: &'a Lane, fault: &Fault) -> Situation<'a> {
    let (attempt, now) =
        (fault.attempt.as_ref().map(|failed| failed.attempt), fault.failure.facts.at);
    Situation {
        step: attempt.and_then(|attempt| retry::step_budget(lane, attempt, now)),
        lane: retry::lane_budget(lane, now),
        keeps_going: attempt.is_some_and(|attempt| lane.def(attempt.step).keeps_going()),
        is_halted: lane.is_halted,
        is_cancelled: lane.signals.cancelled(),
        seed: lane.run().seed(),
    }
}

// The ways into stage 1.

/// Fails a step's attempt, queue or backoff. `is_cleared` is false if one of its conditions is what
/// failed.
pub(super) fn of_attempt(
    lane: &mut Lane,
    key: JobKey,
    mut error: StepError,
    recovery: Recovery,
    is_cleared: bool,
    now: Nanos,
) {
    let Some((attempt, started)) =
        lane.jobs.get(key).and_then(|job| Some((job.attempt()?, job.started)))
    else {
        return;
    };
    let (job, entry) = set_aside(lane, key);
    error.default_line(lane.def(attempt.step).declared);
    let have_children_failed = lane.children.heed(attempt.id, &mut error);
    let is_own = is_cleared && !have_children_failed;
    let by = lane.shared.step_actor(attempt.step, attempt.number);
    let attempt = Some(FailedAttempt { attempt, started, entry, is_cleared, is_own });
    let fault = Fault { job, attempt, ..fault(lane, by, error, recovery, now) };
    raise(lane, fault);
}

/// Fails the lane for the code that has `scope`. `job` is its job, if that has been [set aside](set_aside).
pub(super) fn of_scope(
    lane: &mut Lane,
    scope: &Scope,
    job: Option<JobRef>,
    error: StepError,
    recovery: Recovery,
) {
    let mut fault =
        Fault { job, ..fault(lane, lane.shared.actor(scope), error, recovery, lane.now()) };
    let step = scope.step().filter(|_| scope.attempt().is_none());
    fault.failure.facts_mut().started_by =
        step.map(|step| lane.shared.id().outline.step(step).clone());
    raise(lane, fault);
}

/// Fails a setup for good, because it could not list the run's lanes.
pub(super) fn of_listing(lane: &mut Lane, key: JobKey, mut error: StepError, now: Nanos) {
    let Some(scope) = lane.jobs.get(key).and_then(Job::scope) else { return };
    let (job, entry) = set_aside(lane, key);
    lane.recorder().end_activity(entry, Status::Failed, now);
    scope.declared().inspect(|declared| error.default_line(declared));
    of_scope(lane, &scope, job, error, Recovery::None);
}

/// Fails the lane in the name of something that has no job.
pub(super) fn of_actor(lane: &mut Lane, by: Actor, error: StepError, recovery: Recovery) {
    let fault = fault(lane, by, error, recovery, lane.now());
    raise(lane, fault);
}

/// Fails the lane for good with what no retry may hide, such as a panic in a drop, unless it is a hook's.
pub(super) fn beyond_retry(lane: &mut Lane, scope: &Scope, error: StepError) {
    if let Some(hook) = scope.hook() {
        return of_hook(lane, hook.clone(), error, None);
    }
    retry::abandon_step(lane, scope.owner());
    of_scope(lane, scope, None, error, Recovery::None);
}

/// A context was used in a way that leaves a check unmade, which no retry or known failure excuses.
pub(super) fn of_misuse(lane: &mut Lane, scope: &Scope, error: StepError) {
    let is_its_attempt =
        |job: &Job| job.is_live() && job.id == scope.id() && job.attempt().is_some();
    match lane.jobs.select(is_its_attempt).pop() {
        Some(job) => of_attempt(lane, job.key, error, Recovery::None, true, lane.now()),
        None => beyond_retry(lane, scope, error),
    }
}

/// Something that the lane held panicked as it was dropped.
pub(super) fn of_drop(lane: &mut Lane, Dropped { what, undoing }: Dropped, panic: StepError) {
    let drop_of =
        |what| lane.shared.new_actor(Origin::Cleanup, format!("drop of {what}").into(), 1);
    let by = match what {
        Held::Unstarted(_, Some(hook)) => return of_hook(lane, hook, panic, None),
        Held::Unstarted(by, None) => by,
        Held::Kept(name) => drop_of(name.to_owned()),
        Held::Cleanup(by) => drop_of(by.to_string()),
        Held::Hook(name) => drop_of(format!("hook '{name}'")),
        Held::Output(step) => {
            drop_of(format!("the output of '{}'", lane.shared.id().outline.step(step)))
        }
    };
    undoing.into_iter().for_each(|attempt| retry::abandon_step(lane, attempt));
    of_actor(lane, by, panic, Recovery::None);
}

/// Notes an error that came too late to count. A panic is a fault whenever it comes.
pub(super) fn note_late(lane: &mut Lane, scope: &Scope, error: StepError) {
    let note = || {
        lane.recorder().note(lane.shared.actor(scope), &format_args!("ended late, with: {error:#}"))
    };
    let noted = if error.class().panic { Err(error) } else { guard::catch(note) };
    noted.unwrap_or_else(|panic| beyond_retry(lane, scope, panic));
}

/// Takes a failed job's result out of account. Gives the job, and its entry in the report.
pub(super) fn set_aside(lane: &mut Lane, key: JobKey) -> (Option<JobRef>, Option<u32>) {
    lane.jobs.set_deadline(key, Nanos::NEVER);
    let Some(job) = lane.jobs.get_mut(key) else { return (None, None) };
    job.state = JobState::Failed;
    (Some(JobRef { key, id: job.id }), job.entry.take())
}

fn raise(lane: &mut Lane, fault: Fault) {
    match fault.recovery {
        Recovery::None => record(lane, fault, Intent::FINAL),
        _ => lane.call(Call::Record(Box::new(fault))),
    }
}

fn fault(lane: &Lane, by: Actor, error: StepError, recovery: Recovery, now: Nanos) -> Fault {
    let class = error.class().clone();
    Fault { failure: new_failure(lane, by, error, now), class, recovery, job: None, attempt: None }
}

fn new_failure(lane: &Lane, by: Actor, error: StepError, now: Nanos) -> Failure {
    let mut failure = lane.run().new_failure(by, error, now);
    failure.facts_mut().lane = lane.shared.reported_id().cloned();
    failure
}

// Failures that leave out some of the stages.

/// Makes final those that no retry has answered, once none is left to come. Each has had its snapshot.
pub(super) fn settle(lane: &mut Lane) {
    if lane.retries.is_lane_due() {
        return;
    }
    for entry in steps::judge(lane, lane.ending, lane.steps.is_skipped()).standing {
        let Some(failure) = retry::make_final(lane, Some(entry as u32)) else { continue };
        let of_runs = count(lane, &failure, true);
        await_snapshot(lane, Unresolved { sequel: Sequel::Final, job: None, halts: true, of_runs });
    }
}

/// A live hook has returned or timed out.
pub(super) fn hook_ended(lane: &mut Lane, key: JobKey, result: StepResult, now: Nanos) {
    let Some(job) = lane.jobs.get_mut(key) else { return };
    let (entry, scope) = (job.entry.take(), job.scope());
    lane.recorder().end_activity(
        entry,
        if result.is_ok() { Status::Passed } else { Status::Failed },
        now,
    );
    if let (Err(error), Some(scope)) = (result, scope) {
        of_hook(lane, lane.shared.actor(&scope), error, None);
    }
    lane.call(Call::DropJob(key));
}

/// Records a hook's failure, which takes no snapshot and changes no verdict outside a rehearsal.
pub(super) fn of_hook(lane: &mut Lane, by: Actor, error: StepError, kind: Option<FailureKind>) {
    let mut failure = new_failure(lane, by, error, lane.now());
    let facts = failure.facts_mut();
    facts.kind = kind.unwrap_or(facts.kind);
    facts.is_final = lane.run().rules().is_rehearsal() && facts.kind != FailureKind::Cancelled;
    facts.snapshot = lane.snapshots.current();
    lane.recorder().add(failure.clone());
    if failure.is_final() {
        retry::abandon_lane(lane);
        let of_runs = count(lane, &failure, true);
        await_snapshot(lane, Unresolved { sequel: Sequel::Final, job: None, halts: true, of_runs });
    }
}

/// Has an attempt that has passed go through all that a final failure does within its lane, which
/// fails neither the lane nor the run.
pub(super) fn rehearse(
    lane: &mut Lane,
    key: JobKey,
    Attempt { step, number, .. }: Attempt,
    now: Nanos,
) {
    let (job, entry) = set_aside(lane, key);
    let error = StepError::at(lane.def(step).declared, "this failure is only a rehearsal");
    let mut failure = new_failure(lane, lane.shared.step_actor(step, number), error, now);
    failure.facts_mut().rehearsed = true;
    snapshot::take(lane, &mut failure);
    let halts = !lane.def(step).keeps_going();
    lane.failures.has_rehearsed |= halts;
    if !halts {
        lane.steps.begin_stopping(step);
    }
    await_snapshot(lane, Unresolved { sequel: Sequel::Final, job, halts, of_runs: Vec::new() });
    lane.recorder().end_activity(entry, Status::Passed, now);
    steps::finish(lane, step, Status::Passed, None, now);
}

/// Takes a snapshot for a reason outside the lane, which is recorded but fails nothing.
pub(super) fn witness(lane: &mut Lane, by: Actor, kind: FailureKind, message: String) {
    if !snapshot::has_hooks(lane) {
        return snapshot::wait_for_hosts(lane);
    }
    let mut failure = new_failure(lane, by, StepError::new(message, Class::default()), lane.now());
    (failure.facts_mut().is_final, failure.facts_mut().kind) = (false, kind);
    snapshot::take(lane, &mut failure);
}
