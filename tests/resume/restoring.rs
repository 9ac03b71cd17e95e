//! What a resume restores, runs again and removes.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::state::*;

const ABC: &[&str] = &["a", "b", "c"];

#[test]
fn a_resume_undoes_the_failed_attempt_and_cleans_up_in_the_first_order() {
    let state = State::new();
    let first = state.go(chain(ABC, "c"));
    assert_eq!((&*doings(&first), first.is_resumed()), ("make a, make b, make c", false));
    assert_says(&first.report, &["Left behind", "bucket \"a\""]);

    assert_eq!(doings(&state.go(chain(ABC, "c"))), "c, make c");
    let last = state.go(chain(ABC, ""));
    assert_eq!(doings(&last), "c, make c, c, b, a");
    last.assert_passed();
    assert_eq!((&*restored(last.first()), last.is_resumed()), ("a, b", true));
    assert_says(&last.report, &["Restored steps"]);
    state.assert_empty();
    assert_eq!(doings(&state.go(chain(&["a"], ""))), "make a, a");
}

#[test]
fn outputs_marks_and_secrets_come_back() {
    let night = |is_mended: bool| {
        let mut plan = plan();
        let create = plan.step("create", async |cx| {
            cx.redact("hunter2-hunter2");
            cx.mark("created");
            Ok((u64::MAX, 0.1_f64, "hunter2-hunter2".to_owned()))
        });
        let create = create.saved().handle();
        plan.step("use", async move |cx| {
            let (number, ratio, password) = &*cx.get(create)?;
            ensure_eq!((*number, *ratio, password.len()), (u64::MAX, 0.1, 15));
            cx.note(password);
            ensure!(is_mended);
            cx.mark("used");
            Ok(cx.expect_order(&["created", "used"])?)
        });
        plan
    };
    let state = State::new();
    assert!(!state.go(night(false)).passed());
    let ran = state.go(night(true));
    ran.assert_passed();
    assert!(!ran.notes().is_empty() && !ran.notes().contains("hunter2"), "{}", ran.notes());
}

#[test]
fn lanes_that_passed_are_left_out_until_their_steps_change() {
    let night = |broken: u64, has_more: bool| {
        let mut plan = plan();
        plan.step("check", async move |cx| Ok(ensure!(*cx.target() != broken)));
        has_more.then(|| plan.step("more", |_| pass(0)));
        plan.lanes(3)
    };
    let state = State::new();
    state.of(night(2, false)).go();
    assert_eq!(state.of(night(2, false)).go().named(), "2 failed");
    assert_eq!(state.of(night(0, true)).go().named(), "1 passed, 2 passed, 3 passed");
    state.assert_empty();
}

#[test]
fn a_step_that_reruns_is_cleaned_up_and_runs_in_its_place() {
    let night = |is_mended: bool| {
        let mut plan = chain(&["a"], "");
        let connect = plan.step("connect", async |cx| {
            log("connect");
            cx.defer("disconnect", |_| say("disconnect"));
            Ok(Watched("client"))
        });
        let client = connect.rerun_on_resume().handle();
        plan.step("b", async |cx| make(&cx, "b").await);
        plan.step("use", async move |cx| Ok(ensure!(cx.get(client)?.0 == "client" && is_mended)));
        plan
    };
    let state = State::new();
    let first = state.go(night(false));
    assert_eq!(doings(&first), "make a, connect, make b, disconnect, client dropped");
    assert_eq!(first.warnings().len(), 0, "{}", first.report);
    assert_eq!(doings(&state.go(night(true))), "connect, b, disconnect, a, client dropped");
}

#[test]
fn a_graph_restores_each_branch_as_far_as_it_got() {
    let night = |is_mended: bool| {
        let mut plan = plan();
        let root = plan.step("root", async |cx| make(&cx, "root").await).handle();
        plan.step("quick", async |cx| make(&cx, "quick").await).needs(root);
        plan.step("slow", |_| work("slow", 10)).needs(root);
        plan.step("broken", move |_| pass_if(is_mended, 5)).needs(root);
        plan
    };
    let state = State::new();
    state.go(night(false));
    let ran = state.go(night(true));
    assert_eq!(doings(&ran), "slow, slow done, quick, root");
    assert_eq!((&*restored(ran.first()), ran.passed()), ("root, quick", true));
}

async fn pass_if(holds: bool, seconds: u64) -> StepResult {
    if holds { pass(seconds).await } else { fail(seconds).await }
}

#[test]
fn a_cancelled_or_dropped_run_goes_on() {
    let night = || {
        let mut plan = chain(&["a"], "");
        plan.step("wait", |_| pass(100));
        plan
    };
    let state = State::new();
    assert_eq!(doings(&state.run(night()).cancel_on(async { after(5).await }).go()), "make a");
    assert_eq!(doings(&state.go(night())), "a");

    let run = state.run(night());
    let trace = paused(async || {
        assert!(tokio::time::timeout(secs(5), run.into_future()).await.is_err());
        after(100).await;
        trace()
    });
    assert_eq!((&*trace, &*doings(&state.go(night()))), ("0 make a", "a"));
}

#[test]
fn from_goes_back_and_until_stops() {
    let state = State::new();
    let ran = state.run(chain(ABC, "")).until_step("b").go();
    assert_eq!((&*doings(&ran), ran.passed()), ("make a, make b", false));
    assert_eq!(ran.stop_cause(), Some(StopCause::Until));

    let ran = state.run(chain(ABC, "")).until_step("c").go();
    assert_eq!((&*doings(&ran), ran.passed()), ("make c", false));
    let ran = state.run(chain(ABC, "")).from_step("b").go();
    assert_eq!(doings(&ran), "c, b, make b, make c, c, b, a");
    ran.assert_passed();
}

#[test]
fn steps_from_the_failed_one_on_may_change_and_a_new_one_before_it_runs() {
    let state = State::new();
    state.go(chain(ABC, "c"));
    let ran = state.go(chain(&["a", "new", "b", "d"], ""));
    assert_eq!(doings(&ran), "c, make new, make d, d, b, new, a");
}

#[test]
fn a_monitors_failure_goes_back_to_what_it_watched() {
    let night = |is_mended: bool| {
        let mut plan = chain(&["a"], "");
        plan.step("watch", async move |cx| {
            Ok(cx.monitor(Monitor::new("health"), move |_| pass_if(is_mended || now() < 5.0, 0)))
        })
        .rerun_on_resume();
        plan.step("b", async |cx| make(&cx, "b").await);
        plan.step("wait", |_| pass(60));
        plan
    };
    let state = State::new();
    assert!(!state.go(night(false)).passed());
    assert_eq!(doings(&state.go(night(true))), "b, make b, b, a");
}

#[test]
fn a_soft_failure_runs_again_with_the_steps_that_follow_it() {
    let night = |is_mended: bool| {
        let mut plan = plan();
        plan.step("soft", move |_| pass_if(is_mended, 0)).keep_going();
        plan.step("b", async |cx| make(&cx, "b").await);
        plan
    };
    let state = State::new();
    state.go(night(false));
    assert!(!state.go(night(false)).passed());
    assert_eq!(doings(&state.go(night(true))), "b, make b, b");
}

#[test]
fn a_verdict_that_no_step_read_still_fails_its_lane() {
    for is_read in [false, true] {
        let night = |is_mended: bool| {
            let mut plan = plan();
            let check = plan.step("check", async |_| Ok(false)).saved().handle();
            plan.step("look", async move |cx| Ok(drop(is_read.then(|| cx.get(check)))));
            plan.step("last", move |_| pass_if(is_mended, 0));
            plan
        };
        let state = State::new();
        state.go(night(false));
        assert_eq!(state.go(night(true)).passed(), is_read);
    }
}

#[test]
fn a_failure_of_the_run_itself_doubts_all_that_passed_in_it() {
    let state = State::new();
    state.go(chain(ABC, "b"));
    let panics = |event: &Event| assert!(!matches!(event.kind(), EventKind::Failure(_)), "bang");
    state.run(chain(ABC, "c")).observe(panics).go();
    assert_eq!(doings(&state.go(chain(ABC, ""))), "c, b, make b, make c, c, b, a");
}

#[test]
fn a_failure_of_the_run_itself_is_not_forgotten_when_the_run_then_times_out() {
    let night = |seconds: u64| {
        let mut plan = chain(&["a"], "");
        plan.step("wait", move |_| pass(seconds));
        plan
    };
    let state = State::new();
    let panics = |event: &Event| assert!(!matches!(event.kind(), EventKind::Failure(_)), "bang");
    let first = state.run(night(100)).timeout(secs(5)).observe(panics).go();
    assert_eq!(first.stop_cause(), Some(StopCause::Timeout));
    assert_eq!(doings(&state.go(night(0))), "a, make a, a");

    // The timeout alone casts no doubt.
    state.run(night(100)).timeout(secs(5)).go();
    assert_eq!(doings(&state.go(night(0))), "a");
}

#[test]
fn a_lane_whose_cleanup_failed_starts_afresh() {
    static IS_LOCKED: AtomicBool = AtomicBool::new(true);
    let night = || {
        let mut plan = chain(&["a"], "");
        plan.step("b", async |cx| Ok(cx.defer("unlock", |_| pass_if(!IS_LOCKED.load(SeqCst), 0))));
        plan
    };
    let state = State::new();
    let ran = state.go(night());
    assert_eq!((&*doings(&ran), ran.passed()), ("make a, a", false));
    IS_LOCKED.store(false, SeqCst);
    assert_eq!(doings(&state.go(night())), "make a, a");
}

#[test]
fn a_flaky_pass_is_not_restored_where_it_would_fail_the_run() {
    let night = |is_mended: bool| {
        let mut plan = plan();
        plan.step("flake", |cx| flake(cx, 0)).retry(retry(2, 1));
        plan.step("last", move |_| pass_if(is_mended, 0));
        plan
    };
    let state = State::new();
    state.go(night(false));
    assert!(!state.run(night(true)).fail_on_flaky().go().passed());
}

#[test]
fn a_lane_that_is_retried_undoes_what_was_restored() {
    let night = |is_mended: bool| {
        let mut plan = chain(&["a"], "");
        plan.step("last", move |_| pass_if(is_mended && tally("last") > 1, 0));
        is_mended.then(|| plan.retry_lane(retry(2, 1)));
        plan
    };
    let state = State::new();
    state.go(night(false));
    let ran = state.go(night(true));
    assert_eq!((&*doings(&ran), &*ran.statuses()), ("last, a, make a, last, a", "flaky"));
}

#[test]
fn a_sweep_of_the_state_removes_what_is_kept_and_lets_a_run_start_afresh() {
    let state = State::new();
    state.go(chain(ABC, "c"));
    assert_eq!(doings(&sweep(state.path()).go()), "c, b, a");
    state.assert_empty();
    assert_eq!(doings(&state.go(chain(&["a"], ""))), "make a, a");
}

#[test]
fn a_resumed_run_is_stored_as_such_and_leaves_no_lane_out_of_a_rerun() {
    let (state, reports) = (State::new(), temp());
    state.go(chain(ABC, "c"));
    let ran = state.run(chain(ABC, "")).report_dir(reports.path()).go();
    std::fs::remove_file(reports.path().join("report.json")).unwrap();
    let replayed = Report::load(reports.path()).unwrap();
    let when = |report: &Report| report.lanes()[0].step("a").unwrap().restored_from();
    assert!(replayed.is_resumed() && when(&replayed).is_some() && when(&replayed) == when(&ran));
    assert_eq!(chain(ABC, "").lanes(1).rerun(&ran).go().named(), "1 passed");
}

#[cfg(unix)]
#[test]
fn only_its_owner_can_read_the_state_and_the_report_has_no_output() {
    use std::os::unix::fs::PermissionsExt;

    let (state, reports) = (State::new(), temp());
    let mut plan = plan();
    plan.step("log in", async |_| Ok("a-token".to_owned())).saved();
    plan.step("fail", |_| fail(0));
    state.run(plan).report_dir(reports.path()).go();
    let has_it = |folder: &std::path::Path| {
        let files = walkdir::WalkDir::new(folder).into_iter().map(Result::unwrap);
        files
            .filter_map(|it| std::fs::read_to_string(it.path()).ok())
            .any(|it| it.contains("a-token"))
    };
    assert!(has_it(&state.path()) && !has_it(reports.path()));
    for entry in walkdir::WalkDir::new(state.path()).into_iter().map(Result::unwrap) {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{entry:?}");
    }
}

/// Its second lane ends step `b` so, after both have made a bucket.
fn ending_with(end: fn() -> StepResult) -> Run {
    let mut plan = chain(&["a"], "");
    plan.step("b", async move |cx| if *cx.target() == 2 { end() } else { Ok(()) })
        .known_failure("a bug", |failure| failure.message() == "the bug");
    plan.step("c", async |_| Ok(log("c")));
    plan.lanes(2)
}

#[test]
fn a_skip_does_not_answer_an_earlier_failure_and_the_lane_stays_kept() {
    let state = State::new();
    assert!(!state.of(ending_with(|| bail!("boom"))).go().passed());
    let skips: [fn() -> StepResult; 2] =
        [|| Err(StepError::skip_lane("away")), || Err(StepError::skip_step("away"))];
    for skip in skips {
        let ran = state.of(ending_with(skip)).go();
        assert_says(ran.failure().unwrap(), &["step 'b'", "a skip does not answer"]);
    }
    let ran = state.of(ending_with(|| Ok(()))).go();
    assert_eq!((&*doings(&ran), ran.passed()), ("a", true));
    state.assert_empty();
}

#[test]
fn a_step_that_runs_in_each_process_need_answer_its_failure_only_once() {
    let night = |connect: fn(u32) -> StepResult, is_mended: bool| {
        let mut plan = chain(&["a"], "");
        let step = plan.step("connect", async move |cx| connect(cx.attempt()));
        step.retry(Retry::attempts(2)).rerun_on_resume();
        plan.step("b", async move |_| Ok(ensure!(is_mended)));
        plan
    };
    let (flakes, skips) = (|attempt| Ok(ensure!(attempt > 1)), |_| Err(StepError::skip_step("no")));
    let state = State::new();
    state.go(night(flakes, false));
    state.go(night(skips, true)).assert_passed();

    state.go(night(|_| bail!("boom"), false));
    assert!(!state.go(night(skips, true)).passed());
    state.go(night(|_| Ok(()), false));
    state.go(night(skips, true)).assert_passed();
}

#[test]
fn a_known_failure_answers_an_earlier_one() {
    let state = State::new();
    state.of(ending_with(|| bail!("boom"))).go();
    state.of(ending_with(|| bail!("the bug"))).go().assert_passed();
}

#[test]
fn a_monitors_earlier_failure_needs_the_lane_to_run_to_its_end() {
    let night = |is_healthy: bool, skips: bool| {
        let mut plan = chain(&["a"], "");
        plan.step("watch", async move |cx| {
            Ok(cx.monitor(Monitor::new("health"), move |_| pass_if(is_healthy, 1)))
        })
        .rerun_on_resume();
        plan.step(
            "b",
            async move |_| if skips { Err(StepError::skip_lane("away")) } else { pass(9).await },
        );
        plan
    };
    let state = State::new();
    state.go(night(false, false));
    let ran = state.run(night(true, true)).allow_empty().go();
    assert_says(ran.failure().unwrap(), &["monitor 'health'", "a skip does not answer"]);
    state.go(night(true, false)).assert_passed();
}

#[test]
fn a_skipped_step_runs_again_though_it_has_made_something() {
    let night = |is_mended: bool| {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            make(&cx, "a").await?;
            if is_mended { Ok(()) } else { Err(StepError::skip_step("offline")) }
        });
        plan.step("b", async move |_| Ok(ensure!(is_mended)));
        plan
    };
    let state = State::new();
    state.go(night(false));
    let ran = state.go(night(true));
    assert_eq!((&*doings(&ran), &*ran.steps()), ("a, make a, a", "passed, passed"));
}

#[test]
fn lanes_that_are_listed_with_no_setup_are_restored_too() {
    let state = State::new();
    let night = |broken| {
        let plan = chain(&["a", "b"], broken).build().unwrap();
        state.of(Run::new("pools").lanes_from(&plan, async |_| Ok([1]))).go()
    };
    night("b");
    assert_eq!(doings(&night("")), "b, make b, b, a");
    state.assert_empty();
}

#[test]
fn but_not_if_their_listing_has_made_something() {
    let state = State::new();
    let night = |broken| {
        let list = async |cx| make(&cx, "listed").await.map(|()| [1]);
        let plan = chain(&["a", "b"], broken).build().unwrap();
        state.of(Run::new("pools").lanes_from(&plan, list)).go()
    };
    let failed = night("b");
    assert_eq!(doings(&failed), "make listed, make a, make b, b, a, listed");
    assert_says(list(failed.warnings()), &["afresh", "in a step of the setup"]);
    assert_eq!(doings(&night("")), doings(&failed));
    state.assert_empty();
}

#[test]
fn lanes_that_are_kept_go_on_though_the_listing_has_begun_to_make_something() {
    let state = State::new();
    let night = |broken: &'static str| {
        let list = async move |cx: laneway::Cx<()>| {
            broken.is_empty().then(|| cx.defer("close", async |_| Ok(())));
            Ok([1])
        };
        let plan = chain(&["a", "b"], broken).build().unwrap();
        state.of(Run::new("pools").lanes_from(&plan, list)).go()
    };
    night("b");
    assert_eq!(doings(&night("")), "b, make b, b, a");
    state.assert_empty();
}

fn site(name: &'static str) -> Plan<()> {
    let mut setup = Plan::<()>::builder(name);
    setup.step("connect", |_| pass(0)).rerun_on_resume();
    setup.build().unwrap()
}

#[test]
fn a_setup_that_is_replaced_starts_the_lanes_afresh_only_once() {
    let state = State::new();
    let night = |name| state.run(chain(&["a", "b"], "b")).setup(&site(name)).go();
    let all = ["old", "new", "new"].map(|name| restored(night(name).first()));
    assert_eq!(all, ["", "", "a"]);
    // No fixture has this line, which a later release must read.
    let lines = std::fs::read_to_string(state.path().join("steps.jsonl")).unwrap();
    assert_says(lines, &[r#"{"gone":{"lane":0}}"#]);
}

#[cfg(feature = "harness")]
#[test]
fn a_shared_setup_that_no_harness_shares_is_the_runs_own() {
    let state = State::new();
    let night = |broken| state.run(chain(&["a", "b"], broken)).shared_setup(&site("shared"));
    night("b").go();
    assert_refused(&night("").setup(&site("own")).go(), &["put their steps in one plan"]);
    assert_eq!(restored(night("").go().first()), "a");
    state.assert_empty();
}
