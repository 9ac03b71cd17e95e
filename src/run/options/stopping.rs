//! Stopping a run from outside.

use crate::report::StopCause;
use crate::run::builder::Run;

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
