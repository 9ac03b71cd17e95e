//! Where lanes tell the run that they have ended, so that it can wake once for many of them.

use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use crate::guard::lock;

// Aligned so that lanes which end do not slow the others' reads of what lies beside it.
#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct FinishedRows(Mutex<Uncollected>);

#[derive(Debug, Default)]
struct Uncollected {
    rows: Vec<u32>,
    /// The run's waker, and how many rows are worth waking it for.
    waiting: Option<(Waker, usize)>,
}

/// Lists a row as finished when it is dropped, so that not even a panic leaves the run waiting.
pub(crate) struct FinishGuard<'a>(&'a FinishedRows, u32);

impl Drop for FinishGuard<'_> {
    fn drop(&mut self) {
        let mut list = lock(&self.0.0);
        list.rows.push(self.1);
        let count = list.rows.len();
        let waiting = list.waiting.take_if(|(_, wanted)| count >= *wanted);
        drop(list);
        if let Some((waker, _)) = waiting {
            waker.wake();
        }
    }
}

impl FinishedRows {
    pub(crate) fn guard(&self, row: u32) -> FinishGuard<'_> {
        FinishGuard(self, row)
    }

    /// Moves the rows to `into`, which must be empty, once there are `wanted` of them.
    pub(crate) fn poll_collect(
        &self,
        wanted: usize,
        into: &mut Vec<u32>,
        task: &Context<'_>,
    ) -> Poll<()> {
        let mut list = lock(&self.0);
        if list.rows.len() < wanted {
            list.waiting = Some((task.waker().clone(), wanted));
            return Poll::Pending;
        }
        std::mem::swap(&mut list.rows, into);
        Poll::Ready(())
    }
}
