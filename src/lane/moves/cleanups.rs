//! Running cleanups, and letting go of what the lane holds: kept values, outputs and hooks.

use super::failing;
use crate::cx::{Attempt, Cleanup, Deferred, Output, Scope, ScopeId};
use crate::error::StepError;
use crate::error::StepResult;
use crate::lane::call::{Call, Dropped, FirstPoll};
use crate::lane::decide::Recovery;
use crate::lane::parts::agenda::Todo;
use crate::lane::parts::job::{Job, JobKey, JobKind, JobRef};
use crate::lane::state::Lane;
use crate::report::{CleanupReport, CleanupStatus, Nanos};
use crate::shape::StepIndex;
use crate::unchecked::Unchecked;

/// Whether the freeze holds up the cleanups of one attempt, or of the lane.
pub(super) fn are_frozen(lane: &Lane, of: Option<ScopeId>) -> bool {
    lane.signals.frozen() && lane.shared.if_any(|parts| parts.cleanups.has(of))
}

/// Runs or drops the next thing that the lane holds: the stack, then the outputs, then the hooks.
/// Says whether there was any.
pub(super) fn release_next(lane: &mut Lane) -> bool {
    if lane.teardown.is_withholding() {
        return withhold(lane);
    }
    let (owner, has_more) = lane.shared.if_any(|parts| {
        let is_rest_empty =
            parts.outputs.is_empty() && parts.hooks.is_empty() && parts.marks.is_empty();
        (parts.cleanups.newest_owner(), !is_rest_empty)
    });
    if lane.rare_if_any().is_some() {
        lane.rare().hook_scopes.next_is_of(owner);
    }
    (owner.is_some() && pop(lane, None))
        || (has_more && (check_outputs(lane) || drop_outputs(lane) || drop_hooks(lane, None)))
}

/// Runs or drops the newest entry of the stack, or of one failed attempt, and says whether there
/// was one. Once that attempt's is gone, its undoing goes on.
pub(super) fn pop(lane: &mut Lane, undoing: Option<Attempt>) -> bool {
    let of = undoing.map(|attempt| attempt.id);
    match lane.shared.if_any(|parts| parts.cleanups.pop(of)) {
        Some(Deferred::Cleanup(cleanup)) if lane.signals.aborted() => {
            record_end(lane, cleanup.entry, CleanupStatus::Abandoned);
            lane.call(Call::DropValue(Box::new(cleanup.start), Dropped::Cleanup(cleanup.by), of));
        }
        Some(Deferred::Cleanup(cleanup)) => start(lane, cleanup, undoing),
        Some(Deferred::Kept(value, name)) => {
            lane.call(Call::DropValue(Box::new(value), Dropped::Kept(name), of));
            undoing.inspect(|attempt| lane.later(Todo::Undo(attempt.step)));
        }
        None => return false,
    }
    true
}

/// Keeps an output that no step will read until its attempt is cleaned up, since dropping it
/// could destroy evidence.
pub(super) fn keep_unused(lane: &Lane, attempt: ScopeId, output: Output) {
    if let Some(value) = output.into_value() {
        let kept = Deferred::Kept(value, "an unused output");
        lane.shared.with(|parts| parts.cleanups.push(attempt, kept));
    }
}

/// Leaks all that the lane holds, so that nothing is deleted by a drop. Says whether it has first
/// started a cleanup that only waits.
fn withhold(lane: &mut Lane) -> bool {
    while let Some(deferred) = lane.shared.if_any(|parts| parts.cleanups.pop(None)) {
        match deferred {
            Deferred::Cleanup(cleanup) if cleanup.only_waits && !lane.signals.aborted() => {
                start(lane, cleanup, None);
                return true;
            }
            Deferred::Cleanup(ref cleanup) => {
                record_end(lane, cleanup.entry, CleanupStatus::Withheld)
            }
            Deferred::Kept(..) => {}
        }
        std::mem::forget(deferred);
    }
    lane.shared.if_any(|parts| std::mem::forget((parts.outputs.take(), parts.hooks.take(None))));
    false
}

/// Fails the lane for each output that holds a verdict and was not read. Says whether it did.
fn check_outputs(lane: &mut Lane) -> bool {
    if lane.teardown.is_halted() || lane.shared.lacks_reader() {
        return false;
    }
    let mut has_failed = false;
    for (step, output) in lane.shared.if_any(|parts| parts.outputs.take_unread()) {
        let held = Unchecked::other_than_bool(lane.def(step).output_type);
        let held = held.or(output.is_false().then_some(Unchecked::Bool));
        if let Some(held) = held.filter(|_| have_later_steps_run(lane, step)) {
            let message = format!("it returns {}", held.problem());
            let error = StepError::at(lane.def(step).declared, message);
            let by = lane.shared.step_actor(step, lane.steps.record(step).attempts);
            failing::fail_finally(lane, by, error, lane.run().now());
            has_failed = true;
        }
    }
    has_failed
}

/// Whether every step that could read this one's output has had its chance.
fn have_later_steps_run(lane: &Lane, step: StepIndex) -> bool {
    let graph = &lane.shared.id().outline.graph;
    (step + 1..graph.len())
        .all(|later| lane.steps.record(later).has_passed() || !graph.is_ancestor(step, later))
}

fn drop_outputs(lane: &mut Lane) -> bool {
    let outputs = lane.shared.if_any(|parts| parts.outputs.take());
    let any = !outputs.is_empty();
    for (step, output) in outputs {
        lane.call(Call::DropValue(Box::new(output), Dropped::Output(step), None));
    }
    any
}

/// Forgets the marks of one attempt, or of all, and drops its hooks. Says whether it had any hook.
pub(super) fn drop_hooks(lane: &mut Lane, of: Option<ScopeId>) -> bool {
    let hooks = lane.shared.if_any(|parts| {
        parts.marks.forget(of);
        parts.hooks.take(of)
    });
    let any = !hooks.is_empty();
    for hook in hooks {
        lane.call(Call::DropValue(Box::new(hook.start), Dropped::Hook(hook.name), of));
    }
    any
}

fn start(lane: &mut Lane, cleanup: Cleanup, undoing: Option<Attempt>) {
    let Cleanup { by, entry, declared, step, start, .. } = cleanup;
    let (id, now) = (lane.shared.new_id(), lane.run().now());
    lane.recorder().update(entry, |report: &mut CleanupReport| {
        (report.status, report.start) = (CleanupStatus::Running, Some(now))
    });
    lane.rare().hook_scopes.cleanup_started(id);
    let scope = Scope::of_cleanup(id, by, declared, step, undoing);
    let kind = JobKind::Cleanup(scope, undoing.map(|attempt| attempt.step));
    let deadline = now + lane.settings().cleanup_timeout;
    let key = lane.jobs.insert(Job::new(id, kind, now).until(deadline).recorded_at(entry));
    lane.call(Call::Start(key, start, FirstPoll::Now));
}

pub(super) fn ended(lane: &mut Lane, key: JobKey, result: StepResult) {
    let Some(scope) = lane.jobs.get(key).and_then(Job::scope) else { return };
    let Err(error) = result else { return passed(lane, JobRef(key, scope.id())) };
    let entry = failing::set_aside(lane, key);
    record_end(lane, entry, CleanupStatus::Failed);
    failing::forbid_retry(lane, scope.owner());
    failing::fail_scope(lane, &scope, error, Recovery::None);
}

/// Its job stays until its monitors and tasks have had their last look.
fn passed(lane: &mut Lane, cleanup @ JobRef(key, _): JobRef) {
    lane.jobs.set_deadline(key, Nanos::NEVER);
    let entry = lane.jobs.get_mut(key).and_then(Job::take_entry);
    record_end(lane, entry, CleanupStatus::Passed);
    lane.later(Todo::CancelAfterLastLook(cleanup));
}

pub(super) fn record_end(lane: &mut Lane, entry: Option<u32>, status: CleanupStatus) {
    let now = lane.run().now();
    if status == CleanupStatus::Abandoned {
        lane.rare().outcome.cancel();
    } else if status == CleanupStatus::Failed {
        lane.shared.hosts().for_each(|host| host.state.note_failed_cleanup());
    }
    lane.recorder().update(entry, |report: &mut CleanupReport| {
        (report.status, report.end) = (status, report.start.map(|_| now))
    });
}
