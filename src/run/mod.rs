//! Selecting and admitting lanes, stopping them, and gathering the report.
//!
//! A [`Run`] is only a description, which the methods in [`options`] fill in. Awaiting it hands it
//! to the [`supervisor`], and `Cx::run` hands it to [`children`]. Both have it carried out by an
//! [`execution`].

mod admission;
mod builder;
mod checks;
mod children;
#[cfg(feature = "temporal")]
mod distribution;
mod earlier;
mod execution;
mod finish;
mod future;
mod lane_list;
#[cfg(feature = "temporal")]
mod layout;
mod monitor;
mod options;
mod outputs;
mod pace;
mod refusal;
mod register;
mod secrets;
mod selector;
mod setup;
mod split;
mod stop_signals;
#[cfg(feature = "harness")]
mod strays;
mod strictness;
mod supervisor;
mod targets;
mod verdict;
mod waves;

pub use builder::Run;
pub use future::RunFuture;
pub(crate) use refusal::refusal;
#[cfg(feature = "harness")]
pub(crate) use strays::StrayRuns;
pub use waves::Wave;
