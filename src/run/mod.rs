//! Running lanes: which of them start and when, what stops them, and the report at the end.
//!
//! A [`Run`] is only a description, and this file has its data. Each feature has one file, with the
//! methods of `Run` that set it, its state and its rules.
//!
//! Awaiting a run hands it to the [`supervisor`], and `Cx::run` hands it to [`children`]. Both go
//! through [`prepare`] and [`execute`]. The outermost run then goes through [`finish`].
//!
//! A *row* is anything that is started by itself and has a `LaneReport`: a lane, the setup, or a
//! monitor of the run. Rows are numbered across the outermost run, in the journal's order.

mod admission;
mod children;
#[cfg(feature = "temporal")]
mod distributed;
mod durations;
mod execute;
mod finish;
mod lanes;
#[cfg(feature = "harness")]
mod listing;
mod monitors;
mod outputs;
mod pause;
mod policy;
mod prepare;
mod rehearsal;
mod rerun;
mod restore;
mod resume;
mod secrets;
mod select;
mod setup;
mod shared_setup;
mod signals;
mod supervisor;
mod undo;
mod waves;

use std::fmt;
use std::sync::Arc;

#[cfg(feature = "harness")]
pub(crate) use listing::{LaneListing, ListedLane, ListedPlan};
#[cfg(feature = "harness")]
pub(crate) use signals::strays::StrayRuns;
pub use supervisor::RunFuture;
pub use waves::Wave;
#[cfg(feature = "harness")]
pub(crate) use {resume::OpenStates, shared_setup::Sharing};

use crate::error::StepError;
use crate::limits::{Limits, MAX_NAME};
use crate::runtime::{Ask, Observer, Sweeping};
use crate::runtime::{OwnRules, Rules, RunState};
use crate::shape::Outline;
use crate::text::bounded;

/// A set of lanes and the policy between them. Await it for its [`Report`](crate::Report).
///
/// A run always gives a report: one that is set up wrongly gives a failed one, and starts nothing.
/// An option that is set twice keeps the later value, unless its docs say that it adds.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
/// use std::time::Duration;
/// use laneway::{Plan, Run, Stop};
///
/// let mut pools = Plan::<u32>::builder("pools");
/// pools.step("scale", async |_cx| Ok(())).shared(|_| "cluster");
/// let mut tags = Plan::<&str>::builder("tags");
/// tags.step("retag", async |_cx| Ok(())).exclusive(|_| "cluster");
///
/// let report = Run::new("nightly")
///     .named_lanes(&pools.build()?, (1..=100).map(|n| (format!("pool-{n}"), n)))
///     .lanes(&tags.build()?, ["cluster"])
///     .concurrency(20)
///     .max_failures(3, Stop::Cancel)
///     .timeout(Duration::from_secs(3600))
///     .await;
/// report.assert_passed();
/// # Ok(()) }
/// ```
#[must_use = "a run does nothing until it is awaited"]
pub struct Run {
    spec: RunSpec,
    root: RootOptions,
}

/// What any run has, whether it is the outermost or one of child lanes.
#[derive(Default)]
struct RunSpec {
    name: String,
    lanes: lanes::LaneList,
    monitors: Vec<monitors::RunMonitor>,
    setup: setup::RunSetup,
    options: RunOptions,
    /// Present if it has a place in a saved state.
    restoration: Option<restore::Restoration>,
    shared_setup: Option<shared_setup::SharedSetup>,
    outside_findings: Vec<OutsideFindings>,
    /// What fails it, but does not keep it from running.
    failures: Vec<StepError>,
    /// What keeps it from starting.
    refusals: Vec<StepError>,
}

/// Adds the failures and warnings that were gathered around the run, once its lanes have ended.
type OutsideFindings = Box<dyn FnOnce(&RunState) + Send>;

/// The options that any run takes.
#[derive(Default)]
struct RunOptions {
    concurrency: Option<usize>,
    waves: Option<waves::Waves>,
    rules: OwnRules,
    seed: Option<u64>,
    allow_empty: bool,
    fail_on_flaky: bool,
    secrets: secrets::GivenSecrets,
    signals: signals::StopSignals,
}

/// The options that only the outermost run takes. The supervisor of child lanes never gets them, and
/// [`children`] refuses a run that has one.
#[derive(Default)]
struct RootOptions {
    outputs: outputs::Outputs,
    sweeping: Sweeping,
    observers: Vec<Observer>,
    shows_progress: bool,
    selector: select::Selector,
    #[cfg(feature = "temporal")]
    temporal: Option<Box<crate::distributed::Temporal>>,
    limits: Limits,
    keep_on_failure: bool,
    freeze_on_failure: bool,
    ask: Option<Ask>,
    resume: resume::ResumeSettings,
    sharing: Option<shared_setup::Sharing>,
    max_snapshots: Option<usize>,
    without_panic_hook: bool,
    /// In a rehearsal, the plans whose lanes fail on purpose.
    rehearsed: Vec<Arc<Outline>>,
    fail_on_warnings: bool,
    abort_signals: signals::StopSignals,
}

impl Run {
    /// A run with no lanes yet.
    pub fn new(name: impl Into<String>) -> Self {
        let spec = RunSpec { name: bounded(&name.into(), MAX_NAME), ..RunSpec::default() };
        Self { spec, root: RootOptions::default() }
    }

    /// The run's name.
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    #[cfg(feature = "harness")]
    pub(crate) fn renamed(mut self, name: &str) -> Self {
        self.spec.name = bounded(&name, MAX_NAME);
        self
    }

    /// Keeps it from starting.
    pub(crate) fn refused(mut self, error: StepError) -> Self {
        self.spec.refusals.push(error);
        self
    }

    /// Has it fail, however its lanes end.
    pub(crate) fn failing_with(mut self, mut errors: Vec<StepError>) -> Self {
        self.spec.failures.append(&mut errors);
        self
    }

    /// Has `add` give the run failures or warnings from outside it, when the lanes have ended.
    pub(crate) fn findings_from(mut self, add: impl FnOnce(&RunState) + Send + 'static) -> Self {
        self.spec.outside_findings.push(Box::new(add));
        self
    }

    /// What its lanes act on, if it is the outermost run.
    fn rules(&self) -> Rules {
        let OwnRules { timeout, max_failures, snapshot_on_cancel, jitter } =
            self.spec.options.rules;
        Rules {
            timeout,
            max_failures,
            snapshot_on_cancel,
            jitter,
            max_snapshots: self.root.max_snapshots,
            freeze_on_failure: self.root.freeze_on_failure,
            keep_on_failure: self.root.keep_on_failure,
            without_panic_hook: self.root.without_panic_hook,
            rehearsed: self.root.rehearsed.clone(),
        }
    }
}

impl RunSpec {
    /// Where its lanes are saved, if they are.
    fn saved_group(&self) -> Option<crate::cx::SavedGroup> {
        self.restoration.as_ref()?.group().cloned()
    }

    /// Keeps it from starting.
    fn refuse(&mut self, problem: String) {
        self.refusals.push(StepError::without_line(problem));
    }

    /// Keeps it from starting if a check has found a problem.
    fn require(&mut self, checked: Result<(), String>) {
        if let Err(problem) = checked {
            self.refuse(problem);
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("name", &self.spec.name)
            .field("lanes", &self.spec.lanes.len())
            .field("concurrency", &self.spec.options.concurrency)
            .field("rules", &self.rules())
            .finish_non_exhaustive()
    }
}
