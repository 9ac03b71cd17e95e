use std::fmt;

use super::earlier::RerunContext;
use super::lane_list::LaneList;
use super::monitor::RunMonitor;
use super::outputs::Outputs;
use super::secrets::GivenSecrets;
use super::selector::Selector;
use super::setup::RunSetup;
use super::stop_signals::StopSignals;
use super::strictness::Strictness;
use super::waves::Waves;
use crate::error::StepError;
use crate::limits::{Limits, MAX_NAME};
use crate::output::{Observer, Sweeping};
use crate::report::ChildPlans;
use crate::runtime::{Rules, RunState};
use crate::text::bounded;

/// Adds the failures and warnings that were gathered around the run, once its lanes have ended.
pub(super) type OutsideFindings = Box<dyn FnOnce(&RunState) + Send>;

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
    pub(super) name: String,
    pub(super) lanes: LaneList,
    pub(super) monitors: Vec<RunMonitor>,
    pub(super) setup: RunSetup,
    pub(super) selector: Selector,
    #[cfg(feature = "temporal")]
    pub(super) temporal: Option<Box<crate::distributed::Temporal>>,
    pub(super) waves: Option<Waves>,
    pub(super) concurrency: Option<usize>,
    pub(super) rules: Rules,
    pub(super) strictness: Strictness,
    pub(super) outside_findings: Vec<OutsideFindings>,
    /// In a rerun, the child plans that passed under the lanes which it leaves out.
    pub(super) relied_on: ChildPlans,
    pub(super) seed: Option<u64>,
    pub(super) limits: Limits,
    pub(super) secrets: GivenSecrets,
    pub(super) signals: StopSignals,
    pub(super) observers: Vec<Observer>,
    #[cfg(feature = "progress")]
    pub(super) shows_progress: bool,
    pub(super) outputs: Outputs,
    pub(super) sweeping: Sweeping,
    /// What fails it, but does not keep it from running.
    pub(super) failures: Vec<StepError>,
    /// What is wrong with it so far.
    pub(super) refusals: Vec<StepError>,
}

impl Run {
    /// A run with no lanes yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: bounded(&name.into(), MAX_NAME),
            lanes: LaneList::default(),
            monitors: Vec::new(),
            setup: RunSetup::default(),
            selector: Selector::default(),
            #[cfg(feature = "temporal")]
            temporal: None,
            waves: None,
            concurrency: None,
            rules: Rules::default(),
            strictness: Strictness::default(),
            outside_findings: Vec::new(),
            relied_on: ChildPlans::default(),
            seed: None,
            limits: Limits::new(),
            secrets: GivenSecrets::default(),
            signals: StopSignals::default(),
            observers: Vec::new(),
            #[cfg(feature = "progress")]
            shows_progress: false,
            outputs: Outputs::default(),
            sweeping: Sweeping::default(),
            failures: Vec::new(),
            refusals: Vec::new(),
        }
    }

    /// The run's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    #[cfg(feature = "harness")]
    pub(crate) fn renamed(self, name: &str) -> Self {
        Self { name: bounded(&name, MAX_NAME), ..self }
    }

    /// Keeps it from starting.
    pub(crate) fn refused(mut self, error: StepError) -> Self {
        self.refusals.push(error);
        self
    }

    /// Has it fail, however its lanes end.
    pub(crate) fn failing_with(mut self, mut errors: Vec<StepError>) -> Self {
        self.failures.append(&mut errors);
        self
    }

    /// Tells it which program would sweep its folder, and with which kinds of resource.
    #[cfg(feature = "harness")]
    pub(crate) fn swept_by(mut self, program: Option<String>, kinds: Vec<&'static str>) -> Self {
        (self.sweeping.program, self.sweeping.kinds) = (program, Some(kinds));
        self
    }

    /// What a rerun compares with the earlier report.
    pub(super) fn rerun_context(&self) -> RerunContext<'_> {
        let Self { name, lanes, monitors, setup, strictness, .. } = self;
        let setup = setup.plan().map(|plan| &*plan.outline);
        let (lanes, is_rehearsal) = (lanes.reports(), self.rules.is_rehearsal());
        RerunContext { name, lanes, monitors, setup, strictness: *strictness, is_rehearsal }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run")
            .field("name", &self.name)
            .field("lanes", &self.lanes.len())
            .field("concurrency", &self.concurrency)
            .field("rules", &self.rules)
            .finish_non_exhaustive()
    }
}
