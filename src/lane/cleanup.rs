//! Cleaning up: after one failed attempt before its retry, and after the whole lane.
//!
//! Cleanups and kept values are one stack, which goes newest first. Then the outputs are checked and
//! dropped, and then the hooks.

use std::sync::Arc;

use super::call::{Call, FirstPoll, Held, Todo};
use super::decide::Cause;
use super::jobs::{JobKey, JobKind, JobRef};
use super::{Lane, failure, hosts, limits, resume, retry, steps};
use crate::cx::{Attempt, Cleanup, Deferred, LaneShared, Output, Recorder, Scope, ScopeId};
use crate::error::{StepError, StepResult};
use crate::report::{CleanupReport, CleanupStatus, Detail, LaneEnding, Nanos};
use crate::runtime::AfterPause;
use crate::shape::StepIndex;
use crate::unchecked::Unchecked;

/// Decides what is left in place, before the first of the lane's last cleanups: everything, as under
/// `keep_on_failure`; what a resume can take over; or nothing.
pub(super) fn decide_what_stays(lane: &mut Lane) {
    let has_kept_guest = lane.children.has_kept_guest
        || lane.setup.as_ref().is_some_and(|it| it.has_withholding_guest());
    // A parent is not asked about the failure of its child.
    let follows_child =
        lane.failures.has_final && lane.run().pauses().is_some_and(|it| it.has_cleaned_up());
    let answer = lane
        .pause
        .answer
        .or((follows_child && !lane.signals.cancelled()).then_some(AfterPause::CleanUp));
    let is_saved = lane.resume.is_some();
    let keeps_all = match answer {
        _ if has_kept_guest => lane.run().rules().keep_on_failure || !is_saved,
        Some(AfterPause::CleanUp) => false,
        _ if !lane.failures.has_final || hosts::may_be_superseded(lane) => false,
        _ => lane.run().rules().keep_on_failure || (answer == Some(AfterPause::Keep) && !is_saved),
    };
    if let Some(resume) = lane.resume.as_ref().filter(|it| it.is_shared()) {
        let stays = keeps_all || has_kept_guest || answer == Some(AfterPause::Keep);
        (stays && lane.run().own_state().is_none()).then(|| resume.hold());
    }
    if keeps_all {
        lane.shared.withhold_cleanups();
        resume::warn_of_obstacles(lane);
    } else if is_saved && is_to_go_on(lane, has_kept_guest, answer) {
        resume::keep(lane);
    } else {
        resume::release(lane);
    }
}

/// Whether a later process is to go on with a saved lane.
fn is_to_go_on(lane: &Lane, has_kept_guest: bool, answer: Option<AfterPause>) -> bool {
    let is_retried = !lane.run().is_cancelled()
        && (lane.retries.is_lane_due() || hosts::may_be_superseded(lane));
    let is_unfinished = lane.failures.has_final
        || lane.retries.is_lane_due()
        || lane.ending != LaneEnding::Finished;
    match &lane.resume {
        Some(resume) if resume.is_shared() => !is_retried,
        _ if is_retried || lane.run().is_given_up() => false,
        _ => has_kept_guest || (is_unfinished && answer != Some(AfterPause::CleanUp)),
    }
}

/// Runs or drops the next thing that the lane holds. Says whether it did, or gives `None` if nothing
/// is left.
pub(super) fn advance(lane: &mut Lane) -> Option<bool> {
    if lane.jobs.len() > 0 || is_frozen(lane, None) {
        return Some(false);
    } else if lane.shared.is_withholding() {
        return withhold(lane).then_some(true);
    }
    if let Some(snapshots) = lane.snapshots.if_any() {
        snapshots.note_next_cleanup(lane.shared.if_any(|state| state.cleanups.newest_owner()));
    }
    (pop(lane, None) || check_outputs(lane) || drop_outputs(lane) || drop_hooks(lane, None))
        .then_some(true)
}

/// Cleans up the next thing that a step's failed attempt has left, and after the last starts the
/// backoff.
pub(super) fn undo(lane: &mut Lane, step: StepIndex) {
    let Some(failed) = lane.retries.undoing(step) else { return };
    if !retry::situation(lane, Some(failed), lane.now()).allows_step_retry() {
        // What is left of it is cleaned up with the rest of the lane.
        lane.shared.scope_ended(failed.id, || false);
        lane.shared.unlock_declared(Some(failed.id));
        steps::cancel(lane, step);
    } else if drop_hooks(lane, Some(failed.id)) {
        lane.later(Todo::Undo(step));
    } else if is_frozen(lane, Some(failed.id)) {
        lane.todo.push_after_thaw(Todo::Undo(step));
    } else if !pop(lane, Some(failed)) {
        lane.shared.unlock_declared(Some(failed.id));
        retry::back_off_step(lane, failed);
    }
}

/// A live cleanup has returned or timed out.
pub(super) fn ended(lane: &mut Lane, key: JobKey, result: StepResult) {
    let Some(job) = lane.jobs.get_mut(key) else { return };
    let (Some(scope), entry) = (job.scope(), job.entry.take()) else { return };
    match result {
        Ok(()) => {
            lane.jobs.set_deadline(key, Nanos::NEVER);
            record_end(lane, entry, CleanupStatus::Passed);
            lane.later(Todo::CancelAfterLastLook(JobRef { key, id: scope.id() }));
        }
        Err(error) => {
            let (job, _) = failure::set_aside(lane, key);
            record_end(lane, entry, CleanupStatus::Failed);
            failure::fail_scope(lane, &scope, job, error, Cause::Cleanup);
        }
    }
}

pub(super) fn record_end(lane: &mut Lane, entry: Option<u32>, status: CleanupStatus) {
    let now = lane.now();
    if status == CleanupStatus::Abandoned {
        lane.note_cancelled();
    } else if status == CleanupStatus::Failed {
        lane.shared.hosts().for_each(|host| host.state.note_failed_cleanup());
    }
    lane.recorder().update(entry, |report: &mut CleanupReport| {
        (report.status, report.end) = (status, report.start.map(|_| now));
    });
}

/// Ends a lane that has cleaned up, and gives its records. Any programs that are left are killed. If its
/// cleanups were withheld, they are left running instead, and its target is leaked.
pub(super) fn close(lane: &Arc<LaneShared>) -> Option<Box<Detail>> {
    #[cfg(feature = "process")]
    crate::cx::end_process_groups(lane, lane.is_withholding());
    let detail = Recorder::new(lane).close();
    if lane.is_withholding() {
        std::mem::forget(lane.clone());
    }
    detail
}

/// Keeps an output that no step will read until its attempt is cleaned up, since dropping it could
/// destroy evidence.
pub(super) fn keep_unused(lane: &Lane, attempt: ScopeId, output: Output) {
    if let Some(value) = output.into_value() {
        let kept = Deferred::Kept(value, "an unused output");
        lane.shared.with(|state| state.cleanups.push(attempt, kept));
    }
}

/// Whether the freeze holds up the cleanups of one attempt, or of the lane.
fn is_frozen(lane: &Lane, of: Option<ScopeId>) -> bool {
    lane.signals.frozen() && lane.shared.if_any(|state| state.cleanups.has(of))
}

/// Runs or drops the newest entry of the stack, or of one failed attempt, and says whether there was
/// one. Once that attempt's is gone, its undoing goes on.
fn pop(lane: &mut Lane, undoing: Option<Attempt>) -> bool {
    let (of, is_kept) =
        (undoing.map(|attempt| attempt.id), lane.resume.as_ref().is_some_and(|it| it.is_kept));
    match lane.shared.if_any(|state| state.cleanups.pop(of)) {
        Some(Deferred::Cleanup(cleanup))
            if is_kept && cleanup.described.as_ref().is_some_and(|it| it.is_saved()) =>
        {
            cleanup.described.iter().for_each(|entry| entry.keep());
            record_end(lane, cleanup.entry, CleanupStatus::Withheld);
            lane.call(Call::drop(cleanup.start, Held::Cleanup(cleanup.by), of));
        }
        Some(Deferred::Cleanup(cleanup)) if lane.signals.aborted() => {
            record_end(lane, cleanup.entry, CleanupStatus::Abandoned);
            lane.call(Call::drop(cleanup.start, Held::Cleanup(cleanup.by), of));
        }
        Some(Deferred::Cleanup(cleanup)) => start(lane, cleanup, undoing),
        Some(Deferred::Kept(value, name)) => {
            lane.call(Call::drop(value, Held::Kept(name), of));
            undoing.inspect(|attempt| lane.later(Todo::Undo(attempt.step)));
        }
        None => return false,
    }
    true
}

fn start(lane: &mut Lane, cleanup: Cleanup, undoing: Option<Attempt>) {
    let Cleanup { by, entry, declared, step, start, .. } = cleanup;
    let (id, now) = (lane.shared.new_id(), lane.now());
    lane.recorder().update(entry, |report: &mut CleanupReport| {
        (report.status, report.start) = (CleanupStatus::Running, Some(now));
    });
    lane.snapshots.cleanup_started(id);
    let scope = Scope::of_cleanup(id, by, declared, step, undoing);
    let (key, job) = lane.jobs.insert(id, JobKind::Cleanup(scope), now);
    job.entry = entry;
    limits::set_deadline(lane, key, now);
    lane.call(Call::Start(key, start, FirstPoll::Now));
}

/// Leaks all that the lane holds, so that nothing is deleted by a drop. Says whether it has first
/// started a cleanup that only waits.
fn withhold(lane: &mut Lane) -> bool {
    while let Some(deferred) = lane.shared.if_any(|state| state.cleanups.pop(None)) {
        match deferred {
            Deferred::Cleanup(cleanup) if cleanup.only_waits && !lane.signals.aborted() => {
                start(lane, cleanup, None);
                return true;
            }
            Deferred::Cleanup(ref cleanup) => {
                cleanup
                    .described
                    .iter()
                    .filter(|_| !cleanup.is_of_program)
                    .for_each(|entry| entry.keep());
                record_end(lane, cleanup.entry, CleanupStatus::Withheld)
            }
            Deferred::Kept(..) => {}
        }
        std::mem::forget(deferred);
    }
    std::mem::forget((
        lane.shared.take_outputs(),
        lane.shared.if_any(|state| state.hooks.take(None)),
    ));
    false
}

/// Fails the lane for each output that holds a verdict and was not read. Says whether it did.
fn check_outputs(lane: &mut Lane) -> bool {
    let unread = lane.shared.if_any(|state| state.outputs.take_unread());
    if unread.is_empty() || is_cut_short(lane) {
        return false;
    }
    let mut has_failed = false;
    for (step, output) in unread {
        let held = Unchecked::other_than_bool(lane.def(step).output_type)
            .or(output.is_false().then_some(Unchecked::Bool));
        if let Some(held) = held.filter(|_| have_later_steps_run(lane, step)) {
            let error =
                StepError::at(lane.def(step).declared, format!("it returns {}", held.problem()));
            let by = lane.shared.step_actor(step, lane.steps.record(step).attempts);
            failure::fail_actor(lane, by, None, error, Cause::Unchecked);
            has_failed = true;
        }
    }
    has_failed
}

/// Whether something that could have read an output was stopped, or never started. A cancellation that
/// stopped nothing excuses nothing.
fn is_cut_short(lane: &Lane) -> bool {
    let has_failed =
        lane.failures.has_final || lane.failures.has_rehearsed || lane.retries.is_lane_due();
    (lane.is_halted && (has_failed || lane.ending != LaneEnding::Finished))
        || lane.setup.as_ref().is_some_and(|setup| setup.has_missed_step())
}

/// Whether every step that could read this one's output has had its chance.
fn have_later_steps_run(lane: &Lane, step: StepIndex) -> bool {
    let graph = &lane.shared.id().outline.graph;
    let has_run = |later| {
        let record = lane.steps.record(later);
        record.has_passed()
            && !resume::may_have_read(lane, later, step)
            && !lane.children.has_missed_step(later, (lane.shared.lane_attempt(), record.attempts))
    };
    (step + 1..graph.len()).all(|later| has_run(later) || !graph.is_ancestor(step, later))
}

fn drop_outputs(lane: &mut Lane) -> bool {
    let outputs = lane.shared.take_outputs();
    let any = !outputs.is_empty();
    for (step, output) in outputs {
        lane.call(Call::drop(output, Held::Output(step), None));
    }
    any
}

/// Forgets the marks of one attempt, or of all, and drops its hooks. Says whether it had any hook.
fn drop_hooks(lane: &mut Lane, of: Option<ScopeId>) -> bool {
    let hooks = lane.shared.if_any(|state| {
        state.marks.forget(of);
        state.hooks.take(of)
    });
    let any = !hooks.is_empty();
    for hook in hooks {
        lane.call(Call::drop(hook.start, Held::Hook(hook.name), of));
    }
    any
}
