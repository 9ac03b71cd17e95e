//! Retries of a step and of a lane.

use crate::support::*;

/// A plan whose step logs `try` and fails.
fn failing(retry: Retry) -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.step("a", async |_| say("try").await.and(fail(0).await)).retry(retry);
    plan
}

fn tries(retry: Retry) -> Vec<f64> {
    failing(retry).go().times("try")
}

#[test]
fn the_default_backoff_doubles_from_a_second_up_to_a_minute() {
    assert_eq!(tries(Retry::attempts(9)), [0, 1, 3, 7, 15, 31, 63, 123, 183].map(f64::from));
}

#[test]
fn no_backoff_exceeds_its_cap() {
    assert_eq!(tries(Retry::attempts(4).exponential(secs(2), secs(5))), [0.0, 2.0, 6.0, 11.0]);
    assert_eq!(tries(Retry::attempts(3).exponential(secs(9), secs(5))), [0.0, 5.0, 10.0]);
    assert_eq!(tries(Retry::attempts(300).exponential(secs(1), secs(2)))[299], 597.0);
}

#[test]
fn retries_are_at_least_a_millisecond_apart() {
    assert_eq!(tries(retry(3, 0)), [0.0, 0.001, 0.002]);
    assert_eq!(tries(retry(3, 0).jitter()), [0.0, 0.001, 0.002]);
    let mut plan = plan();
    plan.retry_lane(retry(2, 0));
    plan.step("a", |_| end_with(0, StepError::from("busy").retry_after(Duration::ZERO)))
        .retry(retry(2, 9));
    assert_eq!(plan.go().secs(), 0.003);
}

#[test]
fn an_endless_backoff_does_not_overflow() {
    let endless = Retry::attempts(2).exponential(Duration::MAX, Duration::MAX).jitter();
    let ran = failing(endless).lanes(1).timeout(secs(9)).go();
    assert_eq!(ran.failures(), "0 step 'a' error (retry), 9 step 'a' timeout");
}

#[test]
fn retry_after_overrides_the_cap_but_no_time_limit() {
    let run = |retry: Retry, lane_timeout| {
        let mut plan = plan();
        plan.step("a", |_| end_with(0, StepError::from("busy").retry_after(secs(100))))
            .retry(retry.jitter());
        plan.lane_timeout(secs(lane_timeout));
        plan.go().failures()
    };
    assert_eq!(run(retry(2, 1), 999), "0 step 'a' error (retry), 100 step 'a' error");
    assert_eq!(run(retry(2, 1), 50), "0 step 'a' error (retry), 50 step 'a' timeout");
    assert_eq!(run(retry(2, 1).within(secs(50)), 999), "0 step 'a' error");
}

#[test]
fn jitter_follows_from_the_seed_the_lane_and_the_step() {
    let delays = |seed, step: &str, concurrency| {
        let mut plan = plan();
        plan.step(step, |cx| flake(cx, 0)).retry(retry(2, 100).jitter());
        let ran = plan.lanes(50).seed(seed).concurrency(concurrency).go();
        assert_eq!(ran.seed(), seed);
        ran.lanes().iter().map(LaneReport::duration).collect::<Vec<_>>()
    };
    let all = delays(1, "a", 50);
    assert!(all.iter().all(|delay| (secs(50)..=secs(100)).contains(delay)), "{all:?}");
    assert!(all.iter().any(|&one| one < secs(60)) && all.iter().any(|&one| one > secs(90)));
    assert_eq!(list(all[..3].iter().map(Duration::as_millis)), "63135, 98536, 68360");
    assert_eq!(all, delays(1, "a", 1));
    assert_ne!(all, delays(2, "a", 50));
    assert_ne!(all, delays(1, "b", 50));
}

#[test]
fn within_counts_from_the_first_attempt_and_interrupts_a_later_one() {
    let mut plan = plan();
    plan.step("before", |_| pass(100));
    plan.step("a", |_| fail(4)).retry(retry(9, 1).within(secs(7)));
    assert_eq!(plan.go().failures(), "104 step 'a' error (retry), 107 step 'a' timeout");
}

#[test]
fn a_failure_is_final_at_once_if_the_next_attempt_could_not_start_within_the_limit() {
    let ran = failing(retry(9, 5).within(secs(10))).go();
    assert_eq!((&*ran.failures(), ran.secs()), ("0 step 'a' error (retry), 5 step 'a' error", 5.0));
    assert_says(ran.message(), &["boom", "10s"]);
}

#[test]
fn no_attempt_starts_past_within_after_a_slow_snapshot() {
    let mut plan = failing(retry(9, 1).within(secs(5)));
    plan.snapshot("slow", |_, _| pass(10));
    let ran = plan.go();
    assert_eq!((&*ran.trace, &*ran.steps()), ("0 try", "failed"));
}

#[test]
fn a_step_that_passes_on_a_later_attempt_is_flaky() {
    let run = || {
        let mut plan = plan();
        plan.step("a", async |cx| match cx.attempt() {
            1 => fail(1).await,
            2 => explode(1).await,
            3 => hang("a").await,
            _ => Ok(()),
        })
        .timeout(secs(2))
        .retry(retry(9, 1));
        plan.lanes(1)
    };
    let ran = run().go();
    ran.assert_passed();
    assert_eq!((&*ran.statuses(), &*ran.steps()), ("flaky", "flaky"));
    let step = ran.first().step("a").unwrap();
    assert_eq!((step.attempts(), step.duration()), (4, secs(7)));
    let timeline = ran.first().activities().into_iter();
    assert_eq!(
        list(timeline.map(|one| format!("{} {}", one.start().as_secs(), one.kind()))),
        "0 attempt, 1 backoff, 2 attempt, 3 backoff, 4 attempt, 6 backoff, 7 attempt"
    );

    let strict = run().fail_on_flaky().go();
    assert_eq!((&*strict.statuses(), strict.verdict()), ("flaky", Verdict::Failed));
    assert_eq!(strict.failure().unwrap().origin(), Origin::Run);
    assert_says(strict.message(), &["flaky"]);
}

#[test]
fn a_fatal_error_is_retried_by_neither_step_nor_lane() {
    let mut plan = plan();
    plan.retry_lane(retry(3, 1));
    plan.step("a", |_| end_with(0, StepError::fatal("no"))).retry(retry(3, 1).only_if(|_| true));
    assert_eq!(plan.go().failures(), "0 step 'a' error");
}

#[test]
fn only_if_sees_the_failure_and_can_refuse_a_retry() {
    let picky = || retry(9, 1).only_if(|one| one.message() == "boom" && one.at() < secs(2));
    assert_eq!(tries(picky()), [0.0, 1.0, 2.0]);
    let mut plan = failing(retry(1, 1));
    plan.retry_lane(picky());
    assert_eq!(plan.go().first().attempts(), 3);
}

#[test]
fn what_a_failed_attempt_registered_is_undone_before_its_retry() {
    let mut plan = with_cleanup(plan());
    plan.step("a", async |cx| {
        if cx.attempt() == 2 {
            log(format!("retry sees the mark: {}", cx.expect_order(&["mark"]).is_ok()));
            return fail(5).await;
        }
        cx.mark("mark");
        cx.snapshot("h", |_, _| say("hook"));
        cx.keep(Watched("kept"));
        cx.defer("undo", |_| work("undo", 2));
        cx.spawn("task", hang("task"));
        cx.monitor(Monitor::new("m").every(secs(2)), |_| say("probe"));
        fail(1).await
    })
    .retry(retry(2, 1));
    let ran = plan.go();
    assert_eq!(
        ran.trace,
        "0 probe, 1 hook, 1 task dropped, 1 undo, 3 undo done, 3 kept dropped, \
         4 retry sees the mark: false, 9 cleanup"
    );
    assert_eq!(ran.first().marks().len(), 1);
}

#[test]
fn a_retry_leaves_alone_what_other_steps_registered_meanwhile() {
    let mut plan = plan();
    plan.step("a", |cx| flake(cx, 2)).retry(retry(2, 1));
    plan.step("b", async |cx| {
        after(1).await;
        cx.mark("mark");
        cx.defer("cleanup", |_| say("cleanup"));
        cx.spawn("task", hang("task"));
        Ok(())
    })
    .needs_nothing();
    plan.step("check", async |cx| Ok(cx.expect_order(&["mark"])?));
    let ran = plan.go();
    assert_eq!((&*ran.statuses(), &*ran.trace), ("flaky", "5 task dropped, 5 cleanup"));
}

#[test]
fn a_failed_cleanup_prevents_the_retry_of_a_step_or_lane() {
    for (step_attempts, lane_attempts) in [(3, 1), (1, 3), (3, 3)] {
        let mut plan = with_cleanup(plan());
        plan.retry_lane(retry(lane_attempts, 1));
        plan.step("a", async |cx| {
            cx.defer("older", |_| say("older"));
            cx.defer("undo", |_| fail(1));
            fail(1).await
        })
        .retry(retry(step_attempts, 1));
        let ran = plan.go();
        assert_eq!(ran.failures(), "1 step 'a' error (retry abandoned), 2 cleanup 'undo' error");
        assert_eq!((&*ran.trace, &*ran.steps()), ("2 older, 2 cleanup", "passed, failed"));
        assert_eq!(ran.failure().unwrap().name(), "a");
    }
}

#[test]
fn a_failed_final_cleanup_is_not_retried() {
    let mut plan = plan();
    plan.retry_lane(retry(3, 1)).step("a", async |cx| Ok(cx.defer("c", |_| fail(0))));
    assert_eq!(plan.go().failures(), "0 cleanup 'c' error");
}

#[test]
fn a_lane_retry_snapshots_cleans_up_and_starts_afresh() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 3));
    plan.step("a", async |cx| {
        log(format!("a {}", cx.expect_order(&["mark"]).is_ok()));
        cx.mark("mark");
        if cx.lane_attempt() == 1 {
            cx.snapshot("h", |_, failure| work(format!("hook {}", failure.will_retry()), 1));
        }
        cx.defer("c", |_| say("cleanup"));
        Ok(Watched("output"))
    });
    plan.step("b", |_| fail(1));
    let ran = plan.go();
    assert_eq!(
        ran.trace,
        "0 a false, 1 hook true, 2 hook true done, 2 cleanup, 2 output dropped, \
         5 a false, 6 cleanup, 6 output dropped"
    );
    assert_eq!(ran.failures(), "1 step 'b' error (retry), 6 step 'b' error");
    assert_eq!((ran.first().attempts(), ran.failure().unwrap().by().lane_attempt()), (2, 2));
}

#[test]
fn a_lane_retry_has_no_outputs_of_the_attempt_before() {
    let mut plan = plan();
    let first = plan.step("a", async |_| Ok(1)).when(|cx| Ok(cx.lane_attempt() == 1)).handle();
    plan.step("b", async move |cx| say(cx.get(first).is_ok()).await.and(fail(0).await));
    plan.retry_lane(retry(2, 1));
    assert_eq!(plan.go().trace, "0 true, 1 false");
}

#[test]
fn attempts_are_numbered_afresh_and_reported_for_the_lanes_last_attempt() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 1)).step("steady", |_| pass(0));
    plan.step("a", async |cx| {
        log(format!("{}.{}", cx.lane_attempt(), cx.attempt()));
        Ok(ensure!(cx.lane_attempt() == 2))
    })
    .retry(retry(2, 1));
    let ran = plan.go();
    assert_eq!(ran.trace, "0 1.1, 1 1.2, 2 2.1");
    assert_eq!((&*ran.statuses(), &*ran.steps()), ("flaky", "passed, flaky"));
    assert_eq!(ran.first().step("a").unwrap().attempts(), 1);
}

#[test]
fn a_lane_is_retried_after_a_failure_of_its_task_or_monitor() {
    let mut plan = plan();
    plan.retry_lane(retry(3, 1)).step("a", async |cx| {
        match cx.lane_attempt() {
            1 => drop(cx.spawn("t", fail(1))),
            2 => drop(cx.monitor(Monitor::new("m"), |_| fail(1))),
            _ => {}
        }
        pass(5).await
    });
    let ran = plan.go();
    assert_eq!(ran.failures(), "1 task 't' error (retry), 3 monitor 'm' error (retry)");
    assert_eq!(ran.statuses(), "flaky");
}

#[test]
fn a_fatal_error_during_the_snapshot_prevents_a_lane_retry() {
    let mut plan = plan();
    plan.retry_lane(retry(3, 1)).snapshot("h", |_, _| pass(5)).step("a", |_| fail(1));
    plan.step("b", |_| end_with(2, StepError::fatal("no"))).needs_nothing();
    let ran = plan.go();
    assert_eq!((&*ran.statuses(), ran.first().attempts()), ("failed", 1));
}

#[test]
fn a_lane_retrys_within_bounds_the_lane() {
    let mut plan = plan();
    plan.retry_lane(retry(9, 1).within(secs(7))).step("a", |_| fail(4));
    assert_eq!(plan.go().failures(), "4 step 'a' error (retry), 7 step 'a' timeout");
}

#[test]
fn a_hook_that_panics_as_it_lapses_makes_the_retried_failure_final() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let bomb = std::sync::Arc::new(Bomb);
        cx.snapshot("h", move |_, _| {
            let _held = &bomb;
            pass(0)
        });
        fail(1).await
    })
    .retry(retry(2, 1));
    let ran = plan.go();
    assert_eq!((&*ran.steps(), &*ran.message()), ("failed", "boom"));
}
