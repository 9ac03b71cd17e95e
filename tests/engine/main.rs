//! The engine's promises, tested through the public API.
#![allow(clippy::unit_arg, reason = "`Ok(cx.note(..))` keeps a step to one line")]

mod api;
mod background;
mod barriers;
mod blocking;
mod cancellation;
mod cleanups;
mod comparison;
mod errors;
mod events;
mod freeze;
mod lanes;
mod last_look;
mod lent_keys;
mod limits;
mod locks;
mod mermaid;
mod monitors;
mod panics;
mod plans;
mod races;
mod recovery;
mod retries;
mod runs;
mod selection;
mod services;
mod snapshots;
mod spans;
mod summary;
mod support;
mod task_ends;
mod timeouts;
mod waits;
mod warnings;
mod wide;
