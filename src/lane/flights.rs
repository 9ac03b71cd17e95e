//! All that a lane has under way, with whose turn it is and whose deadline is next.
//!
//! The first flight is stored inline and polled with the task's own waker, so a chain allocates
//! nothing here. The rest are the [crowd](super::crowd).

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use smallvec::SmallVec;

use super::crowd::Crowd;
use crate::cx::{Output, Scope, Work};
use crate::error::StepResult;
use crate::guard;
use crate::report::Nanos;

/// A flight's slot. It is reused once the flight is removed.
pub(super) type Key = u32;

pub(super) type Keys = SmallVec<[Key; 4]>;

pub(super) const SOLO: Key = 0;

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

/// The result of a flight's work, and that work, which has yet to be dropped.
type Landing = (StepResult<Output>, Option<Work>);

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

    #[inline(always)]
    pub(super) fn poll(&mut self, waker: &Waker) -> Poll<Landing> {
        let Some(work) = &mut self.work else { return Poll::Pending };
        let result = match guard::catch(|| Pin::new(work).poll(&mut Context::from_waker(waker))) {
            Ok(polled) => ready!(polled),
            Err(panic) => Err(panic),
        };
        Poll::Ready((result, self.work.take()))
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

impl Flights {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        let crowd = self.crowd.as_ref().map_or(0, |crowd| crowd.len());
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
            return self.crowd.get_or_insert_with(|| Crowd::with_room(1)).insert(flight);
        }
        self.solo = Some(flight);
        SOLO
    }

    #[inline(always)]
    pub(super) fn peek(&self, key: Key) -> Option<&Flight> {
        match key {
            SOLO => self.solo.as_ref(),
            _ => self.crowd.as_ref()?.peek(key),
        }
    }

    #[inline(always)]
    pub(super) fn get(&mut self, key: Key) -> Option<&mut Flight> {
        match key {
            SOLO => self.solo.as_mut(),
            _ => self.crowd.as_mut()?.get(key),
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
        let crowd = self.crowd.iter().flat_map(|crowd| crowd.iter());
        (0..)
            .zip(std::iter::once(&self.solo).chain(crowd))
            .filter_map(|(key, slot)| Some((key, slot.as_ref()?)))
    }

    /// The flights that `pick` accepts, oldest first.
    pub(super) fn keys(&self, pick: impl Fn(&Flight) -> bool) -> Keys {
        let picked = self.iter().filter(|(_, flight)| pick(flight));
        let mut found: SmallVec<[_; 4]> =
            picked.map(|(key, flight)| (flight.scope.id, key)).collect();
        found.sort_unstable();
        found.into_iter().map(|(_, key)| key).collect()
    }

    #[inline(always)]
    pub(super) fn poll(&mut self, key: Key, task: &mut Context<'_>) -> Poll<Landing> {
        let (slot, waker) = match (key, &mut self.crowd) {
            (SOLO, _) | (_, None) => (&mut self.solo, task.waker()),
            (_, Some(crowd)) => crowd.with_waker(key, task.waker()),
        };
        let Some(flight) = slot else { return Poll::Pending };
        flight.poll(waker)
    }

    #[inline(always)]
    pub(super) fn has_crowd(&self) -> bool {
        self.crowd.is_some()
    }

    #[inline(always)]
    pub(super) fn solo(&mut self) -> &mut Option<Flight> {
        &mut self.solo
    }

    /// The first flight if it has that job, for a caller that will poll it.
    #[inline(always)]
    pub(super) fn take_turn_of(&mut self, job: Job) -> Option<&mut Flight> {
        let flight = self.solo.as_mut().filter(|flight| flight.job == job)?;
        self.solo_due = false;
        Some(flight)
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
            (_, Some(crowd)) => crowd.due.push(key),
        }
    }

    /// Undoes [`pop_due`](Self::pop_due).
    pub(super) fn put_back(&mut self, key: Key) {
        match (key, &mut self.crowd) {
            (SOLO, _) | (_, None) => self.solo_due = true,
            (_, Some(crowd)) => crowd.due.unpop(),
        }
    }

    #[inline(always)]
    pub(super) fn pop_due(&mut self) -> Option<Key> {
        if std::mem::take(&mut self.solo_due) { Some(SOLO) } else { self.crowd.as_mut()?.due.pop() }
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
        self.crowd.as_ref().map_or(solo, |crowd| solo.min(crowd.next_deadline()))
    }

    /// The flight with the earliest deadline, if that is no later than `by`. It is left with none.
    pub(super) fn pop_expired(&mut self, by: Nanos) -> Option<Key> {
        loop {
            let deadline =
                Some(self.next_deadline()).filter(|&next| next <= by && next != Nanos::NEVER)?;
            let key = match &self.solo {
                Some(solo) if solo.deadline == deadline => SOLO,
                _ => match self.crowd.as_mut()?.pop_deadline() {
                    Some(key) => key,
                    None => continue,
                },
            };
            if let Some(flight) = self.get(key).filter(|flight| flight.deadline == deadline) {
                flight.deadline = Nanos::NEVER;
                return Some(key);
            }
        }
    }
}
