//! Letting a task read all that is ready for it before it is dropped.
//!
//! A task that returns `Pending` may be out of input, or may only have yielded or spent tokio's
//! budget. In the last two cases the scheduler wakes it at the end of its turn. So a task is
//! drained once whole turns pass in which nothing wakes it.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::task::AtomicWaker;

/// With two, it does not matter in which order the scheduler ends a turn's deferred wakes.
const QUIET_TURNS: u32 = 2;
/// A task that is always ready is given up after so many polls, each of up to 128 messages.
const MOST_POLLS: u32 = 100_000;
/// Or after this much real time in its polls. A paused clock would stand still meanwhile.
const LONGEST: Duration = Duration::from_secs(5);

pub(super) enum Drained<O> {
    /// It came to its own end.
    Ended(O),
    Idle,
    StillBusy,
}

/// Polls `task` until it is idle.
///
/// `wakes` counts the wakes of all the lane's tasks that are being drained, since any that is still
/// busy may have more for this one.
pub(super) async fn drain<F: Future>(
    mut task: Pin<&mut F>,
    wakes: Arc<AtomicU64>,
) -> Drained<F::Output> {
    let (lane, turns) = (Arc::new(AtomicWaker::new()), Arc::new(AtomicU64::new(0)));
    let counting = |count: &Arc<AtomicU64>| {
        Waker::from(Arc::new(CountingWaker { count: count.clone(), inner: lane.clone() }))
    };
    let (on_wake, on_turn) = (counting(&wakes), counting(&turns));
    let (mut quiet, mut spent) = (0, Duration::ZERO);
    for _ in 0..MOST_POLLS {
        let (wakes_before, turn) = (wakes.load(SeqCst), turns.load(SeqCst));
        let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&on_turn));
        let started = Instant::now();
        if let Poll::Ready(output) = task.as_mut().poll(&mut Context::from_waker(&on_wake)) {
            return Drained::Ended(output);
        }
        spent += started.elapsed();
        let turn_ends = |context: &mut Context<'_>| {
            lane.register(context.waker());
            if turns.load(SeqCst) > turn { Poll::Ready(()) } else { Poll::Pending }
        };
        poll_fn(turn_ends).await;
        quiet = if wakes.load(SeqCst) == wakes_before { quiet + 1 } else { 0 };
        if quiet == QUIET_TURNS {
            return Drained::Idle;
        } else if spent > LONGEST {
            break;
        }
    }
    Drained::StillBusy
}

struct CountingWaker {
    count: Arc<AtomicU64>,
    inner: Arc<AtomicWaker>,
}

impl Wake for CountingWaker {
    fn wake(self: Arc<Self>) {
        self.count.fetch_add(1, SeqCst);
        self.inner.wake();
    }
}
