//! What would pass in silence.

use std::process::ExitStatus;

use crate::support::*;

/// The warnings of three lanes whose one step gives that output.
fn returning<O: Send + Sync + 'static>(output: fn() -> O, is_read: bool) -> Vec<String> {
    let mut plan = plan();
    let handle = plan.step("a", async move |_| Ok(output())).handle();
    plan.step("b", async move |cx| {
        Ok(if is_read {
            drop(cx.get(handle)?)
        })
    })
    .needs(handle);
    let ran = plan.lanes(3).go();
    ran.assert_passed();
    ran.warnings().map(str::to_owned).collect()
}

#[test]
fn an_unread_verdict_is_one_warning_with_its_line() {
    fn check<O: Send + Sync + 'static>(output: fn() -> O, says: &str) {
        let warnings = returning(output, false);
        assert_eq!(warnings.len(), 1, "{warnings:?}");
        assert_says(&warnings[0], &["step 'a' of 'plan': ", says, "tests/engine/warnings.rs:"]);
        assert_eq!(returning(output, true), [""; 0]);
    }
    check(|| "x".parse::<u8>(), "`Result`");
    check(|| vec![(1, Some("x".parse::<u8>()))], "`Result`");
    check(ExitStatus::default, "`ExitStatus`");
    check(|| None::<Report>, "`Report`");
    check(|| fail(0), "`.await`");
    check(|| tokio::spawn(async {}), "`.await`");
    check(|| false, "`bool`");
    assert_eq!(returning(|| (1, String::new()), false), [""; 0]);
}

#[test]
fn an_output_whose_reader_never_had_its_turn_is_no_warning() {
    let mut plan = plan();
    let status = plan.step("a", async |_| Ok(ExitStatus::default())).handle();
    plan.step("b", |_| fail(0));
    plan.step("c", async move |cx| Ok(ensure!(cx.get(status)?.success())));
    assert_eq!(plan.go().warnings().len(), 0);
}

fn waiting_on_a_bool() -> Run {
    let mut plan = plan();
    plan.step("a", async |cx| {
        Ok(drop(cx.wait("quorum", secs(1)).eventually(async || Ok(false)).await))
    });
    plan.lanes(100)
}

#[test]
fn eventually_on_a_bool_is_one_warning_that_the_summary_shows() {
    let ran = waiting_on_a_bool().go();
    assert_eq!((ran.passed(), ran.warnings().len()), (true, 1));
    assert_says(&*ran, &["Warnings\n  the wait for quorum: ", "`until`", "warnings.rs:"]);
}

#[test]
fn fail_on_warnings_fails_a_run_with_any() {
    assert_says(waiting_on_a_bool().fail_on_warnings().go().message(), &["1 warning", "`until`"]);
    let quiet = || with_cleanup(plan()).lanes(1).fail_on_warnings();
    quiet().go().assert_passed();
    assert!(!quiet().observe(|_| panic!("bang")).go().passed());
    let last = |event: &Event| assert!(!matches!(event.kind(), EventKind::RunFinished { .. }));
    assert!(!quiet().observe(last).go().passed());
}

#[test]
fn a_rerun_that_fails_on_warnings_trusts_no_pass_that_had_any() {
    let earlier = waiting_on_a_bool().go();
    assert!(waiting_on_a_bool().rerun(&earlier).go().passed());
    assert!(!waiting_on_a_bool().rerun(&earlier).fail_on_warnings().go().passed());
}

#[test]
fn what_comes_after_its_lane_has_ended_is_named_once_for_each_line() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        if *cx.target() == 1 {
            return pass(9).await;
        }
        tokio::spawn(async move {
            after(1).await;
            cx.defer("delete the machine", |_| pass(0));
            cx.monitor(Monitor::new("writes"), |_| pass(0));
            cx.spawn("watch", pass(0));
        });
        Ok(())
    });
    let ran = plan.lanes(6).go();
    let warnings: Vec<_> = ran.warnings().collect();
    assert_eq!((ran.passed(), warnings.len()), (true, 3), "{warnings:?}");
    assert_says(warnings[0], &["cleanup 'delete the machine' of plan/", "and 2 more", "never ran"]);
    assert_says(warnings[1], &["monitor 'writes'", "warnings.rs:"]);
    assert_says(warnings[2], &["task 'watch'"]);
}

#[test]
fn so_is_a_task_that_a_cleanup_starts_on_the_steps_context() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        Ok(cx.clone().defer("c", async move |_| Ok(drop(cx.spawn("t", fail(0))))))
    });
    assert_says(list(plan.go().warnings()), &["task 't' of plan/1", "had ended"]);
}

#[test]
fn a_run_that_skipped_everything_is_a_warning() {
    let run = |skip: fn() -> StepError, skipping| {
        let mut plan = plan();
        plan.step("a", async move |cx| if *cx.target() <= skipping { Err(skip()) } else { Ok(()) });
        let ran = plan.lanes(2).go();
        ran.assert_passed();
        list(ran.warnings())
    };
    for skip in [|| StepError::skip_lane("no"), || StepError::skip_step("no")] {
        assert_says(run(skip, 2), &["every lane was skipped"]);
        assert_eq!(run(skip, 1), "");
    }
}

#[test]
fn a_killed_runs_journal_has_its_warnings() {
    let folder = tempfile::tempdir().unwrap();
    let ran = waiting_on_a_bool().report_dir(folder.path()).go();
    let path = folder.path().join("events.jsonl");
    let journal = std::fs::read_to_string(&path).unwrap();
    std::fs::write(&path, journal.trim_end().rsplit_once('\n').unwrap().0).unwrap();
    let killed = Report::load(path).unwrap();
    assert_eq!(
        (killed.verdict(), list(killed.warnings())),
        (Verdict::Incomplete, list(ran.warnings()))
    );
}

#[test]
fn ensure_eq_shows_both_values_evaluates_them_once_and_has_its_line() {
    let mut plan = plan();
    let line = line!() + 3;
    plan.step("a", async |_| {
        ensure_eq!(tally("left"), 1);
        ensure_eq!(String::from("{a}"), "b", "in lane {}", 1);
        pass(0).await
    });
    let ran = plan.go();
    assert_eq!(
        (&*ran.trace, &*ran.message()),
        ("0 left", r#"in lane 1 (left: "{a}", right: "b")"#)
    );
    assert_eq!(ran.failure().unwrap().location().unwrap().1, line);
}
