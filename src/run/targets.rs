//! Lanes that wait their turn, as no more than their targets.

use std::sync::Arc;

use tokio::task::JoinHandle;
use tracing::Dispatch;
use tracing::instrument::WithSubscriber;

use crate::error::StepError;
use crate::guard;
use crate::lane::LaneStart;
use crate::plan::Compiled;
use crate::report::LaneReport;

/// Consecutive lanes of one plan.
pub(super) struct Batch {
    pub(super) plan: Arc<Compiled>,
    pub(super) targets: Box<dyn Targets>,
}

/// A queue of targets, without their type.
pub(super) trait Targets: Send {
    fn len(&self) -> usize;

    /// Starts a lane on the next target, under `subscriber` if there is one.
    fn spawn(&mut self, start: LaneStart, subscriber: Option<&Dispatch>) -> JoinHandle<LaneReport>;

    /// Drops the next target. The error is the panic of that drop.
    #[cfg(feature = "temporal")]
    fn drop_next(&mut self) -> Result<(), StepError>;

    /// Drops the targets for which `keep` gives false, and gives the panics of those drops.
    fn retain(&mut self, keep: &mut dyn FnMut() -> bool) -> Vec<StepError>;
}

impl<T: Send + Sync + 'static> Targets for std::vec::IntoIter<T> {
    fn len(&self) -> usize {
        ExactSizeIterator::len(self)
    }

    fn spawn(&mut self, start: LaneStart, subscriber: Option<&Dispatch>) -> JoinHandle<LaneReport> {
        let task = start.into_task(self.next().expect("every lane has a target"));
        match subscriber {
            Some(subscriber) => tokio::spawn(task.with_subscriber(subscriber.clone())),
            None => tokio::spawn(task),
        }
    }

    #[cfg(feature = "temporal")]
    fn drop_next(&mut self) -> Result<(), StepError> {
        guard::discard(self.next())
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
