//! The command line: libtest-mimic's, and what the built-in harness has beyond it.
//!
//! Cargo gives the same words to every test binary of a workspace, so refusing one of them would
//! fail a command that is right for the others.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, CommandFactory, FromArgMatches, Parser};
use libtest_mimic::{Arguments, Trial};

use super::stderr::say;
use super::test::Test;
use crate::hash;
use crate::variables::{self, FROM, FlagValue, RESUME, SETTINGS, SWEEP, UNTIL};

pub(super) const WORKER: &str = "laneway-worker";
pub(super) const KEEPER: &str = "laneway-keeper";
pub(super) const REAPER: &str = "laneway-reaper";

#[derive(Parser)]
#[command(about = "Runs laneway's tests, each of which is one run", long_about = None)]
#[command(mut_arg("nocapture", |arg| arg.hide(true)))]
pub(super) struct CommandLine {
    #[command(flatten)]
    common: Arguments,
    /// Further filters. A test runs if it matches any
    #[arg(value_name = "FILTERS")]
    more_filters: Vec<String>,
    /// Print the lanes that would run, with their labels, steps and shards; also with --format json
    #[arg(long, conflicts_with_all = ["list", "logfile", RESUME, FROM, UNTIL, SWEEP])]
    pub(super) list_lanes: bool,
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
    #[arg(long = REAPER, hide = true)]
    pub(super) reaper: Option<String>,
    /// Each summary has its time, and no test is meant to panic.
    #[arg(long = "report-time", alias = "exclude-should-panic", action = clap::ArgAction::Count, hide = true)]
    already_so: u8,
}

/// A worker's own command line, for a silent process with that role and order.
#[cfg(unix)]
pub(super) fn again_as(role: &str, order: &str) -> std::process::Command {
    use std::process::{Command, Stdio};

    let mut command = Command::new(super::root::own_program());
    command.arg(format!("--{role}")).arg(order).stdout(Stdio::null()).stderr(Stdio::null());
    command.args(std::env::args_os().skip(1).filter(|it| *it != *format!("--{WORKER}")));
    command
}

impl CommandLine {
    pub(super) fn read() -> Result<Self, String> {
        let secrets = SETTINGS.iter().filter(|it| matches!(it.1, FlagValue::Secret));
        let secrets =
            secrets.map(|(name, _, help)| format!("Only as a variable:\n  {name} {help}"));
        let command = Self::command().args(SETTINGS.iter().filter_map(flag));
        let matches = command.after_help(secrets.collect::<Vec<_>>().join("\n")).get_matches();
        let given = |&(name, ..): &(&'static str, _, _)| {
            Some((name, matches.try_get_one::<OsString>(name).ok()??.clone()))
        };
        variables::FLAGS.get_or_init(|| SETTINGS.iter().filter_map(given).collect());
        let mut line = Self::from_arg_matches(&matches).map_err(|error| error.to_string())?;
        if line.common.test_threads.is_none() {
            line.common.test_threads = variables::positive("RUST_TEST_THREADS")?;
        }
        if line.common.test_threads == Some(0) {
            return Err("--test-threads must be at least 1".to_owned());
        }
        if line.ensure_time && !line.is_worker {
            say("warning: --ensure-time does not apply to laneway's tests: use Run::timeout");
        }
        Ok(line)
    }

    /// Whether what a test prints is shown as it comes.
    #[cfg(unix)]
    pub(super) fn echoes(&self) -> bool {
        let is_set = std::env::var_os("RUST_TEST_NOCAPTURE").is_some_and(|value| value != "0");
        self.no_capture > 0 || self.common.nocapture || is_set
    }

    /// Whether tests or their lanes are only listed.
    #[cfg(unix)]
    pub(super) fn lists(&self) -> bool {
        self.common.list || self.list_lanes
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

/// An empty value is refused, since it would overrule the variable in silence.
fn flag(&(variable, value, help): &(&'static str, FlagValue, &'static str)) -> Option<Arg> {
    let filled = |value: OsString| match value.to_string_lossy().trim().is_empty() {
        true => Err("it is empty"),
        false => Ok(value),
    };
    let flag = Arg::new(variable)
        .long(&*variables::flag_of(variable).leak())
        .help(format!("{} [env: {variable}]", help.trim()))
        .help_heading("Settings")
        .overrides_with(variable)
        .value_parser(OsStringValueParser::new().try_map(filled));
    match value {
        FlagValue::Takes(name) => Some(flag.value_name(name)),
        FlagValue::Switch => Some(
            flag.value_name("0").num_args(0..=1).require_equals(true).default_missing_value("1"),
        ),
        FlagValue::Secret => None,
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
