//! The error a step returns.

mod macros;
mod step;
mod wording;

pub use step::{BoxError, StepError, StepResult, WaitError};
pub(crate) use step::{Class, Original, Skip, SourceLine, quotes};
pub(crate) use wording::Wording;
