//! The engine's promises, tested through the public API.

mod api;
mod background;
mod barriers;
mod cancellation;
mod cleanups;
mod errors;
mod events;
mod freeze;
mod lanes;
mod limits;
mod locks;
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
