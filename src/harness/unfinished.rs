//! The reports of a test whose process ends before the test does. They are made from its journal.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;
use std::{io, process};

use serde::{Deserialize, Serialize};

use super::folder::TestFolder;
use super::signals::INTERRUPTED;
use super::stderr::say_within;
use crate::error::{Class, StepError};
use crate::guard::lock;
use crate::limits::Limits;
use crate::redact::Secrets;
use crate::report::{CleanupStatus, Nanos, Report, Status, StopCause};
use crate::store::folder::{REPORT, write_report};
use crate::store::{LedgerContents, mask_again};
use crate::text::{Plain, names};

/// The exit code of a test binary that failed.
pub(super) const FAILED: i32 = 101;
/// How long the last message may take. Standard error may be the very thing that is stuck.
const LAST_MESSAGE: Duration = Duration::from_millis(250);
/// How many lines of its output the failure for a process's death has.
const LAST_LINES: usize = 10;

/// Why a test's process did not see the test through.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum EarlyEnd {
    /// It was still there soon after the second signal.
    Aborted,
    /// With how, to follow "the test's process".
    Died(String),
    /// Code blocked its thread past its limit, which passed at that time of the run.
    Blocked { who: String, since: Option<Nanos> },
}

impl EarlyEnd {
    #[cfg(unix)]
    pub(super) fn of_lanes(overdue: &[crate::watchdog::overdue::Overdue]) -> Self {
        let all: Vec<_> = overdue.iter().map(|one| &one.who).collect();
        Self::Blocked { who: names(&all), since: overdue.first().and_then(|first| first.since) }
    }

    /// What went wrong, as a sentence about the process that was to do `what`.
    pub(super) fn describe(&self, what: &str) -> String {
        match self {
            Self::Aborted => format!("the {what} did not end at the second signal"),
            Self::Died(how) => format!("the {what}'s process {how}"),
            Self::Blocked { who, .. } => format!(
                "{who} blocked its thread past its limit or cancellation, so the {what}'s process was ended; move that work to `spawn_blocking`"
            ),
        }
    }
}

/// Whoever sees to a test's end if the test cannot.
pub(super) trait Overseer: Send + Sync {
    /// Claims the test's folder, so that whatever is in it from now on is this run's.
    fn claim(&self, place: &TestFolder, stand_in: &Report) -> io::Result<()>;

    /// The end of what the test has printed. This blocks.
    fn output(&self) -> String;

    /// Has the process ended, if it is the test's own.
    fn give_up(&self, end: EarlyEnd);
}

/// A test that has not ended.
pub(super) struct Unfinished {
    place: TestFolder,
    is_claimed: bool,
}

impl Unfinished {
    pub(super) fn new(place: TestFolder) -> Self {
        Self { place, is_claimed: false }
    }

    /// Claims the test's folder, so that whatever is in it from now on is this run's.
    pub(super) fn claim(&mut self, stand_in: &Report) -> io::Result<()> {
        self.place.claim(stand_in).inspect(|()| self.is_claimed = true)
    }

    #[cfg(unix)]
    pub(super) fn claimed_folder(&self) -> Option<&std::path::Path> {
        self.is_claimed.then_some(&self.place.folder)
    }

    /// Writes its reports, and gives its summary.
    pub(super) fn conclude(&mut self, end: &EarlyEnd, output: &str, secrets: &Secrets) -> String {
        let claimed = if self.is_claimed { Ok(()) } else { self.claim(&self.place.stand_in()) };
        let place = &self.place;
        let private = LedgerContents::read(&place.folder).and_then(|ledger| ledger.private());
        private.iter().flat_map(|it| it.secrets()).for_each(|secret| _ = secrets.add(&secret));
        let is_masked = claimed.is_err() || secrets.is_empty();
        let masked =
            if is_masked { Ok(()) } else { mask_again(secrets, Some(&place.folder), None) };
        // A run whose runtime was stuck from the start has no journal.
        let loaded = claimed.is_ok().then(|| Report::load(&place.folder).ok()).flatten();
        let mut report = loaded.unwrap_or_else(|| place.stand_in());
        // This process, or a child that the worker was just starting, may still hold the run's lock.
        if std::mem::take(&mut report.is_running) {
            report.read_leftovers(&place.folder);
        }
        report.warnings.extend(masked.err().map(|error| error.to_string()));
        if !output.is_empty() {
            report.output = output.to_owned();
        } else if claimed.is_ok() {
            report.read_output(&place.folder);
        }
        let now = report.time_since_start();
        let mut fail = |message: String, at: Nanos, timeout: bool| {
            let message = message + &running(&report);
            let error = StepError::new(message, Class { timeout, ..Class::default() });
            report.fail(error, at, Limits::new().message_bytes, secrets).clone()
        };
        match end {
            EarlyEnd::Aborted if place.folder.join(REPORT).exists() => {}
            EarlyEnd::Aborted => {
                report.stopped = Some(StopCause::Aborted);
                report.warnings.push(end.describe("run") + ", so this report is from its journal");
            }
            EarlyEnd::Blocked { since, .. } => {
                _ = fail(end.describe("test"), since.unwrap_or(now), true)
            }
            EarlyEnd::Died(_) => _ = fail(end.describe("test") + &last_lines(output), now, false),
        }
        report.last_until(now);
        match claimed.and_then(|()| write_all(&report, place)) {
            Ok(()) => place.summary(&report),
            Err(error) => {
                format!("{}\nThe test's reports cannot be written: {error}", place.summary(&report))
            }
        }
    }
}

/// What the journal shows as under way, as a line to end a message with.
fn running(report: &Report) -> String {
    let mut all = Vec::new();
    for lane in report.rows().filter(|lane| !lane.is_monitor()) {
        let steps = lane.steps().filter(|step| step.status() == Status::Unknown);
        all.extend(steps.map(|step| format!("step '{}' of {}", Plain(step.name()), lane.id())));
        let cleanups = lane.cleanups().iter().filter(|one| one.status() == CleanupStatus::Running);
        all.extend(cleanups.map(|one| format!("{} of {}", one.by(), lane.id())));
    }
    if all.is_empty() { String::new() } else { format!("\nUnder way then: {}", names(&all)) }
}

pub(super) fn last_lines(output: &str) -> String {
    let output = crate::text::last(output.trim(), 4 << 10);
    let start = output.rmatch_indices('\n').nth(LAST_LINES - 1).map_or(0, |(at, _)| at + 1);
    match output[start..].trim_start().replace('\n', "\n  ") {
        lines if lines.is_empty() => lines,
        lines => format!("; its last output was:\n  {lines}"),
    }
}

/// Tries each file, since one may fit where another does not.
pub(super) fn write_all(report: &Report, place: &TestFolder) -> io::Result<()> {
    let stored = write_report(report, &place.folder);
    let (page, junit) = (report.write_html(place.page()), report.write_junit(place.junit()));
    stored.and(page).and(junit).and_then(|()| place.supersede_attempts())
}

/// All the tests of this process that have not ended, by the name of their run.
pub(super) struct UnfinishedTests(Mutex<BTreeMap<String, Unfinished>>);

impl UnfinishedTests {
    pub(super) fn new(places: impl Iterator<Item = TestFolder>) -> Self {
        Self(Mutex::new(places.map(|place| (place.run.clone(), Unfinished::new(place))).collect()))
    }

    /// Notes that a worker has claimed the test's folder.
    #[cfg(unix)]
    pub(super) fn note_claimed(&self, place: &TestFolder) {
        lock(&self.0).get_mut(&place.run).into_iter().for_each(|test| test.is_claimed = true);
    }

    /// Writes the reports of a test whose worker has ended early, and gives its summary.
    #[cfg(unix)]
    pub(super) fn conclude(
        &self,
        place: &TestFolder,
        end: &EarlyEnd,
        output: &str,
        secrets: &[String],
    ) -> String {
        let mut tests = lock(&self.0);
        let test = tests.get_mut(&place.run);
        test.map_or_else(String::new, |test| test.conclude(end, output, &Secrets::of(secrets)))
    }

    /// Writes those reports again after a sweep, with its `problem`, and gives the new summary.
    #[cfg(unix)]
    pub(super) fn amend(&self, place: &TestFolder, problem: Option<&str>) -> Option<String> {
        let _tests = lock(&self.0);
        let mut report = Report::load(&place.folder).ok().filter(|it| it.failure().is_some())?;
        let summary = place.summary(&report);
        report.warnings.extend(problem.map(|it| format!("the sweep after it failed:\n{it}")));
        write_all(&report, place).ok().map(|()| summary)
    }

    /// Adds a test again, for another of its runs.
    pub(super) fn begin(&self, place: &TestFolder) {
        lock(&self.0).insert(place.run.clone(), Unfinished::new(place.clone()));
    }

    pub(super) fn finish(&self, place: &TestFolder) {
        lock(&self.0).remove(&place.run);
    }

    /// Calls `kill`, writes what each test lacks of its reports with no help from its runtime, and exits.
    pub(super) fn write_and_exit(&self, kill: impl FnOnce()) -> ! {
        // Held to the end, so that no test starts, and none ends the process in mid-write.
        let mut tests = lock(&self.0);
        kill();
        let is_cut_short = |test: &Unfinished| !test.is_claimed || !test.place.has_all_reports();
        let code = if tests.values().any(is_cut_short) { INTERRUPTED } else { FAILED };
        let conclude =
            |test: &mut Unfinished| test.conclude(&EarlyEnd::Aborted, "", &Secrets::default());
        let texts: Vec<_> = tests.values_mut().map(conclude).collect();
        say_within(texts.join("\n\n"), LAST_MESSAGE);
        process::exit(code)
    }
}

/// Tests that run in the harness's first process have nobody to capture their output or to end them.
impl Overseer for UnfinishedTests {
    fn claim(&self, place: &TestFolder, stand_in: &Report) -> io::Result<()> {
        lock(&self.0).get_mut(&place.run).map_or(Ok(()), |test| test.claim(stand_in))
    }

    fn output(&self) -> String {
        String::new()
    }

    fn give_up(&self, _: EarlyEnd) {}
}
