//! User code and its output, without their types.

use std::any::{Any, TypeId};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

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
    pub(crate) fn new<O: Send + Sync + 'static>(
        future: impl Future<Output = StepResult<O>> + Send + 'static,
    ) -> Self {
        Self(Box::pin(future))
    }
}

impl Future for Work {
    type Output = StepResult<Output>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.as_mut().poll_erased(task)
    }
}

/// A step's output without its type. `()` takes no allocation, and the box lets a result fit in registers.
#[derive(Clone)]
pub(crate) struct Output(Option<Box<Arc<dyn Any + Send + Sync>>>);

impl Output {
    pub(crate) const UNIT: Self = Self(None);

    pub(crate) fn new<O: Send + Sync + 'static>(value: O) -> Self {
        if TypeId::of::<O>() == TypeId::of::<()>() {
            return Self::UNIT;
        }
        let mut value = Some(value);
        // Work that wraps other work has an output that is erased already.
        if let Some(erased) = (&mut value as &mut dyn Any).downcast_mut::<Option<Self>>() {
            return erased.take().unwrap_or(Self(None));
        }
        Self(value.map(|value| Box::new(Arc::new(value) as _)))
    }

    pub(crate) fn is_unit(&self) -> bool {
        self.0.is_none()
    }

    /// Whether it is `false`, bare or in an `Option` or a `Vec`.
    pub(crate) fn is_false(&self) -> bool {
        self.0.as_ref().is_some_and(|value| {
            value.downcast_ref() == Some(&false)
                || value.downcast_ref() == Some(&Some(false))
                || value.downcast_ref::<Vec<bool>>().is_some_and(|all| all.contains(&false))
        })
    }

    /// `None` for `()`.
    pub(crate) fn into_value(self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0.map(|value| *value)
    }

    pub(crate) fn typed<O: Send + Sync + 'static>(self) -> Arc<O> {
        let value = self.into_value().unwrap_or_else(|| Arc::new(()));
        value.downcast().expect("a handle has the type of its step's output")
    }
}
