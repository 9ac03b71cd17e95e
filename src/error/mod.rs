//! The error a step returns.

mod diff;
mod macros;
mod step;

pub use diff::difference;

pub use step::{BoxError, StepError, StepResult, WaitError};
pub(crate) use step::{Class, ErrorTracker, Original, Skip, SourceLine, Wording, quotes};
