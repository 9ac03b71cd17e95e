//! A setup that skips answers for none of the failures of its lanes.

use crate::support::*;

const SAYS: &str = "a skip does not answer that";

fn quota(has_quota: bool) -> Plan<()> {
    let mut setup = Plan::<()>::builder("quota");
    let ask = async move |_| if has_quota { Ok(()) } else { Err(StepError::skip_lane("no quota")) };
    setup.step("ask", ask).rerun_on_resume();
    setup.build().unwrap()
}

/// One lane behind a setup, which lists it or not.
fn pool(has_quota: bool, is_listed: bool, target: u64, is_sound: bool) -> Run {
    let plan = child(async move |_| Ok(ensure!(is_sound, "boom"))).build().unwrap();
    let run = Run::new("pools").setup(&quota(has_quota));
    match is_listed {
        true => run.lanes_from(&plan, async move |_| Ok([target])),
        false => run.lanes(&plan, [target]),
    }
}

/// A lane whose step runs a sound child, and then each of `children`, which is told whether this is the first try.
fn parent(children: fn(bool) -> Vec<Run>, is_first: fn(&Cx) -> bool, attempts: u32) -> Run {
    let mut plan = plan();
    plan.step("kids", async move |cx| {
        cx.run(child(|_| pass(0)).build()?.run([7])).await?;
        for run in children(is_first(&cx)) {
            let _ = cx.run(run).await;
        }
        Ok(())
    })
    .retry(retry(attempts, 1));
    plan.lanes(1)
}

/// The reports of the later tries: retries, reruns and resumes.
fn later_tries(children: fn(bool) -> Vec<Run>) -> Vec<Report> {
    let (first, later) = (|| parent(children, |_| true, 1), || parent(children, |_| false, 1));
    later().go().assert_passed();
    let mut all = vec![parent(children, |cx| cx.attempt() == 1, 3).go().report];
    let (folder, state) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    assert!(!first().report_dir(folder.path()).resume(state.path()).go().passed());
    for file in ["report.json", "events.jsonl"] {
        let failed = Report::load(folder.path().join(file)).unwrap();
        let rerun = later().rerun(&failed).go().report;
        let joined = failed.with_rerun(rerun.clone()).unwrap();
        all.extend([&rerun, &joined].map(|it| later().rerun(it).go().report));
        all.push(rerun);
    }
    all.extend([(); 2].map(|()| later().resume(state.path()).go().report));
    all
}

#[track_caller]
fn assert_stands(children: fn(bool) -> Vec<Run>, what: &str) {
    for report in later_tries(children) {
        assert_says(report.failure().expect("a false pass").message(), &[what, SAYS]);
    }
}

#[test]
fn the_failure_of_a_child_stands_whether_it_is_given_listed_or_renamed() {
    assert_stands(|is_first| vec![pool(is_first, false, 1, false)], "step 'work' of a child lane");
    assert_stands(|is_first| vec![pool(is_first, true, 1, false)], "'work'");
    assert_stands(|is_first| vec![pool(is_first, false, is_first.into(), false)], "'work'");
}

#[test]
fn a_namesake_that_takes_its_place_does_not_answer_for_it() {
    assert_stands(
        |is_first| vec![pool(is_first, true, 1, false), pool(true, true, 1, true)],
        "'work'",
    );
}

#[test]
fn so_does_that_of_a_monitor_or_a_listing() {
    let monitored = |is_first| {
        vec![pool(is_first, false, 1, true).monitor(Monitor::new("health"), |_| fail(0))]
    };
    assert_stands(monitored, "monitor 'health'");
    let listed = |is_first| {
        let (run, plan) = (pool(is_first, false, 1, true), child(|_| pass(0)).build().unwrap());
        vec![run.lanes_from(&plan, async |_| fail(0).await.map(|()| [2]))]
    };
    assert_stands(listed, "");
}

#[test]
fn a_setup_may_skip_the_siblings_of_a_child_that_then_passes() {
    let all: [fn(bool) -> Vec<Run>; 5] = [
        // Its run has another name in each try.
        |is_first| {
            let plan = child(async move |_| Ok(ensure!(!is_first))).build().unwrap();
            let run = Run::new(is_first.to_string()).lanes_from(&plan, async |_| Ok([1]));
            vec![run, pool(false, true, 2, true)]
        },
        |is_first| vec![pool(false, false, 0, true), pool(true, false, 1, !is_first)],
        |is_first| vec![pool(false, true, 1, true), pool(true, true, 1, !is_first)],
        |is_first| vec![pool(true, true, 1, !is_first), pool(false, true, 1, true)],
        |is_first| {
            let probe = move |_| async move { Ok(ensure!(!is_first)) };
            vec![
                pool(true, true, 1, true).monitor(Monitor::new("m"), probe),
                pool(false, true, 1, true),
            ]
        },
    ];
    all.into_iter().flat_map(later_tries).for_each(|report| report.assert_passed());
}

#[test]
fn a_child_of_another_plan_or_parent_may_still_be_gone() {
    let of_other_plan = |is_first: bool| {
        let mut other = Plan::builder("other");
        other.step("work", async move |_| Ok(ensure!(!is_first)));
        vec![other.build().unwrap().run([u64::from(is_first)]), pool(false, true, 2, true)]
    };
    later_tries(of_other_plan).iter().for_each(|report| report.assert_passed());

    let mut plan = plan();
    plan.step("kids", async |cx| {
        let (has_quota, attempt) = (*cx.target() == 1, cx.attempt());
        after(*cx.target() * 5).await;
        cx.run(pool(has_quota, true, attempt.into(), attempt > 1)).await
    })
    .retry(retry(2, 1));
    plan.lanes(2).go().assert_passed();
}

#[test]
fn what_a_later_release_must_read_is_stored_as_ever() {
    let children = |is_first| {
        let plan = child(|cx| cx.run(child(|_| fail(0)).lanes(1))).build().unwrap();
        let east = Run::new("east").setup(&quota(is_first)).lanes_from(&plan, async |_| Ok([1]));
        vec![east, pool(true, true, 1, true)]
    };
    let (first, folder) = (parent(children, |_| true, 1).go(), tempfile::tempdir().unwrap());
    let second = parent(children, |_| false, 1).rerun(&first).go();
    parent(children, |_| false, 1).rerun(&second).report_dir(folder.path()).go();
    let stored = std::fs::read_to_string(folder.path().join("report.json")).unwrap();
    assert_says(
        stored,
        &[
            r#""step":"work","group":"3679a57635361983"}"#,
            r#""of_child":true,"group":"5da47088c153d591","listing":"9e055058fdf5b32f"}"#,
            r#""listing":"ecee9c72b260fc26","call":2,"auxiliary":true},"status""#,
        ],
    );
}

#[test]
fn a_later_run_that_knew_of_no_failure_is_not_joined_if_it_skipped_a_child() {
    let join = |children| {
        let first = parent(children, |_| true, 1).go().report;
        first.with_rerun(parent(children, |_| false, 1).go().report)
    };
    let error = join(|is_first| vec![pool(is_first, true, 1, false)]).unwrap_err();
    assert_says(error, &["1/kids/setup skipped", "`rerun`"]);
    join(|is_first| vec![pool(true, true, 1, !is_first), pool(false, true, 2, true)])
        .unwrap()
        .assert_passed();
}

#[test]
fn the_outermost_setup_cannot_skip_a_failed_lane_on_a_resume() {
    for is_listed in [false, true] {
        let state = tempfile::tempdir().unwrap();
        let run = |has_quota, is_sound| {
            pool(has_quota, is_listed, 1, is_sound).allow_empty().resume(state.path()).go()
        };
        run(false, false).assert_passed();
        assert_eq!(run(true, false).message(), "boom");
        assert_says(run(false, false).message(), &["failed in an earlier run", SAYS]);
        assert!(!run(true, false).passed());
        run(true, true).assert_passed();
        run(false, true).assert_passed();
    }
}

#[test]
fn a_parents_known_failure_does_not_answer_for_its_child_on_a_resume() {
    // The first try may fail for a reason of its own too, and the second may never get to its children.
    for (has_own_error, is_skipped) in [(false, false), (true, false), (true, true)] {
        let state = tempfile::tempdir().unwrap();
        let run = |is_first: bool| {
            let mut plan = plan();
            plan.step("kids", async move |cx| -> StepResult {
                ensure!(is_first || is_skipped, "bug 7");
                let result = cx.run(pool(is_first, true, 1, false)).await;
                ensure!(!has_own_error, "bug 7");
                result
            })
            .known_failure("known", |it| it.message() == "bug 7");
            plan.lanes(1).resume(state.path()).go()
        };
        assert_eq!([true, false, false].map(|is_first| run(is_first).passed()), [false; 3]);
    }
}

#[test]
fn a_failure_that_a_retry_has_answered_does_not_count_against_the_outermost_setup() {
    let state = tempfile::tempdir().unwrap();
    let run = |has_quota| {
        let mut plan = plan();
        plan.step("a", async |cx| Ok(ensure!(cx.attempt() > 1))).retry(retry(2, 1));
        plan.step("b", |_| pass(0));
        plan.lanes(1).setup(&quota(has_quota)).allow_empty().resume(state.path())
    };
    run(true).until_step("a").go();
    run(false).go().assert_passed();
}

#[test]
fn a_childs_failure_is_saved_before_the_child_ends() {
    let (state, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let run = |is_first: bool| {
        let (from, to, mut plan) = (state.path().to_owned(), copy.path().to_owned(), plan());
        let mut kid = child(|_| fail(0));
        // The copy is what a kill in this hook would leave.
        kid.snapshot("slow", async move |_, _| {
            std::fs::copy(from.join("steps.jsonl"), to.join("steps.jsonl"))?;
            Ok(())
        });
        let kid = kid.build().unwrap();
        plan.step("kids", async move |cx| {
            cx.run(child(|_| pass(0)).build()?.run([7])).await?;
            cx.run(kid.run([1]).setup(&quota(is_first))).await
        });
        plan.lanes(1)
    };
    run(true).resume(state.path()).go();
    assert_says(run(false).resume(copy.path()).go().message(), &["'work'", SAYS]);
}
