//! Letting a task read all that is ready for it, and finish the checks that it is in, before it is dropped.
//!
//! A task that returns `Pending` may be out of input, or may only have yielded or spent tokio's
//! budget. In the last two cases the scheduler wakes it at the end of its turn. So a task is
//! drained once whole turns pass in which nothing wakes it.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use futures::task::AtomicWaker;

use super::awaiting::OpenChecks;
use super::context::RawCx;
use crate::error::{StepError, StepResult};
use crate::report::Nanos;

/// With two, it does not matter in which order the scheduler ends a turn's deferred wakes.
const QUIET_TURNS: u32 = 2;
/// A task that is always ready is given up after so many polls, each of up to 128 messages.
const MOST_POLLS: u32 = 100_000;
/// Or after this much real time in its polls. A paused clock would stand still meanwhile.
const LONGEST: Duration = Duration::from_secs(5);
/// How long a task has for a wait or a command, as a monitor has to recover.
const LONGEST_CHECK: Duration = Duration::from_secs(60);
/// A loop of quick commands, such as a load, is given up after so many.
const MOST_CHECKS: u32 = 100;

/// Runs `work` to its end, unless `event` comes first.
pub(super) async fn unless<E: Future, W: Future>(
    event: E,
    work: W,
) -> Result<W::Output, E::Output> {
    match select(pin!(event), pin!(work)).await {
        Either::Left((event, _)) => Err(event),
        Either::Right((output, _)) => Ok(output),
    }
}

/// What a task's looks have come to. It takes another whenever it may have been given more to read.
pub(super) struct LastLook<'a> {
    cx: &'a RawCx,
    declared: &'static Location<'static>,
    /// How often it has waited for its checks.
    waits: u32,
    is_given_up: bool,
}

impl<'a> LastLook<'a> {
    pub(super) fn new(cx: &'a RawCx, declared: &'static Location<'static>) -> Self {
        Self { cx, declared, waits: 0, is_given_up: false }
    }

    /// Gives the task's result, or else whether it has waited. It finishes the checks that it begins `until` then.
    pub(super) async fn take(
        &mut self,
        mut task: Pin<&mut impl Future<Output = StepResult>>,
        until: Option<Nanos>,
    ) -> ControlFlow<StepResult, bool> {
        let (cx, waits_before) = (self.cx, self.waits);
        let wakes = cx.lane().with(|state| state.task_wakes.get_or_insert_default().clone());
        let wakes = wakes.unwrap_or_default();
        while !self.is_given_up {
            let problem = match (drain(task.as_mut(), wakes.clone()).await, cx.open_checks(), until)
            {
                (Drained::Ended(result), ..) => return Break(result),
                (Drained::StillBusy, ..) => {
                    "still busy long after it was asked to end, so it was dropped: let it wait for something"
                }
                (Drained::Idle, None, _) | (Drained::Idle, _, None) => break,
                (Drained::Idle, Some(checks), Some(until))
                    if cx.run().now() < until && self.waits < MOST_CHECKS =>
                {
                    self.waits += 1;
                    self.finish(task.as_mut(), checks).await?;
                    continue;
                }
                (Drained::Idle, ..) => {
                    "dropped in a long series of waits or commands: `join` it, or `stop` it if that is meant"
                }
            };
            cx.run().warn(&cx.actor().to_string(), problem, self.declared);
            self.is_given_up = true;
        }
        Continue(self.waits > waits_before)
    }

    /// Polls the task until those checks have ended.
    async fn finish(
        &self,
        mut task: Pin<&mut impl Future<Output = StepResult>>,
        checks: OpenChecks<'_>,
    ) -> ControlFlow<StepResult> {
        let finished = poll_fn(|context| match task.as_mut().poll(context) {
            Poll::Pending if checks.first_left().is_some() => Poll::Pending,
            Poll::Pending => Poll::Ready(Continue(())),
            Poll::Ready(result) => Poll::Ready(Break(result)),
        });
        let (run, now) = (self.cx.run(), self.cx.run().now());
        // A wait whose own limit ends at the same moment says more.
        unless(finished, run.until_limit(now, now + LONGEST_CHECK)).await.err().unwrap_or_else(|| {
            let problem = "its wait or command had not ended a minute after the task was due to: \
                `join` the task, or `stop` it if that is meant";
            Break(Err(StepError::at(checks.first_left().unwrap_or(self.declared), problem)))
        })
    }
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
