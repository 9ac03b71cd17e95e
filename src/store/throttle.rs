//! Thinning out the lines of an entry that keeps changing: a wait or an outage.
//!
//! Each line replaces the one before it, so only the latest is worth keeping. It is held until its
//! entry's pause is over, by the run's clock or the real one, or until something needs it sooner.

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::time::{Duration, Instant};

use crate::report::{ActivityKind, Event, EventKind, Nanos};

/// The pause after a line grows with its text, so that an entry adds about this much a second.
const BYTES_A_SECOND: usize = 32;
const SHORTEST_PAUSE: Duration = Duration::from_secs(4);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// A row, one of its lists, and a position in that.
type EntryPlace = (u32, ChangingList, u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ChangingList {
    Activities,
    Outages,
}

#[derive(Debug, Default)]
pub(super) struct Throttle {
    open: BTreeMap<EntryPlace, OpenEntry>,
}

#[derive(Debug)]
struct OpenEntry {
    /// When its pause is over, by each clock.
    due: (Nanos, Instant),
    held: Option<Box<Event>>,
}

impl Throttle {
    /// Whether the event must go through [`pass`](Self::pass).
    pub(super) fn concerns(event: &Event) -> bool {
        match &event.kind {
            EventKind::Activity(activity) => activity.kind == ActivityKind::Wait,
            EventKind::Outage(_) | EventKind::Failure(_) | EventKind::Stopping(_) => true,
            _ => false,
        }
    }

    /// Holds the event, or gives it to `write`, after any held ones that it makes urgent.
    pub(super) fn pass(
        &mut self,
        event: &Event,
        row: Option<u32>,
        write: impl Fn(&Event, Option<u32>),
    ) {
        let (list, has_ended) = match (&event.kind, row) {
            (EventKind::Activity(wait), _) => (ChangingList::Activities, wait.end.is_some()),
            (EventKind::Outage(outage), _) => (ChangingList::Outages, outage.recovered),
            // What was seen last is evidence for a failure, and a kill often follows a stop.
            (_, Some(row)) => {
                let of_row =
                    (row, ChangingList::Activities, 0)..=(row, ChangingList::Outages, u32::MAX);
                self.release(of_row, |_| true, &write);
                return write(event, Some(row));
            }
            (_, None) => {
                self.release_all(&write);
                return write(event, None);
            }
        };
        let Some((row, index)) = row.zip(event.index) else { return write(event, row) };
        let place = (row, list, index);
        if has_ended {
            self.open.remove(&place);
        } else if let Some(open) = self.open.get_mut(&place).filter(|open| event.at < open.due.0) {
            open.held = Some(Box::new(event.clone()));
            return;
        } else {
            self.open.insert(place, OpenEntry::after(event));
        }
        write(event, Some(row));
    }

    /// Writes the held events whose pause is over by the real clock.
    pub(super) fn release_due(&mut self, now: Instant, write: impl Fn(&Event, Option<u32>)) {
        self.release(.., |open| open.due.1 <= now, write);
    }

    pub(super) fn release_all(&mut self, write: impl Fn(&Event, Option<u32>)) {
        self.release(.., |_| true, write);
    }

    fn release(
        &mut self,
        places: impl RangeBounds<EntryPlace>,
        is_due: impl Fn(&OpenEntry) -> bool,
        write: impl Fn(&Event, Option<u32>),
    ) {
        for ((row, ..), open) in self.open.range_mut(places).filter(|(_, open)| is_due(open)) {
            if let Some(event) = open.held.take() {
                write(&event, Some(*row));
                *open = OpenEntry::after(&event);
            }
        }
    }
}

impl OpenEntry {
    /// The state of an entry whose line has just been written.
    fn after(event: &Event) -> Self {
        let text = match &event.kind {
            EventKind::Activity(wait) => wait.detail().unwrap_or_default(),
            EventKind::Outage(outage) => outage.message(),
            _ => "",
        };
        let pause = Duration::from_secs((text.len() / BYTES_A_SECOND) as u64);
        let pause = pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        Self { due: (event.at + pause, Instant::now() + pause), held: None }
    }
}
