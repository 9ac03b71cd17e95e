//! The policy between a run's lanes.

use std::time::Duration;

use crate::limits::Limits;
use crate::run::builder::Run;
use crate::run::waves::{Wave, Waves};
use crate::runtime::{RunState, Stop};

impl Run {
    /// Runs at most this many lanes at once. The default is all of them.
    ///
    /// A lane that waits its turn costs only its target and its name.
    pub fn concurrency(mut self, lanes: usize) -> Self {
        self.concurrency = Some(lanes);
        self
    }

    /// Runs the selected lanes in waves of these sizes, in order. What is left is one last wave.
    ///
    /// A wave starts when the one before has cleaned up. After a wave with a failed lane, the rest
    /// are [`NotRun`](crate::Status::NotRun). A barrier spans one wave. A size of zero or over 100%
    /// fails the run, and so do more than 65,535 waves.
    ///
    /// ```
    /// use laneway::{Run, Wave};
    ///
    /// // One canary, then a quarter, then the rest.
    /// let run = Run::new("rollout").waves([Wave::Lanes(1), Wave::Percent(25)]);
    /// // Ten at a time.
    /// let run = Run::new("rollout").waves(std::iter::repeat(Wave::Lanes(10)));
    /// ```
    pub fn waves(mut self, sizes: impl IntoIterator<Item = Wave>) -> Self {
        self.waves = Some(Waves::new(sizes));
        self
    }

    /// Admits no more lanes once this many have failed finally. By default every lane runs to its
    /// own end.
    ///
    /// A lane counts at its failure, not after its cleanups. From then on, a lane that waits to
    /// begin its first step, as for a key or a [slot](Self::concurrency), is
    /// [`NotRun`](crate::Status::NotRun). Lanes that wait for nothing all begin at the start.
    pub fn max_failures(mut self, lanes: usize, then: Stop) -> Self {
        self.rules.max_failures = Some((lanes, then));
        self
    }

    /// Bounds the steps of the whole run. Each lane that it stops fails, with a snapshot, and
    /// cleanups still run.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.rules.timeout = Some(limit);
        self
    }

    /// Lets no lane start an attempt or a cleanup while the run's first final failure is being
    /// snapshotted, so that a system which lanes share is seen as it was.
    ///
    /// Attempts in flight go on, under their own timeouts. The frozen time counts toward no lane's
    /// timeout and no `within`, but does toward the run's [`timeout`](Self::timeout).
    pub fn freeze_on_failure(mut self) -> Self {
        self.rules.freeze_on_failure = true;
        self
    }

    /// Has each running lane take a snapshot before it is cancelled, which shows where a hung run was.
    pub fn snapshot_on_cancel(mut self) -> Self {
        self.rules.snapshot_on_cancel = true;
        self
    }

    /// Takes at most this many snapshots at final failures, as many at retried ones, and as many
    /// for a cancellation or a failure of the run's monitors. The report says which were left out.
    /// The default is no limit.
    pub fn max_snapshots(mut self, failures: usize) -> Self {
        self.rules.max_snapshots = Some(failures);
        self
    }

    /// Leaves a failed lane's resources in place, to be looked at by hand.
    ///
    /// Its cleanups are withheld and listed in the report. They are leaked, with its kept values,
    /// outputs, hooks and target, so that nothing is deleted by a drop.
    pub fn keep_on_failure(self) -> Self {
        self.keeping_on_failure(true)
    }

    pub(crate) fn keeping_on_failure(mut self, keep: bool) -> Self {
        self.rules.keep_on_failure = keep;
        self
    }

    /// Fails the run if any lane is [`Flaky`](crate::Status::Flaky).
    pub fn fail_on_flaky(mut self) -> Self {
        self.strictness.flaky = true;
        self
    }

    /// Fails the run if its report has any [warning](crate::Report::warnings).
    ///
    /// A warning is advice, such as of a step that blocks its thread.
    pub fn fail_on_warnings(self) -> Self {
        self.failing_on_warnings(true)
    }

    pub(crate) fn failing_on_warnings(mut self, fail: bool) -> Self {
        self.strictness.warnings = fail;
        self
    }

    /// Has `add` give the run failures or warnings from outside it, when the lanes have ended.
    pub(crate) fn findings_from(mut self, add: impl FnOnce(&RunState) + Send + 'static) -> Self {
        self.outside_findings.push(Box::new(add));
        self
    }

    /// Fixes the seed of [jitter](crate::Retry::jitter). By default it is random, and the report has it.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Replaces the caps on what is recorded.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Leaves the process's panic hook alone. Panics are still caught, but have no source line.
    ///
    /// By default the first run installs a hook that notes the line and calls the hook before it.
    /// A run with a [secret](Self::redact) still installs the hook that masks it.
    pub fn without_panic_hook(mut self) -> Self {
        self.rules.without_panic_hook = true;
        self
    }
}
