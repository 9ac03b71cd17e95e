//! The retries that are due: each step's, and the lane's.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::cx::{Attempt, ScopeId};
use crate::report::Failure;
use crate::shape::StepIndex;

/// A failure and its position in the lane's report.
#[derive(Clone, Debug)]
pub(in crate::lane) struct Recorded {
    pub(in crate::lane) entry: Option<u32>,
    pub(in crate::lane) failure: Failure,
}

/// The steps that are between a failed attempt and their end.
#[derive(Default)]
pub(in crate::lane) struct StepRetries {
    due: HashMap<StepIndex, StepRetry>,
    /// The steps that have had a failed attempt, in any attempt of the lane.
    flaked: HashSet<StepIndex>,
}

struct StepRetry {
    failed: Attempt,
    failure: Recorded,
    is_cleared: bool,
    stage: RetryStage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RetryStage {
    /// The failed attempt is being stopped and cleaned up. This delay follows.
    Undoing(Duration),
    /// The backoff or the next attempt is under way.
    Undone,
}

impl StepRetries {
    /// `is_cleared` says that the step's conditions have held.
    pub(in crate::lane) fn schedule(
        &mut self,
        failed: Attempt,
        failure: Recorded,
        delay: Duration,
        is_cleared: bool,
    ) {
        let stage = RetryStage::Undoing(delay);
        self.due.insert(failed.step, StepRetry { failed, failure, is_cleared, stage });
    }

    /// Notes that a step failed and will be tried again, by itself or with its lane.
    pub(in crate::lane) fn note_flake(&mut self, step: StepIndex) {
        self.flaked.insert(step);
    }

    /// The attempt that is being undone, and the delay that follows.
    pub(in crate::lane) fn undoing(&self, step: StepIndex) -> Option<(Attempt, Duration)> {
        match self.due.get(&step)? {
            StepRetry { failed, stage: RetryStage::Undoing(delay), .. } => Some((*failed, *delay)),
            _ => None,
        }
    }

    pub(in crate::lane) fn undone(&mut self, step: StepIndex) {
        self.due.entry(step).and_modify(|retry| retry.stage = RetryStage::Undone);
    }

    pub(in crate::lane) fn is_cleared(&self, step: StepIndex) -> bool {
        self.due.get(&step).is_some_and(|retry| retry.is_cleared)
    }

    /// The failure that a step is due a retry for.
    pub(in crate::lane) fn failure(&self, step: StepIndex) -> Option<&Recorded> {
        Some(&self.due.get(&step)?.failure)
    }

    /// The step that is due a retry for that attempt.
    pub(in crate::lane) fn step_of(&self, attempt: ScopeId) -> Option<StepIndex> {
        self.due.values().find(|retry| retry.failed.id == attempt).map(|retry| retry.failed.step)
    }

    pub(in crate::lane) fn is_any_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(in crate::lane) fn first_step(&self) -> Option<StepIndex> {
        self.due.keys().min().copied()
    }

    /// Notes that a step has its status, and says whether it had ever failed and been retried.
    pub(in crate::lane) fn step_ended(&mut self, step: StepIndex) -> bool {
        if !self.due.is_empty() {
            self.due.remove(&step);
        }
        self.flaked.contains(&step)
    }

    /// Gives up the retries, at the end of an attempt of the lane.
    pub(in crate::lane) fn give_up(&mut self) {
        self.due.clear();
    }
}

#[derive(Debug, Default)]
pub(in crate::lane) enum LaneRetry {
    #[default]
    None,
    /// It follows the cleanups and then this delay, for these failures.
    Due(Duration, Vec<Recorded>),
    /// The delay is under way.
    Backoff(Failure),
}

impl LaneRetry {
    /// The first failure sets the delay.
    pub(in crate::lane) fn schedule(&mut self, failure: Recorded, delay: Duration) {
        match self {
            Self::Due(_, failures) => failures.push(failure),
            _ => *self = Self::Due(delay, vec![failure]),
        }
    }

    pub(in crate::lane) fn is_due(&self) -> bool {
        matches!(self, Self::Due(..))
    }

    /// Gives up a retry that is due, and gives the failures that it was for.
    pub(in crate::lane) fn abandon(&mut self) -> Vec<Recorded> {
        let Self::Due(_, failures) = self else { return Vec::new() };
        let failures = std::mem::take(failures);
        *self = Self::None;
        failures
    }

    /// Starts the delay if a retry is due, and gives it with the first failure.
    pub(in crate::lane) fn back_off(&mut self) -> Option<(Duration, Failure)> {
        let Self::Due(delay, failures) = self else { return None };
        let (delay, first) = (*delay, failures.first()?.failure.clone());
        *self = Self::Backoff(first.clone());
        Some((delay, first))
    }

    pub(in crate::lane) fn backing_off_for(&self) -> Option<&Failure> {
        match self {
            Self::Backoff(failure) => Some(failure),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Duration = Duration::from_secs(1);

    fn recorded(entry: u32) -> Recorded {
        Recorded { entry: Some(entry), failure: Failure::sample() }
    }

    #[test]
    fn a_step_is_undone_once_and_stays_flaky_for_the_lanes_later_attempts() {
        let (mut retries, failed) = (StepRetries::default(), Attempt { id: 9, step: 2, number: 1 });
        retries.schedule(failed, recorded(0), DELAY, true);
        retries.note_flake(2);
        assert_eq!((retries.undoing(2), retries.step_of(9)), (Some((failed, DELAY)), Some(2)));
        retries.undone(2);
        assert!(retries.undoing(2).is_none() && retries.is_cleared(2));
        retries.give_up();
        assert!(!retries.is_cleared(2));
        assert_eq!([retries.step_ended(2), retries.step_ended(3)], [true, false]);
    }

    #[test]
    fn a_lanes_retry_has_the_first_delay_and_every_failure() {
        let mut retry = LaneRetry::default();
        retry.schedule(recorded(0), DELAY);
        retry.schedule(recorded(1), 2 * DELAY);
        assert_eq!(retry.abandon().len(), 2);
        assert!(retry.back_off().is_none());
        retry.schedule(recorded(2), DELAY);
        retry.schedule(recorded(3), 2 * DELAY);
        assert_eq!(retry.back_off().unwrap().0, DELAY);
        assert!(retry.abandon().is_empty() && retry.backing_off_for().is_some());
    }
}
