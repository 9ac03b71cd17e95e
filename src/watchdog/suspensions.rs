//! The times for which the whole process stood still, as after Ctrl-Z or in a debugger. They show
//! as gaps between the watchdog's rounds.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::error::Wording;
use crate::guard::lock;
use crate::report::Nanos;
use crate::runtime::Clock;
use crate::text::Time;

/// A shorter gap may be no more than a busy machine.
const SHORTEST: Duration = Duration::from_secs(1);
/// How many gaps are remembered.
const KEPT: usize = 1000;

static SUSPENSIONS: Mutex<Suspensions> = Mutex::new(Suspensions::new());

struct Suspensions {
    /// `None` while there is no watchdog.
    last_round: Option<Instant>,
    gaps: VecDeque<Range<Instant>>,
}

impl Suspensions {
    const fn new() -> Self {
        Self { last_round: None, gaps: VecDeque::new() }
    }

    fn round(&mut self, now: Option<Instant>) {
        self.gaps.extend(now.and_then(|now| self.gap_until(now)));
        self.gaps.drain(..self.gaps.len().saturating_sub(KEPT));
        self.last_round = now;
    }

    /// When the process goes on, a timer may fire before the watchdog has had its round.
    fn between(&self, start: Instant, now: Instant) -> Duration {
        let gaps = self.gaps.iter().cloned().chain(self.gap_until(now));
        gaps.map(|gap| gap.end.saturating_duration_since(gap.start.max(start))).sum()
    }

    fn gap_until(&self, now: Instant) -> Option<Range<Instant>> {
        let last = self.last_round?;
        (now.saturating_duration_since(last) > SHORTEST).then_some(last..now)
    }
}

/// Notes that the watchdog is awake, or with `None` that it has ended.
pub(super) fn note_round(now: Option<Instant>) {
    lock(&SUSPENSIONS).round(now);
}

/// What to add to the message of a limit that ran from `start`. It is usually nothing.
pub(crate) fn suspension_since(clock: Clock, start: Nanos) -> Wording {
    let Some(start) = clock.instant(start).filter(|_| !clock.is_paused()) else {
        return Wording::default();
    };
    match lock(&SUSPENSIONS).between(start.into_std(), Instant::now()) {
        Duration::ZERO => Wording::default(),
        length => Wording::incidental(format!(
            "\nthe whole process was suspended for about {} of that time",
            Time(length)
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_gaps_within_a_limit_count_whether_or_not_the_watchdog_has_woken() {
        let (origin, mut all) = (Instant::now(), Suspensions::new());
        let at = |seconds| origin + Duration::from_secs(seconds);
        [0, 1, 5, 6].into_iter().for_each(|seconds| all.round(Some(at(seconds))));
        let between = |start, now| all.between(at(start), at(now)).as_secs();
        assert_eq!([between(0, 6), between(3, 7), between(5, 7), between(0, 9)], [4, 2, 0, 7]);

        all.round(None);
        all.round(Some(at(60)));
        assert_eq!(all.between(at(6), at(60)), Duration::ZERO);
    }
}
