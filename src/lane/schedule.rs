//! Which step is next.

use std::collections::VecDeque;

use crate::shape::{Graph, StepIndex};

#[derive(Debug, Default)]
pub(super) struct Schedule {
    /// The step that is first in line to start.
    next: Option<StepIndex>,
    unfinished: u32,
    /// Absent for a chain, where at most one step is ready.
    fan: Option<Box<Fan>>,
}

#[derive(Debug)]
struct Fan {
    /// For each step, how many of its needs are unfinished.
    waiting: Vec<u32>,
    ready: VecDeque<StepIndex>,
}

impl Schedule {
    pub(super) fn new(graph: &Graph) -> Self {
        let fan = (!graph.is_chain).then(|| {
            let waiting =
                (0..graph.len()).map(|step| graph.needs(step).len() as u32).collect::<Vec<_>>();
            let mut ready = VecDeque::with_capacity(waiting.len().min(128));
            ready.extend((1..graph.len()).filter(|&step| waiting[step as usize] == 0));
            Box::new(Fan { waiting, ready })
        });
        Self { next: Some(0), unfinished: graph.len(), fan }
    }

    #[inline]
    pub(super) fn peek(&self) -> Option<StepIndex> {
        self.next
    }

    /// How many steps are in line.
    #[inline]
    pub(super) fn ready(&self) -> usize {
        usize::from(self.next.is_some()) + self.fan.as_ref().map_or(0, |fan| fan.ready.len())
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.next = self.fan.as_mut().and_then(|fan| fan.ready.pop_front());
    }

    /// Puts a step in line, for its first attempt or a retry.
    #[inline]
    pub(super) fn push(&mut self, step: StepIndex) {
        match (&mut self.fan, self.next) {
            (Some(fan), Some(_)) => fan.ready.push_back(step),
            _ => self.next = Some(step),
        }
    }

    /// Lets the steps that need a passed or skipped step go ahead.
    #[inline(always)]
    pub(super) fn finish(&mut self, step: StepIndex, graph: &Graph) {
        self.unfinished -= 1;
        let Some(fan) = &mut self.fan else {
            self.next = (self.unfinished > 0).then_some(step + 1);
            return;
        };
        for &later in graph.needed_by(step) {
            fan.waiting[later as usize] -= 1;
            if fan.waiting[later as usize] == 0 {
                fan.ready.push_back(later);
            }
        }
        self.next = self.next.or_else(|| fan.ready.pop_front());
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.unfinished == 0
    }
}
