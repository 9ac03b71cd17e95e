//! A sweep as the harness runs it: for `LANEWAY_SWEEP`, or unasked before a test and after its crash.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use libtest_mimic::Arguments;
use serde::{Deserialize, Serialize};

use super::dead_servers;
use super::execute::{SHUTDOWN, SuiteContext, TestResult, runtime};
use super::panics::PanicLog;
use super::signals::{ABORT, CANCEL};
use super::stderr::say;
use crate::error::StepError;
use crate::report::{CleanupStatus, Report};
use crate::sweep::Sweep;
use crate::text::{Count, Plain};

#[derive(Serialize, Deserialize)]
pub(super) struct SweepTask {
    folder: OsString,
    /// The runs under it to remove from, if nobody asked for the sweep.
    only: Option<Vec<OsString>>,
    secrets: Vec<String>,
    /// Whether nobody will see its result, as with a keeper's.
    pub(super) is_unheard: bool,
}

impl SweepTask {
    pub(super) fn asked(folder: &Path) -> Self {
        Self { folder: folder.into(), only: None, secrets: Vec::new(), is_unheard: false }
    }

    pub(super) fn unasked(root: &Path, runs: Vec<PathBuf>, secrets: Vec<String>) -> Self {
        Self {
            folder: root.into(),
            only: Some(runs.into_iter().map(Into::into).collect()),
            secrets,
            is_unheard: false,
        }
    }
}

/// Picks the sweep whichever tests were asked for, so that a job's own command will do.
pub(super) fn arguments(given: Arguments) -> Arguments {
    // nextest lists the ignored tests apart.
    let ignored = given.ignored && given.list;
    Arguments { filter: None, skip: Vec::new(), ignored, ..given }
}

/// It writes no report, which would be taken for a test's.
pub(super) fn run(
    context: &SuiteContext,
    SweepTask { folder, only, secrets, is_unheard }: SweepTask,
) -> TestResult {
    let (SuiteContext { settings, signals, kinds, .. }, is_asked) = (context, only.is_none());
    let panics = PanicLog::start();
    let runtime = runtime(&panics, &Default::default()).map_err(|error| error.to_string())?;
    let only = only.map(|runs| runs.into_iter().map(Into::into).collect());
    let setups = context.shared_setups();
    let mut sweep = Sweep::new(&folder).of_harness(kinds.clone(), only).checking(move |state| {
        let (servers, reports) = (setups.servers_to_stop(state)?, setups.reports().to_owned());
        Some(Box::new(move || servers.record_failed_stops(&reports, !is_unheard)))
    });
    sweep = secrets.iter().chain(&context.secrets_of_tests).fold(sweep, Sweep::redact);
    if let Some(limit) = settings.sweep_timeout {
        sweep = sweep.cleanup_timeout(limit).wait_timeout(limit);
    }
    // The test is waiting, and the next of its runs can try again.
    if !is_asked {
        sweep = sweep.wait_timeout(Duration::from_secs(1));
    }
    let mut run = settings
        .apply_to_sweep(sweep.run())
        .findings_from(move |run| panics.add_to(run, false))
        .abort_on(signals.reached(ABORT));
    if context.shows_progress {
        run = run.progress();
    }
    // An unasked sweep stands for cleanups, which the first signal does not stop.
    if is_asked {
        // A bad value for the tests, such as a shard's, must not keep their resources from removal.
        settings.problems.iter().for_each(|problem| say(&format!("warning: {problem}")));
        // By its end, it has waited for the keepers.
        run = run.cancel_on(signals.reached(CANCEL)).findings_from(move |run| {
            let deaths = dead_servers::take_untold(folder.as_ref());
            deaths.into_iter().for_each(|death| run.fail(StepError::without_line(death)));
        });
    }
    let report = runtime.block_on(async { run.await });
    runtime.shutdown_timeout(SHUTDOWN);

    match (report.passed(), removed(&report)) {
        (true, removed) if !is_asked => Ok(removed),
        (true, removed) => Ok(format!("{removed}\n\n{report}")),
        (false, removed) => Err(format!("{removed}\n\n{report}")),
    }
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
