//! Where lanes tell the run that they have ended, so that it can wake once for many of them.

use std::sync::Mutex;
use std::task::{Context, Poll, Waker};

use crate::guard::lock;

#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Board(Mutex<Pinned>);

#[derive(Debug, Default)]
struct Pinned {
    rows: Vec<u32>,
    /// The run's waker, and how many rows are worth waking it for.
    waiting: Option<(Waker, usize)>,
}

/// Pins a lane's row to the board when dropped, so that not even a panic leaves the run waiting.
pub(super) struct Notice<'a>(pub(super) &'a Board, pub(super) u32);

impl Drop for Notice<'_> {
    fn drop(&mut self) {
        let mut pinned = lock(&self.0.0);
        pinned.rows.push(self.1);
        let count = pinned.rows.len();
        let waiting = pinned.waiting.take_if(|(_, wanted)| count >= *wanted);
        drop(pinned);
        if let Some((waker, _)) = waiting {
            waker.wake();
        }
    }
}

impl Board {
    /// Moves the rows to `into`, which must be empty, once there are `wanted` of them.
    pub(crate) fn poll_collect(
        &self,
        wanted: usize,
        into: &mut Vec<u32>,
        task: &Context<'_>,
    ) -> Poll<()> {
        let mut pinned = lock(&self.0);
        if pinned.rows.len() < wanted {
            pinned.waiting = Some((task.waker().clone(), wanted));
            return Poll::Pending;
        }
        std::mem::swap(&mut pinned.rows, into);
        Poll::Ready(())
    }
}
