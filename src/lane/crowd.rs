//! The flights of a lane beyond its first.
//!
//! Most wait once and end long before their deadline, so neither a waker nor an order of deadlines
//! is made until it is needed.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::flights::{Flight, Key, Keys};
use super::line::Line;
use super::wakers::{FlightWaker, Woken};
use crate::report::Nanos;

/// How many of a flight's polls are with the task's waker, whose every wake makes it due.
const SHARED_POLLS: u8 = 2;

pub(super) struct Crowd {
    /// The flight with key `k` is at `k - 1`.
    slots: SmallVec<[Slot; 1]>,
    free: Keys,
    pub(super) due: Line,
    /// The flights that hold the task's waker.
    sharing: Keys,
    woken: Option<Arc<Woken>>,
    deadlines: Deadlines,
}

#[derive(Default)]
struct Slot {
    flight: Option<Flight>,
    shared_polls: u8,
    /// Whether its key is in `sharing`.
    is_sharing: bool,
    waker: Option<Box<FlightWaker>>,
}

enum Deadlines {
    /// None is earlier than this.
    Unsorted(Nanos),
    /// An entry is stale unless it still matches its flight's deadline.
    Sorted(BinaryHeap<Reverse<(Nanos, Key)>>),
}

impl Crowd {
    #[inline(never)]
    pub(super) fn with_room(flights: usize) -> Box<Self> {
        Box::new(Self {
            slots: SmallVec::with_capacity(flights),
            free: Keys::with_capacity(flights),
            due: Line::with_room(flights),
            sharing: Keys::with_capacity(flights),
            woken: None,
            deadlines: Deadlines::Unsorted(Nanos::NEVER),
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    #[inline]
    pub(super) fn peek(&self, key: Key) -> Option<&Flight> {
        self.slots[key as usize - 1].flight.as_ref()
    }

    #[inline]
    pub(super) fn get(&mut self, key: Key) -> Option<&mut Flight> {
        self.slots[key as usize - 1].flight.as_mut()
    }

    /// Every slot, in the order of its key.
    pub(super) fn iter(&self) -> impl Iterator<Item = &Option<Flight>> {
        self.slots.iter().map(|slot| &slot.flight)
    }

    #[inline]
    pub(super) fn insert(&mut self, flight: Flight) -> Key {
        let key = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as Key
        });
        self.watch(key, flight.deadline);
        let slot = &mut self.slots[key as usize - 1];
        (slot.flight, slot.shared_polls) = (Some(flight), 0);
        key
    }

    #[inline]
    pub(super) fn remove(&mut self, key: Key) -> Option<Flight> {
        let flight = self.slots[key as usize - 1].flight.take()?;
        self.free.push(key);
        if self.len() == 0 {
            match &mut self.deadlines {
                Deadlines::Unsorted(earliest) => *earliest = Nanos::NEVER,
                Deadlines::Sorted(heap) => heap.clear(),
            }
        }
        Some(flight)
    }

    /// A slot, and the waker for the poll that it is about to get.
    #[inline]
    pub(super) fn with_waker<'a>(
        &'a mut self,
        key: Key,
        task: &'a Waker,
    ) -> (&'a mut Option<Flight>, &'a Waker) {
        let Slot { flight, shared_polls, is_sharing, waker } = &mut self.slots[key as usize - 1];
        if *shared_polls < SHARED_POLLS {
            *shared_polls += 1;
            if !std::mem::replace(is_sharing, true) {
                self.sharing.push(key);
            }
            return (flight, task);
        }
        let woken = &mut self.woken;
        let new = || {
            Box::new(FlightWaker::new(key, woken.get_or_insert_with(|| Woken::new(task)).clone()))
        };
        (flight, waker.get_or_insert_with(new).rearm())
    }

    /// Makes due the flights that may have been woken.
    pub(super) fn next_sweep(&mut self) {
        if let Some(woken) = &self.woken {
            woken.drain_into(&mut self.due);
        }
        for &key in &self.sharing {
            let slot = &mut self.slots[key as usize - 1];
            slot.is_sharing = false;
            if slot.flight.is_some() {
                self.due.push(key);
            }
        }
        self.sharing.clear();
    }

    #[inline]
    pub(super) fn watch(&mut self, key: Key, deadline: Nanos) {
        match &mut self.deadlines {
            Deadlines::Unsorted(earliest) => *earliest = deadline.min(*earliest),
            Deadlines::Sorted(_) if deadline == Nanos::NEVER => {}
            Deadlines::Sorted(heap) => heap.push(Reverse((deadline, key))),
        }
    }

    /// No flight's deadline is earlier than this.
    #[inline]
    pub(super) fn next_deadline(&self) -> Nanos {
        match &self.deadlines {
            Deadlines::Unsorted(earliest) => *earliest,
            Deadlines::Sorted(heap) => heap.peek().map_or(Nanos::NEVER, |Reverse((at, _))| *at),
        }
    }

    /// The key that [`next_deadline`](Self::next_deadline) was for. `None` if the deadlines had
    /// first to be sorted, which may have changed that.
    pub(super) fn pop_deadline(&mut self) -> Option<Key> {
        if let Deadlines::Sorted(heap) = &mut self.deadlines {
            return heap.pop().map(|Reverse((_, key))| key);
        }
        let flights = self.iter().zip(1..).filter_map(|(slot, key)| Some((slot.as_ref()?, key)));
        let limited = flights.filter(|(flight, _)| flight.deadline != Nanos::NEVER);
        self.deadlines = Deadlines::Sorted(
            limited.map(|(flight, key)| Reverse((flight.deadline, key))).collect(),
        );
        None
    }
}
