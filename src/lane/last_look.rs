//! The order in which monitors and tasks end, so that none misses what another does on its way out.
//!
//! The tasks look first, and again after anything that may have given them more to read. When they are
//! at rest, the monitors take their last probes. The servers are watched until all of that is over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::call::{Call, Todo};
use super::jobs::{Job, JobKind, JobRef};
use super::lazy::shared_default;
use super::{Lane, Phase};
use crate::cx::{Attempt, Scope, ScopeId, Work, finish_checks_for_guests};
use crate::report::Nanos;

/// Tasks may start each other for ever, so those that begin this long into a look are left out of it.
const LATEST_NEWCOMER: Duration = Duration::from_secs(60);
/// And so are any after this many.
const MOST_NEWCOMERS: u32 = 10_000;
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
    started: Nanos,
    /// How many monitors and tasks have begun since then.
    newcomers: u32,
    /// The first of those that is left out, with all after it.
    first_left_out: Option<ScopeId>,
}

impl Rounds {
    fn includes(&self, id: ScopeId) -> bool {
        self.first_left_out.is_none_or(|first| id < first)
    }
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

/// Begins the last look of all that the steps started, unless a job must first finish some checks.
#[inline]
pub(super) fn begin_for_steps(lane: &mut Lane) {
    let finishes = |_: &Work| !lane.is_halted && !lane.steps.are_cut_short();
    let Some(work) = finish_checks_for_guests(&lane.shared).filter(finishes) else {
        lane.phase = Phase::LastLook;
        return;
    };
    let (key, job) = lane.jobs.insert(lane.shared.new_id(), JobKind::GuestChecks, lane.now());
    job.work = Some(work);
    lane.call(Call::Poll(key));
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
    let finishes = !lane.steps.are_cut_short();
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
    let mut look = look.unwrap_or(Rounds { parent, started: lane.now(), ..Rounds::default() });
    let is_due = |job: &&Job| {
        job.is_live() && look.includes(job.id) && !(look.is_at_rest && turn_of(job) == Turn::Task)
    };
    let due = Vec::from_iter(members.iter().filter_map(|&job| lane.jobs.find(job)).filter(is_due));
    let Some(turn) = due.iter().copied().map(turn_of).min() else { return false };

    for job in due.into_iter().filter(|job| turn_of(job) == turn) {
        let Some(control) = job.background().and_then(Scope::control) else { continue };
        look.awaited.insert(job.id);
        match turn {
            Turn::Task => control.ask_to_look(finishes),
            Turn::Monitor | Turn::Server => control.ask_to_end(),
        }
    }
    look.is_at_rest = true;
    lane.last_looks.0.insert(key, look);
    true
}

/// The look that a monitor or task belongs to, if that is under way.
fn look_of<'a>(lane: &'a mut Lane, scope: &Scope) -> Option<&'a mut Rounds> {
    let is_of_steps = lane.phase == Phase::LastLook && !scope.is_shielded();
    lane.last_looks.if_any()?.0.get_mut(&if is_of_steps { STEPS } else { scope.parent() })
}

/// Takes a monitor or task that has just begun into any look that is under way.
pub(super) fn admit(lane: &mut Lane, scope: &Scope) {
    let now = lane.now();
    let Some(look) = look_of(lane, scope).filter(|it| it.includes(scope.id())) else { return };
    look.newcomers += 1;
    if now < look.started + LATEST_NEWCOMER && look.newcomers <= MOST_NEWCOMERS {
        look.is_at_rest = false;
    } else {
        look.first_left_out = Some(scope.id());
        let problem =
            "it began too late for a last look: `join` the task that starts it, or `stop` that";
        let by = lane.shared.actor(scope).to_string();
        scope.declared().inspect(|declared| lane.run().warn(&by, problem, declared));
    }
}

/// Notes that nothing need wait for a monitor or task, which has looked or has ended.
/// With `has_acted`, it may have given the tasks more to read.
pub(super) fn note(lane: &mut Lane, scope: &Scope, has_acted: bool) {
    let Some(look) = look_of(lane, scope) else { return };
    look.is_at_rest &= !(has_acted && look.includes(scope.id()));
    if look.awaited.remove(&scope.id())
        && look.awaited.is_empty()
        && let Some(parent) = look.parent
    {
        lane.later(Todo::CancelAfterLastLook(parent));
    }
}
