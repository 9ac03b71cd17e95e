//! Monitors and tasks, which run beside the steps: their start and their end.

use std::collections::BTreeMap;

use super::call::{Call, FirstPoll, Held, Todo};
use super::decide::Cause;
use super::jobs::{JobKey, JobKind, JobRef};
use super::lazy::shared_default;
use super::{Lane, Phase, failure, last_look, steps};
use crate::cx::{Scope, ScopeId, Spawn};
use crate::error::{StepError, StepResult};
use crate::plan::MonitorStart;
use crate::report::{ActivityKind, Nanos, Origin, Status};
use crate::shape::StepIndex;

/// Which of a lane's jobs are monitors and tasks, so that finding them takes no search.
#[derive(Default)]
pub(super) struct Backgrounds {
    /// By the attempt, hook or cleanup that started each, and then by its own scope.
    keys: BTreeMap<(ScopeId, ScopeId), JobKey>,
}

shared_default!(Backgrounds);

impl Backgrounds {
    pub(super) fn len(&self) -> usize {
        self.keys.len()
    }

    pub(super) fn key_of(&self, scope: &Scope) -> Option<JobKey> {
        self.keys.get(&(scope.parent(), scope.id())).copied()
    }

    /// The monitors and tasks that an attempt, hook or cleanup started, oldest first.
    pub(super) fn of(&self, parent: ScopeId) -> Vec<JobRef> {
        let theirs = self.keys.range((parent, 0)..=(parent, ScopeId::MAX));
        theirs.map(|(&(_, id), &key)| JobRef { key, id }).collect()
    }
}

pub(super) fn spawn(lane: &mut Lane, spawn: Spawn, first_poll: FirstPoll) {
    if spawn.from.as_ref().is_some_and(|from| lane.shared.is_cancelled(from))
        || lane.signals.aborted()
    {
        return refuse(lane, spawn);
    }
    let Spawn { scope, start, .. } = spawn;
    let (by, now) = (lane.shared.actor(&scope), lane.now());
    let (kind, activity) = match by.origin() == Origin::Monitor {
        true => (JobKind::Monitor(scope.clone()), ActivityKind::Monitor),
        false => (JobKind::Task(scope.clone()), ActivityKind::Task),
    };
    let entry = lane.recorder().begin_activity(activity, by, now, None);
    let (key, job) = lane.jobs.insert(scope.id(), kind, now);
    job.entry = entry;

    lane.backgrounds.keys.insert((scope.parent(), scope.id()), key);
    last_look::admit(lane, &scope);
    lane.call(Call::Start(key, start, first_poll));
}

/// Drops a monitor or task that was spawned too late. That fails the lane, unless the code which spawned
/// it was already being stopped.
fn refuse(lane: &mut Lane, spawn: Spawn) {
    let is_starter = |job: JobRef| spawn.from.as_ref().is_some_and(|from| from.id() == job.id);
    let is_stopping = lane.signals.aborted()
        || (lane.is_halted && (lane.phase != Phase::Cleanups || lane.todo.has_steps_to_conclude()))
        || lane.jobs.iter().any(|(job, _)| is_starter(job));
    if spawn.is_late && !is_stopping {
        failure::fail_lane_or_hook(lane, &spawn.scope, spawn.too_late(), Cause::Unchecked);
    }
    let held = Held::Unstarted(lane.shared.actor(&spawn.scope), spawn.scope.hook().cloned());
    lane.call(Call::drop(spawn.start, held, None));
}

/// A live monitor or task has ended by itself.
pub(super) fn ended(lane: &mut Lane, key: JobKey, result: StepResult, now: Nanos) {
    let Some(job) = lane.jobs.remove(key) else { return };
    let Some(scope) = job.background() else { return };
    lane.shared.cancel(scope);
    let control = scope.control().cloned().unwrap_or_default();
    let status = match &result {
        Ok(()) if control.was_stopped() => Status::Cancelled,
        Ok(()) => Status::Passed,
        Err(_) => Status::Failed,
    };
    lane.recorder().end_activity(job.entry, status, now);
    match &result {
        Ok(()) => control.passed(),
        Err(error) => {
            control.failed(error, lane.run().secrets());
            // A hook may be waiting for its own task, and the snapshot for that hook.
            match scope.hook() {
                Some(_) => control.let_join(),
                None => lane.later(Todo::LetJoin(control)),
            }
        }
    }
    gone(lane, scope);
    result.unwrap_or_else(|error| failed(lane, scope, error, Cause::Background));
}

/// A monitor or task has ended or been dropped.
pub(super) fn gone(lane: &mut Lane, scope: &Scope) {
    last_look::note(lane, scope, true);
    lane.backgrounds.keys.remove(&(scope.parent(), scope.id()));
    // A failure is told of only after its snapshot.
    scope.control().filter(|it| !it.has_failed()).inspect(|it| it.let_join());
    lane.shared.scope_ended(scope.id(), || false);
}

/// A monitor with `keep_going` has failed.
pub(super) fn breached(lane: &mut Lane, scope: &Scope, error: StepError) {
    if let Some(job) = lane.backgrounds.key_of(scope).and_then(|key| lane.jobs.get_mut(key)) {
        if !job.is_live() {
            return failure::note_late(lane, scope, error);
        }
        let entry = job.entry.take();
        lane.recorder().end_activity(entry, Status::Failed, lane.now());
    }
    failed(lane, scope, error, Cause::SoftMonitor);
}

fn failed(lane: &mut Lane, scope: &Scope, mut error: StepError, cause: Cause) {
    scope.declared().inspect(|declared| error.default_line(declared));
    if scope.hook().is_some() {
        error = error.context(format!("its {} failed", lane.shared.actor(scope)));
    }
    match scope.is_shielded() {
        true => failure::fail_lane_or_hook(lane, scope, error, Cause::Cleanup),
        false => failure::fail_scope(lane, scope, None, error, cause),
    }
}

/// Advances the row of a monitor of the whole run, and says whether it could. It has no steps: it starts
/// the monitor, and winds up as a lane does once the run's lanes have cleaned up.
pub(super) fn advance_run_monitor(lane: &mut Lane, start: &MonitorStart) -> bool {
    /// The report gives the time for which the monitor watched in the form of one step.
    const WATCH: StepIndex = 0;
    if lane.steps.next().is_some() && !lane.signals.frozen() {
        lane.steps.take_next();
        steps::begin(lane, WATCH, 1, lane.now());
        spawn(lane, start(&lane.shared), FirstPoll::Now);
    } else if lane.steps.next().is_none() && lane.signals.lanes_ended() {
        steps::finish(lane, WATCH, Status::Passed, None, lane.now());
    } else {
        return false;
    }
    true
}
