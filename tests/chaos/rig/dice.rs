//! Drawing choices from bytes. Zeros, and too few bytes, give the plainest.

use std::ops::RangeInclusive;

use arbitrary::Unstructured;

use super::scenario::Ticks;

pub struct Dice<'a> {
    bytes: Unstructured<'a>,
    /// The percentage of scripts with a fault.
    pub faults: u64,
    /// The percentage of options that are set.
    pub options: u64,
    /// The percentage of steps that say what they need.
    pub graph: u64,
    /// Whether steps may keep a key. Lanes could then deadlock over a second key, a slot or a
    /// barrier, so the scenario has none of those.
    pub keeps_keys: bool,
}

impl<'a> Dice<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let bytes = Unstructured::new(bytes);
        let mut dice = Self { bytes, faults: 0, options: 0, graph: 0, keeps_keys: false };
        // Each scenario has rates of its own, so that some are calm and pass, and some are storms.
        dice.faults = dice.pick(&[30, 10, 20, 60]);
        dice.options = dice.pick(&[20, 8, 35]);
        dice
    }

    pub fn number(&mut self, range: RangeInclusive<u64>) -> u64 {
        let least = *range.start();
        self.bytes.int_in_range(range).unwrap_or(least)
    }

    pub fn count(&mut self, least: usize, most: usize) -> usize {
        self.number(least as u64..=most as u64) as usize
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.count(0, choices.len() - 1)]
    }

    pub fn chance(&mut self, percent: u64) -> bool {
        (255 - self.number(0..=255)) * 100 < percent * 256
    }

    pub fn maybe<T>(&mut self, percent: u64, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.chance(percent).then(|| make(self))
    }

    pub fn ticks(&mut self, percent: u64, most: Ticks) -> Option<Ticks> {
        self.maybe(percent, |dice| dice.number(0..=most))
    }
}
