//! The engine's promises, tested through the public API.
#![allow(clippy::unit_arg, reason = "`Ok(cx.note(..))` keeps a step to one line")]

mod api;
mod background;
mod barriers;
mod cancellation;
mod cleanups;
mod comparison;
mod errors;
mod events;
mod freeze;
mod lanes;
mod limits;
mod locks;
mod mermaid;
mod monitors;
mod panics;
mod plans;
mod races;
mod retries;
mod runs;
mod selection;
mod services;
mod snapshots;
mod spans;
mod summary;
mod support;
mod timeouts;
mod waits;
mod wide;
