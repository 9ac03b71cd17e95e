//! Saying which lanes a run has.

use std::fmt::{self, Display};

use smol_str::SmolStr;

use super::finish::{OutsideWarnings, Strictness};
use super::monitors::RunMonitor;
use super::outputs::Outputs;
use super::select::Selector;
use super::signals::Signals;
use super::targets::Batch;
use crate::error::{StepError, StepResult};
use crate::guard;
use crate::lane::Rules;
use crate::limits::{Limits, MAX_NAME};
use crate::output::Observer;
use crate::plan::Plan;
use crate::report::{LaneId, LaneReport};
use crate::text::{bounded, write_bounded};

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
    /// Every lane, as not yet run.
    pub(super) lanes: Vec<LaneReport>,
    pub(super) batches: Vec<Batch>,
    pub(super) monitors: Vec<RunMonitor>,
    pub(super) selector: Selector,
    pub(super) concurrency: Option<usize>,
    pub(super) rules: Rules,
    pub(super) strictness: Strictness,
    pub(super) outside_warnings: Option<OutsideWarnings>,
    pub(super) seed: Option<u64>,
    pub(super) limits: Limits,
    pub(super) signals: Signals,
    pub(super) observers: Vec<Observer>,
    #[cfg(feature = "progress")]
    pub(super) shows_progress: bool,
    pub(super) outputs: Outputs,
    /// What is wrong with it so far.
    pub(super) refusals: Vec<StepError>,
}

impl Run {
    /// A run with no lanes yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: bounded(&name.into(), MAX_NAME),
            lanes: Vec::new(),
            batches: Vec::new(),
            monitors: Vec::new(),
            selector: Selector::default(),
            concurrency: None,
            rules: Rules::default(),
            strictness: Strictness::default(),
            outside_warnings: None,
            seed: None,
            limits: Limits::new(),
            signals: Signals::default(),
            observers: Vec::new(),
            #[cfg(feature = "progress")]
            shows_progress: false,
            outputs: Outputs::default(),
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

    /// Adds a lane of `plan` for each target, named as the target displays.
    ///
    /// Lanes are admitted in the order given. A plan's name and a lane's must together be unique
    /// in the run, and a lane's name at most 1,024 bytes.
    pub fn lanes<T>(self, plan: &Plan<T>, targets: impl IntoIterator<Item = T>) -> Self
    where
        T: Display + Send + Sync + 'static,
    {
        let mut buffer = String::new();
        self.add(plan, targets, |target| {
            buffer.clear();
            write_bounded(&mut buffer, &target, MAX_NAME)?;
            Ok((SmolStr::new(&buffer), target))
        })
    }

    /// Adds a lane of `plan` for each name and target. See [`lanes`](Self::lanes).
    pub fn named_lanes<T, N>(
        self,
        plan: &Plan<T>,
        targets: impl IntoIterator<Item = (N, T)>,
    ) -> Self
    where
        T: Send + Sync + 'static,
        N: Into<String>,
    {
        self.add(plan, targets, |(name, target)| Ok((SmolStr::new(name.into()), target)))
    }

    fn add<T: Send + Sync + 'static, I>(
        mut self,
        plan: &Plan<T>,
        items: impl IntoIterator<Item = I>,
        mut split: impl FnMut(I) -> StepResult<(SmolStr, T)>,
    ) -> Self {
        let mut targets = Vec::new();
        let listed = guard::catch(|| {
            let items = items.into_iter();
            // Only a hint, which may be absurd.
            let expected = items.size_hint().0;
            let _ = (targets.try_reserve(expected), self.lanes.try_reserve(expected));
            for item in items {
                let (name, target) = split(item)?;
                self.lanes.push(LaneReport::not_run(
                    LaneId { outline: plan.compiled.outline.clone(), name },
                    false,
                ));
                targets.push(target);
            }
            Ok(())
        });
        if let Err(error) = listed.flatten() {
            self.refusals.push(
                error.context(format_args!("cannot list the lanes of plan '{}'", plan.name())),
            );
        }
        self.batches
            .push(Batch { plan: plan.compiled.clone(), targets: Box::new(targets.into_iter()) });
        self
    }
}

impl<T: Send + Sync + 'static> Plan<T> {
    /// A [`Run`] with this plan's name, and a lane for each target.
    pub fn run(&self, targets: impl IntoIterator<Item = T>) -> Run
    where
        T: Display,
    {
        Run::new(self.name()).lanes(self, targets)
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
