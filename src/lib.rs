//! An async step engine for test harnesses.
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod backoff;
mod cx;
mod error;
mod guard;
#[cfg(feature = "harness")]
pub mod harness;
mod hash;
mod lane;
mod limits;
mod output;
mod plan;
mod report;
pub mod risk;
mod run;
mod shape;
mod sync;
mod text;
mod wait;

#[cfg(feature = "capture")]
pub use cx::CaptureLayer;
pub use cx::{AttachError, Background, Cx, KeyGuard, LockError, OrderError, OutputError};
pub use error::{BoxError, StepError, StepResult, WaitError};
pub use lane::Stop;
pub use limits::Limits;
pub use output::LoadError;
pub use plan::{Plan, PlanBuilder, PlanError, Retry, StepBuilder, StepService};
pub use report::{
    Activity, ActivityKind, Actor, Artifact, CleanupReport, CleanupStatus, Event, EventKind,
    Failure, FailureGroup, FailureKind, LaneId, LaneReport, LogLine, Mark, MergeError, Note,
    Origin, Outage, Report, RunFailed, Snapshot, Status, StepReport, StopCause, Verdict,
};
pub use run::{Run, RunFuture};
pub use shape::Handle;
pub use wait::{Monitor, Observed, Wait};
