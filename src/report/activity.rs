//! Stretches of a lane's time.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::actor::Actor;
use super::nanos::Nanos;
use super::status::Status;

/// What an [`Activity`] was spent on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ActivityKind {
    /// One attempt of a step.
    Attempt,
    /// Waiting for a lock, a concurrency slot or a barrier.
    Queue,
    /// The delay before a retry of a step or of the lane.
    Backoff,
    /// A [`Cx::wait`](crate::Cx::wait).
    Wait,
    /// One snapshot hook.
    Hook,
    /// A monitor, from its start to its end.
    Monitor,
    /// A background task.
    Task,
    /// A later version wrote a kind that this one does not know.
    #[serde(other)]
    Unknown,
}

impl ActivityKind {
    /// How the detail starts of the wait that stands for a call of `cx.run`.
    pub(crate) const AWAITING_CHILDREN: &str = "waiting for the child lanes of";
    /// The detail of the queue that a pause is recorded as.
    pub(crate) const PAUSED: &str = "paused";
}

impl fmt::Display for ActivityKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Attempt => "attempt",
            Self::Queue => "queue",
            Self::Backoff => "backoff",
            Self::Wait => "wait",
            Self::Hook => "hook",
            Self::Monitor => "monitor",
            Self::Task => "task",
            Self::Unknown => "unknown",
        })
    }
}

/// A stretch of a lane's time: one bar of its timeline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Activity {
    pub(crate) kind: ActivityKind,
    pub(crate) by: Actor,
    #[serde(rename = "start_ns")]
    pub(crate) start: Nanos,
    #[serde(rename = "end_ns", default, skip_serializing_if = "Option::is_none")]
    pub(crate) end: Option<Nanos>,
    pub(crate) status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<Arc<str>>,
}

impl Activity {
    /// What the time was spent on.
    pub fn kind(&self) -> ActivityKind {
        self.kind
    }

    /// Who spent it.
    pub fn by(&self) -> &Actor {
        &self.by
    }

    /// When it started, since the run began.
    pub fn start(&self) -> Duration {
        self.start.duration()
    }

    /// When it ended, or `None` while it is under way.
    pub fn end(&self) -> Option<Duration> {
        self.end.map(Nanos::duration)
    }

    /// How it ended, or [`Status::Unknown`] while it is under way.
    pub fn status(&self) -> Status {
        self.status
    }

    /// For a queue, what was awaited and who held it. For a wait, what it was for and, unless it
    /// passed, what it last saw.
    pub fn detail(&self) -> Option<&str> {
        self.detail.as_deref()
    }

    #[cfg(feature = "html")]
    pub(crate) fn is_pause(&self) -> bool {
        self.kind == ActivityKind::Queue && self.detail() == Some(ActivityKind::PAUSED)
    }
}

/// A stretch in which a monitor's probes failed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outage {
    pub(crate) by: Actor,
    #[serde(rename = "start_ns")]
    pub(crate) start: Nanos,
    #[serde(rename = "end_ns")]
    pub(crate) end: Nanos,
    pub(crate) recovered: bool,
    pub(crate) probes: u32,
    pub(crate) message: Arc<str>,
}

impl Outage {
    /// The monitor that saw it.
    pub fn by(&self) -> &Actor {
        &self.by
    }

    /// When its first failed probe started, since the run began.
    pub fn start(&self) -> Duration {
        self.start.duration()
    }

    /// How long it lasted: until the next good probe started, or else as long as it was watched.
    pub fn duration(&self) -> Duration {
        self.end.since(self.start)
    }

    /// Whether a good probe ended it.
    pub fn recovered(&self) -> bool {
        self.recovered
    }

    /// How many probes failed.
    pub fn probes(&self) -> u32 {
        self.probes
    }

    /// What the first failed probe said.
    pub fn message(&self) -> &str {
        &self.message
    }
}
