//! What follows a failure. These are pure functions: they read no lane and change nothing.
//!
//! Hooks are told whether a retry is coming, so the plan is asked what it [intends](intend) before the
//! snapshot. What is done is [decided](decide) after it.

use std::time::Duration;

use super::limits::{Limit, LimitKind};
use crate::error::{Class, StepResult};
use crate::hash;
use crate::plan::Retry;
use crate::report::Failure;
use crate::runtime::AfterPause;

/// What went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    /// A step's error or panic.
    Attempt,
    /// That of a step's condition.
    Condition,
    Limit(LimitKind),
    /// A child lane failed, after its attempt had been cancelled or had failed.
    LateChild,
    /// The error or panic of a step's monitor or task.
    Background,
    /// The breach of a monitor that has `keep_going`.
    SoftMonitor,
    /// A cleanup failed, or a monitor, task or child lane's cleanup did.
    Cleanup,
    DropPanic,
    /// A hook failed in a rehearsal, where that counts.
    RehearsedHook,
    /// A check would have been left unmade.
    Unchecked,
    /// A key or slot can never be had.
    Refusal,
    /// A setup could not list the run's lanes.
    Listing,
    /// tokio or a subscriber panicked within the lane.
    Breakdown,
}

/// Which retries may follow a failure, if the plan asks for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Recovery {
    /// The step's, or else the lane's.
    Step,
    Lane,
    /// The lane's, after its steps have gone on to their end.
    LaneAfterSteps,
    None,
}

impl Cause {
    fn recovery(self) -> Recovery {
        match self {
            Self::Attempt | Self::Condition => Recovery::Step,
            Self::Limit(LimitKind::Attempt | LimitKind::Default) => Recovery::Step,
            Self::Limit(LimitKind::Retries) | Self::LateChild | Self::Background => Recovery::Lane,
            Self::SoftMonitor => Recovery::LaneAfterSteps,
            Self::Limit(_)
            | Self::Cleanup
            | Self::DropPanic
            | Self::RehearsedHook
            | Self::Unchecked
            | Self::Refusal
            | Self::Listing
            | Self::Breakdown => Recovery::None,
        }
    }

    /// Whether the failure is [final](Intent::FINAL) whatever the plan says.
    pub(super) fn rules_out_retries(self) -> bool {
        self.recovery() == Recovery::None
    }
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
    pub(super) has_final_failure: bool,
    /// Whether it is a setup that cannot start afresh, since its lanes or other tests build on it.
    pub(super) is_in_use: bool,
    /// The run's, for jitter.
    pub(super) seed: u64,
}

impl<'a> Situation<'a> {
    fn lane_retry(&self) -> Option<RetryBudget<'a>> {
        self.lane.filter(|_| !self.has_final_failure && !self.is_in_use)
    }

    /// Whether a step may be retried, or one that is due a retry still gets it.
    pub(super) fn allows_step_retry(&self) -> bool {
        !self.is_halted
    }

    /// The same for the lane, whose retry follows a halt. A cancellation leaves the failure unanswered.
    pub(super) fn allows_lane_retry(&self) -> bool {
        !self.is_cancelled
    }

    /// Whether a retry could follow a failure that has yet to come.
    pub(super) fn has_attempts_left(&self) -> bool {
        self.step.into_iter().chain(self.lane_retry()).any(|it| it.attempt < it.retry.attempts)
    }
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
    pub(super) const FINAL: Self =
        Self { sequel: Sequel::Final, halts: true, refusals: Vec::new() };
}

/// `accepts` gives the answer of a retry's `only_if`, and `known` the position of the step's known
/// failure that matches. A panic of either makes the failure final.
pub(super) fn intend(
    failure: &Failure,
    class: &Class,
    cause: Cause,
    situation: Situation<'_>,
    mut accepts: impl FnMut(&Retry) -> StepResult<bool>,
    known: impl FnOnce() -> StepResult<Option<usize>>,
) -> Intent {
    let recovery = cause.recovery();
    if recovery == Recovery::None {
        return Intent::FINAL;
    }
    let mut refusals = Vec::new();
    let mut delay_of = |budget: Option<RetryBudget<'_>>| -> Result<_, String> {
        let Some(RetryBudget { retry, attempt, limit }) = budget else { return Ok(None) };
        let is_fatal = class.fatal || class.has_failed_child_cleanup;
        let is_open = attempt < retry.attempts && !is_fatal && !situation.is_cancelled;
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
            delay_of(situation.step.filter(|_| is_of_step && situation.allows_step_retry()))?
        {
            return Ok(Sequel::RetryStep(delay));
        }
        // Only what went wrong in the attempt itself can be a known failure.
        let is_own = is_of_step && cause != Cause::Condition && !class.has_failed_children;
        let known = is_own.then(known).transpose();
        if let Some(at) = known
            .map_err(|panic| format!("the matcher of its known failure panicked: {panic:?}"))?
            .flatten()
        {
            return Ok(Sequel::Known(at));
        }
        Ok(delay_of(situation.lane_retry())?.map_or(Sequel::Final, Sequel::RetryLane))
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

/// What follows the failures that a pause has held in doubt. A retry that is asked for needs no budget.
pub(super) fn after_pause(
    answer: Option<AfterPause>,
    mut causes: impl Iterator<Item = Cause>,
    situation: &Situation<'_>,
) -> Sequel {
    let may_retry_lane = !situation.has_final_failure && !situation.is_in_use;
    match causes.all(|cause| cause.recovery() == Recovery::Step) {
        _ if answer != Some(AfterPause::Retry) || situation.is_cancelled => Sequel::Final,
        true if situation.allows_step_retry() => Sequel::RetryStep(Duration::ZERO),
        _ if may_retry_lane => Sequel::RetryLane(Duration::ZERO),
        _ => Sequel::Final,
    }
}

/// Which retries that were due already do not follow after all. Their failures become final.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Withdrawal {
    /// That of the attempt which the new failure stems from.
    pub(super) of_step: bool,
    pub(super) of_lane: bool,
}

pub(super) fn withdrawal(cause: Cause, sequel: Sequel, is_halted: bool) -> Withdrawal {
    // A lane that is halted retries no step anyway, and what halted it stays the first cause.
    Withdrawal {
        of_step: cause.rules_out_retries() && !is_halted,
        of_lane: sequel == Sequel::Final,
    }
}

/// Whether a host may yet be retried for a failure of its guests. As in [`intend`], a guest's failed
/// cleanup rules that out.
pub(super) fn may_retry_host(has_attempts_left: bool, has_failed_cleanup: bool) -> bool {
    has_attempts_left && !has_failed_cleanup
}

/// What a child's failure counts as once its attempt has ended. `None` if the attempt has a failure of
/// its own, which stands for it. A failed cleanup always counts if it has a retry to withdraw.
pub(super) fn late_child(
    has_failed_cleanup: bool,
    is_retry_due: bool,
    has_own_failure: bool,
) -> Option<Cause> {
    match has_failed_cleanup && is_retry_due {
        true => Some(Cause::Cleanup),
        false => (!has_own_failure).then_some(Cause::LateChild),
    }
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
    use crate::report::Nanos;

    const SECOND: Duration = Duration::from_secs(1);
    const MINUTE: Duration = Duration::from_secs(60);

    /// Asks with a step that may be tried twice, and a lane that may too.
    fn intended(
        cause: Cause,
        class: Class,
        change: impl FnOnce(&mut Situation<'_>),
        accepts: impl FnMut(&Retry) -> StepResult<bool>,
    ) -> Intent {
        let (step, lane) = (Retry::attempts(2).fixed(SECOND), Retry::attempts(2).fixed(MINUTE));
        let budget = |retry| Some(RetryBudget { retry, attempt: 1, limit: None });
        let mut situation =
            Situation { step: budget(&step), lane: budget(&lane), ..Situation::default() };
        change(&mut situation);
        intend(&Failure::sample(), &class, cause, situation, accepts, || Ok(None))
    }

    fn plainly(cause: Cause, change: impl FnOnce(&mut Situation<'_>)) -> (Sequel, bool) {
        let intent = intended(cause, Class::default(), change, |_| Ok(true));
        (intent.sequel, intent.halts)
    }

    #[test]
    fn the_step_is_retried_before_the_lane_is() {
        assert_eq!(plainly(Cause::Attempt, |_| {}), (Sequel::RetryStep(SECOND), false));
        let spent = |it: &mut Situation<'_>| it.step.as_mut().unwrap().attempt = 2;
        assert_eq!(plainly(Cause::Attempt, spent), (Sequel::RetryLane(MINUTE), true));
        assert_eq!(plainly(Cause::Attempt, |it| it.is_halted = true).0, Sequel::RetryLane(MINUTE));
        assert_eq!(plainly(Cause::Background, |_| {}), (Sequel::RetryLane(MINUTE), true));
    }

    #[test]
    fn a_lane_is_not_retried_after_a_final_failure_nor_a_setup_after_its_steps() {
        assert_eq!(plainly(Cause::Background, |it| it.has_final_failure = true).0, Sequel::Final);
        assert_eq!(plainly(Cause::Background, |it| it.is_in_use = true).0, Sequel::Final);
    }

    #[test]
    fn a_failure_that_keeps_going_halts_nothing() {
        assert_eq!(plainly(Cause::SoftMonitor, |_| {}), (Sequel::RetryLane(MINUTE), false));
        assert_eq!(plainly(Cause::SoftMonitor, |it| it.lane = None), (Sequel::Final, false));
        let soft = |it: &mut Situation<'_>| (it.keeps_going, it.step, it.lane) = (true, None, None);
        assert_eq!(plainly(Cause::Attempt, soft), (Sequel::Final, false));
        assert_eq!(plainly(Cause::Cleanup, soft), (Sequel::Final, true));
    }

    #[test]
    fn a_failure_is_known_after_the_steps_retries_and_before_the_lanes() {
        let retry = Retry::attempts(2).fixed(SECOND);
        let sequel = |cause, attempt| {
            let budget = |attempt| Some(RetryBudget { retry: &retry, attempt, limit: None });
            let situation =
                Situation { step: budget(attempt), lane: budget(1), ..Situation::default() };
            let (failure, class) = (Failure::sample(), Class::default());
            intend(&failure, &class, cause, situation, |_| Ok(true), || Ok(Some(3))).sequel
        };
        assert_eq!(sequel(Cause::Attempt, 1), Sequel::RetryStep(SECOND));
        assert_eq!(sequel(Cause::Attempt, 2), Sequel::Known(3));
        assert_eq!(sequel(Cause::Background, 2), Sequel::RetryLane(SECOND));
        assert_eq!(sequel(Cause::Condition, 2), Sequel::RetryLane(SECOND));
        assert_eq!(sequel(Cause::DropPanic, 1), Sequel::Final);
    }

    #[test]
    fn nothing_is_retried_past_a_fatal_error_or_a_cancellation() {
        let unasked = |_: &Retry| panic!("only_if is not asked");
        let fatal = Class { fatal: true, ..Class::default() };
        for intent in [
            intended(Cause::Attempt, fatal, |_| {}, unasked),
            intended(Cause::Attempt, Class::default(), |it| it.is_cancelled = true, unasked),
            intended(Cause::Cleanup, Class::default(), |_| {}, unasked),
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
        let intent = intended(Cause::Attempt, asks_for_long, change, |_| Ok(true));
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
    fn any_final_failure_withdraws_the_lanes_retry_and_a_failed_cleanup_its_steps_too() {
        let withdrawn = |cause, sequel| {
            let Withdrawal { of_step, of_lane } = withdrawal(cause, sequel, false);
            (of_step, of_lane)
        };
        assert_eq!(withdrawn(Cause::Background, Sequel::RetryLane(SECOND)), (false, false));
        assert_eq!(withdrawn(Cause::Background, Sequel::Final), (false, true));
        assert_eq!(withdrawn(Cause::Cleanup, Sequel::Final), (true, true));
    }

    #[test]
    fn only_if_declines_in_silence_unless_it_panics() {
        assert_eq!(
            intended(Cause::Attempt, Class::default(), |_| {}, |_| Ok(false)),
            Intent::FINAL
        );
        let panics = |_: &Retry| Err(StepError::new("oops", Class::default()));
        let intent = intended(Cause::Background, Class::default(), |_| {}, panics);
        assert_eq!(intent.refusals, ["only_if panicked: oops"]);
    }

    #[test]
    fn a_retry_at_a_pause_is_of_the_step_or_else_of_a_lane_that_can_start_again() {
        let sequel = |change: fn(&mut Situation<'_>)| {
            let mut situation = Situation::default();
            change(&mut situation);
            after_pause(Some(AfterPause::Retry), [Cause::Attempt].into_iter(), &situation)
        };
        assert_eq!(sequel(|_| {}), Sequel::RetryStep(Duration::ZERO));
        assert_eq!(sequel(|it| it.is_halted = true), Sequel::RetryLane(Duration::ZERO));
        assert_eq!(sequel(|it| (it.is_halted, it.has_final_failure) = (true, true)), Sequel::Final);
        assert_eq!(sequel(|it| (it.is_halted, it.is_in_use) = (true, true)), Sequel::Final);
    }

    #[test]
    fn a_late_child_counts_unless_its_attempts_own_failure_stands_for_it() {
        assert_eq!(late_child(true, true, true), Some(Cause::Cleanup));
        assert_eq!(late_child(true, false, false), Some(Cause::LateChild));
        assert_eq!(late_child(false, true, true), None);
    }
}
