//! The snapshots that a lane and its hosts or guests wait for in each other.

use crate::cx::GuestsWaiting;

#[derive(Default)]
pub(in crate::lane) struct SharedSnapshots {
    /// How many snapshots of its hosts it waits for. It does not advance meanwhile.
    awaited: u32,
    /// The guests that wait for it, each with the position of the snapshot that they are to get.
    guests: Vec<(GuestsWaiting, Option<u32>)>,
}

impl SharedSnapshots {
    pub(in crate::lane) fn begin_wait(&mut self) {
        self.awaited += 1;
    }

    pub(in crate::lane) fn end_wait(&mut self) {
        self.awaited -= 1;
    }

    pub(in crate::lane) fn is_waiting(&self) -> bool {
        self.awaited > 0
    }

    pub(in crate::lane) fn add_guests(&mut self, guests: GuestsWaiting, snapshot: Option<u32>) {
        self.guests.push((guests, snapshot));
    }

    pub(in crate::lane) fn has_guests(&self) -> bool {
        !self.guests.is_empty()
    }

    pub(in crate::lane) fn pop_guests(&mut self) -> Option<(GuestsWaiting, Option<u32>)> {
        self.guests.pop()
    }
}
