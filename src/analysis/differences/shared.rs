//! What the lanes that failed at a step share: a label, a process, or another step that overlapped theirs.

use std::collections::BTreeMap;
use std::sync::Arc;

use smol_str::SmolStr;

use crate::report::{
    ActivityKind, Labels, LaneId, LaneReport, Nanos, Origin, Report, Role, Status,
};
use crate::text::{Count, Number, Plain};

/// How often a run whose failures are random may be told of a cause, at most.
const CHANCE: f64 = 0.005;
/// Overlaps are looked for until so many pairs of a lane and a step have been tried.
const MOST_PAIRS: usize = 20_000_000;

/// When each step of each lane ran, in one run or in the repeats of one.
#[derive(Default)]
pub(crate) struct Timings {
    lanes: Vec<TimedLane>,
    runs: usize,
}

struct TimedLane {
    run: usize,
    id: LaneId,
    parent: Option<LaneId>,
    labels: Labels,
    process: Option<Arc<str>>,
    steps: Vec<Option<TimedStep>>,
}

#[derive(Clone, Copy)]
struct TimedStep {
    whole: Period,
    /// Its first attempt that failed, or else the one that passed, and which of the two that is.
    outcome: Option<(Period, bool)>,
}

/// It is never empty, so that what takes no time still overlaps what goes on around it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Period {
    start: u64,
    end: u64,
}

impl Period {
    fn new(start: Nanos, end: Nanos) -> Self {
        Self { start: start.0, end: end.0.max(start.0.saturating_add(1)) }
    }
}

/// A lane that has passed or failed the step in question.
struct StepCase<'a> {
    number: usize,
    lane: &'a TimedLane,
    period: Period,
    has_failed: bool,
}

/// How many cases that failed have a trait, and how many that passed.
#[derive(Clone, Copy, Default, PartialEq)]
struct FailureTally {
    failed: usize,
    passed: usize,
}

impl FailureTally {
    fn add(&mut self, case: &StepCase<'_>) {
        *if case.has_failed { &mut self.failed } else { &mut self.passed } += 1;
    }

    fn all(self) -> usize {
        self.failed + self.passed
    }
}

/// Of two that are as telling, the earlier is the plainer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trait<'a> {
    Label(&'a str),
    Process(&'a str),
    /// Only the repeats of a test have a name more than once.
    Name(&'a str),
    /// Whether it is of the same plan, and then its plan and step.
    Overlap(bool, &'a str, &'a str),
}

impl Timings {
    pub(crate) fn add(&mut self, report: &Report) {
        let timed = |lane: &LaneReport| TimedLane {
            run: self.runs,
            id: lane.id.clone(),
            parent: lane.parent().cloned(),
            labels: lane.labels.clone(),
            process: lane.detail.as_ref().and_then(|it| it.process.clone()),
            steps: timed_steps(lane, report.duration),
        };
        if self.lanes.len() < MOST_PAIRS / 100 || self.runs == 0 {
            self.lanes.extend(report.lanes().iter().map(timed));
            self.runs += 1;
        }
    }

    /// A sentence, unless chance explains the failures at that step. `asked` is how many steps this is asked of.
    pub(crate) fn shared_by_failures(
        &self,
        plan: &str,
        step: &str,
        asked: usize,
    ) -> Option<String> {
        let case = |(number, lane): (usize, &'_ TimedLane)| {
            let position = lane.id.outline.position(step).filter(|_| lane.id.plan() == plan)?;
            let (period, has_failed) = (*lane.steps.get(position as usize)?)?.outcome?;
            Some((number, period, has_failed))
        };
        let cases = self.lanes.iter().enumerate().filter_map(case);
        let cases: Vec<_> = cases
            .map(|(number, period, has_failed)| StepCase {
                number,
                lane: &self.lanes[number],
                period,
                has_failed,
            })
            .collect();
        let mut all = FailureTally::default();
        cases.iter().for_each(|case| all.add(case));
        let mut times: Vec<_> = cases
            .iter()
            .filter(|it| !it.has_failed)
            .map(|it| it.period.end - it.period.start)
            .collect();
        times.sort_unstable();
        let usual = *times.get(times.len() / 2).filter(|_| all.failed > 1)?;

        // A step that fails often runs longer, and so overlaps more. Here it gets no more than the usual
        // time, and one that passed gets all of that, so length alone never counts against a step.
        let fair = |case: &StepCase<'_>| {
            let end = case.period.start.saturating_add(usual);
            Period {
                end: if case.has_failed { end.min(case.period.end) } else { end },
                ..case.period
            }
        };
        let (mut tallies, others) = (BTreeMap::<_, FailureTally>::new(), self.other_steps(plan));
        for case in &cases {
            let TimedLane { labels, process, id, .. } = case.lane;
            let traits = labels
                .as_slice()
                .iter()
                .map(|it| Trait::Label(it))
                .chain(process.as_deref().map(Trait::Process));
            traits
                .chain((self.runs > 1).then(|| Trait::Name(id.name())))
                .for_each(|it| tallies.entry(it).or_default().add(case));
        }
        let overlapping = |other: &OtherStep<'_>, period: &dyn Fn(&StepCase<'_>) -> Period| {
            let mut tally = FailureTally::default();
            cases
                .iter()
                .filter(|case| other.overlaps(case, period(case), step))
                .for_each(|case| tally.add(case));
            tally
        };
        for (&(its, name), other) in others.iter().take(MOST_PAIRS / asked / cases.len()) {
            tallies.insert(Trait::Overlap(its == plan, its, name), overlapping(other, &fair));
        }

        let (found, tally) = most_telling(&tallies, all, CHANCE / asked as f64)?;
        let (what, tally) = match found {
            Trait::Label(label) => (format!("labelled '{}'", Plain(label)), tally),
            Trait::Process(process) => (format!("in process '{}'", Plain(process)), tally),
            Trait::Name(name) => (format!("named '{}'", Plain(name)), tally),
            Trait::Overlap(_, plan, name) => (
                format!("that overlapped '{}/{}'", Plain(plan), Plain(name)),
                overlapping(&others[&(plan, name)], &|case| case.period),
            ),
        };
        let rest =
            FailureTally { failed: all.failed - tally.failed, passed: all.passed - tally.passed };
        let (failed, with) = (Number(tally.failed), Count(tally.all(), "lane"));
        (rest.all() > 0).then(|| {
            format!(
                "It failed in {failed} of the {with} {what}, and in {} of the {}.",
                Number(rest.failed),
                Count(rest.all(), "other")
            )
        })
    }

    /// By plan and step. What the child lanes of `plan` do follows from how their parents fare.
    fn other_steps(&self, plan: &str) -> BTreeMap<(&str, &str), OtherStep<'_>> {
        let (mut all, mut below) = (BTreeMap::<_, OtherStep<'_>>::new(), vec![plan]);
        for (number, lane) in self.lanes.iter().enumerate() {
            if lane.parent.as_ref().is_some_and(|it| below.contains(&it.plan())) {
                below.extend((!below.contains(&lane.id.plan())).then(|| lane.id.plan()));
                continue;
            }
            for (name, step) in lane.id.outline.steps.iter().zip(&lane.steps) {
                let other = all
                    .entry((lane.id.plan(), &**name))
                    .or_insert_with(|| OtherStep::new(lane.id.plan(), name));
                other.periods.extend(step.map(|it| (lane.run, it.whole, number)));
            }
        }
        all.values_mut().for_each(OtherStep::index);
        all
    }
}

fn timed_steps(lane: &LaneReport, end_of_run: Nanos) -> Vec<Option<TimedStep>> {
    let timed = lane.steps().map(|step| {
        let end = if step.status() == Status::Unknown { end_of_run } else { step.record.end };
        let whole = Period::new(step.record.start, end);
        let outcome = step.record.has_passed().then_some((whole, false));
        (step.attempts() > 0 && step.restored.is_none()).then_some(TimedStep { whole, outcome })
    });
    let mut all: Vec<_> = timed.collect();
    let is_own = |role| matches!(role, Role::Primary | Role::Secondary | Role::Retried);
    for failure in
        lane.failures().rev().filter(|it| it.origin() == Origin::Step && is_own(it.role()))
    {
        let step =
            lane.id.outline.position(failure.name()).and_then(|it| all[it as usize].as_mut());
        let mut attempts =
            lane.stored_activities().iter().filter(|it| it.kind == ActivityKind::Attempt);
        let start = attempts.find(|it| it.by == *failure.by()).map(|it| it.start);
        step.into_iter().for_each(|step| {
            step.outcome = Some((
                Period::new(start.unwrap_or(Nanos(step.whole.start)), failure.facts.at),
                true,
            ))
        });
    }
    all
}

/// Every time that one step has run.
struct OtherStep<'a> {
    plan: &'a str,
    name: &'a SmolStr,
    /// Each with its run and its lane's number, in order.
    periods: Vec<(usize, Period, usize)>,
    /// For each, the two latest ends so far in its run, with their lanes.
    latest: Vec<[(u64, usize); 2]>,
}

impl<'a> OtherStep<'a> {
    fn new(plan: &'a str, name: &'a SmolStr) -> Self {
        Self { plan, name, periods: Vec::new(), latest: Vec::new() }
    }

    fn index(&mut self) {
        self.periods.sort_unstable();
        for of_run in self.periods.chunk_by(|one, next| one.0 == next.0) {
            let mut latest = [(0, usize::MAX); 2];
            for &(_, period, lane) in of_run {
                let new = (period.end, lane);
                latest = [latest[0].max(new), latest[0].min(new).max(latest[1])];
                self.latest.push(latest);
            }
        }
    }

    /// Whether it ran in `period`, in another lane or beside the case's own `step`.
    fn overlaps(&self, case: &StepCase<'_>, period: Period, step: &str) -> bool {
        let TimedLane { run, id, steps, .. } = case.lane;
        let begun =
            self.periods.partition_point(|(its, other, _)| (its, other.start) < (run, period.end));
        let last = begun.checked_sub(1).filter(|&last| self.periods[last].0 == *run);
        let in_other_lane = last.is_some_and(|last| {
            self.latest[last].iter().any(|&(end, lane)| lane != case.number && end > period.start)
        });
        let own = || (*steps.get(id.outline.position(self.name)? as usize)?).map(|it| it.whole);
        let is_beside = |own: Period| {
            own.start < period.end.min(case.period.end) && own.end > period.start.saturating_add(1)
        };
        in_other_lane
            || (id.plan() == self.plan && self.name != step && own().is_some_and(is_beside))
    }
}

/// The trait that sets the failures apart best, by Fisher's exact test.
///
/// The chance is shared among the traits that were tried. Tarone's rule leaves out those that are too rare to
/// stand out whatever happened, such as a label that one lane has.
fn most_telling<'a>(
    tallies: &BTreeMap<Trait<'a>, FailureTally>,
    all: FailureTally,
    chance: f64,
) -> Option<(Trait<'a>, FailureTally)> {
    let mut sum = 0.0;
    let log_factorials: Vec<_> = (0..=all.all())
        .map(|n| {
            sum += (n.max(1) as f64).ln();
            sum
        })
        .collect();
    let ways = |of: usize, taken: usize| {
        log_factorials[of] - log_factorials[taken] - log_factorials[of - taken]
    };
    // The chance that at least `failed` of `drawn` cases are failures.
    let at_least = |failed: usize, drawn: usize| -> f64 {
        let exactly = |failed| {
            (ways(all.failed, failed) + ways(all.passed, drawn - failed) - ways(all.all(), drawn))
                .exp()
        };
        (failed..=drawn.min(all.failed)).map(exactly).sum()
    };
    let best_cases: Vec<_> =
        tallies.values().map(|it| at_least(it.all().min(all.failed), it.all())).collect();
    let could_stand_out =
        |tried: usize| best_cases.iter().filter(|&&it| it <= chance / tried as f64).count();
    let counts: Vec<_> = (1..=best_cases.len()).collect();
    let tried = 1 + counts.partition_point(|&tried| could_stand_out(tried) > tried);

    // Among very many lanes even a slight lean is beyond chance, and explains little.
    let doubles_risk = |it: &FailureTally| {
        it.failed * (all.all() - it.all()) >= 2 * (all.failed - it.failed) * it.all()
    };
    let rated = tallies
        .iter()
        .filter(|(_, it)| doubles_risk(it))
        .map(|(&found, &it)| (at_least(it.failed, it.all()), found, it));
    let (probability, found, tally) = rated.min_by(|one, other| one.0.total_cmp(&other.0))?;
    (probability <= chance / tried as f64).then_some((found, tally))
}
