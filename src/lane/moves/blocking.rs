//! Owning up to the polls that the watchdog saw block their thread.

use std::panic::Location;

use crate::lane::parts::job::{Job, JobKind};
use crate::lane::state::Lane;
use crate::text::Time;
use crate::watchdog::{BLOCKS, Blocked, Polled, ThreadSlot};

/// How the watchdog knows a job.
#[inline(always)]
pub(in crate::lane) fn polled(job: &Job) -> Polled {
    #[inline(never)]
    fn other(job: &Job) -> Polled {
        match job.kind() {
            JobKind::Hook(_) => Polled::hook(job.id()),
            JobKind::Cleanup(..) => Polled::cleanup(job.id()),
            JobKind::Monitor(_) | JobKind::Task(_) => Polled::background(job.id()),
            _ => Polled::OTHER,
        }
    }
    match job.kind() {
        JobKind::Attempt(attempt) => Polled::step(attempt.step),
        _ => other(job),
    }
}

/// Call this before the lane gives up its thread, and before a job that is no step goes.
#[inline(always)]
pub(in crate::lane) fn own_up(lane: &Lane, thread: &ThreadSlot) {
    #[cold]
    fn warn_of_all(lane: &Lane, thread: &ThreadSlot) {
        let all = thread.take_flags().into_iter().filter(|_| !lane.run().clock().is_paused());
        all.for_each(|blocked| warn(lane, blocked));
    }
    if thread.is_flagged() {
        warn_of_all(lane, thread);
    }
}

fn warn(lane: &Lane, Blocked { polled: who, at_least }: Blocked) {
    let (id, step) = (lane.shared.id(), who.as_step());
    let mut jobs = lane.jobs.iter().map(|(_, job)| job);
    let scope = jobs.find(|job| who != Polled::OTHER && polled(job) == who).and_then(Job::scope);
    // With no step to blame, the plan's first is where a reader should start.
    let of_step = lane.plan.compiled().steps.get(step.unwrap_or(0) as usize).map(|it| it.declared);
    let declared = scope.as_ref().and_then(|scope| scope.declared()).or(of_step);
    let declared = declared.unwrap_or(Location::caller());
    let by = match (scope, step) {
        (Some(scope), _) => lane.shared.actor(&scope),
        (_, Some(step)) => lane.shared.step_actor(step, lane.steps.record(step).attempts),
        _ => return lane.run().warn(&who.describe(id), BLOCKS, declared),
    };
    lane.run().warn(&format!("{by} of {id}"), BLOCKS, declared);
    lane.recorder().note(by, &format_args!("blocked its thread for over {}", Time(at_least)));
}
