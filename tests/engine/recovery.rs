//! How a monitor ends: never in an outage, and for a run not before the cleanups.

use crate::support::*;

async fn down_between(from: u64, to: u64) -> StepResult {
    ensure!(!(from..to).contains(&(now() as u64)), "no primary");
    Ok(())
}

fn lenient(budget: u64) -> Monitor {
    Monitor::new("m").outage_budget(secs(budget))
}

/// The same monitor around a step of 10 s: as a lane's, a finished one, a cleanup's and the run's.
fn everywhere(monitor: Monitor, from: u64, to: u64) -> [Ran; 4] {
    let watch = {
        let monitor = monitor.clone();
        async move |cx: Cx| {
            let handle = cx.monitor(monitor, move |_| down_between(from, to));
            pass(10).await.map(|()| handle)
        }
    };
    let [mut of_lane, mut finished, mut of_cleanup, mut of_run] = [plan(), plan(), plan(), plan()];
    let (second, third) = (watch.clone(), watch.clone());
    of_lane.step("a", watch);
    finished.step("a", async |cx| Ok(second(cx).await?.finish().await));
    of_cleanup.step("a", async |cx| Ok(cx.defer("c", async |cx| third(cx).await.map(drop))));
    of_run.step("a", |_| pass(10));
    let of_run = of_run.lanes(1).monitor(monitor, move |_| down_between(from, to));
    [of_lane.go(), finished.go(), of_cleanup.go(), of_run.go()]
}

#[test]
fn a_monitor_in_an_outage_probes_on_until_it_recovers() {
    for ran in everywhere(lenient(30), 8, 15) {
        assert_eq!((ran.passed(), ran.secs()), (true, 15.0), "{}", *ran);
    }
}

#[test]
fn it_fails_when_the_budget_is_spent_first() {
    for ran in everywhere(lenient(5), 8, 999) {
        assert_eq!(ran.failure().unwrap().at().as_secs(), 13);
        assert_says(ran.message(), &["never recovered", "5s", "no primary"]);
    }
}

#[test]
fn it_fails_after_a_minute_whatever_the_budget_even_if_it_never_had_a_good_probe() {
    for monitor in [lenient(9999), lenient(9999).keep_going(), lenient(9999).every(secs(999))] {
        for ran in everywhere(monitor, 0, 999) {
            assert_eq!((ran.failure().unwrap().at(), ran.secs()), (secs(70), 70.0));
            assert_says(ran.message(), &["never recovered", "no primary"]);
        }
    }
}

#[test]
fn a_hung_probe_does_not_stretch_that_minute() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        let probe = async |_| if now() < 50.0 { fail(0).await } else { hang("probe").await };
        Ok(drop(cx.monitor(lenient(999).probe_timeout(secs(500)), probe)))
    });
    assert_eq!(plan.go().failures(), "60 monitor 'm' error");
}

#[test]
fn a_slow_monitor_gets_its_chances_within_that_minute() {
    for ran in everywhere(lenient(9999).every(secs(999)), 5, 35) {
        assert_eq!((ran.passed(), ran.secs()), (true, 40.0), "{}", *ran);
    }
}

#[test]
fn a_monitor_that_has_failed_and_kept_going_waits_for_no_recovery() {
    for ran in everywhere(lenient(2).keep_going(), 1, 999) {
        assert_eq!((ran.passed(), ran.secs()), (false, 10.0));
    }
}

#[test]
fn a_cancellation_ends_the_wait_for_recovery_and_is_no_pass() {
    let [mut of_lane, mut of_run] = [plan(), plan()];
    of_lane.step("a", async |cx| Ok(drop(cx.monitor(lenient(99), |_| fail(0)))));
    of_run.step("a", |_| pass(0));
    for run in [of_lane.lanes(1), of_run.lanes(1).monitor(lenient(99), |_| fail(0))] {
        let ran = run.cancel_on(after(5)).go();
        assert_eq!((ran.verdict(), ran.secs()), (Verdict::Cancelled, 5.0));
    }
}

#[test]
fn a_runs_monitor_watches_the_cleanups_after_a_cancellation() {
    let run = |from| {
        let mut plan = plan();
        plan.step("a", async |cx| {
            cx.defer("slow", |_| pass(10));
            pass(99).await
        });
        let probe = async move |_| say("probe").await.and(down_between(from, 99).await);
        plan.lanes(1).monitor(Monitor::new("m").every(secs(4)), probe).cancel_on(after(1)).go()
    };
    assert_eq!(
        (run(99).times("probe"), run(99).verdict()),
        (vec![0.0, 4.0, 8.0], Verdict::Cancelled)
    );
    let broken = run(7);
    assert_eq!((broken.failure().unwrap().at(), &*broken.cleanups()), (secs(8), "slow passed"));
}

#[test]
fn snapshots_for_a_runs_monitor_leave_the_allowance_to_real_failures() {
    let mut plan = plan();
    plan.snapshot("h", |_, _| say("hook")).step("a", |cx| fail_first(cx, 9));
    let run = plan.lanes(3).max_snapshots(1);
    let ran = run.monitor(Monitor::new("m").keep_going(), |_| down_between(2, 3)).go();
    assert_eq!(ran.times("hook"), [2.0, 9.0]);
    assert!(!ran.first().failure().unwrap().snapshot().unwrap().is_left_out());
}
