//! An async step engine for end-to-end tests.
//!
//! A [`Plan`] is a graph of fallible async steps. A [`Run`] applies plans to targets, each in a
//! fail-fast lane of its own, and gives a [`Report`]. At a failure the lane's hooks take a snapshot
//! before anything is cancelled, retried or cleaned up.
//!
//! ```
//! use laneway::{Plan, ensure};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), laneway::BoxError> {
//! let mut plan = Plan::<u32>::builder("pools");
//! plan.step("scale up", async |cx| {
//!     cx.defer("scale back", async |_cx| Ok(()));
//!     ensure!(*cx.target() != 2, "quota exceeded");
//!     Ok(())
//! });
//! plan.snapshot("state", async |cx, _failure| Ok(cx.attach_json("pool.json", cx.target())?));
//!
//! let report = plan.build()?.run(1..=3).await;
//! let failure = report.failure().unwrap();
//! assert_eq!((failure.name(), failure.message()), ("scale up", "quota exceeded"));
//! assert_eq!(failure.artifact("pool.json").unwrap().read()?, b"2");
//! # Ok(()) }
//! ```
//!
//! | To | See |
//! |---|---|
//! | declare steps, hooks and limits | [`PlanBuilder`], [`StepBuilder`], [`Retry`] |
//! | write a step | [`Cx`], [`StepError`], [`ensure!`], [`ensure_eq!`] |
//! | wait for a state, or watch one | [`Wait`], [`Monitor`] |
//! | run a command or a server | `Cx::exec`, `Cx::process` |
//! | set the policy between lanes, and the outputs | [`Run`] |
//! | share a setup, or start child lanes | [`Run::setup`], [`Cx::run`] |
//! | read the outcome | [`Report`], [`LaneReport`], [`Failure`] |
//! | remove what a killed run has left | [`Resource`], [`Sweep`] |
//! | tell a new failure from a known flake | [`risk`] |
//!
//! The features `html`, `junit`, `process` and `progress` are on by default. `capture` adds a
//! `tracing` layer, `harness` makes runs into tests, and `cli` builds the `laneway` program. The
//! manual is in the package's `docs` folder.

#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod backoff;
mod blocking;
mod copy;
mod cx;
mod error;
mod file;
mod graph;
mod guard;
#[cfg(feature = "harness")]
pub mod harness;
mod hash;
mod journal;
mod lane;
mod limits;
mod output;
mod plan;
#[cfg(all(unix, feature = "process"))]
mod process;
mod redact;
mod report;
pub mod risk;
mod run;
mod runtime;
mod shape;
mod sweep;
mod text;
mod wait;
mod watchdog;

#[cfg(feature = "capture")]
pub use cx::CaptureLayer;
#[cfg(all(unix, feature = "process"))]
pub use cx::Exec;
pub use cx::{AttachError, Background, Cx, KeyGuard, LockError, OrderError, OutputError, Resource};
pub use error::{BoxError, StepError, StepResult, WaitError};
pub use journal::LoadError;
pub use limits::Limits;
pub use plan::{Plan, PlanBuilder, PlanError, Retry, StepBuilder, StepService};
#[cfg(all(unix, feature = "process"))]
pub use process::{Executed, Process};
pub use report::{
    Activity, ActivityKind, Actor, Artifact, CleanupReport, CleanupStatus, Event, EventKind,
    Failure, FailureGroup, FailureKind, LaneId, LaneReport, LogLine, Mark, MergeError, Note,
    Origin, Outage, Report, RunFailed, Snapshot, Status, StepReport, StopCause, Verdict,
};
pub use run::{Run, RunFuture, Wave};
pub use runtime::Stop;
pub use shape::Handle;
pub use sweep::Sweep;
pub use wait::{Monitor, Observed, Wait};

/// Has the tests compile and run the code in the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    mod readme {}
    #[doc = include_str!("../docs/guide.md")]
    mod guide {}
    #[cfg(all(feature = "html", feature = "junit", feature = "progress"))]
    #[doc = include_str!("../docs/outputs.md")]
    mod outputs {}
    #[cfg(feature = "harness")]
    #[doc = include_str!("../docs/ci.md")]
    mod ci {}
    #[cfg(all(unix, feature = "process"))]
    #[doc = include_str!("../docs/processes.md")]
    mod processes {}
    #[cfg(feature = "harness")]
    #[doc = include_str!("../docs/sweeps.md")]
    mod sweeps {}
    #[doc = include_str!("../docs/suites.md")]
    mod suites {}
    #[doc = include_str!("../docs/secrets.md")]
    mod secrets {}
    #[doc = include_str!("../docs/shards.md")]
    mod shards {}
    #[doc = include_str!("../docs/risk.md")]
    mod risk {}
}
