//! A skip judges nothing, and hides nothing.

use crate::support::*;

async fn skip_lane(seconds: u64) -> StepResult {
    end_with(seconds, StepError::skip_lane("no")).await
}

/// Two copies of a plan, each with a sibling that ends the lane after a second: one by a skip, and
/// one by its known failure. Then comes a step that logs `late`.
fn ended_early(declare: fn(&mut PlanBuilder<u64>)) -> [Ran; 2] {
    let [mut skips, mut known] = [plan(), plan()];
    declare(&mut skips);
    declare(&mut known);
    skips.step("end", |_| skip_lane(1)).needs_nothing();
    known.step("end", |_| fail(1)).needs_nothing().known_failure("known", |_| true);
    [skips, known].map(|mut plan| {
        plan.step("late", |_| say("late"));
        plan.lanes(1).allow_empty().go()
    })
}

fn status_of(ran: &Ran, step: &str) -> Status {
    ran.first().step(step).unwrap().status()
}

#[test]
fn a_step_under_way_finishes_and_no_other_starts() {
    for ran in ended_early(|plan| {
        plan.step("a", |_| work("a", 5));
        plan.step("b", |_| say("b"));
    }) {
        assert_eq!((&*ran.trace, status_of(&ran, "a")), ("0 a, 5 a done", Status::Passed));
        assert_eq!((&*ran.statuses(), ran.passed()), ("skipped", true));
    }
}

#[test]
fn a_step_under_way_can_still_fail_the_lane() {
    for ran in ended_early(|plan| _ = plan.step("a", |_| fail(5))) {
        assert_eq!((&*ran.statuses(), ran.passed()), ("failed", false));
    }
}

#[test]
fn a_step_under_way_gets_its_retries() {
    for ran in ended_early(|plan| _ = plan.step("a", |cx| flake(cx, 0)).retry(retry(2, 5))) {
        assert_eq!((status_of(&ran, "a"), ran.passed()), (Status::Flaky, true));
    }
}

#[test]
fn the_children_of_a_step_under_way_finish() {
    for ran in ended_early(|plan| {
        plan.step("kids", |cx| cx.run(child(|cx| fail_first(cx, 5)).lanes(2)));
    }) {
        assert_eq!((&*ran.statuses(), ran.passed()), ("failed, failed, passed", false));
    }
}

#[test]
fn a_monitor_gets_its_last_look() {
    for ran in ended_early(|plan| {
        plan.step("watch", async |cx| {
            cx.monitor(Monitor::new("m").every(secs(99)), async |_| Ok(ensure!(now() < 0.5)));
            Ok(())
        });
    }) {
        assert_eq!((&*ran.statuses(), ran.passed()), ("failed", false));
    }
}

#[test]
fn a_task_gets_its_last_look() {
    for is_known in [false, true] {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let (send, sent) = tokio::sync::oneshot::channel();
            cx.spawn("reader", async { sent.await? });
            after(1).await;
            send.send(fail(0).await).unwrap();
            if is_known { fail(0).await } else { skip_lane(0).await }
        })
        .known_failure("known", |_| true);
        let ran = plan.lanes(1).allow_empty().go();
        assert_eq!((&*ran.statuses(), ran.passed()), ("failed", false));
    }
}

#[test]
fn a_step_is_skipped_if_all_of_its_children_were() {
    let parent = |lanes| {
        let mut plan = plan();
        let first_skips =
            async |cx: Cx| if *cx.target() == 1 { skip_lane(0).await } else { Ok(()) };
        plan.step("kids", move |cx| cx.run(child(first_skips).lanes(lanes)));
        plan.step("b", |_| pass(0));
        let ran = plan.go();
        (ran.steps(), ran.passed())
    };
    assert_eq!(parent(1), ("skipped, passed".into(), true));
    assert_eq!(parent(2), ("passed, passed".into(), true));
}

/// A plan whose one step skips the lanes in `skipped`, fails those in `broken`, and logs its lane.
fn pools(skipped: &'static [u64], broken: &'static [u64]) -> Plan<u64> {
    let mut plan = plan();
    plan.step("a", async move |cx| {
        log(cx.target());
        ensure!(!broken.contains(cx.target()));
        if skipped.contains(cx.target()) { skip_lane(0).await } else { Ok(()) }
    });
    plan.build().unwrap()
}

#[track_caller]
fn assert_needs_allow_empty(run: impl Fn() -> Run) {
    assert!(!run().go().passed());
    run().allow_empty().go().assert_passed();
}

#[test]
fn a_run_in_which_nothing_passed_has_not_passed() {
    assert_needs_allow_empty(|| pools(&[1, 2], &[]).run([1, 2]));
    assert_needs_allow_empty(|| {
        let mut plan = plan();
        plan.step("a", |_| pass(0)).when(|_| Ok(false));
        plan.step("b", |_| end_with(0, StepError::skip_step("no")));
        plan.lanes(2)
    });
    pools(&[1], &[]).run([1, 2]).go().assert_passed();
}

#[test]
fn a_barrier_has_tested_nothing() {
    assert_needs_allow_empty(|| {
        let mut plan = plan();
        plan.step("a", |_| pass(0)).when(|_| Ok(false));
        plan.barrier("met");
        plan.lanes(2)
    });
}

#[test]
fn a_setup_that_passed_has_tested_nothing() {
    let mut setup = Plan::builder("setup");
    setup.step("a", |_| pass(0));
    let setup = setup.build().unwrap();
    assert_needs_allow_empty(|| pools(&[1], &[]).run([1]).setup(&setup));
}

#[test]
fn a_run_with_an_empty_list_of_lanes_has_not_passed() {
    let (sound, other) = (pools(&[], &[]), child(|_| pass(0)).build().unwrap());
    assert_needs_allow_empty(|| sound.run([1]).lanes(&other, []));
    assert_needs_allow_empty(|| sound.run([1]).lanes_from(&other, async |_| Ok([])));
}

#[test]
fn a_shard_that_tested_nothing_is_judged_when_it_is_merged() {
    for (skipped, passes) in [(&[1][..], true), (&[1, 2], false)] {
        let shard = |index| pools(skipped, &[]).run([1, 2]).shard(index, 2).split_by_count();
        let shards = [1, 2].map(|index| shard(index).go().report);
        assert!(shards.iter().all(Report::passed));
        assert_eq!(Report::merge(shards).unwrap().passed(), passes);
    }
}

#[test]
fn a_known_failure_counts_as_tested() {
    let mut plan = plan();
    plan.step("a", |_| fail(0)).known_failure("known", |_| true);
    plan.go().assert_passed();
}

#[test]
fn a_childs_known_failure_counts_as_tested() {
    let mut plan = plan();
    plan.step("kids", |cx| {
        let mut kids = Plan::builder("child");
        kids.step("a", |_| fail(0)).known_failure("known", |_| true);
        cx.run(kids.lanes(1))
    });
    let ran = plan.go();
    assert_eq!((&*ran.steps(), ran.passed()), ("passed", true));
}

#[test]
fn a_rerun_runs_skipped_lanes_again_and_an_earlier_pass_counts_as_tested() {
    let first = pools(&[2], &[]).run([1, 2]).go();
    let rerun = |skipped, broken| pools(skipped, broken).run([1, 2]).rerun(&first).go();
    let (skips, fails) = (rerun(&[2], &[]), rerun(&[], &[2]));
    assert_eq!((&*skips.named(), skips.passed()), ("2 skipped", true));
    assert_eq!((&*fails.named(), fails.passed()), ("2 failed", false));
}

#[test]
fn a_rerun_that_does_not_list_a_failed_lane_has_not_passed() {
    let first = pools(&[], &[2, 3]).run([1, 2, 3]).go().report;
    let rerun = |earlier: &Report| pools(&[], &[]).run([1, 3]).rerun(earlier).go().report;
    let second = rerun(&first);
    assert_eq!((second.passed(), rerun(&second).passed()), (false, false));
    assert!(!first.with_rerun(second).is_ok_and(|joined| joined.passed()));
}

#[test]
fn a_failure_outlives_a_rerun_that_never_reached_its_lanes() {
    let first = pools(&[], &[2]).run([1, 2]).go().report;
    let mut setup = Plan::builder("setup");
    setup.step("a", |_| fail(0));
    let sound = || pools(&[], &[]).run([1, 2]);
    for cut_short in [sound().concurrency(0), sound().setup(&setup.build().unwrap())] {
        let second = cut_short.rerun(&first).go().report;
        let third = pools(&[2], &[]).run([1, 2]).rerun(&second).go();
        let message = third.failure().unwrap().message();
        assert!(message.contains("of plan/2 failed in the earlier run"), "{message}");
    }
}

#[test]
fn a_skip_does_not_settle_a_failure_outside_the_lanes() {
    let watched = |skipped, is_up: bool| {
        let probe = async move |_| Ok(ensure!(is_up, "down"));
        pools(skipped, &[]).run([1, 2]).monitor(Monitor::new("api").keep_going(), probe)
    };
    let first = watched(&[], false).go().report;
    watched(&[], true).rerun(&first).go().assert_passed();
    assert!(!watched(&[2], true).rerun(&first).go().passed());
}

#[test]
fn a_setups_failure_outlives_reruns_that_skip_its_step() {
    let run = |step: fn() -> StepResult| {
        let mut setup = Plan::builder("setup");
        setup.step("a", async move |_| step());
        pools(&[], &[]).run([1]).setup(&setup.build().unwrap())
    };
    let skips = || Err(StepError::skip_step("no"));
    let first = run(|| bail!("boom")).go().report;
    let second = run(skips).rerun(&first).go().report;
    let third = |step| {
        let shards = [1, 2].map(|index| run(step).shard(index, 2).rerun(&second).go().report);
        Report::merge(shards).unwrap().passed()
    };
    assert_eq!((second.passed(), third(skips), third(|| Ok(()))), (false, false, true));
}

#[test]
fn a_failure_follows_its_lane_to_another_shard() {
    let first = pools(&[], &[2]).run([1, 2]).go().report;
    let shard = |index| pools(&[2], &[]).run([2, 1]).shard(index, 2).split_by_count();
    let passed = [1, 2].map(|index| shard(index).rerun(&first).go().passed());
    assert_eq!(passed.iter().filter(|&&it| !it).count(), 1);
}

/// Two lanes, each with a child whose step has this name. The children of `broken` fail.
fn parents(step: &'static str, broken: u64) -> Run {
    let mut plan = plan();
    plan.step("kids", move |cx| {
        let (mut kids, parent) = (Plan::builder("child"), *cx.target());
        kids.step(step, async move |_| Ok(ensure!(parent != broken)));
        cx.run(kids.lanes(1))
    });
    plan.lanes(2)
}

#[test]
fn a_rerun_has_not_passed_if_a_child_plan_changed_under_a_lane_that_it_left_out() {
    let first = parents("old", 2).go();
    parents("old", 0).rerun(&first).go().assert_passed();
    assert!(!parents("new", 0).rerun(&first).go().passed());
}

#[test]
fn shards_do_not_merge_if_their_child_plans_differ() {
    let shard = |step, index| parents(step, 0).shard(index, 2).split_by_count().go().report;
    Report::merge([shard("old", 1), shard("old", 2)]).unwrap().assert_passed();
    assert!(Report::merge([shard("old", 1), shard("new", 2)]).is_err());
}
