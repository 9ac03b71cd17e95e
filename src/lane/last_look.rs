//! The order in which monitors and tasks end, so that none misses what another does on its way out.
//!
//! The tasks look first, and again after anything that may have given them more to read. When they are
//! at rest, the monitors take their last probes. The servers are watched until all of that is over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::call::Todo;
use super::jobs::{Job, JobKind, JobRef};
use super::lazy::shared_default;
use super::{Lane, Phase};
use crate::cx::{Attempt, Scope, ScopeId};
use crate::report::Nanos;

/// For how long tasks may begin further checks.
const FINISHING: Duration = Duration::from_secs(60);
/// Stands for all the steps, as the parent of their monitors and tasks.
const STEPS: ScopeId = ScopeId::MAX;

/// Those that are under way, by the attempt or cleanup whose monitors and tasks take each.
#[derive(Default)]
pub(super) struct LastLooks(BTreeMap<ScopeId, Rounds>);

shared_default!(LastLooks);

#[derive(Default)]
struct Rounds {
    /// The job that is cancelled afterwards.
    parent: Option<JobRef>,
    /// Those that have been asked, and have yet to answer.
    awaited: BTreeSet<ScopeId>,
    /// Whether nothing has happened since the tasks were last asked.
    is_at_rest: bool,
    /// Until when they may begin further checks.
    until: Option<Nanos>,
    /// Whether they were last asked after that time, and so for the last time.
    is_overdue: bool,
}

/// Whose turn it is, in their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Task,
    Monitor,
    Server,
}

fn turn_of(job: &Job) -> Turn {
    match &job.kind {
        JobKind::Task(scope) if scope.control().is_some_and(|it| it.is_watching()) => Turn::Server,
        JobKind::Task(_) => Turn::Task,
        _ => Turn::Monitor,
    }
}

/// The monitors and tasks that end with the scope `id`. A step's monitors and programs outlast its
/// failure if the lane goes on, since later steps could pass over what they would see.
pub(super) fn ending_with(lane: &Lane, id: ScopeId, attempt: Option<Attempt>) -> Vec<JobRef> {
    let mut theirs = lane.backgrounds.of(id);
    if attempt.is_some_and(|attempt| lane.steps.is_stopping(attempt.step)) {
        theirs.retain(|&job| lane.jobs.find(job).is_none_or(|job| turn_of(job) == Turn::Task));
    }
    theirs
}

/// Advances the last look of all that the steps started. Gives `None` once it is over.
#[inline]
pub(super) fn advance_for_steps(lane: &mut Lane) -> Option<bool> {
    if lane.last_looks.0.get(&STEPS).is_some_and(|look| !look.awaited.is_empty()) {
        return Some(false);
    } else if lane.backgrounds.len() == 0 && lane.last_looks.0.is_empty() {
        return None;
    }
    let members = lane.jobs.select(|job| job.background().is_some_and(|it| !it.is_shielded()));
    // A task could wait in vain for what the steps that were left out would have done.
    let finishes = !lane.steps.is_skipped();
    ask_next(lane, STEPS, None, &members, finishes).then_some(true)
}

/// Advances the last look of a job's monitors and tasks, and then has that job cancelled.
pub(super) fn advance_for_job(lane: &mut Lane, parent: JobRef) {
    if lane.last_looks.0.get(&parent.id).is_some_and(|look| !look.awaited.is_empty()) {
        return;
    }
    // An attempt comes here only with a known failure, which has cut it short.
    let attempt = lane.jobs.find(parent).and_then(Job::attempt);
    let members = ending_with(lane, parent.id, attempt);
    if !ask_next(lane, parent.id, Some(parent), &members, attempt.is_none()) {
        lane.later(Todo::Cancel(parent));
    }
}

/// Asks the members whose turn it is, and says whether there were any. Tasks finish their checks if `finishes`.
fn ask_next(
    lane: &mut Lane,
    key: ScopeId,
    parent: Option<JobRef>,
    members: &[JobRef],
    finishes: bool,
) -> bool {
    let look = lane.last_looks.if_any().and_then(|all| all.0.remove(&key));
    let (mut look, now) = (look.unwrap_or(Rounds { parent, ..Rounds::default() }), lane.now());
    let are_tasks_due = !look.is_at_rest && !look.is_overdue;
    let is_due = |job: &&Job| job.is_live() && (are_tasks_due || turn_of(job) != Turn::Task);
    let due = || members.iter().filter_map(|&job| lane.jobs.find(job)).filter(is_due);
    let Some(turn) = due().map(turn_of).min() else { return false };

    let until = *look.until.get_or_insert(now + FINISHING);
    for job in due().filter(|job| turn_of(job) == turn) {
        let Some(control) = job.background().and_then(Scope::control) else { continue };
        look.awaited.insert(job.id);
        match turn {
            Turn::Task => control.ask_to_look(finishes.then_some(until)),
            Turn::Monitor | Turn::Server => control.ask_to_end(),
        }
    }
    match turn {
        Turn::Task => (look.is_at_rest, look.is_overdue) = (true, now >= until),
        // A monitor may take long to recover, which is not the tasks' time.
        Turn::Monitor => (look.until, look.is_overdue) = (None, false),
        Turn::Server => {}
    }
    lane.last_looks.0.insert(key, look);
    true
}

/// Notes that nothing need wait for a monitor or task: it has looked, has ended or has only just begun.
/// With `has_acted`, it may have given the tasks more to read.
pub(super) fn note(lane: &mut Lane, scope: &Scope, has_acted: bool) {
    let is_of_steps = lane.phase == Phase::LastLook && !scope.is_shielded();
    let key = if is_of_steps { STEPS } else { scope.parent() };
    let Some(look) = lane.last_looks.if_any().and_then(|all| all.0.get_mut(&key)) else { return };
    look.is_at_rest &= !has_acted;
    if look.awaited.remove(&scope.id())
        && look.awaited.is_empty()
        && let Some(parent) = look.parent
    {
        lane.later(Todo::CancelAfterLastLook(parent));
    }
}
