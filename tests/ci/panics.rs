//! Panics that no lane catches.
#![allow(clippy::unit_arg, reason = "`Ok(drop(..))` keeps a step to one line")]

use laneway::harness::{self, Test};
use laneway::{Plan, Report, Retry, Run, StepResult};
use tokio::sync::Barrier;

use crate::support::*;

tests!(
    a_panic_in_a_task_or_thread_is_one_failure_with_its_line_and_cure,
    a_panic_that_its_test_allows_is_one_warning_with_its_line,
    the_variable_turns_an_allowed_panic_into_a_failure,
    a_panic_that_a_lane_caught_or_another_tests_task_had_fails_no_test,
    an_allowed_panic_of_a_plain_thread_fails_no_other_test,
);

pub fn fixture() {
    static BOTH_RUNNING: std::sync::LazyLock<Barrier> =
        std::sync::LazyLock::new(|| Barrier::new(2));
    async fn meet() -> StepResult {
        BOTH_RUNNING.wait().await;
        Ok(())
    }

    let strays = async || -> StepResult<Run> {
        let mut plan = Plan::<u32>::builder("p");
        plan.step("task", async |_| Ok(drop(tokio::spawn(async { panic!("lost quorum") }).await)));
        plan.step("thread", async |_| Ok(drop(std::thread::spawn(|| panic!("torn write")).join())));
        Ok(plan.build()?.run(1..=3))
    };
    let guilty = async || -> StepResult<Run> {
        let mut plan = Plan::<u32>::builder("p");
        plan.step("meet", |_| meet());
        plan.step("task", async |_| Ok(drop(tokio::spawn(async { panic!("lost quorum") }).await)));
        plan.step("part", |_| meet());
        Ok(plan.build()?.run([1]))
    };
    let innocent = async || -> StepResult<Run> {
        let mut plan = Plan::<u32>::builder("p");
        plan.step("meet", |_| meet());
        plan.step("flake", async |cx| Ok(assert!(cx.attempt() > 1)))
            .retry(Retry::attempts(2).fixed(std::time::Duration::ZERO));
        plan.step("part", |_| meet());
        Ok(plan.build()?.run([1]))
    };
    harness::main([
        Test::new("strays", strays),
        Test::new("allowed", strays).allow_panics(),
        Test::new("beside_allowing", async || beside(true)).allow_panics(),
        Test::new("beside_strict", async || beside(false)),
        Test::new("pair_guilty", guilty),
        Test::new("pair_innocent", innocent),
    ])
}

/// One of two tests that would be running at the moment of the panic, if the harness let them.
fn beside(panics: bool) -> StepResult<Run> {
    static BOTH_RUNNING: std::sync::LazyLock<Barrier> =
        std::sync::LazyLock::new(|| Barrier::new(2));
    let try_to_meet = async |_| {
        let patience = std::time::Duration::from_millis(300);
        Ok(drop(tokio::time::timeout(patience, BOTH_RUNNING.wait()).await))
    };
    let mut plan = Plan::<u32>::builder("p");
    plan.step("meet", try_to_meet);
    plan.step("thread", async move |_| {
        Ok(drop(std::thread::spawn(move || assert!(!panics)).join()))
    });
    plan.step("part", try_to_meet);
    Ok(plan.build()?.run([1]))
}

fn report(job: &Job, test: &str) -> Report {
    Report::load(job.path("reports/ci-panics").join(test)).unwrap()
}

fn a_panic_in_a_task_or_thread_is_one_failure_with_its_line_and_cure() {
    let job = Job::new();
    job.start("panics", &["strays"], &[]).end().exits(101).says("`Test::allow_panics`");
    let report = report(&job, "strays");
    assert_eq!((report.run_failures().len(), report.warnings().len()), (2, 0), "{report}");
    for (failure, text) in report.run_failures().iter().zip(["lost quorum", "torn write"]) {
        assert_has(failure.message(), &format!("panicked 3 times outside any step: {text}"));
        assert_has(failure.message(), "`Test::allow_panics`");
        let (file, line) = failure.location().map(|at| (at.0, at.1 as usize)).unwrap();
        assert_eq!(file, file!());
        assert_has(include_str!("panics.rs").lines().nth(line - 1).unwrap(), text);
    }
}

fn a_panic_that_its_test_allows_is_one_warning_with_its_line() {
    let job = Job::new();
    job.start("panics", &["allowed"], &[]).end().exits(0).says("Warnings");
    let report = report(&job, "allowed");
    let warnings: Vec<_> = report.warnings().collect();
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert_has(warnings[0], "panicked 3 times outside any step: lost quorum");
    assert_has(warnings[0], "at tests/ci/panics.rs:");
    assert_has(warnings[1], "torn write");
}

fn the_variable_turns_an_allowed_panic_into_a_failure() {
    let strict = |value| {
        Job::new().start("panics", &["allowed"], &[("LANEWAY_FAIL_ON_WARNINGS", value)]).end()
    };
    strict("1").exits(101).says("fail_on_warnings is set, and the run has 2 warnings");
    strict("maybe").exits(101).says("LANEWAY_FAIL_ON_WARNINGS is \"maybe\"");
}

fn a_panic_that_a_lane_caught_or_another_tests_task_had_fails_no_test() {
    let job = Job::new();
    job.start("panics", &["pair", "--test-threads=2", "--force-run-in-process"], &[])
        .end()
        .exits(101);
    let (guilty, innocent) = (report(&job, "pair_guilty"), report(&job, "pair_innocent"));
    assert_has(guilty.failure().unwrap().message(), "lost quorum");
    assert_eq!((innocent.passed(), innocent.warnings().len()), (true, 0));
}

fn an_allowed_panic_of_a_plain_thread_fails_no_other_test() {
    for flag in ["--quiet", "--force-run-in-process"] {
        let job = Job::new();
        job.start("panics", &["beside", "--test-threads=2", flag], &[]).end().exits(0);
        let count = |test| report(&job, test).warnings().len();
        assert_eq!((count("beside_allowing"), count("beside_strict")), (1, 0));
    }
}
