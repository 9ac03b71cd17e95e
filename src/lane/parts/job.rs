//! One thing that a lane has under way.

use crate::cx::{Attempt, Scope, ScopeId, Work};
use crate::report::Nanos;
use crate::shape::StepIndex;

/// A job's slot in its lane. It is reused once the job is removed.
pub(in crate::lane) type JobKey = u32;

/// Names a job for later, by when its slot may hold another.
#[derive(Clone, Copy, Debug)]
pub(in crate::lane) struct JobRef(pub(in crate::lane) JobKey, pub(in crate::lane) ScopeId);

#[derive(Clone, Debug)]
pub(in crate::lane) enum JobKind {
    Attempt(Attempt),
    /// An attempt that waits for its keys and slot.
    Queue(Attempt),
    /// The delay between this failed attempt and the next.
    Backoff(Attempt),
    /// The delay before the lane's retry.
    LaneBackoff,
    /// Waiting for the journal before the next step.
    JournalCatchUp,
    /// Waiting for the journal to hold a snapshot.
    JournalFlush,
    /// Waiting for a snapshot of one of the lane's hosts.
    HostSnapshot,
    /// The supervisor of child lanes that this attempt started.
    Children(Attempt),
    /// A setup's call of user code that lists lanes.
    Listing(Scope),
    /// A setup's wait for the run's lanes and monitors.
    Hosting,
    Hook(Scope),
    /// With the step whose retry it comes before, if there is one.
    Cleanup(Scope, Option<StepIndex>),
    Monitor(Scope),
    Task(Scope),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::lane) enum JobStage {
    /// Its result counts.
    Live,
    /// Its failure is recorded. It is still polled, until the snapshot is done.
    Failed,
    /// It has been told to stop, and its result changes nothing.
    Cancelled,
}

pub(in crate::lane) struct Job {
    /// `None` for a pure delay, and once the work has ended.
    work: Option<Work>,
    id: ScopeId,
    kind: JobKind,
    stage: JobStage,
    started: Nanos,
    deadline: Nanos,
    entry: Option<u32>,
}

impl Job {
    /// `id` is that of its scope, if it has one.
    #[inline]
    pub(in crate::lane) fn new(id: ScopeId, kind: JobKind, started: Nanos) -> Self {
        let stage = JobStage::Live;
        Self { work: None, id, kind, stage, started, deadline: Nanos::NEVER, entry: None }
    }

    #[inline]
    pub(in crate::lane) fn until(mut self, deadline: Nanos) -> Self {
        self.deadline = deadline;
        self
    }

    /// `entry` is its activity in the report, or for a cleanup its entry there.
    #[inline]
    pub(in crate::lane) fn recorded_at(mut self, entry: Option<u32>) -> Self {
        self.entry = entry;
        self
    }

    #[inline]
    pub(in crate::lane) fn id(&self) -> ScopeId {
        self.id
    }

    #[inline]
    pub(in crate::lane) fn kind(&self) -> &JobKind {
        &self.kind
    }

    #[inline]
    pub(in crate::lane) fn stage(&self) -> JobStage {
        self.stage
    }

    #[inline]
    pub(in crate::lane) fn is_live(&self) -> bool {
        self.stage == JobStage::Live
    }

    pub(in crate::lane) fn set_stage(&mut self, stage: JobStage) {
        self.stage = stage;
    }

    pub(in crate::lane) fn started(&self) -> Nanos {
        self.started
    }

    #[inline]
    pub(in crate::lane) fn deadline(&self) -> Nanos {
        self.deadline
    }

    /// Only for the table of jobs, which keeps the deadlines in order.
    pub(super) fn set_deadline(&mut self, deadline: Nanos) {
        self.deadline = deadline;
    }

    pub(in crate::lane) fn set_entry(&mut self, entry: Option<u32>) {
        self.entry = entry;
    }

    /// Its entry in the report, which whoever takes it must end.
    #[inline]
    pub(in crate::lane) fn take_entry(&mut self) -> Option<u32> {
        self.entry.take()
    }

    #[inline]
    pub(in crate::lane) fn work(&mut self) -> &mut Option<Work> {
        &mut self.work
    }

    pub(in crate::lane) fn has_work(&self) -> bool {
        self.work.is_some()
    }

    /// Whether it is an attempt whose work has ended, so that dropping it would do nothing.
    #[inline]
    pub(super) fn owns_nothing(&self) -> bool {
        self.work.is_none() && matches!(self.kind, JobKind::Attempt(_))
    }

    /// The scope of its user code, if it has any.
    pub(in crate::lane) fn scope(&self) -> Option<Scope> {
        match &self.kind {
            JobKind::Attempt(attempt) | JobKind::Queue(attempt) => Some(Scope::Attempt(*attempt)),
            JobKind::Listing(scope)
            | JobKind::Hook(scope)
            | JobKind::Cleanup(scope, _)
            | JobKind::Monitor(scope)
            | JobKind::Task(scope) => Some(scope.clone()),
            JobKind::Backoff(_)
            | JobKind::LaneBackoff
            | JobKind::JournalCatchUp
            | JobKind::JournalFlush
            | JobKind::HostSnapshot
            | JobKind::Children(_)
            | JobKind::Hosting => None,
        }
    }

    /// The attempt that it runs, queues for or follows.
    pub(in crate::lane) fn attempt(&self) -> Option<Attempt> {
        match self.kind {
            JobKind::Attempt(attempt) | JobKind::Queue(attempt) | JobKind::Backoff(attempt) => {
                Some(attempt)
            }
            _ => None,
        }
    }

    /// The scope of a monitor or task.
    pub(in crate::lane) fn background(&self) -> Option<&Scope> {
        match &self.kind {
            JobKind::Monitor(scope) | JobKind::Task(scope) => Some(scope),
            _ => None,
        }
    }

    /// Whether it ends when the lane's steps are stopped.
    pub(in crate::lane) fn is_of_steps(&self) -> bool {
        self.attempt().is_some()
            || matches!(
                self.kind,
                JobKind::LaneBackoff | JobKind::JournalCatchUp | JobKind::Listing(_)
            )
    }

    /// Whether it stands for other lanes, and so must be left to end by itself.
    pub(in crate::lane) fn is_of_guests(&self) -> bool {
        matches!(self.kind, JobKind::Children(_) | JobKind::Hosting)
    }
}
