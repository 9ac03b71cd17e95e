//! Delays between retries and between probes.

use std::time::Duration;

/// The least time between two attempts or probes, so that no loop spins.
pub(crate) const MIN_GAP: Duration = Duration::from_millis(1);

/// A delay that doubles from `first` up to `cap`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) cap: Duration,
}

impl Backoff {
    pub(crate) fn fixed(delay: Duration) -> Self {
        Self { first: delay, cap: delay }
    }

    /// The delay after the `tries`-th try, counted from 1.
    pub(crate) fn after(self, tries: u32) -> Duration {
        let mut delay = self.first.max(MIN_GAP);
        for _ in 1..tries {
            if delay >= self.cap {
                break;
            }
            delay = delay.saturating_mul(2);
        }
        delay.min(self.cap)
    }
}

/// Between half of `delay` and all of it, as `hash` decides.
pub(crate) fn jitter(delay: Duration, hash: u64) -> Duration {
    const STEPS: u32 = 1 << 10;
    delay - delay / (2 * STEPS) * (hash % u64::from(STEPS + 1)) as u32
}

/// Between nothing and all of `max`, as `hash` decides.
pub(crate) fn share(max: Duration, hash: u64) -> Duration {
    const STEPS: u32 = 1 << 10;
    max / STEPS * (hash % u64::from(STEPS + 1)) as u32
}

/// The pause of a wait that has lasted so long. As a tenth of that, it adds about 5% to any wait.
pub(crate) fn in_proportion(waited: Duration) -> Duration {
    (waited / 10).clamp(Duration::from_millis(25), Duration::from_secs(2))
}
