//! What the files of a lane ask of each other: calls, which the driver makes at once, and things to
//! do later, which wait until no snapshot is under way.

use std::sync::Arc;

use smol_str::SmolStr;
use tokio::sync::oneshot;

use super::decide::Cause;
use super::jobs::{JobKey, JobRef};
use super::queue::Queue;
use crate::cx::{Attempt, ChildCall, ChildError, LaneHook, ScopeId, Start, TaskControl, Ticket};
use crate::error::Class;
use crate::report::{Actor, Failure, Nanos};
use crate::shape::StepIndex;

/// Something that means running user code.
// With a tag of one byte, copying it stalls the processor.
#[repr(u64)]
pub(super) enum Call {
    /// Ask a step's conditions and keys.
    Prepare(Attempt),
    /// Call a step, and poll it once.
    StartAttempt(JobKey, Attempt),
    /// Call a cleanup, monitor or task.
    Start(JobKey, Start, FirstPoll),
    /// Call a hook, and poll it once.
    StartHook(Box<(DueHook, Failure)>),
    /// Poll a job that has its work already.
    Poll(JobKey),
    /// Ask `only_if` and `known_failure` about a failure, and then record it.
    Record(Box<Fault>),
    DropJob(JobKey),
    DropValue(Box<dyn Send>, Box<Dropped>),
}

impl Call {
    /// `undoing` is the failed attempt that is being cleaned up before its retry, if one is.
    pub(super) fn drop(value: impl Send + 'static, what: Held, undoing: Option<ScopeId>) -> Self {
        Self::DropValue(Box::new(value), Box::new(Dropped { what, undoing }))
    }
}

/// When work is first polled.
#[derive(Clone, Copy)]
pub(super) enum FirstPoll {
    Now,
    /// Before the lane advances. Tasks that each start the next and end would otherwise recurse.
    Soon,
}

pub(super) enum DueHook {
    /// By its position among the plan's.
    OfPlan(usize),
    OfLane(LaneHook),
}

/// A failure that has yet to be recorded.
pub(super) struct Fault {
    pub(super) failure: Failure,
    pub(super) class: Class,
    pub(super) cause: Cause,
    /// The attempt whose cleanup, task or value it was, unless it is that attempt's own.
    pub(super) stems_from: Option<ScopeId>,
    /// The job that failed, which is left as it is until the snapshot is done.
    pub(super) job: Option<JobRef>,
    pub(super) attempt: Option<FailedAttempt>,
}

pub(super) struct FailedAttempt {
    pub(super) attempt: Attempt,
    pub(super) started: Nanos,
    /// The activity of the attempt or backoff, if it has one.
    pub(super) entry: Option<u32>,
}

/// Whom to blame if a drop panics.
pub(super) struct Dropped {
    pub(super) what: Held,
    pub(super) undoing: Option<ScopeId>,
}

/// Something of the user's that a lane holds.
pub(super) enum Held {
    /// With the name of its type.
    Kept(&'static str),
    Cleanup(Actor),
    Output(StepIndex),
    Hook(SmolStr),
    /// A monitor or task that never started, and the hook that it came from.
    Unstarted(Actor, Option<Actor>),
}

/// Something that could disturb what a snapshot is looking at.
pub(super) enum Todo {
    /// Signal cancellation to a job.
    Cancel(JobRef),
    /// The same, once the monitors and tasks that end with it have had their last look.
    CancelAfterLastLook(JobRef),
    /// Stop the steps of a skipped lane that only wait: in their first queue, or at a barrier.
    StopWaiting,
    DropJob(JobRef),
    /// Start an attempt that has its keys and slot.
    Begin(JobRef),
    /// Release what an attempt declared.
    UnlockDeclared(ScopeId),
    /// Release a key that was taken by hand.
    Unlock(Ticket),
    /// Clean up the next thing that a step's failed attempt has left, before its retry.
    Undo(StepIndex),
    /// The steps, monitors and tasks are all gone.
    ConcludeSteps,
    /// Let `join` tell of a task's failure.
    LetJoin(Arc<TaskControl>),
    /// Cancel child lanes that nobody awaits any more.
    StopChildren(Arc<ChildCall>),
    /// The same, for all those of an attempt that has returned.
    StopChildrenOf(ScopeId),
    /// Let `Cx::run` return.
    Reply(oneshot::Sender<Option<ChildError>>, Box<Option<ChildError>>),
}

#[derive(Default)]
pub(super) struct TodoList {
    due: Queue<Todo>,
    after_thaw: Vec<Todo>,
}

impl TodoList {
    pub(super) fn push(&mut self, todo: Todo) {
        self.due.push(todo);
    }

    /// Whether what the steps have started is still being dropped, so that no cleanup has begun.
    pub(super) fn has_steps_to_conclude(&self) -> bool {
        self.due.iter().any(|todo| matches!(todo, Todo::ConcludeSteps))
    }

    /// Sets something aside until the run's freeze is over.
    pub(super) fn push_after_thaw(&mut self, todo: Todo) {
        self.after_thaw.push(todo);
    }

    #[inline]
    pub(super) fn thaw(&mut self) {
        if !self.after_thaw.is_empty() {
            self.due.extend(std::mem::take(&mut self.after_thaw));
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Todo> {
        self.due.pop()
    }
}
