//! A lane's tasks stay for the waits in the user's tokio tasks, since they may be awaiting those.

use tokio::time::{Instant, sleep};

use crate::support::*;

#[derive(Clone, Copy)]
struct Waits {
    /// When the second passes. The first does after a tenth of that.
    end: Duration,
    limit: Duration,
    /// How long an error then takes to be returned.
    handover: Duration,
    is_awaited: bool,
}

const WAITS: Waits = Waits {
    end: Duration::from_secs(20),
    limit: Duration::from_secs(30),
    handover: Duration::ZERO,
    is_awaited: true,
};

/// Step `a` starts an idle task. Then `b` has a tokio task wait twice on the context of `a`.
fn lane(Waits { end, limit, handover, is_awaited }: Waits) -> Run {
    let mut plan = plan();
    let first = plan.step("a", async |cx| {
        cx.spawn("idle", std::future::pending());
        Ok(cx)
    });
    let first = first.handle();
    plan.step("b", async move |cx| {
        let (of_a, start) = (Cx::clone(&*cx.get(first)?), Instant::now());
        let (begin, mut begun) = tokio::sync::mpsc::unbounded_channel();
        let waits = tokio::spawn(async move {
            for (what, time) in [("the replica", end / 10), ("the backup", end)] {
                let has_come = || {
                    let _ = begin.send(());
                    async move { Ok(start.elapsed() >= time) }
                };
                if let Err(error) = of_a.wait(what, limit).every(limit / 30).until(has_come).await {
                    sleep(handover).await;
                    return Err(error.into());
                }
            }
            Ok(())
        });
        let handle = waits.abort_handle();
        cx.defer("abort", async move |_| (handle.abort(), pass(1).await).1);
        is_awaited.then(|| cx.spawn("t", async move { waits.await? }));
        begun.recv().await;
        Ok(())
    });
    plan.lanes(1)
}

fn outcome(ran: &Ran) -> (bool, u64, usize) {
    (ran.passed(), ran.duration().as_secs(), ran.warnings().count())
}

#[test]
fn waits_that_pass_cost_only_their_time() {
    for is_awaited in [true, false] {
        assert_eq!(outcome(&lane(Waits { is_awaited, ..WAITS }).go()), (true, 21, 0));
    }
}

#[test]
fn the_task_that_awaits_a_failed_wait_fails() {
    for handover in [0, 59].map(secs) {
        let ran = lane(Waits { end: secs(50), handover, ..WAITS }).go();
        assert_says(ran.failure().unwrap(), &["task 't'", "timed out", "the backup"]);
        assert_eq!(ran.warnings().count(), 0);
    }
    let ran = lane(Waits { end: secs(1000), limit: secs(600), ..WAITS }).go();
    assert_says(ran.failure().unwrap(), &["task 't'", "the replica", "a minute after"]);
    assert_eq!(outcome(&ran), (false, 61, 0));
}

#[test]
fn so_it_does_on_real_threads() {
    let [limit, handover] = [30, 150].map(Duration::from_millis);
    let run = move |_| lane(Waits { end: secs(3600), limit, handover, ..WAITS }).into_future();
    for report in threaded(async move || futures::future::join_all((0..50).map(run)).await) {
        assert_says(report.failure().unwrap(), &["task 't'", "the replica"]);
    }
}

#[test]
fn an_error_that_is_held_for_a_minute_fails_the_lane() {
    let ran = lane(Waits { end: secs(50), handover: secs(61), ..WAITS }).go();
    assert_says(ran.failure().unwrap(), &["`tokio::spawn`", "timed out", "the backup"]);
    assert_eq!(outcome(&ran), (false, 96, 0));
}

#[test]
fn one_that_is_dropped_is_the_users_own_affair() {
    let ran = lane(Waits { end: secs(50), is_awaited: false, ..WAITS }).go();
    assert_eq!(outcome(&ran), (true, 36, 0));
}

#[test]
fn a_long_wait_that_no_task_awaits_is_ended_with_a_warning() {
    for (handover, passes, length) in [(0, true, 61), (1000, false, 121)] {
        let (end, limit, handover) = (secs(1000), secs(600), secs(handover));
        let ran = lane(Waits { end, limit, handover, is_awaited: false }).go();
        assert_eq!(outcome(&ran), (passes, length, 1));
        assert_says(ran.warnings().next().unwrap(), &["`tokio::spawn`", "tokio_tasks.rs"]);
    }
}

#[test]
fn a_task_stays_for_a_wait_that_another_thread_has_yet_to_begin() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let (own, (tell, told)) = (cx.clone(), tokio::sync::oneshot::channel());
        let wait = tokio::spawn(async move {
            told.await?;
            // As if its thread were slow to come to it.
            sleep(Duration::from_millis(1)).await;
            Ok(own.wait("the backup", Duration::from_millis(200)).until(async || Ok(false)).await?)
        });
        cx.spawn("t", async move { (tell.send(()), wait.await?).1 });
        Ok(())
    });
    let report = threaded(async move || plan.lanes(1).await);
    assert_says(report.failure().unwrap(), &["task 't'", "the backup"]);
}

async fn check(cx: Cx, seconds: u64) -> StepResult {
    Ok(cx.wait("a write", secs(59)).eventually(|| pass(seconds)).await?)
}

/// A lane whose one step has an idle task, and does that.
fn beside_idle_task<Fut: Future<Output = StepResult> + Send + 'static>(
    work: impl Fn(Cx) -> Fut + Copy + Send + Sync + 'static,
) -> Ran {
    let mut plan = plan();
    plan.step("a", move |cx| (cx.spawn("idle", std::future::pending()), work(cx)).1);
    plan.go()
}

#[test]
fn an_endless_series_of_them_is_left_with_a_warning() {
    let ran = beside_idle_task(async |cx: Cx| {
        let own = cx.clone();
        let load = tokio::spawn(async move { while check(own.clone(), 7).await.is_ok() {} });
        cx.defer("stop the load", async move |_| Ok(load.await?));
        pass(1).await
    });
    assert_eq!(outcome(&ran), (true, 63, 1));
}

#[test]
fn they_take_none_of_the_time_that_a_task_has_for_its_own() {
    let ran = beside_idle_task(async |cx: Cx| {
        let (own, other) = (cx.clone(), cx.clone());
        let watch = tokio::spawn(async move {
            other.wait("a crash", secs(600)).until(async || Ok(false)).await
        });
        cx.defer("stop watching", async move |_| (watch.abort(), pass(1).await).1);
        cx.spawn("t", async move { check(own.clone(), 31).await.and(check(own, 100).await) });
        pass(1).await
    });
    assert_says(ran.failure().unwrap(), &["task 't'", "a write"]);
}

#[test]
fn one_that_fails_while_the_task_is_in_its_own_still_reaches_it() {
    let ran = beside_idle_task(async |cx: Cx| {
        let (own, other) = (cx.clone(), cx.clone());
        let watch = tokio::spawn(async move {
            let result = other.wait("the backup", secs(5)).until(async || Ok(false)).await;
            (sleep(secs(5)).await, result).1
        });
        cx.spawn("t", async move { Ok((check(own, 8).await?, watch.await??).0) });
        pass(1).await
    });
    assert_says(ran.failure().unwrap(), &["task 't'", "the backup"]);
}

#[test]
fn a_task_does_not_stay_for_one_that_has_ended_or_for_a_monitors() {
    let joined = beside_idle_task(async |cx: Cx| {
        let _ = tokio::spawn(async move { cx.wait("it", secs(1)).eventually(|| fail(0)).await })
            .await?;
        Ok(())
    });
    assert_eq!(outcome(&joined), (true, 1, 0));
    let watched = beside_idle_task(async |cx: Cx| {
        let (own, monitor) = (cx.clone(), |name| Monitor::new(name).every(secs(1)));
        let in_vain = async |cx: Cx| drop(cx.wait("it", secs(3)).eventually(|| fail(0)).await);
        cx.monitor(monitor("on the step"), async move |_| Ok(in_vain(own).await));
        cx.monitor(monitor("in tokio"), async move |cx| Ok(tokio::spawn(in_vain(cx)).await?));
        pass(1).await
    });
    assert_eq!(outcome(&watched), (true, 6, 0));
}

#[test]
fn a_cleanups_task_stays_for_those_on_the_cleanups_context() {
    let ran = beside_idle_task(async |cx: Cx| {
        cx.defer("drain", async |cx| {
            let waits = tokio::spawn(check(cx.clone(), 100));
            cx.spawn("t", async move { waits.await? });
            pass(1).await
        });
        Ok(())
    });
    assert_says(ran.failure().unwrap(), &["task 't'", "a write"]);
}

#[test]
fn but_not_for_those_on_a_steps() {
    let mut plan = plan();
    let wait = plan.step("start", async |cx| {
        let long = async move { cx.wait("a write", secs(200)).eventually(|| pass(100)).await };
        Ok(tokio::sync::Mutex::new(tokio::spawn(long)))
    });
    let wait = wait.handle();
    plan.step("a", async move |cx| {
        cx.defer("undo", async |cx| Ok(drop(cx.spawn("idle", std::future::pending()))));
        ensure!(cx.attempt() > 1);
        Ok((&mut *cx.get(wait)?.lock().await).await??)
    })
    .retry(retry(2, 1));
    assert_eq!(outcome(&plan.go()), (true, 100, 0));
}

async fn failed_in_tokio_task(cx: &Cx) -> StepResult {
    tokio::spawn(check(cx.clone(), 100)).await?
}

#[test]
fn an_error_that_a_step_has_kept_fails_nothing() {
    for (later, length) in [(0, 119), (20, 119), (70, 129)] {
        let ran = beside_idle_task(move |cx: Cx| async move {
            cx.keep(failed_in_tokio_task(&cx).await.unwrap_err());
            if later > 0 { pass(later).await } else { Ok(()) }
        });
        assert_eq!(outcome(&ran), (true, length, 0));
    }
}

#[test]
fn a_task_that_is_given_up_still_stays_for_them() {
    for (is_busy, fails_after) in [(false, 0), (false, 20), (true, 0), (true, 20)] {
        let ran = beside_idle_task(move |cx: Cx| async move {
            let (own, other) = (cx.clone(), cx.clone());
            let wait = tokio::spawn(async move {
                let wait = other.wait("the backup", secs(fails_after));
                (wait.until(async || Ok(false)).await, sleep(secs(5)).await).0
            });
            let load = async move {
                let quick = async || Ok(sleep(Duration::from_millis(10)).await);
                loop {
                    match is_busy {
                        true => tokio::task::yield_now().await,
                        false => own.wait("a write", secs(1)).eventually(quick).await?,
                    }
                }
            };
            let checked = async { Ok(wait.await??) };
            cx.spawn("t", async {
                futures::future::try_join(checked, load).await.map(|((), ())| ())
            });
            Ok(tokio::task::yield_now().await)
        });
        assert_says(ran.failure().unwrap(), &["task 't'", "the backup"]);
    }
}

#[test]
fn a_task_does_not_stay_for_an_error_that_the_report_has() {
    let mut plan = plan();
    plan.step("watch", async |cx| Ok(drop(cx.spawn("idle", std::future::pending()))));
    plan.step("a", async |cx| match cx.attempt() {
        1 => failed_in_tokio_task(&cx).await.map_err(|error| error.context("backing up")),
        _ => Ok(()),
    })
    .retry(Retry::attempts(2).fixed(secs(1)));
    assert_eq!(outcome(&plan.go()), (true, 60, 0));
}

fn abort_at_end(cx: &Cx, task: &tokio::task::JoinHandle<StepResult>) {
    let handle = task.abort_handle();
    cx.defer("abort", async move |_| (handle.abort(), pass(1).await).1);
}

/// The task awaits a tokio task that has an error 1 s before the steps end, and gives it after `handover`.
fn handing_over(handover: u64) -> Ran {
    beside_idle_task(move |cx: Cx| async move {
        let own = cx.clone();
        let wait =
            tokio::spawn(async move { (check(own, 100).await, sleep(secs(handover)).await).0 });
        abort_at_end(&cx, &wait);
        cx.spawn("t", async move { wait.await? });
        cx.defer("leave", |_| pass(10));
        pass(60).await
    })
}

#[test]
fn an_error_that_is_on_its_way_when_the_steps_end_still_reaches_its_task() {
    for handover in [2, 11, 59] {
        let ran = handing_over(handover);
        assert_eq!(ran.failures(), format!("{} task 't' timeout", 59 + handover));
    }
}

#[test]
fn a_later_one_fails_the_lane_whether_it_is_given_during_the_cleanups_or_never() {
    for handover in [61, 1000] {
        let ran = handing_over(handover);
        assert_says(ran.failure().unwrap(), &["not come back", "a write", "`join`"]);
        assert_eq!((outcome(&ran), ran.first().failures().len()), ((false, 130, 0), 1));
    }
}

#[test]
fn one_that_comes_while_the_task_stays_for_another_still_gets_its_minute() {
    for (handover, says) in [(50, "the backup"), (70, "not come back")] {
        let ran = beside_idle_task(move |cx: Cx| async move {
            cx.keep(failed_in_tokio_task(&cx).await.unwrap_err());
            let own = cx.clone();
            let waits = tokio::spawn(async move {
                check(own.clone(), 2).await?;
                let result = own.wait("the backup", secs(30)).until(async || Ok(false)).await;
                Ok((sleep(secs(handover)).await, result?).0)
            });
            abort_at_end(&cx, &waits);
            cx.spawn("t", async move { waits.await? });
            pass(1).await
        });
        assert_says(ran.failure().unwrap(), &[says]);
    }
}

#[test]
fn one_that_is_still_held_when_the_lane_ends_fails_it() {
    let (outside, mut plan) = (std::sync::Arc::new(Errors::default()), plan());
    let errors = outside.clone();
    plan.step("a", async move |cx| {
        cx.spawn("idle", std::future::pending());
        let error = failed_in_tokio_task(&cx).await.unwrap_err();
        Ok(errors.0.lock().unwrap().push(error))
    });
    assert_says(plan.go().failure().unwrap(), &["task 'idle'", "not come back"]);
    assert_eq!(outside.0.lock().unwrap().len(), 1);
}

#[test]
fn but_a_task_may_store_its_own_errors_anywhere() {
    let (outside, mut plan) = (std::sync::Arc::new(Errors::default()), plan());
    let errors = outside.clone();
    plan.step("a", async move |cx| {
        let own = cx.clone();
        cx.spawn("load", async move {
            let error = check(own, 100).await.unwrap_err();
            errors.0.lock().unwrap().push(error);
            std::future::pending().await
        });
        pass(200).await
    });
    assert_eq!((outcome(&plan.go()), outside.0.lock().unwrap().len()), ((true, 200, 0), 1));
}

#[test]
fn one_that_goes_with_an_output_a_cleanup_or_the_target_was_kept_on_purpose() {
    let mut plan = Plan::<Errors>::builder("plan");
    let in_vain = |cx: laneway::Cx<Errors>| {
        tokio::spawn(async move { cx.wait("it", secs(1)).until(async || Ok(false)).await })
    };
    plan.step("a", async move |cx| {
        cx.spawn("idle", std::future::pending());
        let error = in_vain(cx.clone()).await?.unwrap_err();
        cx.target().0.lock().unwrap().push(error.into());
        let unread = in_vain(cx.clone());
        cx.defer("abort", async move |_| Ok(unread.abort()));
        Ok(in_vain(cx.clone()).await?.unwrap_err())
    });
    let ran = plan.build().unwrap().run([Errors::default()]).go();
    assert_eq!(outcome(&ran), (true, 62, 0));
}

#[derive(Default)]
struct Errors(std::sync::Mutex<Vec<StepError>>);

impl std::fmt::Display for Errors {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("errors")
    }
}

#[test]
fn a_retry_of_the_lane_answers_for_an_error_of_its_earlier_try() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 1));
    plan.step("a", async |cx| {
        if cx.lane_attempt() == 1 {
            let own = cx.clone();
            let wait = tokio::spawn(async move { (check(own, 100).await, pass(1000).await).0 });
            abort_at_end(&cx, &wait);
            cx.spawn("t", async move { wait.await? });
            let start = Instant::now();
            let probe = async move |_| Ok(ensure!(start.elapsed() < secs(200)));
            cx.monitor(Monitor::new("health").every(secs(1000)), probe);
        }
        pass(200).await
    });
    assert_eq!(plan.go().first().status(), Status::Flaky);
}
