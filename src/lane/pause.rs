//! Pausing at a failure, between its snapshot and the decision. Meanwhile the lane does not advance.

use super::call::Call;
use super::decide::Cause;
use super::jobs::{Job, JobKey, JobKind};
use super::lazy::shared_default;
use super::{Lane, hosts, snapshot};
use crate::cx::{Output, Work};
use crate::error::{Class, StepResult};
use crate::report::{ActivityKind, Failure, Status};
use crate::runtime::{AfterPause, PausedLane};

/// How many of its notes a paused lane shows.
const NOTES: usize = 10;

#[derive(Default)]
pub(super) struct Pause {
    /// The failure to ask about once the snapshot is over, and whether a retry could answer all so far.
    due: Option<(Failure, bool)>,
    asking: Option<JobKey>,
    /// The latest answer, if that pause was not cut short.
    pub(super) answer: Option<AfterPause>,
}

shared_default!(Pause);

/// Has the lane pause for a failure that would be final, if its run does so. Says whether it will.
pub(super) fn ask_about(lane: &mut Lane, failure: &Failure, class: &Class, cause: Cause) -> bool {
    // A child has asked for itself, and a lane that is stopped for good has been asked.
    let is_settled = class.has_failed_children
        || (lane.is_halted && lane.failures.has_final && !is_under_way(lane))
        || lane.signals.cancelled()
        || cause == Cause::Breakdown;
    if lane.run().pauses().is_none() || is_settled || hosts::may_be_superseded(lane) {
        return false;
    }
    if lane.pause.asking.is_none() {
        let (first, can_retry) = lane.pause.due.get_or_insert_with(|| (failure.clone(), true));
        *can_retry &= !cause.rules_out_retries();
        if failure.facts.lead.is_some() && first.facts.lead.is_none() {
            *first = failure.clone();
        }
    }
    true
}

/// Tells the failure that is to be asked about which snapshot is its own.
pub(super) fn note_snapshot(lane: &mut Lane, snapshot: Option<u32>) {
    if let Some((failure, _)) = lane.pause.if_any().and_then(|pause| pause.due.as_mut()) {
        failure.facts_mut().snapshot = failure.facts.snapshot.or(snapshot);
    }
}

fn is_under_way(lane: &Lane) -> bool {
    lane.pause.due.is_some() || lane.pause.asking.is_some()
}

/// Takes a pause toward its end. Says whether that did anything, or gives `None` if there is none.
#[inline]
pub(super) fn advance(lane: &mut Lane, can_be_retried: fn(&Lane) -> bool) -> Option<bool> {
    let (pause, is_cancelled) = (lane.pause.if_any()?, lane.signals.cancelled());
    if let Some(key) = pause.asking {
        is_cancelled.then(|| lane.call(Call::DropJob(key)));
        return Some(is_cancelled);
    }
    let (failure, can_retry) = pause.due.take()?;
    pause.answer = None;
    let can_retry = can_retry && can_be_retried(lane);
    (!is_cancelled).then(|| start(lane, failure, can_retry));
    Some(true)
}

fn start(lane: &mut Lane, mut failure: Failure, can_retry: bool) {
    let Some(pauses) = lane.run().pauses().cloned() else { return };
    let (recorder, now) = (lane.recorder(), lane.now());
    let taken = recorder.read(|it| snapshot::with_artifacts(it, failure.facts.snapshot?));
    failure.facts_mut().linked = taken.flatten().map(Into::into);
    let mut lines = lane.shared.inventory();
    recorder.read(|it| {
        let notes = &it.notes[it.notes.len().saturating_sub(NOTES)..];
        lines.extend(notes.iter().map(|note| format!("note from {}: {}", note.by, note.text)));
    });
    let entry = recorder.begin_activity(
        ActivityKind::Queue,
        failure.by().clone(),
        now,
        Some(ActivityKind::PAUSED.into()),
    );
    pauses.begin(now);
    let (paused, run) = (PausedLane { failure, lines, can_retry }, lane.shared.run().clone());
    let (key, job) = lane.jobs.insert(lane.shared.new_id(), JobKind::Pause, now);
    let answer =
        async move { Ok(pauses.ask(paused, || run.control().signals().cancelled()).await) };
    (job.work, job.entry) = (Some(Work::new(answer)), entry);
    lane.pause.asking = Some(key);
    lane.call(Call::Poll(key));
}

pub(super) fn answered(lane: &mut Lane, key: JobKey, answer: StepResult<Output>) {
    match answer {
        Ok(answer) => lane.pause.answer = Some(*answer.typed()),
        Err(panic) => lane.run().fail(panic.context("the function of `pause_on_failure` panicked")),
    }
    let entry = lane.jobs.get_mut(key).and_then(|job: &mut Job| job.entry.take());
    lane.recorder().end_activity(entry, Status::Passed, lane.now());
    lane.call(Call::DropJob(key));
}

/// Its job is gone, with an answer or without.
pub(super) fn gone(lane: &mut Lane) {
    lane.pause.asking = None;
    lane.run().pauses().inspect(|pauses| pauses.end(lane.now()));
}
