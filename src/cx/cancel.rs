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
        if let Some(Some(latch)) = self.with_existing(|state| state.on_cancel.remove(&scope.id)) {
            latch.open();
        }
    }

    /// Cancels every attempt that has started so far, `next` being the id of the next scope.
    #[inline]
    pub(crate) fn cancel_attempts(&self, next: ScopeId) {
        self.cancelled_below.store(next, SeqCst);
        if let Some(latches) = self.with_existing(|state| std::mem::take(&mut state.on_cancel)) {
            latches.values().for_each(|latch| latch.open());
        }
    }
}

impl RawCx {
    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.core.is_cancelled(&self.scope)
    }

    pub(crate) async fn cancelled(&self) {
        // `cancel_attempts` opens every latch, so a scope that it passes by takes a new one.
        while !self.is_cancelled() {
            let id = self.scope.id;
            let latch = self.core.with(|state| state.on_cancel.entry(id).or_default().clone());
            // A cancellation that came before the latch was there has not opened it.
            let Some(latch) = latch.filter(|_| !self.is_cancelled()) else { return };
            latch.opened().await;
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
