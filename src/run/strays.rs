//! Runs that a test's code awaits by itself, and not through `Cx::run`. When a step that awaits one
//! is dropped, it goes on cleaning up, so the test's runtime must not shut down first.

use std::cell::RefCell;
use std::future::pending;
use std::sync::Arc;

use tokio::sync::watch;

use super::builder::Run;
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

pub(super) fn adopt(run: &mut Run) {
    let Some(mut ending) = OF_THREAD.with_borrow(|runs| Some(runs.as_ref()?.0.subscribe())) else {
        return;
    };
    let alive = ending.clone();
    run.signals
        .add(StopCause::Cancelled, async move { drop(ending.wait_for(|&is_over| is_over).await) });
    // A signal that never comes is kept until the lanes have ended.
    run.signals.add(StopCause::Cancelled, async move {
        let _alive = alive;
        pending::<()>().await;
    });
}
