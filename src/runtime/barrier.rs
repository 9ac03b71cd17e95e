use std::sync::{Arc, Mutex};

use super::latch::Latch;
use crate::guard::lock;
use crate::report::LaneId;
use crate::text::Count;

/// A meeting point for the lanes of one plan, which are its members. Once open, it stays open.
#[derive(Debug)]
pub(crate) struct Barrier {
    name: Arc<str>,
    lanes: Arc<[LaneId]>,
    members: Mutex<Members>,
    open: Latch,
}

#[derive(Debug)]
struct Members {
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
    pub(crate) fn new(name: Arc<str>, lanes: Arc<[LaneId]>) -> Self {
        let absent = lanes.len();
        let members =
            Members { places: vec![Place::Absent; absent], absent, first_absent: 0, last: 0 };
        Self { name, lanes, members: Mutex::new(members), open: Latch::default() }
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
        let mut members = lock(&self.members);
        let from = members.first_absent;
        let next = members.places[from..].iter().position(|&place| place == Place::Absent);
        members.first_absent = next.map_or(members.places.len(), |offset| from + offset);
        let (count, lane) = match self.lanes.get(members.first_absent) {
            Some(lane) => (members.absent, lane),
            None => (1, &self.lanes[members.last]),
        };
        let others = match count - 1 {
            0 => String::new(),
            others => format!(" and {}", Count(others, "other lane")),
        };
        format!("waiting at barrier '{}' for {lane}{others}", self.name)
    }

    fn place(&self, member: u32, place: Place) {
        let member = member as usize;
        let mut members = lock(&self.members);
        let before = members.places[member];
        if members.absent == 0 || before == Place::Gone {
            return;
        }
        members.places[member] = place;
        members.absent -= usize::from(before == Place::Absent);
        if place == Place::Absent {
            members.absent += 1;
            members.first_absent = members.first_absent.min(member);
        }
        if members.absent == 0 {
            members.last = member;
            drop(members);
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
