//! How many lanes run which graph of steps.

use std::ops::Range;

use anyhow::{Context, Result, bail};

use super::step::{self, Kind, Step, Twist};

/// The rows of a table of ratios.
pub const STANDARD: [&str; 10] = [
    "ready",
    "yield",
    "sleep",
    "diamond/ready",
    "diamond/yield",
    "fan-out/ready",
    "fan-out/yield",
    "long-chain/ready",
    "long-chain/yield",
    "failing",
];

pub const HELP: &str = "\
A workload is NAME[/KIND] [LANES [SIZE]]. SIZE is a chain's length or a fan's width.
KIND is how each step waits: ready (it does not), yield (once; the default) or sleep (1 ms).
  ready, yield, sleep   10,000 lanes of 8 steps of that kind
  diamond               10,000 lanes of one step, then two, then one
  fan-out               1,000 lanes of one step, then 100, then one
  long-chain            one lane of 10,000 steps
  failing               10,000 lanes that fail at the fifth of 8 steps and take a snapshot
  mixed                 the same, but one lane in ten fails";

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    /// This many steps, one after another.
    Chain(u32),
    /// One step, then this many side by side, then one.
    Fan(u32),
}

impl Shape {
    pub fn steps(self) -> usize {
        match self {
            Self::Chain(length) => length as usize,
            Self::Fan(width) => width as usize + 2,
        }
    }

    /// The steps by index, in layers. Each step needs the whole layer before its own.
    pub fn layers(self) -> impl Iterator<Item = Range<usize>> {
        let mut next = 0;
        std::iter::from_fn(move || {
            let start = next;
            next += match self {
                Self::Fan(width) if start == 1 => width as usize,
                _ => 1,
            };
            (start < self.steps()).then_some(start..next)
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub lanes: usize,
    pub shape: Shape,
    pub kind: Kind,
    pub twist: Twist,
}

impl Workload {
    /// Reads the words that [`HELP`] describes.
    pub fn parse(words: &[&str]) -> Result<Self> {
        let (spec, numbers) = words.split_first().context(HELP)?;
        let (name, kind) = match spec.split_once('/') {
            Some(both) => both,
            None if matches!(*spec, "ready" | "sleep") => (*spec, *spec),
            None => (*spec, "yield"),
        };
        let kind = match kind {
            "ready" => Kind::Ready,
            "yield" => Kind::Yield,
            "sleep" => Kind::Sleep,
            _ => bail!("no kind of step is called '{kind}'\n{HELP}"),
        };
        let (lanes, shape, twist) = match name {
            "ready" | "yield" | "sleep" => (10_000, Shape::Chain(8), Twist::None),
            "diamond" => (10_000, Shape::Fan(2), Twist::None),
            "fan-out" => (1_000, Shape::Fan(100), Twist::None),
            "long-chain" => (1, Shape::Chain(10_000), Twist::None),
            "failing" => (10_000, Shape::Chain(8), Twist::FailOneIn(1)),
            "mixed" => (10_000, Shape::Chain(8), Twist::FailOneIn(10)),
            _ => bail!("no workload is called '{name}'\n{HELP}"),
        };
        let (lanes, shape) = match (numbers, shape) {
            ([], _) => (lanes, shape),
            ([lanes], _) => (count(lanes)?, shape),
            ([lanes, size], Shape::Chain(_)) => (count(lanes)?, Shape::Chain(count(size)?)),
            ([lanes, size], Shape::Fan(_)) => (count(lanes)?, Shape::Fan(count(size)?)),
            _ => bail!("too many numbers after '{spec}'\n{HELP}"),
        };
        Ok(Self { lanes: lanes as usize, shape, kind, twist })
    }

    /// The index of the step that fails, parks or meets other lanes.
    pub fn middle(self) -> usize {
        self.shape.steps() / 2
    }

    pub fn step(self, index: usize) -> Step {
        let twist = if index == self.middle() { self.twist } else { Twist::None };
        Step { kind: self.kind, twist }
    }

    /// Panics unless the run that just ended made every call and failed the lanes that it should.
    pub fn check(self, failed: usize) {
        let failing = match self.twist {
            Twist::FailOneIn(lanes) => self.lanes.div_ceil(lanes.into()),
            Twist::None | Twist::Park => 0,
        };
        // A failing lane runs its steps up to the middle one, and then a snapshot.
        let calls = (self.lanes - failing) * self.shape.steps() + failing * (self.middle() + 2);
        assert_eq!(failed, failing, "lanes that failed in {self:?}");
        assert_eq!(step::take_calls(), calls, "steps and snapshots in {self:?}");
    }
}

pub fn count(word: &str) -> Result<u32> {
    match word.replace([',', '_'], "").parse() {
        Ok(count @ 1..) => Ok(count),
        _ => bail!("'{word}' is not a positive number"),
    }
}
