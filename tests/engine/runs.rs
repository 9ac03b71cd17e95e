//! Admission, the stop policy, refusals and fairness.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::*;

#[test]
fn lanes_are_admitted_in_order_as_slots_come_free_after_cleanups() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.defer("c", |cx| pass(*cx.target()));
        say(*cx.target()).await
    });
    let ran = plan.build().unwrap().run([5, 1, 2, 9, 3]).concurrency(2).go();
    assert_eq!(ran.trace, "0 5, 0 1, 1 2, 3 9, 5 3");
    assert_eq!(list(ran.lanes().iter().map(|lane| lane.id().name())), "5, 1, 2, 9, 3");
    assert_eq!((ran.lanes()[4].start(), ran.stop_cause()), (Some(secs(5)), None));
}

#[test]
fn a_run_holds_plans_of_different_targets_in_the_order_given() {
    let (mut numbers, mut words) = (plan(), Plan::<&str>::builder("words"));
    numbers.step("a", |cx| say(cx.lane().clone()));
    words.step("a", |cx| say(*cx.target()));
    let (numbers, words) = (numbers.build().unwrap(), words.build().unwrap());
    let run = Run::new("both").lanes(&numbers, [1]).named_lanes(&words, [("1", "one")]);
    let ran = run.lanes(&numbers, [2]).concurrency(1).go();
    assert_eq!((&*ran.trace, ran.name()), ("0 plan/1, 0 one, 0 plan/2", "both"));
    assert_eq!(list(ran.lanes().iter().map(LaneReport::id)), "plan/1, words/1, plan/2");
    assert!(ran.lane("words", "1").is_some() && ran.lane("words", "2").is_none());
}

#[test]
fn a_finished_lane_lets_go_of_its_target_before_the_run_ends() {
    let mut plan = Plan::builder("plan");
    plan.step("a", |cx| if cx.lane().name() == "a" { fail(1) } else { fail(2) });
    let lanes = ["a", "b"].map(|name| (name, Watched(name)));
    let ran = Run::new("run").named_lanes(&plan.build().unwrap(), lanes).go();
    assert_eq!(ran.trace, "1 a dropped, 2 b dropped");
}

#[test]
fn a_queued_lane_has_no_task() {
    let mut plan = plan();
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    plan.step("a", async move |_| pass(1).await.map(|()| assert!(tasks() < 10)));
    plan.lanes(100).concurrency(2).go().assert_passed();
}

/// Lane 1 fails after a second, and has a slow hook and cleanup. The others take 4 s a step.
fn one_failing() -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.step("a", async |cx| {
        if *cx.target() > 1 {
            return pass(4).await;
        }
        cx.defer("slow", |_| pass(20));
        fail(1).await
    });
    plan.step("b", |_| pass(4));
    plan.snapshot("slow", |_, _| pass(5));
    plan
}

#[test]
fn every_lane_runs_to_its_own_end_by_default() {
    assert_eq!(one_failing().lanes(3).concurrency(1).go().statuses(), "failed, passed, passed");
}

#[test]
fn draining_counts_a_lane_at_its_failure_and_lets_running_lanes_finish() {
    let mut plan = one_failing();
    plan.snapshot("slower", |_, _| pass(50));
    let ran = plan.lanes(3).concurrency(2).max_failures(1, Stop::Drain).go();
    assert_eq!(ran.statuses(), "failed, passed, not run");
    assert_eq!(ran.stop_cause(), Some(StopCause::MaxFailures));
    let absent = &ran.lanes()[2];
    assert_eq!((&*steps(absent), absent.attempts(), absent.start()), ("not run, not run", 0, None));
}

#[test]
fn cancelling_at_the_limit_waits_for_the_snapshot_but_not_for_the_cleanups() {
    let ran = one_failing().lanes(3).concurrency(2).max_failures(1, Stop::Cancel).go();
    assert_eq!(ran.statuses(), "failed, cancelled, not run");
    assert_eq!(
        (&*steps(&ran.lanes()[1]), ran.lanes()[1].duration()),
        ("passed, cancelled", secs(6))
    );
    assert_eq!((&*ran.cleanups(), ran.verdict()), ("slow passed", Verdict::Failed));
}

#[test]
fn draining_stops_no_lane_without_a_concurrency() {
    let mut plan = plan();
    plan.step("a", |cx| fail_first(cx, 0));
    assert_eq!(plan.lanes(1000).max_failures(1, Stop::Drain).go().count(Status::Passed), 999);
}

#[test]
fn the_limit_counts_each_lane_once_and_only_for_a_final_failure() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 1));
    plan.step("flaky", |cx| flake(cx, 0)).retry(retry(2, 1));
    plan.step("a", async |cx| {
        if cx.lane_attempt() == 2 && cx.target() % 2 == 0 {
            cx.defer("c", |_| fail(0));
        }
        Ok(ensure!(cx.lane_attempt() == 2 && *cx.target() != 2))
    });
    let ran = plan.lanes(5).concurrency(1).max_failures(2, Stop::Cancel).go();
    assert_eq!(ran.statuses(), "flaky, failed, flaky, failed, not run");
}

#[test]
fn a_run_that_is_set_up_wrongly_fails_with_nothing_started() {
    let mut plan = plan();
    plan.step("a", |_| say("started"));
    let plan = plan.build().unwrap();
    for (run, culprit) in [
        (plan.run([1, 7, 7]), "'7'"),
        (plan.run([1, 7]).lanes(&plan, [7]), "'7'"),
        (plan.run([1]).concurrency(0), "concurrency"),
        (plan.run([1]).max_failures(0, Stop::Drain), "max_failures"),
        (plan.run([]), "no lanes"),
        (plan.run([1]).shard(0, 2), "shard"),
        (plan.run([1]).shard(3, 2), "shard"),
        (plan.run([1]).shard(1, 0), "shard"),
    ] {
        let ran = run.monitor(Monitor::new("m"), |_| say("probed")).go();
        assert_says(ran.message(), &[culprit]);
        assert_eq!((&*ran.trace, ran.stop_cause()), ("", Some(StopCause::Refused)));
        let failure = ran.failure().unwrap();
        assert_eq!((failure.origin(), failure.lane(), failure.name()), (Origin::Run, None, "plan"));
        assert_eq!(ran.count(Status::NotRun), ran.lanes().len());
    }
    plan.run([]).allow_empty().go().assert_passed();
    assert_eq!(plan.run([]).cancel_on(async {}).go().stop_cause(), Some(StopCause::Refused));
}

#[test]
fn steps_that_are_always_ready_let_other_tasks_run() {
    for (lanes, steps, concurrency) in [(1, 5000, 1), (5000, 1, 1)] {
        let other_ran = Arc::new(AtomicBool::new(false));
        let mut plan = plan();
        for step in 1..=steps {
            let other_ran = other_ran.clone();
            plan.step(step.to_string(), async move |cx| {
                if (*cx.target(), step) == (lanes, steps) {
                    ensure!(other_ran.load(SeqCst), "starved");
                } else if (*cx.target(), step) == (1, 1) {
                    tokio::spawn(async move { other_ran.store(true, SeqCst) });
                }
                Ok(())
            });
        }
        plan.lanes(lanes).concurrency(concurrency).go().assert_passed();
    }
}

#[test]
fn a_step_that_spends_the_budget_starves_neither_its_timeout_nor_hooks_nor_siblings() {
    let tick = || tokio::time::sleep(Duration::from_millis(1));
    let (sibling_ran, hook_saw) = tokio::sync::watch::channel(false);
    let mut plan = plan();
    plan.step("sibling", async move |_| {
        for _ in 0..20 {
            tick().await;
        }
        Ok(sibling_ran.send(true)?)
    });
    plan.step::<(), _, _>("greedy", async |_| {
        loop {
            tokio::task::coop::consume_budget().await;
        }
    })
    .needs_nothing()
    .timeout(Duration::from_millis(10))
    .grace(Duration::from_millis(5));
    plan.snapshot("h", async move |_, _| {
        tick().await;
        Ok(hook_saw.clone().wait_for(|ran| *ran).await.map(drop)?)
    });
    let report = threaded(async || plan.lanes(1).await);
    assert_eq!(steps(&report.lanes()[0]), "passed, failed");
    assert_eq!(list(report.lanes()[0].failures().map(Failure::kind)), "timeout");
}

#[test]
fn starting_many_waiting_lanes_leaves_turns_to_other_tasks() {
    let mut plan = plan();
    plan.step("wait", |_| pass(1));
    let mut alive_at_each_turn = paused(async || {
        let run = tokio::spawn(plan.lanes(20_000).into_future());
        let (metrics, mut alive) = (tokio::runtime::Handle::current().metrics(), vec![0]);
        while metrics.num_alive_tasks() < 20_000 {
            tokio::task::yield_now().await;
            alive.push(metrics.num_alive_tasks());
        }
        run.await.unwrap().assert_passed();
        alive
    });
    alive_at_each_turn.dedup();
    let bursts: Vec<_> = alive_at_each_turn.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert!(bursts.len() < 20 && bursts.iter().all(|&lanes| lanes <= 4096), "{bursts:?}");
}

#[test]
fn lanes_that_are_slow_to_start_do_not_hold_up_those_that_have() {
    let mut plan = plan();
    plan.step("connect", async |cx| {
        // Every sixteenth lane moves the clock, as slow work would. The future is left unfinished.
        if cx.target() % 16 == 0 {
            futures::FutureExt::now_or_never(tokio::time::advance(Duration::from_millis(8)));
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
        Ok(())
    })
    .timeout(secs(1));
    plan.step("stay", |_| pass(60));
    plan.lanes(10_000).go().assert_passed();
}
