use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::shape::StepIndex;

/// The steps that passed with `()`, as bits, so that the commonest output takes no lock. Only the
/// lane writes to it.
// In this order, `first` is among the fields of `LaneShared` that every step touches.
#[repr(C)]
pub(crate) struct UnitOutputs {
    first: AtomicU64,
    rest: Box<[AtomicU64]>,
}

impl UnitOutputs {
    #[inline]
    pub(crate) fn new(steps: usize) -> Self {
        Self {
            first: AtomicU64::new(0),
            rest: (1..steps.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    #[inline(always)]
    fn place(&self, step: StepIndex) -> (&AtomicU64, u64) {
        let word = (step as usize / 64).checked_sub(1).map_or(&self.first, |word| &self.rest[word]);
        (word, 1 << (step % 64))
    }

    pub(crate) fn contains(&self, step: StepIndex) -> bool {
        let (word, bit) = self.place(step);
        word.load(Acquire) & bit != 0
    }

    #[inline(always)]
    pub(crate) fn insert(&self, step: StepIndex) {
        let (word, bit) = self.place(step);
        word.store(word.load(Relaxed) | bit, Release);
    }

    #[inline]
    pub(crate) fn clear(&self) {
        self.rest.iter().chain([&self.first]).for_each(|word| word.store(0, Release));
    }
}
