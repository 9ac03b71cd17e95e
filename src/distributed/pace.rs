//! How often a process may call the server. A run has one budget, which its processes share evenly.

use std::time::Duration;

use tokio::time::Instant;

use crate::hash;

/// How many heartbeats a process sends in the time after which it would be lost.
pub(super) const HEARTBEATS: u32 = 10;
/// How long a process may be silent while the server throttles the run. One that has died must still be given up.
pub(super) const THROTTLED_PATIENCE: Duration = Duration::from_secs(600);

/// Calls a second, for the whole run: signals, heartbeats, and reads while there is news and while there is none.
const SIGNALS: u32 = 90;
const BEATS: u32 = 25;
const BUSY_READS: u32 = 400;
const IDLE_READS: u32 = 65;
/// The least time between two envelopes of a process, in which its messages gather.
const GATHER: Duration = Duration::from_millis(20);

/// Throttling doubles every pause, up to this many times its length. That halves again with each calm spell.
const SLOWEST: f64 = 32.0;
const CALM_SPELL: Duration = Duration::from_secs(8);
/// No pause is stretched beyond this.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The pauses of one process, at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallPace {
    pub(super) processes: u32,
    pub(super) lost_after: Duration,
    /// At least 1.
    pub(super) slowdown: f64,
}

impl CallPace {
    pub(super) fn between_signals(self) -> Duration {
        self.slowed(self.share_of(SIGNALS).max(GATHER))
    }

    pub(super) fn between_heartbeats(self) -> Duration {
        self.slowed(self.share_of(BEATS).clamp(self.lost_after / HEARTBEATS, self.lost_after / 3))
    }

    pub(super) fn between_reads(self, has_news: bool) -> Duration {
        self.slowed(self.share_of(if has_news { BUSY_READS } else { IDLE_READS }))
    }

    pub(super) fn is_slowed(self) -> bool {
        self.slowdown > 1.0
    }

    fn share_of(self, calls_a_second: u32) -> Duration {
        Duration::from_secs(self.processes.into()) / calls_a_second
    }

    fn slowed(self, pause: Duration) -> Duration {
        pause.mul_f64(self.slowdown).min(LONGEST_PAUSE).max(pause)
    }
}

/// How much a process has slowed down, since the server throttled it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Slowdown(Option<(f64, Instant)>);

impl Slowdown {
    pub(super) fn at(self, now: Instant) -> f64 {
        let eased = |(factor, since): (f64, Instant)| {
            factor / (now - since).div_duration_f64(CALM_SPELL).exp2()
        };
        self.0.map_or(1.0, eased).max(1.0)
    }

    pub(super) fn throttled(self, now: Instant) -> Self {
        Self(Some(((2.0 * self.at(now)).min(SLOWEST), now)))
    }
}

/// The delay after a call's `tries`-th failure, by the rules of Temporal's own client.
pub(super) fn retry_delay(tries: i32, is_throttled: bool) -> Duration {
    let (first, growth, most) = if is_throttled { (1.0, 2.0_f64, 10.0) } else { (0.1, 1.7, 5.0) };
    let delay = (first * growth.powi(tries - 1)).min(most);
    let jitter = (hash::random_seed() % 1001) as f64 / 1000.0;
    Duration::from_secs_f64(delay * (0.8 + 0.4 * jitter))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_number_of_processes_overspends_the_budget() {
        for processes in 1..=64 {
            let pace = CallPace { processes, lost_after: Duration::from_secs(30), slowdown: 1.0 };
            let rate = |pause: Duration| f64::from(processes) / pause.as_secs_f64();
            assert!(rate(pace.between_signals()) < 100.0);
            assert!(rate(pace.between_heartbeats()) + rate(pace.between_reads(false)) < 100.0);
        }
    }

    #[test]
    fn throttling_slows_a_process_until_it_has_been_calm() {
        let now = Instant::now();
        let slowdown = (0..9).fold(Slowdown::default(), |it, _| it.throttled(now));
        assert_eq!(
            [0, 1, 5, 9].map(|spells| slowdown.at(now + spells * CALM_SPELL)),
            [32.0, 16.0, 1.0, 1.0]
        );
    }

    #[test]
    fn delays_grow_to_a_limit_and_differ() {
        let seconds = |tries| retry_delay(tries, true).as_secs_f64();
        assert!((0.8..=1.2).contains(&seconds(1)) && (8.0..=12.0).contains(&seconds(9999)));
        assert!((0..50).any(|_| seconds(1) != seconds(1)));
    }
}
