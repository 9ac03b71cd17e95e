//! Which policy holds among child lanes, and what their failures mean for the outer run.

use crate::support::*;

fn parent_of(children: impl Fn(&Cx) -> Run + Clone + Send + Sync + 'static) -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.step("kids", move |cx| cx.run(children(&cx)));
    plan
}

#[test]
fn their_own_policy_holds_among_them_and_takes_none_of_the_outer_concurrency() {
    let plan =
        parent_of(|_| child(|_| fail(1)).lanes(4).concurrency(2).max_failures(1, Stop::Drain));
    let ran = plan.lanes(1).concurrency(1).go();
    assert_eq!(ran.statuses(), "failed, failed, failed, not run, not run");
    assert_eq!((ran.secs(), ran.stop_cause()), (2.0, None));

    let waves = parent_of(|_| child(|cx| fail_first(cx, 0)).lanes(2).waves([Wave::Lanes(1)]));
    assert_eq!(waves.go().statuses(), "failed, failed, not run");
}

#[test]
fn their_timeout_counts_from_their_start() {
    let mut plan = plan();
    plan.step("wait", |_| pass(5));
    plan.step("kids", |cx| cx.run(child(|_| hang("c")).lanes(2).concurrency(1).timeout(secs(2))));
    let ran = plan.go();
    assert_eq!(failures(&ran.lanes()[1]), "7 step 'work' timeout");
    assert_says(
        ran.first().failure().unwrap().message(),
        &["1 of 2 child lanes failed: 1; the run's timeout"],
    );
}

#[test]
fn they_can_have_a_setup_listed_lanes_and_monitors() {
    let plan = parent_of(|_| {
        let mut setup = Plan::builder("hub");
        setup.step("start", async |cx| Ok(defer_logged(&cx)));
        let probe = async |_| Ok(ensure!(now() < 2.0, "down"));
        (Run::new("inner").setup(&setup.build().unwrap()))
            .lanes_from(&child(|_| hang("c")).build().unwrap(), async |_| Ok([1]))
            .monitor(Monitor::new("up").every(secs(1)), probe)
    });
    let ran = plan.go();
    assert_eq!(ran.trace, "2 c dropped, 3 1/kids/1 cleaned, 4 1/kids/setup cleaned");
    assert_eq!(ran.named(), "1 failed, 1/kids/up failed, 1/kids/setup passed, 1/kids/1 cancelled");
    assert_eq!(
        (ran.failure().unwrap().lane().unwrap().name(), ran.setups().len()),
        ("1/kids/up", 0)
    );
}

#[test]
fn an_option_that_cannot_take_effect_is_named() {
    type Set = fn(Run) -> Run;
    let options: [(Set, &str); 13] = [
        (|run| run.report_dir("unused"), "report_dir"),
        (|run| run.keep_earlier(1), "keep_earlier"),
        (Run::split_by_count, "a split"),
        (|run| run.max_snapshots(1), "max_snapshots"),
        (Run::without_panic_hook, "without_panic_hook"),
        (Run::fail_on_warnings, "fail_on_warnings"),
        (|run| run.observe(|_| {}), "observe"),
        (|run| run.shard(1, 2), "shard"),
        (|run| run.filter(|_| true), "filter"),
        (Run::keep_on_failure, "keep_on_failure"),
        (Run::freeze_on_failure, "freeze_on_failure"),
        (|run| run.abort_on(after(9)), "abort_on"),
        (|run| run.limits(Limits::new().entries(1)), "limits"),
    ];
    for (set, option) in options {
        let ran = parent_of(move |_| set(child(|_| say("child")).lanes(1))).go();
        assert_says(ran.message(), &[&format!("{option} cannot take effect among child lanes")]);
        assert_eq!((&*ran.named(), &*ran.trace), ("1 failed", ""));
    }
}

#[test]
fn an_empty_list_needs_allow_empty() {
    assert_says(
        parent_of(|_| child(|_| pass(0)).lanes(0)).go().message(),
        &["the run has no lanes"],
    );
    parent_of(|_| child(|_| pass(0)).lanes(0).allow_empty()).go().assert_passed();
}

#[test]
fn the_top_level_lane_counts_once_and_from_its_childs_failure() {
    let plan = || {
        parent_of(|cx| {
            let is_broken = *cx.target() == 1;
            child(
                async move |cx| {
                    if is_broken && *cx.target() < 3 { fail(1).await } else { pass(9).await }
                },
            )
            .lanes(3)
        })
    };
    let ran = plan().lanes(2).max_failures(1, Stop::Cancel).go();
    assert_eq!((ran.secs(), ran.stop_cause()), (2.0, Some(StopCause::MaxFailures)));
    assert_says(ran.statuses(), &["failed, failed, failed, cancelled, cancelled"]);
    assert_eq!(ran.steps(), "failed");
    assert_eq!(plan().lanes(2).max_failures(2, Stop::Cancel).go().secs(), 10.0);
}

#[test]
fn a_childs_failure_freezes_the_children_of_other_lanes() {
    let plan = || {
        parent_of(|cx| {
            let (mut child, is_broken) = (plan(), *cx.target() == 1);
            add_hook(&mut child, 5);
            child.step("a", async move |_| if is_broken { fail(1).await } else { pass(2).await });
            child.step("b", |_| say("b"));
            child.lanes(1)
        })
    };
    assert_eq!(plan().lanes(2).freeze_on_failure().go().times("b"), [6.0]);
    let mut retried = plan();
    retried.retry_lane(retry(2, 1));
    assert_eq!(retried.lanes(2).freeze_on_failure().go().times("b"), [2.0]);
}

#[test]
fn the_setups_hooks_run_at_a_childs_failure_only_once_no_ancestor_can_retry() {
    let mut setup = Plan::builder("hub");
    setup.step("start", |_| pass(0));
    add_hook(&mut setup, 0);
    let mut plan = parent_of(|_| child(|_| fail(1)).lanes(1));
    plan.retry_lane(retry(2, 1));
    add_hook(&mut plan, 0);
    let ran = plan.lanes(1).setup(&setup.build().unwrap()).go();
    assert_eq!((ran.times("1 hook"), ran.times("setup hook")), (vec![1.0, 4.0], vec![4.0]));
    assert_eq!(evidence(ran.failure().unwrap(), "hub"), "setup");
}

#[test]
fn a_kept_child_keeps_its_ancestors() {
    let mut plan = with_cleanup(plan());
    plan.step("kids", |cx| cx.run(child(|cx| fail_first(cx, 0)).lanes(2)));
    let ran = plan.lanes(1).keep_on_failure().go();
    assert_eq!((&*ran.trace, &*ran.cleanups()), ("1 1/kids/2 cleaned", "cleanup withheld"));
}

#[test]
fn the_failure_of_the_runs_monitor_has_children_take_a_snapshot() {
    let plan = parent_of(|_| {
        let mut child = child(|_| hang("c"));
        add_hook(&mut child, 2);
        child.lanes(1)
    });
    let probe = async |_| Ok(ensure!(now() < 1.0, "down"));
    let ran =
        plan.lanes(1).freeze_on_failure().monitor(Monitor::new("up").every(secs(1)), probe).go();
    assert_eq!(ran.trace, "1 1/kids/1 hook, 3 c dropped, 4 1/kids/1 cleaned");
}

#[test]
fn barriers_and_a_steps_concurrency_hold_among_the_children_of_one_call() {
    let mut child = plan();
    child.step("a", |_| pass(1)).concurrency(1);
    child.barrier("meet");
    child.step("b", |_| say("b"));
    let child = child.build().unwrap();
    let ran = parent_of(move |cx| child.run(1..=*cx.target())).lanes(2).go();
    assert_eq!(ran.times("b"), [1.0, 2.0, 2.0]);
}

#[test]
fn frozen_time_counts_toward_neither_a_parents_timeout_nor_its_childrens() {
    let mut plan = plan();
    add_hook(&mut plan, 30);
    plan.step_timeout(secs(5)).step("kids", async |cx| match cx.target() {
        1 => fail(1).await,
        _ => cx.run(child(|_| pass(2)).lanes(1).timeout(secs(4))).await,
    });
    assert_eq!(plan.lanes(2).freeze_on_failure().go().statuses(), "failed, passed, passed");
}

#[test]
fn a_timeout_counts_the_children_that_could_not_start_whatever_their_names() {
    let mut plan = plan();
    plan.step("kids", async |cx| {
        let kids = child(async |cx| Ok(cx.defer("slow", |_| pass(10)))).build()?;
        let run = Run::new("kids").named_lanes(&kids, [("node #1", 1), ("node #2", 2)]);
        cx.run(run.concurrency(1).timeout(secs(5))).await
    });
    assert_says(plan.go().message(), &["passed before 1 lane could start"]);
}
