//! Failing fast, skips, and a lane's status.

use crate::support::*;

#[test]
fn one_lanes_error_panic_hang_or_slow_hook_does_nothing_to_another() {
    let mut plan = plan();
    plan.step("a", async |cx| match cx.target() {
        1 => fail(0).await,
        2 => explode(0).await,
        3 => std::future::pending().await,
        _ => pass(1).await,
    })
    .timeout(secs(50));
    plan.step("b", |_| work("b", 1));
    plan.snapshot("slow", |_, _| pass(30));
    let ran = plan.lanes(4).go();
    assert_eq!(ran.statuses(), "failed, failed, failed, passed");
    assert_eq!(ran.trace, "1 b, 2 b done");
    assert_eq!(ran.lane("plan", "4").unwrap().duration(), secs(2));
    assert_eq!((ran.count(Status::Failed), ran.count(Status::Passed)), (3, 1));
}

#[test]
fn a_final_failure_cancels_running_steps_and_leaves_the_rest_not_run() {
    let mut plan = plan();
    plan.step("done", |_| pass(0));
    plan.step("running", |_| hang("running"));
    plan.step("backing off", |_| fail(0)).needs_nothing().retry(retry(2, 9));
    plan.step("failing", |_| fail(2)).needs_nothing();
    plan.step("later", |_| say("later"));
    let ran = plan.go();
    assert_eq!(ran.steps(), "passed, cancelled, cancelled, failed, not run");
    assert_eq!(ran.failures(), "0 step 'backing off' error (retry), 2 step 'failing' error");
    assert_eq!((&*ran.trace, ran.secs()), ("2 running dropped", 2.0));
    let later = ran.first().step("later").unwrap();
    assert_eq!((later.attempts(), later.start()), (0, None));
}

#[test]
fn steps_that_are_ready_together_do_not_start_once_one_has_failed() {
    let mut plan = plan();
    plan.step("before", |_| hang("before"));
    plan.step("failing", |_| fail(0)).needs_nothing();
    plan.step("behind", |_| say("behind")).needs_nothing();
    let ran = plan.go();
    assert_eq!(ran.steps(), "cancelled, failed, not run");
    assert_eq!(ran.trace, "0 before dropped");
}

#[test]
fn simultaneous_failures_are_all_kept_and_share_a_snapshot() {
    let mut plan = plan();
    for name in ["a", "b", "c"] {
        plan.step(name, |_| fail(1)).needs_nothing();
    }
    plan.snapshot("h", async |cx, failure| {
        cx.attach("blamed", failure.name());
        work("hook", 1).await
    });
    let ran = plan.go();
    assert_eq!(ran.steps(), "failed, failed, failed");
    assert_eq!(ran.trace, "1 hook, 2 hook done");
    let primary = ran.failure().unwrap().name();
    assert_eq!(ran.first().failures().next().unwrap().name(), primary);
    assert_eq!(ran.first().failures().filter(|one| evidence(one, "blamed") == primary).count(), 3);
    let shared = ran.failure().unwrap().snapshot().unwrap();
    assert!(ran.first().failures().all(|one| std::ptr::eq(one.snapshot().unwrap(), shared)));
}

#[test]
fn the_runs_first_failure_is_the_earliest_final_one() {
    let mut plan = plan();
    plan.step("flaky", |cx| flake(cx, 0)).retry(retry(2, 1));
    plan.step("a", async |cx| {
        cx.defer("slow", |cx| fail(*cx.target() * 10));
        fail(5 - cx.target()).await
    });
    let ran = plan.lanes(3).go();
    let first = ran.failure().unwrap();
    assert_eq!((first.lane().unwrap().name(), first.name(), first.at()), ("3", "a", secs(3)));
}

#[test]
fn of_failures_at_one_instant_the_runs_first_is_the_one_that_came_first() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        if *cx.target() == 1 {
            tokio::task::yield_now().await;
        }
        fail(0).await
    });
    assert_eq!(plan.lanes(2).go().failure().unwrap().lane().unwrap().name(), "2");
}

#[test]
fn a_skipped_step_is_no_failure_and_lets_the_next_run() {
    let mut plan = plan();
    plan.step("a", |_| end_with(0, StepError::skip_step("no gpu"))).retry(retry(3, 1));
    plan.step("b", |_| say("b"));
    plan.snapshot("h", |_, _| say("hook"));
    let ran = plan.go();
    assert_eq!((&*ran.statuses(), &*ran.steps()), ("passed", "skipped, passed"));
    assert_eq!((&*ran.trace, &*ran.failures()), ("0 b", ""));
    assert_eq!(ran.first().step("a").unwrap().skip_reason(), Some("no gpu"));
}

#[test]
fn skipping_a_lane_starts_no_more_steps_and_runs_its_cleanups() {
    let mut plan = with_cleanup(plan());
    plan.step("sibling", |_| pass(5));
    plan.step("skip", |_| end_with(1, StepError::skip_lane("no gpu"))).needs_nothing();
    plan.step("later", |_| say("later"));
    plan.snapshot("h", |_, _| say("hook")).retry_lane(retry(2, 1));
    let ran = plan.lanes(1).allow_empty().go();
    ran.assert_passed();
    assert_eq!(ran.steps(), "passed, passed, skipped, not run");
    assert_eq!((&*ran.statuses(), ran.first().skip_reason()), ("skipped", Some("no gpu")));
    assert_eq!(ran.trace, "5 cleanup");
}

#[test]
fn a_step_that_failed_and_then_skipped_has_failed() {
    for skip in [|| StepError::skip_step("gone"), || StepError::skip_lane("gone")] {
        let mut plan = plan();
        plan.step("a", async move |cx| flake(cx, 0).await.and(Err::<(), _>(skip())))
            .retry(retry(2, 1));
        let ran = plan.go();
        assert_eq!((&*ran.statuses(), &*ran.steps()), ("failed", "failed"));
    }
}

#[test]
fn a_skip_in_a_task_monitor_cleanup_or_hook_is_an_error() {
    for skip in [|| StepError::skip_step("no"), || StepError::skip_lane("no")] {
        let outcome = |register: fn(&Cx, fn() -> StepError)| {
            let mut plan = plan();
            plan.step("a", async move |cx| {
                register(&cx, skip);
                pass(5).await
            });
            plan.snapshot("h", move |_, _| end_with(0, skip()));
            plan.go().failures()
        };
        let expected =
            |at, who| format!("{at} {who} error, {at} snapshot hook 'h' error (not final)");
        let task = outcome(|cx, skip| _ = cx.spawn("t", end_with(1, skip())));
        assert_eq!(task, expected(1, "task 't'"));
        let monitor = outcome(|cx, skip| {
            cx.monitor(Monitor::new("m").outage_budget(secs(99)), move |_| end_with(1, skip()));
        });
        assert_eq!(monitor, expected(1, "monitor 'm'"));
        let cleanup = outcome(|cx, skip| cx.defer("c", move |_| end_with(1, skip())));
        assert_eq!(cleanup, expected(6, "cleanup 'c'"));
    }
}

#[test]
fn a_skip_cannot_hide_a_siblings_failure() {
    let mut plan = plan();
    plan.step("a", |_| fail(1));
    plan.step("b", |_| end_with(2, StepError::skip_lane("late"))).needs_nothing();
    plan.snapshot("h", |_, _| pass(5));
    assert_eq!(plan.go().statuses(), "failed");
}

#[test]
fn failed_outranks_cancelled_which_outranks_flaky_which_outranks_skipped() {
    let status = |flaky: bool, cancel_at: u64, bad_cleanup: bool| {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            ensure!(!flaky || cx.attempt() > 1);
            cx.defer("c", async move |_| if bad_cleanup { fail(0).await } else { Ok(()) });
            Ok(())
        })
        .retry(retry(2, 1));
        plan.step("b", |_| end_with(5, StepError::skip_lane("no")));
        plan.lanes(1).cancel_on(after(cancel_at)).go().statuses()
    };
    assert_eq!(status(false, 99, false), "skipped");
    assert_eq!(status(true, 99, false), "flaky");
    assert_eq!(status(true, 3, false), "cancelled");
    assert_eq!(status(true, 3, true), "failed");
    assert_eq!(status(false, 99, true), "failed");
}

#[test]
fn notes_marks_and_attachments_say_who_made_them_and_when() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        after(2).await;
        cx.note("hello");
        cx.mark("here");
        cx.attach("raw", "bytes");
        Ok(cx.attach_json("list.json", &[1, 2])?)
    });
    let ran = plan.go();
    let (note, mark) = (&ran.first().notes()[0], &ran.first().marks()[0]);
    assert_eq!((note.text(), note.by().name(), note.at()), ("hello", "a", secs(2)));
    assert_eq!((mark.name(), mark.by().name(), mark.at()), ("here", "a", secs(2)));
    let [raw, json] = ran.first().artifacts() else { panic!("{:?}", ran.first()) };
    assert_eq!((raw.name(), raw.size(), raw.at(), raw.path()), ("raw", 5, secs(2), None));
    assert_eq!(serde_json::from_slice::<[u8; 2]>(&json.read().unwrap()).unwrap(), [1, 2]);
}

#[test]
fn a_value_that_is_not_json_is_an_error_that_names_the_artifact() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        Ok(cx.attach_json("map.json", &std::collections::BTreeMap::from([((1, 2), 3)]))?)
    });
    assert_says(plan.go().message(), &["map.json", "key must be a string"]);
}

#[test]
fn a_skip_of_the_lane_leaves_a_sibling_its_retry() {
    let mut plan = plan();
    plan.step("a", |_| fail(0)).retry(retry(2, 9));
    plan.step("b", |_| end_with(1, StepError::skip_lane("no"))).needs_nothing();
    let ran = plan.go();
    assert_eq!((&*ran.statuses(), &*ran.steps(), ran.secs()), ("failed", "failed, skipped", 9.0));
}

#[test]
fn a_lanes_duration_includes_the_drop_of_its_target() {
    struct Slow;

    impl Drop for Slow {
        fn drop(&mut self) {
            // Its first poll moves the paused clock.
            futures::FutureExt::now_or_never(tokio::time::advance(secs(2)));
        }
    }

    let mut plan = Plan::<Slow>::builder("plan");
    plan.step("a", |_| pass(1));
    let ran = Run::new("run").named_lanes(&plan.build().unwrap(), [("slow", Slow)]).go();
    assert_eq!(ran.first().duration(), secs(3));
}
