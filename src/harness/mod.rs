//! Runs as tests, under `cargo test` and `cargo nextest run`.
//!
//! Declare a test file with `harness = false`, and have it name its runs:
//!
//! ```toml
//! [[test]]
//! name = "e2e"
//! harness = false
//! ```
//!
//! ```no_run
//! use laneway::harness::{self, Test};
//! use laneway::{Plan, Run, StepResult, ensure};
//!
//! fn main() {
//!     harness::main([Test::new("regions", regions)])
//! }
//!
//! async fn regions() -> StepResult<Run> {
//!     let mut plan = Plan::<&str>::builder("regions");
//!     plan.step("has a zone", async |cx| {
//!         ensure!(cx.target().contains('-'), "no zone in {}", cx.target());
//!         Ok(())
//!     });
//!     Ok(plan.build()?.run(["eu-west", "us-east"]))
//! }
//! ```
//!
//! Each test writes its report, page and JUnit file to `target/laneway/<file>/<test>/`. The harness
//! names the run `<file>::<test>`, and replaces any [`report_dir`](crate::Run::report_dir),
//! [`html`](crate::Run::html) or [`junit`](crate::Run::junit) of the run's own.
//!
//! [The manual](crate::manual::harness) describes the folders, the variables that choose what runs,
//! and what signals do. It also has [jobs to copy](crate::manual::ci) for CI.

mod arguments;
mod folder;
mod other_runs;
mod panics;
mod pattern;
mod rerun;
mod root;
mod runner;
mod settings;
mod signals;
mod stderr;
mod suite;
mod sweep;
mod test;
mod unfinished;

use std::panic::Location;
use std::process;
use std::sync::LazyLock;

use self::arguments::{CommandLine, is_to_run};
use self::runner::TestRunner;
use self::stderr::say;
use self::suite::Suite;
pub use self::test::Test;
use self::unfinished::FAILED;
use crate::shape::first_repeat;

/// Lists or runs the tests as the command line asks, and exits: with 0 if all passed, else 101.
///
/// Call it from the test file's own `main`: reports are named for the file that calls it. It
/// installs the process's signal handlers and laneway's panic hook. Since it never returns, the
/// caller's locals are not dropped: tear things down in a cleanup.
#[track_caller]
pub fn main(tests: impl IntoIterator<Item = Test>) -> ! {
    let mut tests: Vec<_> = tests.into_iter().collect();
    let read = || Ok((CommandLine::read()?, settings::folder_to_sweep()?));
    let (line, to_sweep) = check_names(&tests).and_then(|()| read()).unwrap_or_else(|problem| {
        say(&format!("error: {problem}"));
        process::exit(FAILED)
    });
    if let Some(folder) = to_sweep {
        let run = Box::new(move |test: Test| sweep::run(&folder, test.kinds));
        let runner = TestRunner::new(vec![sweep::stand_in(&tests)], false, run);
        process::exit(if runner.run_all(sweep::arguments(line.arguments(&[]))) {
            0
        } else {
            FAILED
        })
    }
    // A sweep has the kinds of all the tests.
    let kinds: Vec<_> = sweep::stand_in(&tests).kinds.names().collect();
    line.order(&mut tests);
    let (arguments, file) = (line.arguments(&tests), Location::caller().file());
    let to_run = tests.iter().filter(|test| is_to_run(&arguments, test));
    let to_run: Vec<_> = to_run.map(|test| test.name.clone()).collect();
    // Started by the first test, so that listing tests starts nothing.
    let suite = LazyLock::new(move || Suite::start(file, &to_run, kinds));
    let runner = TestRunner::new(tests, line.fail_fast, Box::new(move |test| suite.run(test)));
    process::exit(if runner.run_all(arguments) { 0 } else { FAILED })
}

fn check_names(tests: &[Test]) -> Result<(), String> {
    let mut names = tests.iter().map(|test| test.name.as_str());
    if let Some(name) = first_repeat(names.clone()) {
        return Err(format!("two tests are named {name:?}"));
    }
    // Runners read the list of tests line by line, and pass a name back as an argument.
    let is_unusable = |name: &&str| {
        name.trim().is_empty() || name.starts_with('-') || name.contains(char::is_control)
    };
    match names.find(is_unusable) {
        Some(name) => Err(format!(
            "{name:?} cannot name a test: it is blank, starts with '-' or has a control character"
        )),
        None => Ok(()),
    }
}
