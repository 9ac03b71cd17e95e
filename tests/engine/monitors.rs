//! Monitors of a lane and of the run.
#![allow(clippy::single_range_in_vec_init, reason = "a list of outages may have one")]

use std::ops::Range;

use crate::support::*;

fn monitor() -> Monitor {
    Monitor::new("m")
}

/// Fails during these seconds.
async fn down(during: &[Range<u64>]) -> StepResult {
    ensure!(!during.iter().any(|range| range.contains(&(now() as u64))), "down at {}", now());
    Ok(())
}

/// A step that starts the monitor, and a step of some seconds.
fn watched<F, Fut>(monitor: fn() -> Monitor, probe: F, seconds: u64) -> PlanBuilder<u64>
where
    F: FnOnce(Cx) -> Fut + Clone + Send + Sync + 'static,
    Fut: Future<Output = StepResult> + Send + 'static,
{
    let mut plan = plan();
    plan.step("watch", async move |cx| Ok(drop(cx.monitor(monitor(), probe))));
    plan.step("a", move |_| pass(seconds));
    plan
}

fn outages(lane: &LaneReport) -> String {
    list(lane.outages().iter().map(|one| {
        let end = if one.recovered() { "recovered" } else { "open" };
        format!("{}+{} {end}", one.start().as_secs(), one.duration().as_secs())
    }))
}

#[test]
fn a_monitor_probes_beside_the_steps_and_once_more_when_they_end() {
    let ran = watched(|| monitor().every(secs(2)), |_| say("probe"), 5).go();
    assert_eq!((ran.times("probe"), ran.passed()), (vec![0.0, 2.0, 4.0, 5.0], true));
    let ran = watched(monitor, |_| say("probe"), 3).go();
    assert!(ran.times("probe").starts_with(&[0.0, 1.0, 2.0, 3.0]));
}

#[test]
fn a_monitor_never_passes_unsampled_or_on_a_hang() {
    assert_eq!(watched(monitor, |_| fail(0), 0).go().failures(), "0 monitor 'm' error");
    assert_eq!(watched(monitor, |_| hang("probe"), 1).go().failures(), "10 monitor 'm' timeout");
}

#[test]
fn the_last_probe_can_fail_a_lane_whose_steps_passed_or_skipped() {
    for skips in [false, true] {
        let mut plan = watched(|| monitor().every(secs(99)), |_| down(&[3..4]), 3);
        plan.step("skip", |_| end_with(0, StepError::skip_lane("no"))).when(move |_| Ok(skips));
        assert_eq!(plan.go().failures(), "3 monitor 'm' error");
    }
}

#[test]
fn with_no_budget_any_failed_probe_fails_the_lane_there_and_then() {
    let ran = watched(monitor, |_| down(&[2..3]), 99).go();
    assert_eq!((&*ran.failures(), &*ran.steps()), ("2 monitor 'm' error", "passed, cancelled"));
    assert_says(ran.message(), &["down at 2"]);
    assert_eq!(ran.secs(), 2.0);
}

#[test]
fn outages_within_the_budget_are_reported_and_fail_nothing() {
    let ran = watched(|| monitor().outage_budget(secs(6)), |_| down(&[2..5, 7..9]), 20).go();
    assert_eq!(
        (&*ran.statuses(), &*outages(ran.first())),
        ("passed", "2+3 recovered, 7+2 recovered")
    );
    let first = &ran.first().outages()[0];
    assert_eq!((first.probes(), first.message(), first.by().name()), (3, "down at 2", "m"));
}

#[test]
fn the_lane_fails_as_soon_as_the_sum_of_outages_passes_the_budget() {
    let budget = || monitor().every(secs(4)).outage_budget(secs(7));
    let ran = watched(budget, |_| down(&[4..8, 12..99]), 99).go();
    assert_eq!(ran.failure().unwrap().at().as_secs(), 15);
    assert_eq!(outages(ran.first()), "4+4 recovered, 12+3 open");
    assert_says(ran.message(), &["7s", "down at 12"]);
}

#[test]
fn an_outage_starts_when_its_failed_probe_started_and_ends_when_a_good_one_starts() {
    let probe = async |_| match tally("probe") {
        1 => hang("probe").await,
        _ => pass(2).await,
    };
    let ran = watched(|| monitor().probe_timeout(secs(3)).outage_budget(secs(9)), probe, 20).go();
    let outage = &ran.first().outages()[0];
    assert_eq!((outage.start(), outage.duration().as_secs_f64()), (secs(0), ran.times("probe")[1]));
    ran.assert_passed();
}

#[test]
fn a_fatal_error_fails_at_once_whatever_the_budget() {
    let probe = |_| end_with(1, StepError::fatal("gone"));
    let mut plan = watched(|| monitor().outage_budget(secs(99)), probe, 9);
    plan.retry_lane(retry(2, 1));
    assert_eq!(plan.go().failures(), "1 monitor 'm' error");
}

#[test]
fn with_keep_going_the_snapshot_is_taken_then_but_the_steps_finish() {
    let mut plan = watched(|| monitor().keep_going(), |_| down(&[2..99]), 5);
    plan.snapshot("h", |_, _| say("hook")).step("b", |_| work("b", 1));
    let ran = plan.go();
    assert_eq!((&*ran.trace, &*ran.steps()), ("2 hook, 5 b, 6 b done", "passed, passed, passed"));
    assert_eq!((&*ran.statuses(), &*ran.failures()), ("failed", "2 monitor 'm' error"));
}

#[test]
fn a_breach_that_kept_going_outlasts_a_skip_or_a_cancellation() {
    let breached = || {
        let mut plan = watched(|| monitor().keep_going(), |_| down(&[2..3]), 5);
        plan.step("skip", |_| end_with(0, StepError::skip_lane("no")));
        plan.lanes(1)
    };
    assert_eq!(breached().go().statuses(), "failed");
    assert_eq!(breached().cancel_on(after(4)).go().statuses(), "failed");
}

#[test]
fn a_lane_that_keeps_going_is_still_awaited_at_a_barrier() {
    let probe = |cx| fail_first(cx, 0);
    let mut plan = watched(|| monitor().keep_going(), probe, 0);
    plan.step("slow", |cx| pass(9 - cx.target()));
    plan.barrier("meet");
    plan.step("after", |_| say("after"));
    assert_eq!(plan.lanes(2).go().times("after"), [8.0, 8.0]);
}

#[test]
fn a_stopped_monitor_takes_a_last_probe_and_no_more() {
    for awaited in [false, true] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let monitor = cx.monitor(monitor().every(secs(9)), |_| work("probe", 1));
            after(3).await;
            if awaited {
                monitor.finish().await
            } else {
                monitor.stop()
            }
            work("step", 20).await
        });
        let ran = plan.go();
        assert_eq!(ran.times("probe"), [0.0, 3.0]);
        assert_eq!(ran.times("step"), [if awaited { 4.0 } else { 3.0 }]);
    }
}

#[test]
fn a_failed_or_cancelled_lane_drops_its_monitor_without_a_last_probe() {
    let watched = || watched(|| monitor().every(secs(9)), |_| say("probe"), 2);
    let mut failing = watched();
    failing.step("b", |_| fail(0));
    assert_eq!(failing.go().trace, "0 probe");
    assert_eq!(watched().lanes(1).cancel_on(after(1)).go().trace, "0 probe");
}

#[test]
fn a_lane_that_is_cancelled_during_the_last_probe_has_not_passed() {
    let ran = watched(monitor, |_| pass(5), 1).lanes(1).cancel_on(after(2)).go();
    assert_eq!((&*ran.statuses(), ran.secs()), ("cancelled", 2.0));
}

#[test]
fn a_monitor_watches_while_its_lane_is_queued_or_backing_off() {
    let mut plan = watched(monitor, |_| down(&[3..4]), 0);
    plan.step("b", async |cx| if *cx.target() == 1 { fail(0).await } else { pass(99).await })
        .exclusive(|_| "key")
        .retry(retry(2, 99));
    let ran = plan.lanes(3).go();
    assert_eq!((ran.count(Status::Failed), ran.secs()), (3, 3.0));
}

#[test]
fn a_breach_during_a_steps_snapshot_shares_it() {
    let mut plan = watched(monitor, |_| down(&[3..99]), 1);
    plan.snapshot("h", |_, _| work("hook", 5)).step("b", |_| fail(0));
    let ran = plan.go();
    assert_eq!(ran.failures(), "1 step 'b' error, 3 monitor 'm' error");
    assert_eq!(ran.trace, "1 hook, 6 hook done");
}

#[test]
fn a_runs_monitor_watches_until_the_last_lane_has_ended() {
    let mut plan = plan();
    plan.step("a", |_| pass(5));
    let run = plan.lanes(2).concurrency(1).monitor(monitor().every(secs(4)), |_| say("probe"));
    let lenient = Monitor::new("lenient").outage_budget(secs(9));
    let ran = run.monitor(lenient, |_| down(&[2..5])).go();
    assert_eq!((ran.times("probe"), ran.passed()), (vec![0.0, 4.0, 8.0, 10.0], true));
    assert_eq!(list(ran.monitors().iter().map(|one| one.id().name())), "m, lenient");
    assert_eq!(
        (&*steps(&ran.monitors()[1]), &*outages(&ran.monitors()[1])),
        ("passed", "2+3 recovered")
    );
}

#[test]
fn a_runs_monitor_fails_and_cancels_the_run_and_running_lanes_take_a_snapshot() {
    let mut plan = with_cleanup(plan());
    plan.retry_lane(retry(9, 1)).snapshot("h", |_, _| work("hook", 1));
    plan.step("a", |_| hang("a")).retry(retry(9, 1));
    let ran = plan.lanes(2).concurrency(1).monitor(monitor(), |_| down(&[2..99])).go();
    assert_eq!(ran.trace, "2 hook, 3 hook done, 3 a dropped, 3 cleanup");
    assert_eq!(
        (&*ran.statuses(), ran.stop_cause()),
        ("cancelled, not run", Some(StopCause::Monitor))
    );
    let failure = ran.failure().unwrap();
    assert_eq!((failure.origin(), failure.name(), failure.lane()), (Origin::Monitor, "m", None));
    let evidence = ran.first().failures().next().unwrap();
    assert_eq!((evidence.kind(), evidence.snapshot().is_some()), (FailureKind::Cancelled, true));
}

#[test]
fn a_runs_monitor_can_fail_at_its_last_probe_or_keep_going() {
    for (monitor, at) in [(monitor().every(secs(99)), 5), (monitor().keep_going(), 2)] {
        let mut plan = plan();
        plan.step("a", |_| pass(5));
        let ran = plan.lanes(1).monitor(monitor, |_| down(&[2..99])).go();
        assert_eq!((&*ran.statuses(), ran.failure().unwrap().at()), ("passed", secs(at)));
    }
}

#[test]
fn a_runs_hung_monitor_holds_up_no_cancellation_or_abort() {
    for stop in [Run::cancel_on, Run::abort_on] {
        let mut plan = plan();
        plan.step("a", |_| pass(99));
        let ran = stop(plan.lanes(1), after(2)).monitor(monitor(), |_| hang("probe")).go();
        assert_eq!((&*ran.trace, ran.verdict()), ("2 probe dropped", Verdict::Cancelled));
    }
}

#[test]
fn a_breach_that_kept_going_is_retried_with_the_lane_once_the_steps_have_finished() {
    let mut plan = watched(|| monitor().keep_going(), |_| down(&[2..3]), 5);
    plan.retry_lane(retry(2, 1));
    let ran = plan.go();
    assert_eq!(ran.failures(), "2 monitor 'm' error (retry)");
    assert_eq!((&*ran.statuses(), ran.secs()), ("flaky", 11.0));
}

#[test]
fn a_breach_that_kept_going_leaves_later_steps_their_retries_and_snapshots() {
    let mut plan = watched(|| monitor().keep_going(), |_| down(&[2..3]), 5);
    plan.snapshot("h", |_, _| say("hook")).step("b", |cx| flake(cx, 0)).retry(retry(2, 1));
    let ran = plan.go();
    assert_eq!((&*ran.trace, &*ran.steps()), ("2 hook, 5 hook", "passed, passed, flaky"));
    assert_eq!(ran.statuses(), "failed");
}

#[test]
fn no_step_follows_a_finished_monitor_whose_last_probe_failed() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let monitor = cx.monitor(monitor().every(secs(9)), |_| down(&[3..4]));
        after(3).await;
        Ok(monitor.finish().await)
    });
    plan.step("b", |_| say("b"));
    let ran = plan.go();
    assert_eq!((&*ran.trace, &*ran.failures()), ("", "3 monitor 'm' error"));
}

#[test]
fn a_retried_attempts_monitor_starts_with_a_fresh_budget() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.monitor(monitor().outage_budget(secs(4)), |_| down(&[0..7]));
        flake(cx, 3).await
    })
    .retry(retry(2, 1));
    let ran = plan.go();
    assert_eq!((&*ran.statuses(), &*outages(ran.first())), ("flaky", "0+3 open, 4+3 recovered"));
}

#[test]
fn a_runs_monitor_takes_the_snapshot_of_lanes_in_a_queue_or_at_a_barrier() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| work("hook", 1)).step("a", |_| pass(2)).exclusive(|_| "key");
    plan.barrier("meet");
    let ran = plan.lanes(3).monitor(monitor(), |_| down(&[3..99])).go();
    assert_eq!((ran.times("hook done"), ran.count(Status::Cancelled)), (vec![4.0; 3], 3));
}
