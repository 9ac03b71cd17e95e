//! An async step engine for end-to-end tests.
//!
//! A [`Plan`] is a graph of fallible async steps. A [`Run`] applies plans to targets, each in a
//! fail-fast lane of its own, and gives a [`Report`]. At a failure the lane's hooks take a snapshot
//! before anything is cancelled, retried or cleaned up.
//!
//! If you are new here, start with the [tutorial](#tutorial) below. The [guide](#guide) after it has
//! a page for each task. To look something up in the API, start from this table:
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
//! `tracing` layer, `harness` makes runs into tests, `cli` builds the `laneway` program, and
//! `temporal` shares a run between machines.
//!
// `manual` has these pages' doctests.
#![cfg_attr(not(doctest), doc = include_str!("manual/links.md"))]
#![cfg_attr(not(doctest), doc = include_str!("../docs/tutorial.md"))]
#![cfg_attr(not(doctest), doc = concat!("\n", include_str!("../docs/guide.md")))]
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod analysis;
mod backoff;
mod blocking;
mod copy;
mod cx;
#[cfg(feature = "temporal")]
mod distributed;
mod error;
mod expression;
mod file;
mod graph;
mod guard;
#[cfg(feature = "harness")]
pub mod harness;
mod hash;
mod lane;
mod limits;
#[cfg(doc)]
pub mod manual;
mod output;
mod plan;
#[cfg(feature = "process")]
mod process;
mod redact;
mod report;
mod run;
mod runtime;
mod shape;
mod store;
mod sweep;
mod text;
mod unchecked;
#[cfg_attr(not(all(feature = "harness", feature = "temporal")), allow(dead_code))]
mod variables;
mod wait;
mod watchdog;

pub use analysis::{FailureGroup, MergeError, risk};
#[cfg(feature = "capture")]
pub use cx::CaptureLayer;
#[cfg(feature = "process")]
pub use cx::Exec;
pub use cx::{AttachError, Background, Cx, KeyGuard, LockError, OrderError, OutputError, Resource};
#[cfg(feature = "temporal")]
pub use distributed::Temporal;
#[doc(hidden)]
pub use error::difference as __difference;
pub use error::{BoxError, StepError, StepResult, WaitError};
pub use limits::Limits;
pub use output::RunFailed;
pub use plan::{Plan, PlanBuilder, PlanError, Retry, StepBuilder, StepService};
#[cfg(feature = "process")]
pub use process::{Executed, Process, Signal};
pub use report::{
    Activity, ActivityKind, Actor, Artifact, CleanupReport, CleanupStatus, Event, EventKind,
    Failure, FailureKind, LaneId, LaneReport, LogLine, Mark, Note, Origin, Outage, Report,
    Snapshot, Status, StepReport, StopCause, Verdict,
};
pub use run::{Run, RunFuture, Wave};
pub use runtime::{AfterPause, Stop};
pub use shape::Handle;
pub use store::LoadError;
pub use sweep::Sweep;
pub use wait::{Monitor, Observed, Wait};
