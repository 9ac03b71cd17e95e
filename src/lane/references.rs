//! Reading the plan's states in the first lanes that pass a step, for a failed lane to be compared with.
//!
//! The lane starts no step meanwhile. Whatever comes of a read, it fails nothing.

use std::time::Duration;

use super::call::{Call, FirstPoll};
use super::jobs::{JobKey, JobKind};
use super::lazy::shared_default;
use super::{Lane, limits, resume};
use crate::cx::{Attempt, RawCx, Scope};
use crate::error::StepResult;
use crate::guard;
use crate::plan::StepBody;
use crate::report::{Activity, ActivityKind, Nanos, Origin, Status};

/// All the reads of a lane may use one part in so many of a limit that other lanes share, and so many times the
/// limit of one read. After that it leaves them to other lanes.
const SHARE: u32 = 20;
const FULL_READS: u32 = 3;

#[derive(Default)]
pub(super) struct ReferenceReads {
    running: usize,
    /// When those began, and by when they must have ended.
    since: Nanos,
    until: Nanos,
    earlier: Duration,
}

shared_default!(ReferenceReads);

impl ReferenceReads {
    pub(super) fn are_running(&self) -> bool {
        self.running > 0
    }

    /// The time that the lane's own limits leave out. Reads under way count as if they took all of theirs.
    pub(super) fn time(&self) -> Duration {
        self.earlier + self.until.since(self.since)
    }
}

/// Starts the reads, if the lane is among the first to pass that step.
#[inline]
pub(super) fn step_passed(lane: &mut Lane, attempt: Attempt, now: Nanos) {
    if !lane.settings().states.is_empty() {
        start(lane, attempt, now);
    }
}

fn start(lane: &mut Lane, Attempt { step, number, .. }: Attempt, now: Nanos) {
    let name = lane.shared.id().outline.step(step).clone();
    let of_run = lane.run().rules().timeout.map(|limit| lane.run().deadline(limit, now));
    let shared = lane.shared.hosts().map(|host| host.state.deadline()).chain(of_run).min();
    let most = lane.settings().snapshot_timeout;
    let budget =
        (shared.unwrap_or(Nanos::NEVER).since(now) / SHARE).min(most.saturating_mul(FULL_READS));
    let patience = budget.saturating_sub(lane.references.earlier).min(most);
    if lane.is_halted
        || patience.is_zero()
        || resume::is_restored(lane, step)
        || matches!(lane.def(step).body, StepBody::Barrier)
        || !lane.run().claim_reference(lane.shared.id().plan(), &name)
    {
        return;
    }
    let until = now + patience;
    if !lane.references.are_running() {
        lane.references.since = now;
    }
    lane.references.until = until;
    for state in lane.settings().states.clone() {
        let (id, shared, step) = (lane.shared.new_id(), lane.shared.clone(), name.clone());
        let by = shared.new_actor(Origin::Snapshot, state.name.clone(), number);
        let entry = lane.recorder().begin_activity(ActivityKind::Hook, by.clone(), now, None);
        let kind = JobKind::Reference(Scope::of_hook(id, by, state.declared, None));
        let (key, job) = lane.jobs.insert(id, kind, now);
        job.entry = entry;
        lane.jobs.set_deadline(key, until);
        lane.references.running += 1;
        let read = move |scope| (state.read)(RawCx::new(shared, scope), Some(step));
        lane.call(Call::Start(key, Box::new(read), FirstPoll::Now));
    }
}

/// A live read has returned. An error is usual, since what it reads may not exist yet.
pub(super) fn ended(lane: &mut Lane, key: JobKey, result: StepResult, now: Nanos) {
    let entry = lane.jobs.get_mut(key).and_then(|job| job.entry.take());
    let status = if result.is_ok() { Status::Passed } else { Status::Skipped };
    let describe = |error| guard::catch(|| lane.run().note_text(&format_args!("{error:#}"))).ok();
    let detail = result.err().and_then(describe).map(Into::into);
    lane.recorder().update(entry, |it: &mut Activity| {
        (it.end, it.status, it.detail) = (Some(now), status, detail)
    });
    lane.call(Call::DropJob(key));
}

pub(super) fn gone(lane: &mut Lane) {
    let (now, reads) = (lane.now(), &mut *lane.references);
    reads.running -= 1;
    if !reads.are_running() {
        *reads = ReferenceReads {
            earlier: reads.earlier + now.since(reads.since),
            ..Default::default()
        };
        limits::set_lane_deadline(lane, now);
    }
}
