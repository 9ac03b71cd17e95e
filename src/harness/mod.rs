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
//! # Environment
//!
//! An empty variable counts as unset. A bad value fails each test, by name, before it is built.
//!
//! | Variable | Example | Effect |
//! |---|---|---|
//! | `LANEWAY_FILTER` | `pool-3,tags/*` | Only lanes whose `name` or `plan/name` is in the list; `*` is any text |
//! | `LANEWAY_CONCURRENCY` | `4` | [`Run::concurrency`](crate::Run::concurrency) |
//! | `LANEWAY_SEED` | `42` | [`Run::seed`](crate::Run::seed) |
//! | `LANEWAY_SHARD` | `2/3`, `gitlab`, `kubernetes/3` | [`Run::shard`](crate::Run::shard); the last two read `CI_NODE_INDEX` and `JOB_COMPLETION_INDEX` |
//! | `LANEWAY_RERUN` | `downloads/` | [`Run::rerun`](crate::Run::rerun), with this test's report from anywhere in that folder |
//! | `LANEWAY_KEEP_ON_FAILURE` | `1` | [`Run::keep_on_failure`](crate::Run::keep_on_failure) |
//! | `LANEWAY_REPORT_DIR` | `/reports` | Replaces `target/laneway` |
//!
//! # Signals
//!
//! At the first SIGINT or SIGTERM, running lanes take snapshots, are cancelled and clean up. The
//! second gives up the cleanups. Reports are written either way, and tests that had not started
//! fail. A third ends the process at once.

mod folder;
mod pattern;
mod rerun;
mod settings;
mod signals;
mod stderr;
mod suite;
mod test;

use std::panic::Location;
use std::sync::Arc;

use libtest_mimic::{Arguments, Trial};

use self::stderr::say;
use self::suite::Suite;
pub use self::test::Test;
use crate::shape::first_repeat;

/// The exit code of a test binary that failed.
const FAILED: i32 = 101;

/// Lists or runs the tests as the command line asks, and exits: with 0 if all passed, else 101.
///
/// Call it from the test file's own `main`: reports are named for the file that calls it. It
/// installs the process's signal handlers and laneway's panic hook. Since it never returns, the
/// caller's locals are not dropped: tear things down in a cleanup.
#[track_caller]
pub fn main(tests: impl IntoIterator<Item = Test>) -> ! {
    let tests: Vec<_> = tests.into_iter().collect();
    let suite = Arc::new(Suite::new(Location::caller().file()));
    let arguments = check_names(&tests).and_then(|()| arguments()).unwrap_or_else(|problem| {
        say(&format!("error: {problem}"));
        std::process::exit(FAILED)
    });
    let trial = |test: Test| {
        let (suite, name, ignored) = (suite.clone(), test.name.clone(), test.ignored);
        Trial::test(name, move || Ok(suite.run(test)?)).with_ignored_flag(ignored)
    };
    let trials = tests.into_iter().map(trial).collect();
    // The caller's thread may be inside `#[tokio::main]`, where no other runtime can start.
    let runner = std::thread::spawn(move || libtest_mimic::run(&arguments, trials));
    runner.join().unwrap_or_else(|_| std::process::exit(FAILED)).exit()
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

/// The command line, with two habits from the built-in harness that libtest-mimic lacks.
fn arguments() -> Result<Arguments, String> {
    let words = std::env::args_os().filter(|word| word != "--no-capture");
    let mut arguments = Arguments::from_iter(words);
    if arguments.test_threads.is_none() {
        arguments.test_threads = settings::positive("RUST_TEST_THREADS")?;
    }
    if arguments.test_threads == Some(0) {
        return Err("--test-threads must be at least 1".to_owned());
    }
    Ok(arguments)
}
