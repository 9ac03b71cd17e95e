//! A lane as a tokio task, which hands over a report however it ends.

use std::any::Any;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::background::FirstPoll;
use super::board::Notice;
use super::driver::{Lane, Phase};
use super::failing::Retries;
use super::group::Group;
use super::policy::Freeze;
use crate::cx::{Core, Deferred, Env, Mail, Seat};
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

/// What a lane's task gives.
pub(crate) struct Ended {
    pub(crate) report: LaneReport,
    /// Left for the run to drop, so that workers do not fight over these counts.
    _shares: (Arc<Group>, Arc<Env>),
}

impl Start {
    pub(crate) fn new(seat: Seat, group: Arc<Group>, member: u32) -> Self {
        let signals = seat.env.control.signals().history();
        Self { alarm_share: group.run.alarm_share(), seat, group, member, signals }
    }

    pub(crate) fn into_task<T: Send + Sync + 'static>(
        self,
        target: T,
    ) -> impl Future<Output = Ended> + Send {
        LaneTask { running: Running(None), unstarted: Some((self, target)) }
    }

    fn into_lane(self, target: Box<dyn Any + Send + Sync>) -> Box<Lane> {
        let core = Core::new(self.seat, target);
        let mut lane = Box::new(Lane::new(core, self.group, self.member, self.signals));
        if self.alarm_share.is_some() {
            lane.extras().alarm_share = self.alarm_share;
        }
        lane
    }
}

/// A lane's working state is allocated at its first poll, by the thread that is likely to free it:
/// the allocator is slow to take memory back from another thread.
// In this order, all that a poll reads of it shares a cache line with the task's header.
#[repr(C)]
struct LaneTask<T> {
    running: Running,
    unstarted: Option<(Start, T)>,
}

// The target is never pinned.
impl<T> Unpin for LaneTask<T> {}

impl<T: Send + Sync + 'static> Future for LaneTask<T> {
    type Output = Ended;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Ended> {
        if self.running.0.is_none()
            && let Some((start, target)) = self.unstarted.take()
        {
            self.running.0 = Some(start.into_lane(Box::new(target)));
        }
        self.running.poll(task, std::mem::needs_drop::<T>())
    }
}

struct Running(Option<Box<Lane>>);

impl Running {
    fn poll(&mut self, task: &mut Context<'_>, target_has_drop: bool) -> Poll<Ended> {
        let Some(lane) = &mut self.0 else { return Poll::Pending };
        // User code is guarded where it is called. This catches what tokio or a subscriber throws.
        match guard::catch(|| lane.poll(task)) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(())) => {}
            Err(panic) => lane.salvage(Some(panic)),
        }
        // `finish` drops the target. That is user code, and its time is the lane's.
        if target_has_drop {
            lane.reading = Nanos::NEVER;
        }
        self.0.take().map_or(Poll::Pending, |lane| Poll::Ready(lane.finish()))
    }
}

impl Drop for Running {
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
                let by = self.core.new_actor(Origin::Run, self.group.run.name.clone().into(), 1);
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
    fn finish(mut self: Box<Self>) -> Ended {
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
        let notice = Notice(&run.board, row);
        let (attempts, is_monitor, mut detail) = (core.lane_attempt(), core.is_monitor(), None);
        if let Some(mut state) = core.close() {
            detail = state.detail.take();
            // Another thread may have registered one just as the lane ended.
            for deferred in state.stack.newest_first() {
                if let Deferred::Cleanup(cleanup) = deferred {
                    core.lose_cleanup(&cleanup.by, cleanup.declared);
                }
            }
            for mail in &state.mail {
                if let Mail::Spawn(spawn) = mail {
                    core.lose_background(&spawn.aside.by, spawn.aside.declared);
                }
            }
            let _ = guard::discard(state);
        }
        if registered {
            run.env.control.set_waker(row, None);
        }
        if withholding {
            std::mem::forget(core.clone());
        }
        let (Seat { id, env, .. }, dropped) = core.vacate();
        let mut report = LaneReport {
            id,
            status,
            is_monitor,
            attempts,
            start: started,
            end: reading,
            steps,
            detail,
        };
        if skip_reason.is_some() {
            report.detail_mut().skip_reason = skip_reason;
        }
        if let Err(panic) = dropped {
            target_panicked(&group, row, &mut report, panic);
        }
        if report.end == Nanos::NEVER {
            report.end = env.clock.now();
        }
        report.link();
        if env.sinks.active {
            announce(&group, row, &report, None, EventKind::LaneFinished(report.clone()));
        }
        group.leave(member);
        drop(notice);
        Ended { report, _shares: (group, env) }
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
    failure.facts_mut().lane = Some(report.id.clone());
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
