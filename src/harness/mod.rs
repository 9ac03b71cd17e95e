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
//! [The manual](crate::manual::harness) describes the folders, the flags and variables that choose what runs,
//! and what signals do. It also has [jobs to copy](crate::manual::ci) for CI.

mod arguments;
mod command;
mod dead_servers;
mod exclusive;
mod execute;
mod folder;
mod json;
mod leftovers;
#[cfg(unix)]
mod link;
mod listing;
mod logs;
mod other_runs;
#[cfg(unix)]
mod output;
mod panics;
mod pattern;
mod pause;
#[cfg(unix)]
mod printer;
#[cfg(unix)]
mod reaper;
mod repeat;
mod rerun;
mod resume;
mod root;
mod runner;
mod settings;
mod shared_setups;
mod signals;
mod stderr;
mod suite;
mod sweep;
mod test;
mod unfinished;
#[cfg(unix)]
mod watcher;
#[cfg(unix)]
mod worker;

use std::panic::Location;
use std::sync::Arc;
use std::{process, thread};

use libtest_mimic::{Arguments, FormatSetting};

use self::arguments::{CommandLine, is_to_run};
use self::execute::SuiteContext;
use self::repeat::Repeater;
use self::settings::EnvSettings;
use self::stderr::say;
use self::suite::Suite;
use self::sweep::SweepTask;
pub use self::test::Test;
use self::unfinished::FAILED;
use crate::cx::Kinds;
use crate::run::Run;
use crate::shape::first_repeat;

/// Lists or runs the tests as the command line asks, and exits: with 0 if all passed, else 101.
///
/// Call it from the test file's own `main`: reports are named for the file that calls it. Each test
/// runs in a [worker](crate::manual::harness#workers), a second process of the same binary, so `main`
/// runs again for each and should do little else. Since this never returns, the caller's locals are not
/// dropped: tear things down in a cleanup.
#[track_caller]
pub fn main(tests: impl IntoIterator<Item = Test>) -> ! {
    let has_passed = run_all(Location::caller().file(), tests.into_iter().collect());
    let has_passed = has_passed.inspect_err(|problem| say(&format!("error: {problem}")));
    process::exit(if has_passed == Ok(true) { 0 } else { FAILED })
}

fn run_all(file: &str, mut tests: Vec<Test>) -> Result<bool, String> {
    check_names(&tests)?;
    let (line, to_sweep) = (CommandLine::read()?, settings::folder_to_sweep()?);
    let mut kinds = Kinds::default();
    tests.iter().for_each(|test| kinds.extend(&test.kinds));
    let context = SuiteContext {
        suite: folder::suite_name(file),
        file: file.to_owned(),
        root: Default::default(),
        invocation: Default::default(),

        settings: EnvSettings::from_env(),
        signals: Default::default(),
        secrets: Default::default(),
        kinds,
        secrets_of_tests: tests.iter().flat_map(|test| test.secrets.clone()).collect(),
        shows_progress: !line.is_quiet(),
        is_worker: line.is_worker,
        turns: Default::default(),
    };
    #[cfg(unix)]
    if line.is_worker {
        worker::main(context, tests);
    } else if let Some(order) = &line.keeper {
        return suite::keep(context, order);
    } else if let Some(folders) = &line.reaper {
        return reaper::main(folders).map(|()| true).map_err(|error| error.to_string());
    }
    // Each run tells of any that cannot be masked.
    context.secrets.add_from_environment();
    let (mut arguments, to_run) = if to_sweep.is_some() {
        // The one test that a runner then sees is never built.
        tests = vec![Test::new("sweep", async || Ok(Run::new("sweep")))];
        (sweep::arguments(line.arguments(&[])), Vec::new())
    } else {
        line.order(&mut tests);
        let arguments = line.arguments(&tests);
        let to_run = tests.iter().filter(|test| is_to_run(&arguments, test));
        let to_run: Vec<_> = to_run.map(|test| test.name.clone()).collect();
        (arguments, to_run)
    };
    if line.list_lanes || (arguments.list && context.settings.selects() && to_sweep.is_none()) {
        return list(context, &line, tests, arguments);
    }
    // Listing tests starts nothing.
    let is_idle = arguments.list || (to_run.is_empty() && to_sweep.is_none());
    let repeater = match is_idle || to_sweep.is_some() {
        true => None,
        false => share_threads(&context.settings, &line, &mut arguments, to_run.len())?,
    };
    let suite = (!is_idle).then(|| start(context, &line, &to_run, repeater));
    let suite = suite.transpose()?.map(Arc::new);
    let for_end = suite.clone();
    let run = move |test| match (suite.as_ref().expect("a test is to run"), &to_sweep) {
        (suite, Some(folder)) => suite.sweep(SweepTask::asked(folder)),
        (suite, None) => suite.run(test),
    };
    let has_passed = runner::run_all(tests, arguments, line.fail_fast, Box::new(run));
    Ok(for_end.is_none_or(|suite| suite.finish()) && has_passed)
}

fn start(
    context: SuiteContext,
    line: &CommandLine,
    tests: &[String],
    repeater: Option<Repeater>,
) -> Result<Suite, String> {
    execute::on_own_thread(|| {
        Suite::start(context, line, tests, repeater)
            .map_err(|error| format!("cannot listen for signals: {error}"))
    })
}

/// Settles how many of the `tests` run at once. Those that are repeated all start, and then take turns.
fn share_threads(
    settings: &EnvSettings,
    line: &CommandLine,
    arguments: &mut Arguments,
    tests: usize,
) -> Result<Option<Repeater>, String> {
    if settings.pauses {
        pause::check_terminal()?;
        // They would ask at once.
        arguments.test_threads = Some(1);
    }
    let cores = || thread::available_parallelism().map_or(1, usize::from);
    let repeater = Repeater::new(settings, arguments.test_threads.unwrap_or_else(cores));
    if repeater.is_some() && line.runs_in_process() {
        return Err(
            "a test can be repeated only in workers, since it is built once in each process"
                .to_owned(),
        );
    } else if settings.until_failure {
        arguments.test_threads = Some(tests);
    }
    Ok(repeater)
}

/// Builds the tests that are asked for, to list their lanes or to list those that have a selected one.
fn list(
    context: SuiteContext,
    line: &CommandLine,
    tests: Vec<Test>,
    mut arguments: Arguments,
) -> Result<bool, String> {
    let (suite, mut listings, mut outlines) =
        (start(context, line, &[], None)?, Vec::new(), Vec::new());
    for test in tests {
        let name = test.name.clone();
        outlines.push(arguments::outline(&test));
        // A runner lists the ignored tests whether or not they are to run, and theirs may be costly builders.
        if is_to_run(&arguments, &test) && !(arguments.list && test.ignored) {
            match suite.list(test) {
                Ok(listing) => listings.push((name, listing)),
                Err(why) if line.list_lanes || suite.is_interrupted() => {
                    return Err(format!("cannot list the lanes of '{name}': {why}"));
                }
                // It stays in the list, and fails with a report.
                Err(_) => {}
            }
        }
    }
    if line.list_lanes {
        return listing::print(&listings, arguments.format == Some(FormatSetting::Json))
            .map(|()| true);
    }
    arguments.skip.extend(listings.into_iter().filter(|it| it.1.selects_none).map(|it| it.0));
    Ok(runner::list(arguments, outlines))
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
