//! What `LANEWAY_SWEEP` runs in place of the tests.

use std::path::Path;

use libtest_mimic::Arguments;

use super::panics::PanicLog;
use super::settings::EnvSettings;
use super::signals::SignalCount;
use super::stderr::say;
use super::suite::{SHUTDOWN, runtime};
use super::test::Test;
use crate::report::{CleanupStatus, Report};
use crate::run::Run;
use crate::sweep::{Kinds, Sweep};
use crate::text::{Count, Plain};

/// The one test that a runner sees, with the kinds of all the others. It is never built.
pub(super) fn stand_in(tests: &[Test]) -> Test {
    let mut kinds = Kinds::default();
    tests.iter().for_each(|test| kinds.extend(&test.kinds));
    Test { kinds, ..Test::new("sweep", async || Ok(Run::new("sweep"))) }
}

/// Picks the sweep whichever tests were asked for, so that a job's own command will do.
pub(super) fn arguments(given: Arguments) -> Arguments {
    // nextest lists the ignored tests apart.
    let ignored = given.ignored && given.list;
    Arguments { filter: None, skip: Vec::new(), ignored, ..given }
}

/// It writes no report, which would be taken for a test's. The error is what the runner prints.
pub(super) fn run(folder: &Path, kinds: Kinds) -> Result<(), String> {
    let settings = EnvSettings::from_env();
    // A bad value for the tests, such as a shard's, must not keep their resources from removal.
    settings.problems.iter().for_each(|problem| say(&format!("warning: {problem}")));
    // A sweep loses nothing by an exit.
    let signals = SignalCount::listen(|| std::process::exit(super::signals::INTERRUPTED));
    let signals = signals.map_err(|error| format!("cannot listen for signals: {error}"))?;
    let panics = PanicLog::start();
    let runtime = runtime(&panics, &Default::default()).map_err(|error| error.to_string())?;
    let run = settings
        .apply_to_sweep(Sweep::new(folder).with_kinds(kinds).run())
        .progress()
        .findings_from(move |run| panics.add_to(run, false))
        .cancel_on(signals.clone().first())
        .abort_on(signals.second());
    let report = runtime.block_on(async { run.await });
    runtime.shutdown_timeout(SHUTDOWN);

    let text = format!("{}\n\n{report}", removed(&report));
    report.passed().then(|| say(&text)).ok_or(text)
}

fn removed(report: &Report) -> String {
    /// How many are named.
    const LINES: usize = 50;

    let all = report.lanes().iter().flat_map(|lane| lane.cleanups().iter().rev());
    let passed: Vec<_> = all.filter(|one| one.status() == CleanupStatus::Passed).collect();
    let mut text = format!("The sweep removed {}.", Count(passed.len(), "resource"));
    for cleanup in passed.iter().take(LINES) {
        text += &format!("\n  {}", Plain(cleanup.name().trim_start_matches("remove ")));
    }
    if passed.len() > LINES {
        text += &format!("\n  and {}", Count(passed.len() - LINES, "other"));
    }
    text
}
