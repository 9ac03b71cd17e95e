//! The cleanups and kept values of a lane, newest on top.

use std::any::Any;
use std::panic::Location;
use std::sync::Arc;

use super::owned_stack::OwnedStack;
use crate::cx::work::Start;
use crate::report::Actor;
use crate::shape::StepIndex;

pub(crate) type CleanupStack = OwnedStack<Deferred>;

pub(crate) enum Deferred {
    Cleanup(Cleanup),
    /// A value, and the name of its type.
    Kept(Arc<dyn Any + Send + Sync>, &'static str),
}

pub(crate) struct Cleanup {
    pub(crate) by: Actor,
    /// Its position in the lane's report.
    pub(crate) entry: Option<u32>,
    pub(crate) declared: &'static Location<'static>,
    /// The step that registered it.
    pub(crate) step: Option<StepIndex>,
    pub(crate) start: Start,
    /// It removes nothing, so `keep_on_failure` does not withhold it.
    pub(crate) only_waits: bool,
}
