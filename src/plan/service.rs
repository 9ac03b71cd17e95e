//! Between steps and tower's services.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project::pin_project;
use tower::Service;

use super::compiled::{StepBody, StepStart};
use crate::cx::Cx;
use crate::error::{BoxError, StepError};
use crate::guard;

/// A step as a tower service, which is what [`StepBuilder::layer`](crate::StepBuilder::layer) wraps.
///
/// Its error converts back to the step's own, with its type, line and class.
pub struct StepService<T, O> {
    start: StepStart,
    types: PhantomData<fn(T) -> O>,
}

impl<T, O> StepService<T, O> {
    pub(super) fn new(start: StepStart) -> Self {
        Self { start, types: PhantomData }
    }
}

impl<T, O: Send + Sync + 'static> Service<Cx<T>> for StepService<T, O> {
    type Response = O;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<O, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, cx: Cx<T>) -> Self::Future {
        let start = self.start.clone();
        let raw = cx.into_raw();
        // The step is called when polled, and its panic made an error here: under a `Buffer`,
        // `call` runs on a worker that every lane depends on.
        Box::pin(async move {
            let step = async { raw.guarded(guard::catch(|| start(raw.clone()))?).await };
            let output = step.await.map_err(StepError::into_std)?;
            Ok(Arc::into_inner(output.typed()).expect("nothing else has seen the output yet"))
        })
    }
}

impl<T, O> Clone for StepService<T, O> {
    fn clone(&self) -> Self {
        Self::new(self.start.clone())
    }
}

impl<T, O> fmt::Debug for StepService<T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepService").finish_non_exhaustive()
    }
}

impl StepBody {
    /// Clones the service for each attempt, makes the clone ready and calls it.
    pub(super) fn service<T: 'static, S>(service: S, declared: &'static Location<'static>) -> Self
    where
        S: Service<
                Cx<T>,
                Response: Send + Sync + 'static,
                Error: Into<StepError>,
                Future: Send + 'static,
            >,
        S: Clone + Send + Sync + 'static,
    {
        let convert = move |error: S::Error| {
            let mut error: StepError = error.into();
            // An error that the service itself made gets this file's line, which helps nobody.
            let line = &mut error.class_mut().line;
            if line.as_ref().is_some_and(|line| line.file == file!()) {
                *line = Some(declared.into());
            }
            error
        };
        Self::closure(move |cx: Cx<T>| async move {
            let (mut service, raw) = (service, cx.raw().clone());
            poll_fn(|task| service.poll_ready(task).map_err(convert)).await?;
            raw.guarded(Converted { future: service.call(cx), convert }).await
        })
    }
}

/// A service's future, with its error converted. Unlike `map_err`, this does not drop the future as
/// it ends, where a panic would leak its output.
#[pin_project]
struct Converted<F, C> {
    #[pin]
    future: F,
    convert: C,
}

impl<O, E, F: Future<Output = Result<O, E>>, C: Fn(E) -> StepError> Future for Converted<F, C> {
    type Output = Result<O, StepError>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.future.poll(task).map_err(this.convert)
    }
}
