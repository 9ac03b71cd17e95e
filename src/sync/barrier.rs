use std::sync::{Arc, Mutex};

use super::latch::Latch;
use crate::guard::lock;
use crate::report::LaneId;
use crate::text::Count;

/// A meeting point for the lanes of one plan, which are its members. Once open, it stays open.
#[derive(Debug)]
pub(crate) struct Barrier {
    name: Arc<str>,
    members: Arc<[LaneId]>,
    roll: Mutex<Roll>,
    open: Latch,
}

#[derive(Debug)]
struct Roll {
    places: Vec<Place>,
    absent: usize,
    /// No member before this one is absent, so naming one costs no search from the start.
    first_absent: usize,
    /// The member whose arrival or departure opened the barrier.
    last: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    Absent,
    Here,
    Gone,
}

impl Barrier {
    pub(crate) fn new(name: Arc<str>, members: Arc<[LaneId]>) -> Self {
        let absent = members.len();
        let roll = Roll { places: vec![Place::Absent; absent], absent, first_absent: 0, last: 0 };
        Self { name, members, roll: Mutex::new(roll), open: Latch::default() }
    }

    /// Counts the member as present until the arrival is dropped, which lets a lane that is
    /// retried be awaited again.
    pub(crate) fn arrive(&self, member: u32) -> Arrival<'_> {
        self.place(member, Place::Here);
        Arrival { barrier: self, member }
    }

    /// Stops waiting for a member that will not come.
    pub(crate) fn leave(&self, member: u32) {
        self.place(member, Place::Gone);
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.is_open()
    }

    /// What a member that waits here is waiting for.
    pub(crate) fn describe(&self) -> String {
        let mut roll = lock(&self.roll);
        let from = roll.first_absent;
        let next = roll.places[from..].iter().position(|&place| place == Place::Absent);
        roll.first_absent = next.map_or(roll.places.len(), |offset| from + offset);
        let (count, lane) = match self.members.get(roll.first_absent) {
            Some(lane) => (roll.absent, lane),
            None => (1, &self.members[roll.last]),
        };
        let others = match count - 1 {
            0 => String::new(),
            others => format!(" and {}", Count(others, "other lane")),
        };
        format!("waiting at barrier '{}' for {lane}{others}", self.name)
    }

    fn place(&self, member: u32, place: Place) {
        let member = member as usize;
        let mut roll = lock(&self.roll);
        let before = roll.places[member];
        if roll.absent == 0 || before == Place::Gone {
            return;
        }
        roll.places[member] = place;
        roll.absent -= usize::from(before == Place::Absent);
        if place == Place::Absent {
            roll.absent += 1;
            roll.first_absent = roll.first_absent.min(member);
        }
        if roll.absent == 0 {
            roll.last = member;
            drop(roll);
            self.open.open();
        }
    }
}

#[derive(Debug)]
pub(crate) struct Arrival<'a> {
    barrier: &'a Barrier,
    member: u32,
}

impl Arrival<'_> {
    pub(crate) async fn opened(&self) {
        self.barrier.open.opened().await;
    }
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        self.barrier.place(self.member, Place::Absent);
    }
}
