//! Cancelling, aborting and dropping a run.

use crate::support::*;

#[test]
fn cancellation_is_no_failure_but_no_pass_either() {
    let mut plan = with_cleanup(plan());
    plan.snapshot("h", |_, _| say("hook")).retry_lane(retry(9, 1));
    plan.step("a", |cx| linger(cx, "a")).grace(secs(1)).retry(retry(9, 1));
    plan.step("b", |_| say("b"));
    let ran = plan.lanes(2).concurrency(1).cancel_on(after(2)).cancel_on(after(99)).go();
    assert_eq!(ran.trace, "2 a signalled, 3 a dropped, 3 cleanup");
    assert_eq!(ran.statuses(), "cancelled, not run");
    assert_eq!((&*ran.steps(), &*ran.failures()), ("passed, cancelled, not run", ""));
    assert_eq!((ran.verdict(), ran.stop_cause()), (Verdict::Cancelled, Some(StopCause::Cancelled)));
    assert!(!ran.passed() && ran.report.into_result().is_err());
}

#[test]
fn a_signal_that_has_already_come_starts_nothing() {
    for stop in [Run::cancel_on, Run::abort_on] {
        let mut plan = plan();
        plan.step("a", |_| say("a"));
        let ran = stop(plan.lanes(2), std::future::ready(())).go();
        assert_eq!((&*ran.trace, &*ran.statuses()), ("", "not run, not run"));
    }
}

#[test]
fn cancellation_ends_the_backoff_of_a_step_or_lane_at_once() {
    for (step_attempts, lane_attempts) in [(2, 1), (1, 2)] {
        let mut plan = plan();
        plan.retry_lane(retry(lane_attempts, 99));
        plan.step("a", |_| fail(1)).retry(retry(step_attempts, 99)).grace(secs(99));
        let ran = plan.lanes(1).cancel_on(after(2)).go();
        assert_eq!((&*ran.statuses(), ran.secs()), ("cancelled", 2.0));
        assert_eq!(ran.failures(), "1 step 'a' error (retry)");
    }
}

#[test]
fn cancellation_lets_the_cleanups_before_a_retry_finish_and_then_retries_nothing() {
    for (step_attempts, lane_attempts) in [(2, 1), (1, 2)] {
        let mut plan = with_cleanup(plan());
        plan.retry_lane(retry(lane_attempts, 0));
        plan.step("a", async |cx| {
            cx.defer("undo", |_| work("undo", 5));
            fail(0).await
        })
        .retry(retry(step_attempts, 0));
        let ran = plan.lanes(1).cancel_on(after(2)).go();
        assert_eq!(
            (&*ran.statuses(), &*ran.trace),
            ("cancelled", "0 undo, 5 undo done, 5 cleanup")
        );
    }
}

#[test]
fn cancellation_during_a_snapshot_reaches_the_steps_only_after_it() {
    let mut plan = plan();
    plan.step("a", |_| fail(1)).retry(retry(2, 0));
    plan.step("b", |cx| linger(cx, "b")).needs_nothing().grace(secs(1));
    plan.snapshot("h", |_, _| work("hook", 5));
    let ran = plan.lanes(1).cancel_on(after(2)).go();
    assert_eq!(ran.trace, "1 hook, 6 hook done, 6 b signalled, 7 b dropped");
    assert_eq!(ran.statuses(), "cancelled");
}

#[test]
fn cancellation_ends_a_wait_with_an_error_that_is_no_timeout() {
    for kind in ["between probes", "in a probe", "consistently", "converge"] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let wait = cx.wait("it", secs(99)).every(secs(50));
            let outcome = match kind {
                "between probes" => wait.eventually(|| fail(0)).await,
                "in a probe" => wait.eventually(|| pass(50)).await,
                "consistently" => wait.consistently(|| pass(0)).await,
                _ => wait.converge(async || Ok(Observed::Differs("no".into())), || pass(50)).await,
            };
            log(outcome.unwrap_err().is_timeout());
            say(cx.wait("more", secs(99)).eventually(|| pass(0)).await.is_ok()).await
        })
        .grace(secs(99));
        let ran = plan.lanes(1).cancel_on(after(2)).go();
        assert_eq!((&*ran.trace, &*ran.statuses()), ("2 false, 2 false", "cancelled"), "{kind}");
    }
}

#[test]
fn every_clone_of_a_context_hears_of_the_end_of_the_steps_even_in_a_passing_lane() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        for cx in [cx.clone(), cx.clone(), cx.clone()] {
            tokio::spawn(async move { log(format!("{:?}", cx.cancelled().await)) });
        }
        Ok(cx.defer("slow", |_| pass(1)))
    });
    plan.step("b", |_| pass(3));
    assert_eq!(plan.go().times("()"), [3.0; 3]);
}

#[test]
fn a_cancel_that_comes_during_the_cleanups_changes_nothing() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(cx.defer("slow", |_| pass(5))));
    let ran = plan.lanes(2).snapshot_on_cancel().cancel_on(after(2)).go();
    assert_eq!((&*ran.statuses(), ran.verdict()), ("passed, passed", Verdict::Passed));
}

#[test]
fn snapshot_on_cancel_takes_evidence_while_the_steps_are_alive() {
    let mut plan = with_cleanup(plan());
    plan.step("a", |cx| linger(cx, "a")).grace(secs(1));
    plan.snapshot("h", async |cx, failure| {
        cx.attach("kind", failure.kind().to_string());
        work("hook", 2).await
    });
    let ran = plan.lanes(2).concurrency(1).snapshot_on_cancel().cancel_on(after(1)).go();
    assert_eq!(ran.trace, "1 hook, 3 hook done, 3 a signalled, 4 a dropped, 4 cleanup");
    assert_eq!((&*ran.statuses(), ran.verdict()), ("cancelled, not run", Verdict::Cancelled));
    let [failure] = ran.first().failures().collect::<Vec<_>>()[..] else { panic!("{}", *ran) };
    assert_eq!((&*evidence(failure, "kind"), failure.is_final()), ("cancelled", false));
}

#[test]
fn a_failure_during_the_snapshot_of_a_cancellation_is_final() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| pass(5)).retry_lane(retry(9, 1));
    plan.step("a", |_| fail(2)).retry(retry(9, 1));
    let ran = plan.lanes(1).snapshot_on_cancel().cancel_on(after(1)).go();
    assert_eq!((&*ran.statuses(), ran.secs()), ("failed", 6.0));
}

#[test]
fn an_abort_gives_up_grace_and_cleanups_and_lists_them() {
    let mut plan = with_cleanup(plan());
    plan.step("a", |_| hang("a")).grace(secs(99));
    let ran = plan.lanes(2).concurrency(1).abort_on(after(99)).abort_on(after(2)).go();
    assert_eq!((&*ran.trace, &*ran.cleanups()), ("2 a dropped", "cleanup abandoned"));
    assert_eq!(
        (&*ran.statuses(), ran.stop_cause()),
        ("cancelled, not run", Some(StopCause::Aborted))
    );
    assert_says(&*ran, &["aborted", "'cleanup' abandoned"]);
}

#[test]
fn an_abort_cuts_a_hook_short_and_keeps_what_it_attached() {
    let mut plan = with_cleanup(plan());
    plan.step("a", |_| fail(1));
    plan.snapshot("h", async |cx, _| {
        cx.attach("early", "kept");
        hang("hook").await
    });
    let ran = plan.lanes(1).abort_on(after(2)).go();
    assert_eq!(ran.failures(), "1 step 'a' error, 2 snapshot hook 'h' cancelled (not final)");
    assert_eq!(evidence(ran.failure().unwrap(), "early"), "kept");
    assert_eq!(ran.trace, "2 hook dropped");
}

#[test]
fn an_abort_that_abandons_a_cleanup_takes_away_the_pass() {
    let mut plan = with_cleanup(plan());
    plan.step("a", async |cx| {
        cx.defer("stuck", |_| hang("stuck"));
        Ok(cx.defer("quick", |_| pass(0)))
    });
    let ran = plan.lanes(1).cancel_on(after(1)).abort_on(after(2)).go();
    assert_eq!(ran.cleanups(), "cleanup abandoned, stuck abandoned, quick passed");
    assert_eq!((&*ran.trace, &*ran.statuses()), ("2 stuck dropped", "cancelled"));
    assert_eq!((ran.verdict(), ran.stop_cause()), (Verdict::Cancelled, Some(StopCause::Aborted)));
}

#[test]
fn nothing_that_a_run_was_given_outlives_it() {
    let shared = std::sync::Arc::new(());
    let [step, observer, probe, signal, filter] = std::array::from_fn(|_| shared.clone());
    let mut plan = plan();
    plan.step("a", async move |_| fail(1).await.map(|()| step));
    let run = plan.lanes(3).concurrency(1).max_failures(1, Stop::Drain);
    let run = run
        .observe(move |_| _ = &observer)
        .filter(move |_| std::sync::Arc::strong_count(&filter) > 0);
    let run = run.monitor(Monitor::new("m"), async move |_| Ok(drop(probe)));
    let run = run.cancel_on(async move { (after(99).await, signal) });
    let holders = paused(async move || {
        let mut future = std::pin::pin!(run.into_future());
        let _report = future.as_mut().await;
        std::sync::Arc::strong_count(&shared)
    });
    assert_eq!(holders, 1);
}

#[test]
fn dropping_a_run_cancels_its_lanes_and_their_hooks_and_cleanups_finish() {
    let mut plan = with_cleanup(plan());
    plan.snapshot("h", |_, _| work("hook", 9));
    plan.step(
        "a",
        async |cx| if *cx.target() == 1 { fail(1).await } else { linger(cx, "a").await },
    )
    .grace(secs(1));
    let run = plan.lanes(3).concurrency(2).observe(|event| match event.kind() {
        EventKind::Stopping(cause) => log(format!("{cause:?}")),
        EventKind::RunFinished { verdict, .. } => log(verdict),
        _ => {}
    });
    let seen = paused(async || {
        assert!(tokio::time::timeout(secs(2), run).await.is_err());
        after(99).await;
        assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
        trace()
    });
    assert_eq!(
        seen,
        "1 hook, 2 Dropped, 2 a signalled, 3 a dropped, 3 cleanup, 10 hook done, 10 cleanup, 10 failed"
    );
}

#[test]
fn a_run_starts_nothing_until_it_is_polled() {
    let mut plan = plan();
    plan.step("a", |_| work("a", 1));
    let run = plan.lanes(1).timeout(secs(2)).into_future();
    let seen = paused(async || {
        after(5).await;
        run.await.assert_passed();
        trace()
    });
    assert_eq!(seen, "5 a, 6 a done");
}

#[test]
fn snapshot_on_cancel_serves_lanes_that_the_failure_limit_cancels() {
    let mut plan = plan();
    plan.snapshot("h", |cx, failure| work(format!("{} {}", cx.target(), failure.kind()), 1));
    plan.step("a", |cx| fail(cx.target() * 5));
    let ran = plan.lanes(2).snapshot_on_cancel().max_failures(1, Stop::Cancel).go();
    assert_eq!(ran.trace, "5 1 error, 6 1 error done, 6 2 cancelled, 7 2 cancelled done");
    assert_eq!(ran.statuses(), "failed, cancelled");
}

#[test]
fn cancelling_one_attempt_does_not_wake_its_siblings() {
    let mut plan = plan();
    // A lane polls its first step at each of its wakes, so the count is of another.
    plan.step("first", |_| pass(100));
    plan.step("bystander", async |cx| {
        let mut waiting = std::pin::pin!(tokio::time::timeout(secs(100), cx.cancelled()));
        let counted = std::future::poll_fn(|task| {
            log("polled");
            waiting.as_mut().poll(task)
        });
        ensure!(counted.await.is_err());
        Ok(())
    })
    .needs_nothing();
    for second in 1..=20 {
        plan.step(format!("flake {second}"), move |cx| flake(cx, second))
            .needs_nothing()
            .retry(retry(2, 1));
    }
    let ran = plan.go();
    assert!(ran.passed());
    assert!(ran.times("polled").len() <= 4, "{}", ran.trace);
}

#[test]
fn no_step_starts_once_the_runs_timeout_has_passed() {
    let mut plan = plan();
    plan.step("a", |_| say("started"));
    let ran = plan.lanes(1).timeout(secs(0)).go();
    assert_eq!((&*ran.trace, ran.failure().map(Failure::kind)), ("", Some(FailureKind::Timeout)));
}
