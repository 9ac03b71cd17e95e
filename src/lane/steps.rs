//! A lane's steps: which is next, and how each has gone. Only here does a step begin or end.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Lane;
use super::call::Todo;
use super::lazy::{Lazy, shared_default};
use super::queue::Queue;
use crate::graph::{Graph, StepIndex};
use crate::report::{
    Detail, Judgement, LaneEnding, LaneRecords, Nanos, RowKind, Status, StepRecord,
};

/// The steps in one attempt of the lane.
pub(super) struct Steps {
    records: Vec<StepRecord>,
    /// In line to start, for their first attempt or a retry.
    ready: Queue<StepIndex>,
    /// For each step, how many of its needs are unfinished. A chain has no use for it.
    waiting: Box<[u32]>,
    unfinished: u32,
    soft: Lazy<SoftFailures>,
    /// Set once the lane is skipped, and starts no more steps.
    pub(super) skip_reason: Option<Arc<str>>,
    /// Whether a step has asked for that, and not only met its known failure.
    is_skipped_on_purpose: bool,
}

type SoftFailures = BTreeMap<StepIndex, SoftFailure>;

shared_default!(SoftFailures);

/// A step that did not pass, and yet did not halt its lane.
#[derive(Default)]
struct SoftFailure {
    /// Whether its attempt is not gone yet, so the steps after it must still wait.
    is_stopping: bool,
    /// The reason, if a known failure skipped it: its own, or a need's.
    known: Option<Arc<str>>,
}

impl Steps {
    pub(super) fn new(graph: &Graph) -> Self {
        let mut ready = Queue::default();
        match graph.branches() {
            Some(branches) => ready.extend(branches.roots.iter().copied()),
            None => ready.extend(0..graph.len().min(1)),
        }
        let waiting =
            graph.branches().map(|it| it.need_counts.as_slice().into()).unwrap_or_default();
        Self {
            records: vec![StepRecord::NOT_RUN; graph.len() as usize],
            ready,
            waiting,
            unfinished: graph.len(),
            soft: Lazy::default(),
            skip_reason: None,
            is_skipped_on_purpose: false,
        }
    }

    pub(super) fn records(&self) -> &[StepRecord] {
        &self.records
    }

    pub(super) fn record(&self, step: StepIndex) -> &StepRecord {
        &self.records[step as usize]
    }

    pub(super) fn into_records(self) -> Vec<StepRecord> {
        self.records
    }

    /// The step that is first in line.
    pub(super) fn next(&self) -> Option<StepIndex> {
        self.ready.front().copied()
    }

    /// Takes the [next](Self::next) step out of line.
    #[inline]
    pub(super) fn take_next(&mut self) {
        self.ready.pop();
    }

    /// Puts a step in line again, for its retry.
    pub(super) fn requeue(&mut self, step: StepIndex) {
        self.ready.push(step);
    }

    /// Whether the lane has moved past every step.
    pub(super) fn are_done(&self) -> bool {
        self.unfinished == 0
    }

    pub(super) fn is_skipped(&self) -> bool {
        self.skip_reason.is_some()
    }

    /// Whether a step skipped the lane, or a known failure left steps out.
    pub(super) fn are_cut_short(&self) -> bool {
        let is_left_out = |&step| self.record(step).attempts == 0 && self.known(step).is_some();
        self.is_skipped_on_purpose
            || (self.is_skipped() && self.records.iter().any(|it| it.status == Status::NotRun))
            || self.soft.keys().any(is_left_out)
    }

    /// Has the lane move past a step that did not pass, once its attempt is gone.
    pub(super) fn begin_stopping(&mut self, step: StepIndex) {
        self.soft.entry(step).or_default().is_stopping = true;
    }

    pub(super) fn is_stopping(&self, step: StepIndex) -> bool {
        self.soft.get(&step).is_some_and(|soft| soft.is_stopping)
    }

    /// Says whether the step was stopping.
    pub(super) fn end_stopping(&mut self, step: StepIndex) -> bool {
        self.soft
            .if_any()
            .and_then(|all| all.get_mut(&step))
            .is_some_and(|soft| std::mem::take(&mut soft.is_stopping))
    }

    pub(super) fn note_known(&mut self, step: StepIndex, reason: Arc<str>) {
        self.soft.entry(step).or_default().known = Some(reason);
    }

    pub(super) fn known(&self, step: StepIndex) -> Option<&Arc<str>> {
        self.soft.get(&step)?.known.as_ref()
    }
}

#[inline]
pub(super) fn begin(lane: &mut Lane, step: StepIndex, attempt: u32, now: Nanos) {
    lane.steps.records[step as usize].begin(attempt, now);
    lane.recorder().step_started(step, attempt, now);
}

/// Ends a step as its last attempt did. The lane's end may yet [correct](conclude) that.
#[inline]
pub(super) fn finish(
    lane: &mut Lane,
    step: StepIndex,
    status: Status,
    skip_reason: Option<Arc<str>>,
    now: Nanos,
) {
    let was_retried = lane.retries.if_any().is_some_and(|retries| retries.step_ended(step));
    let status = if was_retried && status == Status::Passed { Status::Flaky } else { status };
    lane.steps.records[step as usize].finish(status, now);
    if status.is_success() && !lane.steps.is_stopping(step) {
        move_past(lane, step);
    }
    lane.recorder().step_finished(step, status, skip_reason, now);
}

/// Ends a step as cancelled, unless it has a status or never started.
pub(super) fn cancel(lane: &mut Lane, step: StepIndex) {
    if lane.steps.record(step).status == Status::Unknown {
        finish(lane, step, Status::Cancelled, None, lane.now());
    }
}

/// Ends a step as skipped, and with `whole_lane` lets no more start.
pub(super) fn skip(
    lane: &mut Lane,
    step: StepIndex,
    reason: Arc<str>,
    whole_lane: bool,
    now: Nanos,
) {
    lane.recorder().detail(|detail| detail.step_skips.insert(step, reason.clone()));
    lane.shared.set_skipped(step);
    // During the snapshot of a cancellation the lane is halted too, but results still count.
    let has_failed = lane.is_halted && (lane.failures.has_final || lane.retries.is_lane_due());
    let skips_lane = (whole_lane || is_rehearsed(lane, step)) && !has_failed;
    lane.steps.is_skipped_on_purpose |= skips_lane && lane.steps.known(step).is_none();
    if skips_lane && !lane.steps.is_skipped() {
        lane.steps.skip_reason = Some(reason.clone());
        lane.later(Todo::StopWaiting);
    }
    finish(lane, step, Status::Skipped, Some(reason), now);
}

/// Lets the steps that wait for this one go ahead.
#[inline(always)]
pub(super) fn move_past(lane: &mut Lane, step: StepIndex) {
    let Steps { ready, waiting, unfinished, .. } = &mut lane.steps;
    *unfinished -= 1;
    let Some(branches) = lane.shared.id().outline.graph.branches() else {
        return ready.extend((*unfinished > 0).then_some(step + 1));
    };
    for &later in branches.needed_by(step) {
        waiting[later as usize] -= 1;
        ready.extend((waiting[later as usize] == 0).then_some(later));
    }
}

/// Whether this is the step that the lane is to fail at, in a rehearsal.
#[inline(always)]
pub(super) fn is_rehearsed(lane: &Lane, step: StepIndex) -> bool {
    let (run, id) = (lane.run(), lane.shared.id());
    run.rules().rehearsed.iter().any(|plan| Arc::ptr_eq(plan, &id.outline))
        && run.depth() == 0
        && *id.outline.step(step) == id.name
}

/// Ends a lane that has begun no step, if the run has had too many failures. Says whether it did.
pub(super) fn hold_back(lane: &mut Lane) -> bool {
    let is_held = lane.signals.held_back()
        && lane.shared.row().kind() == RowKind::Lane
        && lane.shared.lane_attempt() == 1
        && !lane.is_halted
        && !lane.starts_no_more()
        && lane.steps.records.iter().all(|step| step.attempts == 0);
    if is_held {
        lane.ending = LaneEnding::HeldBack;
        lane.halt();
    }
    is_held
}

/// What the lane's records say of it, if its present attempt were to end so.
pub(super) fn judge(lane: &Lane, ending: LaneEnding, is_skipped: bool) -> Judgement {
    with_records(lane, ending, is_skipped, |records| records.judge())
}

/// Asks its records so far whether they answer a failure.
pub(super) fn answer(lane: &Lane, ask: impl Fn(LaneRecords<'_>) -> bool) -> bool {
    with_records(lane, lane.ending, lane.steps.is_skipped(), ask)
}

fn with_records<O>(
    lane: &Lane,
    ending: LaneEnding,
    is_skipped: bool,
    read: impl Fn(LaneRecords<'_>) -> O,
) -> O {
    let records = LaneRecords {
        outline: &lane.shared.id().outline,
        attempts: lane.shared.lane_attempt(),
        steps: &lane.steps.records,
        activities: &[],
        failures: &[],
        is_skipped,
        has_left_out_steps: false,
        ending,
    };
    let with_lists = |detail: &Detail| {
        read(LaneRecords {
            activities: &detail.activities,
            failures: &detail.failures,
            has_left_out_steps: detail.has_left_out_steps(),
            ..records
        })
    };
    lane.recorder().read(with_lists).unwrap_or_else(|| read(records))
}

/// Gives the steps their last statuses, and returns the lane's.
pub(super) fn conclude(lane: &mut Lane) -> Status {
    // One that only its parent's skip cut short is skipped too, unless that would hide a failure.
    if let Some(reason) = lane.run().skip_reason().cloned()
        && lane.ending == LaneEnding::Cancelled
        && !lane.signals.aborted()
        && judge(lane, LaneEnding::Finished, true).status.is_success()
    {
        (lane.ending, lane.steps.skip_reason) = (LaneEnding::Finished, Some(reason));
    }
    let mut judgement = judge(lane, lane.ending, lane.steps.is_skipped());
    // A barrier tests nothing, so it does not make a pass of a lane whose other steps were all skipped.
    let steps = || (0..).zip(lane.steps.records.iter());
    if steps().all(|(step, it)| it.status == Status::Skipped || lane.plan.has_barrier_at(step)) {
        let barriers = steps().filter(|(_, it)| it.has_passed());
        judgement.steps.extend(barriers.map(|(step, _)| (step, Status::Skipped)));
    }
    for (step, status) in judgement.steps {
        let record = lane.steps.record(step);
        let end = if record.status == Status::NotRun { lane.now() } else { record.end };
        lane.steps.records[step as usize].finish(status, end);
        lane.recorder().step_finished(step, status, None, end);
    }
    if !lane.steps.records.iter().all(StepRecord::has_passed) {
        lane.shared.hosts().for_each(|host| host.state.note_missed_step());
    }
    judgement.status
}
