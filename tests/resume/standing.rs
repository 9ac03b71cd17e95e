//! A failure stands from one resume to the next, whatever becomes of its lane or of the run around it.

use crate::state::*;

const SAYS: &str = "a skip does not answer that";
const LEFT_OUT: &str = "lane plan/1 had to run again";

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
    assert_says(night(Pass, &[2]).message(), &[LEFT_OUT, "start afresh."]);
    night(Pass, &[1, 2]).assert_passed();
    state.assert_empty();
}

#[test]
fn a_filter_that_leaves_it_out_fails_the_run_and_loses_nothing() {
    let state = State::new();
    let night = |does| state.of(work(does).run([1, 2])).setup(&setup(Pass));
    night(Fail).filter(|lane| lane.name() == "1").go();
    let ran = night(Pass).filter(|lane| lane.name() == "2").go();
    assert_says(ran.message(), &[LEFT_OUT]);
    assert_eq!(ran.first().status(), Status::Passed);
    assert_says(night(Skip).go().message(), &[SAYS]);
    let ran = night(Pass).go();
    assert!(ran.passed() && ran.lanes().len() == 1 && restored(&ran.setups()[0]) == "create");
    state.assert_empty();
}

#[test]
fn a_shard_leaves_it_to_the_shard_that_has_it() {
    let state = State::new();
    let night =
        |does, index| state.of(work(does).run([1, 2])).shard(index, 2).split_by_count().go();
    night(Fail, 1);
    night(Pass, 2).assert_passed();
    assert_says(night(Skip, 1).message(), &[SAYS]);
    night(Pass, 1).assert_passed();
    state.assert_empty();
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
fn only_a_setup_that_was_wholly_undone_may_list_other_lanes() {
    let state = State::new();
    let night = |does, lane| {
        let mut setup = Plan::<()>::builder("site");
        ["create", "fill"].into_iter().for_each(|name| _ = setup.step(name, |_| pass(1)));
        let run = Run::new("pools").lanes_from(&work(does), async move |_| Ok([lane]));
        state.of(run).setup(&setup.build().unwrap())
    };
    night(Fail, 1).go();
    for run in [night(Pass, 2), night(Pass, 2).from_step("work"), night(Pass, 2).from_step("fill")]
    {
        assert_says(run.go().message(), &[LEFT_OUT]);
    }
    let ran = night(Pass, 2).from_step("create").go();
    assert!(ran.passed() && !ran.is_resumed(), "{}", ran.report);
    state.assert_empty();
}

#[test]
fn it_stands_if_the_listing_makes_something_so_that_no_step_is_saved() {
    let state = State::new();
    let night = |does, lane| {
        let list = async move |cx| make(&cx, "listed").await.map(|()| [lane, 3]);
        state.of(Run::new("pools").lanes_from(&work(does), list)).go()
    };
    night(Fail, 1);
    assert_says(night(Skip, 1).message(), &[SAYS]);
    assert_says(night(Pass, 2).message(), &[LEFT_OUT]);
    let ran = night(Pass, 1);
    assert!(ran.passed() && ran.lanes().len() == 2, "{}", ran.report);
    state.assert_empty();
}

#[test]
fn a_panic_in_the_drop_of_the_target_stands_too() {
    struct Target(bool);
    impl std::fmt::Display for Target {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("1")
        }
    }
    impl Drop for Target {
        fn drop(&mut self) {
            assert!(!self.0, "boom");
        }
    }
    let state = State::new();
    let night = |panics, does: Does| {
        let mut plan = Plan::<Target>::builder("plan");
        plan.step("work", move |_| does.it());
        state.of(plan.build().unwrap().run([Target(panics)])).allow_empty().go()
    };
    night(true, Pass);
    assert_says(night(false, Skip).failure().unwrap(), &["drop of the target", SAYS]);
    night(false, Pass).assert_passed();
}

/// Lane 1 does that, and lane 2 passes after 9 s. If `broken` names something outside them, that fails.
fn beside_lanes(broken: &'static str, does: Does) -> Run {
    let observer =
        move |event: &laneway::Event| assert!(broken != "observer" || event.at() < secs(3));
    unobserved(broken, does).observe(observer)
}

fn unobserved(broken: &'static str, does: Does) -> Run {
    let (mut plan, mut setup) = (plan(), Plan::<()>::builder("site"));
    plan.step("work", async move |cx| match *cx.target() {
        1 => does.it().await,
        _ if broken == "second" => fail(9).await,
        _ => pass(9).await,
    });
    let health = move |it| async move { Ok(ensure!(broken != it || now() < 3.0)) };
    setup
        .step("create", async move |cx| {
            cx.defer("remove", move |_| health("cleanup"));
            cx.monitor(Monitor::new("health"), move |_| health("setup's monitor"));
            Ok(())
        })
        .rerun_on_resume();
    let run = plan.lanes(2).setup(&setup.build().unwrap());
    run.monitor(Monitor::new("health"), move |_| health("monitor"))
}

#[test]
fn after_a_failure_outside_the_lanes_one_that_had_passed_must_pass_again() {
    for broken in ["monitor", "setup's monitor", "cleanup"] {
        let state = State::new();
        assert!(!state.of(beside_lanes(broken, Pass)).go().passed());
        let ran = state.of(beside_lanes("", Pass)).filter(|lane| lane.name() == "2").go();
        assert_says(ran.message(), &["plan/1 has not passed again"]);
        assert_eq!(state.of(beside_lanes("", Skip)).go().message(), ran.message());
        state.of(beside_lanes("", Pass)).go().assert_passed();
        state.assert_empty();
    }
}

#[test]
fn so_it_must_if_the_setup_is_kept_for_another_lane() {
    let state = State::new();
    state.of(beside_lanes("cleanup", Fail)).go();
    let ran = state.of(beside_lanes("", Pass)).go();
    assert!(ran.passed() && ran.lanes().len() == 2, "{}", ran.report);
}

#[test]
fn so_it_must_after_a_failure_of_the_run_itself() {
    let state = State::new();
    state.of(beside_lanes("observer", Pass)).go();
    assert_says(state.of(beside_lanes("", Skip)).go().message(), &["plan/1 has not passed again"]);
}

#[test]
fn and_if_no_step_of_it_is_saved() {
    let state = State::new();
    let night = |does, is_healthy: bool| {
        let list = async |cx| make(&cx, "listed").await.map(|()| [1, 2]);
        let health = async move |_| Ok(ensure!(is_healthy || now() < 1.0));
        let run = Run::new("pools").lanes_from(&work(does), list).concurrency(1);
        state.of(run.monitor(Monitor::new("health").every(secs(2)), health)).go()
    };
    night(Pass, false);
    assert_says(night(Skip, true).message(), &["plan/1 has not passed again"]);
    night(Pass, true).assert_passed();
}

#[test]
fn and_in_a_rerun() {
    for broken in ["monitor", "setup's monitor", "cleanup", "observer"] {
        let first = beside_lanes(broken, Pass).go();
        let ran = beside_lanes("", Skip).rerun(&first).go();
        assert_says(ran.message(), &["plan/1 has not passed again"]);
    }
}

/// Those lanes as the children of a step, which is retried if there is a second run of them.
fn as_children(runs: impl Fn(u32) -> Run + Clone + Send + Sync + 'static, attempts: u32) -> Run {
    let mut parent = Plan::<u64>::builder("parent");
    parent.step("kids", move |cx| cx.run(runs(cx.attempt()))).retry(retry(attempts, 1));
    parent.lanes(1)
}

fn children(broken: &'static str, does: Does) -> Run {
    as_children(move |_| unobserved(broken, does), 1)
}

const BESIDE: [&str; 3] = ["it failed beside this lane", "1/kids/1", SAYS];

#[test]
fn so_must_a_child_lane() {
    for broken in ["monitor", "setup's monitor", "cleanup"] {
        let state = State::new();
        state.of(children(broken, Pass)).go();
        for _ in 0..2 {
            assert_says(state.of(children("", Skip)).go().failure().unwrap(), &BESIDE);
        }
        state.of(children("", Pass)).go().assert_passed();
        state.assert_empty();

        let folder = tempfile::tempdir().unwrap();
        children(broken, Pass).report_dir(folder.path()).go();
        let stored = laneway::Report::load(folder.path()).unwrap();
        assert_says(children("", Skip).rerun(&stored).go().failure().unwrap(), &BESIDE);
        children("", Pass).rerun(&stored).go().assert_passed();
    }
}

#[test]
fn even_if_it_was_left_out_when_that_failed() {
    for broken in ["monitor", "setup's monitor", "cleanup"] {
        let state = State::new();
        let second_fails = |_| unobserved("second", Pass);
        state.of(as_children(second_fails, 1)).go();
        let ran = state.of(children(broken, Fail)).go();
        assert!(!ran.passed() && ran.lane("plan", "1/kids/1").is_none(), "{}", ran.report);
        assert_says(state.of(children("", Skip)).go().failure().unwrap(), &BESIDE);
    }
}

#[test]
fn and_on_a_retry_of_its_parents_step() {
    for (first, then, passes) in [(Pass, Skip, false), (Pass, Pass, true), (Skip, Skip, true)] {
        let runs = move |attempt| match attempt {
            1 => unobserved("monitor", first),
            _ => unobserved("", then),
        };
        assert_eq!(as_children(runs, 2).go().passed(), passes);
    }
}

#[test]
fn a_child_may_skip_after_the_failure_of_another() {
    let runs = |attempt| {
        unobserved(if attempt == 1 { "second" } else { "" }, [Pass, Skip][attempt as usize - 1])
    };
    as_children(runs, 2).go().assert_passed();
}

#[test]
fn or_if_it_had_skipped_before() {
    let state = State::new();
    state.of(children("monitor", Skip)).go();
    state.of(children("", Skip)).go().assert_passed();
}

#[test]
fn or_if_it_has_passed_since_in_a_rerun_that_is_joined_to_the_run() {
    let night = |broken, does, passes: bool| {
        let mut parent = Plan::<u64>::builder("parent");
        parent.step("kids", move |cx| cx.run(unobserved(broken, does)));
        parent.step("last", async move |_| Ok(ensure!(passes)));
        parent.lanes(1)
    };
    let first = night("monitor", Pass, true).go().report;
    let second = night("", Pass, false).rerun(&first).go().report;
    let joined = first.with_rerun(second).unwrap();
    night("", Skip, true).rerun(&joined).go().assert_passed();
}

/// A step runs the same two children twice. Lane 1 does that in each, and `broken` is of the second run.
fn two_runs(first: Does, broken: &'static str, second: Does) -> Run {
    let mut parent = Plan::<u64>::builder("parent");
    parent.step("kids", async move |cx| {
        cx.run(work(first).run([1, 2])).await?;
        cx.run(unobserved(broken, second)).await
    });
    parent.lanes(1)
}

#[test]
fn only_the_children_of_the_run_that_failed_answer_for_it() {
    let (state, folder) = (State::new(), tempfile::tempdir().unwrap());
    state.of(two_runs(Pass, "monitor", Pass)).report_dir(folder.path()).go();
    assert_says(state.of(two_runs(Pass, "", Skip)).go().failure().unwrap(), &BESIDE);
    let stored = laneway::Report::load(folder.path()).unwrap();
    two_runs(Skip, "", Pass).rerun(&stored).go().assert_passed();
    assert_says(two_runs(Pass, "", Skip).rerun(&stored).go().failure().unwrap(), &BESIDE);
}

#[test]
fn a_child_that_was_left_out_is_told_from_its_namesake() {
    let state = State::new();
    state.of(two_runs(Pass, "second", Pass)).go();
    state.of(two_runs(Pass, "monitor", Pass)).go();
    assert_says(state.of(two_runs(Pass, "", Skip)).go().failure().unwrap(), &BESIDE);
}

#[test]
fn a_child_is_known_in_a_resume_and_its_rerun_though_its_namesake_was_left_out() {
    let (state, folder) = (State::new(), tempfile::tempdir().unwrap());
    state.of(two_runs(Pass, "", Fail)).go();
    state.of(two_runs(Pass, "", Fail)).report_dir(folder.path()).go();
    let stored = laneway::Report::load(folder.path()).unwrap();
    assert_says(two_runs(Pass, "", Skip).rerun(&stored).go().message(), &[SAYS]);
    two_runs(Skip, "", Pass).rerun(&stored).go().assert_passed();
}

#[test]
fn one_that_had_been_skipped_need_only_run() {
    let state = State::new();
    state.of(beside_lanes("monitor", Skip)).go();
    let ran = state.of(beside_lanes("", Skip)).filter(|lane| lane.name() == "2").go();
    assert_says(ran.message(), &[LEFT_OUT]);
    state.of(beside_lanes("", Skip)).go().assert_passed();
    state.assert_empty();

    state.of(beside_lanes("monitor", Skip)).go();
    let only = |name| state.of(beside_lanes("", Skip)).filter(move |it| it.name() == name).go();
    assert_says(only("1").message(), &["plan/2 had to run again"]);
    only("2").assert_passed();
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
fn a_filter_does_not_end_the_failure_of_a_lane_that_is_to_start_afresh() {
    let state = State::new();
    let night = |does| state.of(work(does).run([1, 2])).setup(&setup(Pass));
    night(Fail).go();
    let ran = night(Pass).from_step("create").filter(|lane| lane.name() == "2").go();
    assert_says(ran.message(), &[LEFT_OUT]);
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
    ran.assert_passed();
}
