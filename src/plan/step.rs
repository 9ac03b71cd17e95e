//! The options of one step.

use std::fmt;
use std::marker::PhantomData;
use std::panic::Location;
use std::time::Duration;

use smol_str::SmolStr;
use tower::{Layer, Service};

use super::compiled::{KnownFailure, StepBody, StepDef, StepPolicy};
use super::retry::Retry;
use super::service::StepService;
use crate::cx::Cx;
use crate::error::{StepError, StepResult};
use crate::graph::Wiring;
use crate::limits::MAX_NAME;
use crate::report::Failure;
use crate::runtime::Access;
use crate::shape::{Handle, StepIndex};
use crate::text::bounded;

/// The steps that have been declared and not yet validated, laid out as the plan will keep them.
#[derive(Default)]
pub(super) struct Drafts {
    pub(super) names: Vec<SmolStr>,
    pub(super) defs: Vec<StepDef>,
    pub(super) wiring: Wiring,
    /// The first step that needs a handle of another plan.
    pub(super) needs_other_plan: Option<StepIndex>,
}

impl Drafts {
    /// Tells each step which of its `needs` keep going, or need in turn a step that does.
    pub(super) fn find_soft_needs(&mut self) {
        for (step, needs) in self.wiring.lists() {
            let is_soft = |need: &StepIndex| {
                let def = &self.defs[*need as usize];
                def.keeps_going() || !def.soft_needs().is_empty()
            };
            let soft: Vec<_> = needs.iter().copied().filter(is_soft).collect();
            if !soft.is_empty() {
                self.defs[step as usize].policy.get_or_insert_default().soft_needs = soft;
            }
        }
    }
}

/// Sets the options of a step that is already in its plan. It may be dropped unused.
///
/// ```
/// use std::time::Duration;
/// use laneway::{Plan, Retry};
///
/// let mut plan = Plan::<String>::builder("deploy");
/// let image = plan.step("build image", async |_cx| Ok(())).handle();
/// plan.step("create database", async |_cx| Ok(())).needs_nothing();
/// plan.step("scan image", async |_cx| Ok(())).needs(image);
/// // With no `needs`, this waits for all three.
/// plan.step("roll out", async |_cx| Ok(()))
///     .timeout(Duration::from_secs(300))
///     .retry(Retry::attempts(3))
///     .exclusive(|cluster| format!("cluster {cluster}"));
/// ```
pub struct StepBuilder<'a, T, O> {
    drafts: &'a mut Drafts,
    handle: Handle<O>,
    target: PhantomData<fn(T)>,
}

impl<'a, T, O> StepBuilder<'a, T, O> {
    pub(super) fn new(drafts: &'a mut Drafts, handle: Handle<O>) -> Self {
        Self { drafts, handle, target: PhantomData }
    }

    fn def(&mut self) -> &mut StepDef {
        &mut self.drafts.defs[self.handle.step as usize]
    }
}

impl<T: Send + Sync + 'static, O: Send + Sync + 'static> StepBuilder<'_, T, O> {
    /// Waits for that step, and for no others than those named this way.
    ///
    /// Without it, a step waits for every step declared before it.
    pub fn needs<P>(self, step: Handle<P>) -> Self {
        if step.plan == self.handle.plan {
            self.drafts.wiring.add(self.handle.step, Some(step.step));
        } else {
            self.drafts.needs_other_plan.get_or_insert(self.handle.step);
        }
        self
    }

    /// Starts with the lane, unless [`needs`](Self::needs) names a step.
    pub fn needs_nothing(self) -> Self {
        self.drafts.wiring.add(self.handle.step, None);
        self
    }

    /// Skips the step unless the condition holds. If given several times, all must.
    ///
    /// It is asked when the step's turn comes, before any lock is taken. Its error fails the attempt.
    pub fn when(
        self,
        condition: impl Fn(&Cx<T>) -> StepResult<bool> + Send + Sync + 'static,
    ) -> Self {
        self.set(|policy| policy.conditions.push(Box::new(move |raw| condition(&Cx::new(raw)))))
    }

    /// Bounds each attempt, not counting the time queued for its keys and slot.
    ///
    /// An attempt that times out is kept alive until the hooks have seen it.
    ///
    /// An attempt that no limit of its step, lane or run covers gets an hour, not counting its time
    /// in a [wait](Cx::wait), a queue or [child lanes](Cx::run). [`Duration::MAX`] means no limit.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.def().timeout = Some(limit.into());
        self
    }

    /// Gives a cancelled attempt this long to end by itself before it is dropped. The default is
    /// zero. The attempt learns of it from [`Cx::cancelled`], and its result changes nothing.
    pub fn grace(self, period: Duration) -> Self {
        self.set(|policy| policy.grace = period)
    }

    /// Tries the step again when it fails. A step that passes on a later attempt is
    /// [`Flaky`](crate::Status::Flaky).
    ///
    /// Before a retry, the failed attempt gets its snapshot, and its cleanups run. A retry that skips
    /// does not answer the failure, which then fails the lane.
    pub fn retry(self, retry: Retry) -> Self {
        self.set(|policy| policy.retry = Some(retry))
    }

    /// Lets the lane's other steps go on if this one fails, so that one run finds several faults.
    ///
    /// The failure takes its snapshot at once, and fails the lane all the same. A step that names
    /// this one in [`needs`](Self::needs) is not run, nor are those that name that one in turn. A
    /// [lane retry](crate::PlanBuilder::retry_lane) waits until the steps have ended.
    ///
    /// The others go on once the failed attempt is gone. Its tasks are dropped, but its monitors
    /// and processes stay. The lane still counts at barriers, and a lane's or run's timeout, a
    /// cancellation or a failed cleanup still stops it.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// use laneway::{Plan, Status, ensure};
    ///
    /// let mut plan = Plan::<u32>::builder("numbers");
    /// plan.step("is even", async |cx| Ok(ensure!(cx.target() % 2 == 0))).keep_going();
    /// plan.step("is small", async |cx| Ok(ensure!(*cx.target() < 10)));
    ///
    /// let report = plan.build()?.run([3]).await;
    /// let steps: Vec<_> = report.lanes()[0].steps().map(|step| step.status()).collect();
    /// assert_eq!(steps, [Status::Failed, Status::Passed]);
    /// # Ok(()) }
    /// ```
    pub fn keep_going(self) -> Self {
        self.set(|policy| policy.keeps_going = true)
    }

    /// Treats a failure that `matches` accepts as a known fault, which fails nothing. Each call
    /// adds one.
    ///
    /// The failure takes its snapshot, and the lane ends as [`Skipped`](crate::Status::Skipped)
    /// with `reason` once its other steps under way have finished. With
    /// [`keep_going`](Self::keep_going), only this step and those that need it are skipped. If the
    /// step passes in every lane, a warning says so, since the fault may have been mended.
    ///
    /// `matches` sees the error, panic or timeout of the step's last attempt. It never sees the
    /// passing of a lane's or run's timeout, or the failure of a child lane. If it panics, the
    /// failure is final.
    ///
    /// It is asked after the step's retries and before the lane's. A known failure counts toward no
    /// `max_failures`, freeze or wave, and earlier attempts that failed alike do not make the lane
    /// flaky.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), laneway::PlanError> {
    /// let mut plan = laneway::Plan::<&str>::builder("pools");
    /// plan.step("scale to zero", async |_cx| Ok(laneway::ensure!(false, "error 409: conflict")))
    ///     .known_failure("the API refuses zero", |failure| failure.message().contains("409"));
    ///
    /// let report = plan.build()?.run(["spot"]).await;
    /// assert!(report.passed());
    /// assert_eq!(report.lanes()[0].skip_reason(), Some("the API refuses zero"));
    /// # Ok(()) }
    /// ```
    pub fn known_failure(
        self,
        reason: impl Into<String>,
        matches: impl Fn(&Failure) -> bool + Send + Sync + 'static,
    ) -> Self {
        let (reason, matches) = (bounded(&reason.into(), MAX_NAME).into(), Box::new(matches));
        self.set(|policy| policy.known_failures.push(KnownFailure { reason, matches }))
    }

    /// Lets at most this many lanes of the run be in this step at once.
    pub fn concurrency(self, at_once: usize) -> Self {
        self.set(|policy| policy.concurrency = Some(at_once))
    }

    /// Holds a key alone for each attempt. Keys are fair read-write locks across all of a run's plans.
    ///
    /// A step may declare several, and takes them without deadlock. It holds them through its
    /// snapshot, its grace and the cleanups before a retry, but not during the backoff.
    ///
    /// It takes its slot first, and then its keys in sorted order. A key costs no memory while it
    /// is unused.
    pub fn exclusive<K: Into<String>>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.key(key, Access::Exclusive)
    }

    /// Holds a key together with other steps that share it, but not with an
    /// [`exclusive`](Self::exclusive) one.
    pub fn shared<K: Into<String>>(self, key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        self.key(key, Access::Shared)
    }

    /// Wraps the step in a tower layer. A later layer wraps an earlier one.
    ///
    /// The service is built once and cloned for each attempt, so its state spans lanes. Waiting for
    /// it to be ready is part of the attempt. tower's `RateLimit` is not `Clone`, so it needs a
    /// `Buffer` above it. tower's `Timeout` drops the step before the snapshot: prefer
    /// [`timeout`](Self::timeout).
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("api");
    /// plan.step("call", async |_cx| Ok(())).layer(tower::limit::ConcurrencyLimitLayer::new(8));
    /// ```
    #[track_caller]
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: Layer<StepService<T, O>>,
        L::Service: Service<Cx<T>, Response = O, Error: Into<StepError>, Future: Send + 'static>,
        L::Service: Clone + Send + Sync + 'static,
    {
        let body = &mut self.def().body;
        if let StepBody::Run(start) = body {
            *body =
                StepBody::service(layer.layer(StepService::new(start.clone())), Location::caller());
        }
        self
    }

    /// A name for this step, by which later ones [need](Self::needs) it and
    /// [read its output](Cx::get).
    #[must_use]
    pub fn handle(mut self) -> Handle<O> {
        self.def().has_handle = true;
        self.handle
    }

    fn key<K: Into<String>>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
        access: Access,
    ) -> Self {
        self.set(|policy| {
            policy.keys.push((Box::new(move |raw| key(Cx::<T>::new(raw).target()).into()), access))
        })
    }

    pub(super) fn set(mut self, change: impl FnOnce(&mut StepPolicy)) -> Self {
        change(self.def().policy.get_or_insert_default());
        self
    }
}

impl<T, O> fmt::Debug for StepBuilder<'_, T, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.drafts.names[self.handle.step as usize];
        f.debug_struct("StepBuilder").field("name", name).finish_non_exhaustive()
    }
}
