use std::fmt;
use std::time::Duration;

use crate::report::Nanos;
use crate::text::Time;

/// Whose limit it is. At a tie the first wins, since it is the one that rules out a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LimitKind {
    Run,
    Lane,
    LaneRetries,
    Retries,
    Attempt,
    /// That of an attempt which no other covers.
    Default,
    Hook,
    Cleanup,
}

/// A time limit. Of two, the lesser is the nearer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    at: Nanos,
    kind: LimitKind,
    length: Duration,
}

impl Limit {
    pub(super) fn new(kind: LimitKind, start: Nanos, length: Duration) -> Self {
        Self { at: start + length, kind, length }
    }

    /// The same limit, passing later because some time did not count.
    pub(super) fn postponed_to(self, at: Nanos) -> Self {
        Self { at, ..self }
    }

    pub(super) fn at(self) -> Nanos {
        self.at
    }

    /// When it began to run, had it never been postponed.
    pub(super) fn start(self) -> Nanos {
        Nanos(self.at.0.saturating_sub(Nanos::from(self.length).0))
    }

    pub(super) fn kind(self) -> LimitKind {
        self.kind
    }

    /// When it passes, if there is one.
    #[inline]
    pub(super) fn deadline(limit: Option<Self>) -> Nanos {
        limit.map_or(Nanos::NEVER, Self::at)
    }

    #[inline]
    pub(super) fn nearest(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        match (one, other) {
            (Some(one), Some(other)) => Some(one.min(other)),
            _ => one.or(other),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.kind {
            LimitKind::Run => "the run's timeout",
            LimitKind::Lane => "the lane's timeout",
            LimitKind::LaneRetries => "the lane's retry limit (within)",
            LimitKind::Retries => "the step's retry limit (within)",
            LimitKind::Attempt => "the step's timeout",
            LimitKind::Default => "the default timeout",
            LimitKind::Hook => "the snapshot timeout",
            LimitKind::Cleanup => "the cleanup timeout",
        };
        write!(f, "{name} of {}", Time(self.length))
    }
}
