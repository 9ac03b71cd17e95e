//! Cleanups and kept values.

use crate::support::*;

#[test]
fn cleanups_run_once_newest_first_however_the_lane_ends() {
    for end in ["pass", "error", "panic", "skip", "timeout", "cancel", "run timeout"] {
        let mut plan = plan();
        plan.step("a", async |cx| {
            cx.defer("oldest", |_| say("oldest"));
            cx.keep(Watched("kept"));
            cx.spawn("task", hang("task"));
            Ok(())
        });
        plan.step("b", async move |cx| {
            cx.defer("newest", |_| work("newest", 1));
            match end {
                "pass" => pass(2).await,
                "error" => fail(2).await,
                "panic" => explode(2).await,
                "skip" => end_with(2, StepError::skip_lane("no")).await,
                _ => pass(99).await,
            }
        })
        .timeout(secs(if end == "timeout" { 2 } else { 999 }));
        let ran = match end {
            "cancel" => plan.lanes(1).cancel_on(after(2)).go(),
            "run timeout" => plan.lanes(1).timeout(secs(2)).go(),
            _ => plan.go(),
        };
        let expected = "2 task dropped, 2 newest, 3 newest done, 3 kept dropped, 3 oldest";
        assert_eq!(ran.trace, expected, "{end}");
        assert_eq!(ran.cleanups(), "oldest passed, newest passed", "{end}");
        let newest = &ran.first().cleanups()[1];
        assert_eq!((newest.start(), newest.duration()), (Some(secs(2)), secs(1)));
    }
}

#[test]
fn cleanups_wait_until_steps_monitors_and_tasks_have_been_dropped() {
    let mut plan = with_cleanup(plan());
    plan.step("a", async |cx| {
        cx.spawn("task", hang("task"));
        cx.monitor(Monitor::new("m"), |_| hang("probe"));
        hang("step").await
    })
    .grace(secs(2));
    let ran = plan.lanes(1).cancel_on(after(1)).go();
    assert_eq!(ran.trace.matches("dropped").count(), 3);
    assert!(ran.trace.ends_with("dropped, 3 cleanup"), "{}", ran.trace);
}

#[test]
fn a_cleanup_registered_late_still_runs() {
    struct DefersOnDrop(Cx);
    impl Drop for DefersOnDrop {
        fn drop(&mut self) {
            self.0.defer("by drop", |_| say("by drop"));
        }
    }
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.defer("oldest", |_| say("oldest"));
        cx.defer("outer", async |cx| Ok(cx.defer("by cleanup", |_| say("by cleanup"))));
        let _guard = DefersOnDrop(cx.clone());
        cx.cancelled().await;
        cx.defer("in grace", |_| say("in grace"));
        pass(99).await
    })
    .timeout(secs(1))
    .grace(secs(1));
    plan.snapshot("h", async |cx, _| Ok(cx.defer("by hook", |_| say("by hook"))));
    assert_eq!(plan.go().trace, "2 by drop, 2 in grace, 2 by hook, 2 by cleanup, 2 oldest");
}

#[test]
fn a_cleanup_gets_a_fresh_context_that_no_cancellation_reaches() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let old = cx.clone();
        cx.defer("c", async move |cx| {
            cx.wait("calm", secs(5)).consistently(|| pass(0)).await?;
            say(format!("old {} new {}", old.is_cancelled(), cx.is_cancelled())).await
        });
        pass(2).await
    });
    let plan = plan.build().unwrap();
    assert_eq!(plan.run([1]).cancel_on(after(1)).go().trace, "6 old true new false");
    assert_eq!(
        plan.run([1]).cancel_on(after(3)).timeout(secs(4)).go().trace,
        "7 old true new false"
    );
}

#[test]
fn each_cleanup_has_ten_minutes_by_default() {
    let mut plan = plan();
    plan.step_timeout(secs(1)).step("a", async |cx| {
        cx.defer("slow", |_| pass(599));
        Ok(cx.defer("stuck", |_| hang("stuck")))
    });
    let ran = plan.go();
    assert_eq!((&*ran.failures(), ran.secs()), ("600 cleanup 'stuck' timeout", 1199.0));
    assert_eq!(ran.cleanups(), "slow passed, stuck failed");
}

#[test]
fn a_failed_cleanup_fails_the_lane_and_the_rest_still_run() {
    let mut plan = with_cleanup(plan());
    plan.step("a", async |cx| {
        cx.defer("panics", |_| explode(1));
        Ok(cx.defer("errs", |_| fail(1)))
    });
    let ran = plan.go();
    assert_eq!((&*ran.statuses(), &*ran.steps()), ("failed", "passed, passed"));
    assert_eq!(ran.failures(), "1 cleanup 'errs' error, 2 cleanup 'panics' panic");
    assert_eq!(ran.cleanups(), "cleanup passed, panics failed, errs failed");
}

#[test]
fn a_failed_cleanup_is_secondary_to_the_steps_failure() {
    let mut plan = plan();
    plan.snapshot("h", async |cx, failure| Ok(cx.attach("blamed", failure.name())));
    plan.step("a", async |cx| {
        cx.defer("c", |_| fail(0));
        fail(0).await
    });
    let ran = plan.go();
    assert_eq!(ran.failure().unwrap().name(), "a");
    assert_eq!(list(ran.first().failures().map(|one| evidence(one, "blamed"))), "a, c");
}

/// Runs one lane that holds one of everything, and whose last step and newest cleanup may fail.
fn holding(step_fails: bool, cleanup_fails: bool) -> Run {
    let mut plan = Plan::<Watched>::builder("plan");
    plan.step("a", async move |cx| {
        let captured = Watched("closure");
        cx.defer("delete", async move |_| Ok(drop(captured)));
        cx.defer("check", async move |_| Ok(ensure!(!cleanup_fails)));
        cx.keep(Watched("kept"));
        let captured = std::sync::Arc::new(Watched("hook"));
        cx.snapshot("h", async move |_, _| Ok(drop(captured)));
        Ok(Watched("output"))
    });
    plan.step("b", async move |_| pass(2).await.and((|| Ok(ensure!(!step_fails)))()));
    let lanes = [("1", Watched("target"))];
    Run::new("run").named_lanes(&plan.build().unwrap(), lanes).keep_on_failure()
}

#[test]
fn keep_on_failure_withholds_cleanups_and_drops_nothing() {
    let ran = holding(true, false).go();
    assert_eq!((&*ran.trace, &*ran.cleanups()), ("", "delete withheld, check withheld"));
    assert_says(&*ran, &["'delete' withheld"]);
}

#[test]
fn keep_on_failure_withholds_nothing_from_a_lane_whose_steps_did_not_fail() {
    let cancelled = holding(true, false).cancel_on(after(1));
    for run in [holding(false, false), holding(false, true), cancelled] {
        let ran = run.go();
        assert_eq!(ran.trace.matches("dropped").count(), 5, "{}", ran.trace);
        assert_says(ran.cleanups(), &["delete passed"]);
    }
}

#[test]
fn keep_on_failure_still_cleans_up_before_a_retry() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 1));
    plan.step("a", async |cx| {
        cx.defer("c", |_| pass(0));
        fail(0).await
    })
    .retry(retry(2, 1));
    let ran = plan.lanes(1).keep_on_failure().go();
    assert_eq!(ran.cleanups(), "c passed, c passed, c passed, c withheld");
}

#[test]
fn a_sibling_that_fails_during_the_cleanups_before_a_retry_leaves_each_run_once() {
    let mut plan = with_cleanup(plan());
    plan.step("a", async |cx| {
        cx.defer("older", |_| say("older"));
        cx.defer("undo", |_| work("undo", 5));
        fail(1).await
    })
    .retry(retry(2, 0));
    plan.step("b", |_| fail(2)).needs_nothing();
    let ran = plan.go();
    assert_eq!(ran.trace, "1 undo, 6 undo done, 6 older, 6 cleanup");
    assert_eq!(ran.steps(), "passed, cancelled, failed");
}
