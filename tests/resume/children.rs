//! Resuming runs that have a setup or child lanes.

use crate::state::*;

fn hub(broken: bool) -> (Plan<()>, Handle<u32>) {
    let mut setup = Plan::<()>::builder("hub");
    let port = setup.step("start", async |cx| make(&cx, "hub").await.map(|()| 7)).saved().handle();
    setup.step("check the hub", async move |_| Ok(ensure!(!broken)));
    (setup.build().unwrap(), port)
}

fn with_hub(is_hub_broken: bool, broken: u64) -> Run {
    let ((setup, port), mut plan) = (hub(is_hub_broken), plan());
    plan.step("create", async |cx| make(&cx, &cx.target().to_string()).await);
    plan.step("use", async move |cx| Ok(ensure!(*cx.get(port)? == 7 && *cx.target() != broken)));
    plan.lanes(2).concurrency(1).setup(&setup)
}

#[test]
fn a_setup_is_kept_for_its_lanes_and_goes_after_the_last() {
    let state = State::new();
    assert_eq!(doings(&state.of(with_hub(true, 0)).go()), "make hub");
    assert_eq!(doings(&state.of(with_hub(false, 2)).go()), "make 1, 1, make 2");
    let ran = state.of(with_hub(false, 0)).go();
    assert_eq!((&*doings(&ran), ran.passed()), ("2, hub", true));
    assert_eq!(restored(&ran.setups()[0]), "start, check the hub");
    state.assert_empty();
}

#[test]
fn going_back_in_the_setup_starts_every_lane_afresh() {
    let state = State::new();
    state.of(with_hub(false, 2)).go();
    let ran = state.of(with_hub(false, 0)).from_step("check the hub").go();
    assert_eq!(doings(&ran), "2, make 1, 1, make 2, 2, hub");
}

#[test]
fn a_setup_stays_for_a_kept_lane_that_a_filter_leaves_out() {
    let state = State::new();
    state.of(with_hub(false, 2)).until_step("create").go();
    let ran = state.of(with_hub(false, 0)).filter(|lane| lane.name() == "1").go();
    assert_eq!((&*doings(&ran), ran.passed()), ("1", true));
    assert_eq!(doings(&state.of(with_hub(false, 0)).go()), "2, hub");
}

#[test]
fn a_setup_that_the_run_has_lost_is_refused() {
    let state = State::new();
    state.of(with_hub(false, 2)).go();
    assert_refused(&state.of(chain(&["create"], "").lanes(2)).go(), &["hub", "no longer has"]);
}

#[test]
fn without_the_harness_a_shared_setup_is_a_setup_around_the_runs_own() {
    let mut own = Plan::<()>::builder("own");
    own.step("start", async |cx| make(&cx, "own").await);
    let run = chain(&["a"], "").lanes(1).setup(&own.build().unwrap()).shared_setup(&hub(false).0);
    assert_eq!(doings(&run.go()), "make hub, make own, make a, a, own, hub");
}

fn family(broken: u64, makes_first: bool) -> PlanBuilder<u64> {
    let mut pool = Plan::<u64>::builder("pool");
    pool.step("create", async |cx| make(&cx, &format!("pool {}", cx.target())).await);
    pool.step("scale", async move |cx| Ok(ensure!(*cx.target() != broken)));
    let (pool, mut plan) = (pool.build().unwrap(), chain(&["cluster"], ""));
    plan.step("pools", async move |cx| {
        if makes_first {
            make(&cx, "subnet").await?;
        }
        cx.run(pool.run([1, 2]).concurrency(1)).await
    });
    plan
}

#[test]
fn a_failed_child_is_kept_with_its_ancestors() {
    let state = State::new();
    let first = state.go(family(2, false));
    assert_eq!(doings(&first), "make cluster, make pool 1, pool 1, make pool 2");
    assert_eq!(doings(&state.go(family(2, false))), "");
    let ran = state.go(family(0, false));
    assert_eq!((&*doings(&ran), ran.passed()), ("pool 2, cluster", true));
    state.assert_empty();
}

#[test]
fn from_names_a_childs_step_or_its_parents() {
    let state = State::new();
    state.go(family(2, false));
    let ran = state.run(family(2, false)).from_step("create").go();
    assert_eq!(doings(&ran), "pool 2, make pool 2");
    let ran = state.run(family(0, false)).from_step("pools").go();
    assert_eq!(doings(&ran), "pool 2, make pool 1, pool 1, make pool 2, pool 2, cluster");
}

#[test]
fn children_start_afresh_if_they_may_build_on_what_their_parents_attempt_made() {
    let state = State::new();
    let first = doings(&state.go(family(2, true)));
    let second = doings(&state.go(family(0, true)));
    assert_eq!(
        format!("{first}, {second}"),
        "make cluster, make subnet, make pool 1, pool 1, make pool 2, pool 2, subnet, \
         make subnet, make pool 1, pool 1, make pool 2, pool 2, subnet, cluster"
    );
}

#[test]
fn a_child_that_passed_and_then_failed_in_a_retry_is_not_left_out() {
    let night = |is_first: bool| {
        let mut pool = Plan::<(u64, u32)>::builder("pool");
        pool.step("scale", async |cx| {
            Ok(ensure!(*cx.target() == (1, 1) || *cx.target() == (2, 2)))
        });
        let (pool, mut plan) = (pool.build().unwrap(), plan());
        let pools = plan.step("pools", async move |cx| {
            let attempt = if is_first { cx.attempt() } else { 2 };
            let lanes = [1, 2].map(|it| (it.to_string(), (it, attempt)));
            cx.run(Run::new("pools").named_lanes(&pool, lanes)).await
        });
        pools.retry(retry(2, 1));
        plan
    };
    let state = State::new();
    assert!(!state.go(night(true)).passed() && !state.go(night(false)).passed());
}

#[test]
fn from_a_childs_step_takes_back_a_parents_step_that_had_passed() {
    let night = |broken: u64| {
        let mut plan = family(broken, false);
        plan.step("last", async move |_| Ok(ensure!(broken != 0)));
        plan
    };
    let state = State::new();
    state.go(night(0));
    assert_eq!(state.run(night(2)).from_step("scale").go().steps(), "passed, failed, not run");
}

#[test]
fn clean_up_at_a_childs_pause_keeps_neither_its_parent_nor_the_setup() {
    let run = State::new().of(family(2, false).lanes(1).setup(&hub(false).0));
    let ran = run.pause_on_failure(async |_| AfterPause::CleanUp).go();
    assert!(doings(&ran).ends_with("make pool 2, pool 2, cluster, hub"), "{}", ran.trace);
}

#[test]
fn kept_children_are_undone_once_their_parents_attempt_makes_something_first() {
    let state = State::new();
    state.go(family(2, false));
    let ran = state.go(family(0, true));
    assert_eq!(
        doings(&ran),
        "make subnet, pool 2, make pool 1, pool 1, make pool 2, pool 2, subnet, cluster"
    );
}

#[test]
fn a_kept_child_or_a_setup_of_children_that_is_no_longer_there_is_undone() {
    let night = |last: u64, has_setup: bool| {
        let mut pool = Plan::<u64>::builder("pool");
        pool.step("create", async |cx| make(&cx, &format!("pool {}", cx.target())).await);
        pool.step("scale", async |cx| Ok(ensure!(*cx.target() == 1)));
        let (pool, mut plan) = (pool.build().unwrap(), plan());
        plan.step("pools", async move |cx| {
            let run = pool.run(1..=last);
            cx.run(if has_setup { run.setup(&hub(false).0) } else { run }).await
        });
        plan
    };
    for (has_setup, undone) in [(false, "pool 2"), (true, "pool 2, hub, make pool 1, pool 1")] {
        let state = State::new();
        state.go(night(2, has_setup));
        let ran = state.go(night(1, false));
        assert_eq!((&*doings(&ran), ran.passed(), ran.is_resumed()), (undone, true, true));
        state.assert_empty();
    }
}

#[test]
fn lanes_that_start_afresh_with_their_setup_may_have_changed_in_any_way() {
    let state = State::new();
    state.of(with_hub(false, 2)).go();
    let run = chain(&["other"], "").lanes(2).setup(&hub(false).0);
    state.of(run).from_step("check the hub").go().assert_passed();
}

#[test]
fn what_a_child_has_made_under_two_names_is_removed_in_order() {
    let family = |attempts| {
        let (pool, mut plan) = (chain(&["network", "node"], "node").build().unwrap(), plan());
        plan.step("pools", async move |cx| cx.run(pool.run([1])).await).retry(retry(attempts, 1));
        plan
    };
    let state = State::new();
    // A second try's lane has a number after its name.
    assert_says(&state.go(family(2)).report, &["1/pools/1 #2"]);
    assert_eq!(doings(&state.go(family(1))), "node, make node");
    assert_eq!(sweep(state.path()).go().trace, "1 node, 2 network");
}

#[test]
fn a_child_that_starts_afresh_cannot_skip_what_had_failed() {
    let night = |end: fn() -> StepResult| {
        let mut plan = plan();
        plan.step("pools", async move |cx| {
            make(&cx, "subnet").await?;
            let pool = child(async move |cx| if *cx.target() == 2 { end() } else { Ok(()) });
            cx.run(pool.lanes(2)).await
        });
        plan
    };
    let state = State::new();
    assert!(!state.go(night(|| bail!("boom"))).passed());
    // A later release must find the child by the same key.
    let stored = std::fs::read_to_string(state.path().join("steps.jsonl")).unwrap();
    assert_says(stored, &[r#"{"child":{"key":6402412877656431731,"failures":[{"by":"#]);
    let skipped = state.go(night(|| Err(StepError::skip_step("away"))));
    assert_says(skipped.failure().unwrap(), &["step 'work'", "a skip does not answer"]);
    state.go(night(|| Ok(()))).assert_passed();
    state.assert_empty();
}

#[test]
fn a_child_runs_again_if_its_task_may_have_been_awaiting_a_wait_on_its_parents_context() {
    let night = |broken: &'static str, end: u64| {
        let mut plan = plan();
        plan.step("kids", async move |cx| {
            let parent = cx.clone();
            let awaits = async move |cx: Cx| {
                log("awaits");
                let wait = tokio::spawn(async move {
                    let has_come = async || Ok(tokio::time::sleep(secs(end)).await);
                    parent.wait("the backup", secs(300)).eventually(has_come).await
                });
                Ok(drop(cx.spawn("t", async { Ok(wait.await??) })))
            };
            cx.run(child(awaits).lanes(1)).await?;
            pass(20).await?;
            Ok(ensure!(broken != "kids"))
        });
        plan.step("later", async move |_| Ok(ensure!(broken != "later")));
        plan
    };
    for (broken, end, runs_again) in
        [("kids", 1000, true), ("later", 1000, true), ("later", 50, false)]
    {
        let state = State::new();
        let run = |broken| {
            let run = state.run(night(broken, end));
            paused(async || (run.await, trace().contains("awaits")))
        };
        let (first, _) = run(broken);
        assert_eq!(
            list(first.warnings()).contains("a resume runs again all"),
            runs_again,
            "{first}"
        );
        let (second, has_run_again) = run("");
        assert_eq!((second.passed(), has_run_again), (!runs_again, runs_again));
    }
}
