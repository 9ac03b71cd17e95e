//! The graph, its validation, conditions and outputs.

use crate::support::*;

#[test]
fn steps_form_a_chain_by_default() {
    let mut plan = plan();
    plan.step("a", |_| work("a", 2));
    plan.step("b", |_| work("b", 3));
    let ran = plan.go();
    ran.assert_passed();
    assert_eq!(ran.trace, "0 a, 2 a done, 2 b, 5 b done");
    let b = ran.first().step("b").unwrap();
    assert_eq!((b.start(), b.duration(), b.attempts()), (Some(secs(2)), secs(3), 1));
    assert_eq!((ran.first().duration(), ran.duration()), (secs(5), secs(5)));
}

#[test]
fn a_step_without_needs_joins_every_earlier_branch() {
    let mut plan = plan();
    plan.step("slow", |_| pass(9));
    plan.step("quick", |_| pass(1)).needs_nothing();
    plan.step("join", |_| say("join"));
    assert_eq!(plan.go().trace, "9 join");
}

#[test]
fn a_step_starts_as_soon_as_its_own_needs_are_met() {
    let mut plan = plan();
    plan.step("slow", |_| pass(9));
    let a = plan.step("a", |_| pass(1)).needs_nothing().handle();
    let b = plan.step("b", |_| work("b", 2)).needs(a).needs(a).handle();
    let c = plan.step("c", |_| pass(5)).needs_nothing().handle();
    plan.step("d", |_| say("d")).needs(b).needs(c);
    assert_eq!(plan.go().trace, "1 b, 3 b done, 5 d");
}

#[test]
fn a_faulty_plan_is_refused_with_the_culprit_named() {
    let refusal = |name: &str, add: fn(&mut PlanBuilder<u64>)| {
        let mut plan = Plan::builder(name);
        add(&mut plan);
        plan.build().unwrap_err().to_string()
    };
    assert_says(refusal("hollow", |_| {}), &["hollow", "no steps"]);
    assert_says(refusal("", |plan| _ = plan.step("a", |_| pass(0))), &["empty"]);
    assert_says(refusal("mine", |plan| _ = plan.step("", |_| pass(0))), &["mine", "empty"]);
    assert_says(refusal("a::b", |plan| _ = plan.step("a", |_| pass(0))), &["a::b"]);
    assert_says(refusal("mine", |plan| _ = plan.step("c::d", |_| pass(0))), &["c::d"]);
    assert_says(refusal("mine", |plan| _ = plan.barrier("c::d")), &["c::d"]);
    let culprits: [fn(&mut PlanBuilder<u64>); 5] = [
        |plan| (0..2).for_each(|_| _ = plan.step("culprit", |_| pass(0))),
        |plan| _ = (plan.barrier("culprit"), plan.step("culprit", |_| pass(0))),
        |plan| _ = plan.step("culprit", |_| pass(0)).retry(Retry::attempts(0)),
        |plan| _ = plan.step("culprit", |_| pass(0)).concurrency(0),
        |plan| {
            plan.step("first", |_| pass(0));
            let foreign = Plan::<u64>::builder("mine").step("first", |_| pass(0)).handle();
            plan.step("culprit", |_| pass(0)).needs(foreign);
        },
    ];
    for add in culprits {
        assert_says(refusal("mine", add), &["culprit"]);
    }
    let no_lane_attempts = |plan: &mut PlanBuilder<u64>| {
        plan.retry_lane(Retry::attempts(0)).step("a", |_| pass(0));
    };
    assert_says(refusal("mine", no_lane_attempts), &["mine", "attempt"]);
}

#[test]
fn a_step_reads_any_ancestors_output_from_its_own_lane() {
    let mut plan = plan();
    let double = plan.step("double", async |cx| Ok(cx.target() * 2)).handle();
    let between = plan.step("between", |_| pass(1)).needs(double).handle();
    plan.step("read", async move |cx| say(format!("{}={}", cx.lane(), cx.get(double)?)).await)
        .needs(between);
    assert_eq!(plan.lanes(2).go().sorted(), "1 plan/1=2, 1 plan/2=4");
}

#[test]
fn a_step_cannot_read_a_finished_step_that_is_no_ancestor() {
    let mut plan = plan();
    let stranger = plan.step("stranger", async |_| Ok(1)).handle();
    let slow = plan.step("slow", |_| pass(5)).needs_nothing().handle();
    plan.step("read", async move |cx| Ok(cx.get(stranger)?)).needs(slow);
    assert_says(plan.go().message(), &["stranger"]);
}

#[test]
fn a_skipped_step_has_no_output() {
    for by_condition in [true, false] {
        let mut plan = plan();
        let source = plan.step("source", |_| end_with(0, StepError::skip_step("no")));
        let source = source.when(move |_| Ok(!by_condition)).handle();
        plan.step("read", async move |cx| Ok(cx.get(source)?));
        assert_says(plan.go().message(), &["source", "skipped"]);
    }
}

#[test]
fn another_plans_handle_reads_nothing() {
    let foreign = plan().step("a", async |_| Ok(1)).handle();
    let mut plan = plan();
    plan.step("a", async |_| Ok(2));
    plan.step("read", async move |cx| Ok(cx.get(foreign)?));
    assert_eq!(plan.go().failures(), "0 step 'read' error");
}

#[test]
fn hooks_cleanups_and_monitors_read_any_finished_step() {
    let mut plan = plan();
    let late = plan.step("late", async |_| pass(3).await.map(|()| 7)).handle();
    let read = move |who: &str, cx: Cx| say(format!("{who} {:?}", cx.get(late).ok()));
    plan.step("register", async move |cx| {
        cx.monitor(Monitor::new("m").every(secs(4)), move |cx| read("probe", cx));
        cx.defer("c", move |cx| read("cleanup", cx));
        fail(5).await
    })
    .needs_nothing();
    plan.snapshot("h", move |cx, _| read("hook", cx));
    assert_eq!(plan.go().trace, "0 probe None, 4 probe Some(7), 5 hook Some(7), 5 cleanup Some(7)");
}

#[test]
fn outputs_are_dropped_after_the_cleanups_even_one_that_holds_a_context() {
    let mut plan = with_cleanup(plan());
    plan.step("cycle", async |cx| Ok((Watched("output"), cx)));
    plan.step("later", |_| pass(1));
    assert_eq!(plan.go().trace, "1 cleanup, 1 output dropped");
}

#[test]
fn a_counter_captured_by_value_starts_afresh_for_each_attempt_and_probe() {
    let mut count = 0;
    let mut counting = move |who: &str| {
        count += 1;
        log(format!("{who} {count}"));
    };
    let mut plan = plan();
    plan.step("attempts", move |cx| {
        counting("attempt");
        flake(cx, 0)
    })
    .retry(retry(2, 1));
    plan.step("probes", async move |cx| {
        cx.monitor(Monitor::new("m").every(secs(9)), move |_| {
            counting("probe");
            pass(0)
        });
        pass(1).await
    });
    assert_eq!(plan.go().trace, "0 attempt 1, 1 attempt 1, 1 probe 1, 2 probe 1");
}

#[test]
fn a_step_runs_only_if_all_its_conditions_hold() {
    let mut plan = plan();
    plan.step("picky", |cx| say(*cx.target()))
        .when(|cx| Ok(*cx.target() > 1))
        .when(|cx| Ok(*cx.target() < 3));
    plan.step("next", |_| pass(0));
    let ran = plan.lanes(3).go();
    assert_eq!(ran.trace, "0 2");
    assert_eq!(ran.statuses(), "passed, passed, passed");
    assert_eq!(ran.steps(), "skipped, passed");
    assert_eq!(ran.first().step("picky").unwrap().attempts(), 0);
}

#[test]
fn a_condition_reads_outputs_and_is_asked_until_it_has_once_held() {
    let mut plan = plan();
    let flag = plan.step("flag", async |_| Ok(true)).handle();
    plan.step("a", async |cx| if cx.attempt() < 4 { fail(0).await } else { say("ran").await })
        .retry(retry(4, 1))
        .when(move |cx| match tally("asked") {
            1 => bail!("unsure"),
            2 => panic!("very unsure"),
            _ => Ok(*cx.get(flag)?),
        });
    let ran = plan.go();
    assert_eq!(ran.trace, "0 asked, 1 asked, 2 asked, 3 ran");
    assert_eq!(
        ran.failures(),
        "0 step 'a' error (retry), 1 step 'a' panic (retry), 2 step 'a' error (retry)"
    );
    assert_eq!(ran.steps(), "passed, flaky");
}

#[test]
fn a_later_setting_replaces_an_earlier_one() {
    let mut plan = plan();
    plan.lane_timeout(secs(1)).lane_timeout(secs(99));
    plan.step("a", |_| hang("a"))
        .timeout(secs(1))
        .timeout(secs(5))
        .retry(retry(9, 1))
        .retry(retry(2, 1));
    let ran = plan.lanes(1).timeout(secs(1)).timeout(secs(99)).go();
    assert_eq!(ran.failures(), "5 step 'a' timeout (retry), 11 step 'a' timeout");
}

#[test]
fn a_plan_serves_many_runs_and_names_them() {
    let mut plan = plan();
    plan.step("a", |cx| fail_first(cx, 1)).concurrency(1);
    let plan = plan.build().unwrap();
    assert_eq!((plan.name(), plan.run([1]).name()), ("plan", "plan"));
    let (one, two) = paused(async move || tokio::join!(plan.run([1]), plan.clone().run([2])));
    assert_eq!((one.verdict(), two.verdict()), (Verdict::Failed, Verdict::Passed));
    assert_eq!((one.duration(), two.duration()), (secs(1), secs(1)));
}

#[test]
fn a_forgotten_question_mark_is_refused_unless_the_result_is_read() {
    let build = |read: bool| {
        let mut plan = plan();
        let step = plan.step("parse", async |_| Ok("x".parse::<u8>()));
        let _handle = read.then(|| step.handle());
        plan.build()
    };
    assert_says(format!("{:?}", build(false).unwrap_err()), &["step 'parse'", "`?`"]);
    assert!(build(true).is_ok());
}

#[test]
fn an_error_converted_by_a_function_path_points_at_its_step() {
    let mut plan = plan();
    plan.step("a", async |_| "x".parse::<u8>().map_err(StepError::fatal));
    let line = line!() - 1;
    let ran = plan.go();
    let (file, at, _) = ran.failure().unwrap().location().unwrap();
    assert_eq!((file, at), (file!(), line));
}

#[test]
fn bail_keeps_the_type_of_an_error() {
    let mut plan = plan();
    plan.step("a", async |_| -> StepResult { bail!(std::fmt::Error) });
    assert!(plan.go().failure().unwrap().downcast_ref::<std::fmt::Error>().is_some());
}
