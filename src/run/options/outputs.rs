//! Where a run's events and report go.

use std::path::PathBuf;

use crate::report::Event;
use crate::run::builder::Run;

impl Run {
    /// Calls `observer` with each event as it happens. Each call adds one.
    ///
    /// It is called from the lanes' tasks, several at once, so it must be quick and must not
    /// block. A lane's events come in order. Its panic is a warning in the report.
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
        self.observers.push(Box::new(observer));
        self
    }

    /// Masks a secret as `***` wherever text enters the report, so that no output, event or file name
    /// has it. Each call adds one.
    ///
    /// Its JSON-escaped, URL-encoded and base64 spellings are masked too, and so is a panic's message
    /// on standard error. Compressed files and your own printing are not. The values of the variables
    /// that `LANEWAY_REDACT` lists are secrets of every run, and [`Cx::redact`](crate::Cx::redact)
    /// adds one later.
    ///
    /// The run is refused if a secret cannot be masked whole, since it has under 4 bytes or over 1 MiB.
    /// So it is if its name, or that of a plan, step, hook, lane or monitor, holds one.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// let mut plan = laneway::Plan::<&str>::builder("databases");
    /// plan.step("connect", async |_cx| -> laneway::StepResult {
    ///     laneway::bail!("cannot reach postgres://app:hunter2@db")
    /// });
    /// let report = plan.build()?.run(["orders"]).redact("hunter2").await;
    /// assert_eq!(report.failure().unwrap().message(), "cannot reach postgres://app:***@db");
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn redact(mut self, secret: impl Into<String>) -> Self {
        self.secrets.push(secret.into());
        self
    }

    /// Keeps the evidence in a folder, from which [`Report::load`](crate::Report::load) reads it even if the process is
    /// killed.
    ///
    /// `events.jsonl` and `artifacts/` are written as the run goes, and `report.json` at its end.
    /// An earlier run's files move to `earlier/N`. A failure to write fails the run, but the lanes
    /// still finish and clean up.
    pub fn report_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.outputs.set_folder(dir.into());
        self.sweeping.has_folder = true;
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
        self.outputs.keep_earlier(runs);
        self
    }

    /// Writes the report as an HTML page when the run ends: see [`Report::write_html`](crate::Report::write_html).
    ///
    /// A failure to write fails the run.
    ///
    /// ```
    /// let run = laneway::Run::new("nightly").report_dir("target/e2e").html("target/e2e/report.html");
    /// ```
    #[cfg(feature = "html")]
    pub fn html(mut self, file: impl Into<PathBuf>) -> Self {
        self.outputs.add_file("html", file.into(), |report, file, _| report.write_html(file));
        self
    }

    /// Writes the report as JUnit XML when the run ends: see [`Report::write_junit`](crate::Report::write_junit).
    ///
    /// A failure to write fails the run.
    ///
    /// ```
    /// let run = laneway::Run::new("nightly").report_dir("target/e2e").junit("target/e2e/junit.xml");
    /// ```
    #[cfg(feature = "junit")]
    pub fn junit(mut self, file: impl Into<PathBuf>) -> Self {
        self.outputs.add_file("junit", file.into(), crate::Report::write_junit_beside);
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
        if std::mem::replace(&mut self.shows_progress, true) {
            return self;
        }
        let progress = crate::output::progress::ProgressObserver::default();
        self.observe(move |event| progress.observe(event))
    }
}
