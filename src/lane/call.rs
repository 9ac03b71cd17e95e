//! What moves ask of the driver, because it means running user code.

use smol_str::SmolStr;

use super::decide::Recovery;
use super::parts::job::{JobKey, JobRef};
use crate::cx::{Attempt, LaneHook, ScopeId, Start};
use crate::error::Class;
use crate::report::{Actor, Failure, Nanos};
use crate::shape::StepIndex;

pub(super) enum Call {
    /// Ask a step's conditions and keys.
    Prepare(Attempt),
    /// Call a step, and poll it once.
    StartAttempt(JobKey, Attempt),
    /// Call a cleanup, monitor or task.
    Start(JobKey, Start, FirstPoll),
    /// Call a hook, and poll it once.
    StartHook(DueHook, Failure),
    /// Poll a job that has its work already.
    Poll(JobKey),
    /// Ask `only_if` what follows a failure.
    Decide(Box<Fault>),
    DropJob(JobKey),
    /// The last is the failed attempt that is being undone, if one is.
    DropValue(Box<dyn Send>, Dropped, Option<ScopeId>),
}

/// When work is first polled.
#[derive(Clone, Copy)]
pub(super) enum FirstPoll {
    Now,
    /// Before the lane advances. Tasks that each start the next and end would otherwise recurse.
    Soon,
}

pub(super) enum DueHook {
    /// By position, since lanes that cloned it would fight over its count.
    OfPlan(usize),
    OfLane(LaneHook),
}

/// A failure that has yet to be decided on and recorded.
pub(super) struct Fault {
    pub(super) failure: Failure,
    pub(super) class: Class,
    pub(super) recovery: Recovery,
    /// Present if it is a step's.
    pub(super) step: Option<FailedStep>,
}

pub(super) struct FailedStep {
    pub(super) job: JobRef,
    pub(super) attempt: Attempt,
    pub(super) started: Nanos,
    /// The activity of its attempt or backoff, if it has one.
    pub(super) entry: Option<u32>,
    /// Whether its conditions have held, and so are not asked again at a retry.
    pub(super) is_cleared: bool,
    /// Whether the attempt itself went wrong, so that it may be a known failure.
    pub(super) is_own: bool,
}

/// What a dropped value was, for blaming its panic.
pub(super) enum Dropped {
    /// With the name of its type.
    Kept(&'static str),
    Cleanup(Actor),
    Output(StepIndex),
    Hook(SmolStr),
    /// A monitor or task that never started, and the hook that it came from.
    Unstarted(Actor, Option<Actor>),
}

/// What came of an attempt to advance the lane.
pub(super) enum Advance {
    Idle,
    Moved,
    /// [`Call::StartAttempt`], which is too common to go through the queue of calls.
    StartAttempt(JobKey, Attempt),
}

impl From<bool> for Advance {
    #[inline]
    fn from(moved: bool) -> Self {
        if moved { Self::Moved } else { Self::Idle }
    }
}
