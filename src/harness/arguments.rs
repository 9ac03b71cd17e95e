//! The command line: libtest-mimic's, and what the built-in harness has beyond it.
//!
//! Cargo gives the same words to every test binary of a workspace, so refusing one of them would
//! fail a command that is right for the others.

use std::hash::{BuildHasher, RandomState};

use clap::Parser;
use libtest_mimic::{Arguments, Trial};

use super::pause;
use super::resume::ResumeFlags;
use super::shared_setups::KEEPER;
use super::stderr::say;
use super::test::Test;
use crate::hash;
use crate::variables;

pub(super) const WORKER: &str = "laneway-worker";

#[derive(Parser)]
#[command(about = "Runs laneway's tests, each of which is one run", long_about = None)]
#[command(mut_arg("nocapture", |arg| arg.hide(true)))]
pub(super) struct CommandLine {
    #[command(flatten)]
    common: Arguments,
    /// Further filters. A test runs if it matches any
    #[arg(value_name = "FILTERS")]
    more_filters: Vec<String>,
    #[command(flatten)]
    pub(super) resume: ResumeFlags,
    /// At a failure, ask whether to retry, clean up or keep, while all is still alive
    #[arg(long)]
    pub(super) pause: bool,
    /// Start no more tests after one has failed
    #[arg(long)]
    pub(super) fail_fast: bool,
    /// Run tests in random order
    #[arg(long)]
    shuffle: bool,
    /// Run tests in the order that this seed gives
    #[arg(long, value_name = "SEED")]
    shuffle_seed: Option<u64>,
    #[arg(long, hide = true)]
    ensure_time: bool,
    /// Show what tests print at once, with secrets masked
    #[arg(long, action = clap::ArgAction::Count)]
    no_capture: u8,
    /// Run the tests in this process, as a debugger needs. Nothing then outlives a test's crash
    #[arg(long)]
    force_run_in_process: bool,
    /// A worker's watcher gives this. A variable would reach the worker's own children.
    #[arg(long = WORKER, hide = true)]
    pub(super) is_worker: bool,
    #[arg(long = KEEPER, hide = true)]
    pub(super) keeper: Option<String>,
    /// Each summary has its time, and no test is meant to panic.
    #[arg(long = "report-time", alias = "exclude-should-panic", action = clap::ArgAction::Count, hide = true)]
    already_so: u8,
}

impl CommandLine {
    pub(super) fn read() -> Result<Self, String> {
        let mut line = Self::parse();
        if line.common.test_threads.is_none() {
            line.common.test_threads = variables::positive("RUST_TEST_THREADS")?;
        }
        if line.common.test_threads == Some(0) {
            return Err("--test-threads must be at least 1".to_owned());
        }
        if line.pause && !line.is_worker && !line.common.list {
            pause::check_terminal()?;
            // They would ask at once.
            line.common.test_threads = Some(1);
        }
        if line.ensure_time && !line.is_worker {
            say("warning: --ensure-time does not apply to laneway's tests: use Run::timeout");
        }
        Ok(line)
    }

    /// Whether what a test prints is shown as it comes.
    pub(super) fn echoes(&self) -> bool {
        let is_set = std::env::var_os("RUST_TEST_NOCAPTURE").is_some_and(|value| value != "0");
        self.no_capture > 0 || self.common.nocapture || is_set
    }

    pub(super) fn is_quiet(&self) -> bool {
        self.common.quiet
    }

    /// Whether tests have no workers. A debugger would not follow into one.
    pub(super) fn runs_in_process(&self) -> bool {
        #[cfg(unix)]
        return self.force_run_in_process
            || crate::process::tracer().is_some_and(|it| {
                it == "rr" || ["gdb", "lldb"].iter().any(|name| it.contains(name))
            });
        #[cfg(not(unix))]
        true
    }

    /// Puts the tests in the order asked for.
    pub(super) fn order(&self, tests: &mut [Test]) {
        let random = || self.shuffle.then(|| RandomState::new().hash_one(()));
        if let Some(seed) = self.shuffle_seed.or_else(random) {
            say(&format!("Tests are shuffled. To repeat the order, give --shuffle-seed {seed}."));
            tests.sort_by_cached_key(|test| hash::stable(seed, &[&test.name]));
        }
    }

    /// The same choice of tests for libtest-mimic, which takes one filter but any number to skip.
    pub(super) fn arguments(&self, tests: &[Test]) -> Arguments {
        let with =
            |filter: &String| Arguments { filter: Some(filter.clone()), ..self.common.clone() };
        let mut each: Vec<_> = self.more_filters.iter().map(with).collect();
        each.push(self.common.clone());
        let is_left_out = |test: &&Test| each.iter().all(|one| one.is_filtered_out(&outline(test)));
        let skip = tests.iter().filter(is_left_out).map(|test| test.name.clone()).collect();
        Arguments { filter: None, exact: true, skip, ..self.common.clone() }
    }
}

pub(super) fn is_to_run(arguments: &Arguments, test: &Test) -> bool {
    let trial = outline(test);
    !arguments.is_filtered_out(&trial) && !arguments.is_ignored(&trial)
}

/// A trial that is only asked about, never run.
pub(super) fn outline(test: &Test) -> Trial {
    Trial::test(&test.name, || Ok(())).with_ignored_flag(test.ignored)
}
