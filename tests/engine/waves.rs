//! Lanes that run in waves.

use crate::support::*;

/// Logs the start of each lane, and fails the one named `broken`.
fn rollout(broken: u64) -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.step("a", async move |cx| {
        log(cx.target());
        cx.defer("cleanup", |_| pass(1));
        if *cx.target() == broken { fail(1).await } else { pass(1).await }
    });
    plan
}

#[test]
fn a_wave_starts_when_the_one_before_has_cleaned_up() {
    let ran = rollout(0).lanes(6).waves([Wave::Lanes(1), Wave::Percent(25)]).go();
    assert_eq!(ran.sorted(), "0 1, 2 2, 2 3, 4 4, 4 5, 4 6");
    assert_eq!(list(ran.lanes().iter().map(|lane| lane.wave().unwrap())), "1, 2, 2, 3, 3, 3");
    assert_says(&ran.report, &["3 waves passed."]);
}

#[test]
fn after_a_failed_wave_the_rest_are_not_run_and_a_rerun_takes_them() {
    let run =
        |broken| rollout(broken).lanes(5).waves(std::iter::repeat(Wave::Lanes(2))).concurrency(1);
    let first = run(3).go();
    assert_eq!(first.statuses(), "passed, passed, failed, passed, not run");
    assert_eq!(first.stop_cause(), Some(StopCause::Wave));
    assert_says(&first.report, &["Wave 2 of 3, with 2 lanes, did not pass. That leaves 1 lane of"]);
    assert_eq!(run(0).rerun(&first).go().named(), "3 passed, 5 passed");
}

#[test]
fn a_barrier_spans_one_wave_and_needs_only_its_concurrency() {
    let run = |concurrency| {
        let mut plan = plan();
        plan.step("a", |cx| pass(*cx.target()));
        plan.barrier("meet");
        plan.step("b", |cx| say(*cx.target()));
        plan.lanes(4).waves([Wave::Lanes(2)]).concurrency(concurrency).go()
    };
    assert_eq!(run(2).sorted(), "2 1, 2 2, 6 3, 6 4");
    assert_says(run(1).message(), &["but wave 1 has 2 lanes and a concurrency of 1"]);
}

#[test]
fn no_wave_starts_after_the_runs_timeout_or_a_cancellation() {
    let run = || rollout(0).lanes(2).waves([Wave::Lanes(1)]);
    let late = run().timeout(Duration::from_millis(1500)).go();
    assert_says(late.message(), &["passed before 1 lane could start"]);
    let cancelled =
        run().cancel_on(async { tokio::time::sleep(Duration::from_millis(1500)).await }).go();
    assert_eq!(
        (&*cancelled.statuses(), cancelled.verdict()),
        ("passed, not run", Verdict::Cancelled)
    );
}

#[test]
fn bad_sizes_are_refused() {
    let refusal = |waves: Vec<Wave>, lanes| {
        let ran = rollout(0).lanes(lanes).waves(waves).go();
        assert_eq!(ran.trace, "");
        ran.message()
    };
    assert_eq!(refusal(vec![Wave::Lanes(1), Wave::Lanes(0)], 1), "wave 2 has a size of zero");
    assert_eq!(refusal(vec![Wave::Percent(0)], 1), "wave 1 has a size of zero");
    assert_says(refusal(vec![Wave::Percent(101)], 1), &["101%", "over 100%"]);
    assert_says(refusal(vec![Wave::Lanes(1); 70_000], 70_000), &["more than 65,535 waves"]);
}
