//! Naming a lane while it blocks, since it may never come back to tell of that itself.

use std::sync::{Arc, Mutex};
use std::thread;

use slab::Slab;

use super::polled::BLOCKS;
use super::slot::Sighting;
use crate::guard::lock;
use crate::report::{EventKind, LaneId};
use crate::runtime::RunState;

/// It is emptied as its lane ends, so that nothing is told of a run that is over.
type LaneName = Arc<Mutex<Option<(Arc<RunState>, LaneId)>>>;

static LANES: Mutex<Slab<LaneName>> = Mutex::new(Slab::new());

/// A lane that the watchdog can name. Only one with a journal or an observer needs to be.
pub(crate) struct NamedLane {
    /// Its position in [`LANES`], from 1. With 0 it stands for no lane.
    key: u32,
}

impl NamedLane {
    pub(crate) const NONE: Self = Self { key: 0 };

    pub(crate) fn new(run: &Arc<RunState>, lane: &LaneId) -> Self {
        if !run.sinks().active || run.clock().is_paused() {
            return Self::NONE;
        }
        let name = Arc::new(Mutex::new(Some((run.clone(), lane.clone()))));
        Self { key: lock(&LANES).insert(name) as u32 + 1 }
    }

    pub(crate) fn key(&self) -> u32 {
        self.key
    }
}

impl Drop for NamedLane {
    fn drop(&mut self) {
        fn forget(position: usize) {
            let name = lock(&LANES).remove(position);
            lock(&name).take();
        }
        if let Some(position) = self.key.checked_sub(1) {
            forget(position as usize);
        }
    }
}

/// Tells the journal and the observers of the lane's run.
pub(super) fn announce(Sighting { lane, polled, .. }: Sighting) {
    let find = |position: u32| lock(&LANES).get(position as usize).cloned();
    let Some(name) = lane.checked_sub(1).and_then(find) else { return };
    // An observer may be the very thing that blocks, and must not take the watchdog with it.
    let _ = thread::Builder::new().name("laneway-blocked".to_owned()).spawn(move || {
        if let Some((run, lane)) = &*lock(&name) {
            let text = format!("{}: {BLOCKS}", polled.describe(lane)).into();
            let step = polled.as_step().map(|step| lane.outline.step(step).clone().into());
            run.sinks().announce(run.now(), EventKind::Blocking { lane: lane.clone(), step, text });
        }
    });
}
