//! Running one test, from its builder to its verdict.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use futures::future::{Either, select};
use jiff::Timestamp;

use super::folder::{self, TestFolder};
use super::rerun;
use super::settings::{EnvSettings, RERUN};
use super::signals::SignalCount;
use super::stderr::say;
use super::test::{BuildFn, Test};
use crate::error::StepResult;
use crate::guard;
use crate::limits::Limits;
use crate::report::{Header, Report, Selection, Shard};
use crate::run::{Run, refusal};
use crate::text::Count;

/// How long a test's runtime is given for blocking tasks that outlive the run.
const SHUTDOWN: Duration = Duration::from_secs(2);

/// What the tests of one binary share.
pub(super) struct Suite {
    name: String,
    root: PathBuf,
    settings: EnvSettings,
    /// Started by the first test, so that listing tests starts nothing.
    signals: OnceLock<io::Result<SignalCount>>,
}

impl Suite {
    pub(super) fn new(file: &str) -> Self {
        let settings = EnvSettings::from_env();
        let root = settings.report_dir.clone().unwrap_or_else(folder::default_root);
        Self { name: folder::suite_name(file), root, settings, signals: OnceLock::new() }
    }

    /// The error is what the runner prints for a failed test.
    pub(super) fn run(&self, test: Test) -> Result<(), String> {
        let signals = self.signals.get_or_init(SignalCount::listen);
        let place = TestFolder::new(&self.root, &self.name, &test.name, &self.settings);
        // Read first, since it may be the very report that is about to be moved aside.
        let earlier = self.earlier(&place);
        let unwritable = |error| format!("the test's reports cannot be written: {error}");

        // If the process is killed while the run is being built, this is what remains.
        let (mut stand_in, started) = (stand_in(&place), Instant::now());
        place.claim(&stand_in).map_err(unwritable)?;
        say(&format!("Reports of '{}' go to {}", place.run, place.folder.display()));

        let outcome = earlier.and_then(|earlier| {
            let cannot_listen = |error| refusal(format!("cannot listen for signals: {error}"));
            self.drive(test.build, &place, earlier, signals.as_ref().map_err(cannot_listen)?)
        });
        let report = match outcome {
            Ok(report) => report,
            Err(error) => {
                stand_in.duration = started.elapsed().into();
                stand_in.fail(error, stand_in.duration, Limits::new().message_bytes);
                let written = write_all(&stand_in, &place);
                written.map_err(|error| format!("{stand_in}\n\n{}", unwritable(error)))?;
                stand_in
            }
        };
        conclude(&report, &place)
    }

    /// Refuses bad settings, and gives the report to rerun from, if there is to be one.
    fn earlier(&self, place: &TestFolder) -> StepResult<Option<Report>> {
        if !self.settings.problems.is_empty() {
            return Err(refusal(self.settings.problems.join("\n")));
        }
        let Some(tree) = &self.settings.rerun else { return Ok(None) };
        let earlier = rerun::earlier(tree, place)
            .map_err(|error| refusal(format!("{RERUN} cannot be used: {error}")))?;
        let lanes = earlier.iter().flat_map(Report::lanes);
        say(&match lanes.filter(|lane| lane.status().is_success()).count() {
            0 => format!("{RERUN} shows no lanes of '{}' to leave out, so all run.", place.run),
            done => format!("{RERUN} leaves out {} of '{}'.", Count(done, "lane"), place.run),
        });
        Ok(earlier)
    }

    /// Builds the run and awaits it. An error means that it never started.
    fn drive(
        &self,
        build: BuildFn,
        place: &TestFolder,
        earlier: Option<Report>,
        signals: &SignalCount,
    ) -> StepResult<Report> {
        let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build();
        let runtime =
            runtime.map_err(|error| refusal(format!("cannot start a runtime: {error}")))?;
        guard::install_hook();
        let built = guard::catch(|| runtime.block_on(built(build, signals.clone())));
        let report = built.flatten().and_then(|run| {
            let mut run = self.settings.apply(run).renamed(&place.run);
            if let Some(earlier) = earlier {
                run = run.rerun(&earlier);
            }
            let run = run
                .report_dir(&place.folder)
                .html(place.page())
                .junit(place.junit())
                .snapshot_on_cancel()
                .cancel_on(signals.clone().first())
                .abort_on(signals.clone().second());
            place.remove_stand_in()?;
            Ok(runtime.block_on(async { run.await }))
        });
        runtime.shutdown_timeout(SHUTDOWN);
        report
    }
}

/// The builder's run, unless a signal comes first.
async fn built(build: BuildFn, signals: SignalCount) -> StepResult<Run> {
    // The signal is polled first, so a test that comes after one is not even built.
    match select(pin!(signals.first()), build()).await {
        Either::Left(_) => Err(refusal("interrupted before the run started".to_owned())),
        Either::Right((run, _)) => run.map_err(|error| error.context("cannot build the run")),
    }
}

/// The report of a run that has not started, and so has not passed.
fn stand_in(place: &TestFolder) -> Report {
    let shard = place.shard.map(|(index, of)| Shard { index, of });
    let selection = Selection { shard, ..Selection::default() };
    let name = place.run.as_str().into();
    Report::new(Header {
        name,
        started: Timestamp::now(),
        seed: 0,
        selection,
        plans: Default::default(),
    })
}

fn write_all(report: &Report, place: &TestFolder) -> io::Result<()> {
    place.remove_stand_in()?;
    report.save(&place.folder)?;
    report.write_junit(place.junit())?;
    report.write_html(place.page())
}

fn conclude(report: &Report, place: &TestFolder) -> Result<(), String> {
    let mut text = format!("{report}\n");
    let files =
        [("Report", place.folder.clone()), ("Page", place.page()), ("JUnit", place.junit())];
    for (label, path) in files.iter().filter(|(_, path)| path.exists()) {
        text += &format!("\n{:8}{}", format!("{label}:"), path.display());
    }
    if report.passed() {
        say(&text);
        return Ok(());
    }
    if report.lanes().iter().any(|lane| !lane.status().is_success()) {
        text += &format!("\nTo run only the lanes that did not pass, set {RERUN} to the report.");
    }
    Err(text)
}
