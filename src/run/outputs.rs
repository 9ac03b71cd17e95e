//! Where a run's events and report go: observers, the report folder and the files.

use std::io;
use std::path::PathBuf;

use super::Run;
use crate::file;
use crate::limits::Limits;
use crate::output::{Renderer, render_all};
use crate::report::{Event, Report};
use crate::store::folder::{REPORT, write_report};
use crate::store::{Journal, LedgerOrigin, prune};

impl Run {
    /// Calls `observer` with each event as it happens. Each call adds one.
    ///
    /// It is called from the lanes' tasks, several at once, so it must be quick and must not
    /// block. A lane's events come in order. Its panic fails the run.
    ///
    /// ```
    /// use laneway::{EventKind, Run};
    ///
    /// let run = Run::new("nightly").observe(|event| {
    ///     if let EventKind::Failure(failure) = event.kind() {
    ///         eprintln!("{failure}");
    ///     }
    /// });
    /// ```
    pub fn observe(mut self, observer: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.root.observers.push(Box::new(observer));
        self
    }

    /// Keeps the evidence in a folder, from which [`Report::load`] reads it even if the process is
    /// killed.
    ///
    /// `events.jsonl` and `artifacts/` are written as the run goes, and `report.json` at its end.
    /// An earlier run's files move to `earlier/N`. A failure to write fails the run, but the lanes
    /// still finish and clean up.
    pub fn report_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.root.outputs.folder = Some(absolute(dir.into()));
        self.root.sweeping.has_folder = true;
        self
    }

    /// Keeps only the latest `runs` of the earlier runs in the [`report_dir`](Self::report_dir). By
    /// default all are kept.
    ///
    /// Older ones are removed as this run starts, except any that may be the only record of a
    /// resource: one that was killed, has a cleanup that did not pass and that no
    /// [`Sweep`](crate::Sweep) has finished, or cannot be read. The run fails if it has no report
    /// folder, or if one cannot be removed.
    ///
    /// ```
    /// let run = laneway::Run::new("nightly").report_dir("target/e2e").keep_earlier(10);
    /// ```
    pub fn keep_earlier(mut self, runs: usize) -> Self {
        self.root.outputs.keep_earlier = Some(runs);
        self
    }

    /// Writes the report as an HTML page when the run ends: see [`Report::write_html`].
    ///
    /// A failure to write fails the run.
    ///
    /// ```
    /// let run = laneway::Run::new("nightly").report_dir("target/e2e").html("target/e2e/report.html");
    /// ```
    #[cfg(feature = "html")]
    pub fn html(mut self, file: impl Into<PathBuf>) -> Self {
        self.root.outputs.add_file("html", file.into(), |report, file, _| report.write_html(file));
        self
    }

    /// Writes the report as JUnit XML when the run ends: see [`Report::write_junit`].
    ///
    /// A failure to write fails the run.
    ///
    /// ```
    /// let run = laneway::Run::new("nightly").report_dir("target/e2e").junit("target/e2e/junit.xml");
    /// ```
    #[cfg(feature = "junit")]
    pub fn junit(mut self, file: impl Into<PathBuf>) -> Self {
        self.root.outputs.add_file("junit", file.into(), Report::write_junit_beside);
        self
    }

    /// Shows how the run is going on standard error: lanes by status, the longest-running steps
    /// with what they wait for, and failures as they happen.
    ///
    /// A terminal is redrawn in place, in colour unless `NO_COLOR` is set. Anything else, such as
    /// a CI log, gets plain, occasional lines.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// let mut plan = laneway::Plan::<&str>::builder("regions");
    /// plan.step("ping", async |_cx| Ok(()));
    /// plan.build()?.run(["east", "west"]).progress().await.assert_passed();
    /// # Ok(()) }
    /// ```
    #[cfg(feature = "progress")]
    pub fn progress(mut self) -> Self {
        if std::mem::replace(&mut self.root.shows_progress, true) {
            return self;
        }
        let progress = crate::output::progress::ProgressObserver::default();
        self.observe(move |event| progress.observe(event))
    }

    /// Readies it for a process whose end is seen to: its ledger says who may sweep it, and with which
    /// kinds of resource, and its journal is written at once, in place of the stand-in report.
    #[cfg(feature = "harness")]
    pub(crate) fn watched(mut self, origin: LedgerOrigin, kinds: Vec<&'static str>) -> Self {
        (self.root.outputs.origin, self.root.sweeping.kinds) = (origin, Some(kinds));
        self.root.outputs.is_watched = true;
        self
    }

    /// Tells it who keeps up its page until it ends.
    #[cfg(feature = "harness")]
    pub(crate) fn followed_by(mut self, page: std::sync::Arc<crate::output::LivePage>) -> Self {
        self.root.outputs.stop_page = Some(Box::new(move || page.stop()));
        self
    }

    /// Has `end` give the end of what the process has printed, once the lanes have ended. It may block.
    #[cfg(feature = "harness")]
    pub(crate) fn printed_by(mut self, end: impl FnOnce() -> String + Send + 'static) -> Self {
        self.root.outputs.printed = Some(Box::new(end));
        self
    }
}

/// The files that a run writes.
#[derive(Default)]
pub(super) struct Outputs {
    pub(super) folder: Option<PathBuf>,
    pub(super) keep_earlier: Option<usize>,
    pub(super) origin: LedgerOrigin,
    is_watched: bool,
    pub(super) printed: Option<Box<dyn FnOnce() -> String + Send>>,
    /// Present if the page is being written while the run goes. It may block.
    pub(super) stop_page: Option<Box<dyn FnOnce() + Send>>,
    /// Each with the name of its kind, of which there is one at most.
    pub(super) files: Vec<(&'static str, PathBuf, Renderer)>,
}

impl Outputs {
    /// Has `renderer` write `file` when the run ends, in place of any earlier file of that `kind`.
    #[cfg(any(feature = "html", feature = "junit"))]
    fn add_file(&mut self, kind: &'static str, file: PathBuf, renderer: Renderer) {
        self.files.retain(|(other, ..)| *other != kind);
        self.files.push((kind, absolute(file), renderer));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.folder.is_none() && self.files.is_empty()
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match (self.keep_earlier, &self.folder) {
            (Some(_), None) => Err("keep_earlier is set, but the run has no report_dir".to_owned()),
            _ => Ok(()),
        }
    }

    /// Starts the journal, and clears away what an earlier run wrote. This blocks.
    pub(super) fn open(
        &mut self,
        report: &Report,
        limits: &Limits,
    ) -> (Option<Journal>, Vec<io::Error>) {
        let paths: Vec<_> = self.files.iter().map(|(_, path, _)| path.clone()).collect();
        let opened = self.folder.as_ref().map(|folder| {
            Journal::open(
                folder,
                &paths,
                report,
                limits.backlog_bytes,
                self.origin.clone(),
                self.is_watched,
            )
        });
        let (journal, mut errors) = match opened.transpose() {
            Ok(journal) => (journal, Vec::new()),
            Err(error) => (None, vec![error]),
        };
        if let Some((runs, journal)) = self.keep_earlier.zip(journal.as_ref()) {
            errors.extend(prune(&journal.folder, runs).err());
        }
        if errors.iter().any(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            let folder = self.folder.take().unwrap_or_default();
            self.files.retain(|(_, path, _)| !path.starts_with(&folder));
        }
        // If this run is killed, an earlier one's green file must not be taken for its result.
        let earlier =
            self.files.iter().filter(|(kind, ..)| *kind != "html" || self.stop_page.is_none());
        for (_, path, _) in earlier.filter(|(_, path, _)| file::is_replaceable(path)) {
            errors.extend(
                std::fs::remove_file(path).err().map(|error| file::cannot("replace", path, &error)),
            );
        }
        (journal, errors)
    }

    /// Removes what [`write`](Self::write) wrote, because its verdict has changed. This blocks.
    pub(super) fn retract(&self, journal: Option<&Journal>) {
        let stored = journal.map(|journal| journal.folder.join(REPORT));
        let files = self.files.iter().map(|(_, path, _)| path).chain(&stored);
        files
            .filter(|path| file::is_replaceable(path))
            .for_each(|path| drop(std::fs::remove_file(path)));
    }

    /// Writes every output, and gives the errors. This blocks.
    pub(super) fn write(&self, report: &Report, journal: Option<&Journal>) -> Vec<io::Error> {
        // First, since the others can be made from it if the process dies meanwhile.
        let stored = journal.and_then(|journal| write_report(report, &journal.folder).err());
        let mut errors = Vec::from_iter(stored);
        errors.extend(render_all(report, &self.files));
        // On a full disk a line cannot be taken back, so a pass in doubt is not written.
        if errors.is_empty() || !report.passed() {
            errors.extend(journal.and_then(|journal| journal.conclude(report).err()));
        }
        errors
    }
}

/// Fixes a path against a later change of the working directory.
fn absolute(path: PathBuf) -> PathBuf {
    std::path::absolute(&path).unwrap_or(path)
}
