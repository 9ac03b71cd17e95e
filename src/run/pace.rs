//! How often a run that is starting lanes lets other tasks have its thread.
//!
//! A pause lets quick lanes end, so that the next ones reuse their memory. Where lanes wait, it
//! frees nothing, so pauses grow rarer until a lane ends. They do so only while they are short: on
//! one thread, a lane that is woken queues behind the whole burst, with its timeout running.

use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::Instant;

/// The most batches between two pauses.
const LONGEST_BURST: u32 = 16;
const SHORT_PAUSE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Pace {
    /// How many batches make the present burst, and how many of them have been started.
    burst: u32,
    started: u32,
    any_ended: bool,
}

impl Pace {
    pub(super) async fn after_batch(&mut self) {
        self.started += 1;
        if self.started < self.burst {
            return;
        }
        let paused = Instant::now();
        yield_now().await;
        let grows = !self.any_ended && paused.elapsed() < SHORT_PAUSE;
        let burst = if grows { (2 * self.started).min(LONGEST_BURST) } else { 1 };
        *self = Self { burst, ..Self::default() };
    }

    pub(super) fn lane_ended(&mut self) {
        self.any_ended = true;
    }
}
