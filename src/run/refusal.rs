use crate::error::{Class, StepError};

/// An error of the run itself, which has no line in the user's source.
pub(crate) fn refusal(message: String) -> StepError {
    StepError::new(message, Class::default())
}
