use std::sync::{Arc, Mutex};

use super::latch::Latch;
use super::peers::PeerPlan;
use crate::guard::lock;
use crate::report::LaneId;
use crate::shape::StepIndex;
use crate::text::Count;

/// A meeting point for the lanes of one plan, which are its members. Once open, it stays open.
#[derive(Debug)]
pub(crate) struct Barrier {
    name: Arc<str>,
    meeting: Meeting,
}

#[derive(Debug)]
enum Meeting {
    /// A member is a position among these lanes.
    Local(LocalMeeting),
    /// A member is a position among all the run's lanes.
    Distributed(PeerPlan, StepIndex),
}

#[derive(Debug)]
struct LocalMeeting {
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
    pub(crate) fn local(name: Arc<str>, lanes: Arc<[LaneId]>) -> Self {
        let absent = lanes.len();
        let members =
            Members { places: vec![Place::Absent; absent], absent, first_absent: 0, last: 0 };
        let meeting = LocalMeeting { lanes, members: Mutex::new(members), open: Latch::default() };
        Self { name, meeting: Meeting::Local(meeting) }
    }

    pub(crate) fn distributed(name: Arc<str>, place: PeerPlan, step: StepIndex) -> Self {
        Self { name, meeting: Meeting::Distributed(place, step) }
    }

    /// Counts the member as present from the first poll until the future is dropped, which lets a
    /// lane that is retried be awaited again. Only a barrier of a distributed run can fail.
    pub(crate) async fn meet(&self, member: u32) -> Result<(), String> {
        match &self.meeting {
            Meeting::Local(meeting) => {
                meeting.place(member, Place::Here);
                let _arrival = Arrival { meeting, member };
                meeting.open.opened().await;
                Ok(())
            }
            Meeting::Distributed(place, step) => {
                let met = place.peers.clone().meet(member, *step).await;
                met.map(drop).map_err(|why| format!("barrier '{}' cannot open: {why}", self.name))
            }
        }
    }

    /// Stops waiting for a member that will not come.
    pub(crate) fn leave(&self, member: u32) {
        match &self.meeting {
            Meeting::Local(meeting) => meeting.place(member, Place::Gone),
            Meeting::Distributed(place, _) => place.peers.leave_barriers(member),
        }
    }

    /// What a member that waits here is waiting for.
    pub(crate) fn describe(&self) -> String {
        let absent = match &self.meeting {
            Meeting::Local(meeting) => Some(meeting.absent()),
            Meeting::Distributed(place, step) => place.peers.absent(place.lane, *step),
        };
        let awaited = match absent {
            None => String::new(),
            Some((lane, 1)) => format!(" for {lane}"),
            Some((lane, count)) => format!(" for {lane} and {}", Count(count - 1, "other lane")),
        };
        format!("waiting at barrier '{}'{awaited}", self.name)
    }
}

impl LocalMeeting {
    /// One member that is awaited, and how many are.
    fn absent(&self) -> (LaneId, usize) {
        let mut members = lock(&self.members);
        let from = members.first_absent;
        let next = members.places[from..].iter().position(|&place| place == Place::Absent);
        members.first_absent = next.map_or(members.places.len(), |offset| from + offset);
        match self.lanes.get(members.first_absent) {
            Some(lane) => (lane.clone(), members.absent),
            None => (self.lanes[members.last].clone(), 1),
        }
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

struct Arrival<'a> {
    meeting: &'a LocalMeeting,
    member: u32,
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        self.meeting.place(self.member, Place::Absent);
    }
}
