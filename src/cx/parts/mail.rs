//! What a context can ask of its lane.

use std::panic::Location;
use std::sync::Arc;

use crate::cx::scope::{Scope, Ticket};
use crate::cx::task_control::TaskControl;
use crate::cx::work::Start;
use crate::error::StepError;
use crate::report::Actor;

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
