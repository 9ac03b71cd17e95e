//! A waker for each job, so that a wide lane polls only those that were woken.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use crate::guard::lock;

/// The jobs that were woken, in order.
pub(super) struct WokenJobs {
    keys: Mutex<Vec<u32>>,
    task: Waker,
}

impl WokenJobs {
    pub(super) fn new(task: &Waker) -> Arc<Self> {
        Arc::new(Self { keys: Mutex::default(), task: task.clone() })
    }

    pub(super) fn drain_into(&self, due: &mut VecDeque<u32>) {
        due.extend(lock(&self.keys).drain(..));
    }
}

struct WakeFlag {
    key: u32,
    listed: AtomicBool,
    woken: Arc<WokenJobs>,
}

impl Wake for WakeFlag {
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

pub(super) struct JobWaker {
    flag: Arc<WakeFlag>,
    waker: Waker,
}

impl JobWaker {
    pub(super) fn new(key: u32, woken: Arc<WokenJobs>) -> Self {
        let flag = Arc::new(WakeFlag { key, listed: AtomicBool::new(false), woken });
        Self { waker: flag.clone().into(), flag }
    }

    /// The waker for a poll that is about to happen.
    pub(super) fn rearm(&self) -> &Waker {
        self.flag.listed.swap(false, Ordering::AcqRel);
        &self.waker
    }
}
