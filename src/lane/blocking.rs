//! What a lane tells the watchdog, and what it makes of a poll that has blocked its thread.

use std::panic::Location;
use std::time::Duration;

use super::jobs::{Job, JobKind};
use super::{Lane, Phase, limits};
use crate::cx::Scope;
use crate::limits::DEFAULT_TIMEOUT;
use crate::report::Nanos;
use crate::text::Time;
use crate::watchdog::{Allowance, BLOCKS, Blocked, Polled, ThreadSlot};

/// How long a poll of `job` may block.
pub(super) fn allowance(lane: &Lane, job: &Job) -> Allowance {
    let now = lane.now();
    let of_job = |job: &Job| match job.attempt() {
        Some(attempt) => {
            let own = limits::of_job(lane, job, now).into_iter().chain(limits::of_lane(lane, now));
            let of_hosts = lane.shared.hosts().map(|host| host.state.deadline());
            let limit = own.map(|limit| limit.at).chain(of_hosts).min().unwrap_or(Nanos::NEVER);
            Some(limit + lane.def(attempt.step).grace().unwrap_or_default())
        }
        None => limits::of_job(lane, job, now).map(|limit| limit.at),
    };
    // A monitor or task has no limit, but holds up a job that has.
    let limit = of_job(job).or_else(|| lane.jobs.iter().find_map(|(_, job)| of_job(job)));
    let grace = match (job.attempt(), job.scope()) {
        (Some(attempt), _) => lane.def(attempt.step).grace().unwrap_or_default(),
        (_, Some(scope)) if !scope.is_shielded() => Duration::ZERO,
        _ => Duration::MAX,
    };
    Allowance { time: limit.map_or(DEFAULT_TIMEOUT, |limit| limit.since(now)), grace }
}

/// Readies this thread for a poll that may never return.
pub(super) fn prepare(thread: &ThreadSlot, allowance: Allowance) {
    thread.allow(allowance);
    // A lane that this one has just woken sits in tokio's LIFO slot, from which no other thread can take
    // it. This pushes it out.
    drop(tokio::spawn(async {}));
}

/// Whether the lane has anything under way that can end while the other lanes stand still.
pub(super) fn has_own_work(lane: &Lane) -> bool {
    lane.jobs.iter().any(|(_, job)| match job.kind {
        JobKind::Queue(_) | JobKind::Children(_) | JobKind::Hosting | JobKind::HostSnapshot => {
            false
        }
        JobKind::Monitor(_) | JobKind::Task(_) => lane.phase != Phase::Steps,
        _ => {
            let awaited = lane.shared.if_any(|state| state.awaited.by(job.id));
            !awaited.iter().any(|it| it.is_on_other_lanes())
        }
    })
}

/// How the watchdog knows a job.
pub(super) fn polled(job: &Job) -> Polled {
    match job.kind {
        JobKind::Attempt(attempt) => Polled::step(attempt.step),
        JobKind::Hook(_) | JobKind::Reference(_) => Polled::hook(job.id),
        JobKind::Cleanup(_) => Polled::cleanup(job.id),
        JobKind::Monitor(_) | JobKind::Task(_) => Polled::background(job.id),
        _ => Polled::OTHER,
    }
}

/// Warns of the polls that the watchdog saw block this thread. Call it before the lane gives up the
/// thread, and before a job goes.
#[inline]
pub(super) fn warn_of_blocking(lane: &Lane, thread: &ThreadSlot) {
    if thread.is_flagged() {
        warn_of_flags(lane, thread);
    }
}

fn warn_of_flags(lane: &Lane, thread: &ThreadSlot) {
    for Blocked { polled: who, at_least } in
        thread.take_flags().into_iter().filter(|_| !lane.run().clock().is_paused())
    {
        let (id, step) = (lane.shared.id(), who.as_step());
        let mut jobs = lane.jobs.iter().map(|(_, job)| job);
        let scope =
            jobs.find(|job| who != Polled::OTHER && polled(job) == who).and_then(Job::scope);
        // With no step to blame, the plan's first is where a reader should start.
        let of_step =
            lane.plan.compiled().steps.get(step.unwrap_or(0) as usize).map(|it| it.declared);
        let declared =
            scope.as_ref().and_then(Scope::declared).or(of_step).unwrap_or(Location::caller());
        let by = match (scope, step) {
            (Some(scope), _) => lane.shared.actor(&scope),
            (_, Some(step)) => lane.shared.step_actor(step, lane.steps.record(step).attempts),
            _ => {
                lane.run().warn(&who.describe(id), BLOCKS, declared);
                continue;
            }
        };
        lane.run().warn(&format!("{by} of {id}"), BLOCKS, declared);
        lane.recorder().note(by, &format_args!("blocked its thread for over {}", Time(at_least)));
    }
}
