//! A plan, and the runs that resume it one after another.

use crate::rig::dice::Dice;

pub const BYTES: usize = 300;

#[derive(Clone, Debug)]
pub struct Series {
    /// All plans' steps. Their places here are their names.
    pub steps: Vec<StepSpec>,
    pub lanes: u64,
    /// Whether they come from `lanes_from`.
    pub are_listed: bool,
    /// A run with no fault and no stop follows these.
    pub runs: Vec<RunSpec>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Setup,
    Lane,
    Child,
}

#[derive(Clone, Debug)]
pub struct StepSpec {
    pub level: Level,
    /// The steps that it comes after, directly or not.
    pub needs: Vec<usize>,
    pub resources: u64,
    pub ticks: u64,
    pub reruns: bool,
    pub is_retried: bool,
    pub has_children: bool,
}

#[derive(Clone, Debug, Default)]
pub struct RunSpec {
    /// A step that fails, with a bit for each lane in which it does.
    pub faults: Vec<(usize, u64)>,
    pub from: Option<usize>,
    pub stop: Option<Stop>,
    /// Whether a pause has each failure retried, which then passes.
    pub pauses: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Stop {
    Cancel(u64),
    Abort(u64),
    /// Its runtime is dropped, so that nothing more of it runs.
    Kill(u64),
    Until(usize),
}

impl Series {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (dice, mut steps) = (&mut Dice::new(bytes), Vec::<StepSpec>::new());
        for (level, least, most) in
            [(Level::Setup, 0, 2), (Level::Lane, 1, 5), (Level::Child, 1, 3)]
        {
            let (first, is_graph) = (steps.len(), dice.chance(40));
            for at in first..first + dice.count(least, most) {
                let direct: Vec<_> = (first..at).filter(|_| !is_graph || dice.chance(50)).collect();
                let mut needs: Vec<_> =
                    direct.iter().flat_map(|&it| steps[it].needs.clone()).collect();
                needs.extend(direct);
                needs.sort_unstable();
                needs.dedup();
                let (reruns, has_children) =
                    (dice.chance(15), level == Level::Lane && dice.chance(20));
                steps.push(StepSpec {
                    level,
                    needs,
                    resources: dice.number(0..=2),
                    ticks: dice.number(0..=4),
                    reruns,
                    is_retried: dice.chance(20),
                    has_children,
                });
            }
        }
        let outer = steps.iter().filter(|step| step.level != Level::Child).count();
        let run = |dice: &mut Dice<'_>| {
            let fault = |dice: &mut Dice<'_>| (dice.count(0, steps.len() - 1), dice.number(1..=7));
            let (at, step) = (dice.number(0..=30), dice.count(0, outer - 1));
            let stops = [Stop::Cancel(at), Stop::Abort(at), Stop::Kill(at), Stop::Until(step)];
            RunSpec {
                faults: (0..dice.count(0, 2)).map(|_| fault(dice)).collect(),
                from: dice.maybe(20, |dice| dice.count(0, outer - 1)),
                stop: dice.maybe(60, |dice| dice.pick(&stops)),
                pauses: dice.chance(15),
            }
        };
        let runs = (0..dice.count(1, 4)).map(|_| run(dice)).collect();
        Self { lanes: dice.number(1..=3), are_listed: dice.chance(40), steps, runs }
    }
}
