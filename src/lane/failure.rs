//! The one path of a failure, whether it is an error, a panic or a timeout, and whoever had it.
//!
//! 1. [`record`]: it enters the report, marked with what the plan [intends](super::decide::intend) to
//!    follow it. Hooks are told that, and `max_failures` counts it now. Nothing is touched yet.
//! 2. The [`snapshot`] is taken, while the lane does not advance. A [`pause`] may follow.
//! 3. [`resolve`] has it [decided](super::decide::decide) what does follow, since more may have failed
//!    meanwhile.
//! 4. [`act`] does that.

use std::sync::Arc;

use super::call::{Call, Dropped, FailedAttempt, Fault, Held, Todo};
use super::decide::{self, Action, Cause, Intent, Sequel};
use super::jobs::{Job, JobKey, JobRef, JobState};
use super::lazy::shared_default;
use super::retry::{self, Recorded};
use super::{Lane, hosts, pause, resume, snapshot, steps};
use crate::cx::{Attempt, Scope, ScopeId};
use crate::error::{StepError, StepResult};
use crate::guard;
use crate::report::{ActivityKind, Actor, Failure, FailureKind, Nanos, Origin, Status};
use crate::runtime::{AfterPause, AfterSnapshot};

#[derive(Default)]
pub(super) struct Failures {
    /// Those that wait for their snapshot to end.
    unresolved: Vec<Unresolved>,
    /// Those that are final unless the answer to a pause has them retried.
    in_doubt: Vec<RecordedFault>,
    pub(super) has_final: bool,
    /// Whether a rehearsal has halted the lane.
    pub(super) has_rehearsed: bool,
}

shared_default!(Failures);

struct RecordedFault {
    recorded: Recorded,
    cause: Cause,
    stems_from: Option<ScopeId>,
    job: Option<JobRef>,
    attempt: Option<FailedAttempt>,
    halts: bool,
}

struct Unresolved {
    sequel: Sequel,
    job: Option<JobRef>,
    /// Whether it is what halted the lane.
    halts: bool,
    /// What its run and its ancestors' runs then do, such as cancel their other lanes.
    run_actions: Vec<AfterSnapshot>,
}

/// Stage 1, which also starts stage 2.
pub(super) fn record(lane: &mut Lane, fault: Fault, Intent { sequel, halts, refusals }: Intent) {
    let Fault { mut failure, class, cause, stems_from, job, attempt } = fault;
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
    }
    resume::note_failure(lane, &failure);
    let is_in_doubt = sequel == Sequel::Final
        && pause::ask_about(lane, &failure, &class, cause)
        && !cause.rules_out_retries();
    if !is_in_doubt {
        // The failures that lose their retry become final first, so that they stay the first cause.
        retry::withdraw(lane, decide::withdrawal(cause, sequel, lane.is_halted), stems_from);
    }
    let entry = snapshot::take(lane, &mut failure);
    pause::note_snapshot(lane, failure.facts.snapshot);
    let fault = RecordedFault {
        recorded: Recorded { entry, failure },
        cause,
        stems_from,
        job,
        attempt,
        halts,
    };
    if is_in_doubt { lane.failures.in_doubt.push(fault) } else { schedule(lane, fault, sequel) }
}

/// Counts a failure, or makes its retry due.
fn schedule(lane: &mut Lane, fault: RecordedFault, sequel: Sequel) {
    let RecordedFault { recorded: Recorded { entry, failure }, cause, job, attempt, halts, .. } =
        fault;
    let step = attempt.as_ref().map(|failed| failed.attempt.step);
    let (known, now) = (failure.facts.known.clone(), failure.facts.at);
    let run_actions =
        if sequel == Sequel::Final { count(lane, &failure, halts) } else { Vec::new() };
    match (sequel, &attempt) {
        (Sequel::RetryStep(delay), Some(failed)) => {
            lane.retries.schedule_step(
                failed.attempt,
                Recorded { entry, failure },
                delay,
                cause != Cause::Condition,
            );
        }
        (Sequel::RetryLane(delay), _) => {
            lane.retries.schedule_lane(step, Recorded { entry, failure }, delay)
        }
        _ => {}
    }
    await_snapshot(lane, Unresolved { sequel, job, halts, run_actions });
    attempt.into_iter().for_each(|failed| end_attempt(lane, failed, sequel, known.clone(), now));
}

/// Stage 3, for each failure whose snapshot has ended. Says whether there was any.
#[inline]
pub(super) fn resolve(lane: &mut Lane) -> bool {
    if lane.failures.if_any().is_none_or(|it| it.unresolved.is_empty() && it.in_doubt.is_empty()) {
        return false;
    }
    follow_answer(lane);
    for failure in std::mem::take(&mut lane.failures.unresolved) {
        let action = decide::decide(failure.sequel, failure.halts, lane.is_halted);
        act(lane, failure, action);
    }
    true
}

/// Whether a pause may offer a retry.
pub(super) fn can_be_retried(lane: &Lane) -> bool {
    sequel_of(lane, Some(AfterPause::Retry)) != Sequel::Final
}

fn sequel_of(lane: &Lane, answer: Option<AfterPause>) -> Sequel {
    let causes = lane.failures.in_doubt.iter().map(|it| it.cause);
    decide::after_pause(answer, causes, &retry::situation(lane, None, lane.now()))
}

/// Has the failures that a pause held in doubt retried, or lets them stand.
fn follow_answer(lane: &mut Lane) {
    let sequel = sequel_of(lane, lane.pause.answer);
    for mut fault in std::mem::take(&mut lane.failures.in_doubt) {
        if sequel == Sequel::Final {
            retry::withdraw(
                lane,
                decide::withdrawal(fault.cause, sequel, lane.is_halted),
                fault.stems_from,
            );
        } else {
            let grant = |it: &mut Failure| {
                (it.facts_mut().is_final, it.facts_mut().will_retry) = (false, true)
            };
            grant(&mut fault.recorded.failure);
            lane.recorder().update(fault.recorded.entry, grant);
            fault.halts = matches!(sequel, Sequel::RetryLane(_));
        }
        schedule(lane, fault, sequel);
    }
}

/// Stage 4. A retry follows by itself once the failed job is gone.
fn act(lane: &mut Lane, Unresolved { job, run_actions, .. }: Unresolved, action: Action) {
    run_actions.into_iter().for_each(AfterSnapshot::carry_out);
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
    let of_all = snapshot::ask_all_lanes(lane, failure, halts);
    let of_own_run = of_all.unwrap_or_else(|| hosts::count(&lane.shared, failure));
    of_own_run.into_iter().chain(hosts::tell_ancestors(&lane.shared, failure)).collect()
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

// The ways into stage 1.

/// Fails a step's attempt, queue or backoff.
pub(super) fn fail_attempt(
    lane: &mut Lane,
    key: JobKey,
    mut error: StepError,
    cause: Cause,
    now: Nanos,
) {
    let Some((attempt, started)) =
        lane.jobs.get(key).and_then(|job| Some((job.attempt()?, job.started)))
    else {
        return;
    };
    let (job, entry) = set_aside(lane, key);
    error.default_line(lane.def(attempt.step).declared);
    lane.children.drain(attempt.id);
    lane.children.annotate(attempt.id, &mut error);
    let by = lane.shared.step_actor(attempt.step, attempt.number);
    let attempt = Some(FailedAttempt { attempt, started, entry });
    let fault = Fault { job, attempt, ..fault(lane, by, error, cause, now) };
    raise(lane, fault);
}

/// Fails the lane for the code that has `scope`. `job` is its job, if that has been [set aside](set_aside).
pub(super) fn fail_scope(
    lane: &mut Lane,
    scope: &Scope,
    job: Option<JobRef>,
    error: StepError,
    cause: Cause,
) {
    let mut fault = Fault {
        job,
        stems_from: Some(scope.owner()),
        ..fault(lane, lane.shared.actor(scope), error, cause, lane.now())
    };
    let step = scope.step().filter(|_| scope.attempt().is_none());
    fault.failure.facts_mut().started_by =
        step.map(|step| lane.shared.id().outline.step(step).clone());
    raise(lane, fault);
}

/// Fails a setup for good, because it could not list the run's lanes.
pub(super) fn fail_listing(lane: &mut Lane, key: JobKey, mut error: StepError, now: Nanos) {
    let Some(scope) = lane.jobs.get(key).and_then(Job::scope) else { return };
    let (job, entry) = set_aside(lane, key);
    lane.recorder().end_activity(entry, Status::Failed, now);
    scope.declared().inspect(|declared| error.default_line(declared));
    fail_scope(lane, &scope, job, error, Cause::Listing);
}

/// Fails the lane in the name of something that has no job.
pub(super) fn fail_actor(
    lane: &mut Lane,
    by: Actor,
    stems_from: Option<ScopeId>,
    error: StepError,
    cause: Cause,
) {
    let fault = Fault { stems_from, ..fault(lane, by, error, cause, lane.now()) };
    raise(lane, fault);
}

/// Fails the lane for code that has no live job, or fails only the hook that this code came from.
pub(super) fn fail_lane_or_hook(lane: &mut Lane, scope: &Scope, error: StepError, cause: Cause) {
    match scope.hook() {
        Some(hook) => fail_hook(lane, hook.clone(), error, None),
        None => fail_scope(lane, scope, None, error, cause),
    }
}

/// A context was used in a way that leaves a check unmade, which no retry or known failure excuses.
pub(super) fn fail_misuse(lane: &mut Lane, scope: &Scope, error: StepError) {
    let is_its_attempt =
        |job: &Job| job.is_live() && job.id == scope.id() && job.attempt().is_some();
    match lane.jobs.select(is_its_attempt).pop() {
        Some(job) => fail_attempt(lane, job.key, error, Cause::Unchecked, lane.now()),
        None => fail_lane_or_hook(lane, scope, error, Cause::Unchecked),
    }
}

/// Something that the lane held panicked as it was dropped.
pub(super) fn fail_drop(lane: &mut Lane, Dropped { what, undoing }: Dropped, panic: StepError) {
    let drop_of =
        |what| lane.shared.new_actor(Origin::Cleanup, format!("drop of {what}").into(), 1);
    let by = match what {
        Held::Unstarted(_, Some(hook)) => return fail_hook(lane, hook, panic, None),
        Held::Unstarted(by, None) => by,
        Held::Kept(name) => drop_of(name.to_owned()),
        Held::Cleanup(by) => drop_of(by.to_string()),
        Held::Hook(name) => drop_of(format!("hook '{name}'")),
        Held::Output(step) => {
            drop_of(format!("the output of '{}'", lane.shared.id().outline.step(step)))
        }
    };
    fail_actor(lane, by, undoing, panic, Cause::DropPanic);
}

/// Notes an error that came too late to count. A panic is a fault whenever it comes.
pub(super) fn note_late(lane: &mut Lane, scope: &Scope, error: StepError) {
    let note = || {
        lane.recorder().note(lane.shared.actor(scope), &format_args!("ended late, with: {error:#}"))
    };
    let noted = if error.class().panic { Err(error) } else { guard::catch(note) };
    noted.unwrap_or_else(|panic| fail_lane_or_hook(lane, scope, panic, Cause::DropPanic));
}

/// Takes a failed job's result out of account. Gives the job, and its entry in the report.
pub(super) fn set_aside(lane: &mut Lane, key: JobKey) -> (Option<JobRef>, Option<u32>) {
    lane.jobs.set_deadline(key, Nanos::NEVER);
    let Some(job) = lane.jobs.get_mut(key) else { return (None, None) };
    job.state = JobState::Failed;
    (Some(JobRef { key, id: job.id }), job.entry.take())
}

/// Has the driver ask the user's `only_if` and `known_failure` first, unless they have no say.
fn raise(lane: &mut Lane, fault: Fault) {
    match fault.cause.rules_out_retries() {
        true => record(lane, fault, Intent::FINAL),
        false => lane.call(Call::Record(Box::new(fault))),
    }
}

fn fault(lane: &Lane, by: Actor, error: StepError, cause: Cause, now: Nanos) -> Fault {
    let (class, failure) = (error.class().clone(), lane.new_failure(by, error, now));
    Fault { failure, class, cause, stems_from: None, job: None, attempt: None }
}

// Failures that leave out some of the stages.

/// Makes final those that no retry has answered, once none is left to come. Each has had its snapshot.
pub(super) fn settle(lane: &mut Lane) {
    if lane.retries.if_any().is_none_or(|retries| retries.is_lane_due()) {
        return;
    }
    for entry in steps::judge(lane, lane.ending, lane.steps.is_skipped()).standing {
        let Some(failure) = retry::make_final(lane, Some(entry as u32)) else { continue };
        let run_actions = count(lane, &failure, true);
        await_snapshot(
            lane,
            Unresolved { sequel: Sequel::Final, job: None, halts: true, run_actions },
        );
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
        fail_hook(lane, lane.shared.actor(&scope), error, None);
    }
    lane.call(Call::DropJob(key));
}

/// Records a hook's failure, which takes no snapshot and changes no verdict outside a rehearsal.
pub(super) fn fail_hook(lane: &mut Lane, by: Actor, error: StepError, kind: Option<FailureKind>) {
    let mut failure = lane.new_failure(by, error, lane.now());
    let facts = failure.facts_mut();
    facts.kind = kind.unwrap_or(facts.kind);
    facts.is_final = lane.run().rules().is_rehearsal() && facts.kind != FailureKind::Cancelled;
    snapshot::add_failure_of_hook(lane, &mut failure);
    if failure.is_final() {
        retry::withdraw(
            lane,
            decide::withdrawal(Cause::RehearsedHook, Sequel::Final, lane.is_halted),
            None,
        );
        let run_actions = count(lane, &failure, true);
        await_snapshot(
            lane,
            Unresolved { sequel: Sequel::Final, job: None, halts: true, run_actions },
        );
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
    let mut failure = lane.new_failure(lane.shared.step_actor(step, number), error, now);
    failure.facts_mut().rehearsed = true;
    snapshot::take(lane, &mut failure);
    let halts = !lane.def(step).keeps_going();
    lane.failures.has_rehearsed |= halts;
    if !halts {
        lane.steps.begin_stopping(step);
    }
    await_snapshot(lane, Unresolved { sequel: Sequel::Final, job, halts, run_actions: Vec::new() });
    lane.recorder().end_activity(entry, Status::Passed, now);
    steps::finish(lane, step, Status::Passed, None, now);
}
