//! What must hold on the multi-thread runtime, however the threads interleave.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::{Notify, mpsc};
use tokio::task::yield_now;

use crate::support::*;

fn counter() -> &'static AtomicU64 {
    Box::leak(Box::default())
}

/// Adds to a counter for as long as it lives.
struct Inside(&'static AtomicU64, u64);

impl Inside {
    /// Also gives the count before.
    fn enter(count: &'static AtomicU64, weight: u64) -> (Self, u64) {
        (Self(count, weight), count.fetch_add(weight, SeqCst))
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, SeqCst);
    }
}

#[test]
fn locks_slots_and_the_runs_concurrency_are_never_exceeded() {
    const WRITER: u64 = 1 << 32;
    let (key, slots, lanes) = (counter(), counter(), counter());
    let occupy = async |count, weight, below| {
        let (_inside, before) = Inside::enter(count, weight);
        yield_now().await;
        if before < below { Ok(()) } else { Err(StepError::fatal("shared wrongly")) }
    };
    let mut plan = plan();
    plan.step("enter", async move |cx| {
        let (inside, before) = Inside::enter(lanes, 1);
        cx.keep(inside);
        cx.defer("by hand", async move |cx| {
            let _guard = cx.exclusive("key").await?;
            occupy(key, WRITER, 1).await
        });
        Ok(ensure!(before < 40))
    });
    plan.step("write", async move |cx| {
        occupy(key, WRITER, 1).await?;
        Ok(ensure!(cx.target() % 7 != 0 || cx.attempt() > 1))
    })
    .exclusive(|_| "key")
    .retry(retry(2, 0));
    plan.step("read", move |_| occupy(key, 1, WRITER)).shared(|_| "key");
    plan.step("slot", move |_| occupy(slots, 1, 3)).concurrency(3).needs_nothing();
    threaded(async || plan.lanes(1000).concurrency(40).await).assert_passed();
}

#[test]
fn no_lane_crosses_a_barrier_early_while_others_fail_and_retry() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 0));
    let settled = counter();
    plan.step("before", async move |cx| {
        yield_now().await;
        ensure!(cx.target() % 3 != 0 || cx.lane_attempt() == 2);
        settled.fetch_add(1, SeqCst);
        if cx.target() % 10 == 0 { Err(StepError::fatal("out")) } else { Ok(()) }
    });
    plan.barrier("meet");
    plan.step("after", async move |_| Ok(assert_eq!(settled.load(SeqCst), 1000)));
    let report = threaded(async || plan.lanes(1000).await);
    assert_eq!((report.count(Status::Failed), report.count(Status::Flaky)), (100, 300), "{report}");
}

/// Lanes that count cleanups owed, hold `alive` in their targets, and notify at the `nth` start.
fn busy(owed: &'static AtomicU64, alive: &mpsc::Sender<()>, nth: u64) -> (Run, Arc<Notify>) {
    let (started, signal) = (counter(), Arc::new(Notify::new()));
    let notify = signal.clone();
    let mut plan = Plan::builder("plan");
    plan.step("a", async move |cx| {
        owed.fetch_add(1, SeqCst);
        cx.defer("c", async move |cx| {
            let _guard = cx.exclusive("key").await?;
            Ok(_ = owed.fetch_sub(1, SeqCst))
        });
        if started.fetch_add(1, SeqCst) == nth {
            notify.notify_one();
        }
        Ok(yield_now().await)
    });
    plan.step("b", async |_| Ok(yield_now().await)).exclusive(|_| "key");
    plan.barrier("meet");
    plan.step("c", |_| std::future::pending::<StepResult>());
    let lanes = (0..40).map(|lane| (lane.to_string(), alive.clone()));
    (Run::new("run").named_lanes(&plan.build().unwrap(), lanes), signal)
}

#[test]
fn a_cancel_abort_or_drop_at_any_moment_accounts_for_every_cleanup() {
    threaded(async || {
        for round in 0..120 {
            let (owed, (alive, mut gone)) = (counter(), mpsc::channel(1));
            let (run, signal) = busy(owed, &alive, round / 3);
            drop(alive);
            let signal = async move { signal.notified().await };
            let report = match round % 3 {
                0 => run.cancel_on(signal).await,
                1 => run.abort_on(signal).await,
                _ => {
                    tokio::select! { _ = run.into_future() => unreachable!(), () = signal => {} }
                    gone.recv().await;
                    assert_eq!(owed.load(SeqCst), 0);
                    continue;
                }
            };
            assert!(gone.is_closed(), "a target outlives the run");
            assert_eq!(report.verdict(), Verdict::Cancelled, "{report}");
            let cleanups = report.lanes().iter().flat_map(LaneReport::cleanups);
            let abandoned = cleanups.filter(|one| one.status() != CleanupStatus::Passed).count();
            assert_eq!(owed.load(SeqCst), abandoned as u64);
            assert!(round % 3 == 1 || abandoned == 0);
        }
    });
}

#[test]
fn lanes_that_fail_together_respect_the_snapshot_allowance_and_all_thaw() {
    for _ in 0..20 {
        let hooks = counter();
        let mut plan = plan();
        plan.snapshot("h", async move |_, _| {
            Ok(_ = (hooks.fetch_add(1, SeqCst), yield_now().await))
        });
        plan.step("a", async |cx| {
            cx.defer("c", |_| pass(0));
            yield_now().await;
            fail(0).await
        });
        let report = threaded(async || plan.lanes(100).freeze_on_failure().max_snapshots(7).await);
        assert_eq!((report.count(Status::Failed), hooks.load(SeqCst)), (100, 7));
    }
}

#[test]
fn a_context_can_be_used_from_many_threads_at_once() {
    let cleaned = counter();
    let mut plan = plan();
    plan.step("a", async move |cx| {
        let (done, mut all_done) = mpsc::channel::<()>(1);
        for (cx, done) in std::iter::repeat_n((cx, done), 50) {
            tokio::spawn(async move {
                cx.note("hello");
                cx.defer("c", async move |_| Ok(_ = cleaned.fetch_add(1, SeqCst)));
                cx.spawn("t", async move { Ok(drop(done)) });
            });
        }
        Ok(all_done.recv().await)
    });
    let report = threaded(async || tokio::spawn(plan.lanes(20).into_future()).await.unwrap());
    report.assert_passed();
    assert!(report.lanes().iter().all(|lane| lane.notes().len() == 50));
    assert_eq!(cleaned.load(SeqCst), 1000);
}

#[test]
fn no_lane_misses_a_limit_that_passes_as_its_neighbours_start() {
    for micros in [1, 500, 1000, 2000, 4000] {
        let mut plan = plan();
        plan.step("hang", |_| std::future::pending::<StepResult>())
            .timeout(Duration::from_micros(micros));
        let report = threaded(async || plan.lanes(3000).await);
        assert_eq!(report.count(Status::Failed), 3000);
    }
}
