//! Selecting and admitting lanes, stopping them, and gathering the report.

mod admission;
mod builder;
mod finish;
mod future;
mod monitors;
mod options;
mod outputs;
mod pace;
#[cfg(feature = "progress")]
mod progress;
mod rerun;
mod select;
mod signals;
mod split;
mod supervisor;
mod targets;

pub use builder::Run;
pub use future::RunFuture;
#[cfg(feature = "harness")]
pub(crate) use select::refusal;
