//! Adding a failure to the report, and running the hooks for it.

use super::{hosts, journal};
use crate::cx::{GuestsWaiting, HostState, Scope};
use crate::error::{Class, StepError, StepResult};
use crate::lane::call::{Call, DueHook};
use crate::lane::parts::job::{Job, JobKey, JobKind};
use crate::lane::parts::retry::Recorded;
use crate::lane::state::Lane;
use crate::report::{
    ActivityKind, Actor, Detail, Failure, FailureKind, Nanos, Origin, Role, Snapshot, Status,
};

pub(super) fn new_failure(lane: &Lane, by: Actor, error: StepError, now: Nanos) -> Failure {
    let mut failure = lane.run().new_failure(by, error, now);
    failure.facts_mut().lane = lane.shared.reported_id().cloned();
    failure
}

/// Adds a failure to the report, with the snapshot that it starts or shares. One that passes on a
/// child's failure may come with the snapshot that was taken then.
pub(super) fn record(lane: &mut Lane, mut failure: Failure) -> Recorded {
    lane.recorder().keep_logs();
    lane.recorder().add_held();
    let taken = failure.facts.snapshot;
    let shared = lane.rare().snapshot.current().map(|open| open.entry());
    let is_for_hosts = !lane.signals.aborted() && hosts::have_hooks_for(lane, &failure);
    let starts = (taken.is_none() && shared.is_none())
        && (has_hooks(lane) || is_for_hosts)
        && !lane.rare().hook_scopes.is_cleaning_up();
    let next = || lane.recorder().detail(|detail| detail.snapshots.len() as u32);
    failure.facts_mut().snapshot = if starts { next() } else { taken.or(shared.flatten()) };
    // The hooks take a rehearsed failure for a final one, and the report knows better.
    let mut reported = failure.clone();
    if failure.facts.rehearsed {
        reported.facts_mut().is_final = false;
    }
    let entry = lane.recorder().add(reported);
    if starts {
        let is_provisional = failure.is_final() && hosts::may_be_superseded(lane);
        let left_out =
            !lane.run().allow_snapshot(if is_provisional { Role::Retried } else { failure.role() });
        open(lane, left_out);
    }
    if taken.is_none() {
        ask_for_hooks(lane, &failure);
    }
    if is_for_hosts && let Some(snapshot) = taken.or(current_entry(lane)) {
        hosts::ask_for_hooks(lane, &failure, snapshot);
    }
    hosts::wait_for_snapshots(lane);
    Recorded { entry, failure }
}

/// Runs the hooks for a guest's failure. The guest's own snapshot has counted toward the limit.
pub(super) fn take_for_guest(
    lane: &mut Lane,
    failure: &Failure,
    host: &HostState,
    guests: GuestsWaiting,
) {
    if !has_hooks(lane) {
        return;
    }
    lane.recorder().keep_logs();
    if lane.rare().snapshot.current().is_none() {
        open(lane, false);
    }
    ask_for_hooks(lane, failure);
    let entry = current_entry(lane);
    entry.into_iter().for_each(|entry| host.set_entry(entry));
    lane.rare().shared_snapshots.add_guests(guests, entry);
}

/// Lets guests that waited for a snapshot go on, and says whether there were any.
pub(super) fn release_guests(lane: &mut Lane) -> bool {
    let Some((guests, entry)) = lane.rare().shared_snapshots.pop_guests() else { return false };
    let gather = |detail: &mut Detail| {
        let artifacts = detail.artifacts.iter().filter(|one| one.snapshot == entry).cloned();
        let snapshot = detail.snapshots.get(entry? as usize)?.clone();
        Some(Snapshot { artifacts: Some(artifacts.collect()), ..snapshot })
    };
    guests.release(lane.recorder().detail(gather).flatten());
    true
}

/// Takes a snapshot for a reason outside the lane, which is recorded but fails nothing.
pub(super) fn witness(lane: &mut Lane, by: Actor, kind: FailureKind, message: String) {
    if has_hooks(lane) {
        let error = StepError::new(message, Class::default());
        let mut failure = new_failure(lane, by, error, lane.run().now());
        (failure.facts_mut().is_final, failure.facts_mut().kind) = (false, kind);
        record(lane, failure);
    } else {
        hosts::wait_for_snapshots(lane);
    }
}

fn has_hooks(lane: &Lane) -> bool {
    !lane.signals.aborted()
        && (!lane.settings().hooks.is_empty()
            || lane.shared.if_any(|parts| !parts.hooks.is_empty()))
}

/// Starts the next snapshot, or records that it is left out.
fn open(lane: &mut Lane, left_out: bool) {
    let (start, highlights) = (lane.run().now(), Default::default());
    let entry =
        lane.recorder().add(Snapshot { start, end: None, left_out, highlights, artifacts: None });
    if left_out {
        lane.recorder().update(entry, |snapshot: &mut Snapshot| snapshot.end = Some(start));
    } else {
        let earlier_artifacts = lane.recorder().detail(|detail| detail.artifacts.len());
        lane.rare().snapshot.open(entry, earlier_artifacts.unwrap_or(0));
    }
}

/// Has the driver start the hooks that the snapshot under way has yet to run.
fn ask_for_hooks(lane: &mut Lane, failure: &Failure) {
    let Some(seen) = lane.rare().snapshot.current().map(|open| open.lane_hooks_seen()) else {
        return;
    };
    let of_plan = if seen.is_none() { lane.settings().hooks.len() } else { 0 };
    let (of_lane, seen) = lane.shared.if_any(|parts| parts.hooks.after(seen.unwrap_or(0)));
    if let Some(open) = lane.rare().snapshot.current() {
        open.hooks_started(of_plan + of_lane.len(), seen);
    }
    let mut start = |hook| lane.call(Call::StartHook(hook, failure.clone()));
    (0..of_plan).map(DueHook::OfPlan).for_each(&mut start);
    of_lane.into_iter().map(DueHook::OfLane).for_each(start);
}

/// Makes the job and the scope of a hook that the driver is about to call.
pub(in crate::lane) fn begin_hook(
    lane: &mut Lane,
    hook: &DueHook,
    failure: &Failure,
) -> (JobKey, Scope) {
    let (name, declared) = match hook {
        DueHook::OfPlan(position) => {
            let hook = &lane.settings().hooks[*position];
            (hook.name.clone(), hook.declared)
        }
        DueHook::OfLane(hook) => (hook.name.clone(), hook.declared),
    };
    let (id, now) = (lane.shared.new_id(), lane.run().now());
    lane.rare().hook_scopes.add_hook(id);
    let by = lane.shared.new_actor(Origin::Snapshot, name, failure.attempt());
    let entry = lane.recorder().begin_activity(ActivityKind::Hook, by.clone(), now, None);
    let scope = Scope::of_hook(id, by, declared, current_entry(lane));
    let job = Job::new(id, JobKind::Hook(scope.clone()), now).recorded_at(entry);
    let deadline = now + lane.settings().snapshot_timeout;
    (lane.jobs.insert(job.until(deadline)), scope)
}

pub(super) fn hook_ended(lane: &mut Lane, key: JobKey, result: StepResult, now: Nanos) {
    let Some(job) = lane.jobs.get_mut(key) else { return };
    let (entry, scope) = (job.take_entry(), job.scope());
    let status = if result.is_ok() { Status::Passed } else { Status::Failed };
    lane.recorder().end_activity(entry, status, now);
    if let (Err(error), Some(scope)) = (result, scope) {
        hook_failed(lane, lane.shared.actor(&scope), error, None);
    }
    lane.call(Call::DropJob(key));
}

/// Records a hook's failure, which changes no verdict outside a rehearsal.
pub(super) fn hook_failed(lane: &mut Lane, by: Actor, error: StepError, kind: Option<FailureKind>) {
    let mut failure = new_failure(lane, by, error, lane.run().now());
    let facts = failure.facts_mut();
    facts.kind = kind.unwrap_or(facts.kind);
    let counts = lane.run().rules().is_rehearsal() && facts.kind != FailureKind::Cancelled;
    (facts.is_final, facts.snapshot) = (counts, current_entry(lane));
    lane.recorder().add(failure.clone());
    if counts {
        lane.rare().lane_retry.abandon();
        hosts::tell_runs(lane, failure, true);
        lane.halt();
    }
}

fn current_entry(lane: &mut Lane) -> Option<u32> {
    lane.rare().snapshot.current()?.entry()
}

/// Ends the snapshot if its hooks have ended, and says whether it did.
pub(super) fn close(lane: &mut Lane) -> bool {
    let Some(open) = lane.rare().snapshot.close() else { return false };
    let (entry, now, sinks) = (open.entry(), lane.run().now(), lane.run().sinks());
    // Only its event needs these now. The report gets them when the lane ends.
    let gather = |detail: &mut Detail| {
        let since = detail.artifacts.iter().skip(open.earlier_artifacts());
        since.filter(|one| one.snapshot == entry).cloned().collect()
    };
    let artifacts = sinks.active.then(|| lane.recorder().detail(gather)).flatten();
    lane.recorder().update(entry, |snapshot: &mut Snapshot| {
        (snapshot.end, snapshot.artifacts) = (Some(now), artifacts);
    });
    // The cleanups that follow destroy what was seen, so it must first be safe from a kill.
    if sinks.journal.is_some() && !lane.signals.aborted() {
        let deadline = now + lane.settings().snapshot_timeout;
        let job = journal::wait(lane, JobKind::JournalFlush, deadline);
        lane.rare().snapshot.flush(job);
    }
    true
}
