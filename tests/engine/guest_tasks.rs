//! A task may be awaiting a tokio task that waits on the context of its lane's parent or setup.

use std::sync::Arc;

use futures::FutureExt;
use tokio::sync::{Mutex, mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::support::*;

type Backup = JoinHandle<StepResult>;

const NEVER: u64 = 100_000;
const LOST: [&str; 3] = ["task 't' of plan/", "not come back", "the backup"];

/// Has a tokio task wait for what comes after `end` seconds, and give its result after `handover` more.
fn backup<T: Send + Sync + 'static>(
    cx: &laneway::Cx<T>,
    [end, limit, handover]: [u64; 3],
) -> Backup {
    let (cx, start) = (cx.clone(), Instant::now());
    tokio::spawn(async move {
        let wait = cx.wait("the backup", secs(limit)).every(secs(1));
        let result = wait.until(|| async { Ok(start.elapsed() >= secs(end)) }).await;
        sleep(secs(handover)).await;
        Ok(result?)
    })
}

fn one_step<Fut: Future<Output = StepResult> + Send + 'static>(
    step: impl FnOnce(Cx) -> Fut + Clone + Send + Sync + 'static,
) -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.step("work", step);
    plan
}

/// Lanes whose unjoined task awaits a backup on the context of their parent.
fn awaiting(parent: Cx, times: [u64; 3]) -> Run {
    let awaits = async move |cx: Cx| {
        let backup = backup(&parent, times);
        cx.spawn("t", async { backup.await? });
        pass(1).await
    };
    one_step(awaits).lanes(1)
}

/// Lanes of one second, one at a time, whose tasks await nothing.
fn idle(count: u64) -> Run {
    let idles = async |cx: Cx| (cx.spawn("t", std::future::pending()), pass(1).await).1;
    one_step(idles).lanes(count).concurrency(1)
}

/// The parent goes on for `later` seconds after its child.
fn awaited(times: [u64; 3], later: u64) -> Report {
    let step = async move |cx: Cx| cx.run(awaiting(cx.clone(), times)).await.and(pass(later).await);
    finish(one_step(step).lanes(1))
}

/// Unlike [`Go`], it lets the test's own tokio tasks outlive the run.
fn finish(run: Run) -> Report {
    paused(async || run.await)
}

fn outcome(ran: &Report) -> (bool, u64, usize) {
    (ran.passed(), ran.duration().as_secs(), ran.warnings().count())
}

#[test]
fn it_stays_for_the_first_minute_of_the_wait_and_for_its_error() {
    for [limit, handover] in [[5, 0], [59, 0], [59, 59]] {
        let ran = awaited([NEVER, limit, handover], 0);
        assert_says(ran.failure().unwrap(), &["task 't'", "timed out", "the backup"]);
        assert!(!ran.lanes()[1].status().is_success() && ran.warnings().count() == 0);
    }
    assert_eq!(outcome(&awaited([20, 30, 0], 0)), (true, 20, 0));
}

#[test]
fn a_later_error_fails_the_run_whether_the_parent_is_still_at_work_or_not() {
    for (times, later, says) in [
        ([NEVER, 90, 0], 0, "timed out"),
        ([NEVER, 300, 0], 1000, "timed out"),
        ([NEVER, 300, 0], 0, "a minute after"),
        ([NEVER, 5, 100], 1000, "timed out"),
        ([NEVER, 5, NEVER], 0, "timed out"),
    ] {
        let ran = awaited(times, later);
        assert_says(ran.failure().unwrap(), &LOST);
        assert_says(ran.failure().unwrap(), &[says, "guest_tasks.rs"]);
        assert_eq!(ran.failure().unwrap().origin(), Origin::Run);
    }
}

#[test]
fn a_long_wait_that_passes_fails_nothing() {
    assert_eq!(outcome(&awaited([90, 300, 0], 0)), (true, 90, 0));
    assert_eq!(outcome(&awaited([200, 300, 0], 500)), (true, 560, 0));
}

#[test]
fn the_later_waits_of_that_tokio_task_count_too_but_cannot_keep_the_parent_for_ever() {
    for (limit, later, length) in [(5, 0, 75), (5, 400, 460), (1000, 0, 130)] {
        let plan = one_step(async move |cx| {
            let parent = cx.clone();
            let awaits = async move |cx: Cx| {
                let waits = tokio::spawn(async move {
                    parent.wait("the replica", secs(100)).eventually(|| pass(70)).await?;
                    parent.wait("the backup", secs(limit)).until(async || Ok(false)).await?;
                    Ok(())
                });
                (cx.spawn("t", async { waits.await? }), pass(1).await).1
            };
            cx.run(one_step(awaits).lanes(1)).await.and(pass(later).await)
        });
        let ran = finish(plan.lanes(1));
        assert_says(ran.failure().unwrap(), &LOST);
        assert_eq!(ran.duration().as_secs(), length);
    }
    let endless = one_step(async |cx| {
        let own = cx.clone();
        tokio::spawn(async move {
            while !own.is_cancelled() {
                let _ = own.wait("the backup", secs(70)).until(async || Ok(false)).await;
            }
        });
        cx.run(idle(1)).await
    });
    assert_eq!(outcome(&finish(endless.lanes(1))), (false, 130, 1));
}

/// Runs a lane whose task awaits a tokio task. That passes a long wait on the context at depth `first`, rests, and
/// fails a wait on the one at depth `second`. The outermost lane goes on for `later` seconds.
fn two_waits(depths: [usize; 2], rest: Duration, later: u64, mut above: Vec<Cx>) -> Run {
    let step = async move |cx: Cx| {
        above.push(cx.clone());
        if above.len() < 3 {
            return cx.run(two_waits(depths, rest, 0, above)).await.and(pass(later).await);
        }
        let [first, second] = depths.map(|it| above[it].clone());
        let waits = tokio::spawn(async move {
            first.wait("the replica", secs(100)).eventually(|| pass(70)).await?;
            sleep(rest).await;
            Ok(second.wait("the backup", secs(5)).until(async || Ok(false)).await?)
        });
        (cx.spawn("t", async { waits.await? }), pass(1).await).1
    };
    one_step(move |cx| step(cx).boxed()).lanes(1)
}

#[test]
fn they_count_on_any_context_of_the_family_and_after_a_short_rest() {
    for depths in (0..6).map(|it| [it / 3, it % 3]) {
        for (rest, later) in [(0, 0), (0, 200), (50, 0), (90, 0), (50, 200)] {
            let ran = finish(two_waits(depths, Duration::from_millis(rest), later, Vec::new()));
            let failure =
                ran.failure().unwrap_or_else(|| panic!("{depths:?}, {rest}, {later} has passed"));
            assert_says(failure, &LOST);
        }
    }
}

#[test]
fn a_later_child_stays_for_a_new_wait_of_that_tokio_task() {
    let plan = one_step(async |cx| {
        let (own, (ask, asked)) = (cx.clone(), oneshot::channel::<oneshot::Sender<_>>());
        let worker = tokio::spawn(async move {
            own.wait("the replica", secs(100)).eventually(|| pass(70)).await.unwrap();
            let reply = asked.await.unwrap();
            let _ = reply.send(own.wait("the backup", secs(5)).until(async || Ok(false)).await);
        });
        cx.run(idle(1)).await.and(pass(20).await)?;
        let (reply, answer) = oneshot::channel();
        let (request, answer) =
            (Arc::new(Mutex::new(Some((ask, reply)))), Arc::new(Mutex::new(answer)));
        let asks = async move |cx: Cx| {
            let (ask, reply) = request.lock().await.take().unwrap();
            ask.send(reply).unwrap();
            cx.spawn("asker", async move { Ok((&mut *answer.lock().await).await??) });
            pass(1).await
        };
        (cx.run(one_step(asks).lanes(1)).await, worker.abort()).0
    });
    assert_says(finish(plan.lanes(1)).failure().unwrap(), &["task 'asker'", "the backup"]);
}

#[test]
fn a_probe_may_return_an_error_to_its_wait_but_one_that_it_drops_may_be_the_tasks() {
    for returns in [true, false] {
        let plan = one_step(async move |cx| {
            let (own, start) = (cx.clone(), Instant::now());
            let ready = tokio::spawn(async move {
                let is_up = || async { Ok(start.elapsed() >= secs(90)) };
                let ping = || own.wait("a ping", secs(1)).until(is_up);
                let wait = own.wait("the database", secs(100));
                if returns {
                    wait.eventually(|| async { Ok(ping().await?) }).await
                } else {
                    wait.until(|| async { Ok(ping().await.is_ok()) }).await
                }
            });
            cx.run(idle(1)).await?;
            Ok(ready.await??)
        });
        let ran = finish(plan.lanes(1));
        assert_eq!(ran.passed(), returns, "{ran}");
    }
}

#[test]
fn a_wait_that_the_parent_cancels_fails_no_lane_around_that() {
    for skips in [true, false] {
        let parent = async move |cx: Cx| {
            let own = cx.clone();
            tokio::spawn(async move {
                let mut length = 110;
                while own.wait("a beat", secs(200)).eventually(|| pass(length)).await.is_ok() {
                    length = 7;
                }
            });
            cx.run(idle(1)).await?;
            if skips { Err(StepError::skip_lane("no disk")) } else { Ok(()) }
        };
        let top = async move |cx: Cx| cx.run(one_step(parent).lanes(1)).await.and(pass(10).await);
        let ran = finish(one_step(top).lanes(1).allow_empty());
        assert!(ran.passed(), "{ran}");
    }
}

#[test]
fn nor_does_one_that_another_child_cancels_for_its_retry() {
    let plan = one_step(async |cx| {
        let (own, (ask, mut asked)) = (cx.clone(), mpsc::unbounded_channel::<Cx>());
        tokio::spawn(async move {
            own.wait("the replica", secs(100)).eventually(|| pass(70)).await?;
            let child = asked.recv().await.unwrap();
            child.wait("the backup", secs(100)).until(async || Ok(false)).await
        });
        cx.run(idle(1)).await.and(pass(20).await)?;
        let mut asks = one_step(async move |cx| {
            if cx.lane_attempt() > 1 { pass(1).await } else { (ask.send(cx)?, fail(1).await).1 }
        });
        asks.retry_lane(retry(2, 1));
        cx.run(asks.lanes(1)).await
    });
    let ran = finish(plan.lanes(1));
    assert!(ran.passed(), "{ran}");
}

#[test]
fn a_lost_error_is_found_among_many_that_come_back() {
    for lost in [None, Some(0), Some(5), Some(19)] {
        let plan = one_step(async move |cx| {
            let (own, (tell, mut told)) = (cx.clone(), mpsc::unbounded_channel());
            tokio::spawn(async move {
                own.wait("the replica", secs(100)).eventually(|| pass(70)).await.unwrap();
                for turn in 0..20 {
                    let result =
                        own.wait(format!("write {turn}."), secs(1)).until(async || Ok(false)).await;
                    (Some(turn) != lost).then(|| tell.send(result));
                }
            });
            cx.run(idle(1)).await?;
            // The first ten are held all at once.
            pass(20).await?;
            while told.recv().await.is_some() {}
            Ok(())
        });
        let ran = finish(plan.lanes(1));
        assert_eq!(ran.passed(), lost.is_none(), "{ran}");
        lost.inspect(|turn| assert_says(ran.failure().unwrap(), &[&format!("write {turn}.")]));
    }
}

#[test]
fn a_lost_error_is_remembered_among_later_ones() {
    let plan = one_step(async |cx| {
        cx.run(awaiting(cx.clone(), [NEVER, 70, 0])).await?;
        for _ in 0..40 {
            let _ = cx.wait("another", secs(1)).until(async || Ok(false)).await;
        }
        Ok(())
    });
    assert_says(finish(plan.lanes(1)).failure().unwrap(), &LOST);
}

#[test]
fn the_same_holds_for_a_setup_and_for_any_ancestor() {
    for (limit, says) in [(5, "timed out"), (300, "not come back")] {
        let mut setup = Plan::<()>::builder("setup");
        let of_setup = setup.step("connect", async |cx| Ok(cx)).handle();
        let awaits = async move |cx: Cx| {
            let backup = backup(&*cx.get(of_setup)?, [NEVER, limit, 0]);
            cx.spawn("t", async { backup.await? });
            pass(1).await
        };
        let with_setup = one_step(awaits).lanes(1).setup(&setup.build().unwrap());
        let nested = one_step(async move |top| {
            let of_top = top.clone();
            let middle = async move |cx: Cx| cx.run(awaiting(of_top, [NEVER, limit, 0])).await;
            top.run(one_step(middle).lanes(1)).await
        });
        for ran in [finish(with_setup), finish(nested.lanes(1))] {
            assert_says(ran.failure().unwrap(), &["task 't'", says, "the backup"]);
        }
    }
}

#[test]
fn so_it_does_on_real_threads() {
    let run = |_| one_step(async |cx| cx.run(awaiting(cx.clone(), [NEVER, 2, 0])).await).lanes(1);
    let runs = (0..50).map(run).map(IntoFuture::into_future);
    for report in threaded(async move || futures::future::join_all(runs).await) {
        assert_says(report.failure().unwrap(), &["task 't'", "timed out", "the backup"]);
    }
}

#[test]
fn a_parent_that_awaits_its_own_wait_loses_one_minute_for_all_its_children() {
    for (end, passes) in [(200, true), (NEVER, false)] {
        let plan = one_step(async move |cx| {
            let backup = backup(&cx, [end, 300, 0]);
            cx.run(idle(10)).await?;
            Ok(assert_eq!(backup.await?.is_ok(), passes))
        });
        let ran = finish(plan.lanes(1));
        assert_eq!(outcome(&ran), (true, end.min(300), 0));
        let lengths = ran.lanes()[1..].iter().map(|it| it.duration().as_secs());
        assert_eq!(list(lengths), "60, 1, 1, 1, 1, 1, 1, 1, 1, 1");
    }
}

#[test]
fn or_it_may_abort_that_in_a_step_or_a_cleanup() {
    for (is_in_step, length) in [(true, 60), (false, 120)] {
        let plan = one_step(async move |cx| {
            let backup = backup(&cx, [NEVER, 300, 0]);
            cx.run(idle(1)).await?;
            is_in_step.then(|| backup.abort());
            cx.defer("abort", async move |_| Ok(backup.abort()));
            Ok(())
        });
        assert_eq!(outcome(&finish(plan.lanes(1))), (true, length, usize::from(!is_in_step)));
    }
}

#[test]
fn a_child_whose_task_is_stopped_costs_nothing() {
    let plan = one_step(async |cx| {
        backup(&cx, [NEVER, 300, 0]);
        let stops = async |cx: Cx| {
            let task = cx.spawn("t", std::future::pending());
            (pass(100).await, task.stop()).0
        };
        cx.run(one_step(stops).lanes(1)).await
    });
    assert_eq!(outcome(&finish(plan.lanes(1))), (true, 100, 0));
}

/// Has a tokio task fail one wait of that length after another, until this is aborted.
fn load(cx: &Cx, length: u64) -> JoinHandle<()> {
    let cx = cx.clone();
    tokio::spawn(async move {
        loop {
            let _ = cx.wait("a write", secs(length)).until(async || Ok(false)).await;
        }
    })
}

#[test]
fn a_load_keeps_two_children_at_most_and_may_tolerate_the_errors_of_short_waits() {
    for (length, expected) in [(7, (true, 182, 1)), (65, (false, 239, 1))] {
        let plan = one_step(async move |cx| {
            let load = load(&cx, length);
            (cx.run(idle(20)).await.and(pass(100).await), load.abort()).0
        });
        assert_eq!(outcome(&finish(plan.lanes(1))), expected);
    }
}

#[test]
fn what_a_tokio_task_has_dropped_before_its_long_wait_does_not_count() {
    let plan = one_step(async |cx| {
        let own = cx.clone();
        let waits = tokio::spawn(async move {
            let _ = own.wait("a write", secs(1)).until(async || Ok(false)).await;
            own.wait("the backup", secs(100)).eventually(|| pass(90)).await
        });
        cx.run(idle(1)).await?;
        Ok(waits.await??)
    });
    assert_eq!(outcome(&finish(plan.lanes(1))), (true, 91, 0));
}

#[test]
fn a_parent_gives_up_an_endless_series_of_waits_that_pass_with_a_warning() {
    let plan = one_step(async |cx| {
        let own = cx.clone();
        tokio::spawn(async move {
            let mut length = 70;
            while own.wait("a write", secs(100)).eventually(|| pass(length)).await.is_ok() {
                length = 7;
            }
        });
        cx.run(idle(1)).await
    });
    assert_eq!(outcome(&finish(plan.lanes(1))), (true, 126, 1));
}

#[test]
fn so_may_one_that_holds_its_latest_error() {
    let plan = one_step(async |cx| {
        let own = cx.clone();
        let load = tokio::spawn(async move {
            let mut _latest = Ok(());
            loop {
                _latest = own.wait("a write", secs(1)).until(async || Ok(false)).await;
                sleep(secs(6)).await;
            }
        });
        let ran = cx.run(idle(1)).await;
        load.abort();
        ran.and(pass(1).await)
    });
    let ran = finish(plan.lanes(1));
    assert!(ran.passed() && ran.warnings().count() > 0, "{ran}");
}

#[test]
fn but_a_later_child_still_stays_for_another_tokio_task() {
    let plan = one_step(async |cx| {
        let load = load(&cx, 7);
        cx.run(idle(1)).await?;
        (cx.run(awaiting(cx.clone(), [NEVER, 20, 0])).await, load.abort()).0
    });
    assert_says(finish(plan.lanes(1)).failure().unwrap(), &["task 't'", "the backup"]);
}

#[test]
fn a_task_stays_for_every_error_of_a_tokio_task_that_tries_again() {
    let plan = one_step(async |cx| {
        let parent = cx.clone();
        let awaits = async move |cx: Cx| {
            let tries = tokio::spawn(async move {
                let mut last = Ok(());
                for _ in 0..5 {
                    last = parent.wait("the backup", secs(5)).until(async || Ok(false)).await;
                    sleep(secs(2)).await;
                }
                last
            });
            (cx.spawn("t", async { Ok(tries.await??) }), pass(1).await).1
        };
        cx.run(one_step(awaits).lanes(1)).await
    });
    assert_says(finish(plan.lanes(1)).failure().unwrap(), &["task 't'", "the backup"]);
}

#[test]
fn a_lane_that_is_skipped_finishes_no_such_wait() {
    for skips_child in [true, false] {
        let plan = one_step(async move |cx| {
            backup(&cx, [NEVER, 300, 0]);
            let work = async move |cx: Cx| {
                cx.spawn("t", std::future::pending());
                pass(70).await?;
                if skips_child { Err(StepError::skip_lane("no disk")) } else { Ok(()) }
            };
            cx.run(one_step(work).lanes(1)).await?;
            if skips_child { Ok(()) } else { Err(StepError::skip_lane("no disk")) }
        });
        let ran = finish(plan.lanes(1).allow_empty());
        assert_eq!(outcome(&ran), (true, 70, 0));
    }
}

#[test]
fn but_it_leaves_an_error_that_has_come_while_it_stayed_for_another() {
    let plan = one_step(async |cx| {
        let parent = cx.clone();
        let skips = async move |cx: Cx| {
            let backup = backup(&parent, [NEVER, 70, 500]);
            cx.spawn("t", async { backup.await? });
            let result = cx.wait("a disk", secs(20)).until(async || Ok(false)).await;
            cx.keep(result);
            Err(StepError::skip_lane("no disk"))
        };
        cx.run(one_step(skips).lanes(1)).await
    });
    assert_says(finish(plan.lanes(1).allow_empty()).failure().unwrap(), &LOST);
}

#[test]
fn a_retry_of_the_parents_step_or_lane_answers_for_a_wait_that_it_cancels() {
    for retries_lane in [false, true] {
        let mut plan = plan();
        retries_lane.then(|| plan.retry_lane(retry(2, 1)));
        let step = plan.step("kids", async |cx| {
            let backup = backup(&cx, [200, 300, 0]);
            cx.run(idle(1)).await?;
            ensure!(cx.attempt() + cx.lane_attempt() > 2);
            backup.await?
        });
        (!retries_lane).then(|| step.retry(retry(2, 1)));
        assert_eq!(outcome(&finish(plan.lanes(1))), (true, 261, 0));
    }
}

#[test]
fn a_parent_that_fails_does_not_wait_and_one_that_is_cancelled_has_not_passed() {
    let failing =
        one_step(async |cx| cx.run(awaiting(cx.clone(), [NEVER, 300, 0])).await.and(fail(1).await));
    assert_eq!(finish(failing.lanes(1)).duration().as_secs(), 61);
    let waiting = one_step(async |cx| cx.run(awaiting(cx.clone(), [NEVER, 300, 0])).await);
    let ran = finish(waiting.lanes(1).cancel_on(async { sleep(secs(90)).await }));
    assert_eq!((ran.lanes()[0].status(), ran.duration().as_secs()), (Status::Cancelled, 90));
}

#[test]
fn a_parents_task_may_be_awaiting_the_error_of_a_childs_tokio_task() {
    let plan = one_step(async |cx| {
        let (tell, mut told) = mpsc::unbounded_channel::<Backup>();
        cx.spawn("t", async move { told.recv().await.unwrap().await? });
        let sends = async move |cx: Cx| (tell.send(backup(&cx, [NEVER, 1, 100])), pass(2).await).1;
        cx.run(one_step(sends).lanes(1)).await
    });
    assert_says(
        finish(plan.lanes(1)).failure().unwrap(),
        &["task 't'", "not come back", "the backup"],
    );
}

/// In three nested lanes, the innermost starts a backup that fails, and an unjoined task awaits that.
#[derive(Clone, Copy, Debug)]
struct Family {
    /// The depth of the lane whose context the backup waits on.
    context: usize,
    /// That of the lane which has the task.
    task: usize,
    is_task_of_cleanup: bool,
    limit: u64,
    handover: u64,
    /// How long each lane goes on after the one within it.
    later: u64,
}

impl Family {
    fn lane(self, mut above: Vec<Cx>, backups: Backups) -> Run {
        let step = async move |cx: Cx| {
            let (depth, told) = (above.len(), backups.1.clone());
            above.push(cx.clone());
            let awaits = async move { told.lock().await.recv().await.unwrap().await? };
            match (depth == self.task, self.is_task_of_cleanup) {
                (true, true) => cx.defer("watch", async |cx| Ok(drop(cx.spawn("t", awaits)))),
                (true, false) => drop(cx.spawn("t", awaits)),
                (false, _) => {}
            }
            if depth < 2 {
                cx.run(self.lane(above, backups)).await?;
            } else {
                let backup = backup(&above[self.context], [NEVER, self.limit, self.handover]);
                backups.0.send(backup)?;
            }
            pass(1 + self.later).await
        };
        one_step(move |cx| step(cx).boxed()).lanes(1)
    }
}

type Backups = (mpsc::UnboundedSender<Backup>, Arc<Mutex<mpsc::UnboundedReceiver<Backup>>>);

#[test]
fn no_place_or_timing_within_a_family_gives_a_pass() {
    for (context, task) in (0..9).map(|it| (it / 3, it % 3)) {
        for (limit, handover) in
            [5, 60, 300].into_iter().flat_map(|it| [(it, 0), (it, 61), (it, 500)])
        {
            for (is_task_of_cleanup, later) in [(false, 0), (false, 400), (true, 0)] {
                let family = Family { context, task, is_task_of_cleanup, limit, handover, later };
                let (tell, told) = mpsc::unbounded_channel();
                let ran = finish(family.lane(Vec::new(), (tell, Arc::new(told.into()))));
                let failure = ran.failure().unwrap_or_else(|| panic!("{family:?} has passed"));
                assert_says(failure, &["task 't'", "the backup"]);
            }
        }
    }
}
