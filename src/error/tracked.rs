//! Telling what has become of an error, whatever it was wrapped in since.

use std::sync::{Arc, OnceLock};

tokio::task_local! {
    static IN_LANE: ();
}

/// Runs a lane's own code, which is its steps, tasks and cleanups and the drops of what those have kept.
#[inline]
pub(crate) fn in_lane<R>(run: impl FnOnce() -> R) -> R {
    IN_LANE.sync_scope((), run)
}

/// False in the user's own tokio tasks and threads.
pub(crate) fn is_in_lane() -> bool {
    IN_LANE.try_with(|()| ()).is_ok()
}

#[derive(Clone, Debug, Default)]
pub(crate) struct TrackedError {
    /// It is set when the error is let go.
    has_reached_lane: Arc<OnceLock<bool>>,
}

impl TrackedError {
    /// Whether it has been neither dropped nor given to the engine, and so may yet be returned.
    pub(crate) fn is_held(&self) -> bool {
        self.has_reached_lane.get().is_none()
    }

    /// Whether it has been given to the engine, or dropped by a lane's own code.
    pub(crate) fn has_reached_lane(&self) -> bool {
        self.has_reached_lane.get() == Some(&true)
    }
}

/// What a tracked error carries.
#[derive(Debug)]
pub(crate) struct ErrorTracker(pub(super) TrackedError);

impl ErrorTracker {
    pub(super) fn let_go(&self, has_reached_lane: bool) {
        let _ = self.0.has_reached_lane.set(has_reached_lane);
    }
}

impl Drop for ErrorTracker {
    fn drop(&mut self) {
        self.let_go(is_in_lane());
    }
}
