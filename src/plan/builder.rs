//! Declaring a plan, and refusing a bad one.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tower::Service;

use super::compiled::{Compiled, Plan, Settings, StepBody, StepDef};
use super::hook::{PlanHook, PlanState};
use super::names::{Groups, check_name, culprit};
use super::retry::Retry;
use super::step::{Drafts, StepBuilder};
use crate::cx::Cx;
use crate::error::{StepError, StepResult};
use crate::graph::Graph;
use crate::limits::MAX_STEPS;
use crate::report::Failure;
use crate::shape::{Handle, Outline, StepIndex, first_repeat};
use crate::text::{Number, Plain, bounded};
use crate::unchecked::Unchecked;

/// Why [`PlanBuilder::build`] refused a plan. It names the plan, and the step or hook at fault.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("plan '{}' is invalid: {}", Plain(.plan), Plain(.problem))]
pub struct PlanError {
    plan: String,
    problem: String,
}

/// The message, since that is what a `main` or an `unwrap` prints.
impl fmt::Debug for PlanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Declares a [`Plan`].
///
/// A step waits for every step declared before it, unless it says what it
/// [`needs`](StepBuilder::needs). So a chain and a join take no wiring, and a cycle cannot be written.
#[must_use]
pub struct PlanBuilder<T> {
    name: String,
    id: u64,
    steps: Drafts,
    groups: Groups,
    settings: Settings,
    target: PhantomData<fn(T)>,
}

impl<T: Send + Sync + 'static> Plan<T> {
    /// Starts a plan. Its name, with a lane's own, identifies that lane in reports.
    pub fn builder(name: impl Into<String>) -> PlanBuilder<T> {
        static PLANS: AtomicU64 = AtomicU64::new(1);
        PlanBuilder {
            name: name.into(),
            id: PLANS.fetch_add(1, Ordering::Relaxed),
            steps: Drafts::default(),
            groups: Groups::default(),
            settings: Settings::default(),
            target: PhantomData,
        }
    }
}

impl<T: Send + Sync + 'static> PlanBuilder<T> {
    /// Adds a step: an async closure or an `async fn` that takes a [`Cx`].
    ///
    /// The closure is cloned for each attempt in each lane, so **a counter captured by value starts
    /// afresh every time**. Share state through an `Arc` or the target, or use [`Cx::attempt`].
    #[track_caller]
    pub fn step<O, F, Fut>(&mut self, name: impl Into<String>, step: F) -> StepBuilder<'_, T, O>
    where
        O: Send + Sync + 'static,
        F: FnOnce(Cx<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult<O>> + Send + 'static,
    {
        self.add(name.into(), StepBody::closure(step))
    }

    /// Adds a tower service as a step. It is cloned for each attempt, made ready and called, so
    /// state that its clones share spans lanes.
    #[track_caller]
    pub fn service<S>(
        &mut self,
        name: impl Into<String>,
        service: S,
    ) -> StepBuilder<'_, T, S::Response>
    where
        S: Service<
                Cx<T>,
                Response: Send + Sync + 'static,
                Error: Into<StepError>,
                Future: Send + 'static,
            >,
        S: Clone + Send + Sync + 'static,
    {
        self.add(name.into(), StepBody::service(service, Location::caller()))
    }

    /// Adds a step at which each lane waits until every lane of this plan in the run has reached
    /// it or never can.
    ///
    /// A failed lane is given up after its snapshot, unless it is due a
    /// [lane retry](Self::retry_lane). [`step_timeout`](Self::step_timeout) does not apply. A run
    /// with a barrier must have the [concurrency](crate::Run::concurrency) for all its lanes.
    ///
    /// Once it has opened, it stays open.
    #[track_caller]
    pub fn barrier(&mut self, name: impl Into<String>) -> Handle<()> {
        self.add(name.into(), StepBody::Barrier).handle()
    }

    /// Puts `name::` before the names of the steps and hooks that `declare` adds, so that the same
    /// steps can be in a plan twice. Groups nest.
    ///
    /// A group changes nothing else. Its steps are in order with the rest as if it were not there,
    /// and its hooks and limits hold for the whole plan.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{Plan, PlanBuilder};
    ///
    /// fn verify(plan: &mut PlanBuilder<&'static str>) {
    ///     plan.step("reads", async |_cx| Ok(()));
    ///     plan.step("writes", async |_cx| Ok(()));
    /// }
    ///
    /// let mut plan = Plan::builder("upgrade");
    /// plan.group("before", verify);
    /// plan.step("upgrade", async |_cx| Ok(()));
    /// plan.group("after", verify);
    ///
    /// let report = plan.build()?.run(["db"]).await;
    /// assert!(report.lanes()[0].step("after::writes").is_some());
    /// # Ok(()) }
    /// ```
    pub fn group<R>(&mut self, name: impl Into<String>, declare: impl FnOnce(&mut Self) -> R) -> R {
        let outer = self.groups.enter(&name.into());
        let declared = declare(self);
        self.groups.leave(outer);
        declared
    }

    /// Adds a hook that runs at each failure of a lane, before anything is cancelled, retried,
    /// unlocked or cleaned up.
    ///
    /// Hooks run side by side, and what they [attach](Cx::attach) is the failure's snapshot. One
    /// that fails is recorded and changes no verdict.
    ///
    /// ```
    /// # struct Pool;
    /// # impl Pool { async fn describe(&self) -> std::io::Result<Vec<u32>> { Ok(vec![]) } }
    /// # let mut plan = laneway::Plan::<Pool>::builder("pools");
    /// plan.snapshot("pool", async |cx, _failure| {
    ///     Ok(cx.attach_json("pool.json", &cx.target().describe().await?)?)
    /// });
    /// ```
    #[track_caller]
    pub fn snapshot<F, Fut>(&mut self, name: impl Into<String>, hook: F) -> &mut Self
    where
        F: FnOnce(Cx<T>, Failure) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        let name = self.groups.qualify("snapshot hook", name.into());
        self.settings.hooks.push(PlanHook::new(name.into(), hook));
        self
    }

    /// Adds a hook that only reads, so that a failure can say [what is different](crate::manual::differences)
    /// about its lane.
    ///
    /// What it gives is attached to every snapshot as `<name>.json`. It also runs after each step in the first
    /// three lanes that pass that step, where its error changes nothing. The outputs then show the fields on
    /// which those lanes agree, and the failed lane does not.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{Plan, ensure};
    ///
    /// let ready = |pool: &str| if pool == "gpu" { 2 } else { 3 };
    /// let mut plan = Plan::<&str>::builder("pools");
    /// plan.state("pool", async move |cx| {
    ///     Ok(serde_json::json!({ "name": cx.target(), "ready": ready(cx.target()) }))
    /// });
    /// plan.step("scale up", async move |cx| Ok(ensure!(ready(cx.target()) == 3)));
    ///
    /// let report = plan.build()?.run(["system", "spot", "gpu"]).await;
    /// assert!(report.to_string().contains("ready  2, not 3"));
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn state<S, F, Fut>(&mut self, name: impl Into<String>, read: F) -> &mut Self
    where
        S: serde::Serialize,
        F: FnOnce(Cx<T>) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult<S>> + Send + 'static,
    {
        let state = PlanState::new(self.groups.qualify("snapshot hook", name.into()).into(), read);
        self.settings.hooks.push(state.hook());
        self.settings.states.push(state);
        self
    }

    /// Sets the [`timeout`](StepBuilder::timeout) of each step that has none of its own.
    /// [`Duration::MAX`] means no limit.
    pub fn step_timeout(&mut self, limit: Duration) -> &mut Self {
        self.settings.step_timeout = Some(limit);
        self
    }

    /// Bounds a lane's steps, with their queues and retries and over all the lane's attempts. Its
    /// last snapshot and cleanups are not cut short.
    pub fn lane_timeout(&mut self, limit: Duration) -> &mut Self {
        self.settings.lane_timeout = Some(limit);
        self
    }

    /// Bounds each snapshot hook. The default is 60 s.
    pub fn snapshot_timeout(&mut self, limit: Duration) -> &mut Self {
        self.settings.snapshot_timeout = limit;
        self
    }

    /// Bounds each cleanup. The default is 10 minutes.
    pub fn cleanup_timeout(&mut self, limit: Duration) -> &mut Self {
        self.settings.cleanup_timeout = limit;
        self
    }

    /// Tries a failed lane again: after its snapshot and cleanups it starts afresh, with no outputs.
    pub fn retry_lane(&mut self, retry: Retry) -> &mut Self {
        self.settings.retry = Some(retry);
        self
    }

    /// Gives each lane labels, by which a run can [`select`](crate::Run::select) it. Each call adds some.
    ///
    /// A label has no white space and none of `&|!()`, or the run is refused.
    ///
    /// ```
    /// struct Pool { size: u32, zone: String }
    ///
    /// let mut plan = laneway::Plan::<Pool>::builder("pools");
    /// plan.labels(|pool| (pool.size > 100).then_some("slow"));
    /// plan.labels(|pool| [format!("zone={}", pool.zone)]);
    /// ```
    pub fn labels<I>(&mut self, labels: impl Fn(&T) -> I + Send + Sync + 'static) -> &mut Self
    where
        I: IntoIterator<Item: Into<String>>,
    {
        self.settings.labellers.push(Box::new(move |target| {
            target.downcast_ref().into_iter().flat_map(&labels).map(Into::into).collect()
        }));
        self
    }

    /// Validates the plan.
    ///
    /// # Errors
    ///
    /// If it has no steps or over 1,000,000; a name that is empty, repeated, longer than 1,024
    /// bytes or holds `::`; a handle of another plan; zero attempts; a zero concurrency; or a
    /// step with no handle whose output holds a `bool`, `Result`, `ExitStatus`, future or `Report`,
    /// which nothing could check.
    pub fn build(mut self) -> Result<Plan<T>, PlanError> {
        let refuse = |problem| PlanError { plan: bounded(&self.name, 200), problem };
        self.validate().map_err(refuse)?;
        self.steps.find_soft_needs();
        let Drafts { names, defs: mut steps, wiring, .. } = self.steps;
        if let Some(limit) = self.settings.step_timeout.map(Into::into) {
            for def in steps.iter_mut().filter(|def| matches!(def.body, StepBody::Run(_))) {
                def.timeout.get_or_insert(limit);
            }
        }
        let graph = Graph::new(self.id, steps.len() as StepIndex, wiring);
        let outline =
            Outline::new(self.name.as_str().into(), names.into(), graph).map_err(refuse)?;
        let compiled = Arc::new(Compiled { outline, steps, settings: self.settings });
        Ok(Plan { compiled, target: PhantomData })
    }

    #[track_caller]
    fn add<O>(&mut self, name: String, body: StepBody) -> StepBuilder<'_, T, O> {
        let handle = Handle::new(self.id, self.steps.defs.len() as StepIndex);

        let is_grouped = self.groups.is_inside();
        self.steps.names.push(self.groups.qualify("step", name).into());
        let output_type = std::any::type_name::<O>();
        let output_needs_drop = std::mem::needs_drop::<O>();
        let def = StepDef { output_type, output_needs_drop, is_grouped, ..StepDef::new(body) };
        self.steps.defs.push(def);
        StepBuilder::new(&mut self.steps, handle)
    }

    fn validate(&self) -> Result<(), String> {
        let no_attempts = |retry: Option<&Retry>| retry.is_some_and(|retry| retry.attempts == 0);
        check_name(&self.name, true).map_err(|problem| format!("it {problem}"))?;
        self.groups.check()?;
        match self.steps.defs.len() {
            0 => return Err("it has no steps".to_owned()),
            1..=MAX_STEPS => {}
            steps => {
                return Err(format!(
                    "it has {} steps, and the limit is {}",
                    Number(steps),
                    Number(MAX_STEPS)
                ));
            }
        }
        if no_attempts(self.settings.retry.as_ref()) {
            return Err("its retry_lane allows zero attempts".to_owned());
        }
        for ((name, def), step) in self.steps.names.iter().zip(&self.steps.defs).zip(0..) {
            let blame = |problem: &str| culprit("step", step as usize + 1, name, problem);
            check_name(name, !def.is_grouped).map_err(|problem| blame(&problem))?;
            if self.steps.needs_other_plan == Some(step) {
                return Err(blame("needs a handle of another plan"));
            } else if !def.has_handle
                && let Some(held) = Unchecked::held_by(def.output_type).next()
            {
                let (problem, at) = (held.problem(), def.declared);
                return Err(blame(&format!(
                    "returns {problem} (at {at}; if there is nothing to check, return `()`)"
                )));
            } else if no_attempts(def.retry()) {
                return Err(blame("has a retry that allows zero attempts"));
            } else if def.policy.as_ref().is_some_and(|policy| policy.concurrency == Some(0)) {
                return Err(blame("has a concurrency of zero"));
            }
        }
        for (hook, number) in self.settings.hooks.iter().zip(1..) {
            check_name(&hook.name, false)
                .map_err(|problem| culprit("snapshot hook", number, &hook.name, &problem))?;
        }
        match first_repeat(self.settings.hooks.iter().map(|hook| &*hook.name)) {
            Some(name) => Err(format!("two snapshot hooks are named '{name}'")),
            None => Ok(()),
        }
    }
}

impl<T> fmt::Debug for PlanBuilder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let steps = &self.steps.names;
        f.debug_struct("PlanBuilder").field("name", &self.name).field("steps", steps).finish()
    }
}
