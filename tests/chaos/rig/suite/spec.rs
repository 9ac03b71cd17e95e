//! What a random suite does, and how bytes become one. Every wait in it ends, so a hang is the engine's.

use std::sync::Arc;

use laneway::{Stop, Wave};

use crate::rig::dice::Dice;
use crate::rig::scenario::Ticks;

/// Enough bytes for nearly every suite.
pub const BYTES: usize = 900;
/// How long a step takes that is meant to be stopped.
pub const LONG: Ticks = 40;

#[derive(Debug)]
pub struct Suite {
    pub run: Arc<RunSpec>,
    pub freeze_on_failure: bool,
    pub keep_on_failure: bool,
    pub snapshot_on_cancel: bool,
    pub max_snapshots: Option<usize>,
    pub cancel_at: Option<Ticks>,
    pub abort_at: Option<Ticks>,
    pub drop_at: Option<Ticks>,
    pub report_dir: bool,
}

/// The outermost run, or one of child lanes.
#[derive(Debug)]
pub struct RunSpec {
    pub setup: Option<PlanSpec>,
    /// How the setup lists the lanes, if it does.
    pub listing: Option<Work>,
    pub plan: PlanSpec,
    pub lanes: usize,
    pub concurrency: Option<usize>,
    pub max_failures: Option<(usize, Stop)>,
    pub timeout: Option<Ticks>,
    pub waves: Vec<Wave>,
    /// From which probe on its monitor fails, and whether that keeps going.
    pub monitor: Option<(usize, bool)>,
}

impl RunSpec {
    /// How many lanes are in the first wave. The rest are the second.
    pub fn first_wave(&self) -> usize {
        match self.waves.first() {
            Some(Wave::Lanes(lanes)) => *lanes,
            Some(_) => self.lanes.div_ceil(2),
            None => self.lanes,
        }
    }
}

#[derive(Debug)]
pub struct PlanSpec {
    pub steps: Vec<StepSpec>,
    /// How long its hook takes.
    pub hook: Option<Ticks>,
    pub retry_lane: bool,
    pub lane_timeout: Option<Ticks>,
}

#[derive(Debug)]
pub struct StepSpec {
    pub needs: Option<Vec<usize>>,
    /// Whether a barrier follows it.
    pub then_barrier: bool,
    pub timeout: Option<Ticks>,
    pub grace: Ticks,
    /// Whether it has a second attempt, and whether `only_if` allows that.
    pub retry: Option<bool>,
    pub keep_going: bool,
    pub known_failure: bool,
    /// Whether the matcher of its known failure panics. Otherwise it accepts anything.
    pub matcher_panics: bool,
    /// A key, and whether it is held alone.
    pub key: Option<(usize, bool)>,
    pub cleanup: Option<Work>,
    /// Whether that cleanup is the removal of a resource.
    pub is_removal: bool,
    /// If it ends well, it goes on until it is dropped.
    pub task: Option<Work>,
    pub children: Option<(Arc<RunSpec>, Awaiting)>,
    pub work: Work,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Awaiting {
    WithQuestionMark,
    IgnoringTheResult,
    AtMost(Ticks),
    Never,
}

#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub takes: Ticks,
    pub fault: Option<Fault>,
    /// A bit for each lane's first try, then one for each lane's later tries.
    pub strikes: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Error,
    Panic,
    Long,
    SkipStep,
    SkipLane,
}

impl Suite {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut dice = Dice::new(bytes);
        dice.faults /= dice.pick(&[1, 3]);
        let (often, seldom) = (dice.options, dice.options / 3);
        Self {
            freeze_on_failure: dice.chance(often),
            keep_on_failure: dice.chance(seldom),
            snapshot_on_cancel: dice.chance(often),
            max_snapshots: dice.maybe(seldom, |dice| dice.count(0, 2)),
            cancel_at: dice.ticks(often, 30),
            abort_at: dice.ticks(seldom, 30),
            drop_at: dice.ticks(seldom, 30),
            report_dir: dice.chance(10),
            run: run(&mut dice, 0),
        }
    }
}

fn run(dice: &mut Dice<'_>, depth: u64) -> Arc<RunSpec> {
    let (often, seldom) = (dice.options, dice.options / 3);
    let lanes = dice.count(1, if depth == 0 { 3 } else { 2 });
    let concurrency = dice.maybe(often, |dice| dice.count(1, 2));
    let sizes = [Wave::Lanes(1), Wave::Lanes(2), Wave::Percent(50)];
    Arc::new(RunSpec {
        lanes,
        concurrency,
        max_failures: dice
            .maybe(often, |dice| (dice.count(1, 2), dice.pick(&[Stop::Drain, Stop::Cancel]))),
        timeout: dice.ticks(seldom, 30),
        waves: Vec::from_iter(dice.maybe(often, |dice| dice.pick(&sizes))),
        monitor: dice.maybe(seldom, |dice| (dice.pick(&[usize::MAX, 1, 3]), dice.chance(30))),
        listing: dice.maybe(often, |dice| work(dice, &[Fault::Error, Fault::Panic, Fault::Long])),
        plan: plan(dice, depth, false, concurrency.is_none()),
        setup: dice
            .maybe(if depth == 0 { 50 } else { often }, |dice| plan(dice, depth + 1, true, true)),
    })
}

fn plan(dice: &mut Dice<'_>, depth: u64, is_setup: bool, may_meet: bool) -> PlanSpec {
    let (often, seldom) = (dice.options, dice.options / 3);
    let step = |dice: &mut Dice<'_>, at: usize| StepSpec {
        needs: dice.maybe(30, |dice| (0..at).filter(|_| dice.chance(50)).collect()),
        then_barrier: may_meet && dice.chance(seldom),
        timeout: dice.ticks(often, 12),
        grace: dice.ticks(seldom, 4).unwrap_or(0),
        retry: dice.maybe(often, |dice| !dice.chance(20)),
        keep_going: dice.chance(often),
        known_failure: !is_setup && dice.chance(seldom),
        matcher_panics: dice.chance(15),
        key: dice.maybe(often, |dice| (dice.pick(&[0, 0, 1]), dice.chance(70))),
        cleanup: dice.maybe(60, |dice| mild(dice)),
        is_removal: dice.chance(40),
        task: dice.maybe(often, |dice| Work { takes: dice.number(0..=15), ..mild(dice) }),
        work: work(
            dice,
            &[
                Fault::Error,
                Fault::Error,
                Fault::Panic,
                Fault::Long,
                Fault::SkipStep,
                Fault::SkipLane,
            ],
        ),
        children: dice.maybe([60, 25, 0, 0][depth as usize], |dice| {
            let others = [
                Awaiting::IgnoringTheResult,
                Awaiting::AtMost(dice.number(0..=6)),
                Awaiting::Never,
            ];
            let awaiting = dice.maybe(often, |dice| dice.pick(&others));
            (run(dice, depth + 1), awaiting.unwrap_or(Awaiting::WithQuestionMark))
        }),
    };
    PlanSpec {
        hook: dice.ticks(60, 4),
        retry_lane: dice.chance(often),
        lane_timeout: dice.ticks(seldom, 25),
        steps: (0..dice.count(1, if depth == 0 { 3 } else { 2 }))
            .map(|at| step(dice, at))
            .collect(),
    }
}

fn work(dice: &mut Dice<'_>, faults: &[Fault]) -> Work {
    let takes = dice.number(0..=3);
    let fault = dice.maybe(dice.faults, |dice| dice.pick(faults));
    Work { takes, fault, strikes: dice.pick(&[0x11, 0x01, 0xff, 0x0f, 0x22]) }
}

/// Work that seldom fails, or else little would get far.
fn mild(dice: &mut Dice<'_>) -> Work {
    let work = work(dice, &[Fault::Error, Fault::Panic]);
    Work { fault: work.fault.filter(|_| dice.chance(40)), ..work }
}
