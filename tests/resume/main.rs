//! Going on from a failure: pauses, and runs that resume a saved state.
#![allow(clippy::unit_arg, reason = "`Ok(cx.note(..))` keeps a step to one line")]

mod children;
#[allow(dead_code)]
#[path = "../sweep/cloud.rs"]
mod cloud;
mod going_back;
mod pauses;
#[cfg(all(target_os = "linux", feature = "process"))]
mod programs;
mod refusals;
mod restoring;
mod standing;
mod state;
mod stored;
#[allow(dead_code)]
#[path = "../engine/support.rs"]
mod support;
