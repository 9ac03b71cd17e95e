//! Runs a plan on a paused clock, and tells what user code saw.
//!
//! Each run has a thread to itself, so steps write to a thread-local trace and capture nothing.
//! Times are seconds since the run began. A lane's target and name are its number, from 1.

use std::cell::RefCell;
use std::fmt::Display;
use std::ops::Deref;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::{panic, thread};

pub use laneway::*;
pub use std::time::Duration;
use tokio::runtime::Builder;
use tokio::time::Instant;

pub type Cx = laneway::Cx<u64>;

thread_local! {
    static START: Instant = Instant::now();
    static TRACE: RefCell<Vec<(f64, String)>> = const { RefCell::new(Vec::new()) };
}

/// Runs `test` on a new thread, and fails if that spins or blocks for minutes.
fn guarded<O: Send + 'static>(test: impl FnOnce() -> O + Send + 'static) -> O {
    let (alive, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _alive = alive;
        test()
    });
    assert_ne!(ended.recv_timeout(secs(180)), Err(RecvTimeoutError::Timeout), "the test hangs");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
}

/// Runs `test` on a paused clock, and fails if it is still waiting after a day of that clock.
pub fn paused<O: Send + 'static>(test: impl AsyncFnOnce() -> O + Send + 'static) -> O {
    guarded(|| {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(async {
            now();
            let outcome = tokio::time::timeout(secs(86_400), test()).await;
            outcome.unwrap_or_else(|_| panic!("the test hangs, after: {:.2000}", trace()))
        })
    })
}

/// Runs `test` on the real clock and four workers. The trace is of no use there.
pub fn threaded<O: Send + 'static>(test: impl AsyncFnOnce() -> O + Send + 'static) -> O {
    guarded(|| {
        let runtime = Builder::new_multi_thread().worker_threads(4).enable_time().build();
        runtime.unwrap().block_on(test())
    })
}

pub fn plan() -> PlanBuilder<u64> {
    Plan::builder("plan")
}

pub trait Lanes {
    fn lanes(self, count: u64) -> Run;
}

impl Lanes for PlanBuilder<u64> {
    fn lanes(self, count: u64) -> Run {
        self.build().unwrap().run(1..=count)
    }
}

pub trait Go {
    /// Runs to the end on a paused clock. A plan gets one lane.
    fn go(self) -> Ran;
}

impl Go for PlanBuilder<u64> {
    fn go(self) -> Ran {
        self.lanes(1).go()
    }
}

impl Go for Run {
    fn go(self) -> Ran {
        let ran = paused(async || {
            let report = self.await;
            let alive = tokio::runtime::Handle::current().metrics().num_alive_tasks();
            assert_eq!(alive, 0, "tasks outlive the run");
            Ran { report, trace: trace(), entries: TRACE.take() }
        });
        assert_settled(&ran);
        ran
    }
}

/// Checks what holds of every finished run.
fn assert_settled(report: &Report) {
    assert_eq!(report.verdict() == Verdict::Failed, report.failure().is_some(), "{report}");
    for lane in [report.setups(), report.monitors(), report.lanes()].into_iter().flatten() {
        assert!(lane.status().is_success() || !report.passed(), "{lane:#?}");
        assert_eq!(lane.status() == Status::Failed, lane.failure().is_some(), "{lane:#?}");
        assert!(lane.steps().all(|step| step.status() != Status::Unknown), "{lane:#?}");
        assert!(lane.activities().iter().all(|activity| activity.end().is_some()), "{lane:#?}");
        assert!(lane.snapshots().iter().all(|snapshot| snapshot.end().is_some()), "{lane:#?}");
        let open = [CleanupStatus::Pending, CleanupStatus::Running];
        assert!(lane.cleanups().iter().all(|one| !open.contains(&one.status())), "{lane:#?}");
    }
}

/// A finished run, with its parts as short strings to compare.
pub struct Ran {
    pub report: Report,
    pub trace: String,
    entries: Vec<(f64, String)>,
}

impl Deref for Ran {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.report
    }
}

impl Ran {
    pub fn first(&self) -> &LaneReport {
        &self.lanes()[0]
    }

    pub fn secs(&self) -> f64 {
        self.duration().as_secs_f64()
    }

    /// When `text` was logged.
    pub fn times(&self, text: &str) -> Vec<f64> {
        self.entries.iter().filter(|entry| entry.1 == text).map(|entry| entry.0).collect()
    }

    /// The trace with each instant's entries sorted, for when their order is not promised.
    pub fn sorted(&self) -> String {
        let mut entries = self.entries.clone();
        entries.sort_by(|a, b| a.partial_cmp(b).unwrap());
        render(&entries)
    }

    pub fn statuses(&self) -> String {
        list(self.lanes().iter().map(LaneReport::status))
    }

    /// Each lane's name and status.
    pub fn named(&self) -> String {
        named(self.lanes())
    }

    /// The statuses of the first lane's steps.
    pub fn steps(&self) -> String {
        steps(self.first())
    }

    /// The first lane's failures.
    pub fn failures(&self) -> String {
        failures(self.first())
    }

    /// The first lane's cleanups.
    pub fn cleanups(&self) -> String {
        list(self.first().cleanups().iter().map(|one| format!("{} {}", one.name(), one.status())))
    }

    /// The first lane's notes.
    pub fn notes(&self) -> String {
        list(self.first().notes().iter().map(Note::text))
    }

    /// The message and causes of the run's first failure.
    #[track_caller]
    pub fn message(&self) -> String {
        message(self.failure().expect("nothing failed"))
    }
}

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn named(lanes: &[LaneReport]) -> String {
    list(lanes.iter().map(|lane| format!("{} {}", lane.id().name(), lane.status())))
}

pub fn steps(lane: &LaneReport) -> String {
    list(lane.steps().map(|step| step.status()))
}

pub fn failures(lane: &LaneReport) -> String {
    list(lane.failures().map(|failure| {
        let fate = match (failure.is_final(), failure.will_retry()) {
            (true, false) => "",
            (true, true) => " (retry abandoned)",
            (false, true) => " (retry)",
            (false, false) => " (not final)",
        };
        format!("{} {} {}{fate}", failure.at().as_secs_f64(), failure.by(), failure.kind())
    }))
}

pub fn message(failure: &Failure) -> String {
    failure.causes().fold(failure.message().to_owned(), |text, cause| format!("{text}: {cause}"))
}

/// The text of an artifact in the failure's snapshot.
#[track_caller]
pub fn evidence(failure: &Failure, name: &str) -> String {
    String::from_utf8(failure.artifact(name).expect("no such artifact").read().unwrap()).unwrap()
}

#[track_caller]
pub fn assert_says(text: impl Display, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn now() -> f64 {
    START.with(Instant::elapsed).as_secs_f64()
}

pub fn log(text: impl Display) {
    TRACE.with_borrow_mut(|trace| trace.push((now(), text.to_string())));
}

/// Logs `text`, and tells how often that has been done.
pub fn tally(text: &str) -> usize {
    log(text);
    TRACE.with_borrow(|trace| trace.iter().filter(|entry| entry.1 == text).count())
}

pub fn trace() -> String {
    TRACE.with_borrow(|trace| render(trace))
}

fn render(entries: &[(f64, String)]) -> String {
    list(entries.iter().map(|(at, text)| format!("{at} {text}")))
}

/// A signal or a pause. Zero does not yield.
pub async fn after(seconds: u64) {
    if seconds > 0 {
        tokio::time::sleep(secs(seconds)).await;
    }
}

pub async fn pass(seconds: u64) -> StepResult {
    after(seconds).await;
    Ok(())
}

pub async fn fail(seconds: u64) -> StepResult {
    after(seconds).await;
    bail!("boom")
}

/// Fails in lane 1, and passes in the others.
pub async fn fail_first(cx: Cx, seconds: u64) -> StepResult {
    if *cx.target() == 1 { fail(seconds).await } else { pass(seconds).await }
}

/// Fails on the step's first attempt, and passes on later ones.
pub async fn flake(cx: Cx, seconds: u64) -> StepResult {
    if cx.attempt() == 1 { fail(seconds).await } else { pass(seconds).await }
}

pub async fn explode(seconds: u64) -> StepResult {
    after(seconds).await;
    panic!("bang")
}

pub async fn end_with(seconds: u64, error: StepError) -> StepResult {
    after(seconds).await;
    Err(error)
}

pub async fn say(text: impl Display) -> StepResult {
    log(text);
    Ok(())
}

/// Logs `name` and, some seconds later, `name done`.
pub async fn work(name: impl Display, seconds: u64) -> StepResult {
    log(&name);
    after(seconds).await;
    say(format!("{name} done")).await
}

/// Never ends, and logs `name dropped`.
pub async fn hang(name: &'static str) -> StepResult {
    let _watched = Watched(name);
    std::future::pending().await
}

/// Like [`hang`], but also logs `name signalled` when its context is cancelled.
pub async fn linger(cx: Cx, name: &'static str) -> StepResult {
    let _watched = Watched(name);
    cx.cancelled().await;
    log(format!("{name} signalled"));
    std::future::pending().await
}

/// Two attempts, or more, a fixed number of seconds apart.
pub fn retry(attempts: u32, delay: u64) -> Retry {
    Retry::attempts(attempts).fixed(secs(delay))
}

/// Adds a first step that defers a cleanup which logs `cleanup`.
pub fn with_cleanup(mut plan: PlanBuilder<u64>) -> PlanBuilder<u64> {
    plan.step("set up", async |cx| {
        cx.defer("cleanup", |_| say("cleanup"));
        Ok(())
    });
    plan
}

/// Defers a cleanup that takes a second, and logs `<lane> cleaned` at its end.
pub fn defer_logged<T: Send + Sync + 'static>(cx: &laneway::Cx<T>) {
    cx.defer("cleanup", async |cx| {
        after(1).await;
        say(format!("{} cleaned", cx.lane().name())).await
    });
}

/// Adds a hook that logs `<lane> hook`, and some seconds later attaches a file named for its plan.
pub fn add_hook<T: Send + Sync + 'static>(plan: &mut PlanBuilder<T>, seconds: u64) {
    plan.snapshot("hook", async move |cx, _| {
        log(format!("{} hook", cx.lane().name()));
        after(seconds).await;
        Ok(cx.attach(cx.lane().plan(), cx.lane().name()))
    });
}

/// A plan named `child`, whose one step defers a [logged](defer_logged) cleanup and then is `step`.
pub fn child<Fut>(step: impl FnOnce(Cx) -> Fut + Clone + Send + Sync + 'static) -> PlanBuilder<u64>
where
    Fut: Future<Output = StepResult> + Send + 'static,
{
    let mut plan = Plan::builder("child");
    plan.step("work", move |cx| {
        defer_logged(&cx);
        step(cx)
    });
    plan
}

/// Logs `name dropped`.
pub struct Watched(pub &'static str);

impl Drop for Watched {
    fn drop(&mut self) {
        log(format!("{} dropped", self.0));
    }
}

/// Panics when dropped.
#[derive(Debug, thiserror::Error)]
#[error("a bomb")]
pub struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("bang in a drop");
    }
}
