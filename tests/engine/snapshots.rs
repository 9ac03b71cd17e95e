//! What happens at the point of failure, and in which order.

use std::sync::Arc;

use crate::support::*;

/// Attaches the time and the failure's attempt as `state`.
async fn record(cx: Cx, failure: Failure) -> StepResult {
    cx.attach("state", format!("{} #{}", now(), failure.attempt()));
    Ok(())
}

#[test]
fn every_kind_of_failure_is_recorded_then_snapshotted_then_cancelled_then_cleaned_up() {
    for cause in ["error", "panic", "timeout", "monitor", "task"] {
        let mut plan = with_cleanup(plan());
        plan.step("sibling", |cx| linger(cx, "sibling")).grace(secs(4));
        plan.step("a", async move |cx| {
            match cause {
                "error" => return fail(1).await,
                "panic" => return explode(1).await,
                "monitor" => drop(cx.monitor(Monitor::new("m"), |_| fail(1))),
                "task" => drop(cx.spawn("t", fail(1))),
                _ => {}
            }
            std::future::pending().await
        })
        .needs_nothing()
        .timeout(secs(if cause == "timeout" { 1 } else { 99 }));
        plan.snapshot("h", |_, _| work("hook", 2));
        let run = plan.lanes(1).observe(|event| {
            if let EventKind::Failure(_) = event.kind() {
                log("recorded");
            }
        });
        assert_eq!(
            run.go().trace,
            "1 recorded, 1 hook, 3 hook done, 3 sibling signalled, 7 sibling dropped, 7 cleanup",
            "{cause}"
        );
    }
}

#[test]
fn a_failed_cleanup_is_snapshotted_before_the_next_one_runs() {
    let mut plan = with_cleanup(plan());
    plan.cleanup_timeout(secs(1)).step("a", async |cx| {
        cx.snapshot("h", |_, failure| work(failure.name().to_owned(), 2));
        cx.defer("stuck", |_| hang("stuck"));
        Ok(())
    });
    assert_eq!(plan.go().trace, "1 stuck, 3 stuck done, 3 stuck dropped, 3 cleanup");
}

#[test]
fn hooks_run_side_by_side_and_are_told_of_the_failure() {
    let mut plan = plan();
    plan.snapshot("slow", |_, _| pass(5)).snapshot("state", record);
    plan.step("a", async |cx| {
        cx.snapshot("own", async |cx, failure| {
            assert!(!cx.is_cancelled() && failure.is_final() && failure.snapshot().is_none());
            work(format!("{} {}", failure.lane().unwrap(), failure.message()), 3).await
        });
        cx.attach("not a hook's", "");
        fail(1).await
    });
    let ran = plan.go();
    assert_eq!(ran.trace, "1 plan/1 boom, 4 plan/1 boom done");
    let snapshot = ran.failure().unwrap().snapshot().unwrap();
    assert_eq!((snapshot.start(), snapshot.end()), (secs(1), Some(secs(6))));
    assert_eq!(list(snapshot.artifacts().iter().map(Artifact::name)), "state");
}

#[test]
fn a_passing_lane_takes_no_snapshot() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| say("hook")).step("a", |_| pass(1));
    assert_eq!(plan.lanes(1).snapshot_on_cancel().go().trace, "");
}

#[test]
fn no_step_or_retry_starts_during_the_snapshot_of_a_retried_failure() {
    let mut plan = plan();
    plan.step("backing off", async |cx| flake(cx, 0).await.map(|()| log("retry")))
        .retry(retry(2, 3));
    plan.step("failing", async |cx| if cx.attempt() == 1 { fail(2).await } else { Ok(()) })
        .needs_nothing()
        .retry(retry(2, 1));
    let early = plan.step("early", |_| pass(3)).needs_nothing().handle();
    plan.step("next", |_| say("next")).needs(early);
    plan.snapshot("h", |_, failure| pass(if failure.name() == "failing" { 5 } else { 0 }));
    assert_eq!(plan.go().sorted(), "7 next, 7 retry");
}

#[test]
fn a_step_that_timed_out_is_alive_and_uncancelled_during_its_snapshot() {
    let mut plan = plan();
    plan.step("a", |cx| linger(cx, "a")).timeout(secs(1)).grace(secs(1));
    plan.snapshot("h", |_, _| work("hook", 2));
    assert_eq!(plan.go().trace, "1 hook, 3 hook done, 3 a signalled, 4 a dropped");
}

#[test]
fn only_kept_values_outlive_a_step_that_returned_or_panicked() {
    for panics in [false, true] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let _both = (Watched("local"), cx.keep(Watched("kept")));
            if panics { explode(0).await } else { fail(0).await }
        });
        plan.snapshot("h", |_, _| work("hook", 2));
        assert_eq!(plan.go().trace, "0 local dropped, 0 hook, 2 hook done, 2 kept dropped");
    }
}

#[test]
fn a_hook_can_wait_for_a_mutex_that_a_sibling_task_or_timed_out_step_holds() {
    for holder in ["sibling", "task", "timed out"] {
        let mutex = Arc::new(tokio::sync::Mutex::new(()));
        let held = mutex.clone();
        let mut plan = plan();
        plan.step("holder", async move |cx| {
            let hold = async move {
                let _guard = held.lock().await;
                pass(5).await
            };
            if holder == "task" { Ok(drop(cx.spawn("t", hold))) } else { hold.await }
        })
        .timeout(secs(if holder == "timed out" { 1 } else { 99 }));
        plan.step("a", |_| fail(2)).needs_nothing();
        plan.snapshot("h", async move |_, _| {
            let _guard = mutex.lock().await;
            say("locked").await
        });
        assert_eq!(plan.go().trace, "5 locked", "{holder}");
    }
}

#[test]
fn a_late_result_does_not_undo_a_timeout() {
    for late in [|| Ok(()), || Err(StepError::skip_lane("late")), || Err("late".into())] {
        let mut plan = plan();
        plan.step("a", async move |_| pass(2).await.and(late())).timeout(secs(1));
        plan.step("b", |_| say("b"));
        plan.snapshot("h", |_, _| pass(5));
        let ran = plan.go();
        assert_eq!((&*ran.steps(), &*ran.failures()), ("failed, not run", "1 step 'a' timeout"));
    }
}

#[test]
fn a_sibling_that_ends_during_the_snapshot_keeps_its_result() {
    let mut plan = plan();
    plan.step("a", |_| fail(1));
    let passes = plan.step("passes", |_| pass(2)).needs_nothing().handle();
    plan.step("next", |_| say("next")).needs(passes);
    plan.step("fails", |_| fail(3)).needs_nothing().retry(retry(9, 1));
    plan.step("overruns", |_| hang("overruns")).needs_nothing().timeout(secs(4));
    plan.snapshot("h", |_, _| work("hook", 5));
    let ran = plan.go();
    assert_eq!(ran.steps(), "failed, passed, not run, failed, failed");
    assert_eq!(ran.failures(), "1 step 'a' error, 3 step 'fails' error, 4 step 'overruns' timeout");
    assert_eq!(ran.trace, "1 hook, 6 hook done, 6 overruns dropped");
}

#[test]
fn a_final_failure_during_a_retried_ones_snapshot_shares_it_and_stops_the_retry() {
    let mut plan = plan();
    plan.step("flaky", |cx| flake(cx, 1)).retry(retry(2, 1));
    plan.step("a", |_| fail(2)).needs_nothing();
    plan.snapshot("slow", |_, _| pass(5)).snapshot("state", record);
    let ran = plan.go();
    assert_eq!((&*ran.steps(), ran.secs()), ("cancelled, failed", 6.0));
    assert_eq!(ran.failure().unwrap().name(), "a");
    assert_eq!(evidence(ran.failure().unwrap(), "state"), "1 #1");
}

#[test]
fn a_result_during_grace_changes_no_status_and_ends_the_wait() {
    let mut plan = plan();
    plan.step("a", |_| fail(1));
    for (name, result) in [("passes", Ok(())), ("errs", Err("interrupted"))] {
        plan.step(name, async move |cx| {
            cx.cancelled().await;
            after(2).await;
            Ok(result?)
        })
        .needs_nothing()
        .grace(secs(60));
    }
    let ran = plan.go();
    assert_eq!((&*ran.steps(), ran.secs()), ("failed, cancelled, cancelled", 3.0));
    assert_eq!(ran.failures(), "1 step 'a' error");
    assert_says(ran.notes(), &["interrupted"]);
}

#[test]
fn a_steps_timeout_does_not_fire_during_its_grace() {
    let mut plan = plan();
    plan.step("a", |_| hang("a")).timeout(secs(3)).grace(secs(5));
    let ran = plan.lanes(1).cancel_on(after(1)).go();
    assert_eq!((&*ran.statuses(), &*ran.trace), ("cancelled", "6 a dropped"));
}

#[test]
fn only_the_attempt_that_will_be_retried_is_cancelled() {
    let mut plan = plan();
    plan.step("a", async |cx| match cx.attempt() {
        1 => linger(cx, "a").await,
        _ => say(format!("retry {}", cx.is_cancelled())).await,
    })
    .timeout(secs(1))
    .grace(secs(2))
    .retry(retry(2, 4));
    plan.step("b", async |cx| pass(9).await.map(|()| log(format!("b {}", cx.is_cancelled()))))
        .needs_nothing();
    assert_eq!(plan.go().trace, "1 a signalled, 3 a dropped, 7 retry false, 9 b false");
}

#[test]
fn a_hook_that_errs_panics_or_overruns_is_recorded_and_changes_no_verdict() {
    let mut plan = plan();
    plan.snapshot_timeout(secs(3)).step("a", |cx| flake(cx, 0)).retry(retry(2, 1));
    for name in ["errs", "panics", "overruns"] {
        plan.snapshot(name, async move |cx, _| {
            cx.attach(name, "kept");
            match name {
                "errs" => fail(1).await,
                "panics" => explode(2).await,
                _ => hang("hook").await,
            }
        });
    }
    let ran = plan.go();
    ran.assert_passed();
    assert_eq!(
        ran.failures(),
        "0 step 'a' error (retry), 1 snapshot hook 'errs' error (not final), \
         2 snapshot hook 'panics' panic (not final), 3 snapshot hook 'overruns' timeout (not final)"
    );
    assert_eq!(ran.first().failures().next().unwrap().snapshot().unwrap().artifacts().len(), 3);
    assert_eq!(ran.trace, "3 hook dropped");
}

#[test]
fn a_hook_has_a_minute_by_default() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| hang("hook")).step("a", |_| fail(0));
    assert_eq!(plan.go().trace, "60 hook dropped");
}

#[test]
fn no_cancellation_or_outer_timeout_cuts_a_hook_short() {
    let mut plan = plan();
    plan.lane_timeout(secs(2)).step("a", |_| fail(1));
    plan.snapshot("h", async |cx, _| {
        cx.wait("time", secs(9))
            .every(secs(5))
            .eventually(async || Ok(ensure!(now() > 5.0)))
            .await?;
        say(cx.is_cancelled()).await
    });
    let ran = plan.lanes(1).cancel_on(after(3)).timeout(secs(4)).go();
    assert_eq!((&*ran.trace, &*ran.failures()), ("6 false", "1 step 'a' error"));
}

#[test]
fn each_failed_attempt_keeps_its_own_snapshot() {
    let mut plan = plan();
    plan.snapshot("h", record).step("a", |_| fail(0)).retry(retry(3, 2));
    let ran = plan.go();
    assert_eq!(list(ran.first().failures().map(|one| evidence(one, "state"))), "0 #1, 2 #2, 4 #3");
}

#[test]
fn retried_and_final_failures_each_get_the_runs_allowance_of_snapshots() {
    let mut plan = plan();
    plan.snapshot("h", |cx, _| say(*cx.target())).step("a", |_| fail(1)).retry(retry(4, 1));
    let ran = plan.lanes(3).concurrency(1).max_snapshots(2).go();
    assert_eq!(ran.trace, "1 1, 3 1, 7 1, 14 2");
    let left_out = ran.first().failures().map(|one| one.snapshot().unwrap().is_left_out());
    assert_eq!(list(left_out), "false, false, true, false");
    assert_says(&*ran, &["8 snapshots left out"]);
}

#[test]
fn a_lane_without_hooks_spends_none_of_the_allowance() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        if *cx.target() == 2 {
            cx.snapshot("h", |_, _| say("hook"));
        }
        fail(*cx.target()).await
    });
    let ran = plan.lanes(2).max_snapshots(1).go();
    assert_eq!((&*ran.trace, ran.first().snapshots().len()), ("2 hook", 0));
}
