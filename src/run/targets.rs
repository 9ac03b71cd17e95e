//! Lanes that wait their turn, as no more than their targets.

use std::sync::Arc;

use crate::cx::{Core, Seat};
use crate::error::StepError;
use crate::guard;
use crate::plan::Compiled;

/// Consecutive lanes of one plan.
pub(super) struct Batch {
    pub(super) plan: Arc<Compiled>,
    pub(super) targets: Box<dyn Targets>,
}

/// A queue of targets, without their type.
pub(super) trait Targets: Send {
    fn len(&self) -> usize;

    /// Makes the next target a lane's.
    fn admit(&mut self, seat: Seat) -> Option<Arc<Core>>;

    /// Drops the targets for which `keep` gives false, and gives the panics of those drops.
    fn retain(&mut self, keep: &mut dyn FnMut() -> bool) -> Vec<StepError>;
}

impl<T: Send + Sync + 'static> Targets for std::vec::IntoIter<T> {
    fn len(&self) -> usize {
        ExactSizeIterator::len(self)
    }

    fn admit(&mut self, seat: Seat) -> Option<Arc<Core>> {
        Some(Core::new(seat, self.next()?))
    }

    fn retain(&mut self, keep: &mut dyn FnMut() -> bool) -> Vec<StepError> {
        let (mut kept, mut panics) = (Vec::new(), Vec::new());
        for target in std::mem::take(self) {
            if keep() {
                kept.push(target);
            } else {
                panics.extend(guard::discard(target).err());
            }
        }
        *self = kept.into_iter();
        panics
    }
}
