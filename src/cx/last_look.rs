//! Letting a task read all that is ready for it, and finish the checks that it is in, before it is dropped.
//!
//! A task that returns `Pending` may be out of input, or may only have yielded or spent tokio's
//! budget. In the last two cases the scheduler wakes it at the end of its turn. So a task is
//! drained once whole turns pass in which nothing wakes it.

use std::future::poll_fn;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{Either, select};
use futures::task::AtomicWaker;

use super::checks::{self, FailedCheck, Line, OpenChecks, PolledBy};
use super::context::RawCx;
use crate::blocking::is_clock_paused;
use crate::error::{StepError, StepResult};

/// With two, it does not matter in which order the scheduler ends a turn's deferred wakes.
const QUIET_TURNS: u32 = 2;
/// A task that is always ready is given up after so many polls, each of up to 128 messages.
const MOST_POLLS: u32 = 100_000;
/// Or after this much real time in its polls. A paused clock would stand still meanwhile.
const LONGEST: Duration = Duration::from_secs(5);
/// How long what other threads or the network have under way is given to reach a task that is at rest.
const SETTLING: Duration = Duration::from_millis(100);
/// How long a task has for a wait or a command, as a monitor has to recover, and then to return its error.
const LONGEST_CHECK: Duration = Duration::from_secs(60);
/// It begins no more waits or commands once it has spent so long in them.
const LONGEST_SERIES: Duration = Duration::from_secs(60);
/// A loop of quick commands, such as a load, is given up after so many.
const MOST_CHECKS: u32 = 100;
/// How often a task looks at the checks, whose end need not wake it. One that is always ready is polled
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

/// What a task stays for, once it has read what is ready.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stay {
    Nothing,
    /// The errors of its checks.
    Errors,
    /// Those, and the checks that are under way.
    Checks,
}

/// What a task's looks have come to. It takes another whenever it may have been given more to read.
pub(super) struct LastLook<'a> {
    cx: &'a RawCx,
    declared: Line,
    /// What it has spent on checks, by who polls them.
    series: [Series; 2],
    has_settled: bool,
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
    pub(super) fn new(cx: &'a RawCx, declared: Line) -> Self {
        let series = Default::default();
        Self { cx, declared, series, has_settled: false, given_up: None }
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

    /// Gives the task's result, or else whether it has waited.
    pub(super) async fn take(
        &mut self,
        mut task: Pin<&mut impl Future<Output = StepResult>>,
        stay: Stay,
    ) -> ControlFlow<StepResult, bool> {
        let (cx, mut has_waited) = (self.cx, false);
        let wakes = cx.lane().with(|state| state.task_wakes.get_or_insert_default().clone());
        let wakes = wakes.unwrap_or_default();
        while self.given_up.is_none() {
            match drain(task.as_mut(), wakes.clone()).await {
                Drained::Ended(result) => return Break(result),
                Drained::StillBusy => self.give_up(GivenUp::Busy),
                Drained::Idle if stay == Stay::Nothing => break,
                Drained::Idle => match unless(task.as_mut(), self.wait(stay)).await {
                    Err(result) => return Break(result),
                    Ok(Err(error)) => return Break(Err(error)),
                    Ok(Ok(true)) => has_waited = true,
                    Ok(Ok(false)) => break,
                },
            }
        }
        Continue(has_waited)
    }

    /// Waits for the checks that are open, the task's own first, and says whether it has waited.
    async fn wait(&mut self, stay: Stay) -> StepResult<bool> {
        let run = self.cx.run();
        for by in [PolledBy::Itself, PolledBy::TokioTask] {
            let (checks, start) = (OpenChecks::of(self.cx, by), run.now());
            let under_way = checks.under_way().filter(|_| stay == Stay::Checks);
            let failed = || checks.failed(|it| !has_had_its_time(self.cx, it));
            let Some(line) = under_way.or_else(failed) else { continue };
            if !self.series[by as usize].may_go_on() {
                // The errors that are in hand still get their time, though later ones do not.
                let held = checks::held_errors(self.cx.lane());
                let is_due = |it: &&Arc<FailedCheck>| {
                    it.by == by && it.is_held() && !has_had_its_time(self.cx, it)
                };
                self.outlasting(|| held.iter().find(is_due)).await;
                match by {
                    PolledBy::Itself => self.give_up(GivenUp::Looping),
                    PolledBy::TokioTask => self.warn_of_tokio_task(line),
                }
                return Ok(false);
            }
            let overdue = if under_way.is_some() { self.finish(&checks, by).await? } else { None };
            // An error may be returned only after evidence has been gathered.
            self.outlasting(failed).await;
            overdue.inspect(|line| self.warn_of_tokio_task(line));
            self.series[by as usize].add(run.now().since(start));
            return Ok(true);
        }
        // On a paused clock there is one thread, whose turns the task has had.
        let settles = !std::mem::replace(&mut self.has_settled, true) && !is_clock_paused();
        if settles {
            self.after(SETTLING).await;
        }
        Ok(settles)
    }

    /// Waits for the checks to end. Gives the line of one in a tokio task that had to be told to.
    async fn finish(&self, checks: &OpenChecks<'_>, by: PolledBy) -> StepResult<Option<Line>> {
        let Some(line) = self.outlasting(|| checks.under_way()).await else { return Ok(None) };
        if by == PolledBy::Itself {
            let problem = "its wait or command had not ended a minute after the task was due to: \
                `join` the task, or `stop` it if that is meant";
            return Err(StepError::at(line, problem));
        }
        checks.make_overdue();
        self.outlasting(|| checks.under_way()).await;
        Ok(Some(line))
    }

    /// The errors that the task must not take with it. A loop that was given up may have been about to drop its last.
    pub(super) fn errors_to_watch(&self) -> Vec<Arc<FailedCheck>> {
        let mut held = checks::held_errors(self.cx.lane());
        held.retain(|it| self.given_up.is_none() || has_had_its_time(self.cx, it));
        held
    }

    /// Waits a minute for `left` to give nothing, and gives what it does then.
    async fn outlasting<O>(&self, left: impl Fn() -> Option<O>) -> Option<O> {
        let ended = poll_fn(|_| left().map_or(Poll::Ready(()), |_| Poll::Pending));
        let ticks = async {
            loop {
                tokio::time::sleep(SLOW_POLLS).await;
            }
        };
        // The task is polled first, since a wait whose own limit ends at the same moment says more.
        let _: Result<Result<(), ()>, ()> =
            unless(ended, unless(self.after(LONGEST_CHECK), ticks)).await;
        left()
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

    async fn after(&self, time: Duration) {
        let run = self.cx.run();
        run.until_limit(run.now(), run.now() + time).await;
    }

    fn warn_of_tokio_task(&self, line: Line) {
        let problem = "it stayed in vain for the waits or commands of a `tokio::spawn` to end: await or abort \
            that in a step";
        self.cx.run().warn(&self.cx.actor().to_string(), problem, line);
    }
}

/// Whether its error has had its time to be returned.
pub(super) fn has_had_its_time(cx: &RawCx, failed: &FailedCheck) -> bool {
    cx.run().now() >= failed.at + LONGEST_CHECK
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
