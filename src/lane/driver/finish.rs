//! Turning a lane that has ended into its report.

use std::sync::Arc;

use crate::cx::{Deferred, LaneIdentity, LaneShared, Recorder};
use crate::error::StepError;
use crate::guard;
use crate::lane::moves::failing;
use crate::lane::parts::outcome::LaneOutcome;
use crate::lane::shared_plan::SharedPlan;
use crate::lane::state::Lane;
use crate::report::{Actor, Detail, Event, EventKind, LaneReport, Origin, Status};
use crate::report::{LaneEnding, StepRecord};
use crate::runtime::{Row, RunState};

/// What a lane's task gives.
pub(crate) struct FinishedLane {
    report: LaneReport,
    /// Left for the run to drop, so that workers do not fight over these counts.
    _shares: (Arc<SharedPlan>, Arc<RunState>, Row),
}

impl FinishedLane {
    #[inline]
    pub(crate) fn into_report(self) -> LaneReport {
        self.report
    }
}

/// Drops the target, and tells the run that the report is coming.
#[inline]
pub(super) fn finish(mut lane: Lane) -> FinishedLane {
    let (status, skip_reason) = conclude(&mut lane);
    if status == Status::Failed {
        lane.recorder().keep_logs();
    }
    let Lane { shared, plan, member, teardown, steps, reading, .. } = lane;
    #[cfg(all(unix, feature = "process"))]
    if shared.has_parts() {
        crate::cx::end_process_groups(&shared, teardown.is_withholding());
    }
    if shared.has_parts() {
        Recorder::new(&shared).close_lists();
    }
    let (attempts, detail) = (shared.lane_attempt(), close(&shared));
    if teardown.is_withholding() {
        std::mem::forget(shared.clone());
    }
    let (LaneIdentity { run, row, id, .. }, dropped) = shared.release();
    let finished = run.finished().guard(row.number());
    let (start, steps) = (steps.started(), steps.into_records());
    let (kind, wave, parent) = (run.reported_kind(row.kind()), plan.wave(), run.parent().cloned());
    let mut report =
        LaneReport { id, status, kind, wave, parent, attempts, start, end: start, steps, detail };
    if skip_reason.is_some() {
        report.detail_mut().skip_reason = skip_reason;
    }
    if let Err(panic) = dropped {
        target_panicked(&run, &row, &mut report, panic);
    }
    report.end = reading.get().unwrap_or_else(|| run.now());
    report.link();
    if run.sinks().active {
        report = run.sinks().lane_finished(report.end, row.number(), report);
    }
    plan.leave_barriers(member);
    drop(finished);
    FinishedLane { report, _shares: (plan, run, row) }
}

/// Ends the lane for its contexts, and gives what they recorded.
#[inline]
fn close(shared: &LaneShared) -> Option<Box<Detail>> {
    let (mut parts, recorder) = (shared.close()?, Recorder::new(shared));
    // Another thread may have registered these just as the lane ended.
    for deferred in parts.cleanups.newest_first() {
        if let Deferred::Cleanup(cleanup) = deferred {
            recorder.lose_cleanup(&cleanup.by, cleanup.declared);
        }
    }
    let _ = guard::catch(|| parts.mail.drain(..).for_each(|mail| recorder.lose_mail(mail)));
    let detail = parts.entries.take();
    let _ = guard::discard(parts);
    detail
}

/// Fails a lane whose state has gone with its target.
#[cold]
fn target_panicked(run: &Arc<RunState>, row: &Row, report: &mut LaneReport, panic: StepError) {
    let (name, lane_attempt, now) = ("drop of the target".into(), report.attempts, run.now());
    let by = Actor { origin: Origin::Cleanup, name, attempt: 1, lane_attempt };
    let mut failure = run.new_failure(by, panic, now);
    failure.facts_mut().lane = Some(report.id.clone());
    let index = report.failures().len() as u32;
    let (lane, kind) = (Some(report.id.clone()), EventKind::Failure(failure.clone()));
    run.sinks().announce_of_row(
        &Event { at: now, lane, index: Some(index), kind },
        row.number(),
        report.kind,
    );
    if std::mem::replace(&mut report.status, Status::Failed) != Status::Failed {
        run.row_failed(row.kind(), &failure).carry_out();
    }
    report.detail_mut().failures.push(failure);
}

/// Gives the steps their last statuses, and returns the lane's with the reason for its skip.
fn conclude(lane: &mut Lane) -> (Status, Option<Arc<str>>) {
    let LaneOutcome { mut ending, mut skip_reason, .. } =
        lane.take_rare().map(|rare| rare.outcome).unwrap_or_default();
    // One that only its parent's skip cut short is skipped too, unless that would hide a failure.
    if let Some(reason) = lane
        .run()
        .skip_reason()
        .filter(|_| ending == LaneEnding::Cancelled && !lane.signals.aborted())
        && failing::judge(lane, LaneEnding::Finished, true).status.is_success()
    {
        (ending, skip_reason) = (LaneEnding::Finished, Some(reason.clone()));
    }
    let judgement = failing::judge(lane, ending, skip_reason.is_some());
    for (step, status) in judgement.steps {
        let now = lane.run().now();
        let end = if lane.steps.record(step).status == Status::NotRun {
            now
        } else {
            lane.steps.record(step).end
        };
        lane.steps.finish(step, status, end);
        lane.recorder().step_finished(step, status, None, end);
    }
    if !lane.steps.records().iter().all(StepRecord::has_passed) {
        lane.shared.hosts().for_each(|host| host.lane.note_missing_reader());
    }
    (judgement.status, skip_reason)
}
