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

use futures::FutureExt;
use futures::future::{Either, select};
use futures::task::AtomicWaker;

use super::checks::OpenChecks;
use super::context::RawCx;
use crate::blocking::is_clock_paused;
use crate::error::{StepError, StepResult};

/// With two, it does not matter in which order the scheduler ends a turn's deferred wakes.
const QUIET_TURNS: u32 = 2;
/// A task that is always ready is given up after so many polls, each of up to 128 messages.
const MOST_POLLS: u32 = 100_000;
/// Or after this much real time in its polls. A paused clock would stand still meanwhile.
const LONGEST: Duration = Duration::from_secs(5);
/// How long a task has for a wait or a command, as a monitor has to recover.
const LONGEST_CHECK: Duration = Duration::from_secs(60);
/// How long the error of one in a tokio task has to reach it, which may gather evidence first.
const LONGEST_HANDOVER: Duration = Duration::from_secs(10);
/// It begins no more once it has spent so long in them.
const LONGEST_SERIES: Duration = Duration::from_secs(60);
/// A loop of quick commands, such as a load, is given up after so many.
const MOST_CHECKS: u32 = 100;
/// How often a task looks at checks in tokio tasks, whose end need not wake it. One that is always ready is polled
/// as often on a paused clock once it is given up, so that time goes on.
const SLOW_POLLS: Duration = Duration::from_millis(100);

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
    /// What it has spent on its own checks, and apart from that on those in tokio tasks.
    own: Series,
    others: Series,
    /// From when on a failure in a tokio task is news to it.
    heard: Option<OpenChecks<'a>>,
    given_up: Option<GivenUp>,
}

#[derive(Default)]
struct Series {
    waits: u32,
    waited: Duration,
}

impl Series {
    fn may_go_on(&self) -> bool {
        self.waits < MOST_CHECKS && self.waited < LONGEST_SERIES
    }

    fn add(&mut self, time: Duration) {
        self.waits += 1;
        self.waited += time;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum GivenUp {
    Busy,
    Looping,
}

impl<'a> LastLook<'a> {
    pub(super) fn new(cx: &'a RawCx, declared: &'static Location<'static>) -> Self {
        let (own, others) = Default::default();
        Self { cx, declared, own, others, heard: None, given_up: None }
    }

    /// Runs the task between its looks.
    pub(super) async fn run<F: Future>(&self, mut task: Pin<&mut F>) -> F::Output {
        while self.given_up == Some(GivenUp::Busy) && is_clock_paused() {
            tokio::time::sleep(SLOW_POLLS).await;
            if let Some(output) = task.as_mut().now_or_never() {
                return output;
            }
        }
        task.await
    }

    /// Gives the task's result, or else whether it has waited, which it does only if it `finishes` its checks.
    pub(super) async fn take(
        &mut self,
        mut task: Pin<&mut impl Future<Output = StepResult>>,
        finishes: bool,
    ) -> ControlFlow<StepResult, bool> {
        let (cx, mut has_waited) = (self.cx, false);
        let wakes = cx.lane().with(|state| state.task_wakes.get_or_insert_default().clone());
        let wakes = wakes.unwrap_or_default();
        self.heard.get_or_insert_with(|| OpenChecks::of(cx));
        while self.given_up.is_none() {
            match drain(task.as_mut(), wakes.clone()).await {
                Drained::Ended(result) => return Break(result),
                Drained::StillBusy => self.give_up(GivenUp::Busy),
                Drained::Idle if finishes && self.wait(task.as_mut()).await? => has_waited = true,
                Drained::Idle => break,
            }
        }
        Continue(has_waited)
    }

    /// Polls the task through the checks that are under way, its own first. Says whether it has waited for any.
    async fn wait(
        &mut self,
        task: Pin<&mut impl Future<Output = StepResult>>,
    ) -> ControlFlow<StepResult, bool> {
        let (checks, run) = (OpenChecks::of(self.cx), self.cx.run());
        let start = run.now();
        if checks.own().is_some() {
            if !self.own.may_go_on() {
                self.give_up(GivenUp::Looping);
                return Continue(false);
            }
            unless(task, self.finish_own(checks)).await.unwrap_or_else(Break)?;
            self.own.add(run.now().since(start));
        } else if let Some(line) = self.unresolved(checks) {
            if !self.others.may_go_on() {
                self.warn_of_tokio_task(line);
                return Continue(false);
            }
            unless(task, self.stay_for_others(checks)).await.map_or_else(Break, Continue)?;
            self.others.add(run.now().since(start));
        } else {
            return Continue(false);
        }
        Continue(true)
    }

    fn give_up(&mut self, why: GivenUp) {
        let problem = match why {
            GivenUp::Busy => {
                "still busy long after it was asked to end, so it was dropped: let it wait for something"
            }
            GivenUp::Looping => {
                "dropped in a long series of waits or commands: `join` it, or `stop` it if that is meant"
            }
        };
        self.cx.run().warn(&self.cx.actor().to_string(), problem, self.declared);
        self.given_up = Some(why);
    }

    async fn finish_own(&self, checks: OpenChecks<'_>) -> ControlFlow<StepResult> {
        // They end only while the task is polled, which is just before this is.
        let ended = poll_fn(|_| checks.own().map_or(Poll::Ready(()), |_| Poll::Pending));
        // A wait whose own limit ends at the same moment says more.
        let _ = unless(ended, self.after(LONGEST_CHECK)).await;
        let problem = "its wait or command had not ended a minute after the task was due to: \
            `join` the task, or `stop` it if that is meant";
        checks.own().map_or(Continue(()), |line| Break(Err(StepError::at(line, problem))))
    }

    /// Waits for the checks in tokio tasks, and then for as long as an error of theirs may take to reach the task.
    async fn stay_for_others(&mut self, checks: OpenChecks<'a>) {
        let ended = async {
            while checks.in_tokio_task().is_some() {
                tokio::time::sleep(SLOW_POLLS).await;
            }
        };
        let _ = unless(ended, self.after(LONGEST_CHECK)).await;
        let Some(line) = self.unresolved(checks) else { return };
        self.heard = Some(OpenChecks::of(self.cx));
        checks.make_overdue();
        self.after(LONGEST_HANDOVER).await;
        self.warn_of_tokio_task(line);
    }

    /// The line of a check in a tokio task that has yet to end, or that has failed of late.
    fn unresolved(&self, checks: OpenChecks<'_>) -> Option<&'static Location<'static>> {
        checks.in_tokio_task().or_else(|| self.heard?.failed_since())
    }

    async fn after(&self, time: Duration) {
        let run = self.cx.run();
        run.until_limit(run.now(), run.now() + time).await;
    }

    fn warn_of_tokio_task(&self, line: &'static Location<'static>) {
        let problem = "it stayed for a wait or command in a `tokio::spawn`, which failed or went on, and whose \
            result may be lost: await or abort that in a step";
        self.cx.run().warn(&self.cx.actor().to_string(), problem, line);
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
    let lane = Arc::new(AtomicWaker::new());
    let (own_wakes, turns) = (Arc::<AtomicU64>::default(), Arc::<AtomicU64>::default());
    let counting = |counts| Waker::from(Arc::new(CountingWaker { counts, inner: lane.clone() }));
    let on_wake = counting(vec![wakes.clone(), own_wakes.clone()]);
    let on_turn = counting(vec![turns.clone()]);
    let (mut quiet, mut busy_polls, mut spent) = (0, 0, Duration::ZERO);
    while busy_polls < MOST_POLLS && spent <= LONGEST {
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
        }
        // One that only waits for a busy neighbour is not given up with it.
        busy_polls += u32::from(own_wakes.swap(0, SeqCst) > 0);
    }
    Drained::StillBusy
}

struct CountingWaker {
    counts: Vec<Arc<AtomicU64>>,
    inner: Arc<AtomicWaker>,
}

impl Wake for CountingWaker {
    fn wake(self: Arc<Self>) {
        self.counts.iter().for_each(|count| _ = count.fetch_add(1, SeqCst));
        self.inner.wake();
    }
}
