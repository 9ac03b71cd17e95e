//! Owning up to a poll that the watchdog saw block its thread.

use std::panic::Location;

use crate::cx::{LaneShared, Recorder, Scope};
use crate::lane::parts::job::{Job, JobKind};
use crate::plan::Compiled;
use crate::text::Time;
use crate::watchdog::{BLOCKS, Blocked, Polled};

/// How the watchdog knows a job.
#[inline]
pub(in crate::lane) fn polled(job: &Job) -> Polled {
    #[inline(never)]
    fn other(job: &Job) -> Polled {
        match job.kind() {
            JobKind::Hook(_) => Polled::HOOK,
            JobKind::Cleanup(..) => Polled::CLEANUP,
            JobKind::Monitor(_) | JobKind::Task(_) | JobKind::Listing(_) => Polled::BACKGROUND,
            _ => Polled::OTHER,
        }
    }
    match job.kind() {
        JobKind::Attempt(attempt) => Polled(attempt.step),
        _ => other(job),
    }
}

/// `job` is the one that has just been polled, if any.
#[cold]
pub(in crate::lane) fn warn(
    lane: &LaneShared,
    plan: &Compiled,
    job: Option<&Job>,
    blocked: Blocked,
) {
    let (run, id) = (lane.run(), lane.id());
    if run.clock().is_paused() {
        return;
    }
    let job = job.filter(|job| polled(job) == blocked.polled && blocked.polled != Polled::OTHER);
    let scope = job.and_then(Job::scope);
    // With no step to blame, the plan's first is where a reader should start.
    let step = job.and_then(Job::attempt).map_or(0, |attempt| attempt.step);
    let of_step = plan.steps.get(step as usize).map(|step| step.declared);
    let declared =
        scope.as_ref().and_then(Scope::declared).or(of_step).unwrap_or(Location::caller());
    let Some(by) = scope.map(|scope| lane.actor(&scope)) else {
        return run.warn(&format!("a condition, drop or observer in {id}"), BLOCKS, declared);
    };
    run.warn(&format!("{by} of {id}"), BLOCKS, declared);
    let length = Time(blocked.at_least);
    Recorder::new(lane).note(by, &format_args!("blocked its thread for over {length}"));
}
