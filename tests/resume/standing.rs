//! A failure stands from one resume to the next, whatever becomes of its lane or of the run around it.

use crate::state::*;

const SAYS: &str = "a skip does not answer that";

#[derive(Clone, Copy, PartialEq)]
enum Does {
    Pass,
    Fail,
    Skip,
    MeetKnown,
}

impl Does {
    async fn it(self) -> StepResult {
        pass(1).await?;
        match self {
            Self::Pass => Ok(()),
            Self::Fail => bail!("boom"),
            Self::Skip => Err(StepError::skip_lane("away")),
            Self::MeetKnown => bail!("bug 7"),
        }
    }
}

use Does::*;

/// Lane 1 does that in its only step, and any other passes.
fn work(does: Does) -> Plan<u64> {
    let mut plan = plan();
    plan.step("work", move |cx| if *cx.target() == 1 { does.it() } else { Pass.it() });
    plan.build().unwrap()
}

fn setup(does: Does) -> Plan<()> {
    let mut setup = Plan::<()>::builder("site");
    setup.step("create", |_| pass(1));
    setup.step("ask", move |_| does.it()).rerun_on_resume();
    setup.build().unwrap()
}

#[test]
fn a_lane_that_failed_in_its_first_step_must_be_listed_again() {
    let state = State::new();
    let night = |does, lanes: &[u64]| state.of(work(does).run(lanes.to_vec())).go();
    night(Fail, &[1, 2]);
    assert_refused(&night(Pass, &[2]), &["has failed, and the run no longer has it"]);
    night(Pass, &[1, 2]).assert_passed();
    state.assert_empty();
}

#[test]
fn a_filter_that_leaves_it_out_does_not_end_the_state() {
    let state = State::new();
    state.of(work(Fail).run([1, 2])).filter(|lane| lane.name() == "1").go();
    state.of(work(Pass).run([1, 2])).filter(|lane| lane.name() == "2").go().assert_passed();
    assert_says(state.of(work(Skip).run([1, 2])).go().message(), &[SAYS]);
}

#[test]
fn it_stands_when_the_setup_goes_back() {
    let state = State::new();
    let night = |does| state.of(work(does).run([1, 2])).setup(&setup(Pass));
    night(Fail).go();
    assert_says(night(Skip).from_step("create").go().message(), &[SAYS]);
    night(Pass).go().assert_passed();
}

#[test]
fn but_the_setup_may_then_list_other_lanes() {
    let state = State::new();
    let night = |lane| {
        let run = Run::new("pools").lanes_from(&work(Fail), async move |_| Ok([lane]));
        state.of(run).setup(&setup(Pass))
    };
    night(1).go();
    assert_says(night(2).go().message(), &["the run no longer has it"]);
    night(2).from_step("create").go().assert_passed();
    state.assert_empty();
}

fn watched(run: Run, is_healthy: bool) -> Run {
    run.monitor(Monitor::new("health"), async move |_| Ok(ensure!(is_healthy)))
}

#[test]
fn so_does_one_that_follows_the_failure_of_the_runs_monitor() {
    let state = State::new();
    let night = |is_first: bool| {
        let mut plan = plan();
        plan.step("work", async move |cx| {
            cx.defer("leave", async move |_| Ok(ensure!(!is_first)));
            if is_first { pass(9).await } else { Skip.it().await }
        });
        let run = plan.lanes(1).allow_empty();
        let health = async move |_| Ok(ensure!(!is_first || now() < 2.0));
        state.of(run.monitor(Monitor::new("health"), health)).go()
    };
    night(true);
    assert_says(night(false).failure().unwrap(), &["cleanup 'leave'", SAYS]);
}

#[test]
fn allow_empty_excuses_no_failure_of_a_lane_a_listing_or_a_monitor() {
    for broken in ["lane", "listing", "monitor"] {
        let state = State::new();
        let night = |broken: &'static str, of_setup| {
            let plan = work(if broken == "lane" { Fail } else { Pass });
            let list = async move |_| if broken == "listing" { bail!("boom") } else { Ok([1]) };
            let run = Run::new("pools").lanes_from(&plan, list).setup(&setup(of_setup));
            state.of(watched(run, broken != "monitor")).allow_empty().go()
        };
        assert!(!night(broken, Pass).passed());
        for _ in 0..2 {
            assert_says(night("", Skip).message(), &[SAYS]);
        }
        night("", Pass).assert_passed();
        state.assert_empty();
    }
}

#[test]
fn nor_that_of_a_setup_which_has_no_lane_left_to_run() {
    let state = State::new();
    let night = |lanes: &[u64]| {
        let mut setup = Plan::<()>::builder("site");
        setup.step("create", |_| Fail.it());
        state.of(work(Pass).run(lanes.to_vec())).setup(&setup.build().unwrap()).allow_empty().go()
    };
    night(&[1]);
    assert_says(night(&[]).message(), &["site/setup", SAYS]);
}

#[test]
fn a_childs_failure_stands_after_a_retry_has_met_a_known_failure() {
    for is_nested in [false, true] {
        let state = State::new();
        let night = |is_first: bool| {
            let mut parent = Plan::<u64>::builder("parent");
            let kids = async move |cx: Cx| match is_first && cx.attempt() == 1 {
                true => cx.run(work(Fail).run([1])).await,
                false => MeetKnown.it().await,
            };
            let step = parent.step("kids", kids).retry(retry(2, 1)).rerun_on_resume();
            step.known_failure("known", |it| it.message() == "bug 7");
            let (parent, mut top) = (parent.build().unwrap(), Plan::<u64>::builder("top"));
            let direct = parent.run([1]);
            top.step("all", async move |cx| cx.run(parent.run([1])).await);
            state.of(if is_nested { top.lanes(1) } else { direct }).go()
        };
        for is_first in [true, false, false] {
            assert_says(night(is_first).message(), &["a child lane failed", SAYS]);
        }
    }
}

#[test]
fn a_failure_that_a_retry_has_answered_needs_no_second_answer() {
    let state = State::new();
    let night = |is_first: bool| {
        let mut plan = plan();
        let flaky = async move |cx: Cx| match cx.attempt() {
            _ if !is_first => Err(StepError::skip_step("done")),
            attempt => Ok(ensure!(attempt > 1)),
        };
        plan.step("a", flaky).retry(retry(2, 1));
        plan.step("b", async move |_| Ok(ensure!(!is_first)));
        state.run(plan)
    };
    night(true).go();
    night(false).from_step("a").go().assert_passed();
}

#[test]
fn a_failed_lane_that_holds_nothing_can_be_given_up() {
    let state = State::new();
    state.of(work(Fail).run([1, 2])).go();
    let ran = state.of(work(Fail).run([3, 2])).from_step("work").go();
    ran.assert_passed();
    assert_says(list(ran.warnings()), &["1 lane whose failure still stands", "plan/1"]);
    state.assert_empty();
}

#[test]
fn a_filter_does_not_end_the_failure_of_a_lane_that_is_to_start_afresh() {
    let state = State::new();
    let night = |does| state.of(work(does).run([1, 2])).setup(&setup(Pass));
    night(Fail).go();
    let ran = night(Pass).from_step("create").filter(|lane| lane.name() == "2").go();
    assert_says(list(ran.warnings()), &["plan/1"]);
    assert_says(night(Skip).go().message(), &[SAYS]);
}

#[test]
fn the_failure_of_a_listings_task_has_every_lane_run_again() {
    let state = State::new();
    for _ in 0..2 {
        let mut plan = chain(&["a"], "");
        plan.step("b", |_| pass(9));
        let run = Run::new("pools").lanes_from(&plan.build().unwrap(), async |cx| {
            cx.spawn("watch", fail(3));
            Ok([1])
        });
        assert_says(doings(&state.of(run).go()), &["make a"]);
    }
}

#[test]
fn the_failure_of_a_step_that_is_taken_out_is_over() {
    let state = State::new();
    state.of(work(Fail).run([1, 2])).go();
    let other = |does: Does| {
        let mut plan = plan();
        plan.step("new", move |cx| if *cx.target() == 1 { Skip.it() } else { does.it() });
        state.of(plan.lanes(2))
    };
    assert!(!other(Fail).go().passed());
    let ran = other(Pass).filter(|lane| lane.name() == "2").go();
    assert!(ran.passed() && ran.warnings().count() == 0, "{}", ran.report);
}
