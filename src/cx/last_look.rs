//! Letting a task read all that is ready for it, and finish the checks that it is in, before it is dropped.
//!
//! A task that returns `Pending` may be out of input, or may only have yielded or spent tokio's
//! budget. In the last two cases the scheduler wakes it at the end of its turn. So a task is
//! drained once whole turns pass in which nothing wakes it.

use std::future::poll_fn;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use futures::future::select;
use futures::task::AtomicWaker;

use super::context::RawCx;
use crate::error::{StepError, StepResult};
use crate::runtime::Latch;

/// With two, it does not matter in which order the scheduler ends a turn's deferred wakes.
const QUIET_TURNS: u32 = 2;
/// A task that is always ready is given up after so many polls, each of up to 128 messages.
const MOST_POLLS: u32 = 100_000;
/// Or after this much real time in its polls. A paused clock would stand still meanwhile.
const LONGEST: Duration = Duration::from_secs(5);

/// How long a task has for its waits and commands, as a monitor has to recover.
const FINISHING: Duration = Duration::from_secs(60);

/// Gives the task's result, or `None` if it may be dropped. It has no checks to finish once it is `stopped`.
pub(super) async fn last_look(
    cx: &RawCx,
    mut task: Pin<&mut impl Future<Output = StepResult>>,
    stopped: &Latch,
    declared: &'static Location<'static>,
) -> Option<StepResult> {
    let wakes = cx.lane().with(|state| state.task_wakes.get_or_insert_default().clone());
    let (wakes, limit) = (wakes.unwrap_or_default(), tokio::time::Instant::now() + FINISHING);
    let open_checks = || match stopped.is_open() {
        true => Vec::new(),
        false => cx.lane().if_any(|state| state.awaited.open_checks(cx.scope().id())),
    };
    // A later check on a line that has been seen is a loop's next turn, and those may never end.
    let mut first_seen = HashMap::default();
    let mut unfinished = || {
        let is_first = |&(number, line): &_| number <= *first_seen.entry(line).or_insert(number);
        Vec::from_iter(open_checks().into_iter().filter(is_first)).pop().map(|(_, line)| line)
    };
    let problem = loop {
        match drain(task.as_mut(), wakes.clone()).await {
            Drained::Ended(result) => return Some(result),
            Drained::StillBusy => {
                break "still busy long after it was asked to end, so it was dropped: let it wait for something";
            }
            Drained::Idle if open_checks().is_empty() => return None,
            Drained::Idle if unfinished().is_none() => {
                break "dropped in a loop of waits or commands: `join` it, or `stop` it if that is meant";
            }
            Drained::Idle => {}
        }
        let finish = poll_fn(|context| match task.as_mut().poll(context) {
            Poll::Pending if unfinished().is_some() => Poll::Pending,
            Poll::Pending => Poll::Ready(None),
            Poll::Ready(result) => Poll::Ready(Some(result)),
        });
        let is_stopped = async {
            stopped.opened().await;
            None
        };
        let finish = async { select(pin!(finish), pin!(is_stopped)).await.factor_first().0 };
        match tokio::time::timeout_at(limit, finish).await {
            Ok(None) => {}
            Ok(result) => return result,
            Err(_) => {
                let problem = "its wait or command had not ended a minute after the task was due to: \
                    `join` the task, or `stop` it if that is meant";
                return Some(Err(StepError::at(unfinished().unwrap_or(declared), problem)));
            }
        }
    };
    cx.run().warn(&cx.actor().to_string(), problem, declared);
    None
}

enum Drained<O> {
    /// It came to its own end.
    Ended(O),
    Idle,
    StillBusy,
}

/// Polls `task` until it is idle.
///
/// `wakes` counts the wakes of all the lane's tasks that are being drained, since any that is still
/// busy may have more for this one.
async fn drain<F: Future>(mut task: Pin<&mut F>, wakes: Arc<AtomicU64>) -> Drained<F::Output> {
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
