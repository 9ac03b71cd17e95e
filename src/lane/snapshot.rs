//! Taking a snapshot: what gets one, which hooks run, and when it is over.
//!
//! A snapshot is over when the lane's hooks have ended, its hosts' have too, and the journal holds it.
//! Until then the lane does not advance.

use std::sync::Arc;

use super::call::{Call, DueHook};
use super::jobs::{JobKey, JobKind};
use super::lazy::shared_default;
use super::limits::{self, Limit};
use super::{Lane, Phase, hosts};
use crate::cx::{
    Attempt, ChildCall, GuestsWaiting, Host, HostSnapshot, HostState, LaneShared, Mail, Recorder,
    Scope, ScopeId, Work,
};
use crate::error::{Class, StepError};
use crate::report::{
    ActivityKind, Actor, Artifact, Detail, Failure, FailureKind, Nanos, Origin, Role, Snapshot,
    StopCause,
};
use crate::runtime::{AfterSnapshot, Freeze, Signals};
use crate::text::Plain;

#[derive(Default)]
pub(super) struct Snapshots {
    /// The one whose hooks are running. Further failures share it.
    open: Option<Box<OpenSnapshot>>,
    /// How many jobs wait for the journal, or for a host's snapshot.
    waits: u32,
    /// The guests that wait for this lane, each with the position of the snapshot that they are to get.
    guests: Vec<(GuestsWaiting, Option<u32>)>,
    /// The hooks that have run, and the cleanups that stem from them, in order.
    of_hooks: Vec<ScopeId>,
    /// Whether the lane is cleaning up after a hook. A failure there takes no snapshot, since the hook
    /// would register the same again, without end.
    is_after_hook: bool,
    /// Keeps the run frozen until this lane has taken the snapshot that a monitor's failure asks for.
    pub(super) monitor_freeze: Option<Arc<Freeze>>,
}

shared_default!(Snapshots);

struct OpenSnapshot {
    /// Its position in the lane's report.
    entry: Option<u32>,
    /// How many artifacts the lane had before it.
    earlier_artifacts: usize,
    running: usize,
    /// How far through the lane's own hooks it has got. `None` before the plan's have started.
    lane_hooks_seen: Option<u64>,
}

impl Snapshots {
    /// The position of the snapshot whose hooks are running.
    fn current(&self) -> Option<u32> {
        self.open.as_ref()?.entry
    }

    fn add_guests(&mut self, guests: GuestsWaiting, snapshot: Option<u32>) {
        self.guests.push((guests, snapshot));
    }

    pub(super) fn hook_gone(&mut self) {
        self.open.iter_mut().for_each(|open| open.running -= 1);
    }

    pub(super) fn wait_ended(&mut self) {
        self.waits -= 1;
    }

    /// Notes who registered the cleanup or kept value that is next, if any is.
    pub(super) fn note_next_cleanup(&mut self, owner: Option<ScopeId>) {
        self.is_after_hook = owner.is_some_and(|owner| self.of_hooks.binary_search(&owner).is_ok());
    }

    pub(super) fn cleanup_started(&mut self, cleanup: ScopeId) {
        self.of_hooks.extend(self.is_after_hook.then_some(cleanup));
    }
}

/// Adds a failure to the report, with the snapshot that it starts or shares, and gives its position.
/// One that passes on a child's failure may come with the snapshot that was taken then.
pub(super) fn take(lane: &mut Lane, failure: &mut Failure) -> Option<u32> {
    lane.recorder().keep_logs();
    lane.recorder().add_held();
    let taken = failure.facts.snapshot.filter(|_| failure.facts.of_child);
    let is_for_hosts = !lane.signals.aborted()
        && failure.is_final()
        && hosts::concerned(&lane.shared).any(has_hooks_due);
    let starts = taken.is_none()
        && lane.snapshots.open.is_none()
        && (has_hooks(lane) || is_for_hosts)
        && !lane.snapshots.is_after_hook;
    let next = || lane.recorder().detail(|detail| detail.snapshots.len() as u32);
    failure.facts_mut().snapshot = if starts { next() } else { taken.or(lane.snapshots.current()) };

    // The hooks take a rehearsed failure for a final one, and the report knows better.
    let mut reported = failure.clone();
    if failure.facts.rehearsed {
        reported.facts_mut().is_final = false;
    }
    let entry = lane.recorder().add(reported);

    if starts {
        open(lane, !is_allowed(lane, failure));
    }
    if taken.is_none() {
        start_hooks(lane, failure);
    }
    if let Some(snapshot) = taken.or(lane.snapshots.current()).filter(|_| is_for_hosts) {
        ask_hosts(lane, failure, snapshot);
    }
    // A failure that was noticed late may be the first, and so needs what the hosts are taking for another.
    let may_be_first =
        starts && !is_for_hosts && failure.is_final() && failure.facts.lead.is_some();
    wait_for_hosts(lane, lane.snapshots.current().filter(|_| may_be_first));
    entry
}

/// Uses up one of `max_snapshots`, if one is left. Final failures, those that may be retried and the
/// run's own requests each have that many, so that none crowds out another.
fn is_allowed(lane: &Lane, failure: &Failure) -> bool {
    let allowance = || match failure.role() {
        _ if failure.is_final() && hosts::may_be_superseded(lane) => 1,
        Role::Primary | Role::Secondary | Role::Rehearsed => 0,
        Role::Retried | Role::Known => 1,
        Role::Witnessed | Role::Hook => 2,
    };
    lane.run().rules().max_snapshots.is_none_or(|max| lane.run().count_snapshot(allowance()) <= max)
}

/// Adds a hook's failure to the report. It belongs to the snapshot under way, and starts none.
pub(super) fn add_failure_of_hook(lane: &mut Lane, failure: &mut Failure) {
    failure.facts_mut().snapshot = lane.snapshots.current();
    lane.recorder().add(failure.clone());
}

/// Has the running lanes take a snapshot at a final failure of what they all depend on: a monitor of
/// the run, or its setup. Gives what the run does after that, or `None` for any other row.
pub(super) fn ask_all_lanes(
    lane: &mut Lane,
    failure: &Failure,
    halts: bool,
) -> Option<Option<AfterSnapshot>> {
    let (shared, run) = (&lane.shared, lane.shared.run());
    if shared.row().is_monitor() {
        return Some(shared.note_failed().then(|| run.monitor_failed(failure.clone(), halts)));
    }
    let guests = lane.setup.as_ref()?.hosting()?.hold_guests();
    lane.snapshots.add_guests(guests, None);
    Some(Some(run.request_snapshots(failure.clone(), halts.then_some(StopCause::Setup))))
}

/// Takes the snapshots that the run has asked for since `before`, and the one for `snapshot_on_cancel`.
/// `has_work` says whether stopping the lane would cut something short.
pub(super) fn take_for_signals(
    lane: &mut Lane,
    before: Signals,
    is_cancelled: bool,
    has_work: fn(&Lane) -> bool,
) {
    let requests = before.snapshot_requests()..lane.signals.snapshot_requests();
    let causes: Vec<_> =
        requests.map(|request| lane.run().control().snapshot_request(request)).collect();
    for cause in &causes {
        lane.children.calls().for_each(|call| call.request_snapshots(cause.clone()));
    }
    let is_hosting = lane.setup.as_ref().is_some_and(|setup| setup.hosting().is_some());
    let has_something_to_see = !lane.is_halted
        && lane.phase != Phase::Backoff
        && lane.has_started_a_job()
        && (is_hosting || has_work(lane));
    if lane.shared.row().is_monitor() || !has_something_to_see {
        return;
    }
    // A setup asks for these at a failure of its own.
    let id = lane.shared.id().clone();
    for cause in causes.iter().filter(|cause| cause.lane() != Some(&id)) {
        let kind = if is_cancelled { FailureKind::Cancelled } else { cause.kind() };
        take_for_outside_cause(lane, cause.by().clone(), kind, cause.message().to_owned());
    }
    if is_cancelled && causes.is_empty() && lane.run().rules().snapshot_on_cancel {
        let cause = lane.run().control().stop_cause().unwrap_or(StopCause::Cancelled);
        take_for_outside_cause(lane, lane.run_actor(), FailureKind::Cancelled, cause.to_string());
    }
}

/// The cause is recorded in the lane, but fails nothing.
fn take_for_outside_cause(lane: &mut Lane, by: Actor, kind: FailureKind, message: String) {
    if !has_hooks(lane) {
        return wait_for_hosts(lane, None);
    }
    let mut failure = lane.new_failure(by, StepError::new(message, Class::default()), lane.now());
    (failure.facts_mut().is_final, failure.facts_mut().kind) = (false, kind);
    take(lane, &mut failure);
}

/// Has the child lanes that a limit stops take a snapshot, since one of them is the likely cause.
pub(super) fn ask_children(lane: &Lane, attempt: Attempt, limit: Limit, now: Nanos) {
    let calls: Vec<&ChildCall> = match limit.is_of_lane() {
        true => lane.children.calls().collect(),
        false => lane.children.calls_of(attempt.id).collect(),
    };
    if calls.is_empty() {
        return;
    }
    let (id, declared) = (lane.shared.id(), lane.def(attempt.step).declared);
    let message =
        format!("{limit} passed in step '{}' of {id}", Plain(id.outline.step(attempt.step)));
    let cause = lane.run().new_failure(
        lane.run_actor(),
        StepError::timeout(message.into(), None, declared),
        now,
    );
    calls.into_iter().for_each(|call| call.request_snapshots(cause.clone()));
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
    if lane.snapshots.open.is_none() {
        open(lane, false);
    }
    start_hooks(lane, failure);
    let entry = lane.snapshots.current();
    entry.into_iter().for_each(|entry| host.set_entry(entry));
    lane.snapshots.add_guests(guests, entry);
}

fn has_hooks(lane: &Lane) -> bool {
    !lane.signals.aborted() && (!lane.settings().hooks.is_empty() || has_lane_hooks(&lane.shared))
}

/// Takes a snapshot that is under way toward its end. Says whether that did anything, or gives `None`
/// if there is no snapshot to wait for.
#[inline]
pub(super) fn advance(lane: &mut Lane) -> Option<bool> {
    if lane.snapshots.if_any()?.waits > 0 {
        return Some(false);
    }
    match lane.snapshots.open.take_if(|open| open.running == 0) {
        Some(open) => close(lane, &open),
        None if lane.snapshots.open.is_some() => return Some(false),
        None => {
            let (guests, entry) = lane.snapshots.guests.pop()?;
            guests.release(lane.recorder().read(|detail| with_artifacts(detail, entry?)).flatten());
        }
    }
    Some(true)
}

/// Makes the job and the scope of a hook that the driver is about to call.
pub(super) fn begin_hook(lane: &mut Lane, hook: &DueHook, failure: &Failure) -> (JobKey, Scope) {
    let (name, declared) = match hook {
        DueHook::OfPlan(at) => {
            (&lane.settings().hooks[*at].name, lane.settings().hooks[*at].declared)
        }
        DueHook::OfLane(hook) => (&hook.name, hook.declared),
    };
    let (id, now) = (lane.shared.new_id(), lane.now());
    let by = lane.shared.new_actor(Origin::Snapshot, name.clone(), failure.attempt());
    let entry = lane.recorder().begin_activity(ActivityKind::Hook, by.clone(), now, None);
    let scope = Scope::of_hook(id, by, declared, lane.snapshots.current());
    lane.snapshots.of_hooks.push(id);
    let (key, job) = lane.jobs.insert(id, JobKind::Hook(scope.clone()), now);
    job.entry = entry;
    limits::set_deadline(lane, key, now);
    (key, scope)
}

/// Keeps the lane from disturbing what its hosts' hooks are looking at.
fn wait_for_hosts(lane: &mut Lane, into: Option<u32>) {
    let hosts = lane.shared.hosts().filter(|_| !lane.signals.aborted());
    let under_way: Vec<_> = hosts.filter_map(|host| host.state.snapshot_under_way()).collect();
    under_way.into_iter().for_each(|snapshot| wait_for_host(lane, snapshot, into));
}

/// Starts the next snapshot, or records that it is left out.
fn open(lane: &mut Lane, left_out: bool) {
    let (start, highlights) = (lane.now(), Default::default());
    let entry =
        lane.recorder().add(Snapshot { start, end: None, left_out, highlights, artifacts: None });
    if left_out {
        return lane.recorder().update(entry, |snapshot: &mut Snapshot| snapshot.end = Some(start));
    }
    let earlier_artifacts = lane.recorder().read(|detail| detail.artifacts.len()).unwrap_or(0);
    lane.snapshots.open = Some(Box::new(OpenSnapshot {
        entry,
        earlier_artifacts,
        running: 0,
        lane_hooks_seen: None,
    }));
}

/// Has the driver start the hooks that the open snapshot has yet to run.
fn start_hooks(lane: &mut Lane, failure: &Failure) {
    let plan_hooks = lane.settings().hooks.len();
    let Some(open) = &mut lane.snapshots.open else { return };
    let of_plan = if open.lane_hooks_seen.is_none() { plan_hooks } else { 0 };
    let (of_lane, seen) =
        lane.shared.if_any(|state| state.hooks.after(open.lane_hooks_seen.unwrap_or(0)));
    open.running += of_plan + of_lane.len();
    open.lane_hooks_seen = Some(seen);
    for hook in (0..of_plan).map(DueHook::OfPlan).chain(of_lane.into_iter().map(DueHook::OfLane)) {
        lane.call(Call::StartHook(Box::new((hook, failure.clone()))));
    }
}

fn close(lane: &mut Lane, open: &OpenSnapshot) {
    let (now, run) = (lane.now(), lane.shared.run().clone());
    // Only its event needs these now. The report gets them when the lane ends.
    let gather = |detail: &Detail| {
        let since = detail.artifacts.iter().skip(open.earlier_artifacts);
        since.filter(|one| one.snapshot == open.entry).cloned().collect()
    };
    let artifacts = run.sinks().active.then(|| lane.recorder().read(gather)).flatten();
    lane.recorder().update(open.entry, |snapshot: &mut Snapshot| {
        (snapshot.end, snapshot.artifacts) = (Some(now), artifacts);
    });
    // The cleanups that follow destroy what was seen, so it must first be safe from a kill.
    if run.sinks().journal.is_some() && !lane.signals.aborted() {
        let flushed = Work::new(async move {
            run.journal_caught_up().await;
            Ok(())
        });
        wait(lane, JobKind::JournalFlush, flushed, now + lane.settings().snapshot_timeout);
    }
}

/// Has the hosts run their hooks, unless they have for an earlier failure. What they attach goes into
/// the lane's snapshot at `entry`.
fn ask_hosts(lane: &mut Lane, failure: &Failure, entry: u32) {
    let ask = |host: &Host| {
        let (snapshot, guests) = host.state.ask_for_hooks()?;
        host.lane.post(Mail::GuestFailed(failure.clone(), host.state.clone(), guests));
        Some(snapshot)
    };
    let asked: Vec<_> =
        hosts::concerned(&lane.shared).filter(|host| has_hooks_due(host)).filter_map(ask).collect();
    asked.into_iter().for_each(|snapshot| wait_for_host(lane, snapshot, Some(entry)));
}

fn wait_for_host(lane: &mut Lane, snapshot: Arc<HostSnapshot>, into: Option<u32>) {
    let shared = lane.shared.clone();
    let taken = Work::new(async move {
        if let (Some(taken), Some(into)) = (snapshot.wait().await, into) {
            add_to_snapshot(Recorder::new(&shared), taken, into);
        }
        Ok(())
    });
    wait(lane, JobKind::HostSnapshot, taken, Nanos::NEVER);
}

/// Starts a job that keeps the lane from advancing until it is gone.
fn wait(lane: &mut Lane, kind: JobKind, work: Work, deadline: Nanos) {
    let (key, job) = lane.jobs.insert(lane.shared.new_id(), kind, lane.shared.run().now());
    job.work = Some(work);
    lane.snapshots.waits += 1;
    lane.jobs.set_deadline(key, deadline);
    lane.call(Call::Poll(key));
}

/// Lists what a host's hooks took in one of the guest's snapshots too. No file is copied.
fn add_to_snapshot(guest: Recorder<'_>, taken: &Snapshot, into: u32) {
    for artifact in taken.artifacts() {
        guest.add(Artifact { snapshot: Some(into), ..artifact.clone() });
    }
    // The event for the snapshot's end tells of these.
    guest.detail(|detail| {
        let open = detail.snapshots.get_mut(into as usize).filter(|own| own.end.is_none());
        open.map(|own| own.highlights.extend_from_slice(&taken.highlights))
    });
}

pub(super) fn with_artifacts(detail: &Detail, entry: u32) -> Option<Snapshot> {
    let artifacts = detail.artifacts.iter().filter(|one| one.snapshot == Some(entry)).cloned();
    Some(Snapshot {
        artifacts: Some(artifacts.collect()),
        ..detail.snapshots.get(entry as usize)?.clone()
    })
}

/// Whether a host has hooks that have yet to run for a guest.
fn has_hooks_due(host: &Host) -> bool {
    !host.state.were_hooks_asked() && (host.state.has_plan_hooks() || has_lane_hooks(&host.lane))
}

fn has_lane_hooks(lane: &LaneShared) -> bool {
    lane.if_any(|state| !state.hooks.is_empty())
}
