//! Child lanes and their parent: names, verdicts, and the order in which they end.

use futures::FutureExt;

use crate::support::*;

/// A lane whose step `kids` defers a logged cleanup, and runs `children`.
fn parent_of(children: impl Fn() -> Run + Clone + Send + Sync + 'static) -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.step("kids", async move |cx| {
        defer_logged(&cx);
        let _watched = Watched("step");
        cx.run(children()).await
    });
    plan
}

#[test]
fn children_follow_their_parent_and_may_have_children() {
    let mut plan = plan();
    plan.step("kids", async |cx| {
        cx.run(child(|cx| cx.run(child(|_| pass(0)).lanes(1))).lanes(1)).await?;
        cx.run(child(|_| pass(0)).lanes(2)).await
    });
    let ran = plan.lanes(2).go();
    let names = ran.lanes().iter().map(|lane| lane.id().name());
    assert_eq!(list(names.take(6)), "1, 1/kids/1, 1/kids/1/work/1, 1/kids/1 #2, 1/kids/2, 2");
    let parents =
        ran.lanes().iter().map(|lane| lane.parent().map_or("-".into(), LaneId::to_string));
    assert_eq!(list(parents.take(4)), "-, plan/1, child/1/kids/1, plan/1");
    assert_says(&ran.report, &["PASSED", "10 lanes, counting 8 child lanes: 10 passed."]);
}

#[test]
fn a_step_that_is_stopped_after_its_child_failed_has_failed() {
    let ignoring = || {
        let mut plan = plan();
        plan.step("kids", async |cx| {
            let _ = cx.run(child(|_| fail(0)).lanes(1)).await;
            pass(100).await
        });
        plan
    };
    let mut skipping = ignoring();
    skipping.step("skip", |_| end_with(10, StepError::skip_lane("no"))).needs_nothing();
    let (cancelled, aborted) = (ignoring().lanes(1), ignoring().lanes(1));
    for run in [skipping.lanes(1), cancelled.cancel_on(after(10)), aborted.abort_on(after(10))] {
        let ran = run.go();
        assert_eq!(ran.statuses(), "failed, failed");
        assert_eq!(ran.first().step("kids").unwrap().status(), Status::Failed);
        assert_eq!(ran.failure().unwrap().name(), "work");
    }
}

#[test]
fn a_child_does_not_take_the_name_of_a_top_level_lane() {
    let lookalike = child(|_| pass(0)).build().unwrap();
    let run = parent_of(|| child(|_| pass(0)).lanes(1)).lanes(1);
    let ran = run.named_lanes(&lookalike, [("1/kids/1", 1)]).go();
    assert_eq!(ran.named(), "1 passed, 1/kids/1 #2 passed, 1/kids/1 passed");
}

#[test]
fn the_first_failure_is_the_childs_and_has_its_parents_evidence() {
    let mut plan = parent_of(|| {
        let mut child =
            child(
                async |cx| if *cx.target() == 2 { pass(9).await } else { fail(*cx.target()).await },
            );
        add_hook(&mut child, 0);
        child.lanes(3)
    });
    add_hook(&mut plan, 4);
    let ran = plan.go();
    assert_eq!(
        ran.sorted(),
        "1 1 hook, 1 1/kids/1 hook, 3 1/kids/3 hook, 6 1/kids/1 cleaned, 6 1/kids/3 cleaned, \
         10 1/kids/2 cleaned, 10 step dropped, 11 1 cleaned"
    );
    let (first, parents) = (ran.failure().unwrap(), ran.first().failure().unwrap());
    assert_eq!((&*evidence(first, "child"), &*evidence(first, "plan")), ("1/kids/1", "1"));
    assert_eq!(message(parents), "2 of 3 child lanes failed: 1, 3: boom");
    assert_eq!((parents.location().unwrap().0, &*evidence(parents, "plan")), (file!(), "1"));
    assert_eq!(ran.failure_groups().len(), 1);
    assert_says(
        &ran.report,
        &["First failure\n  child/1/kids/1: step 'work'", "plan/1 at 'kids': 2 of 3"],
    );
}

#[test]
fn the_step_fails_whatever_it_returns() {
    let failing = || child(|_| fail(1)).lanes(1);
    let [mut ignores, mut skips, mut drops, mut never_polls, mut leaks] = [(); 5].map(|()| plan());
    ignores.step("a", move |cx| cx.run(failing()).map(|_| Ok(Watched("output"))));
    skips.step("a", move |cx| cx.run(failing()).map(|_| Err::<(), _>(StepError::skip_lane("no"))));
    drops.step("a", async |cx| {
        Ok(drop(tokio::time::timeout(secs(1), cx.run(child(|_| hang("c")).lanes(1))).await))
    });
    never_polls.step("a", async move |cx| Ok(drop(cx.run(failing()))));
    leaks.step("a", async move |cx| Ok(std::mem::forget(cx.run(failing()))));
    let unawaited =
        "1 of 1 child lane did not finish, because the step did not await `cx.run` to its end";
    for (plan, child, said) in [
        (ignores, "failed", "boom"),
        (skips, "failed", "boom"),
        (drops, "cancelled", unawaited),
        (never_polls, "not run", unawaited),
        (leaks, "not run", unawaited),
    ] {
        let ran = plan.go();
        assert_eq!((ran.statuses(), &*ran.message()), (format!("failed, {child}"), said));
    }
}

#[test]
fn it_needs_a_step_that_is_under_way() {
    let refused =
        async |cx: Cx| say(cx.run(child(|_| say("child")).lanes(1)).await.unwrap_err()).await;
    let mut plan = plan();
    let earlier = plan.step("a", async move |cx| {
        cx.defer("cleanup", refused);
        Ok(cx)
    });
    let earlier = earlier.handle();
    plan.step("b", async move |cx| refused(Cx::clone(&*cx.get(earlier)?)).await);
    let ran = plan.go();
    assert_eq!(ran.times("`cx.run` needs the context of a step that is under way"), [0.0, 0.0]);
    assert_eq!(ran.named(), "1 passed");
}

#[test]
fn children_clean_up_before_their_parent_however_it_ends() {
    let hung = || parent_of(|| child(|_| hang("child")).lanes(1));
    let [mut timed_out, mut sibling_fails] = [hung(), hung()];
    timed_out.lane_timeout(secs(1));
    sibling_fails.step("b", |_| fail(1)).needs_nothing();
    let expected = "1 child dropped, 2 1/kids/1 cleaned, 2 step dropped, 3 1 cleaned";
    for (run, parent) in [
        (timed_out.lanes(1), "failed"),
        (sibling_fails.lanes(1), "failed"),
        (hung().lanes(1).timeout(secs(1)), "failed"),
        (hung().lanes(1).cancel_on(after(1)), "cancelled"),
    ] {
        let ran = run.go();
        assert_eq!((&*ran.trace, ran.statuses()), (expected, format!("{parent}, cancelled")));
        assert_eq!(ran.notes(), "");
    }
    let dropped = paused(async move || {
        tokio::time::timeout(secs(1), hung().lanes(1)).await.unwrap_err();
        after(9).await;
        trace()
    });
    assert_eq!(dropped, expected);
}

#[test]
fn an_abort_ends_them_at_once_and_keeps_their_reports() {
    let deep = || child(|cx| cx.run(child(|_| hang("c")).lanes(1))).lanes(1);
    let ran = parent_of(deep).lanes(1).abort_on(after(1)).go();
    assert_eq!((ran.secs(), &*ran.statuses()), (1.0, "cancelled, cancelled, cancelled"));
    assert!(ran.lanes().iter().all(|lane| lane.cleanups()[0].status() == CleanupStatus::Abandoned));
}

#[test]
fn at_a_parents_timeout_each_running_descendant_takes_a_snapshot() {
    fn with_hook(mut plan: PlanBuilder<u64>) -> Run {
        add_hook(&mut plan, 0);
        plan.lanes(1)
    }
    let mut plan = parent_of(|| with_hook(child(|cx| cx.run(with_hook(child(|_| hang("c")))))));
    add_hook(&mut plan, 2);
    plan.step_timeout(secs(1));
    let ran = plan.go();
    assert_says(ran.sorted(), &["1 1 hook, 1 1/kids/1 hook, 1 1/kids/1/work/1 hook, 3 c dropped"]);
    assert_says(
        ran.message(),
        &["timeout of 1s passed while waiting for the child lanes of 'child'"],
    );
    let witnessed = ran.lanes()[2].failures().next().unwrap();
    assert_eq!(witnessed.message(), "the step's timeout of 1s passed in step 'kids' of plan/1");
}

#[test]
fn the_children_of_a_retried_attempt_are_superseded() {
    let attempt = |cx: Cx| {
        let is_first = cx.attempt() + cx.lane_attempt() == 2;
        cx.run(child(move |_| async move { Ok(ensure!(!is_first, "boom")) }).lanes(1))
    };
    let [mut by_step, mut by_lane] = [plan(), plan()];
    by_step.step("kids", attempt).retry(retry(2, 1));
    by_lane.retry_lane(retry(2, 1)).step("kids", attempt);
    for plan in [by_step, by_lane] {
        let run = plan.lanes(1).max_failures(1, Stop::Cancel).keep_on_failure();
        let ran = run.go();
        assert_eq!(ran.trace, "1 1/kids/1 cleaned, 3 1/kids/1 #2 cleaned");
        assert_eq!(
            (&*ran.named(), &*named(ran.superseded())),
            ("1 flaky, 1/kids/1 #2 passed", "1/kids/1 failed")
        );
        assert_says(
            &ran.report,
            &["PASSED", "1 of 1 child lane failed: 1: boom", "Superseded by a retry"],
        );
    }
}

#[test]
fn only_if_can_reach_the_childs_error() {
    let mut plan = plan();
    let busy = || child(async |_| Err(std::fmt::Error.into())).lanes(1);
    let is_busy = |failure: &Failure| failure.downcast_ref::<std::fmt::Error>().is_some();
    plan.step("kids", move |cx| cx.run(busy())).retry(retry(2, 1).only_if(is_busy));
    assert_eq!(plan.go().first().step("kids").unwrap().attempts(), 2);
}

#[test]
fn a_descendants_failed_cleanup_forbids_the_retry() {
    let leaky = |seconds| {
        child(move |cx| {
            cx.defer("delete", |_| fail(0));
            pass(seconds)
        })
    };
    let [mut returned, mut timed_out, mut of_lane] = [plan(), plan(), plan()];
    returned
        .step("kids", move |cx| cx.run(child(move |cx| cx.run(leaky(0).lanes(1))).lanes(1)))
        .retry(retry(3, 1));
    timed_out.step("kids", move |cx| cx.run(leaky(9).lanes(1))).timeout(secs(1)).retry(retry(3, 1));
    of_lane
        .retry_lane(retry(3, 1))
        .step("kids", move |cx| cx.run(leaky(9).lanes(1)))
        .timeout(secs(1));
    for plan in [returned, timed_out, of_lane] {
        let ran = plan.go();
        assert_eq!((ran.first().status(), ran.first().attempts()), (Status::Failed, 1));
        assert_eq!((ran.first().step("kids").unwrap().attempts(), ran.superseded().len()), (1, 0));
    }
}

#[test]
fn a_failed_cleanup_that_cancels_the_run_is_not_superseded_by_the_retry_that_was_due() {
    let mut plan = plan();
    add_hook(&mut plan, 0);
    let leaky = |cx: Cx| {
        cx.defer("delete", |_| fail(1));
        hang("child")
    };
    plan.step("kids", move |cx| cx.run(child(leaky).lanes(1))).timeout(secs(1)).retry(retry(2, 1));
    let ran = plan.lanes(1).max_failures(1, Stop::Cancel).go();
    assert_eq!(
        (&*ran.named(), ran.failure().unwrap().name()),
        ("1 failed, 1/kids/1 failed", "delete")
    );
    assert_eq!(ran.times("1 hook"), [1.0, 2.0]);
}

#[test]
fn a_child_reads_what_its_parents_step_could() {
    let mut plan = plan();
    let before = plan.step("before", async |_| Ok(7)).handle();
    let beside = plan.step("beside", async |_| Ok(8)).needs_nothing().handle();
    let read = move |cx: Cx| say(format!("{:?} {}", cx.get(before), cx.get(beside).is_ok()));
    plan.step("kids", move |cx| cx.run(child(move |cx| cx.run(child(read).lanes(1))).lanes(1)))
        .needs(before);
    assert_eq!(plan.go().times("Ok(7) false"), [0.0]);
}

#[test]
fn a_rerun_takes_a_top_level_lane_with_all_its_children() {
    let run = |broken: u64| {
        let mut plan = plan();
        plan.step("kids", move |cx| {
            let is_broken = *cx.target() == broken;
            cx.run(child(async move |cx| Ok(ensure!(!is_broken || *cx.target() == 2))).lanes(2))
        });
        plan.lanes(2)
    };
    let first = run(1).go();
    let second = run(0).rerun(&first).go();
    assert_eq!(second.named(), "1 passed, 1/kids/1 passed, 1/kids/2 passed");
    let both = first.report.with_rerun(second.report).unwrap();
    assert_says(named(both.lanes()), &["1 flaky, 1/kids/1 flaky, 1/kids/2 passed, 2 passed"]);
    assert_eq!((both.passed(), both.lanes().len(), both.superseded().len()), (true, 6, 3));
    let merged = Report::merge([1, 2].map(|shard| run(0).shard(shard, 2).go().report)).unwrap();
    assert_eq!((merged.passed(), merged.lanes().len()), (true, 6));
}

#[test]
fn generations_are_limited() {
    fn endless() -> Run {
        child(|cx| cx.run(endless())).lanes(1)
    }
    let ran = endless().go();
    assert_eq!(
        (ran.lanes().len(), &*ran.message()),
        (17, "child lanes are over the limit of 16 generations")
    );
}
