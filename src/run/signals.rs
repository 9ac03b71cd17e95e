//! What stops a run from outside.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::builder::Run;
use crate::error::StepError;
use crate::guard;
use crate::lane::Shared;
use crate::report::{Nanos, StopCause};
use crate::sync::Level;

impl Run {
    /// Cancels the run when `signal` completes, such as `tokio::signal::ctrl_c()`. Each call adds one.
    ///
    /// Backoffs, waits and queues end at once, and steps after their grace. Hooks and cleanups
    /// still run to their end.
    pub fn cancel_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.signals.add(StopCause::Cancelled, signal);
        self
    }

    /// Aborts the run when `signal` completes. Each call adds one.
    ///
    /// Grace, hooks and cleanups are given up. The report still comes, and lists what was abandoned.
    pub fn abort_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.signals.add(StopCause::Aborted, signal);
        self
    }
}

#[derive(Default)]
pub(super) struct Signals {
    pending: Vec<(StopCause, BoxFuture<'static, ()>)>,
    panics: Vec<(Nanos, StepError)>,
}

impl Signals {
    pub(super) fn add(&mut self, cause: StopCause, signal: impl Future + Send + 'static) {
        self.pending.push((cause, Box::pin(signal.map(drop))));
    }

    /// Runs `work`, stopping the run for any signal that comes first or meanwhile.
    pub(super) async fn during<O>(&mut self, run: &Shared, work: impl Future<Output = O>) -> O {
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

    fn poll(&mut self, run: &Shared, task: &mut Context<'_>) {
        let mut panics = Vec::new();
        let came = self.pending.extract_if(.., |(_, signal)| {
            let polled = guard::catch(|| signal.as_mut().poll(task));
            // A signal that panics can never come, so it counts as come.
            polled.map_err(|panic| panics.push(panic)) != Ok(Poll::Pending)
        });
        for (cause, signal) in came.collect::<Vec<_>>() {
            run.stop(if cause == StopCause::Aborted { Level::Abort } else { Level::Cancel }, cause);
            panics.extend(guard::discard(signal).err());
        }
        self.panics.extend(panics.into_iter().map(|panic| (run.env.clock.now(), panic)));
    }
}
