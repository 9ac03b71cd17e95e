//! Which lanes have been handed out, and to whom. They go in order, wave by wave, and each once.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::distributed::message::{LaneEnd, Layout};

/// What has become of a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::distributed) enum LaneFate {
    /// No process was given it.
    Unstarted,
    /// The member at that position was given it, and has ended it or is still running.
    Given(usize),
    /// That member was lost while it had the lane.
    Lost(usize),
}

#[derive(Debug, Default)]
pub(super) struct LaneQueue {
    waves: Vec<u32>,
    concurrency: usize,
    /// How many waves have started, and where the latest ends.
    wave: (usize, u32),
    /// One for each lane that has been handed out.
    fates: Vec<LaneFate>,
    running: BTreeMap<u32, usize>,
    /// For each member, how many lanes it is running.
    loads: BTreeMap<usize, usize>,
    /// For each member, how many lanes it has been given.
    given: BTreeMap<usize, usize>,
    /// These go on counting toward the concurrency, since they may still be running.
    lost: usize,
    has_all_passed: bool,
    has_checked_something: bool,
}

impl LaneQueue {
    pub(super) fn new(layout: &Layout) -> Self {
        Self {
            waves: layout.waves.clone(),
            concurrency: layout.concurrency.unwrap_or(usize::MAX),
            has_all_passed: true,
            ..Self::default()
        }
    }

    pub(super) fn fate(&self, lane: u32) -> LaneFate {
        self.fates.get(lane as usize).copied().unwrap_or(LaneFate::Unstarted)
    }

    pub(super) fn fates(&self) -> &[LaneFate] {
        &self.fates
    }

    pub(super) fn running(&self) -> impl ExactSizeIterator<Item = u32> {
        self.running.keys().copied()
    }

    pub(super) fn load(&self, member: usize) -> usize {
        self.loads.get(&member).copied().unwrap_or(0)
    }

    pub(super) fn given_to(&self, member: usize) -> usize {
        self.given.get(&member).copied().unwrap_or(0)
    }

    /// Those of the present wave.
    pub(super) fn unstarted(&self) -> Range<u32> {
        self.fates.len() as u32..self.wave.1
    }

    /// Whether the present wave has ended, and another follows.
    pub(super) fn is_between_waves(&self) -> bool {
        self.running.is_empty() && self.unstarted().is_empty() && self.wave.0 < self.waves.len()
    }

    /// Whether there is a lane that could yet be handed out.
    pub(super) fn has_more(&self) -> bool {
        (!self.unstarted().is_empty() || self.wave.0 < self.waves.len())
            && self.lost < self.concurrency
    }

    pub(super) fn has_all_passed(&self) -> bool {
        self.has_all_passed
    }

    pub(super) fn has_checked_something(&self) -> bool {
        self.has_checked_something
    }

    pub(super) fn start_wave(&mut self) {
        self.wave = (self.wave.0 + 1, self.wave.1 + self.waves[self.wave.0]);
    }

    /// The present wave from 1, how many there are, and its size.
    pub(super) fn wave(&self) -> Option<(usize, usize, usize)> {
        let lanes = self.waves[..self.wave.0].last()?;
        Some((self.wave.0, self.waves.len(), *lanes as usize))
    }

    /// Gives `member` the next lane, if one may start.
    pub(super) fn hand_out(&mut self, member: usize) -> Option<u32> {
        let has_room = self.running.len() + self.lost < self.concurrency;
        let lane = self.unstarted().next().filter(|_| has_room)?;
        self.fates.push(LaneFate::Given(member));
        self.running.insert(lane, member);
        *self.loads.entry(member).or_default() += 1;
        *self.given.entry(member).or_default() += 1;
        Some(lane)
    }

    pub(super) fn end(&mut self, lane: u32, end: LaneEnd) {
        let Some(member) = self.running.remove(&lane) else { return };
        self.loads.entry(member).and_modify(|load| *load -= 1);
        self.has_all_passed &= end != LaneEnd::NotPassed;
        self.has_checked_something |= end != LaneEnd::Skipped;
    }

    pub(super) fn running_in(&self, member: usize) -> Vec<u32> {
        self.running.iter().filter(|(_, by)| **by == member).map(|(lane, _)| *lane).collect()
    }

    /// Ends the lanes of a lost member, and gives them.
    pub(super) fn lose(&mut self, member: usize) -> Vec<u32> {
        let lanes = self.running_in(member);
        for &lane in &lanes {
            self.end(lane, LaneEnd::NotPassed);
            self.fates[lane as usize] = LaneFate::Lost(member);
        }
        self.lost += lanes.len();
        lanes
    }
}
