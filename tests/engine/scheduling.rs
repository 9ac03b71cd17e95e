//! When things start: jitter, the longest lanes first, and the default pace of a wait.

use crate::support::*;

fn jittered(seed: u64) -> Ran {
    let (child, mut plan) = (child(|_| say("child")).build().unwrap(), plan());
    plan.step("a", |_| work("a", 1)).timeout(secs(2));
    plan.step("b", async move |cx| cx.run(child.run([1])).await);
    plan.lanes(20).jitter(secs(100)).seed(seed).go()
}

#[test]
fn jitter_follows_the_seed_and_counts_toward_no_steps_timeout() {
    let ran = jittered(1);
    ran.assert_passed();
    assert!(ran.trace == jittered(1).trace && ran.trace != jittered(2).trace);
    let starts = ran.times("a");
    assert!(starts[0] < 25.0 && (75.0..=100.0).contains(&starts[19]), "{starts:?}");
    let children = ran.lanes().iter().filter(|lane| lane.parent().is_some());
    assert!(children.clone().all(|lane| lane.activities()[0].detail() == Some("jitter")));
    assert_eq!(children.count(), 20);
}

#[test]
fn a_cancellation_ends_the_jitter() {
    let mut plan = plan();
    plan.step("a", |_| say("a"));
    let ran = plan.lanes(3).jitter(Duration::MAX).seed(1).cancel_on(after(5)).go();
    assert_eq!((&*ran.trace, ran.secs()), ("", 5.0));
}

/// Each lane takes as many seconds as its target says.
fn timed(lanes: &[u64]) -> Run {
    let mut plan = plan();
    plan.step("a", |cx| pass(*cx.target()));
    plan.build().unwrap().run(lanes.to_vec()).concurrency(2)
}

fn order(ran: &Ran) -> String {
    assert!(ran.lanes().is_sorted_by_key(LaneReport::start));
    list(ran.lanes().iter().map(|lane| {
        assert_eq!(lane.duration().as_secs().to_string(), lane.id().name());
        lane.id().name()
    }))
}

#[test]
fn the_longest_start_first_by_the_latest_reports_in_the_folder() {
    let folder = tempfile::tempdir().unwrap();
    let go = |lanes: &[u64]| timed(lanes).longest_first().report_dir(folder.path()).go();
    assert_eq!(order(&go(&[10, 20, 60])), "10, 20, 60");
    go(&[10]);
    // The new lane counts as the mean of the others.
    assert_eq!(order(&go(&[1, 10, 20, 60])), "60, 1, 20, 10");
    assert_says(timed(&[1]).longest_first().go().message(), &["has no report_dir"]);
}

#[test]
fn waves_keep_their_lanes_and_barriers_still_open() {
    let earlier = timed(&[1, 2, 3, 4, 5]).go();
    let ran = timed(&[1, 2, 3, 4, 5]).waves([Wave::Lanes(2)]).longest_first_by(&earlier).go();
    assert_eq!(order(&ran), "2, 1, 5, 4, 3");

    let mut plan = plan();
    plan.barrier("meet");
    plan.step("a", |_| pass(1));
    assert_eq!(
        plan.lanes(3).longest_first_by(&earlier).go().named(),
        "3 passed, 2 passed, 1 passed"
    );
}

#[test]
fn a_default_wait_is_a_tenth_late_at_most_and_slows_to_two_seconds() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        Ok(cx.wait("it", secs(900)).until(async || Ok(tally("probe") > 0 && now() > 60.0)).await?)
    });
    let probes = plan.go().times("probe");
    assert!(probes.iter().filter(|&&at| at <= 20.0).count() <= 60);
    for pair in probes.windows(2) {
        let expected = (pair[0] / 10.0).clamp(0.025, 2.0);
        assert!((-1e-6..0.0011).contains(&(pair[1] - pair[0] - expected)), "{pair:?}");
    }
}
