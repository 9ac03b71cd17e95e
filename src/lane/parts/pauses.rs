use std::sync::Mutex;
use std::time::Duration;

use crate::guard::lock;
use crate::report::Nanos;

/// The time for which a hook was held up by the disk, which its timeout leaves out.
#[derive(Default)]
pub(in crate::lane) struct Pauses(Mutex<PauseTimes>);

#[derive(Default)]
struct PauseTimes {
    ended: Duration,
    since: Option<Nanos>,
}

impl Pauses {
    pub(in crate::lane) fn pause(&self, now: Nanos) {
        lock(&self.0).since = Some(now);
    }

    pub(in crate::lane) fn resume(&self, now: Nanos) {
        let ended = self.total(now);
        *lock(&self.0) = PauseTimes { ended, since: None };
    }

    pub(in crate::lane) fn total(&self, now: Nanos) -> Duration {
        let times = lock(&self.0);
        times.ended + now.since(times.since.unwrap_or(now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_counts_while_it_lasts_and_afterwards() {
        let pauses = Pauses::default();
        pauses.pause(Nanos(10));
        pauses.resume(Nanos(13));
        assert_eq!(pauses.total(Nanos(20)).as_nanos(), 3);
        pauses.pause(Nanos(20));
        assert_eq!(pauses.total(Nanos(25)).as_nanos(), 8);
    }
}
