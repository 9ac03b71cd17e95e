//! Timers that neighbouring lanes share, so that a quick lane sets none of its own.
//!
//! Setting and dropping a timer each take the runtime's one timer lock, and most limits never come.
//! So each block of rows has a sentry, which is set once, for a little before the first deadline
//! that it hears of. A lane with no earlier deadline relies on it. When it rings it wakes the block,
//! and the lanes that are still there set their own timers. No limit passes by a sentry alone.
//!
//! A sentry stays until the run ends, so an idle paused clock may jump to it after its lanes have gone.

use std::ops::Range;
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Wake, Waker};

use futures::FutureExt;
use tokio::task::unconstrained;
use tokio::time::{Sleep, sleep_until};

use crate::cx::Env;
use crate::report::Nanos;

const BLOCK: u32 = 256;

pub(super) struct Sentries {
    env: Arc<Env>,
    blocks: Box<[OnceLock<Option<Sentry>>]>,
}

struct Sentry {
    rings_at: Nanos,
    sleep: Pin<Box<Sleep>>,
}

struct Block {
    /// Weak, since tokio may drop a waker under its timer lock, and this leads to users' observers.
    env: Weak<Env>,
    rows: Range<u32>,
}

impl Wake for Block {
    fn wake(self: Arc<Self>) {
        if let Some(env) = self.env.upgrade() {
            self.rows.clone().for_each(|row| env.control.wake(row));
        }
    }
}

impl Sentries {
    pub(super) fn new(env: Arc<Env>) -> Self {
        let blocks = (0..env.control.rows().div_ceil(BLOCK)).map(|_| OnceLock::new()).collect();
        Self { env, blocks }
    }

    /// When the lane's sentry will wake it, if that is by `deadline`. The run must already have
    /// the lane's waker.
    pub(super) fn cover(&self, row: u32, deadline: Nanos) -> Option<Nanos> {
        let block = row / BLOCK;
        let sentry = self.blocks[block as usize].get_or_init(|| self.post(block, deadline));
        let Sentry { rings_at, sleep } = sentry.as_ref()?;
        (*rings_at <= deadline && !sleep.is_elapsed()).then_some(*rings_at)
    }

    #[inline]
    pub(super) fn has_rung(&self, row: u32) -> bool {
        let sentry = self.blocks[(row / BLOCK) as usize].get().and_then(Option::as_ref);
        sentry.is_none_or(|sentry| sentry.sleep.is_elapsed())
    }

    fn post(&self, block: u32, deadline: Nanos) -> Option<Sentry> {
        let Env { clock, control, .. } = &*self.env;
        // Early enough to cover the neighbours that started a moment sooner.
        let rings_at = Nanos(deadline.0 - deadline.0.saturating_sub(clock.now().0) / 16);
        let mut sleep = Box::pin(sleep_until(clock.instant(rings_at)?));
        let rows = block * BLOCK..control.rows().min((block + 1).saturating_mul(BLOCK));
        let waker = Waker::from(Arc::new(Block { env: Arc::downgrade(&self.env), rows }));
        let polled = unconstrained(&mut sleep).poll_unpin(&mut Context::from_waker(&waker));
        polled.is_pending().then_some(Sentry { rings_at, sleep })
    }
}
