//! Shards, filters, reruns and merging.

use crate::support::*;

/// A run of lanes 1 to `count`, of which multiples of 5 fail.
fn numbers(count: u64) -> Run {
    let mut plan = plan();
    plan.step("a", async |cx| Ok(ensure!(cx.target() % 5 != 0)));
    plan.lanes(count)
}

fn picked(report: &Report) -> Vec<u64> {
    report.lanes().iter().map(|lane| number(lane.id())).collect()
}

fn number(lane: &LaneId) -> u64 {
    lane.name().parse().unwrap()
}

fn shards(count: u64, of: usize) -> Vec<Report> {
    (1..=of).map(|index| numbers(count).shard(index, of).go().report).collect()
}

#[test]
fn shards_split_the_lanes_evenly_and_merge_into_the_whole() {
    let shards = shards(3000, 3);
    assert!(shards.iter().all(|shard| (900..1100).contains(&shard.lanes().len())));
    assert_eq!((shards[1].shard(), shards[1].lanes_offered()), (Some((2, 3)), 3000));
    let merged = Report::merge(shards.into_iter().rev()).unwrap();
    let mut all = picked(&merged);
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(1..=3000));
    assert_eq!((merged.count(Status::Failed), merged.passed(), merged.shard()), (600, false, None));
}

#[test]
fn a_lanes_shard_is_fixed_and_depends_on_no_other_lane() {
    let first = picked(&numbers(12).shard(1, 3).go());
    assert_eq!(first, [3, 4, 5, 7, 10]);
    assert!(picked(&numbers(99).shard(1, 3).go()).starts_with(&first));
}

#[test]
fn an_empty_shard_passes() {
    let shards = shards(1, 3);
    assert!(shards.iter().all(Report::passed));
    assert_eq!(picked(&Report::merge(shards).unwrap()), [1]);
    assert!(!numbers(0).shard(1, 3).go().passed());
}

#[test]
fn a_merge_passes_only_if_every_shard_did() {
    let shard = |index| numbers(4).shard(index, 2);
    Report::merge([shard(1).go().report, shard(2).go().report]).unwrap().assert_passed();
    let cancelled = [1, 2].map(|index| shard(index).cancel_on(async {}).go().report);
    assert_eq!(Report::merge(cancelled).unwrap().verdict(), Verdict::Cancelled);
    let refused = Report::merge([shard(1).go().report, shard(2).concurrency(0).go().report]);
    assert!(!refused.is_ok_and(|merged| merged.passed()));
}

#[test]
fn merge_refuses_missing_repeated_and_foreign_shards() {
    let all = shards(9, 3);
    let refusal =
        |reports: &[&Report]| Report::merge(reports.iter().copied().cloned()).unwrap_err();
    assert_eq!(refusal(&[]), MergeError::Empty);
    assert_says(refusal(&[&all[0], &all[2]]), &["shard 2 of 3 is missing"]);
    assert_says(refusal(&[&all[0], &all[1], &all[1], &all[2]]), &["shard 2 of 3 is repeated"]);
    for foreign in [numbers(9).shard(3, 4), numbers(10).shard(3, 3), Run::new("other").shard(3, 3)]
    {
        assert_says(refusal(&[&all[0], &all[1], &foreign.go()]), &["not shards of one run"]);
    }
}

#[test]
fn a_lane_must_pass_every_filter() {
    let ran = numbers(9).filter(|lane| number(lane) > 2).filter(|lane| number(lane) < 5).go();
    assert_eq!((picked(&ran), ran.passed(), ran.is_filtered()), (vec![3, 4], true, true));
}

#[test]
fn a_filter_fails_the_run_only_if_it_matches_nothing_in_any_shard() {
    assert_says(numbers(9).filter(|_| false).go().message(), &["filter"]);
    numbers(9).filter(|_| false).allow_empty().go().assert_passed();
    for index in 1..=3 {
        numbers(9).filter(|lane| number(lane) == 1).shard(index, 3).go().assert_passed();
        assert!(!numbers(9).filter(|_| false).shard(index, 3).go().passed());
    }
}

#[test]
fn a_rerun_picks_every_lane_not_known_to_have_passed() {
    let mut plan = plan();
    plan.step("a", async |cx| match cx.target() {
        1 => pass(0).await,
        2 => flake(cx, 0).await,
        3 => Err(StepError::skip_lane("no")),
        4 => fail(0).await,
        _ => pass(99).await,
    })
    .retry(retry(2, 1));
    let earlier = plan.lanes(6).concurrency(1).cancel_on(after(9)).go();
    assert_eq!(earlier.statuses(), "passed, flaky, skipped, failed, cancelled, not run");
    let ran = numbers(7).rerun(&earlier).go();
    assert_eq!((picked(&ran), ran.is_rerun()), (vec![3, 4, 5, 6, 7], true));
}

#[test]
fn a_rerun_tells_lanes_of_different_plans_apart() {
    let mut other = Plan::builder("other");
    other.step("a", |_| pass(0));
    assert_eq!(picked(&other.lanes(2).rerun(&numbers(2).go()).go()), [1, 2]);
}

#[test]
fn a_rerun_with_nothing_left_passes() {
    let ran = numbers(4).rerun(&numbers(4).go()).go();
    assert_eq!((ran.passed(), ran.lanes().len()), (true, 0));
}

#[test]
fn a_filter_and_a_rerun_narrow_a_shard_without_moving_lanes() {
    let mut expected = picked(&numbers(200).shard(2, 3).go());
    expected.retain(|lane| lane % 10 == 0);
    let run = numbers(200).rerun(&numbers(200).go()).filter(|lane| number(lane).is_multiple_of(2));
    assert_eq!(picked(&run.shard(2, 3).go()), expected);
}

#[test]
fn a_repeated_lane_is_refused_in_every_shard() {
    let mut plan = plan();
    plan.step("a", |_| pass(0));
    let plan = plan.build().unwrap();
    assert!((1..=3).all(|index| !plan.run([1, 1]).shard(index, 3).go().passed()));
}

#[test]
fn a_filtered_shard_does_not_merge_with_whole_ones() {
    let shard = |index| numbers(9).shard(index, 2);
    let shards = [shard(1).go(), shard(2).filter(|lane| number(lane) > 2).go()];
    let error = Report::merge(shards.iter().map(|ran| Report::clone(ran))).unwrap_err();
    assert_says(error.to_string(), &["filtered"]);
}

/// A passing run of those lanes, with steps of those names.
fn shaped(steps: &[&str], lanes: impl IntoIterator<Item = u64>) -> Run {
    let mut plan = plan();
    for step in steps {
        plan.step(*step, async |cx| pass(*cx.target()).await);
    }
    plan.build().unwrap().run(lanes)
}

fn watched(run: Run, name: &str) -> Run {
    run.monitor(Monitor::new(name), |_| pass(0))
}

fn merged([one, other]: [Run; 2]) -> Result<Report, MergeError> {
    Report::merge([one.shard(1, 2).go().report, other.shard(2, 2).go().report])
}

#[test]
fn shards_that_were_given_different_work_do_not_merge() {
    let usual = || shaped(&["a", "b"], 1..=12);
    let above = |least| usual().filter(move |lane| number(lane) > least);
    for (shards, why) in [
        ([usual(), shaped(&["a", "b"], 2..=13)], "different lanes of plan \"plan\""),
        ([usual(), shaped(&["a"], 1..=12)], "different steps in plan \"plan\""),
        ([usual(), shaped(&["a", "c"], 1..=12)], "different steps in plan \"plan\""),
        ([above(2), above(3)], "filters that accept different lanes"),
        ([usual(), watched(usual(), "api")], "only one of them has \"api\""),
        ([usual(), usual().split_by_count()], "split the lanes differently"),
    ] {
        assert_says(merged(shards).unwrap_err(), &["shards 1 and 2", why]);
    }
    merged([above(2), above(2)]).unwrap().assert_passed();
}

#[test]
fn the_order_of_lanes_and_steps_does_not_keep_shards_apart() {
    for split in [Run::split_by_hash, Run::split_by_count] {
        let shards = [shaped(&["a", "b"], 1..=12), shaped(&["b", "a"], (1..=12).rev())];
        assert_eq!(merged(shards.map(split)).unwrap().count(Status::Passed), 12);
    }
}

#[test]
fn a_split_by_count_is_even_and_no_filter_or_rerun_moves_a_lane() {
    let shard = |index| numbers(14).shard(index, 5).split_by_count();
    let sizes = Vec::from_iter((1..=5).map(|index| shard(index).go().lanes().len()));
    assert_eq!(sizes, [3, 3, 3, 3, 2]);
    assert_eq!(picked(&shard(2).go()), [2, 7, 10]);
    assert_eq!(picked(&shard(2).filter(|lane| number(lane) > 5).go()), [7, 10]);
    assert_eq!(picked(&shard(2).rerun(&numbers(14).go()).go()), [10]);
    numbers(2).shard(usize::MAX, usize::MAX).split_by_count().go().assert_passed();
}

#[test]
fn a_split_by_duration_evens_out_the_time() {
    let earlier = shaped(&["a"], [1, 2, 3, 4, 10]).go();
    let split = |lanes: &[u64], earlier: &Report| {
        let run = || shaped(&["a"], lanes.to_vec()).split_by_duration(earlier);
        [1, 2].map(|index| picked(&run().shard(index, 2).go()))
    };
    assert_eq!(split(&[1, 2, 3, 4, 10], &earlier), [vec![10], vec![1, 2, 3, 4]]);
    // Each new lane counts as the mean, which is 6 s.
    assert_eq!(split(&[2, 10, 50, 60], &earlier), [vec![2, 10], vec![50, 60]]);
    assert_eq!(split(&[1, 2, 3, 4], &Run::new("none").go()), [vec![1, 3], vec![2, 4]]);

    // So does one that was skipped, which would otherwise weigh nothing.
    let mut skipping = plan();
    skipping.step("a", async |cx| match *cx.target() {
        1 => pass(5).await,
        _ => Err(StepError::skip_lane("not tonight")),
    });
    assert_eq!(split(&[1, 2, 3, 4], &skipping.lanes(4).go()), [vec![1, 3], vec![2, 4]]);
}

#[test]
fn a_rerun_takes_every_lane_when_the_earlier_passes_prove_too_little() {
    let usual = || shaped(&["a", "b"], 1..=3);
    let down = usual().monitor(Monitor::new("api").keep_going(), async |_| bail!("down"));
    let mut other = plan();
    other.step("a", |_| pass(0));
    other.step("b", |_| pass(0));
    let other = Run::new("weekly").lanes(&other.build().unwrap(), 1..=3);
    for (earlier, now, why) in [
        (down, watched(usual(), "api"), "monitor 'api'"),
        (usual(), watched(usual(), "api"), "no monitor 'api'"),
        (shaped(&["a"], 1..=3), usual(), "steps of plan 'plan'"),
        (shaped(&["a", "c"], 1..=3), usual(), "steps of plan 'plan'"),
        (shaped(&["b", "a"], 1..=3), usual(), "steps of plan 'plan'"),
        (other, usual(), "another run, 'weekly'"),
        (usual().concurrency(0), usual(), "outside its lanes"),
        (
            usual().report_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml/x")),
            usual(),
            "outside its lanes",
        ),
    ] {
        let ran = now.rerun(&earlier.go()).go();
        assert_eq!((picked(&ran), ran.warnings().len()), (vec![1, 2, 3], 0), "{why}");
        assert_says(ran.rerun_reason().unwrap(), &[why]);
        assert_says(&ran.report, &[why]);
    }
}

#[test]
fn a_rerun_under_fail_on_flaky_repeats_what_was_flaky() {
    let run = || {
        let mut plan = plan();
        plan.step("a", async |cx| Ok(ensure!(*cx.target() != 2 || cx.attempt() > 1)))
            .retry(retry(2, 1));
        plan.lanes(3)
    };
    for (earlier, lanes) in [(run().fail_on_flaky(), vec![1, 2, 3]), (run(), vec![2])] {
        let ran = run().fail_on_flaky().rerun(&earlier.go()).go();
        assert_eq!((picked(&ran), ran.passed()), (lanes, false));
    }
}

#[test]
fn a_rerun_goes_on_from_where_the_runs_timeout_stopped() {
    let run = || shaped(&["a"], [1, 5, 2]).concurrency(1);
    let earlier = run().timeout(secs(3)).go().report;
    let ran = run().rerun(&earlier).go().report;
    assert_eq!((picked(&ran), ran.rerun_reason()), (vec![5, 2], None));
    let both = earlier.with_rerun(ran).unwrap();
    assert_eq!(
        (both.passed(), both.stop_cause(), both.superseded_failures().len()),
        (true, None, 1)
    );
}
