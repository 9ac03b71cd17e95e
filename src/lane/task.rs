//! A lane as a tokio task, which hands over a report however it ends.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures::FutureExt;
use futures::future::lazy;

use super::background::FirstPoll;
use super::board::Notice;
use super::driver::{Lane, Phase};
use super::failing::Retries;
use super::group::Group;
use super::policy::Freeze;
use crate::cx::{Core, Deferred, Seat};
use crate::error::StepError;
use crate::guard;
use crate::report::{Actor, CleanupStatus, Event, EventKind, LaneReport, Nanos, Origin, Status};
use crate::sync::Signals;

/// All that a lane needs in order to start, beside its target.
pub(crate) struct Start {
    seat: Seat,
    group: Arc<Group>,
    member: u32,
    signals: Signals,
    alarm_share: Option<Arc<Freeze>>,
}

impl Start {
    pub(crate) fn new(seat: Seat, group: Arc<Group>, member: u32) -> Self {
        let signals = seat.env.control.signals().history();
        Self { alarm_share: group.run.alarm_share(), seat, group, member, signals }
    }

    /// The lane's task. Its working state is allocated at its first poll, by the thread that is
    /// likely to free it: the allocator is slow to take memory back from another thread.
    pub(crate) fn into_task<T: Send + Sync + 'static>(
        self,
        target: T,
    ) -> impl Future<Output = LaneReport> + Send {
        lazy(move |_| {
            let core = Core::new(self.seat, Box::new(target));
            let mut lane = Box::new(Lane::new(core, self.group, self.member, self.signals));
            if self.alarm_share.is_some() {
                lane.extras().alarm_share = self.alarm_share;
            }
            LaneTask(Some(lane))
        })
        .flatten()
    }
}

struct LaneTask(Option<Box<Lane>>);

impl Future for LaneTask {
    type Output = LaneReport;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<LaneReport> {
        let Some(lane) = &mut self.0 else { return Poll::Pending };
        // User code is guarded where it is called. This catches what tokio or a subscriber throws.
        match guard::catch(|| lane.poll(task)) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(())) => {}
            Err(panic) => lane.salvage(Some(panic)),
        }
        self.0.take().map_or(Poll::Pending, |lane| Poll::Ready(lane.finish()))
    }
}

impl Drop for LaneTask {
    fn drop(&mut self) {
        if let Some(mut lane) = self.0.take() {
            lane.salvage(None);
            lane.finish();
        }
    }
}

impl Lane {
    /// Ends the lane as an abort would, without polling, because it can be polled no more.
    #[cold]
    fn salvage(&mut self, panic: Option<StepError>) {
        let why = if panic.is_some() { "its lane broke down" } else { "the runtime shut down" };
        let task = &mut Context::from_waker(Waker::noop());
        self.signals = self.signals.with_abort();
        let _ = guard::catch(|| {
            if self.phase == Phase::New {
                self.open();
            }
            if let Some(panic) = panic {
                let by = self.core.new_actor(Origin::Run, self.group.run.name.clone(), 1);
                self.fail(by, panic, Retries::None, self.core.env.clock.now());
            }
            self.abort(task);
            loop {
                self.read_mail(FirstPoll::Now, task);
                if !self.advance(task) {
                    break;
                }
            }
        });
        self.extras().cancelled |= self.phase != Phase::Done;
        let cleanups = self.core.detail(|detail| detail.cleanups.clone()).unwrap_or_default();
        let lost = |status| {
            matches!(
                status,
                CleanupStatus::Abandoned | CleanupStatus::Pending | CleanupStatus::Running
            )
        };
        for cleanup in cleanups.iter().rev().filter(|cleanup| lost(cleanup.status)) {
            self.core.warn_lost(&cleanup.by, why);
        }
    }

    /// Drops the target, and tells the run that the report is coming.
    fn finish(mut self: Box<Self>) -> LaneReport {
        let (mut status, mut skip_reason, mut withholding) = (Status::Passed, None, false);
        if let Some(extras) = self.extras.take() {
            status = match &*extras {
                extras if extras.failed => Status::Failed,
                extras if extras.cancelled => Status::Cancelled,
                extras if extras.flaky => Status::Flaky,
                extras if extras.skipped.is_some() => Status::Skipped,
                _ => Status::Passed,
            };
            #[cfg(feature = "capture")]
            if status == Status::Failed {
                self.core.keep_logs();
            }
            (skip_reason, withholding) = (extras.skipped, extras.withholding);
        }
        let Lane { core, group, member, steps, started, reading, registered, .. } = *self;
        let (run, row) = (&group.run, core.row);
        let _notice = Notice(&run.board, row);
        let mut report = LaneReport {
            status,
            attempts: core.lane_attempt(),
            start: started,
            steps,
            ..LaneReport::not_run(core.id.clone(), core.is_monitor())
        };
        if let Some(mut state) = core.close() {
            report.detail = state.detail.take();
            // Another thread may have registered one just as the lane ended.
            for deferred in state.stack.newest_first() {
                if let Deferred::Cleanup(cleanup) = deferred {
                    core.warn_lost(&cleanup.by, "it was registered after its lane had ended");
                }
            }
            let _ = guard::discard(state);
        }
        if skip_reason.is_some() {
            report.detail_mut().skip_reason = skip_reason;
        }
        if registered {
            run.env.control.set_waker(row, None);
        }
        if withholding {
            std::mem::forget(core);
        } else if let Err(panic) = guard::discard(core) {
            target_panicked(&group, row, &mut report, panic);
        }
        report.end = if reading == Nanos::NEVER { run.env.clock.now() } else { reading };
        report.link();
        if run.env.sinks.active {
            announce(&group, row, &report, None, EventKind::LaneFinished(report.clone()));
        }
        group.leave(member);
        report
    }
}

/// Fails a lane whose state has gone with its target.
#[cold]
fn target_panicked(group: &Group, row: u32, report: &mut LaneReport, panic: StepError) {
    let run = &group.run;
    let by = Actor {
        origin: Origin::Cleanup,
        name: "drop of the target".into(),
        attempt: 1,
        lane_attempt: report.attempts,
    };
    let mut failure = run.new_failure(by, panic, run.env.clock.now());
    failure.lane = Some(report.id.clone());
    let index = report.failures().len() as u32;
    announce(group, row, report, Some(index), EventKind::Failure(failure.clone()));
    report.detail_mut().failures.push(failure);
    if std::mem::replace(&mut report.status, Status::Failed) != Status::Failed {
        run.discharge(run.lane_failed());
    }
}

fn announce(group: &Group, row: u32, report: &LaneReport, index: Option<u32>, kind: EventKind) {
    let env = &group.run.env;
    let at = if index.is_some() { env.clock.now() } else { report.end };
    let event = Event { at, lane: Some(report.id.clone()), index, kind };
    env.sinks.store(&event, Some(row));
    if !report.is_monitor {
        env.sinks.tell(&event);
    }
}
