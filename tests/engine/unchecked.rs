//! What went unchecked is a failure, with its line and its cure.

use std::process::ExitStatus;

use crate::support::*;

fn is_here(failure: &Failure) -> bool {
    failure.location().is_some_and(|(file, ..)| file == file!())
}

/// A lane whose first step gives that output, and whose second may read it.
fn returning<O: Send + Sync + 'static>(output: fn() -> O, is_read: bool) -> Ran {
    let mut plan = plan();
    let handle = plan.step("a", async move |_| Ok(output())).handle();
    plan.step("b", async move |cx| Ok(is_read.then(|| cx.get(handle)).transpose().map(drop)?));
    plan.go()
}

fn refusal<O: Send + Sync + 'static>(output: fn() -> O) -> Option<String> {
    let mut plan = plan();
    plan.step("a", async move |_| Ok(output()));
    plan.build().err().map(|error| error.to_string())
}

#[test]
fn an_unread_verdict_is_refused_without_a_handle_and_fails_with_one() {
    fn check<O: Send + Sync + 'static>(output: fn() -> O, cure: &str) {
        assert_says(
            refusal(output).unwrap(),
            &["step 'a'", cure, "tests/engine/unchecked.rs:", "`()`"],
        );
        let ran = returning(output, false);
        assert_eq!((&*ran.statuses(), &*ran.steps()), ("failed", "failed, passed"));
        assert_says(ran.message(), &[cure]);
        assert!(is_here(ran.failure().unwrap()));
        returning(output, true).assert_passed();
    }
    check(|| "x".parse::<u8>(), "`?`");
    check(|| vec![(1, Some("x".parse::<u8>()))], "`?`");
    check(ExitStatus::default, "`ensure!`");
    check(|| None::<Report>, "`into_result()?`");
    check(|| fail(0), "`.await`");
    check(|| tokio::spawn(async {}), "`.await`");
    check(|| false, "`ensure!`");
}

#[test]
fn a_bool_with_a_handle_fails_only_if_it_is_false() {
    assert!(refusal(|| true).is_some() && refusal(|| vec![true]).is_some());
    returning(|| true, false).assert_passed();
    assert_eq!(refusal(|| (1, String::new())), None);
}

#[test]
fn an_output_is_excused_only_by_a_later_step_that_could_have_read_it() {
    let run = |is_after: bool| {
        let mut plan = plan();
        let ready = plan.step("a", async |_| Ok(false)).handle();
        let reader =
            plan.step("b", async move |cx| Ok(ensure!(*cx.get(ready)?))).when(|_| Ok(false));
        _ = if is_after { reader } else { reader.needs_nothing() };
        plan.go()
    };
    run(true).assert_passed();
    assert_eq!(run(false).statuses(), "failed");
}

#[test]
fn a_child_that_skips_a_step_excuses_only_what_it_could_have_read() {
    let passes = |is_child_after: bool| {
        let kids = |cx: Cx| {
            let mut kids = child(|_| pass(0));
            kids.step("skipped", |_| pass(0)).when(|_| Ok(false));
            cx.run(kids.lanes(1))
        };
        let mut plan = plan();
        plan.step("before", kids);
        let _ = plan.step("a", async |_| Ok(false)).handle();
        if is_child_after {
            plan.step("after", kids);
        }
        plan.go().passed()
    };
    assert_eq!((passes(false), passes(true)), (false, true));
}

#[test]
fn a_cancellation_that_stops_nothing_excuses_no_output() {
    let mut plan = plan();
    add_hook(&mut plan, 2);
    let _ = plan.step("a", async |_| pass(2).await.map(|()| false)).handle();
    let ran = plan.lanes(1).snapshot_on_cancel().cancel_on(after(1)).go();
    assert_says(ran.message(), &["`ensure!`"]);
}

#[test]
fn a_cleanup_may_be_the_reader() {
    let mut plan = plan();
    let status = plan.step("a", async |_| Ok(ExitStatus::default())).handle();
    plan.step("b", async move |cx| {
        Ok(cx.defer("c", async move |cx| Ok(ensure!(cx.get(status)?.success()))))
    });
    plan.go().assert_passed();
}

#[test]
fn a_setups_output_is_unread_only_if_every_lane_had_its_chance() {
    let run = |reader: u64| {
        let mut setup = Plan::<()>::builder("setup");
        let has_gpu = setup.step("ask", async |_| Ok(false)).handle();
        let reads = async move |cx: Cx| {
            Ok((*cx.target() == reader).then(|| cx.get(has_gpu)).transpose().map(drop)?)
        };
        child(reads).lanes(2).setup(&setup.build().unwrap())
    };
    run(2).go().assert_passed();
    run(2).filter(|lane| lane.name() == "1").go().assert_passed();
    assert_says(run(0).go().message(), &["`bool`"]);
}

#[test]
fn a_wait_for_a_verdict_fails_its_step_whatever_that_does_next() {
    fn check<O: Send + 'static>(value: fn() -> O, cure: &str) {
        let mut plan = plan();
        let waits = async move |cx: Cx| {
            Ok(drop(cx.wait("quorum", secs(1)).eventually(async || Ok(value())).await))
        };
        plan.step("a", waits).retry(retry(2, 1)).known_failure("k", |_| true);
        let ran = plan.go();
        assert_eq!((&*ran.steps(), ran.first().failures().len()), ("failed", 1));
        assert_says(ran.message(), &["the wait for quorum", cure]);
        assert!(is_here(ran.failure().unwrap()));
    }
    check(|| true, "`until`");
    check(|| "x".parse::<u8>(), "`?`");
    check(ExitStatus::default, "`ensure!`");
}

#[test]
fn what_comes_after_its_lane_has_ended_fails_the_run_once_for_each_line() {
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
    let [cleanup, monitor, task] = ran.run_failures() else { panic!("{}", *ran) };
    assert!(!ran.passed() && ran.run_failures().iter().all(is_here));
    assert_says(cleanup, &["cleanup 'delete the machine' of plan/", "never ran"]);
    assert_says(monitor, &["monitor 'writes'", "never ran"]);
    assert_says(task, &["task 'watch'"]);
}

#[test]
fn a_task_that_a_cleanup_starts_on_the_steps_context_fails_the_lane() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        Ok(cx.clone().defer("c", async move |_| Ok(drop(cx.spawn("t", pass(0))))))
    });
    let ran = plan.go();
    assert_eq!(ran.statuses(), "failed");
    assert_says(ran.failure().unwrap(), &["task 't'", "had ended", "unchecked.rs:"]);
}

#[test]
fn one_that_a_step_starts_in_its_grace_does_not() {
    let mut plan = plan();
    let lingers = async |cx: Cx| {
        cx.cancelled().await;
        Ok(drop(cx.spawn("t", pass(0))))
    };
    plan.step("a", lingers).grace(secs(5));
    assert_eq!(plan.lanes(1).cancel_on(after(1)).go().verdict(), Verdict::Cancelled);
}

#[test]
fn an_observers_last_panic_is_in_the_files_too() {
    let folder = tempfile::tempdir().unwrap();
    let last = |event: &Event| assert!(!matches!(event.kind(), EventKind::RunFinished { .. }));
    let ran = with_cleanup(plan()).lanes(1).observe(last).report_dir(folder.path()).go();
    assert!(is_here(ran.failure().unwrap()));
    for file in ["report.json", "events.jsonl"] {
        assert_eq!(Report::load(folder.path().join(file)).unwrap().verdict(), Verdict::Failed);
    }
}

#[test]
fn a_secret_that_cannot_be_masked_stops_what_would_use_it() {
    let refused = child(|_| say("ran")).lanes(1).redact("abc").go();
    assert_eq!((refused.stop_cause(), &*refused.trace), (Some(StopCause::Refused), ""));
    let mut plan = plan();
    plan.step("log in", async |cx| Ok(cx.redact("abc")));
    plan.step("use it", |_| say("ran"));
    let failed = plan.go();
    assert_eq!(failed.steps(), "failed, not run");
    for ran in [refused, failed] {
        assert_says(ran.message(), &["at least 4 bytes"]);
        assert!(is_here(ran.failure().unwrap()));
    }
    let empty = child(async |cx| Ok(cx.redact(""))).lanes(1).redact(" ").go();
    assert_eq!((empty.passed(), empty.warnings().len()), (true, 2));
}

#[test]
fn a_probe_that_finds_nothing_does_not_end_its_wait_with_a_pass() {
    let find = |wanted: u8| {
        let mut plan = plan();
        plan.step("a", async move |cx| {
            let probe = async || Ok([1, 2].into_iter().find(|&it| it == wanted));
            Ok(drop(cx.wait("the pod", secs(60)).eventually(probe).await))
        });
        plan.go()
    };
    find(2).assert_passed();
    assert_says(find(3).message(), &["the wait for the pod", "gives `None`", "`ok_or`"]);
}

#[test]
fn an_unread_false_is_found_in_an_option_or_a_list() {
    fn passes<O: Clone + Send + Sync + 'static>(output: O) -> bool {
        let mut plan = plan();
        let _ = plan.step("a", async move |_| Ok(output)).handle();
        plan.go().passed()
    }
    assert!(passes(Some(true)) && passes(None::<bool>) && passes(vec![true]));
    assert!(!passes(Some(false)) && !passes(vec![true, false]));
}
