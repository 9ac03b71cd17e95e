//! Recording a failure, and acting on the [decision](crate::lane::decide) about it.

use std::sync::Arc;

use super::{hosts, limits, records, snapshots};
use crate::cx::{Attempt, ChildError, Scope, ScopeId};
use crate::error::StepError;
use crate::guard;
use crate::lane::call::{Call, Dropped, FailedStep, Fault};
use crate::lane::decide::{Decision, Recovery, RetryBudget, Sequel, Situation};
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::job::Job;
use crate::lane::parts::job::{JobKey, JobRef, JobStage};
use crate::lane::parts::retry::Recorded;
use crate::lane::parts::setup::SetupStage;
use crate::lane::state::Lane;
use crate::report::{ActivityKind, Actor, Failure, Nanos, Origin, Status, StopCause};
use crate::report::{Detail, Judgement, LaneEnding, LaneRecords};
use crate::runtime::StopLevel;

/// Fails a step's attempt, queue or backoff, which is left as it is until the snapshot is done.
/// `is_cleared` is false if one of its conditions is what failed.
pub(super) fn fail_step(
    lane: &mut Lane,
    key: JobKey,
    mut error: StepError,
    recovery: Recovery,
    is_cleared: bool,
    now: Nanos,
) {
    let Some(job) = lane.jobs.get(key) else { return };
    let (Some(attempt), started) = (job.attempt(), job.started()) else { return };
    let (job, entry) = (JobRef(key, job.id()), take_out_of_account(lane, key));
    error.default_line(lane.def(attempt.step).declared);
    let by = lane.shared.step_actor(attempt.step, attempt.number);
    let have_children_failed = heed_children(lane, attempt, &mut error);
    let is_own = is_cleared && !have_children_failed;
    let step = Some(FailedStep { job, attempt, started, entry, is_cleared, is_own });
    let fault = Fault { step, ..fault(lane, by, error, recovery, now) };
    lane.call(Call::Decide(Box::new(fault)));
}

/// Admits no more of a failed attempt's child lanes, and has `error` say what they did. Says whether
/// they had gone wrong.
pub(super) fn heed_children(lane: &mut Lane, attempt: Attempt, error: &mut StepError) -> bool {
    let Some(children) = lane.children_of(attempt.id) else { return false };
    children.calls().for_each(|call| call.stop(StopLevel::Drain, StopCause::Cancelled));
    let of_child = error.downcast_ref::<ChildError>().is_some_and(|error| error.first.is_some());
    let class = error.class_mut();
    (class.of_child, class.snapshot) = (of_child, children.snapshot().filter(|_| of_child));
    class.fatal |= children.has_failed_cleanup();
    children.has_failed_child() || children.error().is_some()
}

/// Fails a setup for good, because it could not list the run's lanes.
pub(super) fn fail_listing(lane: &mut Lane, key: JobKey, mut error: StepError, now: Nanos) {
    let Some(scope) = lane.jobs.get(key).and_then(|job| job.scope()) else { return };
    let entry = set_aside(lane, key);
    lane.recorder().end_activity(entry, Status::Failed, now);
    scope.declared().inspect(|declared| error.default_line(declared));
    fail_finally(lane, lane.shared.actor(&scope), error, now);
}

/// Fails the lane for what a monitor or task found.
pub(super) fn fail_lane(lane: &mut Lane, by: Actor, error: StepError, recovery: Recovery) {
    let fault = fault(lane, by, error, recovery, lane.run().now());
    lane.call(Call::Decide(Box::new(fault)));
}

/// Fails the lane for good, which takes no user code to decide.
pub(in crate::lane) fn fail_finally(lane: &mut Lane, by: Actor, error: StepError, now: Nanos) {
    let fault = fault(lane, by, error, Recovery::None, now);
    apply(lane, fault, Decision::FINAL);
}

fn fault(lane: &Lane, by: Actor, error: StepError, recovery: Recovery, now: Nanos) -> Fault {
    let class = error.class().clone();
    Fault { failure: snapshots::new_failure(lane, by, error, now), class, recovery, step: None }
}

/// Takes a failed job's result out of account, and has it cancelled after the snapshot. Gives its
/// entry in the report.
pub(super) fn set_aside(lane: &mut Lane, key: JobKey) -> Option<u32> {
    lane.later(Todo::Cancel(JobRef(key, lane.jobs.get(key)?.id())));
    take_out_of_account(lane, key)
}

fn take_out_of_account(lane: &mut Lane, key: JobKey) -> Option<u32> {
    lane.jobs.set_deadline(key, Nanos::NEVER);
    let job = lane.jobs.get_mut(key)?;
    job.set_stage(JobStage::Failed);
    job.take_entry()
}

/// Fails the lane for the code that has `scope`.
pub(super) fn fail_scope(lane: &mut Lane, scope: &Scope, error: StepError, recovery: Recovery) {
    let mut fault = fault(lane, lane.shared.actor(scope), error, recovery, lane.run().now());
    let step = scope.step().filter(|_| scope.attempt().is_none());
    fault.failure.facts_mut().started_by =
        step.map(|step| lane.shared.id().outline.step(step).clone());
    match recovery {
        Recovery::None => apply(lane, fault, Decision::FINAL),
        _ => lane.call(Call::Decide(Box::new(fault))),
    }
}

/// A context was used in a way that leaves a check unmade, which no retry or known failure excuses.
pub(super) fn misused(lane: &mut Lane, scope: &Scope, error: StepError) {
    let is_its_attempt =
        |job: &Job| job.is_live() && job.id() == scope.id() && job.attempt().is_some();
    match lane.jobs.select(is_its_attempt).pop() {
        Some(JobRef(key, _)) => fail_step(lane, key, error, Recovery::None, true, lane.run().now()),
        None => panicked(lane, scope, error),
    }
}

/// What the lane's records say of it, if its present attempt were to end so.
pub(in crate::lane) fn judge(lane: &Lane, ending: LaneEnding, is_skipped: bool) -> Judgement {
    let records = LaneRecords {
        outline: &lane.shared.id().outline,
        attempts: lane.shared.lane_attempt(),
        steps: lane.steps.records(),
        activities: &[],
        failures: &[],
        is_skipped,
        ending,
    };
    let with_lists = |detail: &mut Detail| {
        LaneRecords { activities: &detail.activities, failures: &detail.failures, ..records }
            .judge()
    };
    let judged = lane.shared.has_parts().then(|| lane.recorder().detail(with_lists));
    judged.flatten().unwrap_or_else(|| records.judge())
}

/// Makes final the failures that no retry has answered, once none is left to come.
pub(super) fn settle(lane: &mut Lane) {
    if lane.rare().lane_retry.is_due() {
        return;
    }
    for at in judge(
        lane,
        lane.rare_if_any().map(|it| it.outcome.ending).unwrap_or_default(),
        lane.is_skipped(),
    )
    .standing
    {
        let mut made_final = None;
        lane.recorder().update(Some(at as u32), |failure: &mut Failure| {
            failure.facts_mut().is_final = true;
            made_final = Some(failure.clone());
        });
        made_final.into_iter().for_each(|failure| hosts::tell_runs(lane, failure, true));
    }
}

/// What the decision about a fault depends on.
pub(in crate::lane) fn situation<'a>(lane: &'a Lane, fault: &Fault) -> Situation<'a> {
    situation_of(lane, fault.step.as_ref().map(|step| step.attempt), fault.failure.facts.at)
}

/// The same, for a failure of that attempt, or of none, that would come `now`.
pub(super) fn situation_of(lane: &Lane, attempt: Option<Attempt>, now: Nanos) -> Situation<'_> {
    let step = attempt.and_then(|attempt| {
        let retry = lane.def(attempt.step).retry()?;
        let limit = limits::of_step_retries(lane, attempt.step, now);
        Some(RetryBudget { retry, attempt: attempt.number, limit })
    });
    let is_past_retries = lane.setup_stage() > Some(SetupStage::Steps);
    let of_lane = lane.settings().retry.as_ref().filter(|_| !is_past_retries).map(|retry| {
        let limit = limits::of_lane_retries(lane, now);
        RetryBudget { retry, attempt: lane.shared.lane_attempt(), limit }
    });
    Situation {
        step,
        lane: of_lane,
        keeps_going: attempt.is_some_and(|attempt| lane.def(attempt.step).keeps_going()),
        is_halted: lane.teardown.is_halted(),
        has_failed: lane.rare_if_any().is_some_and(|rare| rare.outcome.has_failed),
        is_cancelled: lane.signals.cancelled(),
        seed: lane.run().seed(),
    }
}

/// Records a fault, starts its snapshot, and arranges what was decided.
pub(in crate::lane) fn apply(
    lane: &mut Lane,
    Fault { mut failure, step, .. }: Fault,
    decision: Decision,
) {
    let Decision { sequel, halts, refusals } = decision;
    let facts = failure.facts_mut();
    facts.is_final = sequel == Sequel::Final;
    facts.will_retry = matches!(sequel, Sequel::RetryStep(_) | Sequel::RetryLane(_));
    for refusal in refusals {
        let refusal = lane.run().note_text(&refusal);
        facts.message = format!("{} (not retried: {refusal})", facts.message).into();
    }
    match (sequel, &step) {
        (Sequel::Final, _) => {
            let abandoned = lane.rare().lane_retry.abandon();
            abandoned.iter().for_each(|recorded| make_final(lane, recorded));
        }
        (Sequel::Known(at), Some(FailedStep { attempt, .. })) => {
            let reason = &lane.def(attempt.step).known_failures()[at].reason;
            facts.known = Some(lane.run().secrets().mask(reason).into());
        }
        _ => {}
    }
    let known = facts.known.clone();
    let now = failure.facts.at;
    let recorded = snapshots::record(lane, failure);
    match (sequel, &step) {
        (Sequel::RetryStep(delay), Some(step)) => {
            lane.rare().step_retries.schedule(step.attempt, recorded, delay, step.is_cleared);
        }
        (Sequel::RetryLane(delay), _) => lane.rare().lane_retry.schedule(recorded, delay),
        (Sequel::Known(_), _) => {}
        _ => hosts::tell_runs(lane, recorded.failure, halts),
    }
    if halts {
        lane.halt();
    }
    if let Some(step) = step {
        end_attempt(lane, step, sequel, known, now);
    }
}

/// `known` is the reason, if it is a known failure.
fn end_attempt(
    lane: &mut Lane,
    failed: FailedStep,
    sequel: Sequel,
    known: Option<Arc<str>>,
    now: Nanos,
) {
    let FailedStep { job, attempt, started, mut entry, .. } = failed;
    lane.later(if known.is_some() { Todo::CancelAfterLastLook(job) } else { Todo::Cancel(job) });
    if matches!(sequel, Sequel::RetryStep(_) | Sequel::RetryLane(_)) {
        lane.rare().step_retries.note_flake(attempt.step);
    }
    let is_retried = matches!(sequel, Sequel::RetryStep(_));
    if is_retried && attempt.number == 1 {
        // The step's record cannot tell of an attempt that is not its only one.
        let by = lane.shared.step_actor(attempt.step, 1);
        entry = lane.recorder().begin_activity(ActivityKind::Attempt, by, started, None);
    }
    lane.recorder().end_activity(entry, Status::Failed, now);
    if is_retried {
        return;
    }
    let (step, keeps_going) = (attempt.step, lane.def(attempt.step).keeps_going());
    if keeps_going || known.is_some() {
        lane.rare().soft.begin_stopping(step);
    }
    match known {
        Some(reason) => {
            lane.rare().soft.note_known(step, reason.clone());
            records::skip_step(lane, step, reason, !keeps_going, now);
        }
        None => records::finish_step(lane, step, Status::Failed, None, now),
    }
}

/// For a failure whose retry will not come.
fn make_final(lane: &Lane, recorded: &Recorded) {
    let update = |failure: &mut Failure| failure.facts_mut().is_final = true;
    lane.recorder().update(recorded.entry, update);
}

/// The undoing of the attempt `owner` went wrong, so the failure that it was to be retried for is
/// final. Call this before recording what went wrong, which then comes second.
pub(super) fn forbid_retry(lane: &mut Lane, owner: ScopeId) {
    if lane.teardown.is_halted() {
        return;
    }
    let retries = &lane.rare().step_retries;
    let Some(step) = retries.step_of(owner) else { return };
    if let Some(recorded) = retries.failure(step).cloned() {
        make_final(lane, &recorded);
        records::finish_step(lane, step, Status::Failed, None, lane.run().now());
    }
}

/// Notes an error that came too late to count. A panic is a fault whenever it comes.
pub(super) fn note_late_error(lane: &mut Lane, scope: &Scope, error: StepError) {
    let by = lane.shared.actor(scope);
    let noted = match error.class().panic {
        true => Err(error),
        false => {
            guard::catch(|| lane.recorder().note(by, &format_args!("ended late, with: {error:#}")))
        }
    };
    if let Err(panic) = noted {
        panicked(lane, scope, panic);
    }
}

/// Fails the lane for good with a panic that no retry may hide, unless a hook answers for it.
pub(super) fn panicked(lane: &mut Lane, scope: &Scope, panic: StepError) {
    match scope.hook() {
        Some(hook) => snapshots::hook_failed(lane, hook.clone(), panic, None),
        None => {
            forbid_retry(lane, scope.owner());
            fail_scope(lane, scope, panic, Recovery::None);
        }
    }
}

/// Something that the lane held panicked as it was dropped.
pub(in crate::lane) fn drop_panicked(
    lane: &mut Lane,
    dropped: Dropped,
    undoing: Option<ScopeId>,
    panic: StepError,
) {
    let drop_of =
        |what| lane.shared.new_actor(Origin::Cleanup, format!("drop of {what}").into(), 1);
    let by = match dropped {
        Dropped::Unstarted(_, Some(hook)) => {
            return snapshots::hook_failed(lane, hook, panic, None);
        }
        Dropped::Unstarted(by, None) => by,
        Dropped::Kept(name) => drop_of(name.to_owned()),
        Dropped::Cleanup(by) => drop_of(by.to_string()),
        Dropped::Hook(name) => drop_of(format!("hook '{name}'")),
        Dropped::Output(step) => {
            drop_of(format!("the output of '{}'", lane.shared.id().outline.step(step)))
        }
    };
    if let Some(attempt) = undoing {
        forbid_retry(lane, attempt);
    }
    fail_finally(lane, by, panic, lane.run().now());
}
