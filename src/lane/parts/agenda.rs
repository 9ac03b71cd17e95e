//! The moves that wait until no snapshot is under way.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::job::JobRef;
use super::queue::ShortQueue;
use crate::cx::{ChildCall, ChildError, ScopeId, TaskControl, Ticket};
use crate::shape::StepIndex;

pub(in crate::lane) enum Todo {
    /// Signal cancellation to a job.
    Cancel(JobRef),
    /// The same, once the tasks that end with it have had their last look.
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
    /// Take the next move in undoing a step's failed attempt.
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
    Reply(oneshot::Sender<Option<ChildError>>, Option<ChildError>),
}

#[derive(Default)]
pub(in crate::lane) struct Agenda {
    due: ShortQueue<Todo>,
    after_thaw: Vec<Todo>,
}

impl Agenda {
    pub(in crate::lane) fn push(&mut self, todo: Todo) {
        self.due.push(todo);
    }

    /// Sets a move aside until the run's freeze is over.
    pub(in crate::lane) fn push_after_thaw(&mut self, todo: Todo) {
        self.after_thaw.push(todo);
    }

    #[inline]
    pub(in crate::lane) fn thaw(&mut self) {
        if !self.after_thaw.is_empty() {
            self.due.append(&mut self.after_thaw);
        }
    }

    #[inline(always)]
    pub(in crate::lane) fn pop(&mut self) -> Option<Todo> {
        self.due.pop()
    }
}
