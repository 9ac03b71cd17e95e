//! Running one test, from its builder to its verdict.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};
use std::{env, io};

use futures::future::{Either, select};
use tokio::runtime::{Builder, Runtime};

use super::folder::{self, TestFolder};
use super::panics::PanicLog;
use super::rerun::EarlierReports;
use super::root;
use super::settings::{EnvSettings, RERUN};
use super::signals::SignalCount;
use super::stderr::say;
use super::test::{BuildFn, Test};
use super::unfinished::UnfinishedTests;
use crate::error::{Class, StepError, StepResult};
use crate::guard;
use crate::limits::Limits;
use crate::redact::Secrets;
use crate::report::Report;
use crate::run::{Run, StrayRuns};
use crate::text::Time;
use tokio::time::timeout;

/// How long a test's runtime is given for blocking tasks that outlive the run.
pub(super) const SHUTDOWN: Duration = Duration::from_secs(2);

/// What the tests of one binary share.
pub(super) struct Suite {
    name: String,
    root: PathBuf,
    settings: EnvSettings,
    signals: io::Result<SignalCount>,
    /// Those of the environment, for what goes wrong while a run is built.
    secrets: Secrets,
    unfinished: Arc<UnfinishedTests>,
    /// The kinds of resource that a sweep by this binary knows.
    kinds: Vec<&'static str>,
    /// A test that allows panics holds this alone, so that none of them is taken for another's.
    turns: RwLock<()>,
}

impl Suite {
    /// Starts to listen for signals. `tests` are the names of those that are to run.
    pub(super) fn start(file: &str, tests: &[String], kinds: Vec<&'static str>) -> Self {
        let (name, settings) = (folder::suite_name(file), EnvSettings::from_env());
        let root = settings.report_dir.clone().unwrap_or_else(root::default_root);
        let places = tests.iter().map(|test| TestFolder::new(&root, &name, test, &settings));
        let unfinished = Arc::new(UnfinishedTests::new(places));
        let stuck = unfinished.clone();
        let signals = SignalCount::listen(move || stuck.write_and_exit());
        let secrets = Secrets::default();
        // Each run tells of any that cannot be masked.
        secrets.add_from_environment();
        Self { name, root, settings, signals, secrets, unfinished, kinds, turns: RwLock::default() }
    }

    /// The error is what the runner prints for a failed test.
    pub(super) fn run(&self, test: Test) -> Result<(), String> {
        let place = TestFolder::new(&self.root, &self.name, &test.name, &self.settings);
        // Alone it would run lanes that the others run too, and a report would hide the first attempt's.
        if self.settings.attempt > 1 && self.settings.distribution().is_some() {
            self.unfinished.finish(&place);
            return Err("a distributed test is not retried: see its first attempt".to_owned());
        }
        let _alone = test.allows_panics.then(|| self.turns.write());
        let _shared = (!test.allows_panics).then(|| self.turns.read());
        let report = self.report(test, &place);
        self.unfinished.finish(&place);
        conclude(&report?, &place)
    }

    /// Runs the test and writes its reports. An error means that they could not be written.
    fn report(&self, test: Test, place: &TestFolder) -> Result<Report, String> {
        let signals = &self.signals;
        // Read first, since it may be the very report that is about to be moved aside.
        let earlier = self.earlier(place);
        let unwritable = |error| format!("the test's reports cannot be written: {error}");

        // If the process is killed while the run is being built, this is what remains.
        let (mut stand_in, started) = (place.stand_in(), Instant::now());
        if let Ok(EarlierReports { rerun: Some(earlier), .. }) = &earlier {
            stand_in.header.selection.rerun = true;
            stand_in.header.selection.unanswered = earlier.open_failures();
        }
        self.unfinished.start(place, &stand_in).map_err(unwritable)?;
        say(&format!("Reports of '{}' go to {}", place.run, place.folder.display()));

        let outcome = earlier.and_then(|earlier| {
            let cannot_listen =
                |error| StepError::without_line(format!("cannot listen for signals: {error}"));
            self.drive(test, place, earlier, signals.as_ref().map_err(cannot_listen)?)
        });
        let report = match outcome {
            Ok(report) => report,
            Err(error) => {
                stand_in.duration = started.elapsed().into();
                stand_in.fail(error, stand_in.duration, Limits::new().message_bytes, &self.secrets);
                let written = write_all(&stand_in, place);
                written.map_err(|error| format!("{stand_in}\n\n{}", unwritable(error)))?;
                stand_in
            }
        };
        place.supersede_attempts().map_err(|error| format!("{report}\n\n{}", unwritable(error)))?;
        Ok(report)
    }

    /// Refuses bad settings, and reads the earlier reports that they name.
    fn earlier(&self, place: &TestFolder) -> StepResult<EarlierReports> {
        if !self.settings.problems.is_empty() {
            return Err(StepError::without_line(self.settings.problems.join("\n")));
        }
        EarlierReports::read(&self.settings, place)
    }

    /// Builds the run and awaits it. An error means that it never started.
    fn drive(
        &self,
        test: Test,
        place: &TestFolder,
        earlier: EarlierReports,
        signals: &SignalCount,
    ) -> StepResult<Report> {
        let panics = PanicLog::start();
        let strays = StrayRuns::default();
        let runtime = runtime(&panics, &strays)?;
        let program = env::current_exe().ok().map(|path| path.display().to_string());
        guard::install_hook();
        let built = guard::catch(|| {
            runtime.block_on(built(test.build, test.build_timeout, signals.clone()))
        });
        let report = built.flatten().and_then(|run| {
            let run = earlier.apply(self.settings.apply(run).renamed(&place.run), &self.settings);
            let run = run
                .report_dir(&place.folder)
                .swept_by(program, self.kinds.clone())
                .html(place.page())
                .junit(place.junit())
                .findings_from(move |run| panics.add_to(run, test.allows_panics))
                .snapshot_on_cancel()
                .cancel_on(signals.clone().first())
                .abort_on(signals.clone().second());
            place.remove_stand_in()?;
            Ok(runtime.block_on(async { run.await }))
        });
        runtime.block_on(async {
            select(pin!(strays.end()), pin!(signals.clone().second())).await;
        });
        runtime.shutdown_timeout(SHUTDOWN);
        report
    }
}

pub(super) fn runtime(panics: &Arc<PanicLog>, strays: &StrayRuns) -> StepResult<Runtime> {
    let (claim_for_panics, strays) = (panics.claim_thread(), strays.clone());
    let claim_thread = move || {
        claim_for_panics();
        strays.claim_thread();
    };
    let built = Builder::new_multi_thread().enable_all().on_thread_start(claim_thread).build();
    built.map_err(|error| StepError::without_line(format!("cannot start a runtime: {error}")))
}

/// The builder's run, unless a signal or the limit comes first.
async fn built(build: BuildFn, limit: Duration, signals: SignalCount) -> StepResult<Run> {
    // The signal is polled first, so a test that comes after one is not even built.
    let built = match select(pin!(signals.first()), pin!(timeout(limit, build()))).await {
        Either::Left(_) => {
            return Err(StepError::without_line("interrupted before the run started".to_owned()));
        }
        Either::Right((built, _)) => built,
    };
    let timed_out = |_| {
        let message = format!(
            "it timed out after {}; if it needs longer, set `Test::build_timeout`",
            Time(limit)
        );
        StepError::new(message, Class { timeout: true, ..Class::default() })
    };
    built.map_err(timed_out).flatten().map_err(|error| error.context("cannot build the run"))
}

fn write_all(report: &Report, place: &TestFolder) -> io::Result<()> {
    place.remove_stand_in()?;
    report.save(&place.folder)?;
    report.write_junit(place.junit())?;
    report.write_html(place.page())
}

fn conclude(report: &Report, place: &TestFolder) -> Result<(), String> {
    let mut text = place.summary(report);
    if report.passed() {
        say(&text);
        return Ok(());
    }
    if report.lanes().iter().any(|lane| !lane.status().is_success()) {
        let earlier = if report.process_name().is_some() {
            "a copy of every process's report"
        } else {
            "the report"
        };
        text += &format!("\nTo run only the lanes that did not pass, set {RERUN} to {earlier}.");
    }
    Err(text)
}
