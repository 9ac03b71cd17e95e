//! A panic in any user code is caught, whether it is called, polled or dropped.

use std::fmt;
use std::future::Ready;

use crate::support::*;

fn at_the_call() -> Ready<StepResult> {
    panic!("bang at the call")
}

/// Runs a step that registers something and passes a second later. The lane must still clean up.
fn registering(register: fn(&Cx)) -> Ran {
    let mut plan = with_cleanup(plan());
    plan.step("a", async move |cx| {
        register(&cx);
        pass(1).await
    });
    let ran = plan.go();
    assert_eq!(ran.times("cleanup").len(), 1);
    ran
}

async fn hang_with_bomb() -> StepResult {
    let _bomb = Bomb;
    std::future::pending().await
}

#[test]
fn a_panic_has_its_message_and_line() {
    let mut plan = plan();
    let line = line!() + 1;
    plan.step::<(), _, _>("a", async |cx| panic!("lane {} broke", cx.target()));
    let ran = plan.go();
    assert_eq!(ran.failures(), "0 step 'a' panic");
    assert_says(ran.message(), &["lane 1 broke"]);
    assert_eq!(ran.failure().unwrap().location().map(|at| (at.0, at.1)), Some((file!(), line)));
}

#[test]
fn a_panic_that_was_caught_by_the_step_lends_no_line_to_a_later_one() {
    let mut plan = plan();
    plan.step("catches", async |_| {
        Ok(ensure!(std::panic::catch_unwind(|| panic!("caught")).is_err()))
    });
    plan.step::<(), _, _>("resumes", async |_| std::panic::resume_unwind(Box::new(7)));
    let ran = plan.go();
    assert_eq!(ran.failures(), "0 step 'resumes' panic");
    assert_eq!(ran.failure().unwrap().location(), None);
}

#[test]
fn a_payload_that_panics_when_dropped_is_caught_too() {
    let mut plan = with_cleanup(plan());
    plan.step::<(), _, _>("a", async |_| std::panic::panic_any(Bomb));
    let ran = plan.go();
    assert_eq!((&*ran.failures(), &*ran.trace), ("0 step 'a' panic", "0 cleanup"));
}

#[test]
fn a_panic_in_the_call_or_the_clone_of_a_step_is_caught() {
    struct Unclonable;
    impl Clone for Unclonable {
        fn clone(&self) -> Self {
            panic!("bang in a clone")
        }
    }
    let (mut called, mut cloned, held) = (plan(), plan(), Unclonable);
    called.step("a", |_| at_the_call());
    cloned.step("a", async move |_| Ok(held));
    assert_eq!(called.go().failures(), "0 step 'a' panic");
    assert_eq!(cloned.go().failures(), "0 step 'a' panic");
}

#[test]
fn a_panic_in_a_key_function_fails_the_step() {
    let mut plan = plan();
    plan.step("a", |_| pass(1)).shared(|_| "a").exclusive(|&n| ["", "", "a"][n as usize * 4 % 6]);
    assert_eq!(plan.lanes(2).go().statuses(), "failed, passed");
}

#[test]
fn a_panic_in_a_retrys_predicate_fails_the_step_and_keeps_its_error() {
    let mut plan = with_cleanup(plan());
    plan.step("a", |_| fail(0)).retry(retry(2, 1).only_if(|_| panic!("bang")));
    let ran = plan.go();
    assert_eq!((&*ran.steps(), &*ran.trace), ("passed, failed", "0 cleanup"));
    assert_says(&*ran, &["boom", "bang"]);
}

#[test]
fn a_panic_in_a_task_probe_or_cleanup_fails_the_lane() {
    let failures = |register| registering(register).failures();
    assert_eq!(failures(|cx| _ = cx.spawn("t", explode(0))), "0 task 't' panic");
    assert_eq!(failures(|cx| cx.defer("c", |_| explode(1))), "2 cleanup 'c' panic");
    assert_eq!(failures(|cx| cx.defer("c", |_| at_the_call())), "1 cleanup 'c' panic");
    fn lenient() -> Monitor {
        Monitor::new("m").outage_budget(secs(99))
    }
    assert_eq!(failures(|cx| _ = cx.monitor(lenient(), |_| explode(0))), "0 monitor 'm' panic");
    assert_eq!(failures(|cx| _ = cx.monitor(lenient(), |_| at_the_call())), "0 monitor 'm' panic");
}

#[test]
fn a_panic_in_the_drop_of_a_task_fails_the_lane() {
    assert_eq!(
        registering(|cx| _ = cx.spawn("t", hang_with_bomb())).failures(),
        "1 task 't' panic"
    );
}

#[test]
fn a_panic_in_the_drop_of_a_task_that_is_finished_prevents_a_retry() {
    let mut plan = plan();
    plan.retry_lane(retry(3, 1));
    plan.step("a", async |cx| {
        cx.spawn("t", hang_with_bomb()).finish().await;
        pass(1).await
    });
    let ran = plan.go();
    assert_eq!((&*ran.statuses(), ran.first().attempts()), ("failed", 1));
    assert_says(ran.message(), &["bang in a drop"]);
}

#[test]
fn a_panic_in_the_drop_of_what_a_lane_held_is_a_failed_cleanup() {
    let kept = registering(|cx| drop(cx.keep(Bomb)));
    let hook = registering(|cx| {
        let bomb = std::sync::Arc::new(Bomb);
        cx.snapshot("h", async move |_, _| say(bomb).await);
    });
    let mut output = plan();
    output.step("a", async |_| Ok(Bomb));
    let mut target = Plan::builder("plan");
    target.step("a", |_| pass(0));
    for ran in [kept, hook, output.go(), target.build().unwrap().run([Bomb]).go()] {
        let failure = ran.failure().unwrap();
        assert_eq!((failure.origin(), failure.kind()), (Origin::Cleanup, FailureKind::Panic));
        assert_says(ran.message(), &["bang in a drop"]);
    }
}

#[test]
fn two_outputs_that_panic_when_dropped_do_not_abort_the_process() {
    let mut plan = plan();
    plan.step("a", async |_| Ok(Bomb));
    plan.step("b", async |_| Ok(Bomb));
    assert_eq!(plan.go().first().failures().len(), 2);
}

#[test]
fn the_drop_of_a_target_that_never_ran_cannot_break_the_run() {
    let mut plan = Plan::builder("plan");
    plan.step("a", |_| fail(0));
    let plan = plan.build().unwrap();
    let bombs = || Run::new("run").named_lanes(&plan, ["a", "b", "c"].map(|name| (name, Bomb)));
    assert!(!bombs().concurrency(1).max_failures(1, Stop::Drain).go().passed());
    assert!(!bombs().concurrency(0).go().passed());
    assert_says(bombs().filter(|lane| lane.name() == "a").go().message(), &["bang in a drop"]);
}

#[test]
fn a_panic_in_the_drop_of_a_cancelled_step_is_a_final_failure() {
    let mut plan = with_cleanup(plan());
    plan.step("a", |_| hang_with_bomb());
    let ran = plan.lanes(1).cancel_on(after(2)).go();
    assert_eq!((&*ran.failures(), &*ran.trace), ("2 step 'a' panic", "2 cleanup"));
}

#[test]
fn a_panic_in_the_drop_of_an_attempt_that_timed_out_prevents_its_retry() {
    let mut plan = plan();
    plan.step("a", |_| hang_with_bomb()).timeout(secs(1)).retry(retry(3, 1));
    let ran = plan.go();
    assert_eq!((&*ran.steps(), ran.secs()), ("failed", 1.0));
    assert_says(&*ran, &["bang in a drop", "timed out"]);
}

#[test]
fn a_panic_during_grace_is_a_final_failure() {
    let mut plan = plan();
    plan.step("a", async |cx| {
        cx.cancelled().await;
        explode(1).await
    })
    .grace(secs(5));
    assert_eq!(plan.lanes(1).cancel_on(after(2)).go().failures(), "3 step 'a' panic");
}

#[test]
fn an_errors_own_drop_panic_is_swallowed() {
    let mut plan = plan();
    plan.step("probes", async |cx| {
        let probe = async || if now() < 1.0 { Err(Bomb.into()) } else { Ok(()) };
        Ok(cx.wait("it", secs(9)).every(secs(1)).eventually(probe).await?)
    });
    plan.step("a", |_| end_with(0, Bomb.into())).retry(retry(2, 1));
    assert_eq!(plan.go().failures(), "1 step 'a' error (retry), 2 step 'a' error");
}

#[test]
fn an_error_whose_display_panics_still_fails_its_step() {
    #[derive(Debug)]
    struct Mute;
    impl std::error::Error for Mute {}
    impl fmt::Display for Mute {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            panic!("bang")
        }
    }
    let errors: [fn() -> StepError; 2] = [|| Mute.into(), || StepError::fatal(Mute)];
    for error in errors {
        let mut plan = with_cleanup(plan());
        plan.step("a", async move |cx| {
            cx.monitor(Monitor::new("m"), move |_| end_with(1, error()));
            Ok(cx.wait("it", secs(2)).eventually(|| end_with(1, error())).await?)
        })
        .needs_nothing();
        plan.step("b", move |_| end_with(1, error())).needs_nothing();
        plan.snapshot("h", |_, _| pass(2));
        let ran = plan.go();
        assert_eq!((&*ran.steps(), &*ran.trace), ("passed, failed, failed", "3 cleanup"));
    }
}

#[test]
fn a_panic_in_a_filter_or_a_signal_still_gives_a_report() {
    let run = || {
        let mut plan = with_cleanup(plan());
        plan.step("a", |_| pass(5));
        plan.lanes(1)
    };
    let filtered = run().filter(|_| panic!("bang")).go();
    assert_eq!(filtered.trace, "");
    assert_says(filtered.message(), &["bang"]);
    for signalled in [run().cancel_on(explode(1)).go(), run().abort_on(explode(1)).go()] {
        assert_says(&*signalled, &["bang"]);
    }
}

#[test]
fn without_the_hook_a_panic_outside_the_steps_has_no_line_even_if_another_run_installed_it() {
    let mut plan = Plan::<Bomb>::builder("plan");
    plan.step("a", |_| pass(0));
    let plan = plan.build().unwrap();
    assert!(plan.run([Bomb]).go().failure().unwrap().location().is_some());
    assert_eq!(plan.run([Bomb]).without_panic_hook().go().failure().unwrap().location(), None);
    let filtered = plan.run([Bomb]).filter(|_| panic!("bang")).without_panic_hook();
    assert_eq!(filtered.go().failure().unwrap().location(), None);
}

#[test]
fn a_target_whose_drop_panics_counts_toward_max_failures() {
    struct Brittle(bool);

    impl Drop for Brittle {
        fn drop(&mut self) {
            assert!(!self.0, "it broke");
        }
    }

    let mut plan = Plan::builder("plan");
    plan.step("a", |_| pass(0));
    let targets = [("first", Brittle(true)), ("second", Brittle(false))];
    let run = Run::new("run").named_lanes(&plan.build().unwrap(), targets);
    assert_eq!(run.concurrency(1).max_failures(1, Stop::Drain).go().statuses(), "failed, not run");
}
