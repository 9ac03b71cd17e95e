//! Steps that fail and let their lane go on.

use crate::support::*;

#[test]
fn the_lane_fails_and_goes_on_after_the_snapshot() {
    let mut plan = with_cleanup(plan());
    add_hook(&mut plan, 2);
    plan.step("a", |_| fail(1)).keep_going();
    plan.step("b", |_| work("b", 1));
    plan.step("c", |_| explode(1)).keep_going();
    let ran = plan.go();
    assert_eq!(ran.trace, "1 1 hook, 3 b, 4 b done, 5 1 hook, 7 cleanup");
    assert_eq!(ran.steps(), "passed, failed, passed, failed");
    assert_eq!(ran.failures(), "1 step 'a' error, 5 step 'c' panic");
    assert_says(&ran.report, &["step 'a' failed", "Later failures", "panicked at 'c': bang"]);
}

#[test]
fn only_the_steps_that_name_it_are_left_out() {
    let mut plan = plan();
    let a = plan.step("a", |_| fail(0)).keep_going().handle();
    let b = plan.step("b", |_| say("b")).needs(a).handle();
    plan.step("c", |_| say("c")).needs(b);
    plan.step("d", async move |cx| say(cx.get(a).unwrap_err()).await);
    let ran = plan.go();
    assert_eq!(ran.steps(), "failed, not run, not run, passed");
    assert_eq!(
        ran.trace,
        "0 step 'a' has no output, because it has not passed or its lane has ended"
    );
}

#[test]
fn those_steps_run_if_it_passes_or_skips() {
    let mut plan = plan();
    let a = plan.step("a", |cx| flake(cx, 0)).keep_going().retry(retry(2, 1)).handle();
    let b =
        plan.step("b", |_| end_with(0, StepError::skip_step("no"))).keep_going().needs(a).handle();
    plan.step("c", |_| pass(0)).needs(b);
    assert_eq!(plan.go().steps(), "flaky, skipped, passed");
}

#[test]
fn the_next_step_waits_until_a_timed_out_attempt_is_gone() {
    let mut plan = plan();
    plan.step("a", |cx| linger(cx, "a"))
        .timeout(secs(1))
        .grace(secs(2))
        .exclusive(|_| "key")
        .keep_going();
    plan.step("b", |_| say("b")).exclusive(|_| "key");
    assert_eq!(plan.go().trace, "1 a signalled, 3 a dropped, 3 b");
}

#[test]
fn the_lane_still_counts_at_barriers() {
    let mut plan = plan();
    plan.step("a", |cx| fail_first(cx, 0)).keep_going();
    plan.step("b", |cx| pass(if *cx.target() == 1 { 5 } else { 0 }));
    plan.barrier("meet");
    plan.step("c", |cx| say(*cx.target()));
    assert_eq!(plan.lanes(2).go().sorted(), "5 1, 5 2");
}

#[test]
fn the_lane_is_retried_once_its_steps_have_ended() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 1));
    let a = plan.step("a", async |cx| Ok(ensure!(cx.lane_attempt() > 1))).keep_going().handle();
    plan.step("b", |_| say("b")).needs(a);
    plan.step("c", |_| work("c", 1));
    let ran = plan.go();
    assert_eq!(ran.trace, "0 c, 1 c done, 2 b, 2 c, 3 c done");
    assert_eq!((&*ran.statuses(), &*ran.steps()), ("flaky", "flaky, passed, passed"));
}

#[test]
fn an_outer_timeout_or_a_cancellation_still_stops_it() {
    let plan = |lane_timeout| {
        let mut plan = plan();
        plan.lane_timeout(secs(lane_timeout));
        plan.step("a", |_| hang("a")).keep_going();
        plan.step("b", |_| say("b"));
        plan.lanes(1)
    };
    assert_eq!(plan(1).go().steps(), "failed, not run");
    assert_eq!(plan(9).timeout(secs(1)).go().steps(), "failed, not run");
    assert_eq!(plan(9).cancel_on(after(1)).go().steps(), "cancelled, not run");
}

#[test]
fn the_summary_lists_all_of_a_lanes_failures() {
    let mut plan = plan();
    for name in 'a'..='z' {
        plan.step(name, |_| fail(0)).keep_going();
    }
    assert_says(&plan.go().report, &["failed at 'b'", "failed at 'z'"]);
}
