//! Where lanes hand their reports to the run.

use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use crate::guard::lock;
use crate::report::LaneReport;

/// A lane's row and its report.
pub(crate) type Delivery = (u32, LaneReport);

#[derive(Debug, Default)]
pub(crate) struct Board(Mutex<Pinned>);

#[derive(Debug, Default)]
struct Pinned {
    deliveries: Vec<Delivery>,
    /// The run's waker, and how many deliveries are worth waking it for.
    waiting: Option<(Waker, usize)>,
}

impl Board {
    pub(super) fn deliver(&self, delivery: Delivery) {
        let mut pinned = lock(&self.0);
        pinned.deliveries.push(delivery);
        let count = pinned.deliveries.len();
        let waiting = pinned.waiting.take_if(|(_, wanted)| count >= *wanted);
        drop(pinned);
        if let Some((waker, _)) = waiting {
            waker.wake();
        }
    }

    /// Moves the deliveries to `into`, which must be empty, once there are `wanted` of them.
    pub(crate) fn poll_collect(
        &self,
        wanted: usize,
        into: &mut Vec<Delivery>,
        task: &Context<'_>,
    ) -> Poll<()> {
        let mut pinned = lock(&self.0);
        if pinned.deliveries.len() < wanted {
            pinned.waiting = Some((task.waker().clone(), wanted));
            return Poll::Pending;
        }
        std::mem::swap(&mut pinned.deliveries, into);
        Poll::Ready(())
    }
}
