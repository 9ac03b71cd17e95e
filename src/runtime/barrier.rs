use std::sync::{Arc, Mutex};

use super::latch::Latch;
use super::peers::PeerPlan;
use crate::guard::lock;
use crate::report::LaneId;
use crate::shape::StepIndex;
use crate::text::Count;

/// A meeting point for the lanes of one plan. Once open, it stays open.
#[derive(Debug)]
pub(crate) struct Barrier {
    name: Arc<str>,
    meeting: Meeting,
}

#[derive(Debug)]
enum Meeting {
    /// A lane is known by its position among these lanes.
    Local(LocalMeeting),
    /// A lane is known by its position among all the run's lanes.
    Distributed(PeerPlan, StepIndex),
}

#[derive(Debug)]
struct LocalMeeting {
    lanes: Arc<[LaneId]>,
    arrivals: Mutex<Arrivals>,
    open: Latch,
}

#[derive(Debug)]
struct Arrivals {
    places: Vec<Place>,
    absent: usize,
    /// No lane before this one is absent, so naming one costs no search from the start.
    first_absent: usize,
    /// The lane whose arrival or departure opened the barrier.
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
        let arrivals =
            Arrivals { places: vec![Place::Absent; absent], absent, first_absent: 0, last: 0 };
        let meeting =
            LocalMeeting { lanes, arrivals: Mutex::new(arrivals), open: Latch::default() };
        Self { name, meeting: Meeting::Local(meeting) }
    }

    pub(crate) fn distributed(name: Arc<str>, place: PeerPlan, step: StepIndex) -> Self {
        Self { name, meeting: Meeting::Distributed(place, step) }
    }

    /// Counts the lane as present from the first poll until the future is dropped, which lets a
    /// lane that is retried be awaited again. Only a barrier of a distributed run can fail.
    pub(crate) async fn meet(&self, position: u32) -> Result<(), String> {
        match &self.meeting {
            Meeting::Local(meeting) => {
                meeting.place(position, Place::Here);
                let _arrival = Arrival { meeting, position };
                meeting.open.opened().await;
                Ok(())
            }
            Meeting::Distributed(place, step) => {
                let met = place.peers.clone().meet(position, *step).await;
                met.map(drop).map_err(|why| format!("barrier '{}' cannot open: {why}", self.name))
            }
        }
    }

    /// Stops waiting for a lane that will not come.
    pub(crate) fn leave(&self, position: u32) {
        match &self.meeting {
            Meeting::Local(meeting) => meeting.place(position, Place::Gone),
            Meeting::Distributed(place, _) => place.peers.leave_barriers(position),
        }
    }

    /// Whether it is known that it cannot open until that lane has come or ended.
    pub(super) fn awaits(&self, lane: &LaneId) -> bool {
        let Meeting::Local(LocalMeeting { lanes, arrivals, .. }) = &self.meeting else {
            return false;
        };
        let is_of_plan = lanes.first().is_some_and(|it| it.plan() == lane.plan());
        let position = is_of_plan.then(|| lanes.iter().position(|it| it == lane)).flatten();
        position.is_some_and(|at| lock(arrivals).places[at] == Place::Absent)
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    /// What a lane that waits here is waiting for.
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
    /// One lane that is awaited, and how many are.
    fn absent(&self) -> (LaneId, usize) {
        let mut arrivals = lock(&self.arrivals);
        let from = arrivals.first_absent;
        let next = arrivals.places[from..].iter().position(|&place| place == Place::Absent);
        arrivals.first_absent = next.map_or(arrivals.places.len(), |offset| from + offset);
        match self.lanes.get(arrivals.first_absent) {
            Some(lane) => (lane.clone(), arrivals.absent),
            None => (self.lanes[arrivals.last].clone(), 1),
        }
    }

    fn place(&self, position: u32, place: Place) {
        let position = position as usize;
        let mut arrivals = lock(&self.arrivals);
        let before = arrivals.places[position];
        if arrivals.absent == 0 || before == Place::Gone {
            return;
        }
        arrivals.places[position] = place;
        arrivals.absent -= usize::from(before == Place::Absent);
        if place == Place::Absent {
            arrivals.absent += 1;
            arrivals.first_absent = arrivals.first_absent.min(position);
        }
        if arrivals.absent == 0 {
            arrivals.last = position;
            drop(arrivals);
            self.open.open();
        }
    }
}

struct Arrival<'a> {
    meeting: &'a LocalMeeting,
    position: u32,
}

impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        self.meeting.place(self.position, Place::Absent);
    }
}
