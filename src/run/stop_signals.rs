//! What stops a run from outside.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::error::StepError;
use crate::guard;
use crate::report::{Nanos, StopCause};
use crate::runtime::{RunState, StopLevel};

#[derive(Default)]
pub(super) struct StopSignals {
    pending: Vec<(StopCause, BoxFuture<'static, ()>)>,
    panics: Vec<(Nanos, StepError)>,
}

impl StopSignals {
    pub(super) fn add(&mut self, cause: StopCause, signal: impl Future + Send + 'static) {
        self.pending.push((cause, Box::pin(signal.map(drop))));
    }

    pub(super) fn has(&self, cause: StopCause) -> bool {
        self.pending.iter().any(|(its, _)| *its == cause)
    }

    /// Runs `work`, stopping the run for any signal that comes first or meanwhile.
    pub(super) async fn during<O>(&mut self, run: &RunState, work: impl Future<Output = O>) -> O {
        let mut work = pin!(work);
        poll_fn(|task| {
            self.poll(run, task);
            work.as_mut().poll(task)
        })
        .await
    }

    /// Drops the signals that never came, and gives every panic with its time.
    pub(super) fn close(mut self, now: Nanos) -> Vec<(Nanos, StepError)> {
        let dropped = self.pending.into_iter().filter_map(|signal| guard::discard(signal).err());
        self.panics.extend(dropped.map(|panic| (now, panic)));
        self.panics
    }

    fn poll(&mut self, run: &RunState, task: &mut Context<'_>) {
        let mut panics = Vec::new();
        let came = self.pending.extract_if(.., |(_, signal)| {
            let polled = guard::catch(|| signal.as_mut().poll(task));
            // A signal that panics can never come, so it counts as come.
            polled.map_err(|panic| panics.push(panic)) != Ok(Poll::Pending)
        });
        for (cause, signal) in came.collect::<Vec<_>>() {
            run.stop(
                if cause == StopCause::Aborted { StopLevel::Abort } else { StopLevel::Cancel },
                cause,
            );
            panics.extend(guard::discard(signal).err());
        }
        self.panics.extend(panics.into_iter().map(|panic| (run.now(), panic)));
    }
}
