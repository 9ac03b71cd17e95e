//! What a context can ask of its lane.

use std::panic::Location;
use std::sync::Arc;

use tokio::sync::oneshot;

use crate::cx::child_call::{ChildCall, ChildError};
use crate::cx::host::{GuestsWaiting, HostState};
use crate::cx::scope::{Attempt, Scope, Ticket};
use crate::cx::task_control::TaskControl;
use crate::cx::work::{Start, Work};
use crate::error::StepError;
use crate::report::{Actor, Failure};

pub(crate) enum Mail {
    Spawn(Spawn),
    /// A `KeyGuard` was dropped.
    Unlock(Ticket),
    /// A monitor with `keep_going` failed.
    Breach(Scope, StepError),
    /// A task that the lane asked to end has read all that was ready for it.
    Drained(Scope),
    /// User code panicked as it was dropped, where no result could tell of that.
    DropPanicked(Scope, StepError),
    RunChildren(ChildRequest),
    /// The future of `Cx::run` was dropped before its end.
    StopChildren(Arc<ChildCall>),
    /// A guest's failure is the one at which this lane's hooks run.
    GuestFailed(Failure, Arc<HostState>, GuestsWaiting),
}

/// A call of `Cx::run` on its way to the lane.
pub(crate) struct ChildRequest {
    pub(crate) attempt: Attempt,
    pub(crate) call: Arc<ChildCall>,
    /// Gives the supervisor of the child lanes, whose output is an `Option<ChildError>`.
    pub(crate) start: Box<dyn FnOnce(Arc<HostState>) -> Work + Send>,
    pub(crate) reply: oneshot::Sender<Option<ChildError>>,
}

/// A monitor or task on its way to the lane.
pub(crate) struct Spawn {
    /// The scope that started it. A run's monitor has none.
    pub(crate) from: Option<Scope>,
    pub(crate) by: Actor,
    pub(crate) declared: &'static Location<'static>,
    pub(crate) control: Arc<TaskControl>,
    pub(crate) start: Start,
}
