//! How a lane's cleanups went, and what a run has left for a sweep.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::actor::Actor;
use super::nanos::Nanos;

/// What became of a cleanup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CleanupStatus {
    /// It is registered and has not started. In a report, the process died first.
    Pending,
    /// It is under way. In a report, the process died meanwhile.
    Running,
    /// It ran and passed.
    Passed,
    /// It erred, panicked or overran its limit.
    Failed,
    /// [`Run::keep_on_failure`](crate::Run::keep_on_failure) held it back.
    Withheld,
    /// An abort, or the runtime's shutdown, cut it short or kept it from starting.
    Abandoned,
    /// A later version wrote a status that this one does not know.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for CleanupStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Pending => "not started",
            Self::Running => "unfinished",
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Withheld => "withheld",
            Self::Abandoned => "abandoned",
            Self::Unknown => "unknown",
        })
    }
}

/// One cleanup from [`Cx::defer`](crate::Cx::defer). Unless it passed, something may be left over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CleanupReport {
    pub(crate) by: Actor,
    pub(crate) status: CleanupStatus,
    #[serde(rename = "start_ns", default, skip_serializing_if = "Option::is_none")]
    pub(crate) start: Option<Nanos>,
    #[serde(rename = "end_ns", default, skip_serializing_if = "Option::is_none")]
    pub(crate) end: Option<Nanos>,
    /// Whether it removes something that is described for a sweep.
    #[serde(rename = "sweepable", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_sweepable: bool,
}

impl CleanupReport {
    /// Its name.
    pub fn name(&self) -> &str {
        self.by.name()
    }

    /// The cleanup, as its notes, artifacts and failure name it.
    pub fn by(&self) -> &Actor {
        &self.by
    }

    /// What became of it.
    pub fn status(&self) -> CleanupStatus {
        self.status
    }

    /// When it started, since the run began.
    pub fn start(&self) -> Option<Duration> {
        self.start.map(Nanos::duration)
    }

    /// How long it ran, or zero if it did not end.
    pub fn duration(&self) -> Duration {
        self.start.zip(self.end).map_or(Duration::ZERO, |(start, end)| end.since(start))
    }
}

/// What a report folder's ledger listed when the run ended, or when its report was loaded. It is
/// no part of the stored report, since a sweep changes it.
#[derive(Clone, Debug)]
pub(crate) struct Leftovers {
    pub(crate) folder: PathBuf,
    /// The test binary that can sweep it.
    pub(crate) program: Option<String>,
    /// Each as a line that is safe for a terminal, with the lane that it is of.
    pub(crate) resources: Vec<(String, String)>,
    /// Why some of the ledger could not be read.
    pub(crate) damage: Option<String>,
}

impl Leftovers {
    pub(crate) fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.damage.is_none()
    }
}
