//! The streams of `wake_on`.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use futures::stream::{self, BoxStream, Stream, StreamExt};

/// How many items are taken in one poll, so that a stream which is always ready cannot hold the thread.
const BURST: usize = 1024;

#[derive(Default)]
pub(super) struct Changes<'a> {
    stream: Option<BoxStream<'a, ()>>,
    /// Whether an item has come since the latest probe started.
    pub(super) seen: bool,
}

impl<'a> Changes<'a> {
    pub(super) fn add(&mut self, changes: impl Stream + Send + 'a) {
        let changes = changes.map(drop);
        self.stream = Some(match self.stream.take() {
            Some(earlier) => stream::select(earlier, changes).boxed(),
            None => changes.boxed(),
        });
    }

    /// Runs `work` while taking items. With `interrupt`, an item ends it and gives `None`.
    pub(super) async fn during<O>(
        &mut self,
        interrupt: bool,
        work: impl Future<Output = O>,
    ) -> Option<O> {
        let mut work = pin!(work);
        poll_fn(|task| {
            let outcome = work.as_mut().poll(task);
            self.drain(task);
            match outcome {
                Poll::Pending if interrupt && self.seen => Poll::Ready(None),
                outcome => outcome.map(Some),
            }
        })
        .await
    }

    fn drain(&mut self, task: &mut Context<'_>) {
        for _ in 0..BURST {
            match self.stream.as_mut().map(|stream| stream.poll_next_unpin(task)) {
                Some(Poll::Ready(Some(()))) => self.seen = true,
                Some(Poll::Ready(None)) => self.stream = None,
                Some(Poll::Pending) | None => break,
            }
        }
    }
}
