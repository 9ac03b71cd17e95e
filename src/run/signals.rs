//! What stops a run from outside.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Run;
use crate::error::StepError;
use crate::guard;
use crate::report::{Nanos, StopCause};
use crate::runtime::{RunState, StopLevel};

impl Run {
    /// Cancels the run when `signal` completes, such as `tokio::signal::ctrl_c()`. Each call adds one.
    ///
    /// Backoffs, waits and queues end at once, and steps after their grace. Hooks and cleanups
    /// still run to their end.
    pub fn cancel_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.spec.options.signals.add(StopCause::Cancelled, signal);
        self
    }

    /// Aborts the run when `signal` completes. Each call adds one.
    ///
    /// Grace, hooks and cleanups are given up. The report still comes, and lists what was abandoned.
    pub fn abort_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.root.abort_signals.add(StopCause::Aborted, signal);
        self
    }
}

#[derive(Default)]
pub(super) struct StopSignals {
    pending: Vec<(StopCause, BoxFuture<'static, ()>)>,
    panics: Vec<(Nanos, StepError)>,
}

impl StopSignals {
    pub(super) fn add(&mut self, cause: StopCause, signal: impl Future + Send + 'static) {
        self.pending.push((cause, Box::pin(signal.map(drop))));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    /// Adds `others`, which are polled before these.
    pub(super) fn prepend(&mut self, others: Self) {
        self.pending.splice(..0, others.pending);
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

/// Runs that a test's code awaits by itself, and not through `Cx::run`. When a step that awaits one
/// is dropped, it goes on cleaning up, so the test's runtime must not shut down first.
#[cfg(feature = "harness")]
pub(super) mod strays {
    use std::cell::RefCell;
    use std::future::pending;
    use std::sync::Arc;

    use tokio::sync::watch;

    use super::StopSignals;
    use crate::report::StopCause;

    thread_local! {
        static OF_THREAD: RefCell<Option<StrayRuns>> = const { RefCell::new(None) };
    }

    /// Each run holds a receiver until it has ended, and is cancelled when the value turns true.
    #[derive(Clone, Default)]
    pub(crate) struct StrayRuns(Arc<watch::Sender<bool>>);

    impl StrayRuns {
        /// Has these include the runs that start on this thread.
        pub(crate) fn claim_thread(&self) {
            OF_THREAD.set(Some(self.clone()));
        }

        /// Cancels them, and waits until they have cleaned up.
        pub(crate) async fn end(&self) {
            self.0.send_replace(true);
            self.0.closed().await;
        }
    }

    /// Has a run with these signals count among this thread's, if a test has claimed the thread.
    pub(in crate::run) fn adopt(signals: &mut StopSignals) {
        let Some(mut ending) = OF_THREAD.with_borrow(|runs| Some(runs.as_ref()?.0.subscribe()))
        else {
            return;
        };
        let alive = ending.clone();
        signals.add(StopCause::Cancelled, async move {
            drop(ending.wait_for(|&is_over| is_over).await)
        });
        // A signal that never comes is kept until the lanes have ended.
        signals.add(StopCause::Cancelled, async move {
            let _alive = alive;
            pending::<()>().await;
        });
    }
}
