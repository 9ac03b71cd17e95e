//! Between steps and tower's services.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use tower::Service;

use super::compiled::{Action, Start};
use crate::cx::Cx;
use crate::error::{BoxError, StepError};
use crate::guard;

/// A step as a tower service, which is what [`StepBuilder::layer`](crate::StepBuilder::layer) wraps.
///
/// Its error converts back to the step's own, with its type, line and class.
pub struct StepService<T, O> {
    start: Start,
    types: PhantomData<fn(T) -> O>,
}

impl<T, O> StepService<T, O> {
    pub(super) fn new(start: Start) -> Self {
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
        let raw = cx.raw;
        // The step is called when polled, and its panic made an error here: under a `Buffer`,
        // `call` runs on a worker that every lane depends on.
        Box::pin(async move {
            let output =
                guard::catch_async(async move { finish(start(&raw.core, &raw.scope)).await }).await;
            let output = output.map_err(StepError::into_std)?;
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

impl Action {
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
        Self::closure(move |cx| async move {
            let mut service = service;
            poll_fn(|task| service.poll_ready(task).map_err(convert)).await?;
            finish(service.call(cx)).await.map_err(convert)
        })
    }
}

/// Awaits a future and then drops it. A plain `.await` leaks the output if that drop panics.
async fn finish<F: Future>(future: F) -> F::Output {
    let mut future = pin!(Some(future));
    let output = future.as_mut().as_pin_mut().expect("it was just set").await;
    future.set(None);
    output
}
