//! Holding a hook back while the disk is behind, so that its artifacts do not pile up in memory.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::future::BoxFuture;

use crate::cx::{Output, Work};
use crate::error::StepResult;
use crate::lane::parts::pauses::Pauses;
use crate::runtime::RunState;

/// A hook that is polled only while the journal has room. A check at its start would not do, since
/// most hooks attach after an `await`, by when all have started.
pub(super) struct PacedHook {
    hook: Work,
    run: Arc<RunState>,
    pauses: Arc<Pauses>,
    room: Option<BoxFuture<'static, ()>>,
}

impl PacedHook {
    pub(super) fn new(hook: Work, run: Arc<RunState>, pauses: Arc<Pauses>) -> Self {
        Self { hook, run, pauses, room: None }
    }
}

impl Future for PacedHook {
    type Output = StepResult<Output>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { hook, run, pauses, room } = self.get_mut();
        if room.is_none() && run.sinks().journal.as_ref().is_some_and(|it| !it.has_room()) {
            pauses.pause(run.now());
            *room = Some(Box::pin(wait_for_room(run.clone())));
        }
        if let Some(waiting) = room {
            ready!(waiting.as_mut().poll(task));
            *room = None;
            pauses.resume(run.now());
        }
        Pin::new(hook).poll(task)
    }
}

async fn wait_for_room(run: Arc<RunState>) {
    if let Some(journal) = &run.sinks().journal {
        journal.room().await;
    }
}
