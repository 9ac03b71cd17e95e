//! A lane as a tokio task, from its start to its report, which it hands over however it ends.

use std::any::Any;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use smol_str::SmolStr;

use super::driver::Driver;
use super::jobs::Jobs;
use super::setup::SetupPart;
use super::shared_plan::SharedPlan;
use super::steps::{self, Steps};
use super::{Lane, Phase, cleanup, limits, resume, retry};
use crate::cx::{DroppedTasks, FamilyFailures, LaneIdentity, LaneShared, in_lane};
use crate::error::StepError;
use crate::report::{Actor, CleanupStatus, Event, EventKind, LaneReport, Nanos, Origin, Status};
use crate::runtime::{Freeze, Row, RunState, Signals};

/// All that a lane needs in order to start, beside its target.
pub(crate) struct LaneStart {
    identity: LaneIdentity,
    plan: Arc<SharedPlan>,
    position: u32,
    signals: Signals,
    monitor_freeze: Option<Arc<Freeze>>,
    setup: Option<Box<SetupPart>>,
}

impl LaneStart {
    /// `position` is what its plan's barriers know it by.
    pub(crate) fn new(
        identity: LaneIdentity,
        plan: Arc<SharedPlan>,
        position: u32,
        setup: Option<Box<SetupPart>>,
    ) -> Self {
        let signals = identity.run.control().signals().history();
        Self {
            monitor_freeze: identity.run.monitor_freeze(),
            identity,
            plan,
            position,
            signals,
            setup,
        }
    }

    pub(crate) fn into_task<T: Send + Sync + 'static>(
        self,
        target: T,
    ) -> impl Future<Output = LaneReport> + Send {
        LaneTask { unstarted: Some((self, target)), driver: None }
    }

    fn start(self, target: Box<dyn Any + Send + Sync>, task: &Waker) -> Box<Driver> {
        let Self { identity, plan, position, signals, monitor_freeze, setup } = self;
        identity.row.set_waker(Some(task.clone()));
        let (started, steps) = (identity.run.now(), Steps::new(&identity.id.outline.graph));
        let lane = Lane {
            shared: LaneShared::new(identity, target),
            plan,
            position,
            started,
            just_ended: None,
            has_limit: false,
            signals,
            phase: Phase::Steps,
            is_halted: false,
            is_stop_due: false,
            ending: Default::default(),
            journal_wait: Default::default(),
            calls: Default::default(),
            todo: Default::default(),
            jobs: Jobs::new(task),
            steps,
            failures: Default::default(),
            snapshots: Default::default(),
            references: Default::default(),
            pause: Default::default(),
            retries: Default::default(),
            backgrounds: Default::default(),
            last_looks: Default::default(),
            children: Default::default(),
            setup,
            resume: None,
        };
        let mut driver = Driver::new(lane, task);
        let lane = &mut driver.lane;
        if monitor_freeze.is_some() {
            lane.snapshots.monitor_freeze = monitor_freeze;
        }
        resume::begin(lane);
        lane.has_limit = limits::is_on_lane(lane);
        limits::set_lane_deadline(lane, started);
        retry::announce_attempt(lane, started);
        let is_observed = lane.run().sinks().active || lane.plan.run_span().is_some();
        lane.just_ended = (!is_observed).then_some(started);
        driver
    }
}

/// The lane is built at the first poll, by the thread that is likely to free it.
// In this order, all that a later poll reads shares a cache line with the task's header.
#[repr(C)]
struct LaneTask<T> {
    driver: Option<Box<Driver>>,
    unstarted: Option<(LaneStart, T)>,
}

// The target is never pinned.
impl<T> Unpin for LaneTask<T> {}

impl<T: Send + Sync + 'static> Future for LaneTask<T> {
    type Output = LaneReport;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<LaneReport> {
        if self.driver.is_none()
            && let Some((start, target)) = self.unstarted.take()
        {
            self.driver = Some(start.start(Box::new(target), task.waker()));
        }
        in_lane(|| poll_driver(&mut self.driver, task))
    }
}

fn poll_driver(slot: &mut Option<Box<Driver>>, task: &mut Context<'_>) -> Poll<LaneReport> {
    let Some(driver) = slot else { return Poll::Pending };
    match driver.poll(task) {
        Ok(Poll::Pending) => return Poll::Pending,
        Ok(Poll::Ready(())) => {}
        Err(panic) => salvage(driver, Some(panic), "its lane broke down"),
    }
    slot.take().map_or(Poll::Pending, |driver| Poll::Ready(finish(driver)))
}

impl<T> Drop for LaneTask<T> {
    fn drop(&mut self) {
        if let Some(mut driver) = self.driver.take() {
            salvage(&mut driver, None, "the runtime shut down");
            finish(driver);
        }
    }
}

/// Ends a lane that can be polled no more, and names on stderr the cleanups that this loses.
fn salvage(driver: &mut Driver, panic: Option<StepError>, why: &str) {
    driver.salvage(panic);
    let recorder = driver.lane.recorder();
    for cleanup in recorder.read(|it| it.cleanups.to_vec()).unwrap_or_default().iter().rev() {
        if matches!(
            cleanup.status,
            CleanupStatus::Abandoned | CleanupStatus::Pending | CleanupStatus::Running
        ) {
            recorder.warn_lost(&cleanup.by, why);
        }
    }
}

/// Makes the lane's report, drops its target, and tells the run that the report is coming.
fn finish(mut driver: Box<Driver>) -> LaneReport {
    let lane = &mut driver.lane;
    lane.shared.row().set_waker(None);
    let status = steps::conclude(lane);
    if status == Status::Failed {
        lane.recorder().keep_logs();
    }
    let (resume, family) = (lane.resume.take(), FamilyFailures::of(&lane.shared));
    let dropped_tasks = DroppedTasks::take(&lane.shared);
    let (shared, plan, position, start, mut steps) = into_rest(driver);
    let (attempts, detail) = (shared.lane_attempt(), cleanup::close(&shared));
    let (LaneIdentity { run, row, id, labels, parent, .. }, dropped) = shared.release();
    let _finished = run.finished().guard(row.number());

    let (kind, wave) = (run.reported_kind(row.kind()), plan.wave());
    let (skip_reason, steps, end) = (steps.skip_reason.take(), steps.into_records(), run.now());
    let mut report =
        LaneReport { id, status, kind, wave, parent, labels, attempts, start, end, steps, detail };
    if skip_reason.is_some() {
        report.detail_mut().skip_reason = skip_reason;
    }
    let first_late = report.failures().len();
    if let Err(panic) = dropped {
        let name = "drop of the target".into();
        let by = Actor { origin: Origin::Cleanup, name, attempt: 1, lane_attempt: attempts };
        fail_report(&run, &row, &mut report, by, None, panic);
    }
    // The guest has passed and is gone, so only a failure of the run has it run again.
    if let Some(error) = dropped_tasks.error_lost_by_guest() {
        run.fail(error);
    }
    for task in dropped_tasks.own {
        if let Some(error) = task.lost_error().filter(|_| report.status.is_success()) {
            fail_report(&run, &row, &mut report, task.by, task.started_by, error);
        }
    }
    report.link();
    let of_children = family.settle(&report);
    if let Some(resume) = resume {
        report.failures().skip(first_late).for_each(|failure| resume.save_late(failure));
        resume.finish(&report, row.kind(), &of_children);
    }
    report.parent.is_some().then(|| run.child_ended(&report));
    if run.sinks().active {
        report = run.sinks().lane_finished(end, row.number(), report);
    }
    plan.leave_barriers(position);
    report
}

/// Drops all but what a lane's report needs. The rest may hold contexts, which keep the target alive.
fn into_rest(driver: Box<Driver>) -> (Arc<LaneShared>, Arc<SharedPlan>, u32, Nanos, Steps) {
    let Lane { shared, plan, position, started, steps, .. } = driver.lane;
    (shared, plan, position, started, steps)
}

/// Fails a lane whose state has gone with its target.
fn fail_report(
    run: &Arc<RunState>,
    row: &Row,
    report: &mut LaneReport,
    by: Actor,
    started_by: Option<SmolStr>,
    error: StepError,
) {
    let at = report.end;
    let mut failure = run.new_failure(by, error, at);
    failure.facts_mut().started_by = started_by;
    failure.facts_mut().lane = Some(report.id.clone());
    let (lane, index) = (Some(report.id.clone()), Some(report.failures().len() as u32));
    let event = Event { at, lane, index, kind: EventKind::Failure(failure.clone()) };
    run.sinks().announce_of_row(&event, row.number(), report.kind);
    if report.status != Status::Failed {
        run.row_failed(row.kind(), &failure).carry_out();
    }
    report.detail_mut().failures.push(failure);
    report.judge();
}
