//! What can be worked out from reports: which failures are alike, how rows are related, the digest
//! that every output draws, one report from those of shards, processes and reruns, and risk.

mod comparison;
pub(crate) mod differences;
// Some parts of these two are drawn only by the page, or only by JUnit.
#[cfg_attr(not(all(feature = "html", feature = "junit")), allow(dead_code))]
pub(crate) mod digest;
mod groups;
mod join;
mod merge;
mod processes;
mod rerun;
pub mod risk;
#[cfg_attr(not(all(feature = "html", feature = "junit")), allow(dead_code))]
pub(crate) mod rows;

pub use groups::FailureGroup;
pub use join::MergeError;
#[cfg(feature = "harness")]
pub(crate) use rerun::apply_reruns;
