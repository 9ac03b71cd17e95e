//! A resume holds a parent's step to the failures of its children, though the parent never heard of them.

use crate::support::*;

/// A lane whose step meets its known failure, after it has run `kid` if there is one.
fn known_after(kid: Option<Plan<u64>>) -> PlanBuilder<u64> {
    let mut plan = plan();
    plan.step("kids", async move |cx| -> StepResult {
        if let Some(kid) = kid {
            cx.run(child(|_| pass(0)).build()?.run([7])).await?;
            cx.run(kid.run([1, 2])).await?;
        }
        bail!("bug 7")
    })
    .known_failure("known", |it| it.message() == "bug 7");
    plan
}

/// That lane, as the child of another if `is_nested`.
fn family(kid: Option<Plan<u64>>, is_nested: bool) -> Run {
    if !is_nested {
        return known_after(kid).lanes(1);
    }
    let (middle, mut top) = (known_after(kid).build().unwrap(), Plan::<u64>::builder("top"));
    top.step("all", async move |cx| cx.run(middle.run([1])).await);
    top.lanes(1)
}

#[test]
fn a_kill_before_its_parent_hears_of_a_childs_failure_does_not_lose_that() {
    // The second child may have passed by then, after a failure of its own.
    for (is_nested, killed_at) in [(false, 2), (false, 8), (true, 2), (true, 8)] {
        let (state, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (from, to) = (state.path().join("steps.jsonl"), copy.path().join("steps.jsonl"));
        let mut kid = Plan::<u64>::builder("kid");
        kid.step("work", async |cx| Ok(ensure!(*cx.target() == 2 && cx.attempt() > 1)))
            .retry(retry(2, 3));
        kid.step("more", |_| pass(0));
        kid.snapshot("slow", async move |cx, _| pass(10 * (2 - *cx.target())).await);
        let run = family(kid.build().ok(), is_nested).resume(state.path());
        // The copy is what a kill would leave.
        run.cancel_on(async move {
            tokio::time::sleep(secs(killed_at)).await;
            std::fs::copy(from, to).unwrap();
        })
        .go();
        for _ in 0..2 {
            assert_says(
                family(None, is_nested).resume(copy.path()).go().message(),
                &["a skip does not answer"],
            );
        }
    }
}

#[test]
fn a_child_that_has_healed_leaves_its_parent_nothing_to_answer() {
    for is_nested in [false, true] {
        let (state, mut kid) = (tempfile::tempdir().unwrap(), Plan::<u64>::builder("kid"));
        kid.step("work", async |cx| Ok(ensure!(cx.attempt() > 1))).retry(retry(2, 1));
        // It keeps the state, which a run that passes would not.
        let beside = |is_sound| child(async move |_| Ok(ensure!(is_sound))).build().unwrap();
        let first = family(kid.build().ok(), is_nested).lanes(&beside(false), [1]);
        assert!(!first.resume(state.path()).go().passed());
        family(None, is_nested).lanes(&beside(true), [1]).resume(state.path()).go().assert_passed();
    }
}

#[test]
fn nor_does_a_kill_lose_a_refusal_of_the_children_that_the_parent_has_ignored() {
    let (state, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let run = |is_first: bool| {
        let (from, to) = (state.path().join("steps.jsonl"), copy.path().join("steps.jsonl"));
        let mut plan = plan();
        plan.step("kids", async move |cx| {
            if !is_first {
                return Err(StepError::skip_step("away"));
            }
            let _ = cx.run(child(|_| pass(0)).build()?.run([])).await;
            std::fs::copy(from, to)?;
            Ok(())
        });
        plan.step("more", |_| pass(0));
        plan.lanes(1)
    };
    run(true).resume(state.path()).go();
    assert_says(run(false).resume(copy.path()).go().message(), &["a skip does not answer"]);
}

#[test]
fn a_retry_answers_for_the_children_before_it_though_its_own_were_flaky() {
    let (state, mut plan) = (tempfile::tempdir().unwrap(), plan());
    plan.step("kids", async |cx| {
        let (is_first, mut kid) = (cx.attempt() == 1, Plan::<u64>::builder("kid"));
        kid.step("work", async move |cx| Ok(ensure!(!is_first && cx.attempt() > 1)))
            .retry(retry(2, 1));
        cx.run(kid.build()?.run([1])).await
    })
    .retry(retry(2, 1));
    plan.lanes(1).resume(state.path()).go().assert_passed();
}

#[test]
fn a_child_that_heals_does_not_answer_for_one_of_an_earlier_run() {
    let (state, mut flaky) = (tempfile::tempdir().unwrap(), Plan::<u64>::builder("flaky"));
    flaky.step("work", async |cx| Ok(ensure!(cx.attempt() > 1))).retry(retry(2, 1));
    for kid in [child(|_| fail(0)).build().ok(), flaky.build().ok(), None] {
        assert!(!family(kid, false).resume(state.path()).go().passed());
    }
}

#[test]
fn nor_does_a_kill_lose_the_refusal_of_children_whose_setup_is_cleaning_up() {
    let (state, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (from, to) = (state.path().join("steps.jsonl"), copy.path().join("steps.jsonl"));
    let mut plan = plan();
    plan.step("kids", async |cx| {
        let list = async |cx: laneway::Cx<()>| {
            cx.defer("slow", |_| pass(10));
            Ok(Vec::new())
        };
        cx.run(Run::new("kids").lanes_from(&child(|_| pass(0)).build()?, list)).await
    });
    let kill = async move {
        tokio::time::sleep(secs(5)).await;
        std::fs::copy(from, to).unwrap();
    };
    plan.lanes(1).resume(state.path()).cancel_on(kill).go();
    assert_says(
        family(None, false).resume(copy.path()).go().message(),
        &["a skip does not answer"],
    );
}

/// Child 1 passes, or skips its only step. If `broken` names child 2 or their run, a monitor of that fails after 3 s.
fn watched_children(broken: &'static str, skips: bool) -> Run {
    let mut parent = Plan::<u64>::builder("parent");
    parent.step("kids", move |cx| {
        let start = tokio::time::Instant::now();
        let health =
            move |it| async move { Ok(ensure!(broken != it || start.elapsed() < secs(3))) };
        let mut kid = Plan::<u64>::builder("kid");
        kid.step("work", async move |cx| match *cx.target() {
            1 if skips => Err(StepError::skip_step("away")),
            1 => Ok(()),
            _ => (cx.monitor(Monitor::new("own"), move |_| health("child")), pass(9).await).1,
        });
        kid.snapshot("slow", |_, _| pass(10));
        // What the attempt has made is not kept, so its children all run again.
        cx.defer("remove", |_| pass(0));
        cx.run(kid.lanes(2).monitor(Monitor::new("health"), move |_| health("run")))
    });
    parent.lanes(1)
}

#[test]
fn a_kill_does_not_lose_that_a_child_had_passed_beside_a_failed_monitor_of_its_run() {
    for (broken, may_skip) in [("run", false), ("child", true)] {
        let (state, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (from, to) = (state.path().join("steps.jsonl"), copy.path().join("steps.jsonl"));
        let kill = async move {
            tokio::time::sleep(secs(6)).await;
            std::fs::copy(from, to).unwrap();
        };
        watched_children(broken, false).resume(state.path()).cancel_on(kill).go();
        assert_eq!(watched_children("", true).resume(copy.path()).go().passed(), may_skip);
        watched_children("", false).resume(copy.path()).go().assert_passed();
    }
}
