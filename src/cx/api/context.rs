use std::any::Any;
use std::fmt;
use std::marker::PhantomData;

use crate::cx::raw::RawCx;
use crate::report::LaneId;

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
    #[inline]
    pub(crate) fn new(raw: RawCx) -> Self {
        Self { raw, target: PhantomData }
    }

    #[inline]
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
