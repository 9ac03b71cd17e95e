//! Polling until something holds, and watching that it keeps holding.

mod changes;
mod conditions;
mod monitor;
mod poller;
mod probe;
mod progress;

pub use conditions::{Observed, Wait};
pub use monitor::Monitor;
