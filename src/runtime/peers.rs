//! The other processes of a distributed run. This is all that the engine knows of them.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::signals::StopLevel;
use crate::report::{Failure, LaneId, StopCause};
use crate::shape::StepIndex;
use crate::store::Registration;

/// Something that the other processes take to be under way until it is dropped.
pub(crate) type PeerGuard = Box<dyn Debug + Send + Sync>;

/// Dropping it withdraws the request. The error says why there will never be an answer.
pub(crate) type PeerAnswer<T> = BoxFuture<'static, Result<T, String>>;

/// What every process calls a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LockName {
    /// A hash, since a key may hold a secret and masking could make two keys one.
    Key(u64),
    /// The concurrency of a step, of the plan at that position in the run.
    Slots { plan: usize, step: StepIndex },
}

/// So many of a lock's permits.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LockShare {
    pub(crate) lock: LockName,
    pub(crate) permits: usize,
    pub(crate) of: usize,
}

/// A `lane` that is a number is a position among the run's own lanes. No method blocks or runs user code.
pub(crate) trait Peers: Debug + Send + Sync {
    /// How long the run had been going when this process began its part.
    fn head_start(&self) -> Duration;

    fn stopped(&self, level: StopLevel, cause: StopCause);

    /// Counts a failed lane. The guard stands for its snapshot.
    fn lane_failed(self: Arc<Self>, failure: &Failure) -> PeerGuard;

    /// Has the lanes of the others take snapshots, and with `halts` stop after them.
    fn monitor_failed(&self, failure: &Failure, halts: bool);

    /// `lane` is the one of the run's own that the holder is, or runs within.
    fn acquire(
        self: Arc<Self>,
        share: LockShare,
        holder: String,
        lane: &LaneId,
    ) -> PeerAnswer<PeerGuard>;

    /// One holder of a lock, and how many there are.
    fn holders(&self, lock: LockName) -> Option<(String, usize)>;

    /// Waits at a barrier until it opens.
    fn meet(self: Arc<Self>, lane: u32, step: StepIndex) -> PeerAnswer<PeerGuard>;

    /// One lane that is awaited at that barrier of `lane`, and how many are.
    fn absent(&self, lane: u32, step: StepIndex) -> Option<(LaneId, usize)>;

    fn leave_barriers(&self, lane: u32);

    /// Gives a number for [`removed`](Self::removed), and ends once the others could sweep it.
    fn register(&self, resource: Registration) -> (u64, PeerAnswer<()>);

    fn removed(&self, resource: u64);
}

/// Where the lanes of one plan stand in a distributed run.
#[derive(Clone, Debug)]
pub(crate) struct PeerPlan {
    pub(crate) peers: Arc<dyn Peers>,
    /// Its position among the run's plans.
    pub(crate) plan: usize,
    /// Any of its lanes in this wave.
    pub(crate) lane: u32,
}
