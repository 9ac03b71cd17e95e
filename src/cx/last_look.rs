//! Letting a task read all that is ready for it, and finish the checks that it is in, before it is dropped.
//!
//! A task that returns `Pending` may be out of input, or may only have yielded or spent tokio's
//! budget. In the last two cases the scheduler wakes it at the end of its turn. So a task is
//! drained once whole turns pass in which nothing wakes it.

use std::future::poll_fn;
use std::mem::replace;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use futures::FutureExt;
use futures::future::{Either, select};
use futures::task::AtomicWaker;

use super::checks::{LONGEST_CHECK, Line, OpenChecks, PolledBy, TokioTaskId};
use super::context::RawCx;
use super::guest_tasks::{HostWork, left_checks, note_left_checks_finished, note_loads};
use super::held_errors::RecentErrors;
use super::shared::LaneShared;
use super::task_control::TaskControl;
use super::work::Work;
use crate::blocking::is_clock_paused;
use crate::error::{StepError, StepResult};
use crate::runtime::RunState;

/// With two, it does not matter in which order the scheduler ends a turn's deferred wakes.
const QUIET_TURNS: u32 = 2;
/// A task that is always ready is given up after so many polls, each of up to 128 messages.
const MOST_POLLS: u32 = 100_000;
/// Or after this much real time in its polls. A paused clock would stand still meanwhile.
const LONGEST: Duration = Duration::from_secs(5);
/// How long what other threads or the network have under way is given to reach a task that is at rest.
const SETTLING: Duration = Duration::from_millis(100);
/// It begins no more waits or commands once it has spent so long in them.
const LONGEST_SERIES: Duration = Duration::from_secs(60);
/// Outside its series, it begins no more stays for errors once it has spent so long in them, in all its looks.
const LONGEST_STAY: Duration = Duration::from_secs(120);
/// A loop of quick commands, such as a load, is given up after so many.
const MOST_CHECKS: u32 = 100;
/// How often a task looks at the checks, whose end need not wake it. One that is always ready is polled
/// as often on a paused clock once it is given up, so that time goes on.
const SLOW_POLLS: Duration = Duration::from_millis(100);

const STAYED_IN_VAIN: &str = "it stayed in vain for the waits or commands of a `tokio::spawn` to end: await or \
    abort that in a step, or `stop` the tasks that do not await it";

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
    /// The errors of checks.
    Errors,
    /// Those, and the checks that are under way.
    Checks,
}

/// What a task's looks have come to. It takes another whenever it may have been given more to read.
pub(super) struct LastLook<'a> {
    cx: &'a RawCx,
    control: &'a TaskControl,
    declared: Line,
    /// Its own first, and then that of the tokio tasks.
    series: [Series; 2],
    /// That of the tokio tasks on the contexts of its hosts, with those that it began for.
    of_hosts: Option<(Series, HashSet<TokioTaskId>)>,
    stayed_for_errors: Duration,
    has_settled: bool,
    is_busy: bool,
    warned_of: Vec<&'static str>,
}

/// What a task has spent on the checks that `by` polls, and on their errors.
struct Series {
    by: PolledBy,
    waits: u32,
    waited: Duration,
}

impl Series {
    fn new(by: PolledBy) -> Self {
        Self { by, waits: 0, waited: Duration::ZERO }
    }

    fn may_go_on(&self) -> bool {
        self.waits < MOST_CHECKS && self.waited < LONGEST_SERIES
    }

    fn add(&mut self, time: Duration) {
        self.waits += 1;
        self.waited += time;
    }
}

/// How far one look has got.
#[derive(Default)]
struct Progress {
    has_waited: bool,
    has_stayed_for_errors: bool,
}

impl<'a> LastLook<'a> {
    pub(super) fn new(cx: &'a RawCx, control: &'a TaskControl, declared: Line) -> Self {
        let series = [PolledBy::Task(cx.scope().id()), PolledBy::TokioTask].map(Series::new);
        Self {
            cx,
            control,
            declared,
            series,
            of_hosts: None,
            stayed_for_errors: Duration::ZERO,
            has_settled: false,
            is_busy: false,
            warned_of: Vec::new(),
        }
    }

    /// Runs the task while it is not being drained.
    pub(super) fn run<'t, F: Future>(
        &self,
        mut task: Pin<&'t mut F>,
    ) -> impl Future<Output = F::Output> + use<'t, F> {
        let is_busy = self.is_busy;
        async move {
            while is_busy && is_clock_paused() {
                tokio::time::sleep(SLOW_POLLS).await;
                if let Some(output) = task.as_mut().now_or_never() {
                    return output;
                }
            }
            task.await
        }
    }

    /// Gives the task's result, or else whether it has waited.
    pub(super) async fn take(
        &mut self,
        mut task: Pin<&mut impl Future<Output = StepResult>>,
        stay: Stay,
    ) -> ControlFlow<StepResult, bool> {
        let wakes = self.cx.lane().with(|state| state.task_wakes.get_or_insert_default().clone());
        let (wakes, mut progress) = (wakes.unwrap_or_default(), Progress::default());
        loop {
            if !self.is_busy {
                match drain(task.as_mut(), wakes.clone()).await {
                    Drained::Ended(result) => return Break(result),
                    Drained::StillBusy => self.give_up_draining(),
                    Drained::Idle => {}
                }
            }
            match unless(self.run(task.as_mut()), self.wait(stay, &mut progress)).await {
                Err(result) => return Break(result),
                Ok(Err(error)) => return Break(Err(error)),
                Ok(Ok(true)) => {}
                Ok(Ok(false)) => return Continue(progress.has_waited),
            }
        }
    }

    /// Waits for the next thing that the task stays for, and says whether there was any.
    async fn wait(&mut self, stay: Stay, progress: &mut Progress) -> StepResult<bool> {
        if stay == Stay::Nothing {
            return Ok(false);
        } else if self.wait_for_series(stay).await?
            || (stay == Stay::Checks && self.stay_for_hosts().await)
        {
            progress.has_waited = true;
            return Ok(true);
        } else if !progress.has_stayed_for_errors && self.stay_for_errors().await {
            // All the tasks have stayed for those, so none need look again for that.
            progress.has_stayed_for_errors = true;
            return Ok(true);
        }
        // On a paused clock there is one thread, whose turns the task has had.
        let settles = !replace(&mut self.has_settled, true) && !is_clock_paused();
        if settles {
            after(self.cx.run(), SETTLING).await;
            progress.has_waited = true;
        }
        Ok(settles)
    }

    /// Waits for the checks and errors of the first series that has any and may go on. Says whether one had.
    async fn wait_for_series(&mut self, stay: Stay) -> StepResult<bool> {
        let (cx, start) = (self.cx, self.cx.run().now());
        for index in 0..self.series.len() {
            let by = self.series[index].by;
            let (checks, errors) = (OpenChecks::of(cx, by), || RecentErrors::of(cx, by));
            let under_way = checks.under_way().filter(|_| stay == Stay::Checks);
            let Some(line) = under_way.or_else(|| errors().held(start)) else { continue };
            if !self.series[index].may_go_on() {
                self.give_up_series(by, line);
                continue;
            }
            let overdue = if under_way.is_some() { self.finish(&checks, by).await? } else { None };
            let errors = errors();
            outlasting(self.cx.run(), || errors.held(self.cx.run().now())).await;
            overdue.inspect(|line| self.give_up_series(by, line));
            self.series[index].add(cx.run().now().since(start));
            return Ok(true);
        }
        Ok(false)
    }

    /// Gives their first minute to the checks and errors of its hosts' tokio tasks. Says whether it has waited.
    async fn stay_for_hosts(&mut self) -> bool {
        let (run, work, start) = (self.cx.run(), HostWork::of(self.cx), self.cx.run().now());
        let Some(line) = work.recent(start) else { return false };
        let begin = || (Series::new(PolledBy::TokioTask), work.tokio_tasks(start));
        let (series, first) = self.of_hosts.get_or_insert_with(begin);
        if !series.may_go_on() {
            note_loads(self.cx, first.intersection(&work.tokio_tasks(start)));
            self.give_up_series(PolledBy::TokioTask, line);
            return false;
        }
        outlasting(run, || work.recent(run.now())).await;
        series.add(run.now().since(start));
        for check in work.later_checks.left() {
            note_loads(self.cx, [check.tokio_task].iter());
            self.give_up_series(PolledBy::TokioTask, check.line);
        }
        true
    }

    /// Gives their time to the errors that anyone holds now. Says whether it has waited.
    async fn stay_for_errors(&mut self) -> bool {
        let (errors, start) = (RecentErrors::around(self.cx), self.cx.run().now());
        let Some(line) = errors.held(start) else { return false };
        if self.stayed_for_errors >= LONGEST_STAY {
            let problem = "it stayed in vain for a long series of errors that something keeps: keep only \
                their text, or `stop` the task";
            self.warn(problem, line);
            return false;
        }
        outlasting(self.cx.run(), || errors.held(self.cx.run().now())).await;
        self.stayed_for_errors += self.cx.run().now().since(start);
        true
    }

    /// Waits for the checks to end. Gives the line of one in a tokio task that had to be told to.
    async fn finish(&self, checks: &OpenChecks, by: PolledBy) -> StepResult<Option<Line>> {
        let run = self.cx.run();
        if by == PolledBy::TokioTask {
            return Ok(finish_in_tokio_tasks(run, checks).await);
        }
        let problem = "its wait or command had not ended a minute after the task was due to: \
            `join` the task, or `stop` it if that is meant";
        match outlasting(run, || checks.under_way()).await {
            Some(line) => Err(StepError::at(line, problem)),
            None => Ok(None),
        }
    }

    fn give_up_draining(&mut self) {
        let problem = "still busy long after it was asked to end, so it was dropped: let it wait for something";
        self.warn(problem, self.declared);
        self.is_busy = true;
    }

    fn give_up_series(&mut self, by: PolledBy, line: Line) {
        if by == PolledBy::TokioTask {
            return self.warn(STAYED_IN_VAIN, line);
        }
        let problem = "dropped in a long series of waits or commands: `join` it, or `stop` it if that is meant";
        self.warn(problem, self.declared);
        self.control.note_looping();
    }

    /// A warning counts those that it is given for, so each task gives it once.
    fn warn(&mut self, problem: &'static str, line: Line) {
        if !self.warned_of.contains(&problem) {
            self.warned_of.push(problem);
            self.cx.run().warn(&self.cx.actor().to_string(), problem, line);
        }
    }
}

/// What a lane must wait for when its steps have ended, if its guests have left tokio tasks to it.
#[inline]
pub(crate) fn finish_checks_for_guests(lane: &Arc<LaneShared>) -> Option<Work> {
    left_checks(lane)?;
    let lane = lane.clone();
    Some(Work::new(async move {
        let (run, mut series) = (lane.run(), Series::new(PolledBy::TokioTask));
        loop {
            let start = run.now();
            // For the next check to begin, and for the errors to reach the handles, which a cleanup may drop.
            after(run, SETTLING).await;
            let checks = left_checks(&lane).unwrap_or_default();
            let Some(line) = checks.under_way() else { break };
            if !series.may_go_on() {
                run.warn(&lane.id().to_string(), STAYED_IN_VAIN, line);
                break;
            }
            if let Some(line) = finish_in_tokio_tasks(run, &checks).await {
                run.warn(&lane.id().to_string(), STAYED_IN_VAIN, line);
            }
            series.add(run.now().since(start));
        }
        note_left_checks_finished(&lane);
        Ok(())
    }))
}

/// Waits for the checks to end. Gives the line of one that had to be told to.
async fn finish_in_tokio_tasks(run: &RunState, checks: &OpenChecks) -> Option<Line> {
    let line = outlasting(run, || checks.under_way()).await?;
    checks.make_overdue();
    outlasting(run, || checks.under_way()).await;
    Some(line)
}

/// Waits a minute for `left` to give nothing, and gives what it does then.
async fn outlasting<O>(run: &RunState, left: impl Fn() -> Option<O>) -> Option<O> {
    let ended = poll_fn(|_| left().map_or(Poll::Ready(()), |_| Poll::Pending));
    let ticks = async {
        loop {
            tokio::time::sleep(SLOW_POLLS).await;
        }
    };
    // The task is polled first, since a wait whose own limit ends at the same moment says more.
    let _: Result<Result<(), ()>, ()> =
        unless(ended, unless(after(run, LONGEST_CHECK), ticks)).await;
    left()
}

async fn after(run: &RunState, time: Duration) {
    run.until_limit(run.now(), run.now() + time).await;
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
