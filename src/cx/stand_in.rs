//! Keeping a monitor probing while a step blocks its lane's thread.
//!
//! A lane polls its monitors itself, so that it alone decides when they start and end. Each also has
//! a tokio task, its stand-in, which polls it whenever the lane leaves it waiting.

use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, TryLockError};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures::task::AtomicWaker;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tracing::Span;

use super::context::RawCx;
use super::mail::Mail;
use super::work::{Output, Work};
use crate::error::StepResult;
use crate::guard::{self, lock};

/// How long a monitor that was woken waits for its lane.
const PATIENCE: Duration = Duration::from_millis(50);

/// Gives a monitor a stand-in, if the runtime has other workers for that to run on.
pub(super) fn with_stand_in(work: Work, cx: RawCx) -> Work {
    let runtime = Handle::try_current().ok();
    let Some(runtime) = runtime.filter(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread)
    else {
        return work;
    };
    let state = MonitorState {
        work: Some(work),
        has_ended: false,
        result: None,
        span: Span::current(),
        cx: Some(cx),
    };
    let (state, wakes) = (Arc::new(Mutex::new(state)), Arc::<Wakes>::default());
    wakes.wake_by_ref();
    let stand_in = runtime.spawn(stand_in(state.clone(), wakes.clone())).abort_handle();
    // This pushes the stand-in out of tokio's LIFO slot, from which no other worker can steal it.
    runtime.spawn(async {});
    Work::new(SharedMonitor { state, wakes, stand_in })
}

struct MonitorState {
    work: Option<Work>,
    has_ended: bool,
    /// Set once the work has ended, until the lane takes it.
    result: Option<StepResult<Output>>,
    span: Span,
    /// Taken with the work, so that the stand-in keeps nothing of the lane alive.
    cx: Option<RawCx>,
}

impl MonitorState {
    /// Polls the work unless it has ended, and says whether it has now.
    fn poll(&mut self, wakes: &Arc<Wakes>) -> bool {
        let Some(work) = self.work.as_mut().filter(|_| !self.has_ended) else { return true };
        wakes.is_due.store(false, SeqCst);
        let waker = Waker::from(wakes.clone());
        self.result = match guard::catch(|| Pin::new(work).poll(&mut Context::from_waker(&waker))) {
            Ok(Poll::Pending) => return false,
            Ok(Poll::Ready(result)) => Some(result),
            Err(panic) => Some(Err(panic)),
        };
        self.has_ended = true;
        true
    }
}

/// Wakes both the stand-in and the lane.
#[derive(Default)]
struct Wakes {
    is_due: AtomicBool,
    /// Whether the stand-in was the last to poll.
    is_lane_away: AtomicBool,
    stand_in: Notify,
    lane: AtomicWaker,
}

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.is_due.store(true, SeqCst);
        self.stand_in.notify_one();
        self.lane.wake();
    }
}

async fn stand_in(state: Arc<Mutex<MonitorState>>, wakes: Arc<Wakes>) {
    loop {
        wakes.stand_in.notified().await;
        if !wakes.is_lane_away.load(SeqCst) {
            tokio::time::sleep(PATIENCE).await;
        }
        if wakes.is_due.load(SeqCst) && take_turn(&state, &wakes) {
            return;
        }
    }
}

/// Polls the monitor in the lane's place, and says whether it has ended.
fn take_turn(state: &Mutex<MonitorState>, wakes: &Arc<Wakes>) -> bool {
    // If it is locked, the lane is polling it.
    let Ok(mut state) = state.try_lock() else { return false };
    wakes.is_lane_away.store(true, SeqCst);
    let span = state.span.clone();
    let mut in_span = || span.in_scope(|| state.poll(wakes));
    // The lane's subscriber may not be this thread's.
    let has_ended = match span.with_subscriber(|(_, subscriber)| subscriber.clone()) {
        Some(subscriber) => tracing::dispatcher::with_default(&subscriber, in_span),
        None => in_span(),
    };
    if let Some(cx) = state.cx.as_ref().filter(|_| has_ended) {
        cx.lane().post(Mail::MonitorEnded(cx.scope().clone()));
    }
    drop(state);
    // The lane may have found it locked.
    wakes.lane.wake();
    has_ended
}

/// The lane's side.
struct SharedMonitor {
    state: Arc<Mutex<MonitorState>>,
    wakes: Arc<Wakes>,
    stand_in: AbortHandle,
}

impl Future for SharedMonitor {
    type Output = StepResult<Output>;

    fn poll(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        self.wakes.lane.register(task.waker());
        self.wakes.is_lane_away.store(false, SeqCst);
        let mut state = match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Poll::Pending,
        };
        state.span = Span::current();
        state.poll(&self.wakes);
        state.result.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for SharedMonitor {
    fn drop(&mut self) {
        self.stand_in.abort();
        let mut state = lock(&self.state);
        let taken = (state.work.take(), state.cx.take());
        drop(state);
        drop(taken);
    }
}
