//! The state that a plain passing lane never needs, and so never allocates.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::flights::Key;
use super::policy::{Duty, Freeze};
use super::snapshot::Taking;
use crate::cx::{Remote, Scope, ScopeId, Ticket};
use crate::report::Failure;
use crate::shape::StepIndex;

/// How far a lane's steps are being stopped. Within one attempt of the lane it only rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Halt {
    #[default]
    No,
    /// By `skip_lane`: steps stop, and monitors end as usual.
    Skip,
    /// By a failure or a cancellation: monitors and tasks stop too.
    Hard,
}

/// A move that must wait until no snapshot is under way.
#[derive(Debug)]
pub(super) enum Todo {
    /// Signal cancellation to a flight, if its slot still holds that scope.
    Dismiss(Key, ScopeId),
    /// Drop a flight, if its slot still holds that scope.
    Retire(Key, ScopeId),
    /// Start an attempt that has its keys and slot.
    Begin(Key, ScopeId),
    /// Release what an attempt declared.
    Release(ScopeId),
    /// Release a key that was taken by hand.
    Unlock(Ticket),
    /// Take the next move in undoing a step's failed attempt.
    Undo(StepIndex),
    /// The steps, monitors and tasks are all gone.
    Conclude,
    /// Let `join` tell of a task's failure.
    Join(Arc<Remote>),
}

/// A step that is between a failed attempt and its end.
#[derive(Debug)]
pub(super) struct Retrying {
    /// The failed attempt.
    pub(super) scope: Scope,
    pub(super) delay: Duration,
    pub(super) failure: Recorded,
    /// Whether the step's conditions have held, and so are not asked again.
    pub(super) cleared: bool,
    /// Whether that attempt is still being undone.
    pub(super) undoing: bool,
}

/// A failure and its position in the lane's report.
#[derive(Clone, Debug)]
pub(super) struct Recorded {
    pub(super) entry: Option<u32>,
    pub(super) failure: Failure,
}

#[derive(Default)]
pub(super) struct Extras {
    pub(super) agenda: VecDeque<Todo>,
    /// Moves that wait for the thaw.
    pub(super) frozen: Vec<Todo>,
    pub(super) snapshot: Option<Taking>,
    /// How many snapshots the journal has yet to hold.
    pub(super) flushes: u32,
    /// The hooks that have run, and the cleanups that they registered. It is sorted, since each is
    /// added as its scope is made.
    pub(super) hook_scopes: SmallVec<[ScopeId; 2]>,
    /// Whether the lane is cleaning up after a hook. A failure then takes no snapshot, since the
    /// hook would register the same again, without end.
    pub(super) tidying: bool,
    /// Cleanups that have passed, and wait for their monitors and tasks.
    pub(super) ended_cleanups: Vec<(ScopeId, Key)>,
    pub(super) duty: Option<Duty>,
    /// Held until the lane has taken its snapshot for the first alarm.
    pub(super) alarm_share: Option<Arc<Freeze>>,
    /// How much of the lane's `halt` has been carried out.
    pub(super) halted: Halt,

    pub(super) retrying: HashMap<StepIndex, Retrying>,
    /// The steps that have had a failed attempt, in any attempt of the lane.
    pub(super) failed_steps: HashSet<StepIndex>,
    /// The failures that a retry of the lane is due for, and the delay before it.
    pub(super) lane_retry: Option<(Vec<Recorded>, Duration)>,
    /// During the rest before that retry, the failure that it is for.
    pub(super) resting_after: Option<Failure>,

    pub(super) failed: bool,
    pub(super) cancelled: bool,
    pub(super) flaky: bool,
    pub(super) skipped: Option<Arc<str>>,
    pub(super) withholding: bool,
    pub(super) journal: JournalWait,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum JournalWait {
    #[default]
    No,
    Waiting,
    /// The next step starts however far behind the journal is, so that every lane makes progress.
    Done,
}

impl Extras {
    #[cold]
    pub(super) fn boxed() -> Box<Self> {
        Box::default()
    }

    /// Notes that a step has passed or been skipped, and says whether it had failed before.
    pub(super) fn recovered(&mut self, step: StepIndex) -> bool {
        self.retrying.remove(&step);
        self.failed_steps.contains(&step)
    }

    /// Whether the lane must stand still for a snapshot.
    pub(super) fn is_snapshotting(&self) -> bool {
        self.snapshot.is_some() || self.flushes > 0
    }
}
