//! Whether a report may pass, and whether it must, going by the trace alone.
//!
//! A trace leaves some things open, such as which of two events of one instant came first. So each
//! question is asked twice, as `surely` and as `may`, and a report between the two is not judged.

use super::spec::{Campaign, Wait};
use super::trace::Outcome::*;
use super::trace::{Call, Claim, Job, Role, Row};

pub fn judge(
    campaign: &Campaign,
    trace: &[Call],
    claim: &Claim,
    has_exact_times: bool,
) -> Result<(), String> {
    let (job, is_shard) = (claim.job, claim.job.shard.is_some());
    // A shard answers for its own calls, and for the earlier rounds of the lanes that it ran.
    let is_own = |call: &Call| {
        let ran_here = || trace.iter().any(|it| it.job == job && it.root() == call.root());
        call.job == job || (call.job.round < job.round && call.root().is_lane() && ran_here())
    };
    let calls = trace.iter().filter(|it| it.job.round <= job.round && (!is_shard || is_own(it)));
    let calls = calls.filter(|it| it.role != Role::Hook).collect();
    let truth = Truth { campaign, trace, calls, is_shard, has_exact_times };

    if claim.passed == Ok(true) {
        if let Some(fault) = truth.all().find(|it| {
            truth.surely_fails(it) && !truth.may_be_answered(it) && !truth.may_be_gone(it, job)
        }) {
            return Err(format!("a false pass: nothing answers {fault}"));
        }
        if !(is_shard || campaign.allow_empty || truth.all().any(|it| truth.may_test(it, 0))) {
            return Err("a false pass: nothing was tested".into());
        }
    } else if truth.must_pass(job.round) {
        return Err(format!(
            "a false failure: no fault stands, yet {} does not pass",
            claim.source
        ));
    }
    Ok(())
}

impl Row {
    fn is_lane(self) -> bool {
        matches!(self, Self::Lane(_))
    }
}

impl Call {
    pub fn row(&self) -> Row {
        self.path[self.path.len() - 1].0
    }

    fn root(&self) -> Row {
        self.path[0].0
    }

    /// Whether they belong to one attempt of one lane.
    fn shares_try(&self, other: &Self) -> bool {
        (self.job, self.lane_attempt, self.row()) == (other.job, other.lane_attempt, other.row())
            && self.ancestors == other.ancestors
    }

    /// The shards of a round run side by side, so neither is later.
    fn is_after(&self, other: &Self) -> bool {
        self.number > other.number && (self.job == other.job || self.job.round > other.job.round)
    }

    fn is_background(&self) -> bool {
        matches!(self.role, Role::Monitor | Role::Task | Role::Cleanup)
    }

    /// Whether it skips anything, as a known failure does too.
    fn skips(&self) -> bool {
        self.role == Role::Known || matches!(self.outcome, SkipStep | SkipLane)
    }

    fn lists_none(&self) -> bool {
        self.outcome == Empty && self.ancestors.is_empty()
    }

    fn skips_every_lane(&self) -> bool {
        self.path.len() == 1 && self.root() == Row::Setup && self.outcome == SkipLane
    }

    fn ends_lane_early(&self) -> bool {
        self.outcome == SkipLane || (self.role == Role::Known && !self.step.keep_going)
    }
}

struct Truth<'a> {
    campaign: &'a Campaign,
    trace: &'a [Call],
    /// Those that the report answers for. A hook's are not among them.
    calls: Vec<&'a Call>,
    is_shard: bool,
    has_exact_times: bool,
}

impl<'a> Truth<'a> {
    fn all(&self) -> impl DoubleEndedIterator<Item = &'a Call> {
        self.calls.iter().copied()
    }

    fn try_of(&self, call: &Call) -> impl DoubleEndedIterator<Item = &'a Call> {
        self.all().filter(move |it| it.shares_try(call))
    }

    fn under(&self, parent: &Call) -> impl Iterator<Item = &'a Call> {
        self.all().filter(move |it| it.ancestors.contains(&parent.number))
    }

    /// The later calls of its own step.
    fn later(&self, call: &Call) -> impl Iterator<Item = &'a Call> {
        self.all().filter(move |it| it.path == call.path && it.is_after(call))
    }

    /// The later calls of its ancestors' steps.
    fn later_above(&self, call: &Call) -> impl Iterator<Item = &'a Call> {
        self.all().filter(move |it| {
            it.path.len() < call.path.len() && call.path.starts_with(&it.path) && it.is_after(call)
        })
    }

    fn may_fail(&self, call: &Call) -> bool {
        match call.outcome {
            Error | Fatal | Panic | KnownError | False | Abandon => true,
            // Shards whose lists differ do not merge.
            Empty => {
                !(self.campaign.allow_empty && call.path.len() == 1 && call.job.shard.is_none())
            }
            Pass | Hang | SkipStep | SkipLane | ChildError => call.overran,
        }
    }

    fn surely_fails(&self, call: &Call) -> bool {
        match call.outcome {
            Error | Fatal | Panic | KnownError => call.is_heard,
            // Its children may all have passed before, and a kill may come before they have stopped.
            Abandon if self.campaign.resumes => false,
            // It fails only once its children have stopped, and a sibling's fault may cancel it first.
            Abandon => {
                call.is_heard
                    && !self.try_of(call).any(|it| it.path != call.path && self.may_fail(it))
            }
            Empty if self.is_shard && call.ancestors.is_empty() => false,
            Empty => call.is_heard && !self.campaign.allow_empty,
            // Nothing shows that the wait would have passed.
            Hang if self.is_dropped_in_wait(call) => {
                let is_calm = |it: &Call| !it.skips() && !self.may_fail(it);
                self.campaign.rounds[call.job.round].cancel_at.is_none()
                    && self.trace.iter().filter(|it| it.job == call.job).all(is_calm)
            }
            Hang => call.overran && self.is_undisturbed(call),
            False => self.is_undisturbed(call) && self.surely_ran_through(call),
            Pass | SkipStep | SkipLane | ChildError => false,
        }
    }

    fn is_dropped_in_wait(&self, call: &Call) -> bool {
        // On real threads, a tokio task may not have begun its wait by the lane's end.
        let has_begun = |wait| wait != Wait::InTokioTask || self.has_exact_times;
        (call.role, call.outcome) == (Role::Task, Hang)
            && call.step.task_wait.is_some_and(has_begun)
    }

    /// Whether nothing but its own step could have cancelled it.
    fn is_undisturbed(&self, call: &Call) -> bool {
        let is_near =
            |it: &Call| it.root() == call.root() || !it.root().is_lane() || !call.root().is_lane();
        // A shard does not answer for an earlier round's monitor, which may still have cancelled it.
        let others = self.trace.iter().filter(|it| it.role != Role::Hook);
        let mut others = others.filter(|it| it.job == call.job && is_near(it));
        self.campaign.rounds[call.job.round].cancel_at.is_none()
            && (self.has_exact_times || call.ancestors.iter().all(|&it| self.trace[it].is_heard))
            && !others.any(|it| self.may_fail(it) && (it.path != call.path || it.is_background()))
    }

    /// A step with children passes only if they tested something.
    fn may_pass(&self, call: &Call) -> bool {
        // A resume leaves out the children that have passed, and restores the steps of the others.
        let is_carried_over = |it: &Call| {
            (self.campaign.resumes && it.job.round < call.job.round)
                && (it.path.len() > call.path.len() && it.path.starts_with(&call.path))
        };
        let mut children =
            self.all().filter(|it| it.ancestors.contains(&call.number) || is_carried_over(it));
        call.role == Role::Step
            && (matches!(call.outcome, Pass | False | Empty)
                || (call.outcome == Abandon && self.campaign.resumes))
            && (call.step.children.is_none()
                || children.any(|it| self.may_test(it, call.path.len())))
    }

    /// Whether it counts as a test of the run at that depth. A setup, list or monitor tests nothing.
    fn may_test(&self, call: &Call, depth: usize) -> bool {
        call.path[depth..].iter().all(|it| it.0.is_lane())
            && (call.role == Role::Known || self.may_pass(call))
    }

    /// Whether the step returned `Ok` in time, and its children neither failed nor skipped.
    fn surely_returns(&self, call: &Call) -> bool {
        (call.role == Role::Step && matches!(call.outcome, Pass | False))
            && (call.is_heard && !call.overran)
            && !self.under(call).any(|it| it.skips() || self.may_fail(it))
    }

    fn surely_passes(&self, call: &Call) -> bool {
        call.outcome == Pass && self.surely_returns(call)
    }

    /// Whether every step of its try returned `Ok`.
    fn surely_ran_through(&self, call: &Call) -> bool {
        self.try_of(call).filter(|it| self.surely_returns(it)).count() == call.steps_in_plan
    }

    fn may_be_answered(&self, fault: &Call) -> bool {
        let answers_step = |it: &Call| it.role == Role::Known || self.may_pass(it);
        let may_pass_to_its_end = |call: &Call| {
            self.try_of(call).all(|it| {
                let is_mended =
                    || self.later(it).any(|next| next.shares_try(it) && answers_step(next));
                let stands = self.surely_fails(it) && (it.is_background() || !is_mended());
                // A skip that comes too late is a timeout.
                !(stands || (it.is_heard && !it.overran && it.ends_lane_early()))
            })
        };
        // An inner run with no lanes is refused, and that is its step's own failure.
        let is_own_step =
            |it: &Call| fault.outcome == Empty && it.path.len() + 1 == fault.path.len();
        let skips_it = |above: &Call| {
            let depth = fault.path.len() - 1;
            let is_own = |it: &Call| {
                fault.role == Role::Step && fault.outcome != Empty && it.path == fault.path
            };
            let is_of_setup = |it: &Call| {
                (fault.row().is_lane() && (it.row(), it.outcome) == (Row::Setup, SkipLane))
                    && it.path[..it.path.len() - 1] == fault.path[..depth]
            };
            let mut skips = self.under(above).filter(|it| it.skips() && it.is_heard && !it.overran);
            skips.any(|it| is_own(it) || is_of_setup(it))
        };
        let lets_it_off = |step: &Call| {
            let mut tasks =
                self.try_of(step).filter(|it| it.path == fault.path && it.role == Role::Task);
            fault.role == Role::Task
                && tasks.next_back().is_some_and(|it| self.is_dropped_in_wait(it))
        };
        self.later_above(fault).any(|it| {
            (self.may_pass(it) && !skips_it(it)) || (it.role == Role::Known && is_own_step(it))
        }) || self.later(fault).any(|it| match fault.is_background() {
            true => {
                it.role == Role::Step
                    && !it.shares_try(fault)
                    && may_pass_to_its_end(it)
                    && !lets_it_off(it)
            }
            false => answers_step(it),
        })
    }

    /// Whether its lane is not listed in a resume whose setup may have been wholly undone.
    fn may_be_gone(&self, fault: &Call, job: Job) -> bool {
        let is_setback = |it: &Call| it.root() == Row::Setup && (self.may_fail(it) || it.skips());
        let is_empty = |it: &Call| it.job == job && it.lists_none();
        let is_lost = self.campaign.rounds[job.round].lost.map(Row::Lane) == Some(fault.root());
        (self.campaign.resumes && fault.root().is_lane())
            && (is_lost || self.all().any(is_empty))
            && self.all().any(is_setback)
    }

    fn is_surely_answered(&self, fault: &Call) -> bool {
        // Beside a timeout or a cancellation, these are a second failure of that attempt.
        if matches!(fault.outcome, Panic | Abandon) && (fault.overran || !fault.is_heard) {
            return false;
        }
        // A child's output may be restored, and is then as unread as it was.
        if self.campaign.resumes && fault.outcome == False && self.later(fault).next().is_none() {
            return false;
        }
        // What fails outside the lanes stands until every lane has run again.
        let counts = |it: &Call| {
            let is_whole = || {
                self.campaign.rounds[0].filtered.is_none()
                    && self
                        .all()
                        .all(|it| it.job.shard.is_none() && !it.skips() && !it.lists_none())
            };
            it.job == fault.job || fault.root().is_lane() || is_whole()
        };
        // A child's own later try is of no help once its parent's attempt has failed.
        let is_own = |it: &Call| {
            fault.ancestors.starts_with(&it.ancestors)
                && it.ancestors.iter().all(|&it| self.trace[it].is_heard && !self.trace[it].overran)
        };
        let answers = |it: &Call| match fault.is_background() {
            true => {
                let is_sound = || !self.try_of(it).any(|it| self.may_fail(it));
                !it.shares_try(fault) && self.surely_ran_through(it) && is_sound()
            }
            false => it.role == Role::Known || self.surely_passes(it),
        };
        self.later_above(fault).any(|it| counts(it) && is_own(it) && self.surely_passes(it))
            || self.later(fault).any(|it| counts(it) && is_own(it) && answers(it))
    }

    /// Whether the last try of some lane met a known failure, or passed a step and was not skipped.
    fn surely_tested(&self) -> bool {
        let is_last = |call: &Call| {
            let last = self.all().rfind(|it| it.ancestors.is_empty() && it.root() == call.root());
            call.root().is_lane() && last.is_some_and(|it| it.shares_try(call))
        };
        let tests = |call: &Call| {
            let is_skipped = || self.try_of(call).any(Call::ends_lane_early);
            call.role == Role::Known || (self.surely_passes(call) && !is_skipped())
        };
        !self.all().any(Call::skips_every_lane) && self.all().any(|it| is_last(it) && tests(it))
    }

    fn must_pass(&self, round: usize) -> bool {
        let rounds = &self.campaign.rounds[..=round];
        let has_tested = match self.is_shard {
            true => round == 0 && rounds[0].filtered.is_none(),
            false => self.campaign.allow_empty || self.surely_tested(),
        };
        // On a loaded machine, any step with a timeout may overrun it.
        let is_timed = |it: &Call| it.step.timeout.is_some() && !self.has_exact_times;
        // A setup that skips lists no lanes, and reports whose lists differ may be refused.
        let is_filtered_rerun = round > 0 && rounds[0].filtered.is_some();
        let lacks_list =
            |it: &Call| it.skips_every_lane() || (is_filtered_rerun && it.lists_none());
        let may_lack_list = self.campaign.run.lanes_from.is_some() && self.all().any(lacks_list);
        has_tested
            && !may_lack_list
            && rounds.iter().all(|it| it.cancel_at.is_none())
            && rounds
                .iter()
                .all(|it| (it.lost, it.filtered) == (rounds[0].lost, rounds[0].filtered))
            && self
                .all()
                .all(|it| !is_timed(it) && (!self.may_fail(it) || self.is_surely_answered(it)))
    }
}
