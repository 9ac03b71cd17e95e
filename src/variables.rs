//! Every setting that comes from the environment or the harness's command line, and reading them. Each
//! error names its variable or flag.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::sync::OnceLock;

use jiff::SignedDuration;

/// What a setting's flag takes.
#[derive(Clone, Copy)]
pub(crate) enum FlagValue {
    /// A value, with its name for the help.
    Takes(&'static str),
    /// Nothing, or `=0` to overrule a variable or a test.
    Switch,
    /// There is no flag, since other users can read a command line.
    Secret,
}

/// Declares each setting's variable as a constant. Its doc is its help.
macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:ident: $value:expr,)*) => {
        $(pub(crate) const $name: &str = concat!("LANEWAY_", stringify!($name));)*

        pub(crate) const SETTINGS: &[(&str, FlagValue, &str)] = {
            use FlagValue::*;
            &[$(($name, $value, concat!($($help),+))),*]
        };
    };
}

settings! {
    /// Run only the lanes with these names, such as `pool-3,tags/*`
    FILTER: Takes("LANES"),
    /// Run only the lanes whose labels fit, such as `smoke & !(slow | gpu)`
    SELECT: Takes("EXPRESSION"),
    /// Leave out the lanes that passed in the reports in this folder
    RERUN: Takes("FOLDER"),
    /// Run one shard: INDEX/COUNT from 1, `gitlab` or `kubernetes/COUNT`
    SHARD: Takes("SHARD"),
    /// Split the lanes between shards by `hash`, `count` or `duration:FOLDER`
    SPLIT: Takes("HOW"),
    /// Run at most this many lanes of a test at once
    CONCURRENCY: Takes("LANES"),
    /// Start the lanes that took longest last time first
    LONGEST_FIRST: Switch,
    /// Keep what a failed test has made, and go on from where an earlier run of it stopped
    RESUME: Switch,
    /// Resume, but run this step and all after it again
    FROM: Takes("STEP"),
    /// Resume, and stop once this step has passed
    UNTIL: Takes("STEP"),
    /// At a failure, ask whether to retry, clean up or keep, while all is still alive
    PAUSE: Switch,
    /// Withhold the cleanups of failed lanes
    KEEP_ON_FAILURE: Switch,
    /// Run each test this many times, each with a new seed
    REPEAT: Takes("TIMES"),
    /// Repeat the tests until one fails
    UNTIL_FAILURE: Switch,
    /// Delay the start of each step by up to this long, such as `200ms`
    JITTER: Takes("TIME"),
    /// Fix the jitter of steps and retries
    SEED: Takes("NUMBER"),
    /// Fail a test that has a warning
    FAIL_ON_WARNINGS: Switch,
    /// Write the reports here, and not in `target/laneway`
    REPORT_DIR: Takes("FOLDER"),
    /// Keep only this many of each test's earlier runs
    KEEP_EARLIER: Takes("RUNS"),
    /// Mask the values of these variables as secrets
    REDACT: Takes("NAMES"),
    /// Run no test, but remove what the runs in this folder have left
    SWEEP: Takes("FOLDER"),
    /// Bound each removal of a sweep, and its wait for a test that is still running
    SWEEP_TIMEOUT: Takes("TIME"),
    // All from here on are of distributed runs.
    /// Share each test with other machines, through this Temporal server
    TEMPORAL: Takes("ADDRESS"),
    /// What the processes of one distributed run have in common
    RUN_ID: Takes("ID"),
    /// How many lanes of a distributed test this process runs at once
    SLOTS: Takes("LANES"),
    /// How many processes a distributed run expects
    PROCESSES: Takes("NUMBER"),
    /// What the reports of a distributed run call this process
    PROCESS_NAME: Takes("NAME"),
    /// How long a distributed run waits for the processes that it expects
    JOIN_TIMEOUT: Takes("TIME"),
    /// How long this process may be out of touch with the Temporal server
    LOST_AFTER: Takes("TIME"),
    /// The namespace on the Temporal server
    TEMPORAL_NAMESPACE: Takes("NAME"),
    /// A PEM file with the authority to trust for the Temporal server
    TEMPORAL_CA: Takes("FILE"),
    /// A PEM file with this client's certificate
    TEMPORAL_CERT: Takes("FILE"),
    /// A PEM file with the key of that certificate
    TEMPORAL_KEY: Takes("FILE"),
    /// The name to expect in the Temporal server's certificate
    TEMPORAL_SERVER_NAME: Takes("NAME"),
    /// An HTTP proxy through which to reach the Temporal server
    TEMPORAL_PROXY: Secret,
    /// A key to send with each call to the Temporal server
    TEMPORAL_API_KEY: Secret,
}

/// The harness's flags, by their variables, which they overrule.
pub(crate) static FLAGS: OnceLock<BTreeMap<&'static str, OsString>> = OnceLock::new();

/// A setting's flag, without its hyphens in front.
pub(crate) fn flag_of(variable: &str) -> String {
    variable.trim_start_matches("LANEWAY_").to_ascii_lowercase().replace('_', "-")
}

/// What the user gave the setting as: its flag, or else its variable.
pub(crate) fn given_as(variable: &str) -> String {
    match FLAGS.get().is_some_and(|flags| flags.contains_key(variable)) {
        true => format!("--{}", flag_of(variable)),
        false => variable.to_owned(),
    }
}

/// CI systems set a variable to nothing where they mean to leave it out.
pub(crate) fn value(name: &str) -> Option<OsString> {
    let of_flag = FLAGS.get().and_then(|flags| flags.get(name).cloned());
    of_flag.or_else(|| env::var_os(name)).filter(|value| !value.is_empty())
}

pub(crate) fn text(name: &str) -> Result<Option<String>, String> {
    let text = value(name).map(OsString::into_string).transpose();
    let text =
        text.map_err(|value| format!("{} is {value:?}, which is not UTF-8", given_as(name)))?;
    Ok(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
}

pub(crate) fn parsed<V>(
    name: &str,
    expected: &str,
    parse: impl FnOnce(&str) -> Option<V>,
) -> Result<Option<V>, String> {
    let Some(value) = text(name)? else { return Ok(None) };
    let wrong = || format!("{} is {value:?}, but must be {expected}", given_as(name));
    parse(&value).map(Some).ok_or_else(wrong)
}

pub(crate) fn positive(name: &str) -> Result<Option<usize>, String> {
    parsed(name, "a whole number from 1", count)
}

pub(crate) fn count(text: &str) -> Option<usize> {
    text.parse().ok().filter(|&count| count > 0)
}

pub(crate) fn duration(name: &str) -> Result<Option<std::time::Duration>, String> {
    parsed(name, "a time such as 30s or 10m", |text| {
        text.parse::<SignedDuration>().ok()?.try_into().ok()
    })
}
