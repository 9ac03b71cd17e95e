//! All that a lane has under way, with whose turn it is and whose deadline is next.
//!
//! The first flight is stored inline and polled with the task's own waker, so a chain allocates
//! nothing here. The rest are the crowd. They too get the task's waker for their first poll, and
//! one of their own only if the task's next wake finds them still pending.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::wakers::{FlightWaker, Woken};
use crate::cx::{Output, Scope, Work};
use crate::error::StepResult;
use crate::guard;
use crate::report::Nanos;

/// A flight's slot. It is reused once the flight is removed.
pub(super) type Key = u32;

const SOLO: Key = 0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    Attempt,
    /// An attempt that waits for its keys and slot.
    Queue,
    /// The delay before a step's retry.
    Backoff,
    /// The delay before the lane's retry.
    Rest,
    /// Waiting for the journal before the next step.
    CatchUp,
    Hook,
    /// Waiting for the journal to hold a snapshot.
    Flush,
    Cleanup,
    Monitor,
    Task,
}

impl Job {
    /// Whether it ends when the lane's steps are stopped.
    pub(super) fn is_of_steps(self) -> bool {
        matches!(self, Self::Attempt | Self::Queue | Self::Backoff | Self::Rest | Self::CatchUp)
    }

    pub(super) fn is_background(self) -> bool {
        matches!(self, Self::Monitor | Self::Task)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// Its result counts.
    Live,
    /// Its failure is recorded. It is still polled, until the snapshot is done.
    Condemned,
    /// It has been told to stop, and its result changes nothing.
    Dismissed,
}

pub(super) struct Flight {
    /// `None` for a pure delay, and once the work has ended.
    pub(super) work: Option<Work>,
    pub(super) scope: Scope,
    pub(super) job: Job,
    pub(super) stage: Stage,
    pub(super) started: Nanos,
    /// Change it through [`Flights::set_deadline`].
    pub(super) deadline: Nanos,
    /// Its activity in the report, or for a cleanup its entry there.
    pub(super) entry: Option<u32>,
}

impl Flight {
    #[inline(always)]
    pub(super) fn new(job: Job, scope: Scope, started: Nanos) -> Self {
        Self {
            work: None,
            scope,
            job,
            stage: Stage::Live,
            started,
            deadline: Nanos::NEVER,
            entry: None,
        }
    }
}

#[derive(Default)]
pub(super) struct Flights {
    solo: Option<Flight>,
    solo_due: bool,
    /// Whether the task has been woken since the woken flights were last made due.
    woken: bool,
    crowd: Option<Box<Crowd>>,
}

#[derive(Default)]
struct Crowd {
    /// The flight with key `k` is at `k - 1`.
    slots: Vec<Slot>,
    free: Vec<Key>,
    due: VecDeque<Key>,
    /// The flights that hold the task's waker.
    sharing: Vec<Key>,
    woken: Option<Arc<Woken>>,
    /// An entry is stale unless it still matches its flight's deadline.
    deadlines: BinaryHeap<Reverse<(Nanos, Key)>>,
}

#[derive(Default)]
struct Slot {
    flight: Option<Flight>,
    polled: bool,
    waker: Option<Box<FlightWaker>>,
}

impl Flights {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        let crowd = self.crowd.as_ref().map_or(0, |crowd| crowd.slots.len() - crowd.free.len());
        usize::from(self.solo.is_some()) + crowd
    }

    /// Makes room for this many flights side by side, as the crowd is first needed.
    #[inline(always)]
    pub(super) fn expect(&mut self, flights: usize) {
        if self.solo.is_some() && self.crowd.is_none() {
            self.crowd = Some(Crowd::with_room(flights));
        }
    }

    /// Adds a flight, whose first poll is the caller's to make.
    #[inline(always)]
    pub(super) fn insert(&mut self, flight: Flight) -> Key {
        if self.solo.is_some() {
            return self.crowd.get_or_insert_default().insert(flight);
        }
        self.solo = Some(flight);
        SOLO
    }

    #[inline(always)]
    pub(super) fn get(&mut self, key: Key) -> Option<&mut Flight> {
        match key {
            SOLO => self.solo.as_mut(),
            _ => self.crowd.as_mut()?.slots[key as usize - 1].flight.as_mut(),
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: Key) -> Option<Flight> {
        match key {
            SOLO => self.solo.take(),
            _ => self.crowd.as_mut()?.remove(key),
        }
    }

    /// Removes a flight whose work has ended, without the cost of moving it.
    #[inline(always)]
    pub(super) fn clear(&mut self, key: Key) {
        match key {
            SOLO => self.solo = None,
            _ => drop(self.remove(key)),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Key, &Flight)> {
        let crowd = self.crowd.iter().flat_map(|crowd| &crowd.slots).map(|slot| &slot.flight);
        (0..)
            .zip(std::iter::once(&self.solo).chain(crowd))
            .filter_map(|(key, slot)| Some((key, slot.as_ref()?)))
    }

    /// The flights that `pick` accepts, oldest first.
    pub(super) fn keys(&self, pick: impl Fn(&Flight) -> bool) -> Vec<Key> {
        let mut found: Vec<_> = self
            .iter()
            .filter(|(_, flight)| pick(flight))
            .map(|(key, flight)| (flight.scope.id, key))
            .collect();
        found.sort_unstable();
        found.into_iter().map(|(_, key)| key).collect()
    }

    /// Polls a flight's work, and drops it if it ends.
    ///
    /// The second result is that of the drop.
    #[inline(always)]
    pub(super) fn poll(
        &mut self,
        key: Key,
        task: &mut Context<'_>,
    ) -> Poll<(StepResult<Output>, StepResult)> {
        let (slot, waker) = match (key, &mut self.crowd) {
            (SOLO, _) | (_, None) => (&mut self.solo, task.waker()),
            (_, Some(crowd)) => crowd.with_waker(key, task.waker()),
        };
        let Some(Flight { work: held @ Some(_), .. }) = slot else { return Poll::Pending };
        let polled = guard::catch(|| {
            held.as_mut().map(|work| Pin::new(work).poll(&mut Context::from_waker(waker)))
        });
        let result = match polled {
            Ok(Some(Poll::Ready(result))) => result,
            Ok(_) => return Poll::Pending,
            Err(panic) => Err(panic),
        };
        Poll::Ready((result, guard::discard(held.take())))
    }

    /// Notes that the task was woken. What woke it becomes due once the flights that are already
    /// due have had their turn, so that one which spends the budget cannot starve the others.
    #[inline(always)]
    pub(super) fn task_woken(&mut self) {
        self.woken = true;
        if !self.solo_due && self.crowd.as_ref().is_none_or(|crowd| crowd.due.is_empty()) {
            self.next_sweep();
        }
    }

    /// Makes the woken flights due, and says whether there may be any.
    #[inline(always)]
    pub(super) fn next_sweep(&mut self) -> bool {
        if !std::mem::take(&mut self.woken) {
            return false;
        }
        self.solo_due = self.solo.is_some();
        if let Some(crowd) = &mut self.crowd {
            crowd.next_sweep();
        }
        true
    }

    pub(super) fn make_due(&mut self, key: Key) {
        match (key, &mut self.crowd) {
            (SOLO, _) | (_, None) => self.solo_due = true,
            (_, Some(crowd)) => crowd.due.push_back(key),
        }
    }

    /// Undoes [`pop_due`](Self::pop_due).
    pub(super) fn put_back(&mut self, key: Key) {
        match (key, &mut self.crowd) {
            (SOLO, _) | (_, None) => self.solo_due = true,
            (_, Some(crowd)) => crowd.due.push_front(key),
        }
    }

    #[inline(always)]
    pub(super) fn pop_due(&mut self) -> Option<Key> {
        if std::mem::take(&mut self.solo_due) {
            Some(SOLO)
        } else {
            self.crowd.as_mut()?.due.pop_front()
        }
    }

    pub(super) fn set_deadline(&mut self, key: Key, deadline: Nanos) {
        let Some(flight) = self.get(key) else { return };
        flight.deadline = deadline;
        if let (1.., Some(crowd)) = (key, &mut self.crowd) {
            crowd.watch(key, deadline);
        }
    }

    /// No flight's deadline is earlier than this.
    #[inline(always)]
    pub(super) fn next_deadline(&self) -> Nanos {
        let solo = self.solo.as_ref().map_or(Nanos::NEVER, |flight| flight.deadline);
        let crowd = self.crowd.as_ref().and_then(|crowd| crowd.deadlines.peek());
        crowd.map_or(solo, |Reverse((deadline, _))| solo.min(*deadline))
    }

    /// The flight with the earliest deadline, if that is no later than `by`. It is left with none.
    pub(super) fn pop_expired(&mut self, by: Nanos) -> Option<Key> {
        loop {
            let deadline =
                Some(self.next_deadline()).filter(|&next| next <= by && next != Nanos::NEVER)?;
            let key = match &self.solo {
                Some(solo) if solo.deadline == deadline => SOLO,
                _ => self.crowd.as_mut()?.deadlines.pop()?.0.1,
            };
            if let Some(flight) = self.get(key).filter(|flight| flight.deadline == deadline) {
                flight.deadline = Nanos::NEVER;
                return Some(key);
            }
        }
    }
}

impl Crowd {
    #[inline(never)]
    fn with_room(flights: usize) -> Box<Self> {
        Box::new(Self {
            slots: Vec::with_capacity(flights),
            free: Vec::with_capacity(flights),
            due: VecDeque::with_capacity(flights),
            sharing: Vec::with_capacity(flights),
            woken: None,
            deadlines: BinaryHeap::with_capacity(flights),
        })
    }

    /// A slot, and the waker for the poll that it is about to get.
    #[inline]
    fn with_waker<'a>(
        &'a mut self,
        key: Key,
        task: &'a Waker,
    ) -> (&'a mut Option<Flight>, &'a Waker) {
        let Slot { flight, polled, waker } = &mut self.slots[key as usize - 1];
        if !std::mem::replace(polled, true) {
            self.sharing.push(key);
            return (flight, task);
        }
        let woken = &mut self.woken;
        let new = || {
            Box::new(FlightWaker::new(key, woken.get_or_insert_with(|| Woken::new(task)).clone()))
        };
        (flight, waker.get_or_insert_with(new).rearm())
    }

    #[inline]
    fn insert(&mut self, flight: Flight) -> Key {
        let key = self.free.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() as Key
        });
        self.watch(key, flight.deadline);
        let slot = &mut self.slots[key as usize - 1];
        (slot.flight, slot.polled) = (Some(flight), false);
        key
    }

    #[inline]
    fn remove(&mut self, key: Key) -> Option<Flight> {
        let flight = self.slots[key as usize - 1].flight.take()?;
        self.free.push(key);
        if self.free.len() == self.slots.len() {
            self.deadlines.clear();
        }
        Some(flight)
    }

    fn next_sweep(&mut self) {
        if let Some(woken) = &self.woken {
            woken.drain_into(&mut self.due);
        }
        self.due.extend(self.sharing.drain(..));
    }

    fn watch(&mut self, key: Key, deadline: Nanos) {
        if deadline != Nanos::NEVER {
            self.deadlines.push(Reverse((deadline, key)));
        }
    }
}
