//! Pauses at failures: whom to ask, and how much time they have taken.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;

use crate::guard::lock;
use crate::report::{Failure, Nanos};

/// What follows a [pause](crate::Run::pause_on_failure).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AfterPause {
    /// Undo the attempt, and run its step again. After the failure of a monitor, task or program, the
    /// whole lane runs again.
    Retry,
    /// Let the failure stand, and clean up.
    CleanUp,
    /// Let the failure stand, and leave the lane's resources in place.
    Keep,
}

/// What a paused lane can tell of itself.
pub(crate) struct PausedLane {
    pub(crate) failure: Failure,
    /// Its programs and resources, and its latest notes, for the harness to show.
    #[cfg_attr(not(feature = "harness"), allow(dead_code))]
    pub(crate) lines: Vec<String>,
    #[cfg_attr(not(feature = "harness"), allow(dead_code))]
    pub(crate) can_retry: bool,
}

/// This is user code.
pub(crate) type Ask = Box<dyn Fn(PausedLane) -> BoxFuture<'static, AfterPause> + Send + Sync>;

pub(crate) struct Pauses {
    ask: Ask,
    turn: tokio::sync::Mutex<()>,
    times: Mutex<PausedTimes>,
    has_cleaned_up: AtomicBool,
}

#[derive(Default)]
struct PausedTimes {
    /// How many lanes are asking, or waiting to.
    lanes: usize,
    /// When any was, in order. The last has no end while one is.
    spans: Vec<(Nanos, Option<Nanos>)>,
}

impl Pauses {
    pub(crate) fn new(ask: Ask) -> Arc<Self> {
        Arc::new(Self {
            ask,
            turn: Default::default(),
            times: Mutex::default(),
            has_cleaned_up: false.into(),
        })
    }

    /// Asks, once the lanes before it have their answers. A cancellation also passes the turn on, and then
    /// this waits to be dropped.
    pub(crate) async fn ask(
        &self,
        lane: PausedLane,
        is_cancelled: impl Fn() -> bool,
    ) -> AfterPause {
        let _turn = self.turn.lock().await;
        if is_cancelled() {
            return std::future::pending().await;
        }
        let answer = (self.ask)(lane).await;
        self.has_cleaned_up.fetch_or(answer == AfterPause::CleanUp, SeqCst);
        answer
    }

    /// Whether a lane was told to clean up. Its hosts then do so too, unless another guest needs them.
    pub(crate) fn has_cleaned_up(&self) -> bool {
        self.has_cleaned_up.load(SeqCst)
    }

    pub(crate) fn begin(&self, now: Nanos) {
        let mut times = lock(&self.times);
        times.lanes += 1;
        if times.lanes == 1 {
            times.spans.push((now, None));
        }
    }

    pub(crate) fn end(&self, now: Nanos) {
        let mut times = lock(&self.times);
        times.lanes -= 1;
        if let (0, Some((_, end))) = (times.lanes, times.spans.last_mut()) {
            *end = Some(now);
        }
    }

    /// When a limit that would run from `start` to `end` passes, leaving out paused time. During a pause
    /// the answer keeps moving later, so ask again when it comes.
    pub(super) fn leave_out(&self, start: Nanos, end: Nanos, now: Nanos) -> Nanos {
        lock(&self.times).spans.iter().fold(end, |end, &(from, to)| match from < end {
            true => end + to.unwrap_or(now).since(from.max(start)),
            false => end,
        })
    }
}
