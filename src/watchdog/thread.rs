//! The watchdog's thread, which lives while any run is on a real clock.

use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use slab::Slab;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinHandle;

use super::named_lane::announce;
use super::overdue::Standstill;
use super::slot::{ROUND, Sighting, ThreadSlot};
use super::suspensions::note_round;
use crate::guard::lock;
use crate::runtime::Clock;

/// A poll blocks once it has lasted this many rounds. Counting them leaves out any suspension.
const PATIENCE: u32 = 10;

static WATCHDOG: Mutex<Watchdog> = Mutex::new(Watchdog { runs: Slab::new(), has_thread: false });

struct Watchdog {
    runs: Slab<Option<Nudger>>,
    has_thread: bool,
}

/// Keeps the watchdog awake for one run.
pub(crate) struct WatchedRun(usize);

impl WatchedRun {
    /// `None` on a paused clock, where real time means nothing.
    pub(crate) fn start(clock: Clock) -> Option<Self> {
        if clock.is_paused() {
            return None;
        }
        let runtime = Handle::current();
        let has_workers = runtime.runtime_flavor() != RuntimeFlavor::CurrentThread;
        let mut watchdog = lock(&WATCHDOG);
        if !watchdog.has_thread {
            // A system with no thread to spare is no reason to disturb the run.
            thread::Builder::new().name("laneway-watchdog".to_owned()).spawn(watch).ok()?;
            watchdog.has_thread = true;
            note_round(Some(Instant::now()));
        }
        Some(Self(watchdog.runs.insert(has_workers.then_some(Nudger { runtime, last: None }))))
    }
}

impl Drop for WatchedRun {
    fn drop(&mut self) {
        lock(&WATCHDOG).runs.remove(self.0);
    }
}

/// Only one of tokio's idle workers waits for timers and sockets. If that one wakes and then blocks,
/// the others sleep on, and no timer fires. A task from outside wakes another, which takes over.
struct Nudger {
    runtime: Handle,
    last: Option<JoinHandle<()>>,
}

impl Nudger {
    fn nudge(&mut self) {
        // If every worker is blocked, tasks would only pile up.
        if self.last.as_ref().is_none_or(JoinHandle::is_finished) {
            self.last = Some(self.runtime.spawn(async {}));
        }
    }
}

fn watch() {
    // For each slot, what was last seen there and for how many rounds since.
    let mut seen = Vec::<(Option<Sighting>, u32)>::new();
    let mut standstill = Standstill::default();
    loop {
        thread::sleep(ROUND);
        let mut watchdog = lock(&WATCHDOG);
        if watchdog.runs.is_empty() {
            watchdog.has_thread = false;
            return note_round(None);
        }
        note_round(Some(Instant::now()));
        watchdog.runs.iter_mut().filter_map(|(_, run)| run.as_mut()).for_each(Nudger::nudge);
        drop(watchdog);

        let slots = ThreadSlot::all();
        seen.resize(slots.len(), (None, 0));
        for (slot, (last, rounds)) in slots.into_iter().zip(&mut seen) {
            let now = slot.look();
            *rounds =
                if std::mem::replace(last, now) == now { rounds.saturating_add(1) } else { 0 };
            if let Some(sighting) = now.filter(|_| *rounds >= PATIENCE) {
                slot.flag(sighting, ROUND * *rounds);
                if *rounds == PATIENCE {
                    announce(sighting);
                }
            }
        }
        let polls = seen.iter().filter_map(|&(sighting, rounds)| Some((sighting?, rounds)));
        standstill.round(&polls.collect::<Vec<_>>());
    }
}
