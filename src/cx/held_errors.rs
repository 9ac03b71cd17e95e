//! Failing a lane whose task is dropped with the error of a wait or command, which it may have been about to return.
//!
//! An error can be passed anywhere, so only the drop shows who has held it.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};

use super::checks::FailedCheck;
use super::context::RawCx;
use crate::error::StepError;
use crate::guard::lock;

/// Those that were held anywhere in the lane at the end of a task's last look.
pub(super) type HeldErrors = Mutex<Vec<Arc<FailedCheck>>>;

#[pin_project(PinnedDrop)]
pub(super) struct WatchedTask<'a, F> {
    /// It is `None` only in the drop.
    #[pin]
    task: Option<F>,
    cx: &'a RawCx,
    errors: &'a HeldErrors,
}

impl<'a, F> WatchedTask<'a, F> {
    pub(super) fn new(task: F, cx: &'a RawCx, errors: &'a HeldErrors) -> Self {
        Self { task: Some(task), cx, errors }
    }
}

impl<F: Future> Future for WatchedTask<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let polled = this.task.as_pin_mut().map_or(Poll::Pending, |task| task.poll(context));
        // One that ends has had its say.
        polled.is_ready().then(|| lock(this.errors).clear());
        polled
    }
}

#[pinned_drop]
impl<F> PinnedDrop for WatchedTask<'_, F> {
    fn drop(self: Pin<&mut Self>) {
        let mut this = self.project();
        let mut errors = std::mem::take(&mut *lock(this.errors));
        errors.retain(|it| it.is_held());
        this.task.set(None);
        if let Some(lost) = errors.iter().filter(|it| !it.is_held()).min_by_key(|it| it.moment) {
            let problem = "it still held an error when it was dropped (`join` the task, or else drop the error or \
                `stop` the task)";
            this.cx.fail(StepError::at(lost.line, format!("{problem}: {}", lost.text)));
        }
    }
}
