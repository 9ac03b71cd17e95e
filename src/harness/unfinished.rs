//! The tests that have not ended, and their reports if the process must exit without them.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;
use std::{io, process};

use super::folder::TestFolder;
use super::signals::INTERRUPTED;
use super::stderr::say_within;
use crate::guard::lock;
use crate::report::{Report, StopCause};
use crate::store::folder::{REPORT, write_report};

/// The exit code of a test binary that failed.
pub(super) const FAILED: i32 = 101;
/// How long the last message may take. Standard error may be the very thing that is stuck.
const LAST_MESSAGE: Duration = Duration::from_millis(250);

/// By the name of their run, and with whether each has claimed its folder.
pub(super) struct UnfinishedTests(Mutex<BTreeMap<String, (TestFolder, bool)>>);

impl UnfinishedTests {
    pub(super) fn new(places: impl Iterator<Item = TestFolder>) -> Self {
        Self(Mutex::new(places.map(|place| (place.run.clone(), (place, false))).collect()))
    }

    /// Claims the test's folder, so that whatever is in it from now on is this run's.
    pub(super) fn start(&self, place: &TestFolder, stand_in: &Report) -> io::Result<()> {
        let mut tests = lock(&self.0);
        place.claim(stand_in)?;
        tests.insert(place.run.clone(), (place.clone(), true));
        Ok(())
    }

    pub(super) fn finish(&self, place: &TestFolder) {
        lock(&self.0).remove(&place.run);
    }

    /// Writes what each test lacks of its reports, with no help from its runtime, and exits.
    pub(super) fn write_and_exit(&self) -> ! {
        // Held to the end, so that no test starts, and none ends the process in mid-write.
        let tests = lock(&self.0);
        let (mut code, mut texts) = (FAILED, Vec::new());
        for (place, is_claimed) in tests.values() {
            if !is_claimed || !place.has_all_reports() {
                code = INTERRUPTED;
            }
            texts.push(match write_missing(place, *is_claimed) {
                Ok(report) => place.summary(&report),
                Err(error) => format!("The reports of '{}' cannot be written: {error}", place.run),
            });
        }
        say_within(texts.join("\n\n"), LAST_MESSAGE);
        process::exit(code)
    }
}

fn write_missing(place: &TestFolder, is_claimed: bool) -> io::Result<Report> {
    if !is_claimed {
        place.claim(&place.stand_in())?;
    }
    // A run whose runtime was stuck from the start has no journal.
    let mut report = Report::load(&place.folder).unwrap_or_else(|_| place.stand_in());
    if !place.folder.join(REPORT).exists() {
        report.stopped = Some(StopCause::Aborted);
        let why = "the run did not end at the second signal, so this report is from its journal";
        report.warnings.push(why.to_owned());
        write_report(&report, &place.folder)?;
    }
    if !place.junit().exists() {
        report.write_junit(place.junit())?;
    }
    if !place.page().exists() {
        report.write_html(place.page())?;
    }
    Ok(report)
}
