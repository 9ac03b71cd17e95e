//! Panics that no lane catches.
#![allow(clippy::unit_arg, reason = "`Ok(drop(..))` keeps a step to one line")]

use laneway::harness::{self, Test};
use laneway::{Plan, Report, Retry, Run, StepResult};
use tokio::sync::Barrier;

use crate::support::*;

tests!(
    a_panic_in_a_task_or_thread_is_one_warning_with_its_line,
    the_variable_turns_it_into_a_failure,
    a_panic_that_a_lane_caught_or_another_tests_task_had_is_no_warning,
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
        Test::new("pair_guilty", guilty),
        Test::new("pair_innocent", innocent),
    ])
}

fn report(job: &Job, test: &str) -> Report {
    Report::load(job.path("reports/ci-panics").join(test)).unwrap()
}

fn a_panic_in_a_task_or_thread_is_one_warning_with_its_line() {
    let job = Job::new();
    job.start("panics", &["strays"], &[]).end().exits(0).says("Warnings");
    let report = report(&job, "strays");
    let warnings: Vec<_> = report.warnings().collect();
    assert_eq!(warnings.len(), 2, "{warnings:?}");
    assert_has(
        warnings[0],
        "panicked 3 times outside any step: lost quorum (at tests/ci/panics.rs:",
    );
    assert_has(warnings[1], "torn write");
}

fn the_variable_turns_it_into_a_failure() {
    let strict = |value| {
        Job::new().start("panics", &["strays"], &[("LANEWAY_FAIL_ON_WARNINGS", value)]).end()
    };
    strict("1").exits(101).says("fail_on_warnings is set, and the run has 2 warnings");
    strict("maybe").exits(101).says("LANEWAY_FAIL_ON_WARNINGS is \"maybe\"");
}

fn a_panic_that_a_lane_caught_or_another_tests_task_had_is_no_warning() {
    let job = Job::new();
    job.start("panics", &["pair", "--test-threads=2"], &[]).end().exits(0);
    let count = |test| report(&job, test).warnings().len();
    assert_eq!((count("pair_guilty"), count("pair_innocent")), (1, 0));
}
