//! The policy between a run's lanes: the options, those that cannot work, and the failures that
//! they give the run. Lanes act on the rest through `runtime::Rules`.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::waves::each_wave;
use super::{Run, RunOptions, RunSpec};
use crate::error::StepError;
use crate::limits::Limits;
use crate::plan::{Compiled, StepBody};
use crate::report::{LaneReport, Report, Status, StopCause};
use crate::runtime::{RunState, Stop};
use crate::text::{Count, Time};

impl Run {
    /// Runs at most this many lanes at once. The default is all of them.
    ///
    /// A lane that waits its turn costs only its target and its name.
    pub fn concurrency(mut self, lanes: usize) -> Self {
        self.spec.options.concurrency = Some(lanes);
        self
    }

    /// Admits no more lanes once this many have failed finally. By default every lane runs to its
    /// own end.
    ///
    /// A lane counts at its failure, not after its cleanups. From then on, a lane that waits to
    /// begin its first step, as for a key or a [slot](Self::concurrency), is
    /// [`NotRun`](crate::Status::NotRun). Lanes that wait for nothing all begin at the start.
    pub fn max_failures(mut self, lanes: usize, then: Stop) -> Self {
        self.spec.options.rules.max_failures = Some((lanes, then));
        self
    }

    /// Bounds the steps of the whole run. Each lane that it stops fails, with a snapshot, and
    /// cleanups still run.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.spec.options.rules.timeout = Some(limit);
        self
    }

    /// Lets no lane start an attempt or a cleanup while the run's first final failure is being
    /// snapshotted, so that a system which lanes share is seen as it was.
    ///
    /// Attempts in flight go on, under their own timeouts. The frozen time counts toward no lane's
    /// timeout and no `within`, but does toward the run's [`timeout`](Self::timeout).
    pub fn freeze_on_failure(mut self) -> Self {
        self.root.freeze_on_failure = true;
        self
    }

    /// Has each running lane take a snapshot before it is cancelled, which shows where a hung run was.
    pub fn snapshot_on_cancel(mut self) -> Self {
        self.spec.options.rules.snapshot_on_cancel = true;
        self
    }

    /// Takes at most this many snapshots at final failures, as many at retried ones, and as many
    /// for a cancellation or a failure of the run's monitors. The report says which were left out.
    /// The default is no limit.
    pub fn max_snapshots(mut self, failures: usize) -> Self {
        self.root.max_snapshots = Some(failures);
        self
    }

    /// Leaves a failed lane's resources in place, to be looked at by hand.
    ///
    /// Its cleanups are withheld and listed in the report. They are leaked, with its kept values,
    /// outputs, hooks and target, so that nothing is deleted by a drop. A child lane cleans up as
    /// usual while an ancestor has attempts left, since a retry would need the place clear.
    pub fn keep_on_failure(self) -> Self {
        self.keeping_on_failure(true)
    }

    pub(crate) fn keeping_on_failure(mut self, keep: bool) -> Self {
        self.root.keep_on_failure = keep;
        self
    }

    /// Fails the run if any lane is [`Flaky`](crate::Status::Flaky).
    pub fn fail_on_flaky(mut self) -> Self {
        self.spec.options.fail_on_flaky = true;
        self
    }

    /// Fails the run if its report has any [warning](crate::Report::warnings).
    ///
    /// A warning is advice, such as of a step that blocks its thread.
    pub fn fail_on_warnings(self) -> Self {
        self.failing_on_warnings(true)
    }

    pub(crate) fn failing_on_warnings(mut self, fail: bool) -> Self {
        self.root.fail_on_warnings = fail;
        self
    }

    /// Delays the start of each attempt by up to `max`, so that lanes overlap in new ways and races show.
    ///
    /// The delays follow from the [`seed`](Self::seed). They count toward the limits of a lane or a run, but
    /// not toward a step's timeout. Child lanes have them too.
    pub fn jitter(mut self, max: Duration) -> Self {
        self.spec.options.rules.jitter = Some(max);
        self
    }

    /// Fixes the seed of the jitter of [steps](Self::jitter) and [retries](crate::Retry::jitter). By default it is random, and the report has it.
    pub fn seed(mut self, seed: u64) -> Self {
        self.spec.options.seed = Some(seed);
        self
    }

    /// Replaces the caps on what is recorded.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.root.limits = limits;
        self
    }

    /// Leaves the process's panic hook alone. Panics are still caught, but have no source line.
    ///
    /// By default the first run installs a hook that notes the line and calls the hook before it.
    /// A run with a [secret](Self::redact) still installs the hook that masks it.
    pub fn without_panic_hook(mut self) -> Self {
        self.root.without_panic_hook = true;
        self
    }
}

pub(super) fn check(options: &RunOptions) -> Result<(), String> {
    if options.concurrency == Some(0) {
        Err("the run's concurrency is zero".to_owned())
    } else if matches!(options.rules.max_failures, Some((0, _))) {
        Err("the run's max_failures is zero; give 1 to stop at the first failure".to_owned())
    } else {
        Ok(())
    }
}

/// Checks that the concurrency lets all the lanes of a wave reach a barrier together.
pub(super) fn check_barriers(run: &RunSpec) -> Result<(), String> {
    let Some(concurrency) =
        run.options.concurrency.filter(|at_once| (1..run.lanes.len()).contains(at_once))
    else {
        return Ok(());
    };
    let barrier =
        |plan: &Compiled| plan.steps.iter().position(|def| matches!(def.body, StepBody::Barrier));
    let plans = run.lanes.groups().iter().map(|group| &group.plan);
    let barriers: HashMap<_, _> =
        plans.filter_map(|plan| Some((Arc::as_ptr(&plan.outline), barrier(plan)?))).collect();
    if barriers.is_empty() {
        return Ok(());
    }
    for wave in each_wave(run.lanes.reports()).filter(|wave| wave.len() > concurrency) {
        for LaneReport { id, wave: number, .. } in wave {
            if let Some(&step) = barriers.get(&Arc::as_ptr(&id.outline)) {
                let whole = number.map_or("the run".to_owned(), |number| format!("wave {number}"));
                return Err(format!(
                    "barrier '{}' of plan '{}' needs every lane running at once, but {whole} has {} and a concurrency of {concurrency}",
                    id.outline.steps[step],
                    id.plan(),
                    Count(wave.len(), "lane"),
                ));
            }
        }
    }
    Ok(())
}

/// The failures that the policy gives a run because of how its lanes ended.
pub(super) fn failures(run: &RunState, report: &Report, fail_on_flaky: bool) -> Vec<StepError> {
    let mut failures = Vec::new();
    let parent = run.parent().map(|it| &it.lane);
    let own_lanes = report.lanes.iter().filter(|lane| lane.parent() == parent);
    let not_run = own_lanes.filter(|lane| lane.status == Status::NotRun).count();
    let has_timed_out = run.control().stop_cause() == Some(StopCause::Timeout);
    if let Some(limit) = run.rules().timeout.filter(|_| has_timed_out && not_run > 0) {
        let (limit, lanes) = (Time(limit), Count(not_run, "lane"));
        let message = format!("the run's timeout of {limit} passed before {lanes} could start");
        let mut error = StepError::without_line(message);
        error.class_mut().timeout = true;
        failures.push(error);
    }
    let flaky = report.rows().filter(|row| row.status == Status::Flaky).count();
    if fail_on_flaky && flaky > 0 {
        let lanes = Count(flaky, "lane");
        let message = format!("fail_on_flaky is set, and {lanes} passed only after a retry");
        failures.push(StepError::without_line(message));
    }
    failures
}
