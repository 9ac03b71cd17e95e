//! The end of the outermost run: its verdict, and writing that down.

use std::io;
use std::sync::Arc;

use super::execute::Ended;
use super::outputs::Outputs;
use super::policy;
use super::resume;
use super::secrets::check_late_names;
use super::signals::StopSignals;
use crate::blocking::on_thread;
use crate::error::StepError;
use crate::report::{ChildPlans, EventKind, Nanos, Report, Status, StopCause, Verdict};
use crate::runtime::RunState;
use crate::store::{mask_again, tidy_after_run};
use crate::text::{Count, Plain};

pub(super) struct Ending {
    run: Arc<RunState>,
    report: Report,
    outputs: Outputs,
    /// They are recorded last, so that a lane's failure stays the first one.
    write_errors: Vec<io::Error>,
    fail_on_flaky: bool,
    fail_on_warnings: bool,
    /// How many secrets were known before anything was recorded, or was last masked.
    masked_secrets: usize,
    has_closed_states: bool,
}

impl Ending {
    /// Completes the report of a run that has ended, and gives the signals that have yet to come.
    pub(super) fn new(
        run: Arc<RunState>,
        Ended { mut report, mut failures, signals, relied_on, fail_on_flaky, .. }: Ended,
        outputs: Outputs,
        write_errors: Vec<io::Error>,
        fail_on_warnings: bool,
        masked_secrets: usize,
    ) -> (Self, StopSignals) {
        run.registry().finish(&mut report);
        report.name_process();
        report.differences.secrets = Some(run.secrets().clone()).filter(|it| !it.is_empty());
        let now = run.now();
        for plan in relied_on.changed(&ChildPlans::of(&report.lanes)) {
            failures.push(StepError::without_line(format!(
                "the steps of child plan '{}' have changed, and the rerun left out lanes that passed with the old ones",
                Plain(plan)
            )));
        }
        let mut this = Self {
            run,
            report,
            outputs,
            write_errors,
            fail_on_flaky,
            fail_on_warnings,
            masked_secrets,
            has_closed_states: false,
        };
        failures.into_iter().for_each(|error| this.fail(error, now));
        (this, signals)
    }

    /// Adds a failure of the run itself.
    fn fail(&mut self, error: StepError, at: Nanos) {
        let (run, error) = (&self.run, self.run.without_stray_line(error));
        let failure =
            self.report.fail(error, at, run.limits().message_bytes, run.secrets()).clone();
        run.sinks().announce(at, EventKind::Failure(failure));
    }

    /// Writes the outputs, after [`judge`](Self::judge). `None` if the runtime is shutting down.
    pub(super) async fn finish(mut self, signals: StopSignals) -> Option<Report> {
        signals
            .close(self.report.duration)
            .into_iter()
            .for_each(|(at, panic)| self.fail(panic, at));
        self.take_late_failures();
        self = self.write_on_thread().await?;
        let run = self.run.clone();
        run.sinks().announce(
            self.report.duration,
            EventKind::RunFinished { verdict: self.report.verdict },
        );
        run.sinks().close();
        // An observer's last call or its drop may have panicked, and the files must not say "passed".
        if self.take_late_failures() {
            self = self.write_on_thread().await?;
        }
        run.sinks().journal.iter().for_each(|journal| journal.release());
        Some(self.report)
    }

    /// Adds the failures that have come from outside the lanes, and says whether there were any.
    fn take_late_failures(&mut self) -> bool {
        let before = self.report.failures.len();
        self.report.failures.extend(self.run.take_failures());
        if let Some(panic) = self.run.sinks().take_panic() {
            self.fail(panic, self.run.now());
        }
        let has_failed = self.report.failures.len() > before;
        if has_failed {
            self.report.verdict = Verdict::Failed;
        }
        has_failed
    }

    async fn write_on_thread(mut self) -> Option<Self> {
        if self.outputs.is_empty()
            && self.write_errors.is_empty()
            && !self.has_late_secrets()
            && self.run.own_state().is_none()
        {
            return Some(self);
        }
        on_thread(move || {
            self.write();
            self
        })
        .await
    }

    /// Gives the report the verdict of all the processes, after [`judge`](Self::judge).
    #[cfg(feature = "temporal")]
    pub(super) async fn conclude(&mut self, membership: crate::distributed::Membership) {
        // Lost evidence fails this process only as it writes its outputs, which is too late for the others.
        if let Some(journal) =
            self.run.sinks().journal.as_ref().filter(|_| self.write_errors.is_empty())
        {
            self.write_errors.extend(journal.check().await.err());
        }
        let unwritten = self.write_errors.first().map(ToString::to_string);
        membership.conclude(&mut self.report, unwritten).await;
        let mut late = self.run.warnings();
        late.retain(|warning| !self.report.warnings.contains(warning));
        self.report.warnings.append(&mut late);
        if self.report.passed() {
            self.judge_warnings(self.report.duration);
        }
    }

    fn judge_warnings(&mut self, now: Nanos) {
        if let Some(first) = self.report.warnings.first().filter(|_| self.fail_on_warnings) {
            let count = Count(self.report.warnings.len(), "warning");
            self.fail(
                StepError::without_line(format!(
                    "fail_on_warnings is set, and the run has {count}: {first}"
                )),
                now,
            );
        }
    }

    /// Gives the report its verdict. `has_tested_elsewhere` says that another process has run a lane
    /// that tested something.
    pub(super) fn judge(&mut self, has_tested_elsewhere: bool) {
        let (now, cause) = (self.run.now(), self.run.control().stop_cause());
        let is_far_enough = self.run.has_reached_until()
            && cause.is_none_or(|it| it == StopCause::Wave)
            && self.report.failure().is_none();
        let cause = if is_far_enough { Some(StopCause::Until) } else { cause };
        for error in policy::failures(&self.run, &self.report, self.fail_on_flaky) {
            self.fail(error, now);
        }
        if let Err(error) = check_late_names(self.run.secrets(), &self.report) {
            self.fail(error, now);
        }
        self.take_late_failures();
        // Only a run that has all its lanes can tell that a step passed in every one.
        if self.report.top_lanes().count() == self.report.lanes_offered() {
            self.run.warn_of_mended(&self.report.lanes);
        }
        self.report.warnings.extend(self.run.warnings());
        self.judge_warnings(now);
        let report = &mut self.report;
        if report.note_failures_of_children()
            && let Some(journal) = &self.run.sinks().journal
        {
            journal.select(now, report.header.selection.clone());
        }
        report.duration = now;
        // A request to stop that came too late to stop anything is not worth telling of.
        let late = |cause: &StopCause| {
            matches!(cause, StopCause::MaxFailures | StopCause::Cancelled | StopCause::Dropped)
                && !is_unfinished(report)
        };
        report.stopped = cause.filter(|cause| !late(cause));
        report.stopped_at = report.stopped.and(self.run.sinks().stopped_at());
        if let Some(lack) = report.judge(Verdict::Passed, has_tested_elsewhere) {
            self.run.sinks().announce(now, EventKind::Failure(lack.clone()));
        }
    }

    /// This blocks.
    fn write(&mut self) {
        self.outputs.stop_page.take().into_iter().for_each(|stop| stop());
        let run = self.run.clone();
        let journal = run.sinks().journal.as_ref();
        self.write_errors.extend(journal.and_then(|journal| journal.drain(&self.report).err()));
        if !std::mem::replace(&mut self.has_closed_states, true) {
            self.write_errors.extend(resume::close(&run, &self.report).err());
            let state = run.own_state().filter(|_| journal.is_none());
            state.inspect(|state| self.report.read_leftovers(&state.place.ledger));
        }
        self.report.folder = journal.map(|journal| journal.folder.clone());
        let folder = journal.map(|journal| &*journal.folder);
        if self.has_late_secrets() {
            self.masked_secrets = run.secrets().count();
            self.write_errors
                .extend(mask_again(run.secrets(), folder, Some(&mut self.report)).err());
        }
        if let Some(folder) = folder {
            self.report
                .warnings
                .extend(tidy_after_run(folder).err().map(|error| error.to_string()));
            self.report.leftovers.clear();
            self.report.read_leftovers(folder);
        }
        if let Some(printed) = self.outputs.printed.take() {
            self.report.output = printed();
        }
        if !self.write_errors.is_empty() {
            // An artifact that is still in memory has no file, so the report must carry it.
            for lane in self.report.tries_mut() {
                let unwritten = lane
                    .artifacts_mut()
                    .iter_mut()
                    .filter(|artifact| artifact.content.get().is_some());
                unwritten.for_each(|artifact| artifact.path = None);
                lane.link();
            }
        }
        let errors = std::mem::take(&mut self.write_errors);
        self.fail_to_write(errors);
        // A failure to write changes the verdict, so whatever can be written is written again.
        let errors = self.outputs.write(&self.report, journal);
        if !errors.is_empty() {
            if self.report.passed() {
                self.outputs.retract(journal);
            }
            self.fail_to_write(errors);
            self.outputs.write(&self.report, journal);
        }
    }

    fn has_late_secrets(&self) -> bool {
        self.run.secrets().count() > self.masked_secrets
    }

    fn fail_to_write(&mut self, errors: Vec<io::Error>) {
        for error in errors {
            self.fail(StepError::new(error, Default::default()), self.report.duration);
        }
    }
}

/// Whether any row neither succeeded nor failed.
fn is_unfinished(report: &Report) -> bool {
    report.rows().any(|row| !row.status.is_success() && row.status != Status::Failed)
}
