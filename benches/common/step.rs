//! The body of a step and of a snapshot hook, the same for every contender.

use std::fmt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

/// The limit on each step, for contenders that have one. No step comes near it.
pub const TIMEOUT: Duration = Duration::from_secs(600);

/// How a step waits.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Ready,
    Yield,
    Sleep,
}

/// What a lane's middle step does once it has waited.
#[derive(Clone, Copy, Debug)]
pub enum Twist {
    None,
    /// Fail, in one lane out of this many.
    FailOneIn(u16),
    /// Wait for [`release_parked`].
    Park,
}

#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub kind: Kind,
    pub twist: Twist,
}

impl Step {
    pub async fn run(self, lane: usize) -> Result<(), Refused> {
        match self.kind {
            Kind::Ready => {}
            Kind::Yield => tokio::task::yield_now().await,
            Kind::Sleep => tokio::time::sleep(Duration::from_millis(1)).await,
        }
        count_call();
        match self.twist {
            Twist::FailOneIn(lanes) if lane.is_multiple_of(lanes.into()) => return Err(Refused),
            Twist::Park => {
                // Made before the lane is counted, so that the release cannot be missed.
                let released = RELEASE.notified();
                PARKED.fetch_add(1, Release);
                released.await;
            }
            Twist::None | Twist::FailOneIn(_) => {}
        }
        Ok(())
    }
}

/// The error of a failing step.
#[derive(Clone, Copy, Debug)]
pub struct Refused;

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("quota exceeded")
    }
}

impl std::error::Error for Refused {}

/// The evidence that every contender takes from a failed lane, and keeps until the run ends.
pub fn snapshot(lane: usize) -> String {
    count_call();
    format!(r#"{{"lane":{lane},"nodes":3,"ready":2}}"#)
}

static PARKED: AtomicUsize = AtomicUsize::new(0);
static RELEASE: Notify = Notify::const_new();

/// Waits until this many lanes have parked.
pub async fn all_parked(lanes: usize) {
    while PARKED.load(Acquire) < lanes {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    PARKED.store(0, Relaxed);
}

pub fn release_parked() {
    RELEASE.notify_waiters();
}

/// One thread's count of calls. A single counter would have the workers fight over its cache line.
#[derive(Default)]
#[repr(align(128))]
struct Calls(AtomicUsize);

static EVERY_THREAD: Mutex<Vec<Arc<Calls>>> = Mutex::new(Vec::new());

thread_local! {
    static THIS_THREAD: Arc<Calls> = {
        let calls = Arc::<Calls>::default();
        EVERY_THREAD.lock().unwrap().push(calls.clone());
        calls
    };
}

fn count_call() {
    THIS_THREAD.with(|calls| calls.0.store(calls.0.load(Relaxed) + 1, Relaxed));
}

/// How many steps and snapshots have run since this was last asked. Ask between runs.
pub fn take_calls() -> usize {
    let threads = EVERY_THREAD.lock().unwrap();
    threads.iter().map(|calls| calls.0.swap(0, Relaxed)).sum()
}
