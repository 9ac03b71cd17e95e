//! The verdict, and writing it down.

use std::io;
use std::sync::Arc;

use super::execution::Ended;
use super::outputs::Outputs;
use super::refusal::refusal;
use super::secrets::late_name_warning;
use super::stop_signals::StopSignals;
use super::strictness::Strictness;
use super::verdict::{is_unfinished, own_failures, verdict};
use crate::blocking::on_thread;
use crate::error::StepError;
use crate::report::{EventKind, LaneReport, Nanos, Report, StopCause};
use crate::runtime::RunState;
use crate::text::Count;

pub(super) struct Ending {
    run: Arc<RunState>,
    report: Report,
    outputs: Outputs,
    /// They are recorded last, so that a lane's failure stays the first one.
    write_errors: Vec<io::Error>,
    strictness: Strictness,
}

impl Ending {
    /// Completes the report of a run that has ended, and gives the signals that have yet to come.
    pub(super) fn new(
        state: Arc<RunState>,
        Ended { run, mut report, .. }: Ended,
        outputs: Outputs,
        write_errors: Vec<io::Error>,
    ) -> (Self, StopSignals) {
        state.registry().finish(&mut report);
        report.name_process();
        let now = state.now();
        let mut this =
            Self { run: state, report, outputs, write_errors, strictness: run.strictness };
        run.refusals.into_iter().chain(run.failures).for_each(|error| this.fail(error, now));
        (this, run.signals)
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
        if !self.outputs.is_empty() || !self.write_errors.is_empty() {
            let write = move || {
                self.write();
                self
            };
            self = on_thread(write).await?;
        }
        let (sinks, report) = (self.run.sinks(), &mut self.report);
        sinks.announce(report.duration, EventKind::RunFinished { verdict: report.verdict });
        sinks.close();
        // An observer's last call, or its drop, comes too late for the files.
        if let Some(warning) = sinks.warning().filter(|text| !report.warnings.contains(text)) {
            report.warnings.push(warning);
            if self.report.passed() {
                self.judge_warnings(self.report.duration);
            }
        }
        Some(self.report)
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

    fn gather_warnings(&mut self, has_checked_elsewhere: bool) {
        let (run, report) = (&self.run, &mut self.report);
        report.warnings.extend(run.warnings().into_iter().chain(run.sinks().warning()));
        report.warnings.extend(late_name_warning(run.secrets(), report));
        if (!report.lanes.is_empty() || report.is_skipped_by_setup())
            && report.lanes.iter().all(LaneReport::checked_nothing)
            && !has_checked_elsewhere
        {
            report.warnings.push("every lane was skipped, so the run proves nothing".to_owned());
        }
    }

    fn judge_warnings(&mut self, now: Nanos) {
        if let Some(first) = self.report.warnings.first().filter(|_| self.strictness.warnings) {
            let count = Count(self.report.warnings.len(), "warning");
            self.fail(
                refusal(format!("fail_on_warnings is set, and the run has {count}: {first}")),
                now,
            );
        }
    }

    /// `has_checked_elsewhere` says that another process has run a lane that it did not skip.
    pub(super) fn judge(&mut self, has_checked_elsewhere: bool) {
        let (now, cause) = (self.run.now(), self.run.control().stop_cause());
        for error in own_failures(&self.run, &self.report, self.strictness) {
            self.fail(error, now);
        }
        self.gather_warnings(has_checked_elsewhere);
        self.judge_warnings(now);
        let report = &mut self.report;
        report.duration = now;
        // A request to stop that came too late to stop anything is not worth telling of.
        let late = |cause: &StopCause| {
            matches!(cause, StopCause::MaxFailures | StopCause::Cancelled | StopCause::Dropped)
                && !is_unfinished(report)
        };
        report.stopped = cause.filter(|cause| !late(cause));
        report.stopped_at = report.stopped.and(self.run.sinks().stopped_at());
        report.verdict = verdict(report);
    }

    /// This blocks.
    fn write(&mut self) {
        let run = self.run.clone();
        let journal = run.sinks().journal.as_ref();
        self.write_errors.extend(journal.and_then(|journal| journal.drain(&self.report).err()));
        journal.inspect(|journal| self.report.read_leftovers(&journal.folder));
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
        journal.into_iter().for_each(|journal| journal.release());
    }

    fn fail_to_write(&mut self, errors: Vec<io::Error>) {
        for error in errors {
            self.fail(StepError::new(error, Default::default()), self.report.duration);
        }
    }
}
