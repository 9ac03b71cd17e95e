use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::backoff::{Backoff, MIN_GAP, jitter};
use crate::report::Failure;

/// When and how often a step or a lane is tried again.
///
/// Never retried: a [fatal](crate::StepError::fatal) error, a cancellation, a lane's or run's
/// timeout, and a failed cleanup.
///
/// ```
/// use std::time::Duration;
/// use laneway::{FailureKind, Retry};
///
/// let retry = Retry::attempts(5)
///     .exponential(Duration::from_millis(200), Duration::from_secs(5))
///     .jitter()
///     .only_if(|failure| failure.kind() != FailureKind::Panic);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Retry {
    pub(crate) attempts: u32,
    backoff: Backoff,
    jitter: bool,
    pub(crate) within: Option<Duration>,
    only_if: Vec<Retryable>,
}

type Retryable = Arc<dyn Fn(&Failure) -> bool + Send + Sync>;

impl Retry {
    /// At most `total` attempts, the first included. The delay starts at 1 s and doubles up to 60 s.
    pub fn attempts(total: u32) -> Self {
        let backoff = Backoff { first: Duration::from_secs(1), cap: Duration::from_secs(60) };
        Self { attempts: total, backoff, jitter: false, within: None, only_if: Vec::new() }
    }

    /// Waits the same time before each retry, and at least 1 ms.
    pub fn fixed(mut self, delay: Duration) -> Self {
        self.backoff = Backoff::fixed(delay);
        self
    }

    /// Waits `first`, then twice as long each time, but never more than `cap`.
    pub fn exponential(mut self, first: Duration, cap: Duration) -> Self {
        self.backoff = Backoff { first, cap };
        self
    }

    /// Waits 0.5 to 1 times each delay, so that lanes which fail together do not retry together.
    /// The factor follows from the run's [seed](crate::Run::seed), the lane and the step.
    pub fn jitter(mut self) -> Self {
        self.jitter = true;
        self
    }

    /// Bounds all attempts and delays together, from the start of the first attempt.
    ///
    /// If the next attempt could not start in time, the failure in hand is final at once.
    pub fn within(mut self, total: Duration) -> Self {
        self.within = Some(total);
        self
    }

    /// Retries only the failures that `retryable` accepts. If given several times, all must.
    pub fn only_if(mut self, retryable: impl Fn(&Failure) -> bool + Send + Sync + 'static) -> Self {
        self.only_if.push(Arc::new(retryable));
        self
    }

    /// This runs user code.
    pub(crate) fn accepts(&self, failure: &Failure) -> bool {
        self.only_if.iter().all(|retryable| retryable(failure))
    }

    /// The delay after attempt number `failed`, unless the error `asked` for one.
    pub(crate) fn delay(&self, failed: u32, asked: Option<Duration>, hash: u64) -> Duration {
        let own = self.backoff.after(failed);
        asked.unwrap_or(if self.jitter { jitter(own, hash) } else { own }).max(MIN_GAP)
    }
}

impl fmt::Debug for Retry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Retry")
            .field("attempts", &self.attempts)
            .field("backoff", &self.backoff)
            .field("jitter", &self.jitter)
            .field("within", &self.within)
            .finish_non_exhaustive()
    }
}
