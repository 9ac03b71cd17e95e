//! The four time limits, and what they blame.

use crate::support::*;

/// Runs a hanging step under limits for its attempt, its retries, its lane and the run.
fn under([attempt, within, lane, run]: [u64; 4]) -> Ran {
    let mut plan = plan();
    plan.lane_timeout(secs(lane)).snapshot("h", |_, _| say("hook"));
    plan.step("a", |_| hang("a")).timeout(secs(attempt)).retry(retry(1, 1).within(secs(within)));
    plan.lanes(1).timeout(secs(run)).go()
}

#[test]
fn the_nearest_limit_wins_and_is_named_and_the_outer_one_wins_a_tie() {
    let mut messages = Vec::new();
    for nearest in 0..4 {
        let alone = under(std::array::from_fn(|at| if at == nearest { 7 } else { 50 }));
        assert_eq!(alone.failures(), "7 step 'a' timeout");
        assert_eq!(alone.trace, "7 hook, 7 a dropped");
        assert_says(alone.message(), &["7s", ["timeout", "within", "lane", "run"][nearest]]);
        let tied = under(std::array::from_fn(|at| if at <= nearest { 7 } else { 50 }));
        assert_eq!((tied.message(), tied.failures()), (alone.message(), alone.failures()));
        assert!(!messages.contains(&alone.message()));
        messages.push(alone.message());
    }
}

#[test]
fn a_limit_that_is_reached_exactly_has_passed() {
    let (mut step, mut lane, mut run, mut zero) = (plan(), plan(), plan(), plan());
    step.step("a", |_| pass(5)).timeout(secs(5));
    lane.lane_timeout(secs(5)).step("a", |_| pass(5));
    run.step("a", |_| pass(5));
    for ran in [step.go(), lane.go(), run.lanes(1).timeout(secs(5)).go()] {
        assert_eq!(ran.failures(), "5 step 'a' timeout");
    }
    zero.step("a", |_| pass(0)).timeout(Duration::ZERO);
    assert_eq!(zero.go().failures(), "0 step 'a' timeout");
}

#[test]
fn the_plans_step_timeout_serves_steps_with_none_of_their_own() {
    let mut plan = plan();
    plan.step("own", |_| pass(8)).timeout(secs(9));
    plan.step("default", |_| pass(8));
    plan.step_timeout(secs(2));
    assert_eq!(plan.go().failures(), "10 step 'default' timeout");
}

#[test]
fn a_timeout_points_at_the_steps_declaration() {
    let mut plan = plan();
    let line = line!() + 1;
    plan.step("a", |_| hang("a")).timeout(secs(1));
    assert_eq!(
        plan.go().failure().unwrap().location().map(|at| (at.0, at.1)),
        Some((file!(), line))
    );
}

#[test]
fn a_lane_timeout_is_one_failure_pinned_on_the_longest_running_step() {
    let mut plan = plan();
    let first = plan.lane_timeout(secs(5)).step("first", |_| pass(1)).handle();
    plan.step("younger", |_| pass(99)).needs(first);
    plan.step("retrying", |_| fail(0)).needs_nothing().retry(retry(2, 99));
    plan.step("older", |_| pass(99)).needs_nothing().retry(retry(9, 1));
    plan.step("later", |_| pass(0));
    plan.retry_lane(retry(9, 1));
    let ran = plan.go();
    assert_eq!(ran.steps(), "passed, cancelled, cancelled, failed, not run");
    assert_eq!(ran.failures(), "0 step 'retrying' error (retry), 5 step 'older' timeout");
}

#[test]
fn a_lane_timeout_during_a_backoff_blames_the_retrying_step() {
    let mut plan = plan();
    plan.lane_timeout(secs(5)).step("a", |_| fail(1)).retry(retry(2, 99));
    let ran = plan.go();
    assert_eq!(ran.failures(), "1 step 'a' error (retry), 5 step 'a' timeout");
    assert_eq!(ran.steps(), "failed");
}

#[test]
fn a_lane_timeout_spans_the_lanes_retries_and_their_backoffs() {
    for limit in [5, 7] {
        let mut plan = plan();
        plan.lane_timeout(secs(limit)).retry_lane(retry(9, 4)).step("a", |_| fail(2));
        let ran = plan.go();
        assert_eq!(ran.failures(), format!("2 step 'a' error (retry), {limit} step 'a' timeout"));
    }
}

#[test]
fn a_lane_timeout_starts_at_admission_and_spares_the_cleanups() {
    let mut plan = plan();
    plan.lane_timeout(secs(5)).step("a", async |cx| {
        cx.defer("slow", |_| pass(10));
        pass(4).await
    });
    let ran = plan.lanes(2).concurrency(1).go();
    assert_eq!((&*ran.statuses(), ran.secs()), ("passed, passed", 28.0));
}

#[test]
fn a_run_timeout_fails_running_lanes_with_a_snapshot_and_admits_no_more() {
    let mut plan = with_cleanup(plan());
    plan.retry_lane(retry(9, 1)).snapshot("h", |_, _| work("hook", 1));
    plan.step("a", |_| pass(4)).retry(retry(9, 1));
    let ran = plan.lanes(3).concurrency(1).timeout(secs(6)).go();
    assert_eq!(ran.statuses(), "passed, failed, not run");
    assert_eq!(ran.trace, "4 cleanup, 6 hook, 7 hook done, 7 cleanup");
    assert_eq!(failures(&ran.lanes()[1]), "6 step 'a' timeout");
    assert_eq!(ran.stop_cause(), Some(StopCause::Timeout));
}

#[test]
fn a_run_timeout_during_cleanups_stops_only_lanes_that_are_yet_to_start() {
    let run = |lanes| {
        let mut plan = plan();
        plan.step("a", async |cx| Ok(cx.defer("slow", |_| pass(10))));
        plan.lanes(lanes).concurrency(1).timeout(secs(5)).go()
    };
    run(1).assert_passed();
    assert_eq!((&*run(2).statuses(), run(2).passed()), ("passed, not run", false));
}

#[test]
fn a_step_that_blocks_the_thread_past_a_limit_has_timed_out() {
    let limit = Duration::from_millis(5);
    for (outer, yields) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut plan = plan();
        let step = plan.step("blocks", async move |_| {
            if yields {
                tokio::task::yield_now().await;
            }
            std::thread::sleep(limit * 2);
            Ok(())
        });
        if outer {
            _ = plan.lane_timeout(limit)
        } else {
            _ = step.timeout(limit)
        }
        let report = threaded(async || plan.lanes(1).await);
        assert_eq!(steps(&report.lanes()[0]), "failed");
        assert_eq!(report.failure().unwrap().kind(), FailureKind::Timeout);
    }
}

#[test]
fn the_longest_durations_mean_no_limit() {
    let never = Duration::MAX;
    let mut plan = plan();
    plan.lane_timeout(never).step_timeout(never).snapshot_timeout(never).cleanup_timeout(never);
    plan.snapshot("h", |_, _| pass(1)).retry_lane(Retry::attempts(u32::MAX).within(never));
    plan.step("a", async move |cx| {
        cx.defer("c", |_| pass(1));
        let monitor = Monitor::new("m").every(never).probe_timeout(never).outage_budget(never);
        cx.monitor(monitor, async |_| Ok(ensure!(now() > 0.0)));
        cx.wait("it", never).every(never).probe_timeout(never).eventually(|| pass(1)).await?;
        flake(cx, 0).await
    })
    .grace(never)
    .retry(Retry::attempts(u32::MAX).within(never));
    let ran = plan.lanes(1).timeout(never).concurrency(usize::MAX).go();
    assert_eq!((&*ran.statuses(), ran.secs()), ("flaky", 6.0));
}

#[test]
fn an_outer_limit_that_passes_before_a_retry_lets_hooks_and_cleanups_end_and_fails_the_lane() {
    for (step_attempts, lane_attempts) in [(2, 1), (1, 2)] {
        // During the snapshot, the cleanup and the backoff.
        for (limit, of_run) in [2, 5, 8].into_iter().flat_map(|at| [(at, false), (at, true)]) {
            let mut plan = plan();
            plan.lane_timeout(secs(if of_run { 99 } else { limit }));
            plan.retry_lane(retry(lane_attempts, 3));
            plan.snapshot("h", |_, failure| pass(if failure.will_retry() { 3 } else { 0 }));
            plan.step("a", async |cx| {
                cx.defer("undo", |_| work("undo", 3));
                fail(1).await
            })
            .retry(retry(step_attempts, 3));
            let ran = plan.lanes(1).timeout(secs(if of_run { limit } else { 99 })).go();
            let case = format!("{step_attempts} attempts, {limit} s, of the run: {of_run}");
            assert_eq!(ran.trace, "4 undo, 7 undo done", "{case}");
            assert_eq!((&*ran.statuses(), ran.secs()), ("failed", limit.max(7) as f64), "{case}");
        }
    }
}

#[test]
fn neighbouring_lanes_each_time_out_at_their_own_limit() {
    let limits = [30, 1, 160, 29, 31];
    let mut run = Run::new("mixed");
    for limit in limits {
        let mut plan = Plan::<u64>::builder(limit.to_string());
        plan.step("stagger", |cx| pass(cx.target() % 50));
        plan.step("hang", |_| pass(1000)).timeout(secs(limit));
        run = run.lanes(&plan.build().unwrap(), 0..150);
    }
    let ran = run.concurrency(400).go();
    for (lane, row) in ran.lanes().iter().zip(0..) {
        let took = lane.step("hang").unwrap().duration();
        assert_eq!((lane.status(), took), (Status::Failed, secs(limits[row / 150])), "{row}");
    }
}
