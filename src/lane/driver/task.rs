//! A lane as a tokio task, which hands over a report however it ends.

use std::any::Any;
use std::mem::needs_drop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use pin_project::{pin_project, pinned_drop};

use super::event_loop::Driver;
use super::finish::FinishedLane;
use crate::cx::{LaneIdentity, LaneShared};
use crate::error::StepError;
use crate::lane::parts::setup::SetupPart;
use crate::lane::shared_plan::SharedPlan;
use crate::lane::state::Lane;
use crate::runtime::{Freeze, Signals};

/// All that a lane needs in order to start, beside its target.
pub(crate) struct LaneStart {
    identity: LaneIdentity,
    plan: Arc<SharedPlan>,
    member: u32,
    signals: Signals,
    monitor_freeze: Option<Arc<Freeze>>,
    setup: Option<Box<SetupPart>>,
}

impl LaneStart {
    /// `member` is what its plan's barriers know it by.
    #[inline]
    pub(crate) fn new(
        identity: LaneIdentity,
        plan: Arc<SharedPlan>,
        member: u32,
        setup: Option<Box<SetupPart>>,
    ) -> Self {
        let signals = identity.run.control().signals().history();
        Self {
            monitor_freeze: identity.run.monitor_freeze(),
            identity,
            plan,
            member,
            signals,
            setup,
        }
    }

    pub(crate) fn into_task<T: Send + Sync + 'static>(
        self,
        target: T,
    ) -> impl Future<Output = FinishedLane> + Send {
        LaneTask { driver: None, unstarted: Some((self, target)) }
    }

    fn into_driver(self, target: Box<dyn Any + Send + Sync>) -> Box<Driver> {
        let shared = LaneShared::new(self.identity, target);
        // Allocated first, so that it is built in place.
        let place = Box::new_uninit();
        let lane = Lane::new(shared, self.plan, self.member, self.signals);
        let mut driver = Box::write(place, Driver::new(lane));
        if self.monitor_freeze.is_some() || self.setup.is_some() {
            let rare = driver.lane().rare();
            (rare.monitor_freeze, rare.setup) = (self.monitor_freeze, self.setup);
        }
        driver
    }
}

/// The driver is allocated at the first poll, by the thread that is likely to free it: the
/// allocator is slow to take memory back from another thread.
// In this order, all that a poll reads of it shares a cache line with the task's header.
#[pin_project(PinnedDrop)]
#[repr(C)]
struct LaneTask<T> {
    driver: Option<Box<Driver>>,
    unstarted: Option<(LaneStart, T)>,
}

impl<T: Send + Sync + 'static> Future for LaneTask<T> {
    type Output = FinishedLane;

    #[inline]
    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<FinishedLane> {
        let this = self.project();
        if this.driver.is_none()
            && let Some((start, target)) = this.unstarted.take()
        {
            *this.driver = Some(start.into_driver(Box::new(target)));
        }
        poll_driver(this.driver, task, needs_drop::<T>())
    }
}

/// Apart from the task, so that it is compiled once for every type of target.
fn poll_driver(
    slot: &mut Option<Box<Driver>>,
    task: &mut Context<'_>,
    target_has_drop: bool,
) -> Poll<FinishedLane> {
    let Some(driver) = slot else { return Poll::Pending };
    // User code is guarded where it is called. This catches what tokio or a subscriber throws.
    match driver.poll_watched(task) {
        Ok(Poll::Pending) => Poll::Pending,
        Ok(Poll::Ready(())) => end(slot, None, target_has_drop),
        Err(panic) => end(slot, Some(panic), target_has_drop),
    }
}

#[inline(never)]
fn end(
    slot: &mut Option<Box<Driver>>,
    panic: Option<StepError>,
    target_has_drop: bool,
) -> Poll<FinishedLane> {
    let Some(mut driver) = slot.take() else { return Poll::Pending };
    if panic.is_some() {
        driver.salvage(panic);
    }
    Poll::Ready(driver.finish(target_has_drop))
}

#[pinned_drop]
impl<T> PinnedDrop for LaneTask<T> {
    fn drop(self: Pin<&mut Self>) {
        if let Some(mut driver) = self.project().driver.take() {
            driver.salvage(None);
            driver.finish(true);
        }
    }
}
