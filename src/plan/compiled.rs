//! A plan as lanes read it: built once, shared, and without the target's type.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use super::hook::{PlanHook, PlanState};
use super::retry::Retry;
use crate::cx::{Cx, LaneShared, Output, RawCx, Spawn, Work};
use crate::error::StepResult;
use crate::report::{Failure, Nanos};
use crate::runtime::Access;
use crate::shape::{Outline, StepIndex};

/// A validated graph of steps, to be run on targets of type `T`, each in a lane of its own.
///
/// It is cheap to clone, and can be run any number of times.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
/// use laneway::{Plan, ensure};
///
/// let mut plan = Plan::<&str>::builder("hosts");
/// let port = plan.step("pick port", async |_cx| Ok(8080)).handle();
/// plan.step("check", async move |cx| {
///     let address = format!("{}:{}", cx.target(), cx.get(port)?);
///     ensure!(address.ends_with(":8080"));
///     Ok(())
/// });
///
/// plan.build()?.run(["alpha", "beta"]).await.assert_passed();
/// # Ok(()) }
/// ```
pub struct Plan<T> {
    pub(crate) compiled: Arc<Compiled>,
    pub(super) target: PhantomData<fn(T)>,
}

impl<T> Plan<T> {
    /// The plan's name.
    pub fn name(&self) -> &str {
        &self.compiled.outline.plan
    }
}

impl<T> Clone for Plan<T> {
    fn clone(&self) -> Self {
        Self { compiled: self.compiled.clone(), target: PhantomData }
    }
}

impl<T> fmt::Debug for Plan<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = &self.compiled.outline.steps;
        f.debug_struct("Plan").field("name", &self.name()).field("steps", steps).finish()
    }
}

pub(crate) struct Compiled {
    pub(crate) outline: Arc<Outline>,
    pub(crate) steps: Vec<StepDef>,
    pub(crate) settings: Settings,
}

/// What holds for a whole lane.
pub(crate) struct Settings {
    pub(crate) hooks: Vec<PlanHook>,
    /// Each is among the hooks too.
    pub(crate) states: Vec<PlanState>,
    /// The timeout of each step that has none of its own.
    pub(crate) step_timeout: Option<Duration>,
    pub(crate) lane_timeout: Option<Duration>,
    pub(crate) snapshot_timeout: Duration,
    pub(crate) cleanup_timeout: Duration,
    pub(crate) retry: Option<Retry>,
    pub(crate) labellers: Vec<Labeller>,
    /// Present in place of any steps, for the row of a monitor of the whole run.
    pub(crate) monitor: Option<MonitorStart>,
}

/// Gives labels for a target. This is user code.
pub(crate) type Labeller = Box<dyn Fn(&dyn std::any::Any) -> Vec<String> + Send + Sync>;

pub(crate) type MonitorStart = Arc<dyn Fn(&Arc<LaneShared>) -> Spawn + Send + Sync>;

impl Default for Settings {
    fn default() -> Self {
        Self {
            hooks: Vec::new(),
            states: Vec::new(),
            step_timeout: None,
            lane_timeout: None,
            snapshot_timeout: Duration::from_secs(60),
            cleanup_timeout: Duration::from_secs(600),
            retry: None,
            labellers: Vec::new(),
            monitor: None,
        }
    }
}

pub(crate) struct StepDef {
    pub(crate) body: StepBody,
    pub(crate) timeout: Option<Nanos>,
    /// Whether a handle to it exists, so that even a `()` must be kept for `Cx::get`.
    pub(crate) has_handle: bool,
    /// The name of its output's type.
    pub(crate) output_type: &'static str,
    pub(super) output_needs_drop: bool,
    /// Whether its name begins with a group's.
    pub(super) is_grouped: bool,

    pub(crate) declared: &'static Location<'static>,
    /// Absent for a plain step, which then pays for none of it.
    pub(crate) policy: Option<Box<StepPolicy>>,
}

impl StepDef {
    #[track_caller]
    pub(super) fn new(body: StepBody) -> Self {
        Self {
            body,
            timeout: None,
            has_handle: false,
            output_type: "()",
            output_needs_drop: false,
            is_grouped: false,

            declared: Location::caller(),
            policy: None,
        }
    }

    /// How long a cancelled attempt has to end by itself, if any time at all.
    pub(crate) fn grace(&self) -> Option<Duration> {
        Some(self.policy.as_ref()?.grace).filter(|grace| !grace.is_zero())
    }

    /// Whether it has a need to check, a condition to ask or a queue to join before each attempt.
    pub(crate) fn needs_preparing(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| {
            self.is_gated() || !policy.conditions.is_empty() || !policy.soft_needs.is_empty()
        })
    }

    pub(crate) fn keeps_going(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.keeps_going)
    }

    pub(crate) fn soft_needs(&self) -> &[StepIndex] {
        self.policy.as_ref().map_or(&[], |policy| &policy.soft_needs)
    }

    pub(crate) fn known_failures(&self) -> &[KnownFailure] {
        self.policy.as_ref().map_or(&[], |policy| &policy.known_failures)
    }

    pub(crate) fn retry(&self) -> Option<&Retry> {
        self.policy.as_ref()?.retry.as_ref()
    }

    /// Whether it takes a key or a slot before each attempt.
    pub(crate) fn is_gated(&self) -> bool {
        self.policy
            .as_ref()
            .is_some_and(|policy| policy.concurrency.is_some() || !policy.keys.is_empty())
    }
}

/// Starts one attempt.
pub(crate) type StepStart = Arc<dyn Fn(RawCx) -> Work + Send + Sync>;

pub(crate) enum StepBody {
    Run(StepStart),
    Barrier,
}

impl StepBody {
    pub(super) fn closure<T, O, F, Fut>(step: F) -> Self
    where
        O: Send + Sync + 'static,
        F: FnOnce(Cx<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult<O>> + Send + 'static,
    {
        Self::Run(Arc::new(move |raw| Work::new(step.clone()(Cx::new(raw)))))
    }
}

pub(crate) type Condition = Box<dyn Fn(RawCx) -> StepResult<bool> + Send + Sync>;
pub(crate) type KeyFn = Box<dyn Fn(RawCx) -> String + Send + Sync>;

#[derive(Default)]
pub(crate) struct StepPolicy {
    pub(crate) conditions: Vec<Condition>,
    pub(crate) grace: Duration,
    pub(crate) retry: Option<Retry>,
    pub(crate) concurrency: Option<usize>,
    pub(crate) keys: Vec<(KeyFn, Access)>,
    pub(crate) keeps_going: bool,
    /// Those of the steps in its `needs` that may not pass while the lane goes on.
    pub(crate) soft_needs: Vec<StepIndex>,
    pub(crate) known_failures: Vec<KnownFailure>,
    /// Present if its output is saved.
    pub(super) codec: Option<OutputCodec>,
    pub(super) reruns_on_resume: bool,
}

/// To and from JSON text. Both are user code.
#[derive(Clone, Copy)]
pub(super) struct OutputCodec {
    pub(super) encode: fn(&Output) -> serde_json::Result<String>,
    pub(super) decode: fn(&str) -> serde_json::Result<Output>,
}

pub(crate) struct KnownFailure {
    pub(crate) reason: Arc<str>,
    pub(crate) matches: Box<dyn Fn(&Failure) -> bool + Send + Sync>,
}
