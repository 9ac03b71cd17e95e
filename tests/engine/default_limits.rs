//! The limits that hold unless others are set.

use std::future::poll_fn;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll};

use crate::support::*;

const HOUR: u64 = 3600;

#[track_caller]
fn assert_timed_out(ran: &Ran, at: u64) {
    assert_eq!(ran.failure().map(Failure::kind), Some(FailureKind::Timeout));
    assert_eq!(ran.duration(), secs(at));
}

#[test]
fn each_attempt_gets_an_hour() {
    let mut plan = plan();
    plan.step("a", |_| pass(HOUR - 1));
    plan.step("b", |_| hang("b")).retry(retry(2, 1));
    let ran = plan.go();
    assert_eq!(ran.steps(), "passed, failed");
    assert_timed_out(&ran, 3 * HOUR);
}

#[test]
fn a_list_of_lanes_gets_an_hour() {
    let plan = with_cleanup(plan()).build().unwrap();
    let run = Run::new("run").lanes_from(&plan, async |_| hang("list").await.map(|()| [1]));
    assert_timed_out(&run.go(), HOUR);
}

#[test]
fn a_limit_that_is_set_replaces_the_hour_and_the_longest_means_none() {
    for limit in [secs(3 * HOUR), Duration::MAX] {
        let [mut on_step, mut on_plan] = [plan(), plan()];
        on_step.step("a", |_| pass(2 * HOUR)).timeout(limit);
        on_plan.step_timeout(limit).step("a", |_| pass(2 * HOUR));
        on_step.go().assert_passed();
        on_plan.go().assert_passed();
    }
}

#[test]
fn time_in_a_wait_does_not_count_toward_the_hour() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let is_late = async || Ok(ensure!(now() >= 2.0 * HOUR as f64));
        cx.wait("it", secs(3 * HOUR)).eventually(is_late).await?;
        pass(HOUR / 2).await
    });
    plan.go().assert_passed();
}

#[test]
fn a_wait_that_is_no_longer_polled_stops_the_hour_only_until_its_own_limit() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let never = cx.wait("it", secs(600)).eventually(async || Err::<(), _>("no".into()));
        let mut never = std::pin::pin!(never);
        assert!(futures::FutureExt::now_or_never(&mut never).is_none());
        hang("a").await
    });
    assert_timed_out(&plan.go(), HOUR + 600);
}

#[test]
fn time_in_a_queue_does_not_count_toward_the_hour() {
    let [mut declared, mut asked] = [plan(), plan()];
    declared.step("a", |_| pass(HOUR - 1)).exclusive(|_| "key");
    asked.step("a", async |cx| {
        let _key = cx.exclusive("key").await?;
        pass(HOUR - 1).await
    });
    declared.lanes(3).go().assert_passed();
    asked.lanes(3).go().assert_passed();
}

#[test]
fn the_hour_starts_when_a_queue_ends() {
    let mut plan = plan();
    plan.step("a", |_| hang("a")).exclusive(|_| "key");
    assert_timed_out(&plan.lanes(2).go(), 2 * HOUR);
}

#[test]
fn time_in_child_lanes_does_not_count_toward_the_hour_which_then_goes_on() {
    let mut plan = plan();
    plan.step("kids", async |cx| {
        let mut kids = Plan::builder("child");
        kids.step("work", |_| pass(HOUR / 2));
        cx.run(kids.lanes(4).concurrency(1)).await?;
        hang("parent").await
    });
    let ran = plan.go();
    assert_eq!(ran.statuses(), "failed, passed, passed, passed, passed");
    assert_timed_out(&ran, 3 * HOUR);
}

/// The status of a lane whose monitor's first probe is silent for some seconds, and then passes.
fn after_silence(monitor: Monitor, seconds: u64) -> Status {
    let mut plan = plan();
    plan.step("a", async move |cx| {
        cx.monitor(monitor, move |_| pass(if tally("probe") == 1 { seconds } else { 0 }));
        pass(40).await
    });
    plan.go().first().status()
}

#[test]
fn a_probe_that_outlasts_the_budget_has_spent_it() {
    let monitor = || Monitor::new("m").outage_budget(secs(5));
    assert_eq!(after_silence(monitor(), 4), Status::Passed);
    assert_eq!(after_silence(monitor(), 6), Status::Failed);
}

#[test]
fn with_no_budget_the_probes_timeout_decides() {
    let monitor = || Monitor::new("m").probe_timeout(secs(7));
    assert_eq!(after_silence(monitor(), 6), Status::Passed);
    assert_eq!(after_silence(monitor(), 8), Status::Failed);
}

#[test]
fn a_step_that_blocks_its_thread_does_not_blind_a_monitor() {
    let (probed, probes) = mpsc::channel();
    let probes = Arc::new(Mutex::new(probes));
    let mut plan = plan();
    plan.step("watch", async move |cx| {
        let monitor = Monitor::new("m").every(Duration::from_millis(10));
        Ok(drop(cx.monitor(monitor, async move |_| Ok(probed.send(())?))))
    });
    plan.step("block", async move |_| {
        let probes = probes.lock().unwrap();
        probes.try_iter().for_each(drop);
        Ok(probes.recv_timeout(secs(20))?)
    });
    threaded(async || plan.lanes(1).await).assert_passed();
}

#[test]
fn once_max_failures_is_reached_a_lane_that_only_queued_begins_no_step() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        log(cx.target());
        fail_first(cx, 1).await
    })
    .exclusive(|_| "key");
    let ran = plan.lanes(3).max_failures(1, Stop::Drain).go();
    assert_eq!((&*ran.trace, ran.stop_cause()), ("0 1", Some(StopCause::MaxFailures)));
    assert_eq!((ran.count(Status::Failed), ran.count(Status::Passed)), (1, 0));
}

#[test]
fn a_list_that_blocks_past_its_setups_timeout_has_timed_out() {
    let report = threaded(async || {
        let (mut setup, limit) = (Plan::builder("setup"), Duration::from_millis(200));
        setup.lane_timeout(limit).step("a", |_| pass(0));
        let list = async move |_| {
            std::thread::sleep(limit);
            Ok([1])
        };
        let plan = child(|_| pass(0)).build().unwrap();
        Run::new("run").setup(&setup.build().unwrap()).lanes_from(&plan, list).await
    });
    assert_eq!(report.failure().map(Failure::kind), Some(FailureKind::Timeout));
}

#[test]
fn a_timeout_stops_any_number_of_steps_that_keep_waking_themselves() {
    for steps in [127, 128, 129, 256] {
        let report = threaded(async move || {
            let mut plan = plan();
            plan.lane_timeout(Duration::from_millis(300));
            let first = plan.step("first", |_| pass(0)).handle();
            for step in 0..steps {
                let spin = |task: &mut Context<'_>| {
                    task.waker().wake_by_ref();
                    Poll::<StepResult>::Pending
                };
                plan.step(step.to_string(), move |_| poll_fn(spin)).needs(first);
            }
            plan.lanes(1).abort_on(after(20)).await
        });
        assert_eq!((report.verdict(), report.stop_cause()), (Verdict::Failed, None));
    }
}
