//! Which step is next.

use smallvec::SmallVec;

use super::line::Line;
use crate::graph::{Graph, StepIndex};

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
    waiting: SmallVec<[u32; 8]>,
    ready: Line,
}

impl Schedule {
    pub(super) fn new(graph: &Graph) -> Self {
        let fan = graph.branches().map(|branches| {
            let waiting = SmallVec::from_slice(&branches.need_counts);
            let mut ready = Line::with_room(waiting.len().min(128));
            branches.roots.iter().skip(1).for_each(|&root| ready.push(root));
            Box::new(Fan { waiting, ready })
        });
        Self { next: Some(0), unfinished: graph.len(), fan }
    }

    #[inline]
    pub(super) fn peek(&self) -> Option<StepIndex> {
        self.next
    }

    #[inline]
    pub(super) fn is_chain(&self) -> bool {
        self.fan.is_none()
    }

    /// How many steps are in line.
    #[inline]
    pub(super) fn ready(&self) -> usize {
        usize::from(self.next.is_some()) + self.fan.as_ref().map_or(0, |fan| fan.ready.len())
    }

    #[inline]
    pub(super) fn pop(&mut self) {
        self.next = self.fan.as_mut().and_then(|fan| fan.ready.pop());
    }

    /// Puts a step in line, for its first attempt or a retry.
    #[inline]
    pub(super) fn push(&mut self, step: StepIndex) {
        match (&mut self.fan, self.next) {
            (Some(fan), Some(_)) => fan.ready.push(step),
            _ => self.next = Some(step),
        }
    }

    /// Lets the steps that need a passed or skipped step go ahead.
    #[inline(always)]
    pub(super) fn finish(&mut self, step: StepIndex, graph: &Graph) {
        self.unfinished -= 1;
        let Some((fan, branches)) =
            self.fan.as_mut().and_then(|fan| Some((fan, graph.branches()?)))
        else {
            self.next = (self.unfinished > 0).then_some(step + 1);
            return;
        };
        for &later in branches.needed_by(step) {
            fan.waiting[later as usize] -= 1;
            if fan.waiting[later as usize] == 0 {
                fan.ready.push(later);
            }
        }
        self.next = self.next.or_else(|| fan.ready.pop());
    }

    #[inline]
    pub(super) fn is_done(&self) -> bool {
        self.unfinished == 0
    }
}
