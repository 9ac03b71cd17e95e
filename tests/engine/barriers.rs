//! Barriers, alone and crossed with everything else.

use crate::support::*;

/// A step, a barrier, and a step that logs the lane's number.
fn meeting<Fut>(before: impl FnOnce(Cx) -> Fut + Clone + Send + Sync + 'static) -> PlanBuilder<u64>
where
    Fut: Future<Output = StepResult> + Send + 'static,
{
    let mut plan = plan();
    plan.step("before", before);
    plan.barrier("meet");
    plan.step("after", |cx| say(*cx.target()));
    plan
}

#[test]
fn a_barrier_opens_when_the_last_lane_arrives_and_has_no_step_timeout() {
    let mut plan = plan();
    plan.step_timeout(secs(1)).step("before", |cx| pass(cx.target() * 3)).timeout(secs(99));
    plan.barrier("first");
    plan.step("between", |cx| work("between", 9 - cx.target())).timeout(secs(99));
    plan.barrier("second");
    plan.step("after", |_| say("after"));
    let ran = plan.lanes(3).go();
    ran.assert_passed();
    assert_eq!((ran.times("between"), ran.times("after")), (vec![9.0; 3], vec![17.0; 3]));
}

#[test]
fn a_barrier_awaits_the_selected_lanes_of_its_own_plan_only() {
    let mut other = Plan::builder("other");
    other.step("slow", |_| pass(50));
    other.barrier("meet");
    let plan = meeting(|cx| pass(*cx.target())).build().unwrap();
    let run = plan.run([1, 30]).lanes(&other.build().unwrap(), [1]).lanes(&plan, [2]);
    assert_eq!(run.filter(|lane| lane.name() != "30").concurrency(3).go().sorted(), "2 1, 2 2");
}

#[test]
fn a_barrier_holds_back_only_the_steps_that_depend_on_it() {
    let mut plan = plan();
    let before = plan.step("before", |cx| pass(*cx.target())).handle();
    let barrier = plan.barrier("meet");
    plan.step("free", |_| say("free")).needs(before);
    plan.step("held", |_| say("held")).needs(barrier);
    assert_eq!(plan.lanes(2).go().sorted(), "1 free, 2 free, 2 held, 2 held");
}

#[test]
fn a_failed_lane_leaves_after_its_snapshot_and_before_its_cleanups() {
    let mut plan = meeting(async |cx| {
        cx.defer("slow", |_| pass(50));
        fail_first(cx, 1).await
    });
    plan.snapshot("h", |_, _| pass(5));
    let ran = plan.lanes(2).go();
    assert_eq!((&*ran.trace, &*ran.steps()), ("6 2", "failed, not run, not run"));
}

#[test]
fn a_skipped_lane_leaves_every_barrier() {
    let mut plan = meeting(async |cx| match cx.target() {
        1 => end_with(3, StepError::skip_lane("no")).await,
        _ => Ok(()),
    });
    plan.barrier("again");
    let ran = plan.lanes(2).go();
    assert_eq!((&*ran.trace, &*ran.statuses()), ("3 2", "skipped, passed"));
}

#[test]
fn a_lane_that_is_due_a_retry_is_still_awaited() {
    let mut plan = meeting(async |cx| Ok(ensure!(*cx.target() == 2 || cx.lane_attempt() == 3)));
    plan.retry_lane(retry(3, 5));
    assert_eq!(plan.lanes(2).go().sorted(), "10 1, 10 2");
}

#[test]
fn a_lane_whose_retry_is_abandoned_leaves() {
    let mut plan = meeting(async |cx| {
        if *cx.target() == 1 {
            cx.defer("undo", |_| fail(2));
        }
        fail_first(cx, 1).await
    });
    plan.retry_lane(retry(2, 5));
    assert_eq!(plan.lanes(2).go().trace, "3 2");
}

#[test]
fn a_barrier_stays_open_for_a_lane_that_is_retried() {
    let mut plan = meeting(|_| pass(1));
    plan.retry_lane(retry(2, 5)).step("last", |cx| fail_first(cx, 0));
    assert_eq!(plan.lanes(2).go().sorted(), "1 1, 1 2, 7 1");
}

/// Lane 1 reaches the barrier at once, where its task fails at 1 s. Lanes 2 and 3 take 4 and 8 s.
fn failing_at_the_barrier() -> PlanBuilder<u64> {
    meeting(async |cx| {
        if (*cx.target(), cx.lane_attempt()) == (1, 1) {
            cx.spawn("t", fail(1));
        }
        pass((cx.target() - 1) * 4).await
    })
}

#[test]
fn a_lane_that_fails_at_a_barrier_is_not_counted_twice() {
    let ran = failing_at_the_barrier().lanes(3).go();
    assert_eq!((&*ran.sorted(), &*ran.steps()), ("8 2, 8 3", "passed, cancelled, not run"));
}

#[test]
fn a_lane_that_is_retried_from_a_barrier_is_awaited_again_and_counted_once() {
    for (backoff, expected) in [(1, "8 1, 8 2, 8 3"), (20, "21 1, 21 2, 21 3")] {
        let mut plan = failing_at_the_barrier();
        plan.retry_lane(retry(2, backoff));
        assert_eq!(plan.lanes(3).go().sorted(), expected);
    }
}

#[test]
fn a_timeout_at_a_barrier_names_it_and_who_was_awaited() {
    let mut plan = meeting(|cx| pass((cx.target() - 1) * 99));
    plan.lane_timeout(secs(5)).snapshot("h", |_, _| pass(1));
    let ran = plan.lanes(2).go();
    assert_eq!((&*ran.failures(), &*ran.trace), ("5 step 'meet' timeout", ""));
    assert_says(message(ran.first().failure().unwrap()), &["barrier", "plan/2"]);
}

#[test]
fn cancellation_does_not_open_a_barrier() {
    let waiting = || meeting(|cx| pass((cx.target() - 1) * 99)).lanes(2);
    for ran in [waiting().cancel_on(after(3)).go(), waiting().abort_on(after(3)).go()] {
        assert_eq!((&*ran.trace, &*ran.steps()), ("", "passed, cancelled, not run"));
        assert_eq!(ran.secs(), 3.0);
    }
    let ran = meeting(|cx| fail_first(cx, 1)).lanes(3).max_failures(1, Stop::Cancel).go();
    assert_eq!((&*ran.trace, &*ran.statuses()), ("", "failed, cancelled, cancelled"));
}

#[test]
fn draining_strands_no_lane_at_a_barrier() {
    let run = meeting(|cx| fail_first(cx, 0)).lanes(300).concurrency(300);
    assert_eq!(run.max_failures(1, Stop::Drain).go().count(Status::Failed), 1);
}

#[test]
fn a_lane_holds_no_key_or_slot_at_a_barrier() {
    let mut plan = plan();
    plan.step("a", |_| pass(1)).exclusive(|_| "key").concurrency(1);
    plan.barrier("meet");
    assert_eq!(plan.lanes(5).go().first().duration(), secs(5));
}

#[test]
fn a_concurrency_that_cannot_hold_all_lanes_of_a_run_with_a_barrier_is_refused() {
    let mut other = Plan::builder("other");
    other.step("a", |_| say("other"));
    let run = meeting(|_| pass(0)).lanes(2).lanes(&other.build().unwrap(), [1]);
    let ran = run.concurrency(2).go();
    assert_says(ran.message(), &["barrier", "concurrency", "3"]);
    assert_eq!((&*ran.trace, ran.stop_cause()), ("", Some(StopCause::Refused)));
}

#[test]
fn a_step_in_its_backoff_is_awaited() {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(ensure!(*cx.target() == 1 || cx.attempt() == 2)))
        .retry(retry(2, 5));
    plan.barrier("meet");
    assert_eq!(plan.lanes(2).go().first().duration(), secs(5));
}

fn keeping(key: fn(u64) -> u64) -> PlanBuilder<u64> {
    meeting(async move |cx| {
        let guard = cx.exclusive(key(*cx.target()).to_string()).await?;
        after(1).await;
        Ok(drop(cx.keep(guard)))
    })
}

#[test]
fn a_lane_fails_after_an_hour_if_its_key_is_kept_by_one_that_waits_for_it() {
    let ran = keeping(|_| 7).lanes(3).go();
    assert_eq!((&*ran.statuses(), ran.secs()), ("passed, failed, failed", 3601.0));
    assert_says(ran.message(), &["lock '7'", "plan/1 has kept it", "barrier 'meet'"]);
}

#[test]
fn a_key_may_be_kept_across_a_barrier_that_does_not_await_its_next_holder() {
    let mut other = Plan::builder("other");
    other.step("late", |_| pass(1));
    other.step("use", |_| say("used")).exclusive(|_| "1");
    let mut plan = keeping(|lane| lane);
    plan.step("linger", |_| pass(5));
    let ran = plan.lanes(2).lanes(&other.build().unwrap(), [1]).go();
    ran.assert_passed();
    assert_eq!(ran.times("used"), [6.0]);
}

#[test]
fn a_lane_may_give_up_on_a_key_that_is_kept_at_the_barrier() {
    let plan = meeting(async |cx| {
        let leader = tokio::time::timeout(secs(600), cx.exclusive("leader")).await;
        Ok(drop(cx.keep(leader.ok().transpose()?)))
    });
    plan.lanes(3).go().assert_passed();
}
