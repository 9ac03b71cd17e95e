//! Selecting and admitting lanes, stopping them, and gathering the report.
//!
//! A [`Run`] is only a description, which the methods in [`options`] fill in. Awaiting it hands it
//! to the [`supervisor`].

mod admission;
mod builder;
mod checks;
mod earlier;
mod finish;
mod future;
mod lane_list;
mod monitor;
mod options;
mod outputs;
mod pace;
mod refusal;
mod secrets;
mod selector;
mod split;
mod stop_signals;
mod strictness;
mod supervisor;
mod targets;

pub use builder::Run;
pub use future::RunFuture;
pub(crate) use refusal::refusal;
