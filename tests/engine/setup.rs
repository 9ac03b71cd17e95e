//! A setup that the lanes of a run share.

use crate::support::*;

type SetupCx = laneway::Cx<()>;

/// Its first step takes a second, and leaves a logged cleanup and a task.
fn setup() -> PlanBuilder<()> {
    let mut setup = Plan::builder("hub");
    setup.step("start", async |cx| {
        defer_logged(&cx);
        let watcher = cx.clone();
        cx.spawn("task", async move {
            let _watched = Watched("task");
            watcher.cancelled().await;
            std::future::pending().await
        });
        pass(1).await
    });
    setup
}

fn within(setup: PlanBuilder<()>, lanes: PlanBuilder<u64>, count: u64) -> Run {
    lanes.lanes(count).setup(&setup.build().unwrap())
}

fn every_second() -> Monitor {
    Monitor::new("monitor").every(secs(1))
}

#[test]
fn it_comes_first_and_cleans_up_last_however_the_run_ends() {
    let run = |seconds| within(setup(), child(move |cx| fail_first(cx, seconds)), 1);
    let expected = "3 1 cleaned, 3 task dropped, 4 setup cleaned";
    for (run, status) in [
        (run(1), "failed"),
        (run(9).timeout(secs(2)), "failed"),
        (run(9).cancel_on(after(2)), "cancelled"),
        (run(1).max_failures(1, Stop::Cancel), "failed"),
    ] {
        let ran = run.go();
        assert_eq!((&*ran.trace, &*ran.statuses()), (expected, status));
        assert_eq!(ran.setups()[0].id().to_string(), "hub/setup");
    }
    let dropped = paused(async move || {
        tokio::time::timeout(secs(2), run(9)).await.unwrap_err();
        after(9).await;
        trace()
    });
    assert_eq!(dropped, expected);
}

#[test]
fn all_code_can_read_its_outputs_and_the_runs_monitors_end_before_its_cleanups() {
    let mut setup = setup();
    let port = setup.step("port", async |_| Ok(80)).handle();
    let mut plan = plan();
    plan.snapshot("hook", async move |cx, _| say(format!("hook {}", cx.get(port)?)).await);
    plan.step("a", async move |cx| {
        cx.defer("cleanup", async move |cx| work(format!("cleanup {}", cx.get(port)?), 1).await);
        bail!("step {}", cx.get(port)?) as StepResult
    });
    let probe = async move |cx: SetupCx| say(format!("probe {}", cx.get(port)?)).await;
    let ran = within(setup, plan, 1).monitor(Monitor::new("m").every(secs(60)), probe).go();
    assert_eq!(ran.message(), "step 80");
    assert_eq!(
        ran.trace,
        "1 probe 80, 1 hook 80, 1 cleanup 80, 2 cleanup 80 done, 2 probe 80, 2 task dropped, 3 setup cleaned"
    );
}

#[test]
fn if_its_steps_fail_nothing_else_starts_and_a_rerun_takes_every_lane() {
    let mut broken = setup();
    add_hook(&mut broken, 0);
    broken.step("check", |_| fail(0)).keep_going();
    let ran =
        within(broken, child(|_| say("lane")), 2).monitor(every_second(), |_| say("probe")).go();
    assert_eq!(ran.trace, "1 setup hook, 1 task dropped, 2 setup cleaned");
    assert_eq!((&*ran.statuses(), ran.stop_cause()), ("not run, not run", Some(StopCause::Setup)));
    assert_eq!(evidence(ran.failure().unwrap(), "hub"), "setup");
    assert_says(&ran.report, &["The setup failed.", "hub/setup: step 'check' failed"]);

    let leaky = |leaks: bool| {
        let mut setup = setup();
        setup.step("b", async move |cx| Ok(cx.defer("delete", async move |_| Ok(ensure!(!leaks)))));
        within(setup, child(|_| pass(0)), 2)
    };
    let first = leaky(true).go();
    assert_eq!((&*first.statuses(), first.passed()), ("passed, passed", false));
    let second = leaky(false).rerun(&first).go();
    assert_eq!(second.statuses(), "passed, passed");
    let both = first.report.with_rerun(second.report).unwrap();
    assert_eq!((both.passed(), &*named(both.setups())), (true, "setup passed"));
}

#[test]
fn a_later_failure_stops_the_lanes_after_its_snapshot_and_is_not_retried() {
    let mut setup = setup();
    add_hook(&mut setup, 3);
    setup.retry_lane(retry(2, 1));
    setup.step("watch", async |cx| Ok(drop(cx.spawn("server", fail(1)))));
    let mut lanes = child(|_| hang("lane"));
    add_hook(&mut lanes, 1);
    let ran = within(setup, lanes, 1).go();
    assert_eq!(
        ran.sorted(),
        "2 1 hook, 2 setup hook, 5 lane dropped, 6 1 cleaned, 6 task dropped, 7 setup cleaned"
    );
    assert_eq!((&*ran.statuses(), ran.stop_cause()), ("cancelled", Some(StopCause::Setup)));
    assert_eq!(failures(&ran.setups()[0]), "2 task 'server' error");
}

#[test]
fn it_is_retried_before_lanes_start() {
    let mut setup = setup();
    setup.retry_lane(retry(2, 1));
    setup.step("b", async |cx| Ok(ensure!(cx.lane_attempt() > 1)));
    let ran = within(setup, child(|_| say("lane")), 1).go();
    assert_eq!((ran.times("lane"), &*named(ran.setups())), (vec![4.0], "setup flaky"));
    ran.assert_passed();
}

#[test]
fn its_skip_skips_every_lane() {
    let mut setup = setup();
    setup.step("b", |_| end_with(0, StepError::skip_lane("no quota")));
    let ran =
        within(setup, child(|_| say("lane")), 2).monitor(every_second(), |_| say("probe")).go();
    assert_eq!(
        (&*ran.statuses(), ran.first().skip_reason()),
        ("skipped, skipped", Some("no quota"))
    );
    assert_eq!((ran.passed(), &*ran.trace), (false, "1 task dropped, 2 setup cleaned"));
    assert_says(ran.message(), &["every lane was skipped (no quota)"]);
}

#[test]
fn its_hooks_run_once_and_hold_up_every_lane_that_fails_meanwhile() {
    let mut setup = setup();
    add_hook(&mut setup, 3);
    setup.snapshot("locks", async |cx, failure| {
        let refusal = cx.exclusive("key").await.unwrap_err();
        Ok(cx.attach("said", format!("{}: {refusal}", failure.lane().unwrap())))
    });
    let ran = within(setup, child(|cx| fail([1, 2, 9][*cx.target() as usize - 1])), 3)
        .max_snapshots(1)
        .go();
    assert_eq!(
        ran.sorted(),
        "2 setup hook, 6 1 cleaned, 6 2 cleaned, 11 3 cleaned, 11 task dropped, 12 setup cleaned"
    );
    let first = ran.failure().unwrap();
    assert_eq!(evidence(first, "hub"), "setup");
    assert_says(evidence(first, "said"), &["child/1: cannot take lock 'key'"]);
    assert_eq!(named(ran.setups()), "setup passed");
}

#[test]
fn its_hooks_are_not_spent_on_a_retried_failure_or_past_the_limit() {
    let with_hook = || {
        let mut setup = setup();
        add_hook(&mut setup, 0);
        setup
    };
    let mut flaky = plan();
    flaky.step("a", |cx| flake(cx, 0)).retry(retry(2, 1));
    assert_eq!(within(with_hook(), flaky, 1).go().times("setup hook").len(), 0);
    assert_eq!(
        within(with_hook(), child(|_| fail(0)), 1).max_snapshots(0).go().times("setup hook").len(),
        0
    );
}

#[test]
fn its_cleanups_are_withheld_with_any_lanes() {
    let cleanup =
        |lanes| within(setup(), lanes, 2).keep_on_failure().go().setups()[0].cleanups()[0].status();
    assert_eq!(cleanup(child(|cx| fail_first(cx, 0))), CleanupStatus::Withheld);
    assert_eq!(cleanup(child(|_| pass(0))), CleanupStatus::Passed);
}

#[test]
fn it_does_not_start_for_a_run_that_is_refused_or_has_no_lane() {
    let run = || within(setup(), child(|_| pass(0)), 1).monitor(every_second(), |_| say("probe"));
    assert_eq!(run().concurrency(0).go().trace, "");
    let rerun = run().rerun(&run().go()).go();
    assert_eq!((&*rerun.trace, rerun.passed()), ("", true));
    let listed = run().lanes_from(&child(|_| pass(0)).build().unwrap(), async |_| Ok([2]));
    assert_eq!(listed.shard(3, 2).go().trace, "");
}

#[test]
fn listed_lanes_keep_their_place_and_are_picked_like_any() {
    let run = || {
        let mut setup = setup();
        let found = setup.step("find", async |_| Ok([2, 3])).handle();
        let plan = child(|_| pass(0)).build().unwrap();
        (plan.run([1]).lanes_from(&plan, async move |cx| Ok(*cx.get(found)?)).lanes(&plan, [4]))
            .named_lanes_from(&plan, async |_| Ok([("five", 5)]))
            .setup(&setup.build().unwrap())
    };
    assert_eq!(list(run().go().lanes().iter().map(|lane| lane.id().name())), "1, 2, 3, 4, five");
    assert_eq!(run().filter(|id| id.name() == "3").go().named(), "3 passed");
    let merged = Report::merge([1, 2].map(|shard| run().shard(shard, 2).go().report)).unwrap();
    assert_eq!((merged.passed(), merged.lanes().len()), (true, 5));
    assert_eq!(named(merged.setups()), "setup (shard 1) passed, setup (shard 2) passed");
}

#[test]
fn lanes_can_be_listed_with_no_setup() {
    let ran =
        Run::new("run").lanes_from(&child(|_| pass(0)).build().unwrap(), async |_| Ok([7])).go();
    assert_eq!((&*ran.named(), ran.passed()), ("7 passed", true));
}

#[test]
fn a_listing_that_fails_hangs_or_finds_nothing_is_no_pass() {
    let run = |list: fn() -> futures::future::BoxFuture<'static, StepResult>| {
        let mut setup = setup();
        setup.step_timeout(secs(5)).retry_lane(retry(2, 1));
        let lanes = child(|_| say("lane")).build().unwrap();
        let listed = async move |_| list().await.map(|()| []);
        Run::new("run").setup(&setup.build().unwrap()).lanes_from(&lanes, listed)
    };
    let failed = run(|| Box::pin(fail(0))).go();
    assert_eq!(failures(&failed.setups()[0]), "1 task 'list the lanes of child' error");
    assert_eq!(failed.trace, "1 task dropped, 2 setup cleaned");
    let hangs = || run(|| Box::pin(hang("list")));
    assert_eq!(hangs().go().message(), "the step's timeout of 5s passed");
    assert_eq!(hangs().timeout(secs(2)).go().message(), "the run's timeout of 2s passed");
    assert_eq!(hangs().cancel_on(after(2)).go().verdict(), Verdict::Cancelled);
    assert_says(run(|| Box::pin(pass(0))).go().message(), &["the run has no lanes"]);
    run(|| Box::pin(pass(0))).allow_empty().go().assert_passed();
}

#[test]
fn a_key_that_it_keeps_is_lent_to_the_lanes() {
    let mut setup = setup();
    setup.step("hold", async |cx| Ok(drop(cx.keep(cx.exclusive("key").await?))));
    let mut plan = plan();
    plan.step("a", |_| pass(1)).exclusive(|_| "key");
    plan.step("b", |cx| say(*cx.target())).exclusive(|_| "other");
    let ran = within(setup, plan, 2).go();
    assert_eq!((ran.times("1"), ran.times("2")), (vec![2.0], vec![3.0]));
}

#[test]
fn its_children_are_reported_with_it() {
    let mut setup = setup();
    setup.step("nodes", |cx| cx.run(child(|cx| fail_first(cx, 0)).lanes(2)));
    let ran = within(setup, with_cleanup(plan()), 1).go();
    assert_eq!(named(ran.setups()), "setup failed, setup/nodes/1 failed, setup/nodes/2 passed");
    assert_eq!((&*ran.named(), &*ran.message()), ("1 not run", "boom"));
}

#[test]
fn an_abort_abandons_its_cleanups_with_the_lanes() {
    let ran = within(setup(), child(|_| hang("lane")), 1).abort_on(after(2)).go();
    assert_eq!((ran.secs(), &*ran.cleanups()), (2.0, "cleanup abandoned"));
    assert_eq!(ran.setups()[0].cleanups()[0].status(), CleanupStatus::Abandoned);
}

#[test]
fn a_rerun_settles_nothing_that_it_did_not_run_under_its_setup() {
    let run = |step: &str, ends: fn() -> StepResult, broken: u64| {
        let mut setup = Plan::builder("hub");
        setup.step(step, async move |_| ends());
        let lanes = child(async move |cx| Ok(ensure!(*cx.target() != broken))).build().unwrap();
        Run::new("run").setup(&setup.build().unwrap()).lanes_from(&lanes, async |_| Ok([1, 2]))
    };
    let failed = run("a", || bail!("boom"), 0).go().report;
    let skipped = run("a", || Err(StepError::skip_lane("no")), 0).rerun(&failed).go().report;
    assert_eq!(failed.with_rerun(skipped).unwrap().verdict(), Verdict::Failed);

    let first = run("a", || Ok(()), 2).go().report;
    let changed = run("b", || Ok(()), 0).filter(|id| id.name() == "2").go().report;
    assert_says(
        first.with_rerun(changed).unwrap_err(),
        &["the setup's steps have changed, and lane child/1"],
    );
}

#[test]
fn an_observer_can_tell_its_end_from_a_lanes() {
    let ran = within(setup(), with_cleanup(plan()), 1).observe(|event| {
        if let EventKind::LaneFinished(lane) = event.kind() {
            log(format!("setup? {}", lane.is_setup()));
        }
    });
    let ran = ran.go();
    assert!(ran.times("setup? false").len() == 1 && ran.trace.ends_with("setup? true"));
}

#[test]
fn a_second_setup_is_refused() {
    let [one, other] = ["db", "registry"].map(|name| {
        let mut setup = Plan::builder(name);
        setup.step("start", |_| say("start"));
        setup.build().unwrap()
    });
    let ran = with_cleanup(plan()).lanes(1).setup(&one).setup(&other).go();
    assert_says(ran.message(), &["two setups, 'db' and 'registry'"]);
    assert_eq!((ran.stop_cause(), &*ran.trace), (Some(StopCause::Refused), ""));
}
