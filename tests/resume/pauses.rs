//! `pause_on_failure`.

use crate::state::*;

/// Logs `asked`, and answers after that many seconds.
fn answering(run: Run, seconds: u64, answer: AfterPause) -> Run {
    run.pause_on_failure(async move |_| {
        log("asked");
        after(seconds).await;
        answer
    })
}

#[test]
fn it_asks_after_the_snapshot_and_before_any_cleanup() {
    let mut plan = chain(&["a", "b"], "b");
    add_hook(&mut plan, 2);
    let run = plan.lanes(1).pause_on_failure(async |failure| {
        log(format!("asked about {} of {}", failure.name(), evidence(&failure, "plan")));
        after(10).await;
        AfterPause::CleanUp
    });
    let ran = run.go();
    assert_eq!(ran.trace, "0 make a, 0 make b, 0 1 hook, 2 asked about b of 1, 13 b, 14 a");
    assert_eq!(ran.message(), "boom");
}

#[test]
fn retry_undoes_the_attempt_and_a_pass_is_flaky() {
    let mut plan = chain(&["a"], "");
    plan.step("b", async |cx| make(&cx, "b").await.and(flake(cx, 0).await));
    let reports = temp();
    let ran = answering(plan.lanes(1), 10, AfterPause::Retry).report_dir(reports.path()).go();
    assert_eq!(ran.trace, "0 make a, 0 make b, 0 asked, 11 b, 11 make b, 12 b, 13 a");
    std::fs::remove_file(reports.path().join("report.json")).unwrap();
    for report in [&ran.report, &Report::load(reports.path()).unwrap()] {
        assert_eq!((report.passed(), &*named(report.lanes())), (true, "1 flaky"));
    }
}

#[test]
fn keep_leaves_what_a_sweep_then_removes() {
    let reports = temp();
    let run = answering(chain(&["a"], "a").lanes(1), 0, AfterPause::Keep);
    assert_eq!(doings(&run.report_dir(reports.path()).go()), "make a, asked");
    assert_eq!(doings(&sweep(reports.path()).go()), "a");
}

#[test]
fn clean_up_overrules_keeping_and_resuming() {
    let (state, run) = (State::new(), || chain(&["a", "b"], "b").lanes(1));
    for run in [run().keep_on_failure(), state.of(run())] {
        let ran = answering(run, 0, AfterPause::CleanUp).go();
        assert_eq!(doings(&ran), "make a, make b, asked, b, a");
    }
}

#[test]
fn only_a_failure_that_would_be_final_pauses() {
    let mut plan = plan();
    plan.step("known", |_| fail(0)).known_failure("a bug", |_| true).keep_going();
    plan.step("twice", |_| fail(0)).retry(retry(2, 5));
    assert_eq!(answering(plan.lanes(1), 0, AfterPause::CleanUp).go().trace, "5 asked");
}

#[test]
fn one_lane_asks_at_a_time() {
    let mut plan = plan();
    plan.step("flake", |cx| flake(cx, 0));
    let ran = answering(plan.lanes(3), 10, AfterPause::Retry).go();
    assert_eq!((&*ran.trace, ran.passed()), ("0 asked, 10 asked, 20 asked", true));
}

#[test]
fn paused_time_counts_toward_no_limit() {
    let mut plan = plan();
    let root = plan.lane_timeout(secs(30)).step("root", |_| pass(0)).handle();
    plan.step("flake", async |cx| if *cx.target() == 1 { flake(cx, 1).await } else { Ok(()) });
    plan.step("wait", async |cx| {
        Ok(cx.wait("the answer", secs(10)).until(async || Ok(now() > 5001.0)).await?)
    })
    .needs(root)
    .timeout(secs(20));
    let ran = answering(plan.lanes(2), 5000, AfterPause::Retry).timeout(secs(60)).go();
    ran.assert_passed();
}

#[test]
fn a_limit_still_ends_a_step_after_the_pause() {
    let mut plan = plan();
    plan.step(
        "work",
        async |cx| if *cx.target() == 1 { flake(cx, 1).await } else { pass(900).await },
    )
    .timeout(secs(20));
    let run = plan.lanes(2).pause_on_failure(async |failure| {
        log(failure.kind());
        after(100).await;
        if failure.kind() == FailureKind::Timeout { AfterPause::CleanUp } else { AfterPause::Retry }
    });
    assert_eq!(run.go().trace, "1 error, 120 timeout");
}

#[test]
fn a_cancellation_ends_the_pause_and_cleans_up() {
    let run = answering(chain(&["a"], "a").lanes(2), 1000, AfterPause::Retry);
    let ran = run.cancel_on(async { after(5).await }).go();
    assert_eq!(ran.sorted(), "0 asked, 0 make a, 0 make a, 6 a, 6 a");
    assert_eq!((&*ran.statuses(), &*ran.message()), ("failed, failed", "boom"));
}

#[test]
fn a_question_that_panics_leaks_nothing() {
    let ran = chain(&["a"], "a").lanes(1).pause_on_failure(async |_| panic!("bang")).go();
    assert_eq!((&*doings(&ran), &*ran.message()), ("make a, a", "boom"));
    assert_says(&ran.report, &["`pause_on_failure` panicked"]);
}

#[test]
fn a_child_asks_for_itself_and_its_parent_does_not_ask_again() {
    let (child, mut plan) = (child(|_| fail(0)).build().unwrap(), plan());
    plan.step("children", async move |cx| cx.run(child.run([7])).await);
    let ran = answering(plan.lanes(1), 0, AfterPause::CleanUp).go();
    assert_eq!((&*doings(&ran), ran.passed()), ("asked, 1/children/7 cleaned", false));
}

#[test]
fn retry_answers_no_failure_of_a_cleanup() {
    let mut plan = plan();
    plan.step("create", async |cx| Ok(cx.defer("remove", |_| fail(0))));
    assert!(!answering(plan.lanes(1), 0, AfterPause::Retry).go().passed());
}

#[test]
fn retry_after_a_monitors_failure_runs_the_lane_again() {
    let mut plan = chain(&["a"], "");
    plan.step("watch", async |cx| {
        cx.monitor(Monitor::new("health"), async |_| Ok(ensure!(!(2.0..10.0).contains(&now()))));
        pass(30).await
    });
    let ran = answering(plan.lanes(1), 10, AfterPause::Retry).go();
    assert_eq!((&*doings(&ran), &*ran.statuses()), ("make a, asked, a, make a, a", "flaky"));
}
