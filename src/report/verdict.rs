//! Every status and the verdict, worked out from the records alone.
//!
//! A failure stands until something answers it:
//!
//! | The failure of | is answered by |
//! |---|---|
//! | a step | a later attempt or rerun in which that step passed, or met its known failure |
//! | a monitor, task or cleanup | a later try of the lane that ran the step which started it, and passed to its end |
//! | a child lane | either of those, or a later pass of an ancestor's step [without it](super::child_failures) |
//!
//! A known failure, a hook's and a rehearsed one need no answer. The live run, the journal's replay,
//! a merge and a rerun all come here.

use foldhash::HashMap;

use super::activity::{Activity, ActivityKind};
use super::actor::{Actor, Origin};
use super::children::families;
use super::failure::{Failure, FailureKind};
use super::lane::LaneReport;
use super::run::Report;
use super::selection::OpenFailure;
use super::status::{Status, Verdict};
use super::step::StepRecord;
use crate::error::{Class, StepError};
use crate::redact::Secrets;
use crate::shape::{Outline, StepIndex};
use crate::text::{Brief, Count, Number};

/// How a lane's last attempt came to an end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum LaneEnding {
    /// Nothing outside the lane cut it short.
    #[default]
    Finished,
    Cancelled,
    /// The run kept it from beginning any step.
    HeldBack,
    /// Its journal stops before it does.
    Unknown,
}

/// What a lane has recorded, as far as statuses go.
#[derive(Clone, Copy)]
pub(crate) struct LaneRecords<'a> {
    pub(crate) outline: &'a Outline,
    pub(crate) attempts: u32,
    /// Of its last attempt. The activities tell of the others.
    pub(crate) steps: &'a [StepRecord],
    pub(crate) activities: &'a [Activity],
    pub(crate) failures: &'a [Failure],
    pub(crate) is_skipped: bool,
    /// Whether a known failure that kept going has left steps out of its last attempt.
    pub(crate) has_left_out_steps: bool,
    pub(crate) ending: LaneEnding,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Judgement {
    pub(crate) status: Status,
    /// The steps whose status is not the one that their last attempt ended with.
    pub(crate) steps: Vec<(StepIndex, Status)>,
    /// The positions of the failures that were due a retry, and are final since nothing answered them.
    pub(crate) standing: Vec<usize>,
}

impl<'a> LaneRecords<'a> {
    /// The status of the lane and of its steps.
    pub(crate) fn judge(self) -> Judgement {
        let unanswered = self.unanswered();
        let status = match self.ending {
            _ if self.failures.iter().any(Failure::is_final) => Status::Failed,
            LaneEnding::Cancelled => Status::Cancelled,
            LaneEnding::HeldBack => Status::NotRun,
            LaneEnding::Unknown => Status::Unknown,
            LaneEnding::Finished if !unanswered.is_empty() => Status::Failed,
            LaneEnding::Finished if self.has_flaked() => Status::Flaky,
            LaneEnding::Finished if self.is_skipped => Status::Skipped,
            LaneEnding::Finished => Status::Passed,
        };
        let needs_cause = status == Status::Failed && !self.failures.iter().any(Failure::is_final);
        let standing = if needs_cause { self.latest_of_each(unanswered) } else { Vec::new() };
        Judgement { status, steps: self.step_statuses(&standing), standing }
    }

    /// The positions of the failures that have no answer.
    fn unanswered(self) -> Vec<usize> {
        let answers = std::cell::LazyCell::new(|| self.answers());
        let is_answered = |it: &Failure| {
            it.facts.answered || answers.cover(it.by(), it.facts.started_by.as_deref())
        };
        let is_open =
            |&at: &usize| self.failures[at].needs_answer() && !is_answered(&self.failures[at]);
        (0..self.failures.len()).filter(is_open).collect()
    }

    /// Whether they answer a failure from before the lane's first attempt.
    pub(crate) fn answer_earlier(
        self,
        OpenFailure { by, step, of_child, beside, .. }: &OpenFailure,
    ) -> bool {
        if *of_child {
            return self.answers().has_passed_after(step, (0, 0));
        } else if *beside {
            let Answers { passed, known, whole_try, .. } = self.answers();
            return !known.is_empty() || (whole_try.is_some() && !passed.is_empty());
        }
        let step = Some(step.as_str()).filter(|it| !it.is_empty());
        self.answers().cover(&Actor { lane_attempt: 0, ..by.clone() }, step)
    }

    /// Whether they answer for the children of that attempt of a step.
    pub(crate) fn answer_children_of(self, by: &Actor) -> bool {
        self.answers().has_passed_after(by.name(), when(by))
    }

    /// All that these records could answer a failure with.
    pub(super) fn answers(self) -> Answers<'a> {
        let is_pass = |it: &&Activity| {
            it.kind == ActivityKind::Attempt && matches!(it.status, Status::Passed | Status::Flaky)
        };
        let earlier = self.activities.iter().filter(is_pass).map(|it| (it.by.name(), when(&it.by)));
        let last =
            self.steps.iter().zip(&self.outline.steps).filter(|(record, _)| record.has_passed());
        let last = last.map(|(record, name)| (name.as_str(), (self.attempts, record.attempts)));
        let known = self.failures.iter().filter(|it| it.known_reason().is_some());
        let has_passed_to_its_end = self.ending == LaneEnding::Finished
            && !self.is_skipped
            && self.steps.iter().all(|step| step.status.is_success())
            && !self
                .failures
                .iter()
                .any(|it| it.is_final() && it.by().lane_attempt == self.attempts);
        Answers {
            has_left_out_steps: self.has_left_out_steps,
            passed: latest(earlier.chain(last)),
            known: latest(known.map(|it| (it.name(), when(it.by())))),
            whole_try: has_passed_to_its_end.then_some(self.attempts),
        }
    }

    /// Whether anything failed, other than attempts that met a known failure before the last one did.
    fn has_flaked(self) -> bool {
        let key = |it: &'a Failure| {
            let message = (it.kind() != FailureKind::Timeout).then(|| it.message());
            (it.origin(), it.name(), it.by().lane_attempt, it.kind(), message)
        };
        let known = self.failures.iter().filter(|it| it.known_reason().is_some());
        let known: foldhash::HashSet<_> = known.map(key).collect();
        self.failures.iter().any(|it| it.needs_answer() && !known.contains(&key(it)))
    }

    /// Of several failures of one step or monitor, the earlier ones were retried.
    fn latest_of_each(self, mut positions: Vec<usize>) -> Vec<usize> {
        let who = |at: usize| (self.failures[at].origin(), self.failures[at].name());
        let latest: HashMap<_, _> = positions.iter().map(|&at| (who(at), at)).collect();
        positions.retain(|&at| latest[&who(at)] == at);
        positions
    }

    fn step_statuses(self, standing: &[usize]) -> Vec<(StepIndex, Status)> {
        let mut changed = std::collections::BTreeMap::new();
        for (at, failure) in self.failures.iter().enumerate().filter(|(_, it)| it.needs_answer()) {
            let step = self.outline.position(failure.name());
            let Some(step) = step.filter(|_| failure.origin() == Origin::Step) else { continue };
            let is_final = failure.is_final() || standing.binary_search(&at).is_ok();
            match self.steps.get(step as usize).map_or(Status::NotRun, |record| record.status) {
                Status::Failed | Status::Cancelled | Status::Unknown => {}
                _ if is_final => _ = changed.insert(step, Status::Failed),
                Status::Passed => _ = changed.entry(step).or_insert(Status::Flaky),
                _ => {}
            }
        }
        changed.into_iter().collect()
    }
}

/// The attempt of the lane, and then that of the step.
type When = (u32, u32);

fn when(by: &Actor) -> When {
    (by.lane_attempt, by.attempt)
}

fn latest<'a>(times: impl Iterator<Item = (&'a str, When)>) -> HashMap<&'a str, When> {
    let mut latest = HashMap::default();
    for (step, when) in times {
        latest.entry(step).and_modify(|it| *it = when.max(*it)).or_insert(when);
    }
    latest
}

pub(super) struct Answers<'a> {
    /// When each step last passed.
    passed: HashMap<&'a str, When>,
    /// When each last met its known failure.
    known: HashMap<&'a str, When>,
    /// The attempt of the lane that passed to its end.
    whole_try: Option<u32>,
    has_left_out_steps: bool,
}

impl Answers<'_> {
    /// The first two rows of the table at the top of this file.
    pub(super) fn cover(&self, by: &Actor, started_by: Option<&str>) -> bool {
        let ended_well = |step| self.passed.get(step).max(self.known.get(step)).copied();
        if by.origin == Origin::Step {
            return ended_well(by.name()) > Some(when(by));
        }
        // A task that a known failure lets off its waits has not shown that they pass.
        let is_known = |step| self.known.get(step) > self.passed.get(step);
        if by.origin == Origin::Task
            && (self.has_left_out_steps || started_by.is_some_and(is_known))
        {
            return false;
        }
        let ran_in =
            |whole, step| ended_well(step).is_some_and(|(lane_attempt, _)| lane_attempt == whole);
        self.whole_try.is_some_and(|whole| {
            whole > by.lane_attempt && started_by.is_none_or(|step| ran_in(whole, step))
        })
    }

    /// Its last row.
    pub(super) fn has_passed_after(&self, step: &str, when: When) -> bool {
        self.passed.get(step).is_some_and(|&passed| passed > when)
    }
}

impl Failure {
    pub(crate) fn needs_answer(&self) -> bool {
        self.is_final() || self.will_retry()
    }
}

impl LaneReport {
    /// Its records, with the ending that its status implies.
    pub(crate) fn records(&self) -> LaneRecords<'_> {
        LaneRecords {
            outline: &self.id.outline,
            attempts: self.attempts,
            steps: &self.steps,
            activities: self.stored_activities(),
            failures: self.detail.as_ref().map_or(&[], |detail| &detail.failures),
            is_skipped: self.skip_reason().is_some(),
            has_left_out_steps: self.detail.as_ref().is_some_and(|it| it.has_left_out_steps()),
            ending: match self.status {
                Status::Cancelled => LaneEnding::Cancelled,
                Status::NotRun => LaneEnding::HeldBack,
                Status::Unknown => LaneEnding::Unknown,
                _ => LaneEnding::Finished,
            },
        }
    }

    /// Works out its statuses anew, after a change to its records.
    pub(crate) fn judge(&mut self) {
        let Judgement { status, steps, standing } = self.records().judge();
        self.status = status;
        for (step, status) in steps {
            self.step_record_mut(step).status = status;
        }
        for at in standing {
            self.detail_mut().failures[at].facts_mut().is_final = true;
        }
        self.link();
    }

    /// The positions of its failures that nothing has answered. A lane that was stored as a success
    /// has none, whatever the rules were then.
    pub(crate) fn unanswered(&self) -> Vec<usize> {
        if self.verdict() == Verdict::Passed { Vec::new() } else { self.records().unanswered() }
    }

    pub(super) fn unanswered_failures(&self) -> impl Iterator<Item = &Failure> {
        self.unanswered().into_iter().map(|at| &self.records().failures[at])
    }

    /// Whether it succeeded, and not only by being skipped.
    pub(crate) fn has_passed(&self) -> bool {
        self.status.is_success()
            && self.skip_reason().is_none()
            && self.steps.iter().any(|step| step.status != Status::Skipped)
    }

    /// The best verdict that a run with this lane can have.
    pub(crate) fn verdict(&self) -> Verdict {
        let has_failed =
            self.failure().is_some() || self.steps.iter().any(|step| step.status == Status::Failed);
        match self.status {
            Status::Failed => Verdict::Failed,
            Status::Cancelled | Status::NotRun if self.failure().is_none() => Verdict::Cancelled,
            _ if has_failed => Verdict::Failed,
            Status::Passed | Status::Flaky | Status::Skipped => Verdict::Passed,
            _ => Verdict::Unknown,
        }
    }
}

/// Whether a lane or its descendants, which follow it, passed or met a known failure.
pub(crate) fn has_tested(family: &[LaneReport]) -> bool {
    let [lane, descendants @ ..] = family else { return false };
    // A child that passed may be only the setup of its siblings, so its parent's step speaks for it.
    let has_passed_children =
        descendants.iter().filter_map(|it| it.parent.as_ref()).any(|parent| {
            let step = lane.step(parent.by.name()).filter(|_| parent.lane == lane.id);
            step.is_some_and(|step| matches!(step.status(), Status::Passed | Status::Flaky))
        });
    let mut failures = family.iter().flat_map(LaneReport::failures);
    lane.has_passed() || has_passed_children || failures.any(|it| it.known_reason().is_some())
}

impl Verdict {
    pub(crate) fn or_worse(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, |verdict| match verdict {
            Self::Passed => 0,
            Self::Cancelled => 1,
            Self::Unknown => 2,
            Self::Failed => 3,
            Self::Incomplete => 4,
        })
    }
}

impl Report {
    /// Gives it its verdict, which is no better than `at_best`. A run in which nothing went wrong
    /// must still earn its pass, or it gets a failure that says what is lacking, which this returns.
    ///
    /// `has_tested_elsewhere` speaks for the other processes of a distributed run.
    pub(crate) fn judge(
        &mut self,
        at_best: Verdict,
        has_tested_elsewhere: bool,
    ) -> Option<&Failure> {
        self.verdict = self.verdict_of_contents().or_worse(at_best);
        if !self.passed() {
            return None;
        }
        let lack =
            self.describe_unanswered().or_else(|| self.describe_untested(has_tested_elsewhere))?;
        let error = StepError::new(lack, Class::default());
        // What it quotes was masked and cut as it entered the report.
        let failure = self.fail(error, self.duration, usize::MAX, &Secrets::default());
        failure.facts_mut().derived = true;
        Some(failure)
    }

    /// Takes back the failure that [`judge`](Self::judge) gave it, before it is joined to a rerun.
    pub(crate) fn reopen(&mut self) {
        self.differences.known.take();
        if self.failures.extract_if(.., |failure| failure.facts.derived).count() > 0 {
            self.verdict = self.verdict_of_contents();
        }
    }

    /// The verdict that follows from its rows and its own failures.
    pub(crate) fn verdict_of_contents(&self) -> Verdict {
        let own = if self.failures.is_empty() { Verdict::Passed } else { Verdict::Failed };
        self.rows().map(LaneReport::verdict).fold(own, Verdict::or_worse)
    }

    fn describe_untested(&self, has_tested_elsewhere: bool) -> Option<String> {
        let selection = &self.header.selection;
        // A shard is judged with the others, when they are merged.
        let is_excused = selection.allow_empty || selection.place().1 > 1;
        let has_tested = has_tested_elsewhere
            || (selection.has_earlier_pass && !self.is_skipped_by_setup())
            || families(&self.lanes).any(has_tested);
        if is_excused || has_tested {
            return None;
        }
        let of_step = || self.lanes.first()?.steps().find_map(|step| step.skip_reason());
        let of_lane = self.rows().find_map(LaneReport::skip_reason);
        let what = if of_lane.is_none() && of_step().is_some() { "step" } else { "lane" };
        let reason =
            of_lane.or_else(of_step).map(|it| format!(" ({})", Brief(it, 300))).unwrap_or_default();
        Some(format!(
            "the run tested nothing, since every {what} was skipped{reason}; `allow_empty` lets such a run pass"
        ))
    }

    /// Whether a setup ran, and skipped the lanes.
    pub(crate) fn is_skipped_by_setup(&self) -> bool {
        self.setups
            .iter()
            .any(|row| row.is_setup() && row.attempts > 0 && row.skip_reason().is_some())
    }

    /// How many lanes a whole run should have, if it has fewer.
    pub(crate) fn is_short_of(&self) -> Option<usize> {
        let expected = self.header.selection.expected();
        expected.filter(|&all| self.part_name().is_none() && self.top_lanes().count() < all)
    }

    /// Takes back a stored pass that the rest of the report contradicts.
    pub(crate) fn check_stored_pass(&mut self) {
        if !self.passed() {
            return;
        }
        self.verdict = self.verdict_of_contents();
        let why = if let Some(row) = self.rows().find(|row| row.verdict() != Verdict::Passed) {
            format!("{} did not pass", row.id)
        } else if !self.failures.is_empty() {
            "the run itself failed".to_owned()
        } else if let Some(all) = self.is_short_of() {
            self.verdict = Verdict::Unknown;
            let listed = Number(self.top_lanes().count());
            format!("it lists only {listed} of its {}", Count(all, "lane"))
        } else {
            return;
        };
        self.warnings.push(format!("the report was stored as passed, but {why}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Graph;
    use crate::report::Nanos;

    fn retried(origin: Origin, name: &str, lane_attempt: u32) -> Failure {
        let mut failure = Failure::sample();
        let facts = failure.facts_mut();
        facts.by = Actor { origin, name: name.into(), attempt: 1, lane_attempt };
        (facts.is_final, facts.will_retry, facts.started_by) = (false, true, Some("a".into()));
        failure
    }

    /// Reads a lane of the steps `a` and `b`, which ended so in its second attempt.
    fn with<O>(steps: [Status; 2], failures: &[Failure], read: impl Fn(LaneRecords<'_>) -> O) -> O {
        let outline =
            Outline::new("plan".into(), ["a".into(), "b".into()].into(), Graph::default());
        let record = |status| StepRecord { start: Nanos(0), end: Nanos(0), attempts: 1, status };
        read(LaneRecords {
            outline: &outline.unwrap(),
            attempts: 2,
            steps: &steps.map(record),
            activities: &[],
            failures,
            is_skipped: false,
            has_left_out_steps: false,
            ending: LaneEnding::Finished,
        })
    }

    fn judged(
        steps: [Status; 2],
        failures: &[Failure],
        change: fn(&mut LaneRecords<'_>),
    ) -> Judgement {
        with(steps, failures, |mut records| {
            change(&mut records);
            records.judge()
        })
    }

    #[test]
    fn only_its_own_later_pass_answers_a_steps_failure() {
        let of_b = [retried(Origin::Step, "b", 1)];
        let passed = judged([Status::Passed; 2], &of_b, |_| {});
        assert_eq!((passed.status, passed.steps), (Status::Flaky, vec![(1, Status::Flaky)]));
        let stands = Judgement {
            status: Status::Failed,
            steps: vec![(1, Status::Failed)],
            standing: vec![0],
        };
        assert_eq!(judged([Status::Passed, Status::Skipped], &of_b, |_| {}), stands);
        assert_eq!(
            judged([Status::Skipped, Status::NotRun], &of_b, |it| it.is_skipped = true),
            stands
        );
        let too_soon = [retried(Origin::Step, "b", 2)];
        assert_eq!(judged([Status::Passed; 2], &too_soon, |_| {}), stands);
    }

    #[test]
    fn a_monitors_failure_needs_a_whole_try_that_ran_its_step() {
        let status =
            |steps, change| judged(steps, &[retried(Origin::Monitor, "m", 1)], change).status;
        assert_eq!(status([Status::Passed, Status::Skipped], |_| {}), Status::Flaky);
        assert_eq!(status([Status::Skipped, Status::Passed], |_| {}), Status::Failed);
        assert_eq!(
            status([Status::Passed, Status::Skipped], |it| it.is_skipped = true),
            Status::Failed
        );
    }

    #[test]
    fn a_lane_that_is_cancelled_before_its_retry_is_cancelled() {
        let failures = [retried(Origin::Step, "b", 2)];
        let steps = [Status::Passed, Status::Cancelled];
        let judgement = judged(steps, &failures, |it| it.ending = LaneEnding::Cancelled);
        assert_eq!((judgement.status, judgement.standing), (Status::Cancelled, vec![]));
    }

    #[test]
    fn of_one_steps_failures_the_latest_stands() {
        let failures = [retried(Origin::Step, "a", 1), retried(Origin::Step, "a", 2)];
        assert_eq!(judged([Status::Skipped, Status::Passed], &failures, |_| {}).standing, [1]);
    }

    #[test]
    fn a_monitors_failure_is_not_answered_by_its_own_try_or_by_one_that_failed() {
        let (earlier, own) = (retried(Origin::Monitor, "m", 1), retried(Origin::Monitor, "m", 2));
        assert_eq!(judged([Status::Passed; 2], &[own], |_| {}).status, Status::Failed);
        for (lane_attempt, open) in [(1, vec![]), (2, vec![0, 1])] {
            let mut other = retried(Origin::Cleanup, "c", lane_attempt);
            other.facts_mut().is_final = true;
            let failures = [earlier.clone(), other];
            assert_eq!(with([Status::Passed; 2], &failures, |it| it.unanswered()), open);
        }
    }

    #[test]
    fn a_child_is_answered_only_by_a_later_attempt_of_its_step() {
        let after =
            |when| with([Status::Passed; 2], &[], |it| it.answers().has_passed_after("a", when));
        assert_eq!((after((1, 1)), after((2, 1))), (true, false));
    }
}
