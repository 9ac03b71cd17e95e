//! Signalling cancellation to the contexts of a lane.

use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;

use futures::future::{Either, select};

use super::core::{Core, SINGLED_OUT};
use super::scope::{RawCx, Scope, ScopeId};

impl Core {
    #[inline]
    pub(crate) fn is_cancelled(&self, scope: &Scope) -> bool {
        if let Some(aside) = &scope.aside {
            return aside.cancelled.load(SeqCst);
        }
        // The state is gone only once the lane has ended, and then everything is cancelled.
        let singled_out =
            || self.with_existing(|state| state.cancelled.contains(&scope.id)).unwrap_or(true);
        scope.id < self.cancelled_below.load(SeqCst)
            || (self.flags.load(SeqCst) & SINGLED_OUT != 0 && singled_out())
    }

    pub(crate) fn cancel(&self, scope: &Scope) {
        match &scope.aside {
            Some(aside) => aside.cancelled.store(true, SeqCst),
            None if self.is_cancelled(scope) => return,
            None => {
                self.with(|state| state.cancelled.insert(scope.id));
                self.flags.fetch_or(SINGLED_OUT, SeqCst);
            }
        }
        self.announce_cancellation();
    }

    /// Cancels every attempt that has started so far, `next` being the id of the next scope.
    #[inline]
    pub(crate) fn cancel_attempts(&self, next: ScopeId) {
        self.cancelled_below.store(next, SeqCst);
        self.announce_cancellation();
    }

    #[inline]
    fn announce_cancellation(&self) {
        if let Some(Some(notify)) = self.with_existing(|state| state.on_cancel.clone()) {
            notify.notify_waiters();
        }
    }
}

impl RawCx {
    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.core.is_cancelled(&self.scope)
    }

    pub(crate) async fn cancelled(&self) {
        let notify = self.core.with(|state| state.on_cancel.get_or_insert_default().clone());
        let Some(notify) = notify else { return };
        loop {
            // Made before the check, so that it hears of any cancellation after it.
            let notified = notify.notified();
            if self.is_cancelled() {
                return;
            }
            notified.await;
        }
    }

    /// Runs `work` to its end, or gives `None` once cancelled.
    pub(crate) async fn unless_cancelled<O>(&self, work: impl Future<Output = O>) -> Option<O> {
        match select(pin!(self.cancelled()), pin!(work)).await {
            Either::Left(_) => None,
            Either::Right((output, _)) => Some(output),
        }
    }

    /// What to tell code whose wait was ended by cancellation.
    pub(crate) fn cancellation_hint(&self) -> String {
        format!(
            "the context of {} is cancelled (a cleanup or hook must use the one it is handed)",
            self.actor()
        )
    }
}
