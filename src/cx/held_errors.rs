//! Failing a lane whose task is dropped while the error of a wait or command may be on its way out of it.
//!
//! An error can be passed anywhere, so only its drop shows who has held it. One that goes with the task was the task's.
//! One that a tokio task got may still be there, on its way to the task, unless the lane itself drops it in the end.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};
use smol_str::SmolStr;

use super::checks::{FailedCheck, PolledBy};
use super::context::RawCx;
use super::last_look::has_had_its_time;
use super::shared::LaneShared;
use crate::error::StepError;
use crate::guard::lock;
use crate::report::Actor;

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
        errors.sort_by_key(|it| it.at);
        let cx = *this.cx;
        if let Some(lost) = errors.iter().find(|it| !it.is_held()) {
            let how = "it still held an error when it was dropped (`join` the task, or else drop the error or \
                `stop` the task)";
            return cx.fail(lost.lost(how));
        }
        errors.retain(|it| it.by == PolledBy::TokioTask && has_had_its_time(cx, it));
        if !errors.is_empty() && cx.scope().hook().is_none() {
            let started_by = cx.scope().step().map(|it| cx.lane().id().outline.step(it).clone());
            let task = DroppedTask { by: cx.actor(), started_by, errors };
            cx.lane().with(|state| state.dropped_tasks.push(task));
        }
    }
}

/// A task that was dropped while the errors of tokio tasks were held elsewhere.
pub(crate) struct DroppedTask {
    pub(crate) by: Actor,
    pub(crate) started_by: Option<SmolStr>,
    errors: Vec<Arc<FailedCheck>>,
}

impl DroppedTask {
    /// Those of the lane's latest attempt.
    #[inline]
    pub(crate) fn take_all(lane: &LaneShared) -> Vec<Self> {
        let mut all = lane.if_any(|state| std::mem::take(&mut state.dropped_tasks));
        all.retain(|it| it.by.lane_attempt == lane.lane_attempt());
        all
    }

    /// Its failure, once the lane has let go of all that it held.
    pub(crate) fn lost_error(&self) -> Option<StepError> {
        let how = "it may have been awaiting a `tokio::spawn` whose error has not come back to the lane (`join` or \
            `stop` the task, or keep only the error's text)";
        Some(self.errors.iter().find(|it| !it.error.has_reached_lane())?.lost(how))
    }
}
