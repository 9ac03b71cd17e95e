//! What follows a failure. These are pure functions: they read no lane and change nothing.
//!
//! Hooks are told whether a retry is coming, so the plan is asked what it [intends](intend) before the
//! snapshot. What is done is [decided](decide) after it.

use std::time::Duration;

use super::limits::Limit;
use crate::error::{Class, StepResult};
use crate::hash;
use crate::plan::Retry;
use crate::report::Failure;

/// Which retries may follow a failure, if the plan asks for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Recovery {
    /// The step's, or else the lane's.
    Step,
    Lane,
    /// The lane's, after its steps have gone on to their end.
    LaneAfterSteps,
    None,
}

/// A retry that the plan asks for, and how much of it is used.
#[derive(Clone, Copy)]
pub(super) struct RetryBudget<'a> {
    pub(super) retry: &'a Retry,
    /// The attempt that has failed, from 1.
    pub(super) attempt: u32,
    pub(super) limit: Option<Limit>,
}

/// All that an intent depends on, beside the failure.
#[derive(Clone, Copy, Default)]
pub(super) struct Situation<'a> {
    pub(super) step: Option<RetryBudget<'a>>,
    pub(super) lane: Option<RetryBudget<'a>>,
    /// Whether it is the failure of a step that has `keep_going`.
    pub(super) keeps_going: bool,
    pub(super) is_halted: bool,
    pub(super) is_cancelled: bool,
    /// The run's, for jitter.
    pub(super) seed: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Intent {
    pub(super) sequel: Sequel,
    /// Whether the lane's other steps are stopped.
    pub(super) halts: bool,
    /// Why a retry that had attempts left does not follow.
    pub(super) refusals: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sequel {
    /// After this delay.
    RetryStep(Duration),
    RetryLane(Duration),
    /// It matches the step's known failure at this position.
    Known(usize),
    Final,
}

impl Intent {
    /// What [`intend`] gives for [`Recovery::None`].
    pub(super) const FINAL: Self =
        Self { sequel: Sequel::Final, halts: true, refusals: Vec::new() };
}

/// `accepts` gives the answer of a retry's `only_if`, and `known` the position of the step's known
/// failure that matches. A panic of either makes the failure final.
pub(super) fn intend(
    failure: &Failure,
    class: &Class,
    recovery: Recovery,
    situation: Situation<'_>,
    mut accepts: impl FnMut(&Retry) -> StepResult<bool>,
    known: impl FnOnce() -> StepResult<Option<usize>>,
) -> Intent {
    if recovery == Recovery::None {
        return Intent::FINAL;
    }
    let mut refusals = Vec::new();
    let mut delay_of = |budget: Option<RetryBudget<'_>>| -> Result<_, String> {
        let Some(RetryBudget { retry, attempt, limit }) = budget else { return Ok(None) };
        let is_open = attempt < retry.attempts && !class.fatal && !situation.is_cancelled;
        if !is_open || !accepts(retry).map_err(|panic| format!("only_if panicked: {panic:?}"))? {
            return Ok(None);
        }
        let delay =
            retry.delay(attempt, class.delay, jitter_hash(failure, attempt, situation.seed));
        let in_the_way = limit.filter(|limit| failure.facts.at + delay >= limit.at);
        refusals.extend(
            in_the_way
                .map(|limit| format!("the next attempt could not start before {limit} passed")),
        );
        Ok(in_the_way.is_none().then_some(delay))
    };
    let choose = || {
        let is_of_step = recovery == Recovery::Step;
        if let Some(delay) =
            delay_of(situation.step.filter(|_| is_of_step && !situation.is_halted))?
        {
            return Ok(Sequel::RetryStep(delay));
        }
        let known = is_of_step.then(known).transpose();
        if let Some(at) = known
            .map_err(|panic| format!("the matcher of its known failure panicked: {panic:?}"))?
            .flatten()
        {
            return Ok(Sequel::Known(at));
        }
        Ok(delay_of(situation.lane)?.map_or(Sequel::Final, Sequel::RetryLane))
    };
    let sequel = choose().unwrap_or_else(|panic| {
        refusals.push(panic);
        Sequel::Final
    });
    let halts = matches!(sequel, Sequel::RetryLane(_) | Sequel::Final)
        && recovery != Recovery::LaneAfterSteps
        && !situation.keeps_going;
    Intent { sequel, halts, refusals }
}

/// What is done about a failure once its snapshot is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Stop all the steps, monitors and tasks. The cleanups follow, and then any retry of the lane.
    StopLane,
    /// Stop only what failed. If its step is due a retry, it is then cleaned up and tried again.
    CancelJob,
    /// The same, once its tasks have read what is ready, since nothing else would tell of their failure.
    CancelJobAfterLastLook,
}

/// `halts` says that this failure has halted its lane, and `is_halted` that anything has by now.
pub(super) fn decide(intended: Sequel, halts: bool, is_halted: bool) -> Action {
    match intended {
        _ if halts => Action::StopLane,
        Sequel::Known(_) if !is_halted => Action::CancelJobAfterLastLook,
        _ => Action::CancelJob,
    }
}

fn jitter_hash(failure: &Failure, attempt: u32, seed: u64) -> u64 {
    let (plan, lane) = failure.lane().map_or(("", ""), |id| (id.plan(), id.name()));
    let tries = format!("{}.{attempt}", failure.by().lane_attempt());
    hash::stable(seed, &[plan, lane, failure.name(), &tries])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::StepError;
    use crate::lane::limits::LimitKind;
    use crate::report::Nanos;

    const SECOND: Duration = Duration::from_secs(1);
    const MINUTE: Duration = Duration::from_secs(60);

    /// Asks with a step that may be tried twice, and a lane that may too.
    fn intended(
        recovery: Recovery,
        class: Class,
        change: impl FnOnce(&mut Situation<'_>),
        accepts: impl FnMut(&Retry) -> StepResult<bool>,
    ) -> Intent {
        let (step, lane) = (Retry::attempts(2).fixed(SECOND), Retry::attempts(2).fixed(MINUTE));
        let budget = |retry| Some(RetryBudget { retry, attempt: 1, limit: None });
        let mut situation =
            Situation { step: budget(&step), lane: budget(&lane), ..Situation::default() };
        change(&mut situation);
        intend(&Failure::sample(), &class, recovery, situation, accepts, || Ok(None))
    }

    fn plainly(recovery: Recovery, change: impl FnOnce(&mut Situation<'_>)) -> (Sequel, bool) {
        let intent = intended(recovery, Class::default(), change, |_| Ok(true));
        (intent.sequel, intent.halts)
    }

    #[test]
    fn the_step_is_retried_before_the_lane_is() {
        assert_eq!(plainly(Recovery::Step, |_| {}), (Sequel::RetryStep(SECOND), false));
        let spent = |it: &mut Situation<'_>| it.step.as_mut().unwrap().attempt = 2;
        assert_eq!(plainly(Recovery::Step, spent), (Sequel::RetryLane(MINUTE), true));
        assert_eq!(plainly(Recovery::Step, |it| it.is_halted = true).0, Sequel::RetryLane(MINUTE));
        assert_eq!(plainly(Recovery::Lane, |_| {}), (Sequel::RetryLane(MINUTE), true));
    }

    #[test]
    fn a_failure_that_keeps_going_halts_nothing() {
        assert_eq!(plainly(Recovery::LaneAfterSteps, |_| {}), (Sequel::RetryLane(MINUTE), false));
        assert_eq!(plainly(Recovery::LaneAfterSteps, |it| it.lane = None), (Sequel::Final, false));
        let soft = |it: &mut Situation<'_>| (it.keeps_going, it.step, it.lane) = (true, None, None);
        assert_eq!(plainly(Recovery::Step, soft), (Sequel::Final, false));
        assert_eq!(plainly(Recovery::None, soft), (Sequel::Final, true));
    }

    #[test]
    fn a_failure_is_known_after_the_steps_retries_and_before_the_lanes() {
        let retry = Retry::attempts(2).fixed(SECOND);
        let sequel = |recovery, attempt| {
            let budget = |attempt| Some(RetryBudget { retry: &retry, attempt, limit: None });
            let situation =
                Situation { step: budget(attempt), lane: budget(1), ..Situation::default() };
            let (failure, class) = (Failure::sample(), Class::default());
            intend(&failure, &class, recovery, situation, |_| Ok(true), || Ok(Some(3))).sequel
        };
        assert_eq!(sequel(Recovery::Step, 1), Sequel::RetryStep(SECOND));
        assert_eq!(sequel(Recovery::Step, 2), Sequel::Known(3));
        assert_eq!(sequel(Recovery::Lane, 2), Sequel::RetryLane(SECOND));
        assert_eq!(sequel(Recovery::None, 2), Sequel::Final);
    }

    #[test]
    fn nothing_is_retried_past_a_fatal_error_or_a_cancellation() {
        let unasked = |_: &Retry| panic!("only_if is not asked");
        let fatal = Class { fatal: true, ..Class::default() };
        for intent in [
            intended(Recovery::Step, fatal, |_| {}, unasked),
            intended(Recovery::Step, Class::default(), |it| it.is_cancelled = true, unasked),
            intended(Recovery::None, Class::default(), |_| {}, unasked),
        ] {
            assert_eq!(intent, Intent::FINAL);
        }
    }

    #[test]
    fn a_retry_that_cannot_start_in_time_is_refused_with_the_reason() {
        let limit = Some(Limit::new(LimitKind::Retries, Nanos(0), MINUTE));
        let asks_for_long = Class { delay: Some(MINUTE), ..Class::default() };
        let change =
            |it: &mut Situation<'_>| (it.step.as_mut().unwrap().limit, it.lane) = (limit, None);
        let intent = intended(Recovery::Step, asks_for_long, change, |_| Ok(true));
        assert_eq!(intent.sequel, Sequel::Final);
        assert!(intent.refusals[0].contains("before the step's retry limit"), "{intent:?}");
    }

    #[test]
    fn a_known_failure_gets_a_last_look_unless_its_lane_has_been_halted_meanwhile() {
        assert_eq!(decide(Sequel::Known(0), false, false), Action::CancelJobAfterLastLook);
        assert_eq!(decide(Sequel::Known(0), false, true), Action::CancelJob);
        assert_eq!(decide(Sequel::Final, true, true), Action::StopLane);
    }

    #[test]
    fn only_if_declines_in_silence_unless_it_panics() {
        assert_eq!(
            intended(Recovery::Step, Class::default(), |_| {}, |_| Ok(false)),
            Intent::FINAL
        );
        let panics = |_: &Retry| Err(StepError::new("oops", Class::default()));
        let intent = intended(Recovery::Lane, Class::default(), |_| {}, panics);
        assert_eq!(intent.refusals, ["only_if panicked: oops"]);
    }
}
