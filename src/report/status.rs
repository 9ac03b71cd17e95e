//! How steps, lanes and runs end.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a step or a lane ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It passed at the first attempt.
    Passed,
    /// A step that passed after a failed attempt, or a lane in which a retry or rerun answered every
    /// failure.
    Flaky,
    /// It failed, and no retry or rerun answered that.
    Failed,
    /// It chose not to run, which is no failure.
    Skipped,
    /// It was stopped while under way.
    Cancelled,
    /// It never started, or is a lane that began no step before the run had too many failures.
    NotRun,
    /// It was still under way when the process died, or a later version wrote a status that this
    /// one does not know.
    #[serde(other)]
    Unknown,
}

impl Status {
    /// Every status, the worst first.
    pub(crate) const ALL: [Self; 7] = [
        Self::Failed,
        Self::Unknown,
        Self::Cancelled,
        Self::NotRun,
        Self::Flaky,
        Self::Skipped,
        Self::Passed,
    ];

    /// Whether this is `Passed`, `Flaky` or `Skipped`.
    #[must_use]
    pub fn is_success(self) -> bool {
        matches!(self, Self::Passed | Self::Flaky | Self::Skipped)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Flaky => "flaky",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
            Self::Cancelled => "cancelled",
            Self::NotRun => "not run",
            Self::Unknown => "unknown",
        })
    }
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// Something was tested, every lane passed, was flaky or was skipped, and the run had no failure
    /// of its own.
    Passed,
    /// A lane, a monitor or the run itself failed.
    Failed,
    /// Nothing failed, but some lane or monitor was cancelled or never started.
    Cancelled,
    /// The journal ends before the run did: the process was killed, or is still running.
    Incomplete,
    /// A later version wrote a verdict that this one does not know.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Incomplete => "incomplete",
            Self::Unknown => "unknown",
        })
    }
}

/// Why a run stopped before every lane had run to its own end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StopCause {
    /// The run was set up wrongly, so nothing started.
    Refused,
    /// As many lanes failed as [`Run::max_failures`](crate::Run::max_failures) allows.
    MaxFailures,
    /// [`Run::timeout`](crate::Run::timeout) passed.
    Timeout,
    /// One of the run's monitors failed.
    Monitor,
    /// The signal of [`Run::cancel_on`](crate::Run::cancel_on) came.
    Cancelled,
    /// The run's future was dropped.
    Dropped,
    /// The signal of [`Run::abort_on`](crate::Run::abort_on) came.
    Aborted,
    /// The run's [setup](crate::Run::setup) failed.
    Setup,
    /// A lane failed in one of the run's [waves](crate::Run::waves), so no later wave started.
    Wave,
    /// This process of a distributed run lost touch with the others.
    CutOff,
    /// A lane had passed the step of [`Run::until_step`](crate::Run::until_step).
    Until,
    /// A later version wrote a cause that this one does not know.
    #[serde(other)]
    Unknown,
}

impl StopCause {
    /// Whether the run was stopped by a failure of its own lanes, monitors or setup.
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::MaxFailures | Self::Monitor | Self::Setup | Self::Wave | Self::CutOff)
    }
}

impl fmt::Display for StopCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Refused => "the run was refused",
            Self::MaxFailures => "the run reached its limit of failed lanes",
            Self::Timeout => "the run's timeout passed",
            Self::Monitor => "a monitor of the run failed",
            Self::Setup => "the setup failed",
            Self::Wave => "a wave had a failed lane",
            Self::Cancelled => "the run was cancelled",
            Self::Dropped => "the run's future was dropped",
            Self::Aborted => "the run was aborted",
            Self::CutOff => "a process was cut off from the others",
            Self::Until => "the step that it was to run until has passed",
            Self::Unknown => "the run was stopped",
        })
    }
}
