//! What can be worked out from a report: which failures are alike, how its rows are related, and
//! the digest that every output draws.

mod comparison;
// Some parts of these two are drawn only by the page, or only by JUnit.
#[cfg_attr(not(all(feature = "html", feature = "junit")), allow(dead_code))]
pub(crate) mod digest;
mod groups;
#[cfg_attr(not(all(feature = "html", feature = "junit")), allow(dead_code))]
pub(crate) mod rows;

pub use groups::FailureGroup;
