//! The context that user code is handed, with its target's type and without.

use std::any::Any;
use std::fmt;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use futures::future::{Either, select};
use smol_str::SmolStr;

use super::mail::Mail;
use super::recorder::Recorder;
use crate::error::{StepError, StepResult};
use crate::guard::Guarded;
use crate::limits::MAX_NAME;
use crate::report::{Actor, LaneId};
use crate::runtime::RunState;

use super::scope::Scope;
use super::shared::LaneShared;

/// What a step, hook, cleanup or monitor is handed: its lane's target, and the means to wait,
/// clean up and leave evidence.
///
/// It is cheap to clone. Once its lane has ended, what is done through it has no effect.
///
/// ```
/// # use laneway::{Cx, StepResult};
/// # struct Bucket;
/// # impl Bucket {
/// #     async fn create(&self) -> std::io::Result<()> { Ok(()) }
/// #     async fn delete(&self) -> std::io::Result<()> { Ok(()) }
/// # }
/// async fn create(cx: Cx<Bucket>) -> StepResult {
///     cx.target().create().await?;
///     cx.defer("delete bucket", async |cx| Ok(cx.target().delete().await?));
///     cx.note(format!("created on attempt {}", cx.attempt()));
///     Ok(())
/// }
/// ```
pub struct Cx<T> {
    raw: RawCx,
    target: PhantomData<fn() -> T>,
}

impl<T> Cx<T> {
    /// `raw` must be of a lane whose target is a `T`, unless `T` is `()`.
    pub(crate) fn new(raw: RawCx) -> Self {
        Self { raw, target: PhantomData }
    }

    pub(crate) fn raw(&self) -> &RawCx {
        &self.raw
    }

    pub(crate) fn into_raw(self) -> RawCx {
        self.raw
    }
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// The lane's target.
    pub fn target(&self) -> &T {
        let none = || (&() as &dyn Any).downcast_ref();
        let target = self.raw.lane().target().downcast_ref().or_else(none);
        target.expect("a plan runs only on targets of its type")
    }

    /// Which lane this is.
    pub fn lane(&self) -> &LaneId {
        self.raw.lane().id()
    }

    /// The attempt of this step, from 1, and from 1 again when the lane is retried.
    ///
    /// In a cleanup or monitor it is that of the step that registered it, and in a hook that of
    /// the failure.
    pub fn attempt(&self) -> u32 {
        self.raw.scope().attempt_number()
    }

    /// The attempt of the whole lane, from 1. See [`retry_lane`](crate::PlanBuilder::retry_lane).
    pub fn lane_attempt(&self) -> u32 {
        self.raw.lane().lane_attempt()
    }

    /// Whether this code has been asked to stop.
    ///
    /// A step's context is cancelled after the snapshot of its own or its lane's failure, when the
    /// run is cancelled, and at the latest when the lane's steps end. A hook or cleanup has a
    /// context of its own, which stays live for as long as it runs.
    #[must_use]
    pub fn is_cancelled(&self) -> bool {
        self.raw.is_cancelled()
    }

    /// Completes when [`is_cancelled`](Self::is_cancelled) becomes true.
    ///
    /// A step sees that only if it has a [`grace`](crate::StepBuilder::grace) period; without one
    /// it is dropped at once.
    ///
    /// # Cancel safety
    ///
    /// It can be dropped and awaited again, and by many clones at once.
    pub async fn cancelled(&self) {
        self.raw.cancelled().await;
    }
}

impl<T> Clone for Cx<T> {
    fn clone(&self) -> Self {
        Self::new(self.raw.clone())
    }
}

impl<T> fmt::Debug for Cx<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lane, by) = (self.raw.lane().id(), self.raw.actor());
        f.debug_struct("Cx").field("lane", lane).field("by", &by).finish_non_exhaustive()
    }
}

/// A context without its target's type: a lane, and who in it this was handed to.
#[derive(Clone)]
pub(crate) struct RawCx {
    lane: Arc<LaneShared>,
    scope: Scope,
}

impl RawCx {
    pub(crate) fn new(lane: Arc<LaneShared>, scope: Scope) -> Self {
        Self { lane, scope }
    }

    pub(crate) fn lane(&self) -> &Arc<LaneShared> {
        &self.lane
    }

    pub(crate) fn scope(&self) -> &Scope {
        &self.scope
    }

    pub(crate) fn run(&self) -> &RunState {
        self.lane.run()
    }

    pub(crate) fn recorder(&self) -> Recorder<'_> {
        Recorder::new(&self.lane)
    }

    pub(crate) fn actor(&self) -> Actor {
        self.lane.actor(&self.scope)
    }

    /// A name that the user gave at run time, masked and cut to fit.
    pub(crate) fn name(&self, name: impl Into<String>) -> SmolStr {
        let (name, secrets) = (name.into(), self.run().secrets());
        let is_fit = name.len() <= MAX_NAME && !secrets.are_in(&name);
        if is_fit { name } else { secrets.bounded(&name, MAX_NAME) }.into()
    }

    /// Guards user code that something other than the lane will poll and drop, such as a tower
    /// layer or a wait. A panic in its drop is final, as if the lane had dropped it.
    pub(crate) fn guarded<O, F: Future<Output = StepResult<O>>>(
        &self,
        future: F,
    ) -> Guarded<F, impl FnMut(StepError) + use<O, F>> {
        let cx = self.clone();
        Guarded::new(future, move |panic| cx.lane.post(Mail::DropPanicked(cx.scope.clone(), panic)))
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.lane.is_cancelled(&self.scope)
    }

    pub(crate) async fn cancelled(&self) {
        // `cancel_attempts` opens every latch, so a scope that it passes by takes a new one.
        while !self.is_cancelled() {
            let latch = self.lane.cancellation(self.scope.id());
            // A cancellation that came before the latch was there has not opened it.
            let Some(latch) = latch.filter(|_| !self.is_cancelled()) else { return };
            latch.opened().await;
        }
    }

    /// Runs `work` to its end, or gives `None` once cancelled.
    pub(crate) async fn unless_cancelled<O>(&self, work: impl Future<Output = O>) -> Option<O> {
        match select(pin!(self.cancelled()), pin!(work)).await {
            Either::Left(_) => None,
            Either::Right((output, _)) => Some(output),
        }
    }

    /// Fails the lane for good, whatever the code that has this context goes on to return. If the
    /// lane has ended, the run fails instead.
    pub(crate) fn fail(&self, error: StepError) {
        if let Some(unread) = self.lane.try_post(Mail::Fail(self.scope.clone(), error)) {
            self.recorder().lose_mail(unread);
        }
    }

    /// What to tell code whose wait was ended by cancellation.
    pub(crate) fn cancellation_hint(&self) -> String {
        format!(
            "the context of {} is cancelled (a cleanup or hook must use the one it is handed)",
            self.actor()
        )
    }
}
