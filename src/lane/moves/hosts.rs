//! What a lane's failure means for its run, and for the lanes that it runs within.

use std::sync::Arc;

use crate::cx::{Host, HostSnapshot, LaneShared, Mail, Recorder, Work};
use crate::lane::call::Call;
use crate::lane::parts::job::{Job, JobKind};
use crate::lane::parts::setup::SetupStage;
use crate::lane::state::Lane;
use crate::report::{Artifact, Failure, RowKind, Snapshot, StopCause};
use crate::runtime::AfterSnapshot;

/// Whether an ancestor may yet retry, which would supersede this lane.
pub(super) fn may_be_superseded(lane: &Lane) -> bool {
    lane.shared.hosts().any(|host| host.state.may_retry())
}

/// The hosts that a final failure of `lane` concerns: up to the first that may retry.
fn concerned(lane: &LaneShared) -> impl Iterator<Item = &Host> {
    let mut is_shielded = false;
    lane.hosts()
        .take_while(move |host| !std::mem::replace(&mut is_shielded, host.state.may_retry()))
}

/// Counts a final failure in the lane's run, and in those of the ancestors that it is sure to fail.
pub(super) fn tell_runs(lane: &mut Lane, failure: Failure, halts: bool) {
    lane.rare().outcome.has_failed = true;
    let shared = &lane.shared;
    let after = match shared.row().kind() {
        RowKind::Monitor => {
            shared.note_failed().then(|| shared.run().monitor_failed(failure.clone(), halts))
        }
        RowKind::Setup if lane.setup_stage() == Some(SetupStage::Hosting) => {
            let guests = lane.rare().setup.as_ref().and_then(|it| Some(it.host()?.hold_guests()));
            guests
                .into_iter()
                .for_each(|guests| lane.rare().shared_snapshots.add_guests(guests, None));
            Some(lane.run().request_snapshots(failure.clone(), halts.then_some(StopCause::Setup)))
        }
        _ => count(shared, &failure),
    };
    after.into_iter().for_each(|after| lane.rare().after_snapshot.push(after));
    let mut of_ancestors = Vec::new();
    for parent in concerned(&lane.shared).filter(|host| host.state.attempt().is_some()) {
        parent.state.note_failed_guest();
        if !parent.state.may_retry() {
            of_ancestors.extend(count(&parent.lane, &failure));
        }
    }
    of_ancestors.into_iter().for_each(|after| lane.rare().after_snapshot.push(after));
}

fn count(lane: &LaneShared, failure: &Failure) -> Option<AfterSnapshot> {
    lane.note_failed().then(|| lane.run().row_failed(lane.row().kind(), failure))
}

/// Whether a host has hooks to run for this failure.
pub(super) fn have_hooks_for(lane: &Lane, failure: &Failure) -> bool {
    failure.is_final() && concerned(&lane.shared).any(Host::has_hooks_due)
}

/// Has the hosts run their hooks, unless they have for an earlier failure. What they attach goes
/// into the lane's snapshot at `entry`.
pub(super) fn ask_for_hooks(lane: &mut Lane, failure: &Failure, entry: u32) {
    let ask = |host: &Host| {
        let (snapshot, guests) = host.state.ask_for_hooks()?;
        host.lane.post(Mail::GuestFailed(failure.clone(), host.state.clone(), guests));
        Some(snapshot)
    };
    let asked: Vec<_> =
        concerned(&lane.shared).filter(|host| host.has_hooks_due()).filter_map(ask).collect();
    asked.into_iter().for_each(|snapshot| wait(lane, snapshot, Some(entry)));
}

/// Keeps the lane from disturbing what its hosts' hooks are looking at.
#[inline]
pub(super) fn wait_for_snapshots(lane: &mut Lane) {
    if lane.shared.hosts().next().is_some() && !lane.signals.aborted() {
        let all: Vec<_> =
            lane.shared.hosts().filter_map(|host| host.state.snapshot_under_way()).collect();
        all.into_iter().for_each(|snapshot| wait(lane, snapshot, None));
    }
}

fn wait(lane: &mut Lane, snapshot: Arc<HostSnapshot>, into: Option<u32>) {
    let (shared, now) = (lane.shared.clone(), lane.run().now());
    let mut job = Job::new(lane.shared.new_id(), JobKind::HostSnapshot, now);
    *job.work() = Some(Work::new(async move {
        if let (Some(taken), Some(into)) = (snapshot.wait().await, into) {
            add_to_snapshot(Recorder::new(&shared), taken, into);
        }
        Ok(())
    }));
    lane.rare().shared_snapshots.begin_wait();
    let key = lane.jobs.insert(job);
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
