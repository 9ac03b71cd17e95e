//! How far a resume goes back, and which lanes it leaves out.

use crate::state::*;

fn names(ran: &Ran) -> String {
    list(ran.lanes().iter().map(|lane| lane.id().name()))
}

/// A monitor that fails from that second on.
fn health<T: Send + Sync + 'static>(cx: &laneway::Cx<T>, fails_at: f64) {
    cx.monitor(Monitor::new("health").keep_going(), async move |_| Ok(ensure!(now() < fails_at)));
}

/// Of its two lanes, the first passes after a second, and the second takes a minute and may fail.
fn uneven(is_broken: bool) -> Run {
    let mut plan = plan();
    plan.step("work", async move |cx| match cx.target() {
        1 => pass(1).await,
        _ if is_broken => fail(60).await,
        _ => pass(60).await,
    });
    plan.lanes(2)
}

const NEVER: f64 = f64::INFINITY;

#[test]
fn a_monitors_failure_doubts_the_steps_of_its_own_process_even_those_that_pass_later() {
    let night = |fails_at: f64, broken: &'static str| {
        let mut plan = chain(&["a"], "");
        plan.step("watch", async move |cx| Ok(health(&cx, fails_at))).rerun_on_resume();
        plan.step("b", |_| pass(1));
        plan.step("c", async move |_| if broken == "c" { fail(30).await } else { pass(30).await });
        plan
    };
    let state = State::new();
    state.go(night(NEVER, "c"));
    assert!(!state.go(night(5.0, "")).passed());
    assert_eq!(restored(state.go(night(NEVER, "")).first()), "a, b");
}

#[test]
fn the_failure_of_a_runs_monitor_has_every_lane_run_again() {
    let night = |fails_at: f64| {
        uneven(false).monitor(Monitor::new("api"), async move |_| Ok(ensure!(now() < fails_at)))
    };
    let state = State::new();
    assert_eq!(state.of(night(10.0)).go().statuses(), "passed, cancelled");
    assert_eq!(names(&state.of(night(NEVER)).go()), "1, 2");
}

/// A setup that saves nothing, and that hands over after ten seconds.
fn watched(fails_at: f64) -> Plan<()> {
    let mut setup = Plan::<()>::builder("hub");
    let watch = async move |cx: laneway::Cx<()>| (health(&cx, fails_at), pass(10).await).1;
    setup.step("watch", watch).rerun_on_resume();
    setup.build().unwrap()
}

#[test]
fn the_failure_of_a_setups_monitor_doubts_the_lanes_only_if_it_was_watching_them() {
    for (fails_at, again) in [(1.0, "2"), (20.0, "1, 2")] {
        let state = State::new();
        state.of(uneven(true).setup(&watched(NEVER))).go();
        assert!(!state.of(uneven(true).setup(&watched(fails_at))).go().passed());
        assert_eq!(names(&state.of(uneven(false).setup(&watched(NEVER))).go()), again);
    }
}

#[test]
fn a_setup_that_kept_nothing_may_go_and_its_lanes_then_start_afresh() {
    let state = State::new();
    state.of(uneven(true).setup(&watched(NEVER))).go();
    let ran = state.of(uneven(false)).go();
    assert_eq!((&*names(&ran), ran.passed()), ("1, 2", true));
}

#[test]
fn a_run_that_only_leaves_out_a_lane_is_resumed_and_has_tested_something() {
    let state = State::new();
    state.of(uneven(false)).cancel_on(async { after(5).await }).go();
    let mut plan = plan();
    plan.step("work", async |_| StepResult::<()>::Err(StepError::skip_lane("no GPU")));
    let ran = state.of(plan.lanes(2)).go();
    assert_eq!((&*ran.named(), ran.passed(), ran.is_resumed()), ("2 skipped", true, true));
}

#[test]
fn a_step_beside_a_soft_failure_is_restored() {
    let night = |is_mended: bool| {
        let mut plan = plan();
        plan.step("soft", async move |_| Ok(ensure!(is_mended))).keep_going();
        plan.step("beside", |_| pass(5)).needs_nothing();
        plan
    };
    let state = State::new();
    state.go(night(false));
    assert_eq!(restored(state.go(night(true)).first()), "beside");
}

#[test]
fn what_was_flaky_runs_again_only_where_that_would_fail_the_run() {
    let night = |broken: u64| {
        let mut plan = plan();
        plan.step("a", async |cx| if *cx.target() > 1 { flake(cx, 0).await } else { Ok(()) })
            .retry(retry(2, 1));
        plan.step("b", async move |cx| Ok(ensure!(*cx.target() != broken)));
        plan.lanes(3)
    };
    let state = State::new();
    state.of(night(3)).go();
    let ran = state.of(night(3)).go();
    assert_eq!((&*names(&ran), &*restored(ran.first())), ("3", "a"));
    assert_eq!(names(&state.of(night(3)).fail_on_flaky().go()), "2, 3");
}

#[test]
fn a_step_that_is_removed_goes_back_with_the_steps_before_it_and_not_with_those_after() {
    let state = State::new();
    state.go(chain(&["a", "b", "c"], "c"));
    assert_refused(&state.run(chain(&["b", "c"], "")).from_step("b").go(), &["step 'a'"]);
    state.run(chain(&["a", "c"], "")).from_step("a").go().assert_passed();
}

#[test]
fn a_known_failure_leaves_nothing_to_answer() {
    let night = |is_first: bool| {
        let mut plan = plan();
        let a = plan.step("a", async move |cx| match cx.target() {
            1 if is_first => fail(0).await,
            1 => Err(StepError::skip_step("not today")),
            _ => Ok(()),
        });
        a.known_failure("a bug", |_| true);
        plan.step("b", async move |_| Ok(ensure!(!is_first)));
        plan.lanes(2)
    };
    let state = State::new();
    state.of(night(true)).go();
    state.of(night(false)).go().assert_passed();
}
