//! The loop that polls a lane's jobs and moves the lane on.

use std::ops::Range;
use std::task::{Context, Poll, Waker};

use tokio::task::coop;

use super::calls;
use super::finish::{FinishedLane, finish};
use super::timer::LaneTimer;
use crate::error::{StepError, StepResult};
use crate::guard;
use crate::lane::call::{Advance, FirstPoll};
use crate::lane::moves::advance::{advance, next_plain_step};
use crate::lane::moves::{attempts, blocking, failing, retries, signals, stopping, timeouts};
use crate::lane::parts::jobs::FIRST;
use crate::lane::parts::span::LaneSpan;
use crate::lane::parts::teardown::Phase;
use crate::lane::state::Lane;
use crate::report::{CleanupStatus, Origin};
use crate::runtime::StopLevel;
use crate::watchdog::{NamedLane, ThreadSlot};

/// How many polls and moves a lane makes before it lets other tasks run.
const TURNS: u32 = 128;

pub(super) struct Driver {
    lane: Lane,
    timer: LaneTimer,
    /// Whether the lane's row has the task's waker.
    is_registered: bool,
    name: NamedLane,
}

/// Starts a plain lane's next steps for as long as each passes at once. The driver's loop would make
/// the same moves, after looking for much that such a lane cannot have.
#[inline(always)]
fn run_chain(lane: &mut Lane, turns: &mut Range<u32>, task: &mut Context<'_>) {
    while let Some(step) = next_plain_step(lane)
        && lane.run().control().signals() == lane.signals
        && !lane.shared.has_mail()
        && turns.next().is_some()
        && let Advance::StartAttempt(_, attempt) = attempts::start(lane, step)
        && calls::start_attempt(lane, FIRST, attempt, task)
    {
        calls::poll_job(lane, FIRST, task);
    }
}

impl Driver {
    #[inline]
    pub(super) fn new(lane: Lane) -> Self {
        let name = NamedLane::new(lane.shared.run(), lane.shared.id());
        Self { lane, timer: LaneTimer::UNSET, is_registered: false, name }
    }

    pub(super) fn lane(&mut self) -> &mut Lane {
        &mut self.lane
    }

    /// Polls the lane under a guard, and in sight of the watchdog.
    #[inline]
    pub(super) fn poll_watched(&mut self, task: &mut Context<'_>) -> StepResult<Poll<()>> {
        let thread = ThreadSlot::enter_lane(self.name.key());
        let polled = guard::catch(|| self.poll(task));
        blocking::own_up(&self.lane, thread);
        thread.leave_lane();
        polled
    }

    // Inlined into its `catch_unwind`, it would read the lane anew after every call.
    #[inline(never)]
    fn poll(&mut self, task: &mut Context<'_>) -> Poll<()> {
        self.lane.reading.forget();
        self.lane.jobs.task_woken();
        if self.lane.teardown.phase() == Phase::New {
            self.start();
        } else if self.timer.take_fired(self.lane.shared.row()) {
            self.expire(task);
        }
        let mut turns = 0..TURNS;
        while turns.next().is_some() {
            let lane = &mut self.lane;
            let signals = lane.run().control().signals();
            if signals != lane.signals {
                signals::changed(lane, signals);
                calls::make_all(lane, task);
            }
            if lane.shared.has_mail() {
                calls::read_mail(lane, FirstPoll::Now, task);
                // What that started may have posted more, which may tell of a failure.
                if lane.shared.has_mail() && !lane.jobs.has_due() {
                    continue;
                }
            }
            let to_poll = match lane.jobs.pop_due() {
                Some(key) if coop::has_budget_remaining() => Some(key),
                Some(key) => {
                    lane.jobs.put_back(key);
                    break;
                }
                None => match (advance(lane), lane.jobs.make_woken_due()) {
                    // Even with no budget left: put off, its first line could run after a failure.
                    (Advance::StartAttempt(key, attempt), _) => {
                        calls::start_attempt(lane, key, attempt, task).then_some(key)
                    }
                    (Advance::Moved, _) | (Advance::Idle, true) => None,
                    (Advance::Idle, false) if lane.teardown.phase() == Phase::Done => {
                        return Poll::Ready(());
                    }
                    (Advance::Idle, false) if self.is_registered => {
                        self.set_timer(task);
                        return Poll::Pending;
                    }
                    (Advance::Idle, false) => {
                        // Go round once more, for a signal or mail that came before the waker was there.
                        self.register(task);
                        continue;
                    }
                },
            };
            match to_poll {
                // A chain has no other key, and a constant one spares each move its search.
                Some(FIRST) => calls::poll_job(lane, FIRST, task),
                Some(key) => calls::poll_other(lane, key, task),
                None => {}
            }
            run_chain(lane, &mut turns, task);
            calls::make_all(lane, task);
        }
        // Let other tasks run, and come back after them.
        self.register(task);
        self.set_timer(task);
        task.waker().wake_by_ref();
        Poll::Pending
    }

    fn start(&mut self) {
        if let Some(run) = self.lane.plan.run_span() {
            self.lane.span = LaneSpan::new(run, self.lane.shared.id());
        }
        self.lane.shared.note_if_rehearsed();
        retries::start_lane(&mut self.lane);
    }

    /// Reacts to every deadline that has come, in order.
    #[cold]
    fn expire(&mut self, task: &mut Context<'_>) {
        let now = self.lane.run().now();
        while timeouts::expire_next(&mut self.lane, now) {
            calls::make_all(&mut self.lane, task);
        }
    }

    fn register(&mut self, task: &Context<'_>) {
        if !std::mem::replace(&mut self.is_registered, true) {
            self.lane.shared.row().set_waker(Some(task.waker().clone()));
        }
    }

    #[inline]
    fn set_timer(&mut self, task: &mut Context<'_>) {
        let next = self.lane.steps.deadline().min(self.lane.jobs.next_deadline());
        if !self.timer.fires_by(next) {
            self.timer.set(next, self.lane.run().clock(), self.lane.shared.row(), task);
        }
    }

    /// Ends the lane as an abort would, without waiting, because it can be polled no more.
    #[cold]
    pub(super) fn salvage(&mut self, panic: Option<StepError>) {
        let why = if panic.is_some() { "its lane broke down" } else { "the runtime shut down" };
        let task = &mut Context::from_waker(Waker::noop());
        self.lane.signals = self.lane.signals.with_stop(StopLevel::Abort);
        let _ = guard::catch(|| {
            if self.lane.teardown.phase() == Phase::New {
                self.start();
            }
            let lane = &mut self.lane;
            calls::make_all(lane, task);
            if let Some(panic) = panic {
                let by = lane.shared.new_actor(Origin::Run, lane.run().name().clone().into(), 1);
                failing::fail_finally(lane, by, panic, lane.run().now());
            }
            stopping::abort(lane, false);
            loop {
                calls::make_all(lane, task);
                calls::read_mail(lane, FirstPoll::Now, task);
                if matches!(advance(lane), Advance::Idle) {
                    break;
                }
            }
        });
        if self.lane.teardown.phase() != Phase::Done {
            self.lane.rare().outcome.cancel();
        }
        let recorder = self.lane.recorder();
        for cleanup in recorder.detail(|it| it.cleanups.clone()).unwrap_or_default().iter().rev() {
            use CleanupStatus::{Abandoned, Pending, Running};
            if matches!(cleanup.status, Abandoned | Pending | Running) {
                recorder.warn_lost(&cleanup.by, why);
            }
        }
    }

    /// `target_has_drop` says that dropping the target is user code, whose time is the lane's.
    #[inline]
    pub(super) fn finish(mut self: Box<Self>, target_has_drop: bool) -> FinishedLane {
        if target_has_drop {
            self.lane.reading.forget();
        }
        if self.is_registered {
            self.lane.shared.row().set_waker(None);
        }
        finish(self.lane)
    }
}
