//! One process, as the coordinator sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use crate::distributed::message::{FailureNews, Joining, ProcessId};
use crate::distributed::pace::{HEARTBEATS, LONGEST_PAUSE, THROTTLED_PATIENCE};
use crate::report::{Nanos, Verdict};
use crate::store::Registration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::distributed) enum MemberStage {
    /// It is in its setup.
    Joined,
    Ready,
    Withdrawn,
    Done(Verdict),
    Lost,
}

#[derive(Debug)]
pub(in crate::distributed) struct Member {
    pub(in crate::distributed) id: ProcessId,
    pub(in crate::distributed) joining: Joining,
    pub(in crate::distributed) stage: MemberStage,
    /// It may still need keys for its setup's cleanups, but has no say in the run.
    pub(in crate::distributed) is_refused: bool,
    /// When its own clock read zero, by the server's.
    pub(in crate::distributed) started: Timestamp,
    pub(in crate::distributed) first_failure: Option<FailureNews>,
    pub(super) resources: BTreeMap<u64, Registration>,
    last_heard: Timestamp,
    last_number: u64,
    silence: Duration,
}

impl Member {
    pub(super) fn new(id: ProcessId, joining: Joining, now: Timestamp) -> Self {
        Self {
            id,
            joining,
            stage: MemberStage::Joined,
            is_refused: false,
            started: now,
            last_heard: now,
            first_failure: None,
            resources: BTreeMap::new(),
            last_number: 0,
            silence: Duration::ZERO,
        }
    }

    pub(in crate::distributed) fn name(&self) -> &str {
        &self.joining.name
    }

    pub(super) fn is_active(&self) -> bool {
        !matches!(self.stage, MemberStage::Done(_) | MemberStage::Lost)
    }

    /// Notes an envelope, and says whether its messages are to be acted on.
    pub(super) fn hear(&mut self, number: u64, sent: Nanos, now: Timestamp) -> bool {
        if number <= self.last_number || self.stage == MemberStage::Lost {
            return false;
        }
        (self.last_number, self.last_heard, self.silence) = (number, now, Duration::ZERO);
        // The envelope that travelled fastest tells best.
        self.started = self.started.min(now.checked_sub(sent.duration()).unwrap_or(now));
        true
    }

    /// Counts the time between two envelopes of anyone, and says whether it is now to be given up.
    ///
    /// A long gap means that nobody got through, as when the server restarts, so it counts little.
    pub(super) fn stay_silent(&mut self, gap: Duration, is_throttled: bool) -> bool {
        let lost_after = self.joining.lost_after;
        // Whole numbers, since every machine must get the same.
        let part = |gap: Duration| {
            gap.min(LONGEST_PAUSE) * lost_after.as_secs().min(600) as u32
                / THROTTLED_PATIENCE.as_secs() as u32
        };
        self.silence += if is_throttled { part(gap) } else { gap.min(lost_after / HEARTBEATS * 2) };
        self.is_active() && self.silence >= lost_after
    }

    pub(in crate::distributed) fn first_missed_heartbeat(&self) -> Timestamp {
        self.last_heard.checked_add(self.joining.lost_after / HEARTBEATS).unwrap_or(self.last_heard)
    }

    /// A time of its own clock, by the server's.
    pub(in crate::distributed) fn server_time(&self, at: Duration) -> Timestamp {
        self.started.checked_add(at).unwrap_or(self.last_heard)
    }

    /// A time of the server's clock by its own, or zero if that was before it started.
    pub(in crate::distributed) fn own_time(&self, at: Timestamp) -> Nanos {
        between(self.started, at).into()
    }
}

/// Zero if `later` is not.
pub(in crate::distributed) fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).max(SignedDuration::ZERO).unsigned_abs()
}
