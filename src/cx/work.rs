use std::pin::Pin;
use std::task::{Context, Poll};

use super::output::Output;
use super::scope::Scope;
use crate::error::StepResult;

/// Any user code, ready to be polled by a lane.
pub(crate) struct Work(Pin<Box<dyn Erased>>);

/// A future whose output's type is erased as it is returned. An adapter around the future would
/// do the same, at the cost of copying it.
trait Erased: Send {
    fn poll_erased(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<StepResult<Output>>;
}

impl<O: Send + Sync + 'static, F: Future<Output = StepResult<O>> + Send> Erased for F {
    fn poll_erased(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<StepResult<Output>> {
        self.poll(task).map_ok(Output::new)
    }
}

/// Calls a cleanup, monitor or task in the scope that the lane gives it. This is user code.
pub(crate) type Start = Box<dyn FnOnce(Scope) -> Work + Send>;

impl Work {
    #[inline]
    pub(crate) fn new<O: Send + Sync + 'static>(
        future: impl Future<Output = StepResult<O>> + Send + 'static,
    ) -> Self {
        Self(Box::pin(future))
    }

    /// Allocates first, so that the future can be built in place. A step's may be kilobytes.
    #[inline(always)]
    pub(crate) fn build<O, F>(make: impl FnOnce() -> F) -> Self
    where
        O: Send + Sync + 'static,
        F: Future<Output = StepResult<O>> + Send + 'static,
    {
        Self(Box::<F>::into_pin(Box::write(Box::new_uninit(), make())))
    }
}

impl Future for Work {
    type Output = StepResult<Output>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll_erased(task)
    }
}
