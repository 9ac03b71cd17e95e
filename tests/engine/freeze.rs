//! Freezing the run while its first final failure is snapshotted.

use crate::support::*;

/// Runs a lane of `other` beside one that fails at 1 s and takes its snapshot until 11 s.
fn frozen(other: PlanBuilder<u64>) -> Run {
    let mut culprit = Plan::builder("culprit");
    culprit.snapshot("h", |_, _| pass(10)).step("a", |_| fail(1)).exclusive(|_| "culprit's");
    other.lanes(1).lanes(&culprit.build().unwrap(), [1]).freeze_on_failure()
}

#[test]
fn running_attempts_go_on_but_no_step_starts() {
    let mut plan = plan();
    plan.step("a", |_| work("a", 2));
    plan.step("b", |_| work("b", 1)).timeout(secs(2));
    let ran = frozen(plan).go();
    assert_eq!((&*ran.trace, &*ran.steps()), ("0 a, 2 a done, 11 b, 12 b done", "passed, passed"));
}

#[test]
fn no_retry_starts() {
    for (step_attempts, lane_attempts) in [(2, 1), (1, 2)] {
        let mut plan = plan();
        plan.retry_lane(retry(lane_attempts, 3));
        plan.step("a", async |_| Ok(ensure!(tally("try") == 2))).retry(retry(step_attempts, 3));
        assert_eq!(frozen(plan).go().trace, "0 try, 11 try");
    }
}

#[test]
fn no_cleanup_starts_and_no_kept_value_is_dropped() {
    let mut plan = plan();
    plan.cleanup_timeout(secs(3)).step("a", async |cx| {
        cx.defer("older", |_| work("older", 1));
        cx.keep(Watched("kept"));
        Ok(cx.defer("running", |_| work("running", 2)))
    });
    let ran = frozen(plan).go();
    assert_eq!(ran.trace, "0 running, 2 running done, 11 kept dropped, 11 older, 12 older done");
}

#[test]
fn no_cleanup_before_a_retry_starts() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.defer("undo", |_| say("undo"));
        flake(cx, 2).await
    })
    .retry(retry(2, 1));
    assert_eq!(frozen(plan).go().trace, "11 undo, 14 undo");
}

#[test]
fn a_key_that_comes_free_starts_no_step() {
    let mut plan = plan();
    plan.step("holder", |_| pass(2)).exclusive(|_| "key");
    plan.step("waiter", |_| say("waiter")).needs_nothing().exclusive(|_| "key");
    plan.step("rival", |_| say("rival")).needs_nothing().exclusive(|_| "culprit's");
    assert_eq!(frozen(plan).go().times("waiter"), [11.0]);
}

#[test]
fn a_barrier_that_opens_starts_no_step() {
    let mut plan = plan();
    plan.step("before", |_| pass(2));
    plan.barrier("meet");
    plan.step("after", |_| say("after"));
    assert_eq!(frozen(plan).go().trace, "11 after");
}

#[test]
fn a_lane_that_is_admitted_meanwhile_starts_no_step() {
    let (mut quick, mut late) = (plan(), Plan::builder("late"));
    quick.step("a", |_| pass(2));
    late.lane_timeout(secs(2)).step("a", |_| work("late", 1));
    let ran = frozen(quick).lanes(&late.build().unwrap(), [1]).concurrency(2).go();
    assert_eq!(
        (&*ran.trace, &*ran.statuses()),
        ("11 late, 12 late done", "passed, failed, passed")
    );
}

#[test]
fn frozen_time_is_left_out_of_lane_timeout_and_within() {
    let (mut lane, mut step, mut lane_retry) = (plan(), plan(), plan());
    lane.lane_timeout(secs(5)).step("a", |_| pass(99));
    step.step("a", |_| pass(99)).retry(retry(2, 1).within(secs(5)));
    lane_retry.retry_lane(retry(2, 1).within(secs(5))).step("a", |_| pass(99));
    for plan in [lane, step, lane_retry] {
        assert_eq!(frozen(plan).go().failures(), "15 step 'a' timeout");
    }
}

#[test]
fn a_running_attempt_keeps_its_own_timeout_and_takes_its_snapshot() {
    let mut plan = with_cleanup(plan());
    plan.snapshot("h", |_, _| say("hook")).step("a", |_| pass(99)).timeout(secs(5));
    let ran = frozen(plan).go();
    assert_eq!((&*ran.failures(), &*ran.trace), ("5 step 'a' timeout", "5 hook, 11 cleanup"));
}

#[test]
fn frozen_time_counts_toward_the_runs_timeout() {
    let mut plan = with_cleanup(plan());
    plan.step("a", |_| pass(2));
    plan.step("next", |_| say("next"));
    let ran = frozen(plan).timeout(secs(5)).go();
    assert_eq!((&*ran.failures(), &*ran.trace), ("5 step 'next' timeout", "11 cleanup"));
}

#[test]
fn a_cancelled_lane_waits_for_the_thaw_to_clean_up_and_an_aborted_one_does_not_wait() {
    let run = || {
        let mut plan = with_cleanup(plan());
        plan.step("a", |_| pass(2));
        plan.step("next", |_| say("next"));
        frozen(plan)
    };
    for ran in [run().cancel_on(after(5)).go(), run().max_failures(1, Stop::Cancel).go()] {
        assert_eq!((&*ran.statuses(), &*ran.trace), ("cancelled, failed", "11 cleanup"));
    }
    let ran = run().abort_on(after(5)).go();
    assert_eq!((&*ran.cleanups(), ran.secs()), ("cleanup abandoned", 5.0));
}

#[test]
fn monitors_keep_probing() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.monitor(Monitor::new("m").every(secs(4)), |_| say("probe"));
        pass(2).await
    });
    plan.step("b", |_| pass(0));
    assert_eq!(frozen(plan).go().times("probe"), [0.0, 4.0, 8.0, 11.0]);
}

#[test]
fn only_the_first_final_failure_freezes() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| pass(4));
    plan.step("a", async |cx| match cx.target() {
        1 => flake(cx, 0).await,
        2 => end_with(7, StepError::fatal("first")).await,
        3 => end_with(9, StepError::fatal("second")).await,
        _ => Ok(()),
    })
    .retry(retry(2, 1));
    for step in 0..6 {
        plan.step(step.to_string(), |_| work("tick", 2)).when(|cx| Ok(*cx.target() == 4));
    }
    let ticks = plan.lanes(4).freeze_on_failure().go().times("tick");
    assert_eq!(ticks, [0.0, 2.0, 4.0, 6.0, 11.0, 13.0]);
}

#[test]
fn a_failure_without_a_snapshot_freezes_nothing_for_long() {
    for hooked in [false, true] {
        let mut plan = plan();
        if hooked {
            plan.snapshot("h", |_, _| pass(9));
        }
        plan.step("a", |cx| fail_first(cx, 1));
        plan.step("b", |_| say("b"));
        assert_eq!(plan.lanes(2).freeze_on_failure().max_snapshots(0).go().trace, "1 b");
    }
}

#[test]
fn a_hook_that_wants_a_key_is_not_blocked_by_a_frozen_lane() {
    let (mut culprit, mut other) = (plan(), Plan::builder("other"));
    culprit.step("a", |_| fail(1));
    culprit.snapshot("h", async |cx, _| {
        after(5).await;
        say(cx.exclusive("key").await.is_ok()).await
    });
    other.step("a", |_| pass(2)).exclusive(|_| "key");
    other.step("b", |_| pass(1)).exclusive(|_| "key");
    let run = culprit.lanes(1).lanes(&other.build().unwrap(), [1]).freeze_on_failure();
    assert_eq!(run.go().trace, "6 true");
}

#[test]
fn a_failed_cleanup_task_or_abandoned_retry_freezes_too() {
    for cause in ["cleanup", "task", "abandoned retry"] {
        let (mut culprit, mut other) = (plan(), Plan::builder("other"));
        culprit.snapshot("h", |_, failure| pass(if failure.is_final() { 10 } else { 0 }));
        culprit
            .step("a", async move |cx| {
                if cause == "task" {
                    cx.spawn("t", fail(1));
                    return pass(99).await;
                }
                cx.defer("c", |_| fail(1));
                Ok(ensure!(cause == "cleanup"))
            })
            .retry(retry(2, 1));
        other.step("a", |_| pass(2));
        other.step("b", |_| say("b"));
        let run = culprit.lanes(1).lanes(&other.build().unwrap(), [1]).freeze_on_failure();
        assert_eq!(run.go().trace, "11 b", "{cause}");
    }
}

#[test]
fn a_run_monitors_freeze_lasts_until_every_lane_has_its_snapshot() {
    let mut plan = plan();
    plan.snapshot("h", async |cx, _| pass(5 * cx.target()).await);
    plan.step("a", async |cx| {
        cx.defer("c", |_| say("cleanup"));
        pass(if *cx.target() == 3 { 0 } else { 99 }).await
    });
    let run = plan.lanes(3).monitor(Monitor::new("m"), |_| fail(1));
    assert_eq!(run.freeze_on_failure().go().times("cleanup"), [0.0, 11.0, 11.0]);
}
