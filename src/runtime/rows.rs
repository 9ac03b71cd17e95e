//! The rows of a run. A row is a lane, a setup or a monitor of the run, as the journal numbers it and as
//! the run wakes it.
//!
//! Rows can be added at any time. They come in blocks, which are freed as their rows end, so lanes
//! that wait their turn and lanes that have ended cost nothing here.

use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll, Wake, Waker};

use super::clock::Clock;
use super::shared_timer::SharedTimer;
use crate::guard::lock;
use crate::report::{Nanos, RowKind};

const BLOCK: usize = 256;

#[derive(Default)]
pub(crate) struct Rows {
    blocks: Mutex<Vec<Weak<RowBlock>>>,
}

// Its lanes read it at every poll, so it shares no cache line with the count of its `Arc`.
#[repr(align(128))]
struct RowBlock {
    /// One for each row, so that lanes never contend to register.
    wakers: Box<[Mutex<Option<Waker>>]>,
    timer: SharedTimer,
}

/// It is weak because the block owns the timer that holds it.
struct BlockWaker(Weak<RowBlock>);

impl Wake for BlockWaker {
    fn wake(self: Arc<Self>) {
        self.0.upgrade().inspect(|block| block.wake_all());
    }
}

impl Rows {
    /// Makes the next of `new` a row of this run.
    pub(crate) fn add(&self, new: &mut NewRows) -> Option<Row> {
        let left = new.numbers.len();
        let number = new.numbers.next()?;
        if new.free_slots.is_empty() {
            let wakers: Box<[_]> = (0..left.min(BLOCK)).map(|_| Mutex::default()).collect();
            new.free_slots = 0..wakers.len() as u16;
            let block =
                new.block.insert(Arc::new(RowBlock { wakers, timer: SharedTimer::default() }));
            lock(&self.blocks).push(Arc::downgrade(block));
        }
        let slot = new.free_slots.next()?;
        Some(Row { number, slot, kind: new.kind, block: new.block.clone()? })
    }

    pub(super) fn wake_all(&self) {
        let mut blocks = lock(&self.blocks);
        blocks.retain(|block| block.strong_count() > 0);
        let live: Vec<_> = blocks.iter().filter_map(Weak::upgrade).collect();
        drop(blocks);
        live.iter().for_each(|block| block.wake_all());
    }
}

/// Consecutive rows of one kind that have yet to be [added](Rows::add).
pub(crate) struct NewRows {
    kind: RowKind,
    numbers: Range<u32>,
    block: Option<Arc<RowBlock>>,
    free_slots: Range<u16>,
}

impl NewRows {
    pub(crate) fn new(kind: RowKind, numbers: Range<u32>) -> Self {
        Self { kind, numbers, block: None, free_slots: 0..0 }
    }

    /// Passes over the next, which never becomes a row.
    #[cfg(feature = "temporal")]
    pub(crate) fn skip(&mut self) {
        self.numbers.next();
    }
}

#[derive(Clone)]
pub(crate) struct Row {
    number: u32,
    slot: u16,
    kind: RowKind,
    block: Arc<RowBlock>,
}

impl Row {
    pub(crate) fn number(&self) -> u32 {
        self.number
    }

    /// What it is within its own run, which may be one of child lanes.
    pub(crate) fn kind(&self) -> RowKind {
        self.kind
    }

    pub(crate) fn is_monitor(&self) -> bool {
        self.kind == RowKind::Monitor
    }

    /// Sets or clears the waker. After setting it, the lane must look at its signals again.
    pub(crate) fn set_waker(&self, waker: Option<Waker>) {
        *lock(&self.block.wakers[usize::from(self.slot)]) = waker;
    }

    /// When the timer that it shares with its neighbours will wake it, if that is by `deadline`.
    pub(crate) fn share_timer(&self, clock: Clock, deadline: Nanos) -> Option<Nanos> {
        let waker = || Arc::new(BlockWaker(Arc::downgrade(&self.block))).into();
        self.block.timer.cover(clock, deadline, waker)
    }

    pub(crate) fn has_shared_timer_fired(&self) -> bool {
        self.block.timer.has_fired()
    }

    pub(crate) fn wake(&self) {
        wake(&self.block.wakers[usize::from(self.slot)]);
    }
}

impl RowBlock {
    fn wake_all(&self) {
        self.wakers.iter().for_each(wake);
    }
}

fn wake(slot: &Mutex<Option<Waker>>) {
    if let Some(waker) = &*lock(slot) {
        waker.wake_by_ref();
    }
}

// Every lane writes this, so it shares no cache line with what every step reads.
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

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use std::task::Wake;

    use super::*;

    #[derive(Default)]
    struct WakeCount(AtomicUsize);

    impl Wake for WakeCount {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    #[test]
    fn rows_added_later_are_woken_with_the_rest_until_they_end() {
        let (rows, wakes) = (Rows::default(), Arc::<WakeCount>::default());
        let add = |kind, numbers| {
            let mut new = NewRows::new(kind, numbers);
            let added: Vec<_> = std::iter::from_fn(|| rows.add(&mut new)).collect();
            added.iter().for_each(|row| row.set_waker(Some(wakes.clone().into())));
            added
        };
        let woken = || {
            rows.wake_all();
            wakes.0.swap(0, Ordering::Relaxed)
        };
        let monitors = add(RowKind::Monitor, 0..2);
        assert_eq!(woken(), 2);
        let lanes = add(RowKind::Lane, 2..602);
        assert_eq!((lanes[599].number(), lanes[599].is_monitor()), (601, false));
        assert_eq!(woken(), 602);
        drop(lanes);
        assert_eq!(woken(), monitors.len());
    }
}
