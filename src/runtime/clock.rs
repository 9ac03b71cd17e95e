use tokio::time::{self, Instant};

use crate::blocking::is_clock_paused;
use crate::report::Nanos;

/// tokio's clock, counted from the start of the run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Clock {
    start: Instant,
    is_paused: bool,
}

impl Clock {
    pub(crate) fn start() -> Self {
        Self { start: Instant::now(), is_paused: is_clock_paused() }
    }

    /// Whether it was paused at the start of the run.
    pub(crate) fn is_paused(self) -> bool {
        self.is_paused
    }

    #[inline]
    pub(crate) fn now(self) -> Nanos {
        self.start.elapsed().into()
    }

    /// `None` for a time that never comes.
    pub(crate) fn instant(self, at: Nanos) -> Option<Instant> {
        self.start.checked_add(at.duration()).filter(|_| at != Nanos::NEVER)
    }

    /// Sleeps until `at`. It is not held to the task's budget, which the work that it limits may
    /// have spent.
    pub(crate) async fn until(self, at: Nanos) {
        match self.instant(at) {
            Some(instant) => tokio::task::unconstrained(time::sleep_until(instant)).await,
            None => std::future::pending().await,
        }
    }
}
