//! An async step engine for test harnesses.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod backoff;
mod error;
mod guard;
mod hash;
mod limits;
mod report;
mod shape;
mod text;

pub use error::{BoxError, StepError, StepResult, WaitError};
pub use limits::Limits;
pub use report::{
    Activity, ActivityKind, Actor, Artifact, CleanupReport, CleanupStatus, Event, EventKind,
    Failure, FailureGroup, FailureKind, LaneId, LaneReport, LogLine, Mark, MergeError, Note,
    Origin, Outage, Report, RunFailed, Snapshot, Status, StepReport, StopCause, Verdict,
};
pub use shape::Handle;
