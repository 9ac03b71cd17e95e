//! Naming a lane while it blocks, since it may never come back to tell of that itself.

use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread;

use slab::Slab;

use super::polled::BLOCKS;
use super::slot::Sighting;
use crate::guard::lock;
use crate::report::{EventKind, LaneId, Nanos};
use crate::runtime::RunState;

struct LaneName {
    run: Arc<RunState>,
    id: LaneId,
    task: Waker,
    /// Set as the lane ends, so that nothing is told of a run that is over.
    has_ended: Mutex<bool>,
}

static LANES: Mutex<Slab<Arc<LaneName>>> = Mutex::new(Slab::new());

/// A lane that the watchdog can name. Only one with a journal or an observer needs to be.
pub(crate) struct NamedLane {
    /// Its position in [`LANES`], from 1. With 0 it stands for no lane.
    key: u32,
}

impl NamedLane {
    pub(crate) const NONE: Self = Self { key: 0 };

    pub(crate) fn new(run: &Arc<RunState>, lane: &LaneId, task: &Waker) -> Self {
        if !run.sinks().active || run.clock().is_paused() {
            return Self::NONE;
        }
        let (run, id, task) = (run.clone(), lane.clone(), task.clone());
        let name = Arc::new(LaneName { run, id, task, has_ended: Mutex::new(false) });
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
            *lock(&name.has_ended) = true;
        }
        if let Some(position) = self.key.checked_sub(1) {
            forget(position as usize);
        }
    }
}

fn find(key: u32) -> Option<Arc<LaneName>> {
    lock(&LANES).get(key.checked_sub(1)? as usize).cloned()
}

/// Tells the journal and the observers of the lane's run.
pub(super) fn announce(Sighting { lane, polled, .. }: Sighting) {
    let Some(name) = find(lane) else { return };
    // An observer may be the very thing that blocks, and must not take the watchdog with it.
    let _ = thread::Builder::new().name("laneway-blocked".to_owned()).spawn(move || {
        let LaneName { run, id, has_ended, .. } = &*name;
        let has_ended = lock(has_ended);
        if !*has_ended {
            let text = format!("{}: {BLOCKS}", polled.describe(id)).into();
            let step = polled.as_step().map(|step| id.outline.step(step).clone().into());
            run.sinks().announce(run.now(), EventKind::Blocking { lane: id.clone(), step, text });
        }
    });
}

/// Who is being polled, and the time in its run.
pub(super) fn describe(Sighting { lane, polled, .. }: Sighting) -> Option<(String, Nanos)> {
    find(lane).map(|name| (polled.describe(&name.id), name.run.now()))
}

pub(super) fn wake_all() {
    let tasks: Vec<_> = lock(&LANES).iter().map(|(_, name)| name.task.clone()).collect();
    tasks.into_iter().for_each(Waker::wake);
}
