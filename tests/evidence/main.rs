//! Real programs, copied files and secrets.
#![cfg(unix)]
#![allow(clippy::unit_arg, reason = "`Ok(cx.note(..))` keeps a step to one line")]

#[cfg(feature = "process")]
mod commands;
#[cfg(all(target_os = "linux", feature = "process"))]
mod containment;
#[cfg(feature = "process")]
mod endings;
mod files;
#[cfg(feature = "process")]
mod hidden_secrets;
mod ports_and_folders;
#[cfg(feature = "process")]
mod processes;
mod random_secrets;
mod scratch;
mod secrets;
#[allow(dead_code, reason = "the engine's tests use the rest")]
#[path = "../engine/support.rs"]
mod support;
