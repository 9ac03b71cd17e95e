//! Running one test in this process, from its builder to its verdict.

use std::cell::LazyCell;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, RwLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use futures::future::{Either, select};
use serde::{Deserialize, Serialize};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;
use tracing::dispatcher;

use super::folder::{TestFolder, folder_of_suite};
use super::panics::PanicLog;
use super::pause;
use super::rerun::EarlierReports;
use super::resume::StateFolders;
use super::settings::EnvSettings;
use super::shared_setups::{Invocation, SharedSetups};
use super::signals::{ABORT, CANCEL, SignalCount, spawn};
use super::stderr::say;
use super::test::{BuildFn, Test};
use super::unfinished::{EarlyEnd, Overseer, write_all};
use super::{leftovers, logs};
use crate::cx::Kinds;
use crate::error::{Class, StepError, StepResult};
use crate::guard;
use crate::limits::Limits;
use crate::output::LivePage;
use crate::redact::Secrets;
use crate::report::{ChildFailures, Labels, Report};
use crate::run::{Run, StrayRuns};
use crate::store::LedgerOrigin;
use crate::text::Time;
use crate::variables::RERUN;
use crate::watchdog::overdue::MARGIN;

/// How long a test's runtime is given for blocking tasks that outlive the run.
pub(super) const SHUTDOWN: Duration = Duration::from_secs(2);
/// How many lanes may block their threads before the others have fewer than there are cores.
const SPARE_THREADS: usize = 16;
/// As much as a main thread has, since builders and their futures can be large.
const STACK: usize = 8 << 20;

/// Whether a test or a sweep passed, with the text that says so.
pub(super) type TestResult = Result<String, String>;

/// What came of a test.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct TestEnd {
    pub(super) outcome: TestResult,
    /// The end of what it printed, unless that has been shown already.
    pub(super) output: String,
    /// If it is ignored because none of its lanes is selected, their labels.
    pub(super) unselected: Option<Labels>,
}

impl From<TestResult> for TestEnd {
    fn from(outcome: TestResult) -> Self {
        Self { outcome, output: String::new(), unselected: None }
    }
}

/// What the tests of one process share.
pub(super) struct SuiteContext {
    /// The name of the test file.
    pub(super) suite: String,
    /// Its path, as the compiler was given it.
    pub(super) file: String,
    /// The folder above those of the test files.
    pub(super) root: PathBuf,
    pub(super) invocation: Invocation,

    pub(super) settings: EnvSettings,
    pub(super) signals: SignalCount,
    /// For what goes wrong while a run is built.
    pub(super) secrets: Secrets,
    /// The kinds of resource and the secrets that any test names.
    pub(super) kinds: Kinds,
    pub(super) secrets_of_tests: Vec<String>,
    pub(super) shows_progress: bool,
    /// Whether the process has one test only, which may then set what is global.
    pub(super) is_worker: bool,
    /// A test that allows panics holds this alone, so that none of them is taken for another's.
    pub(super) turns: RwLock<()>,
}

impl SuiteContext {
    pub(super) fn place_of(&self, test: &str) -> TestFolder {
        TestFolder::new(&self.root, &self.suite, test, &self.settings)
    }

    pub(super) fn states(&self) -> StateFolders {
        StateFolders::new(
            &folder_of_suite(&self.root, &self.suite),
            self.settings.report_dir.is_some(),
        )
    }

    pub(super) fn shared_setups(&self) -> SharedSetups {
        SharedSetups::new(
            self.invocation.clone(),
            &folder_of_suite(&self.root, &self.suite),
            &self.states(),
        )
    }
}

/// The caller's thread may be inside `#[tokio::main]`, where no other runtime can start.
pub(super) fn on_own_thread<O: Send>(
    work: impl FnOnce() -> Result<O, String> + Send,
) -> Result<O, String> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("laneway-test".to_owned()).stack_size(STACK);
        let thread = thread.spawn_scoped(scope, || guard::catch(work));
        let caught = thread.map_err(|error| format!("cannot start a thread: {error}"))?.join();
        caught
            .expect("its panic is caught")
            .map_err(|panic| format!("the harness panicked: {panic:?}"))?
    })
}

/// Runs the test and writes its reports. The text is its summary.
pub(super) fn run(
    context: &SuiteContext,
    test: Test,
    place: &TestFolder,
    overseer: Arc<dyn Overseer>,
) -> TestEnd {
    let _alone = test.allows_panics.then(|| context.turns.write());
    let _shared = (!test.allows_panics).then(|| context.turns.read());
    let report = match (TestExecution { context, place, overseer }).report(test) {
        Ok(Ok(report)) => report,
        Ok(Err(labels)) => return TestEnd { unselected: Some(labels), ..Ok(String::new()).into() },
        Err(problem) => return Err(problem).into(),
    };
    let mut text = place.summary(&report);
    if !context.settings.resume.is_on()
        && !context.settings.repeats()
        && report.lanes().iter().any(|lane| !lane.status().is_success())
    {
        let earlier = match report.process_name() {
            Some(_) => "a copy of every process's report",
            None => "the report",
        };
        text += &format!("\nTo run only the lanes that did not pass, set {RERUN} to {earlier}.");
    }
    let unselected = report.header.selection.unselected.clone().filter(|_| report.passed());
    TestEnd { unselected, ..if report.passed() { Ok(text) } else { Err(text) }.into() }
}

/// Builds the test, and gives the lanes that it would run as JSON. Nothing is written.
pub(super) fn list(context: &SuiteContext, test: Test, overseer: Arc<dyn Overseer>) -> TestResult {
    let execution = TestExecution { context, place: &context.place_of(&test.name), overseer };
    let listed = || {
        test.secrets.iter().for_each(|secret| _ = context.secrets.add(secret));
        let earlier = execution.earlier()?;
        let runtime = runtime(&PanicLog::start(), &StrayRuns::default())?;
        let run = execution.build(&runtime, test.build, test.build_timeout);
        let listing = run.and_then(|run| {
            let run = run.labelled(test.labels);
            let run = if context.settings.selects() { run.excusing_empty_selection() } else { run };
            let run = context.settings.apply(run).timed_by(execution.place.first());
            let _inside = runtime.enter();
            let needs_answer = earlier.need_answer();
            let mut listing = earlier.apply(run, &context.settings).list(&context.secrets)?;
            listing.selects_none &= !needs_answer;
            Ok(listing)
        });
        runtime.shutdown_timeout(SHUTDOWN);
        StepResult::Ok(serde_json::to_string(&listing?)?)
    };
    listed()
        .map_err(|error| guard::long_text(&error, Limits::new().message_bytes, &context.secrets))
}

/// A report, or else the labels of a test that did not run because none of its lanes is selected.
type ReportIfSelected = Result<Report, Labels>;

struct TestExecution<'a> {
    context: &'a SuiteContext,
    place: &'a TestFolder,
    overseer: Arc<dyn Overseer>,
}

impl TestExecution<'_> {
    /// An error means that the reports could not be written.
    fn report(&self, test: Test) -> Result<ReportIfSelected, String> {
        let Self { context, place, overseer } = self;
        // Read first, since it may be the very report that is about to be moved aside.
        let earlier = self.earlier();
        let unwritable = |error| format!("the test's reports cannot be written: {error}");

        // If the process is killed while the run is being built, this is what remains.
        let (mut stand_in, started) = (place.stand_in(), Instant::now());
        for earlier in earlier.iter().flat_map(|it| &it.rerun) {
            stand_in.header.selection.rerun = true;
            stand_in.header.selection.unanswered.extend(earlier.open_failures());
            stand_in.header.selection.add_child_failures(ChildFailures::in_report(earlier));
        }
        let claim = LazyCell::new(|| {
            overseer.claim(place, &stand_in).map_err(unwritable)?;
            if context.settings.iteration == 1 || !context.settings.repeats() {
                let (run, folder, page) = (&place.run, place.folder.display(), place.page());
                say(&format!("Reports of '{run}' go to {folder}\nFollow it in {}", page.display()));
            }
            let page = LivePage::start(place.folder.clone(), place.page(), stand_in.clone());
            page.map(Arc::new).map_err(unwritable)
        });
        let claim = || (*claim).clone();
        // A test that turns out to be ignored must leave its earlier reports as they are.
        if !self.may_be_ignored() {
            claim()?;
        }

        let report = match earlier.and_then(|earlier| self.drive(test, earlier, &claim)) {
            Ok(Ok(report)) => report,
            Ok(Err(labels)) => return Ok(Err(labels)),
            Err(error) => {
                claim()?.stop();
                let mut stand_in = stand_in.clone();
                (stand_in.duration, stand_in.output) =
                    (started.elapsed().into(), overseer.output());
                stand_in.fail(
                    error,
                    stand_in.duration,
                    Limits::new().message_bytes,
                    &context.secrets,
                );
                let written = write_all(&stand_in, place);
                written.map_err(|error| format!("{stand_in}\n\n{}", unwritable(error)))?;
                stand_in
            }
        };
        place.supersede_attempts().map_err(|error| format!("{report}\n\n{}", unwritable(error)))?;
        Ok(Ok(report))
    }

    /// nextest would take an ignored test for one that has passed.
    fn may_be_ignored(&self) -> bool {
        self.context.settings.selects() && !self.context.invocation.is_nextest
    }

    /// Refuses bad settings, and reads the earlier reports that they name.
    fn earlier(&self) -> StepResult<EarlierReports> {
        let settings = &self.context.settings;
        if !settings.problems.is_empty() {
            return Err(StepError::without_line(settings.problems.join("\n")));
        }
        EarlierReports::read(settings, self.place)
    }

    /// Builds the run and awaits it. An error means that it never started.
    fn drive(
        &self,
        test: Test,
        earlier: EarlierReports,
        claim: &dyn Fn() -> Result<Arc<LivePage>, String>,
    ) -> StepResult<ReportIfSelected> {
        let (SuiteContext { settings, signals, kinds, .. }, place) = (self.context, self.place);
        // The run tells of any that cannot be masked.
        test.secrets.iter().for_each(|secret| _ = self.context.secrets.add(secret));
        let (panics, strays) = (PanicLog::start(), StrayRuns::default());
        let runtime = runtime(&panics, &strays)?;
        guard::install_hook();
        let report = self.build(&runtime, test.build, test.build_timeout).and_then(|run| {
            let run = test.secrets.into_iter().fold(run, Run::redact);
            let logs = logs::default_subscriber()?;
            // Only a global one reaches the tasks that steps spawn.
            if let Some(logs) = logs.clone().filter(|_| self.context.is_worker) {
                let _ = dispatcher::set_global_default(logs);
            }
            let _logs = logs.as_ref().map(dispatcher::set_default);
            let EnvSettings { resume, pauses, .. } = settings;
            let run = run.labelled(test.labels);
            let run = if self.may_be_ignored() { run.excusing_empty_selection() } else { run };
            let mut run = settings.apply(run).timed_by(place.first());
            if let Some(labels) = run.unselected().filter(|_| !earlier.need_answer()) {
                let _inside = runtime.enter();
                return guard::discard(run).map(|()| Err(labels));
            }
            let run = run.followed_by(claim().map_err(StepError::without_line)?);
            let run = resume.apply(
                if *pauses { pause::apply(run) } else { run },
                &self.context.states(),
                place,
            )?;
            let run =
                run.with_kinds(kinds).sharing(self.context.shared_setups().sharing(resume.is_on()));
            let run =
                if test.allows_panics { run } else { run.showing_states(panics.states.clone()) };
            let (run, overseer) = (run.renamed(&place.run), self.overseer.clone());
            let saved_states = Some(self.context.states().suite.display().to_string());
            let origin = LedgerOrigin { saved_states, ..leftovers::origin() };
            let run = earlier
                .apply(if self.context.shows_progress { run.progress() } else { run }, settings)
                .report_dir(&place.folder)
                .watched(origin, kinds.names().collect())
                .printed_by(move || overseer.output())
                .html(place.page())
                .junit(place.junit())
                .findings_from(move |run| panics.add_to(run, test.allows_panics))
                .snapshot_on_cancel()
                .cancel_on(signals.reached(CANCEL))
                .abort_on(signals.reached(ABORT));
            Ok(Ok(runtime.block_on(async { run.await })))
        });
        runtime.block_on(async {
            select(pin!(strays.end()), pin!(signals.reached(ABORT))).await;
        });
        runtime.shutdown_timeout(SHUTDOWN);
        report
    }

    /// The builder's run, unless a signal or the limit comes first.
    fn build(&self, runtime: &Runtime, build: BuildFn, limit: Duration) -> StepResult<Run> {
        let ((_building, built), overseer) = (mpsc::channel::<()>(), self.overseer.clone());
        spawn("laneway-builder", move || {
            if built.recv_timeout(limit.saturating_add(MARGIN)) == Err(RecvTimeoutError::Timeout) {
                overseer.give_up(EarlyEnd::Blocked {
                    who: "the test's builder".to_owned(),
                    since: None,
                });
            }
        })?;
        // The signal is polled first, so a test that comes after one is not even built.
        let signal = pin!(self.context.signals.reached(CANCEL));
        let build = async { timeout(limit, build()).await };
        let raced = || match runtime.block_on(select(signal, pin!(build))) {
            Either::Left(_) => None,
            Either::Right((built, _)) => Some(built),
        };
        let interrupted =
            || StepError::without_line("interrupted before the run started".to_owned());
        let timed_out = |_| {
            let message = format!(
                "it timed out after {}; if it needs longer, set `Test::build_timeout`",
                Time(limit)
            );
            StepError::new(message, Class { timeout: true, ..Class::default() })
        };
        let built = guard::catch(raced)?.ok_or_else(interrupted)?;
        built.map_err(timed_out).flatten().map_err(|error| error.context("cannot build the run"))
    }
}

pub(super) fn runtime(panics: &Arc<PanicLog>, strays: &StrayRuns) -> StepResult<Runtime> {
    let (claim_for_panics, strays) = (panics.claim_thread(), strays.clone());
    let mut builder = Builder::new_multi_thread();
    builder.enable_all().on_thread_start(move || {
        claim_for_panics();
        strays.claim_thread();
    });
    if env::var_os("TOKIO_WORKER_THREADS").is_none() {
        builder
            .worker_threads(thread::available_parallelism().map_or(1, usize::from) + SPARE_THREADS);
    }
    builder
        .build()
        .map_err(|error| StepError::without_line(format!("cannot start a runtime: {error}")))
}
