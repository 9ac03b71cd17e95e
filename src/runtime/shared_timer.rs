//! A timer that neighbouring lanes share, so that a quick lane sets none of its own.
//!
//! Setting and dropping a timer each take the runtime's one timer lock, and most limits never come.
//! So this is set once, for a little before the first deadline that it hears of. A lane with no
//! earlier deadline relies on it. When it fires, the lanes that are still there set their own
//! timers, so no limit passes by this alone.

use std::pin::Pin;
use std::sync::OnceLock;
use std::task::{Context, Waker};

use futures::FutureExt;
use tokio::task::unconstrained;
use tokio::time::{Sleep, sleep_until};

use super::clock::Clock;
use crate::report::Nanos;

/// When it fires, and tokio's timer for that. `None` if that could not be set.
#[derive(Default)]
pub(super) struct SharedTimer(OnceLock<Option<(Nanos, Pin<Box<Sleep>>)>>);

impl SharedTimer {
    /// When it will fire, if that is by `deadline`. The first call sets it, to wake `waker`.
    pub(super) fn cover(
        &self,
        clock: Clock,
        deadline: Nanos,
        waker: impl FnOnce() -> Waker,
    ) -> Option<Nanos> {
        let set = || {
            // Early enough to cover the neighbours that started a moment sooner.
            let at = Nanos(deadline.0 - deadline.0.saturating_sub(clock.now().0) / 16);
            let mut sleep = Box::pin(sleep_until(clock.instant(at)?));
            let polled = unconstrained(&mut sleep).poll_unpin(&mut Context::from_waker(&waker()));
            polled.is_pending().then_some((at, sleep))
        };
        let (at, sleep) = self.0.get_or_init(set).as_ref()?;
        (*at <= deadline && !sleep.is_elapsed()).then_some(*at)
    }

    pub(super) fn has_fired(&self) -> bool {
        self.0.get().and_then(Option::as_ref).is_none_or(|(_, sleep)| sleep.is_elapsed())
    }
}
