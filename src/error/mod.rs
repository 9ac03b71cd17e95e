//! The error a step returns.

mod diff;
mod macros;
mod step;
mod tracked;

pub use diff::difference;

pub use step::{BoxError, StepError, StepResult, WaitError};
pub(crate) use step::{Class, Original, Skip, SourceLine, Wording, quotes};
pub(crate) use tracked::{TrackedError, in_lane, is_in_lane};
