//! A waker for each flight, so that a wide lane polls only those that were woken.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use super::line::Line;
use crate::guard::lock;

/// The flights that were woken, in order.
pub(super) struct Woken {
    keys: Mutex<Vec<u32>>,
    task: Waker,
}

impl Woken {
    pub(super) fn new(task: &Waker) -> Arc<Self> {
        Arc::new(Self { keys: Mutex::default(), task: task.clone() })
    }

    pub(super) fn drain_into(&self, due: &mut Line) {
        lock(&self.keys).drain(..).for_each(|key| due.push(key));
    }
}

struct Bell {
    key: u32,
    listed: AtomicBool,
    woken: Arc<Woken>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.listed.swap(true, Ordering::AcqRel) {
            return;
        }
        let mut keys = lock(&self.woken.keys);
        keys.push(self.key);
        // Whoever listed the first has woken the task, which has yet to take the list.
        if keys.len() == 1 {
            drop(keys);
            self.woken.task.wake_by_ref();
        }
    }
}

pub(super) struct FlightWaker {
    bell: Arc<Bell>,
    waker: Waker,
}

impl FlightWaker {
    pub(super) fn new(key: u32, woken: Arc<Woken>) -> Self {
        let bell = Arc::new(Bell { key, listed: AtomicBool::new(false), woken });
        Self { waker: bell.clone().into(), bell }
    }

    /// The waker for a poll that is about to happen.
    pub(super) fn rearm(&self) -> &Waker {
        self.bell.listed.swap(false, Ordering::AcqRel);
        &self.waker
    }
}
