//! Resources that are described for a sweep, and sweeps of them.
#![allow(clippy::unit_arg, reason = "`Ok(cx.note(..))` keeps a step to one line")]

mod cloud;
mod cuts;
mod ledgers;
mod other_runs;
#[cfg(all(target_os = "linux", feature = "process"))]
mod processes;
mod registering;
#[allow(dead_code)]
#[path = "../engine/support.rs"]
mod support;
mod sweeping;
