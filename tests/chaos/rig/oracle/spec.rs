//! What a campaign does, and how bytes become one. Faults come and go between tries, and what
//! follows a fault is often a skip or a known failure, since that is how one could be hidden.

use std::sync::Arc;

use super::trace::Outcome::{self, *};
use crate::rig::dice::Dice;
use crate::rig::scenario::Ticks;

/// Enough bytes for nearly every campaign.
pub const BYTES: usize = 600;

/// A run and its reruns or resumes.
#[derive(Debug)]
pub struct Campaign {
    pub resumes: bool,
    pub rounds: Vec<Round>,
    pub allow_empty: bool,
    /// Whether each run has a report folder, and from which file its report is then loaded.
    pub loaded_from: Option<&'static str>,
    pub run: Arc<RunSpec>,
}

/// The first run, or a later one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Round {
    pub is_sharded: bool,
    /// A lane that is missing from the list.
    pub lost: Option<usize>,
    /// A lane that a filter rejects.
    pub filtered: Option<usize>,
    pub cancel_at: Option<Ticks>,
    /// Whether the next resume finds the state as it was at that moment.
    pub is_killed: bool,
    /// Whether it reruns the last round's own report, and not all rounds joined.
    pub follows_last: bool,
}

/// The outermost run, or one of child lanes.
#[derive(Debug)]
pub struct RunSpec {
    pub lanes: usize,
    pub plan: PlanSpec,
    /// Whether lane 1 is called `0 #2`, as a later try of lane 0 would be, and comes first in later tries.
    pub has_like_names: bool,
    /// A second plan with one sound lane, so that the run has tested something.
    pub bystander: Option<PlanSpec>,
    pub setup: Option<PlanSpec>,
    pub lanes_from: Option<Script>,
    pub monitor: Option<Script>,
}

#[derive(Debug, Default)]
pub struct PlanSpec {
    pub attempts: Option<u32>,
    pub hook: Option<Script>,
    pub steps: Vec<Arc<StepSpec>>,
}

#[derive(Debug, Default)]
pub struct StepSpec {
    pub work: Script,
    pub when: Option<Script>,
    pub needs: Option<Vec<usize>>,
    /// How many attempts, and how far apart.
    pub retry: Option<(u32, Ticks)>,
    pub timeout: Option<Ticks>,
    pub keep_going: bool,
    /// Whether it has a known failure, which accepts [`KnownError`] and a timeout.
    pub has_known: bool,
    /// With whether it keeps going.
    pub monitor: Option<(Script, bool)>,
    pub task: Option<Script>,
    /// Where its task spends its time, if that is in a wait.
    pub task_wait: Option<Wait>,
    pub cleanup: Option<Script>,
    pub children: Option<Children>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    OnItsStep,
    /// On the context of its lane's parent, if it has one.
    OnItsParent,
    InTokioTask,
    /// Not in the wait, which fails at once, but holding its error.
    WithItsError,
}

#[derive(Debug)]
pub struct Children {
    /// Whether a call with one sound child comes before them, so that the step can pass if they are skipped.
    pub follow_a_pass: bool,
    pub come_first: bool,
    pub result_is_ignored: bool,
    pub run: Arc<RunSpec>,
}

/// How long some code takes, and how it ends. The first rule that applies decides, or it passes.
#[derive(Clone, Debug, Default)]
pub struct Script {
    pub takes: Ticks,
    /// Each may be for one lane only. Code outside the lanes goes by its shard instead.
    pub rules: Vec<(Outcome, Tries, Option<usize>)>,
}

/// Rounds count from 0, and attempts from 1.
#[derive(Clone, Copy, Debug)]
pub enum Tries {
    All,
    /// The first round, and the first attempt of this step, its lane and their ancestors.
    First,
    Later,
    Round(usize),
    Reruns,
    LaneAttempt(u32),
    Attempt(u32),
}

impl Script {
    pub fn has(&self, outcome: Outcome) -> bool {
        self.rules.iter().any(|rule| rule.0 == outcome)
    }
}

impl Campaign {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let dice = &mut Dice::new(bytes);
        // One fault that stands fails the run whatever becomes of the others, so they must be few.
        dice.faults = dice.faults.min(40);
        let (often, seldom) = (dice.options, dice.options / 3);
        let filtered = dice.maybe(seldom, |dice| dice.count(0, 1));
        let rounds = (0..dice.pick(&[1, 1, 2, 2, 3])).map(|round| Round {
            is_sharded: dice.chance(often),
            lost: dice.maybe(if round == 0 { 3 } else { often }, |dice| dice.count(0, 1)),
            filtered: dice.maybe(seldom / 2, |dice| dice.count(0, 1)).or(filtered),
            cancel_at: dice.ticks(seldom / 2, 8),
            is_killed: false,
            follows_last: dice.chance(50),
        });
        Self {
            resumes: false,
            rounds: rounds.collect(),
            allow_empty: dice.chance(often),
            loaded_from: dice.maybe(1, |dice| dice.pick(&["report.json", "events.jsonl"])),
            run: run(dice, 0),
        }
    }

    /// One whose rounds are resumes, which may follow a kill.
    pub fn resumed(bytes: &[u8]) -> Self {
        let dice = &mut Dice::new(&bytes[bytes.len() * 9 / 10..]);
        let rounds = (0..dice.pick(&[2, 3, 4])).map(|_| {
            let cancel_at = dice.ticks(35, 8);
            let (is_killed, lost) = (dice.chance(75), dice.maybe(5, |dice| dice.count(0, 1)));
            Round { cancel_at, is_killed, lost, ..Round::default() }
        });
        Self { resumes: true, rounds: rounds.collect(), ..Self::from_bytes(bytes) }
    }
}

fn run(dice: &mut Dice<'_>, depth: usize) -> Arc<RunSpec> {
    let often = dice.options / if depth == 0 { 1 } else { 2 };
    let sound = |_: &mut Dice<'_>| PlanSpec { steps: vec![Arc::default()], ..PlanSpec::default() };
    let mut run = RunSpec {
        lanes: dice.pick(&[1, 1, 2, if depth == 0 { 3 } else { 2 }]),
        bystander: dice.maybe(40, sound),
        plan: plan(dice, depth, false),
        setup: dice.maybe(often, |dice| plan(dice, depth + 1, true)),
        lanes_from: dice.maybe(often, |dice| script(dice, &[Empty, Error, Panic], &[])),
        monitor: dice.maybe(often / 3, |dice| script(dice, &[Error], &[])),
        has_like_names: depth > 0 && dice.chance(50),
    };
    // The matcher of a known failure tells its lane by the name.
    run.has_like_names &= !run.plan.steps.iter().any(|step| step.has_known);
    Arc::new(run)
}

fn plan(dice: &mut Dice<'_>, depth: usize, is_setup: bool) -> PlanSpec {
    let steps = dice.pick(if depth == 0 { &[1, 2, 2, 3] } else { &[1, 2] });
    let ender = dice.maybe(20, |dice| ender(dice, is_setup));
    PlanSpec {
        attempts: dice.maybe(40, |dice| dice.pick(&[2, 2, 3])),
        hook: dice.maybe(dice.options, |dice| script(dice, &[Error, Panic], &[])),
        steps: (0..steps)
            .map(|at| step(dice, at, depth, is_setup))
            .chain(ender)
            .map(Arc::new)
            .collect(),
    }
}

/// A sibling that ends the lane with no failure, often while another step is due a retry.
fn ender(dice: &mut Dice<'_>, is_setup: bool) -> StepSpec {
    let has_known = !is_setup && dice.chance(70);
    let outcome = if has_known { KnownError } else { SkipLane };
    let rules = vec![(outcome, dice.pick(&[Tries::All, Tries::First, Tries::Later]), None)];
    let work = Script { takes: dice.number(1..=5), rules };
    StepSpec { work, has_known, needs: Some(Vec::new()), ..StepSpec::default() }
}

fn step(dice: &mut Dice<'_>, at: usize, depth: usize, is_setup: bool) -> StepSpec {
    let often = dice.options;
    let children = dice.maybe([often, often / 2, 0][depth.min(2)], |dice| Children {
        follow_a_pass: dice.chance(40),
        come_first: dice.chance(50),
        result_is_ignored: dice.chance(40),
        run: run(dice, depth + 1),
    });
    let has_known = !is_setup && dice.chance(30);
    let mut faults = vec![Error, Error, Error, Panic, Fatal, Hang];
    faults.extend((!is_setup).then_some(False));
    faults.extend(children.as_ref().map(|_| Abandon));
    let excuses = [SkipLane, SkipStep, KnownError, KnownError, KnownError];
    let work = script(dice, &faults, &excuses[..if has_known { 5 } else { 2 }]);
    let background = |dice: &mut Dice<'_>| script(dice, &[Error, Panic], &[]);
    StepSpec {
        when: dice.maybe(often, |dice| script(dice, &[SkipStep, SkipStep, Error], &[SkipStep])),
        needs: dice.maybe(65, |dice| (0..at).filter(|_| dice.chance(25)).collect()),
        retry: dice.maybe(40, |dice| (dice.pick(&[2, 2, 3]), dice.pick(&[1, 2, 5]))),
        timeout: dice.maybe(5, |dice| dice.number(1..=6)).or(work.has(Hang).then_some(4)),
        keep_going: dice.chance(often),
        monitor: dice.maybe(often / 2, |dice| (background(dice), dice.chance(30))),
        task: dice.maybe(often / 2, background),
        task_wait: dice.maybe(60, |dice| {
            dice.pick(&[Wait::OnItsStep, Wait::OnItsParent, Wait::InTokioTask, Wait::WithItsError])
        }),
        cleanup: dice.maybe(often / 2, background),
        work,
        has_known,
        children,
    }
}

fn script(dice: &mut Dice<'_>, faults: &[Outcome], excuses: &[Outcome]) -> Script {
    use Tries::*;
    let early = [All, All, First, First, Round(0), Round(1), LaneAttempt(1), Attempt(1), Later];
    let late = [All, All, All, Later, Later, Reruns, Round(1), LaneAttempt(2), Attempt(2)];
    let takes = dice.pick(&[0, 0, 1, 2, 3]);
    // Monitors, tasks and the like are rarer than steps, so more of them fail.
    let rate = dice.faults * if excuses.is_empty() { 2 } else { 1 };
    let excuse_rate = if excuses.contains(&KnownError) { 70 } else { 25 };
    let mut rule = |rate, outcomes: &[Outcome], tries: &[Tries]| {
        dice.maybe(if outcomes.is_empty() { 0 } else { rate }, |dice| {
            (dice.pick(outcomes), dice.pick(tries), dice.maybe(30, |dice| dice.count(0, 1)))
        })
    };
    let rules = [rule(rate, faults, &early), rule(excuse_rate, excuses, &late)];
    Script { takes, rules: rules.into_iter().flatten().collect() }
}
