//! Retries of a step and of the lane: how many are left, which are due, and their backoffs.
//!
//! [`decide`](super::decide) says whether one follows a failure. Before its backoff, what failed is
//! [cleaned up](super::cleanup).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::decide::{RetryBudget, Situation, Withdrawal};
use super::jobs::JobKind;
use super::lazy::shared_default;
use super::steps::{self, Steps};
use super::{Lane, Phase, limits, resume};
use crate::cx::{Attempt, ScopeId};
use crate::report::{
    Activity, ActivityKind, EventKind, Failure, Nanos, RowKind, Status, lone_attempts,
};
use crate::shape::StepIndex;

/// A failure and its position in the lane's report.
#[derive(Clone, Debug)]
pub(super) struct Recorded {
    pub(super) entry: Option<u32>,
    pub(super) failure: Failure,
}

#[derive(Default)]
pub(super) struct Retries {
    /// The steps that are between a failed attempt and their end.
    of_steps: BTreeMap<StepIndex, StepRetry>,
    /// The steps that were retried, by themselves or with the lane.
    retried: BTreeSet<StepIndex>,
    of_lane: Option<Box<LaneRetry>>,
}

shared_default!(Retries);

struct StepRetry {
    failed: Attempt,
    cause: Recorded,
    /// Whether the step's conditions have held, and so are not asked again.
    has_met_conditions: bool,
    /// The backoff, until it starts.
    delay: Option<Duration>,
}

struct LaneRetry {
    /// Never empty.
    causes: Vec<Recorded>,
    /// The backoff, until it starts.
    delay: Option<Duration>,
}

impl Retries {
    pub(super) fn schedule_step(
        &mut self,
        failed: Attempt,
        cause: Recorded,
        delay: Duration,
        has_met_conditions: bool,
    ) {
        self.retried.insert(failed.step);
        self.of_steps.insert(
            failed.step,
            StepRetry { failed, cause, has_met_conditions, delay: Some(delay) },
        );
    }

    /// `step` is the one that failed, if one did. The first failure sets the delay.
    pub(super) fn schedule_lane(
        &mut self,
        step: Option<StepIndex>,
        cause: Recorded,
        delay: Duration,
    ) {
        self.retried.extend(step);
        match self.of_lane.as_mut().filter(|retry| retry.delay.is_some()) {
            Some(retry) => retry.causes.push(cause),
            None => {
                self.of_lane = Some(Box::new(LaneRetry { causes: vec![cause], delay: Some(delay) }))
            }
        }
    }

    pub(super) fn is_lane_due(&self) -> bool {
        self.of_lane.as_ref().is_some_and(|retry| retry.delay.is_some())
    }

    pub(super) fn is_any_step_due(&self) -> bool {
        !self.of_steps.is_empty()
    }

    pub(super) fn has_met_conditions(&self, step: StepIndex) -> bool {
        self.of_steps.get(&step).is_some_and(|retry| retry.has_met_conditions)
    }

    /// The failed attempt of `step` that is being stopped and cleaned up.
    pub(super) fn undoing(&self, step: StepIndex) -> Option<Attempt> {
        self.of_steps.get(&step).filter(|retry| retry.delay.is_some()).map(|retry| retry.failed)
    }

    /// The step that is due a retry for that attempt.
    pub(super) fn step_of(&self, attempt: ScopeId) -> Option<StepIndex> {
        self.of_steps
            .values()
            .find(|retry| retry.failed.id == attempt)
            .map(|retry| retry.failed.step)
    }

    /// The failure that a step is due a retry for.
    pub(super) fn cause_for(&self, step: StepIndex) -> Option<&Failure> {
        Some(&self.of_steps.get(&step)?.cause.failure)
    }

    /// The failure whose retry the lane is waiting for, with its step if the retry is that step's.
    pub(super) fn awaited(&self) -> Option<(Option<StepIndex>, &Failure)> {
        let of_step =
            self.of_steps.first_key_value().map(|(&step, it)| (Some(step), &it.cause.failure));
        let backing_off = self.of_lane.as_ref().filter(|retry| retry.delay.is_none());
        of_step.or(backing_off.map(|retry| (None, &retry.causes[0].failure)))
    }

    /// Notes that a step has its status, and says whether it was ever retried.
    #[inline]
    pub(super) fn step_ended(&mut self, step: StepIndex) -> bool {
        self.of_steps.remove(&step);
        self.retried.contains(&step)
    }

    pub(super) fn was_retried(&self, step: StepIndex) -> bool {
        self.retried.contains(&step)
    }

    /// Gives up the steps' retries, at the end of an attempt of the lane.
    pub(super) fn give_up_steps(&mut self) {
        self.of_steps.clear();
    }
}

/// The facts that a retry is decided on, at a failure of that attempt or of something else.
pub(super) fn situation(lane: &Lane, attempt: Option<Attempt>, now: Nanos) -> Situation<'_> {
    let of_step = |Attempt { step, number, .. }| {
        let (retry, limit) = (lane.def(step).retry()?, limits::of_step_retries(lane, step, now));
        Some(RetryBudget { retry, attempt: number, limit })
    };
    let of_lane = |retry| {
        let limit = limits::of_lane_retries(lane, now);
        RetryBudget { retry, attempt: lane.shared.lane_attempt(), limit }
    };
    Situation {
        step: attempt.and_then(of_step),
        lane: lane.settings().retry.as_ref().map(of_lane),
        keeps_going: attempt.is_some_and(|attempt| lane.def(attempt.step).keeps_going()),
        is_halted: lane.is_halted,
        is_cancelled: lane.signals.cancelled(),
        has_final_failure: lane.failures.has_final,
        is_in_use: lane.setup.as_ref().is_some_and(|setup| setup.is_past_steps())
            || lane.resume.as_ref().is_some_and(|resume| resume.is_borrowed()),
        seed: lane.run().seed(),
    }
}

/// Gives up retries that were due, which makes their failures final.
pub(super) fn withdraw(lane: &mut Lane, withdrawal: Withdrawal, attempt: Option<ScopeId>) {
    let step = attempt.filter(|_| withdrawal.of_step).and_then(|it| lane.retries.step_of(it));
    if let Some(step) = step {
        make_final(lane, lane.retries.of_steps[&step].cause.entry);
        steps::finish(lane, step, Status::Failed, None, lane.now());
    }
    if withdrawal.of_lane && lane.retries.is_lane_due() {
        let causes = lane.retries.of_lane.take().into_iter().flat_map(|retry| retry.causes);
        causes.for_each(|cause| _ = make_final(lane, cause.entry));
    }
}

/// Makes final a failure that was due a retry, and gives it.
pub(super) fn make_final(lane: &Lane, entry: Option<u32>) -> Option<Failure> {
    let mut made_final = None;
    lane.recorder().update(entry, |failure: &mut Failure| {
        failure.facts_mut().is_final = true;
        made_final = Some(failure.clone());
    });
    made_final
}

/// Starts the delay before a step's retry, now that its failed attempt is cleaned up.
pub(super) fn back_off_step(lane: &mut Lane, failed: Attempt) {
    let Some(delay) = lane.retries.of_steps.get_mut(&failed.step).and_then(|it| it.delay.take())
    else {
        return;
    };
    let (by, now) = (lane.shared.step_actor(failed.step, failed.number), lane.now());
    let entry = lane.recorder().begin_activity(ActivityKind::Backoff, by, now, None);
    let (key, job) = lane.jobs.insert(lane.shared.new_id(), JobKind::Backoff(failed), now);
    job.entry = entry;
    let limit = limits::deadline(limits::of_step_retries(lane, failed.step, now));
    lane.jobs.set_deadline(key, limit.min(now + delay));
}

/// Starts the delay before the lane's retry, if one is due, now that the lane has cleaned up.
pub(super) fn back_off_lane(lane: &mut Lane) {
    let Some(retry) = lane.retries.if_any().and_then(|all| all.of_lane.as_mut()) else { return };
    let (Some(delay), by) = (retry.delay.take(), retry.causes[0].failure.by().clone()) else {
        return;
    };
    let now = lane.now();
    if !situation(lane, None, now).allows_lane_retry() {
        return lane.note_cancelled();
    }
    let entry = lane.recorder().begin_activity(ActivityKind::Backoff, by, now, None);
    (lane.phase, lane.is_halted, lane.is_stop_due) = (Phase::Backoff, false, false);
    lane.steps.skip_reason = None;
    limits::set_lane_deadline(lane, now);
    let (key, job) = lane.jobs.insert(lane.shared.new_id(), JobKind::LaneBackoff, now);
    job.entry = entry;
    lane.jobs.set_deadline(key, now + delay);
}

/// Starts the lane afresh, after its backoff.
pub(super) fn restart_lane(lane: &mut Lane) {
    // The step records are about to be replaced, so what only they tell moves to the timeline.
    let (id, attempt) = (lane.shared.id(), lane.shared.lane_attempt());
    let attempts = lane.recorder().detail(|detail| {
        detail.forget_steps();
        let is_earlier =
            |it: &Activity| it.kind == ActivityKind::Attempt && it.by.lane_attempt < attempt;
        let own = detail.activities.rsplit(is_earlier).next().unwrap_or_default();
        lone_attempts(id, attempt, lane.steps.records(), own)
    });
    attempts.into_iter().flatten().for_each(|activity| _ = lane.recorder().add(activity));
    (lane.steps, lane.retries.of_lane) = (Steps::new(&id.outline.graph), None);
    lane.shared.next_lane_attempt();
    resume::restart(lane);
    lane.phase = Phase::Steps;
    announce_attempt(lane, lane.now());
}

/// Tells of the start of the lane's first attempt, or of a later one.
pub(super) fn announce_attempt(lane: &Lane, now: Nanos) {
    lane.recorder().emit(now, || {
        let is_setup = lane.run().reported_kind(lane.shared.row().kind()) == RowKind::Setup;
        EventKind::LaneStarted { attempt: lane.shared.lane_attempt(), is_setup }
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Duration = Duration::from_secs(1);

    fn recorded(entry: u32) -> Recorded {
        Recorded { entry: Some(entry), failure: Failure::sample() }
    }

    #[test]
    fn a_step_that_was_retried_is_remembered_in_the_lanes_later_attempts() {
        let (mut retries, failed) = (Retries::default(), Attempt { id: 9, step: 2, number: 1 });
        retries.schedule_step(failed, recorded(0), DELAY, true);
        assert_eq!((retries.undoing(2), retries.step_of(9)), (Some(failed), Some(2)));
        retries.give_up_steps();
        assert!(!retries.has_met_conditions(2) && !retries.is_any_step_due());
        assert_eq!([retries.step_ended(2), retries.step_ended(3)], [true, false]);
    }

    #[test]
    fn a_lanes_retry_has_the_first_delay_and_every_failure() {
        let mut retries = Retries::default();
        retries.schedule_lane(None, recorded(0), DELAY);
        retries.schedule_lane(None, recorded(1), 2 * DELAY);
        assert!(retries.is_lane_due() && retries.awaited().is_none());
        let retry = retries.of_lane.unwrap();
        assert_eq!((retry.delay, retry.causes.len()), (Some(DELAY), 2));
    }
}
