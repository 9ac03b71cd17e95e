//! A run's report joined with those of its reruns.

use std::fs;

use crate::files::*;
use crate::support::*;

/// Three lanes, of which `broken` fail with a snapshot that holds `state`.
fn night(broken: &'static [u64], state: &'static str) -> Run {
    let mut plan = plan();
    plan.snapshot("h", async move |cx, _| Ok(cx.attach("state", state)));
    plan.step("a", async move |cx| Ok(ensure!(!broken.contains(cx.target()), "{state}")));
    plan.lanes(3)
}

fn watched(run: Run, is_up: bool) -> Run {
    run.monitor(Monitor::new("api").keep_going(), async move |_| Ok(ensure!(is_up, "down")))
}

fn joined(first: Report, again: Run) -> Result<Report, MergeError> {
    let rerun = again.rerun(&first).go().report;
    first.with_rerun(rerun)
}

fn statuses(lanes: &[LaneReport]) -> String {
    list(lanes.iter().map(|lane| format!("{} {}", lane.id().name(), lane.status())))
}

#[test]
fn each_rerun_replaces_the_lanes_that_ran_again() {
    let second = joined(night(&[1, 2], "first").go().report, night(&[2], "second")).unwrap();
    assert_eq!(statuses(second.lanes()), "1 flaky, 2 failed, 3 passed");
    assert_eq!(evidence(second.failure().unwrap(), "state"), "second");

    let third = joined(second, night(&[], "")).unwrap();
    assert_eq!((third.passed(), third.is_rerun(), third.failure().is_none()), (true, false, true));
    assert_eq!(statuses(third.lanes()), "1 flaky, 2 flaky, 3 passed");
    assert_eq!(statuses(third.superseded()), "1 failed, 2 failed, 2 failed");
    let lane = &third.lanes()[1];
    let tries = lane
        .failures()
        .map(|one| format!("{} {}", one.by().lane_attempt(), evidence(one, "state")));
    assert_eq!(
        (list(tries), lane.attempts(), steps(lane)),
        ("1 first, 2 second".into(), 3, "flaky".into())
    );
    assert_says(&third, &["Superseded by a rerun", "3 tries of 'plan', failed: 1, 2, 2"]);
}

#[test]
fn superseded_tries_and_their_artifacts_are_stored() {
    let dir = temp();
    let path = |name| dir.path().join(name);
    let first = night(&[1], "first").report_dir(path("runs/1")).go().report;
    let second = joined(first, night(&[1], "second").report_dir(path("runs/2"))).unwrap();
    joined(second, night(&[], "")).unwrap().save(path("all")).unwrap();
    fs::remove_dir_all(path("runs")).unwrap();

    let loaded = Report::load(path("all")).unwrap();
    let states = loaded.superseded().iter().map(|lane| evidence(lane.failure().unwrap(), "state"));
    assert_eq!((list(states), loaded.warnings().len()), ("first, second".into(), 0));
    assert_eq!(tree(&path("all/artifacts")).len(), 2);

    // As version 0.1 reads it.
    let mut stored = json(&loaded);
    stored
        .as_object_mut()
        .unwrap()
        .retain(|field, _| !["superseded", "reruns"].contains(&&**field));
    let released: Report = serde_json::from_value(stored).unwrap();
    assert_eq!(
        (released.passed(), statuses(released.lanes())),
        (true, "1 flaky, 2 passed, 3 passed".into())
    );
    assert_eq!(released.lanes()[0].failures().len(), 2);
}

#[test]
fn a_failure_outside_the_lanes_stands_unless_every_lane_ran_again() {
    let unwritable = || night(&[], "").report_dir(committed().join("report.json/below"));
    for first in [watched(night(&[], ""), false), watched(unwritable(), true)] {
        let again = || watched(night(&[], ""), true);
        let some = joined(first.go().report, again().filter(|lane| lane.name() != "3")).unwrap();
        assert_eq!((some.verdict(), some.failure().unwrap().lane()), (Verdict::Failed, None));
        let message = some.failure().unwrap().message().to_owned();
        let all = joined(some, again()).unwrap();
        assert_eq!((all.passed(), statuses(all.monitors())), (true, "api passed".into()));
        assert_eq!(all.count(Status::Passed), 3);
        assert_says(&all, &["Superseded by a rerun", &message[..4]]);
    }
}

#[test]
fn a_rerun_that_did_not_pass_never_gives_a_pass() {
    let first = || watched(night(&[1], "first"), true).go().report;
    let again = || night(&[], "");
    for again in [watched(again(), false), again().cancel_on(async {}), again().concurrency(0)] {
        assert!(!joined(first(), again).unwrap().passed());
    }
    let never_started = joined(first(), again().cancel_on(async {})).unwrap();
    assert_eq!(statuses(never_started.lanes()), "1 failed, 2 passed, 3 passed");
}

#[test]
fn a_lane_that_failed_and_then_skipped_has_still_failed() {
    let mut skips = plan();
    skips.step("a", |_| end_with(0, StepError::skip_lane("no quota")));
    let both = joined(night(&[1], "broken").go().report, skips.lanes(3)).unwrap();
    assert_eq!(statuses(both.lanes()), "1 failed, 2 passed, 3 passed");
    assert_eq!(both.failure().unwrap().message(), "broken");
}

#[test]
fn a_cleanup_that_failed_in_a_superseded_try_is_still_told_of() {
    let run = |leaks: bool| {
        let mut plan = plan();
        plan.step("a", async move |cx| Ok(cx.defer("delete", async move |_| Ok(ensure!(!leaks)))));
        plan.lanes(1)
    };
    let both = joined(run(true).go().report, run(false)).unwrap();
    assert_says(&both, &["PASSED", "cleanup 'delete' failed in 1, so something may be left"]);
}

#[test]
fn what_is_no_rerun_of_the_report_is_refused() {
    let older = night(&[], "").go().report;
    let first = night(&[1], "").go().report;
    let only_one = |run: Run| run.filter(|lane| lane.name() == "1").rerun(&first).go().report;
    let with_step = |name, lanes| {
        let mut plan = plan();
        plan.step(name, |_| pass(0));
        plan.lanes(lanes)
    };
    for (rerun, why) in [
        (Run::new("weekly").go().report, "\"weekly\""),
        (night(&[], "").shard(1, 2).go().report, "the whole run, the other of shard 1 of 2"),
        (older, "not after"),
        (first.clone(), "not after"),
        (only_one(with_step("b", 3)), "lane plan/2 did not run again"),
        (only_one(with_step("a", 4)), "other lanes"),
        (only_one(watched(night(&[], ""), true)), "monitor \"api\" is new"),
        (
            with_step("a", 4).rerun(&with_step("a", 4).go()).filter(|_| true).go().report,
            "other lanes",
        ),
    ] {
        assert_says(
            first.clone().with_rerun(rerun).unwrap_err(),
            &["not a run and its rerun", why],
        );
    }
    let [second, third] = [&[][..], &[1]].map(|broken| night(broken, "").rerun(&first).go().report);
    assert_says(first.with_rerun(third).unwrap().with_rerun(second).unwrap_err(), &["not after"]);
}

#[test]
fn reruns_may_be_split_differently_from_their_run() {
    let shards = |of, run: &dyn Fn() -> Run| -> Vec<_> {
        (1..=of).map(|index| run().shard(index, of).go().report).collect()
    };
    let mut all = shards(2, &|| night(&[1, 2, 3], ""));
    for (of, broken) in [(2, &[2, 3][..]), (3, &[3]), (1, &[])] {
        let so_far = Report::merge_with_reruns(all.clone()).unwrap();
        assert!(!so_far.passed());
        all.extend(shards(of, &|| night(broken, "").rerun(&so_far)));
    }
    let merged = Report::merge_with_reruns(all.into_iter().rev()).unwrap();
    assert_eq!(
        (merged.passed(), merged.count(Status::Flaky), merged.superseded().len()),
        (true, 3, 6)
    );
}

#[test]
fn a_lane_that_its_rerun_cancels_is_cancelled() {
    let mut plan = plan();
    plan.step("a", |_| pass(60));
    let again = plan.lanes(3).cancel_on(async { after(1).await });
    let both = joined(night(&[1], "first").go().report, again).unwrap();
    assert_eq!((both.passed(), &*statuses(&both.lanes()[..1])), (false, "1 cancelled"));
}

#[test]
fn what_one_rerun_left_unanswered_is_forgotten_once_the_next_answers_it() {
    let only_one = night(&[], "").filter(|lane| lane.name() == "1");
    let second = joined(night(&[1, 2], "first").go().report, only_one).unwrap();
    assert!(!second.passed());
    joined(second, night(&[], "")).unwrap().assert_passed();
}

#[test]
fn a_rerun_that_was_killed_after_its_last_lane_gives_no_pass() {
    let (dir, first) = (temp(), night(&[1], "first").go().report);
    night(&[], "").rerun(&first).report_dir(dir.path()).go().assert_passed();
    let journal = fs::read_to_string(dir.path().join("events.jsonl")).unwrap();
    let (all_but_the_end, _) = journal.trim_end().rsplit_once('\n').unwrap();
    let both = first.with_rerun(load_as("events.jsonl", all_but_the_end).unwrap()).unwrap();
    assert_eq!(statuses(both.lanes()), "1 flaky, 2 passed, 3 passed");
    assert_eq!(both.verdict(), Verdict::Incomplete);
}

#[test]
fn a_later_run_that_tested_nothing_takes_no_pass_away() {
    let night = || {
        let mut plan = plan();
        plan.step("a", async |cx| {
            if *cx.target() == 2 { Err(StepError::skip_lane("no GPU")) } else { Ok(()) }
        });
        plan.lanes(2)
    };
    let (first, later) = (night().go().report, night().filter(|it| it.name() == "2").go().report);
    assert_says(&later, &["FAILED", "tested nothing"]);
    first.with_rerun(later).unwrap().assert_passed();
}

#[test]
fn an_earlier_pass_does_not_speak_for_a_rerun_whose_setup_skips() {
    let night = |skips: bool| {
        let (mut setup, mut plan) = (Plan::<()>::builder("hub"), plan());
        setup.step(
            "start",
            async move |_| if skips { Err(StepError::skip_lane("away")) } else { Ok(()) },
        );
        plan.step("a", async |cx| {
            if *cx.target() == 2 { Err(StepError::skip_lane("no GPU")) } else { Ok(()) }
        });
        plan.lanes(2).setup(&setup.build().unwrap())
    };
    let first = night(false).go();
    night(false).rerun(&first).go().assert_passed();
    assert_says(night(true).rerun(&first).go().message(), &["tested nothing"]);
}

/// One lane within a setup, whose step gives that result.
fn with_setup(result: fn() -> StepResult) -> Run {
    let mut setup = Plan::<()>::builder("hub");
    setup.step("start", async |_| Ok(()));
    setup.step("seed", async move |_| result());
    night(&[], "").setup(&setup.build().unwrap())
}

#[test]
fn a_setups_failure_is_not_answered_by_skipping_its_step_or_by_leaving_it_out() {
    let first = || with_setup(|| bail!("no licence")).go().report;
    let alone = night(&[], "").rerun(&first()).go();
    assert_says(&*alone, &["FAILED", "step 'seed'", "has not passed since: no licence"]);

    // This run knows nothing of the first, so only the join can tell.
    let (first_try, skipping) = (first(), with_setup(|| Err(StepError::skip_step("offline"))).go());
    skipping.assert_passed();
    assert!(!first_try.with_rerun(skipping.report).unwrap().passed());
    first().with_rerun(with_setup(|| Ok(())).go().report).unwrap().assert_passed();
}

/// A step whose child fails if `is_broken`, and whose retry then meets a known failure.
fn add_parent(plan: &mut PlanBuilder<u64>, is_broken: fn(&Cx) -> bool) {
    plan.step("parent", async move |cx| match cx.attempt() {
        1 if is_broken(&cx) => cx.run(child(|_| fail(2)).lanes(1)).await,
        attempt => Ok(ensure!(attempt == 1, "a known fault")),
    })
    .retry(retry(2, 1))
    .known_failure("a bug", |failure| failure.message().contains("known"));
}

#[test]
fn a_childs_failure_stands_though_its_parents_step_passed_in_an_earlier_attempt() {
    let mut plan = plan();
    plan.retry_lane(retry(2, 1));
    add_parent(&mut plan, |cx| cx.lane_attempt() == 2);
    plan.step("other", async |cx| if cx.lane_attempt() == 1 { fail(1).await } else { Ok(()) })
        .needs_nothing();
    assert_says(plan.go().to_string(), &["FAILED", "a child lane of step 'parent'"]);
}

#[test]
fn a_childs_failure_in_a_later_run_stands_in_the_joined_report() {
    let run = |is_broken| {
        let mut plan = plan();
        add_parent(&mut plan, is_broken);
        plan.lanes(2).go().report
    };
    let (first, second, third) = (run(|_| false), run(|_| false), run(|cx| *cx.target() == 1));
    let all = first.with_rerun(second.with_rerun(third).unwrap()).unwrap();
    assert_says(&all, &["FAILED", "a child lane of step 'parent'"]);
}

#[test]
fn a_child_of_a_shards_setup_cannot_skip_what_failed_there() {
    let run = |result: fn() -> StepResult| {
        let (mut setup, mut node) = (Plan::<()>::builder("hub"), Plan::<u64>::builder("node"));
        node.step("boot", |_| pass(0));
        node.step("join", async move |_| result());
        let node = node.build().unwrap();
        setup.step("nodes", async move |cx| cx.run(node.run([1])).await);
        let mut plan = plan();
        plan.step("a", |_| pass(0));
        plan.lanes(8).setup(&setup.build().unwrap())
    };
    for broken in [1, 2] {
        let shard = |index| match index == broken {
            true => run(|| bail!("no quota")).shard(index, 2).go().report,
            false => run(|| Ok(())).shard(index, 2).go().report,
        };
        let first = Report::merge([shard(1), shard(2)]).unwrap();
        let skipping = run(|| Err(StepError::skip_step("offline"))).rerun(&first).go();
        assert_says(skipping.message(), &["a skip does not answer that"]);
        run(|| Ok(())).rerun(&first).go().assert_passed();
    }
}

#[test]
fn a_rerun_names_three_of_the_lanes_that_it_left_unanswered() {
    let message = |count: u64| {
        let mut failing = plan();
        failing.step("a", async |cx| Ok(ensure!(*cx.target() == 1, "no quota")));
        let (first, mut passing) = (failing.lanes(count + 1).go(), plan());
        passing.step("a", |_| pass(0));
        passing.lanes(count + 1).rerun(&first).filter(|it| it.name() == "1").go().to_string()
    };
    let (three, five) = (message(3), message(5));
    assert_says(&three, &["step 'a' of plan/4", "passed since: no quota", "gone for good"]);
    assert!(!three.contains(" more"), "{three}");
    assert_says(five, &["and 2 more"]);
}

#[test]
fn a_lane_that_a_rerun_left_out_must_pass_in_the_next() {
    let run = |lanes: &'static [u64], length: u64| {
        let mut plan = plan();
        plan.step("a", move |cx| pass(if *cx.target() == 2 { length } else { 0 }));
        plan.build().unwrap().run(lanes.iter().copied()).cancel_on(after(5))
    };
    let second = || run(&[1], 0).rerun(&run(&[1, 2], 9).go()).go().report;
    assert_says(second(), &["FAILED", "plan/2 had to run again"]);
    run(&[1, 2], 0).rerun(&second()).go().assert_passed();
    second().with_rerun(run(&[1, 2], 0).go().report).unwrap().assert_passed();
    assert!(!second().with_rerun(run(&[1, 2], 9).go().report).unwrap().passed());
}

#[test]
fn a_childs_failure_outlasts_a_rerun_that_does_not_get_as_far_as_that_child() {
    let run = |is_ready: bool, result: fn() -> StepResult| {
        let (mut plan, mut node) = (plan(), Plan::<u64>::builder("node"));
        node.step("boot", |_| pass(0));
        node.step("join", async move |_| result());
        let node = node.build().unwrap();
        plan.step("prepare", async move |_| Ok(ensure!(is_ready)));
        plan.step("nodes", async move |cx| cx.run(node.run([1])).await);
        Run::new("night").lanes_from(&plan.build().unwrap(), async |_| Ok([1]))
    };
    let (first, dir) = (run(true, || bail!("no quota")).go(), temp());
    run(false, || Ok(())).rerun(&first).report_dir(dir.path()).go();
    for file in ["report.json", "events.jsonl"] {
        let second = Report::load(dir.path().join(file)).unwrap();
        let skipping = run(true, || Err(StepError::skip_step("offline"))).rerun(&second).go();
        assert_says(skipping.message(), &["a skip does not answer that"]);
        run(true, || Ok(())).rerun(&second).go().assert_passed();
    }
}

#[test]
fn nor_does_one_shard_answer_for_a_child_that_another_did_not_run_again() {
    // The step's attempts run the child with these results, and pass only if the last is a pass.
    let run = |results: &'static [&'static str]| {
        let mut setup = Plan::<()>::builder("hub");
        setup
            .step("nodes", async move |cx| {
                let result = *results.get(cx.attempt() as usize - 1).ok_or("offline")?;
                let mut node = Plan::<u64>::builder("node");
                node.step("boot", |_| pass(0));
                node.step("join", async move |_| match result {
                    "fail" => bail!("no quota"),
                    "skip" => Err(StepError::skip_step("offline")),
                    _ => Ok(()),
                });
                cx.run(node.build()?.run([1])).await?;
                Ok(ensure!(cx.attempt() as usize == results.len()))
            })
            .retry(retry(2, 1));
        let mut plan = plan();
        plan.step("a", |_| pass(0));
        plan.lanes(8).setup(&setup.build().unwrap())
    };
    let check = |shards: [Run; 2]| {
        let merged = Report::merge(shards.map(|run| run.go().report)).unwrap();
        let joined = joined(merged.clone(), run(&[])).unwrap();
        for earlier in [merged, joined] {
            let skipping = run(&["skip", "skip"]).rerun(&earlier).go();
            assert_says(skipping.to_string(), &["FAILED", "a skip does not answer that"]);
            run(&["pass"]).rerun(&earlier).go().assert_passed();
        }
    };
    let first = run(&["fail"]).go().report;
    for (broken, other) in [(1, 2), (2, 1)] {
        for results in [&["pass"][..], &["pass", "pass"]] {
            check([run(&["fail"]).shard(broken, 2), run(results).shard(other, 2)]);
        }
        check(
            [run(&[]).shard(broken, 2), run(&["pass"]).shard(other, 2)].map(|it| it.rerun(&first)),
        );
    }
}
