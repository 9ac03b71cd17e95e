//! `Plan::rehearse`.

use crate::support::*;

/// Each lane's target is its number, from 1.
fn rehearsal(plan: PlanBuilder<u64>) -> Run {
    let mut count = 0..;
    count.next();
    plan.build().unwrap().rehearse(move |_| count.next().unwrap())
}

#[test]
fn each_step_does_its_work_and_then_fails_once_in_a_lane_of_its_own() {
    let mut plan = with_cleanup(plan());
    plan.retry_lane(retry(2, 1));
    plan.step("a", async |_| work("a", 1).await.map(|()| Watched("output"))).retry(retry(3, 1));
    plan.step("b", |_| say("b"));
    plan.snapshot("hook", async |cx, failure| {
        ensure!(failure.is_final() && failure.is_rehearsed() && !failure.will_retry());
        cx.attach("state", "seen");
        say(format!("hook for {}", failure.name())).await
    });
    let ran = rehearsal(plan).concurrency(1).max_failures(1, Stop::Cancel).keep_on_failure().go();
    assert_eq!(
        ran.trace,
        "0 hook for set up, 0 cleanup, \
         0 a, 1 a done, 1 hook for a, 1 output dropped, 1 cleanup, \
         1 a, 2 a done, 2 b, 2 hook for b, 2 cleanup, 2 output dropped"
    );
    assert_eq!(list(ran.lanes().iter().map(|lane| lane.id().name())), "set up, a, b");
    assert_eq!((&*ran.statuses(), ran.warnings().len()), ("passed, passed, passed", 0));
    assert_eq!(steps(&ran.lanes()[1]), "passed, passed, not run");
    assert_eq!(evidence(ran.lanes()[1].failures().next().unwrap(), "state"), "seen");
    assert!(ran.is_rehearsal() && ran.to_string().starts_with("PASSED: rehearsal of 'plan'"));
}

#[test]
fn the_target_is_made_for_each_steps_name() {
    let mut plan = Plan::<String>::builder("plan");
    plan.group("g", |plan| _ = plan.step("a", |cx| say(cx.target().clone())));
    let plan = plan.build().unwrap();
    assert_eq!(plan.rehearse(str::to_uppercase).go().trace, "0 G::A");
    assert_says(plan.rehearse(|_| panic!("no target")).go().message(), &["no target"]);
}

#[test]
fn a_hook_or_cleanup_that_needs_the_failed_steps_output_fails_that_lane() {
    for in_hook in [true, false] {
        let mut plan = plan();
        let made = std::sync::Arc::new(std::sync::OnceLock::<Handle<u8>>::new());
        let handle = made.clone();
        let read = move |cx: Cx| Ok(drop(cx.get(*handle.get().unwrap())?));
        let in_cleanup = read.clone();
        let create = plan.step("create", async move |cx| {
            cx.defer("delete", async move |cx| if in_hook { Ok(()) } else { in_cleanup(cx) });
            Ok(1)
        });
        made.set(create.handle()).unwrap();
        plan.step("use", |_| pass(0));
        plan.snapshot("look", async move |cx, _| if in_hook { read(cx) } else { Ok(()) });
        let ran = rehearsal(plan).go();
        assert_eq!(ran.statuses(), "failed, passed");
        assert_eq!(ran.failure().unwrap().name(), if in_hook { "look" } else { "delete" });
    }
}

#[test]
fn a_hook_that_overruns_panics_or_has_a_task_fail_fails_its_lane_which_still_cleans_up() {
    let mut plan = with_cleanup(plan());
    plan.step("a", |_| pass(0));
    plan.step("b", |_| pass(0));
    plan.snapshot_timeout(secs(5)).snapshot("hook", async |cx, _| match cx.target() {
        1 => pass(9).await,
        2 => explode(0).await,
        _ => {
            cx.spawn("task", fail(0));
            pass(1).await
        }
    });
    let ran = rehearsal(plan).go();
    assert_eq!((&*ran.statuses(), ran.times("cleanup").len()), ("failed, failed, failed", 3));
    assert_says(&*ran, &["snapshot hook 'hook'", "timeout of 5s", "bang", "boom"]);
}

#[test]
fn a_hook_that_fails_before_a_retry_ends_the_lane() {
    let mut by_step = plan();
    by_step.step("a", |cx| flake(cx, 0)).retry(retry(2, 1));
    let mut by_lane = plan();
    by_lane.retry_lane(retry(2, 1)).step("a", |_| fail(0));
    for mut plan in [by_step, by_lane] {
        plan.snapshot("hook", |_, _| fail(1));
        let ran = rehearsal(plan).go();
        assert_eq!((&*ran.statuses(), ran.secs(), ran.first().attempts()), ("failed", 1.0, 1));
    }
}

#[test]
fn a_real_failure_fails_every_lane_that_meets_it() {
    let mut plan = with_cleanup(plan());
    plan.step("a", |_| fail(0));
    plan.step("b", |_| pass(0));
    assert_eq!(rehearsal(plan).go().statuses(), "passed, failed, failed");
}

#[test]
fn a_lane_whose_step_is_skipped_is_skipped() {
    let mut plan = plan();
    plan.step("a", |_| pass(0)).when(|_| Ok(false));
    plan.step("b", |_| end_with(0, StepError::skip_step("not today")));
    let known = plan.step("c", |_| fail(0)).keep_going().known_failure("a bug", |_| true).handle();
    plan.step("d", |_| pass(0)).needs(known);
    plan.step("e", |_| say("e"));
    let ran = rehearsal(plan).go();
    assert_eq!(
        (&*ran.statuses(), &*ran.trace),
        ("skipped, skipped, skipped, skipped, passed", "0 e")
    );
}

#[test]
fn siblings_are_seen_alive_and_then_cancelled_and_barriers_open() {
    let mut plan = plan();
    plan.step("slow", |_| work("slow", 5));
    plan.step("quick", |_| pass(1)).needs_nothing();
    plan.barrier("meet");
    plan.step("last", |_| pass(1));
    let ran = rehearsal(plan).go();
    assert_eq!((&*ran.statuses(), ran.secs()), ("passed, passed, passed, passed", 6.0));
    assert_eq!(steps(&ran.lanes()[1]), "cancelled, passed, not run, not run");
}

#[test]
fn child_lanes_that_the_rehearsed_failure_cuts_short_are_skipped() {
    let (mut plan, mut child) = (plan(), with_cleanup(plan()));
    child.step("slow", |_| pass(5));
    let child = child.build().unwrap();
    plan.step("children", async move |cx| cx.run(child.run([1])).await);
    plan.step("quick", |_| pass(1)).needs_nothing();
    let ran = rehearsal(plan).filter(|lane| lane.name() == "quick").go();
    assert_eq!(
        (ran.passed(), &*ran.statuses(), &*ran.trace),
        (true, "passed, skipped", "1 cleanup")
    );
}

#[test]
fn a_step_that_keeps_going_does_so_without_those_that_need_it() {
    let mut plan = plan();
    let soft = plan.step("soft", |_| pass(0)).keep_going().handle();
    plan.step("needs it", |_| say("needs it")).needs(soft);
    plan.step("goes on", |_| say("goes on"));
    let ran = rehearsal(plan).filter(|lane| lane.name() == "soft").go();
    assert_eq!((ran.passed(), &*ran.trace), (true, "0 goes on"));
}

#[test]
fn only_the_plans_own_lanes_fail_on_purpose_and_the_setups_hooks_run() {
    let mut setup = Plan::<()>::builder("setup");
    setup.step("a", |_| pass(0));
    setup.snapshot("hub", |_, _| fail(0));
    let mut other = Plan::<&str>::builder("other");
    other.step("a", |_| pass(0));
    other.step("b", |_| say("b"));
    let (mut plan, other) = (plan(), other.build().unwrap());
    let children = other.clone();
    plan.step("a", async move |cx| cx.run(children.run(["a"])).await);
    let ran = rehearsal(plan).lanes(&other, ["a"]).setup(&setup.build().unwrap()).go();
    assert_eq!(ran.times("b").len(), 2);
    assert_eq!((ran.setups()[0].status(), ran.failure().unwrap().name()), (Status::Failed, "hub"));
}

#[test]
fn several_plans_are_rehearsed_on_targets_from_one_setup() {
    let mut setup = Plan::<()>::builder("setup");
    let hub = setup.step("start", async |_| Ok("hub")).handle();
    let mut run = Run::new("rehearsal").setup(&setup.build().unwrap());
    for name in ["one", "other"] {
        let mut plan = Plan::<String>::builder(name);
        plan.step("a", |_| pass(0));
        plan.step("b", |_| pass(0));
        plan.snapshot("hook", |cx, failure| say(format!("{} at {}", cx.target(), failure.name())));
        let target = async move |cx: laneway::Cx<()>, step| Ok(format!("{}/{step}", *cx.get(hub)?));
        run = run.rehearse_from(&plan.build().unwrap(), target);
    }
    let ran = run.concurrency(1).go();
    assert_eq!(ran.trace, "0 hub/a at a, 0 hub/b at b, 0 hub/a at a, 0 hub/b at b");
    assert!(ran.passed() && ran.is_rehearsal());
}

#[test]
fn a_rehearsal_cannot_be_a_steps_child_lanes() {
    let (mut plan, inner) = (plan(), with_cleanup(plan()).build().unwrap());
    plan.step("a", async move |cx| cx.run(inner.rehearse(|_| 1)).await);
    assert_says(plan.go().message(), &["rehearse cannot take effect"]);
}

#[test]
fn a_rehearsal_proves_nothing_of_the_real_run() {
    let plan = with_cleanup(plan()).build().unwrap();
    let real = || Run::new("plan").named_lanes(&plan, [("set up", 1)]);
    let dir = tempfile::tempdir().unwrap();
    let first = real().go().report;
    plan.rehearse(|_| 1).report_dir(dir.path()).go().assert_passed();
    let [rehearsed, replayed] =
        ["report.json", "events.jsonl"].map(|file| Report::load(dir.path().join(file)).unwrap());
    assert!([&rehearsed, &replayed].iter().all(|it| it.passed() && it.is_rehearsal()));

    let rerun = real().rerun(&rehearsed).go().report;
    assert_eq!(rerun.lanes().len(), 1);
    assert_says(rerun.rerun_reason().unwrap(), &["rehearsal"]);
    assert_eq!(plan.rehearse(|_| 1).rerun(&first).go().lanes().len(), 1);
    for (one, other) in [(&first, &rehearsed), (&rehearsed, &rerun)] {
        assert_says(one.clone().with_rerun(other.clone()).unwrap_err(), &["rehearsal"]);
    }
    let shards = [real().shard(1, 2).go().report, plan.rehearse(|_| 1).shard(2, 2).go().report];
    assert_says(Report::merge(shards).unwrap_err(), &["rehearsal"]);

    let mut history = risk::History::new();
    history.add(&rehearsed);
    assert_eq!(format!("{history:?}"), format!("{:?}", risk::History::new()));
}

#[cfg(feature = "junit")]
#[test]
fn junit_has_no_failure_for_a_rehearsal_that_passed() {
    let dir = tempfile::tempdir().unwrap();
    let mut plan = with_cleanup(plan());
    plan.step("a", |_| pass(0));
    rehearsal(plan).junit(dir.path().join("junit.xml")).go().assert_passed();
    let xml = std::fs::read_to_string(dir.path().join("junit.xml")).unwrap();
    assert!(!["<failure", "<error", "flaky"].iter().any(|word| xml.contains(word)), "{xml}");
    assert_says(
        xml,
        &["only a rehearsal", "not run: step &apos;set up&apos; was failed on purpose"],
    );
}
