//! Failures that the plan expects.

use crate::support::*;

fn any(_: &Failure) -> bool {
    true
}

#[test]
fn a_match_takes_its_snapshot_and_skips_the_lane() {
    let mut plan = with_cleanup(plan());
    add_hook(&mut plan, 1);
    plan.retry_lane(retry(2, 1));
    plan.step("a", |_| fail(0))
        .retry(retry(2, 1))
        .known_failure("other", |_| false)
        .known_failure("bug 7", |failure| failure.message() == "boom");
    plan.step("b", |_| say("b"));
    let ran = plan.lanes(1).fail_on_flaky().max_failures(1, Stop::Cancel).keep_on_failure().go();
    assert_eq!(ran.trace, "0 1 hook, 2 1 hook, 3 cleanup");
    assert_eq!((&*ran.statuses(), &*ran.steps()), ("skipped", "passed, skipped, not run"));
    let known = ran.first().failures().next_back().unwrap();
    assert_eq!((known.known_reason(), &*evidence(known, "plan")), (Some("bug 7"), "1"));
    assert_eq!((ran.passed(), ran.first().skip_reason()), (true, Some("bug 7")));
    assert_says(&ran.report, &["Known failures\n  1 lane failed at 'a': boom", "known: bug 7"]);
}

#[test]
fn with_keep_going_it_skips_only_the_step_and_those_that_need_it() {
    let mut plan = plan();
    let a = plan
        .step("a", |_| hang("a"))
        .timeout(secs(1))
        .known_failure("slow", any)
        .keep_going()
        .handle();
    let b = plan.step("b", |_| say("b")).needs(a).handle();
    plan.step("c", |_| say("c")).needs(b);
    plan.step("d", |_| say("d"));
    let ran = plan.go();
    assert_eq!(ran.trace, "1 a dropped, 1 d");
    assert_eq!((&*ran.statuses(), &*ran.steps()), ("passed", "skipped, skipped, skipped, passed"));
    assert_says(ran.first().step("c").unwrap().skip_reason().unwrap(), &["known failure: slow"]);
}

#[test]
fn it_never_sees_an_outer_limit_a_condition_or_a_childs_failure() {
    let [mut lane, mut within, mut condition, mut parent, mut slow_parent] =
        [(); 5].map(|()| plan());
    lane.lane_timeout(secs(1)).step("a", |_| hang("a")).known_failure("k", any);
    within.step("a", |_| hang("a")).retry(retry(2, 0).within(secs(1))).known_failure("k", any);
    condition.step("a", |_| pass(0)).when(|_| bail!("no answer")).known_failure("k", any);
    parent.step("a", |cx| cx.run(child(|_| fail(0)).lanes(1))).known_failure("k", any);
    let one_fails = |cx: Cx| {
        cx.run(
            child(async |cx| if *cx.target() == 1 { fail(0).await } else { hang("c").await })
                .lanes(2),
        )
    };
    slow_parent.step("a", one_fails).timeout(secs(5)).known_failure("k", any);
    for plan in [lane, within, condition, parent, slow_parent] {
        assert_eq!(plan.go().first().status(), Status::Failed);
    }
}

#[test]
fn a_matcher_that_panics_makes_the_failure_final() {
    let [mut known, mut only_if] = [plan(), plan()];
    let once = async |cx: Cx| Ok(ensure!(cx.lane_attempt() > 1, "boom"));
    known.step("a", once).known_failure("k", |_| panic!("oops"));
    only_if.step("a", once).retry(retry(2, 1).only_if(|_| panic!("oops")));
    for mut plan in [known, only_if] {
        plan.retry_lane(retry(2, 1));
        let ran = plan.go();
        assert_eq!((&*ran.statuses(), ran.first().attempts()), ("failed", 1));
        assert_says(ran.message(), &["boom", "panicked: oops, at tests/engine/known_failures.rs:"]);
    }
}

#[test]
fn it_is_perhaps_mended_only_if_its_step_passed_in_every_lane() {
    let run = |broken| {
        let mut plan = plan();
        plan.step("a", async move |cx| Ok(ensure!(*cx.target() != broken))).known_failure("k", any);
        plan.lanes(3)
    };
    let ran = run(0).go();
    assert_eq!((ran.passed(), ran.warnings().len()), (true, 1));
    assert_says(list(ran.warnings()), &["step 'a' of 'plan': ", "perhaps mended"]);
    assert_eq!(run(2).go().warnings().len(), 0);
    assert_eq!(run(2).filter(|lane| lane.name() == "1").go().warnings().len(), 0);
}

#[test]
fn a_setup_with_one_is_refused() {
    let mut setup = Plan::builder("setup");
    setup.step("a", |_| say("a")).known_failure("k", any);
    let ran = with_cleanup(plan()).lanes(1).setup(&setup.build().unwrap()).go();
    assert_says(ran.message(), &["step 'a' of the setup has a known failure"]);
    assert_eq!(ran.trace, "");
}

#[test]
fn children_that_their_steps_known_failure_cuts_short_are_skipped() {
    let hung =
        |cx: Cx| cx.run(child(|cx| cx.run(child(|_| hang("c")).lanes(1))).lanes(2).concurrency(1));
    let mut plan = plan();
    plan.step("kids", hung).timeout(secs(1)).known_failure("why", any);
    let ran = plan.go();
    assert_eq!((ran.passed(), &*ran.statuses()), (true, "skipped, skipped, skipped, skipped"));
    assert!(ran.lanes().iter().all(|lane| lane.skip_reason() == Some("why")));
}

#[test]
fn a_monitor_that_the_step_started_goes_on_with_the_lane() {
    let mut plan = plan();
    let watch = |cx: Cx| {
        cx.monitor(Monitor::new("up").every(secs(1)), async |_| Ok(ensure!(now() < 3.0, "down")));
        cx.spawn("task", hang("task"));
        fail(1)
    };
    plan.step("a", watch).known_failure("k", any).keep_going();
    plan.step("b", |_| pass(9));
    let ran = plan.go();
    assert_eq!((&*ran.message(), &*ran.trace), ("down", "1 task dropped"));
}
