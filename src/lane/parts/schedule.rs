//! Which step is next.

use std::collections::VecDeque;

use smallvec::SmallVec;

use crate::graph::{Graph, StepIndex};

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// The step that is first in line to start.
    next: Option<StepIndex>,
    unfinished: u32,
    /// Absent for a chain, where at most one step is ready.
    branching: Option<Box<Branching>>,
}

#[derive(Debug)]
struct Branching {
    /// For each step, how many of its needs are unfinished.
    waiting: SmallVec<[u32; 8]>,
    ready: VecDeque<StepIndex>,
}

impl Schedule {
    pub(super) fn new(graph: &Graph) -> Self {
        let branching = graph.branches().map(|branches| {
            let waiting = SmallVec::from_slice(&branches.need_counts);
            let mut ready = VecDeque::with_capacity(waiting.len().min(128));
            ready.extend(branches.roots.iter().skip(1));
            Box::new(Branching { waiting, ready })
        });
        Self { next: Some(0), unfinished: graph.len(), branching }
    }

    #[inline]
    pub(super) fn peek(&self) -> Option<StepIndex> {
        self.next
    }

    /// How many steps are in line.
    #[inline]
    pub(super) fn ready(&self) -> usize {
        usize::from(self.next.is_some())
            + self.branching.as_ref().map_or(0, |branching| branching.ready.len())
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.next = self.branching.as_mut().and_then(|branching| branching.ready.pop_front());
    }

    /// Puts a step in line, for its first attempt or a retry.
    #[inline]
    pub(super) fn push(&mut self, step: StepIndex) {
        match (&mut self.branching, self.next) {
            (Some(branching), Some(_)) => branching.ready.push_back(step),
            _ => self.next = Some(step),
        }
    }

    /// Lets the steps that wait for this one go ahead.
    #[inline(always)]
    pub(super) fn finish(&mut self, step: StepIndex, graph: &Graph) {
        self.unfinished -= 1;
        match self.branching {
            None => self.next = (self.unfinished > 0).then_some(step + 1),
            Some(_) => self.release_dependents(step, graph),
        }
    }

    fn release_dependents(&mut self, step: StepIndex, graph: &Graph) {
        let Some((branching, branches)) = self.branching.as_mut().zip(graph.branches()) else {
            return;
        };
        for &later in branches.needed_by(step) {
            branching.waiting[later as usize] -= 1;
            if branching.waiting[later as usize] == 0 {
                branching.ready.push_back(later);
            }
        }
        self.next = self.next.or_else(|| branching.ready.pop_front());
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.unfinished == 0
    }
}
