//! All that a lane has under way, with whose turn it is and whose deadline is next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Waker;

use futures::task::{ArcWake, WakerRef, waker_ref};
use slab::Slab;

use crate::cx::{Attempt, Scope, ScopeId, Work};
use crate::guard::lock;
use crate::report::Nanos;

/// A job's slot in its lane. It is reused once the job is removed.
pub(super) type JobKey = u32;

/// Names a job for later, by when its slot may hold another.
#[derive(Clone, Copy, Debug)]
pub(super) struct JobRef {
    pub(super) key: JobKey,
    pub(super) id: ScopeId,
}

#[derive(Clone, Debug)]
pub(super) enum JobKind {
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
    Cleanup(Scope),
    Monitor(Scope),
    Task(Scope),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum JobState {
    /// Its result counts.
    Live,
    /// Its failure is recorded. It is still polled, until the snapshot is done.
    Failed,
    /// It has been told to stop, and its result changes nothing.
    Cancelled,
}

pub(super) struct Job {
    /// That of its scope, if it has one.
    pub(super) id: ScopeId,
    pub(super) kind: JobKind,
    pub(super) state: JobState,
    pub(super) started: Nanos,
    /// `None` for a pure delay, and once the work has ended.
    pub(super) work: Option<Work>,
    /// Its activity in the report, or for a cleanup its entry there. Whoever takes it must end it.
    pub(super) entry: Option<u32>,
    deadline: Nanos,
    waker: Arc<JobWaker>,
}

impl Job {
    pub(super) fn is_live(&self) -> bool {
        self.state == JobState::Live
    }

    /// No limit of its own passes before this.
    pub(super) fn deadline(&self) -> Nanos {
        self.deadline
    }

    /// Its work, and the waker for the poll that this is about to get.
    pub(super) fn work_to_poll(&mut self) -> Option<(&mut Work, WakerRef<'_>)> {
        self.waker.is_listed.swap(false, Ordering::AcqRel);
        Some((self.work.as_mut()?, waker_ref(&self.waker)))
    }

    /// The scope of its user code, if it has any.
    pub(super) fn scope(&self) -> Option<Scope> {
        match &self.kind {
            JobKind::Attempt(attempt) | JobKind::Queue(attempt) => Some(Scope::Attempt(*attempt)),
            JobKind::Listing(scope) | JobKind::Hook(scope) | JobKind::Cleanup(scope) => {
                Some(scope.clone())
            }
            _ => self.background().cloned(),
        }
    }

    /// The attempt that it runs, queues for or follows.
    pub(super) fn attempt(&self) -> Option<Attempt> {
        match self.kind {
            JobKind::Attempt(attempt) | JobKind::Queue(attempt) | JobKind::Backoff(attempt) => {
                Some(attempt)
            }
            _ => None,
        }
    }

    /// The scope of a monitor or task.
    pub(super) fn background(&self) -> Option<&Scope> {
        match &self.kind {
            JobKind::Monitor(scope) | JobKind::Task(scope) => Some(scope),
            _ => None,
        }
    }
}

/// Whose deadline has come. At a tie the lane's is first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Expired {
    Lane,
    Job(JobKey),
}

pub(super) struct Jobs {
    slots: Slab<Job>,
    woken: Arc<WokenJobs>,
    /// The jobs to poll before the lane advances, the next one last.
    due: Vec<JobKey>,
    /// A job's entry is stale unless it still matches that job's deadline.
    deadlines: BinaryHeap<Reverse<(Nanos, Expired)>>,
}

impl Jobs {
    /// Most lanes have one job at a time, and a run may have a million lanes, so it starts that small.
    pub(super) fn new(task: &Waker) -> Self {
        Self {
            slots: Slab::with_capacity(1),
            woken: Arc::new(WokenJobs { keys: Mutex::default(), task: task.clone() }),
            due: Vec::new(),
            deadlines: BinaryHeap::with_capacity(1),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Adds a job with no work and no deadline. Its first poll is the caller's to ask for.
    pub(super) fn insert(
        &mut self,
        id: ScopeId,
        kind: JobKind,
        started: Nanos,
    ) -> (JobKey, &mut Job) {
        let slot = self.slots.vacant_entry();
        let key = slot.key() as JobKey;
        let waker = Arc::new(JobWaker {
            key,
            is_listed: AtomicBool::new(false),
            woken: self.woken.clone(),
        });
        let (state, deadline) = (JobState::Live, Nanos::NEVER);
        (
            key,
            slot.insert(Job { id, kind, state, started, work: None, entry: None, deadline, waker }),
        )
    }

    pub(super) fn get(&self, key: JobKey) -> Option<&Job> {
        self.slots.get(key as usize)
    }

    pub(super) fn get_mut(&mut self, key: JobKey) -> Option<&mut Job> {
        self.slots.get_mut(key as usize)
    }

    /// The job, unless it has been removed since.
    pub(super) fn find(&self, job: JobRef) -> Option<&Job> {
        self.get(job.key).filter(|found| found.id == job.id)
    }

    pub(super) fn remove(&mut self, key: JobKey) -> Option<Job> {
        self.slots.try_remove(key as usize)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (JobRef, &Job)> {
        self.slots.iter().map(|(key, job)| (JobRef { key: key as JobKey, id: job.id }, job))
    }

    /// The jobs that `pick` accepts, oldest first.
    pub(super) fn select(&self, pick: impl Fn(&Job) -> bool) -> Vec<JobRef> {
        let mut found: Vec<_> =
            self.iter().filter(|(_, job)| pick(job)).map(|(job, _)| job).collect();
        found.sort_unstable_by_key(|job| job.id);
        found
    }

    /// Makes the jobs that were woken due, oldest first. None may be due yet.
    pub(super) fn make_woken_due(&mut self) {
        std::mem::swap(&mut self.due, &mut lock(&self.woken.keys));
        let slots = &self.slots;
        self.due.sort_unstable_by_key(|&key| Reverse(slots.get(key as usize).map(|job| job.id)));
    }

    /// Has a job polled before the lane advances.
    pub(super) fn make_due(&mut self, key: JobKey) {
        self.due.insert(0, key);
    }

    pub(super) fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub(super) fn pop_due(&mut self) -> Option<JobKey> {
        self.due.pop()
    }

    pub(super) fn set_deadline(&mut self, key: JobKey, deadline: Nanos) {
        let Some(job) = self.get_mut(key) else { return };
        job.deadline = deadline;
        self.add_deadline(deadline, Expired::Job(key));
    }

    /// Has the lane's own limits looked at then. They may have moved or ended meanwhile.
    pub(super) fn add_lane_deadline(&mut self, deadline: Nanos) {
        self.add_deadline(deadline, Expired::Lane);
    }

    /// No deadline is earlier than this.
    pub(super) fn next_deadline(&self) -> Nanos {
        self.deadlines.peek().map_or(Nanos::NEVER, |Reverse((at, _))| *at)
    }

    /// Whose deadline is the earliest, if that has come by `now`. A job is left with none.
    pub(super) fn pop_expired(&mut self, now: Nanos) -> Option<Expired> {
        while self.next_deadline() <= now {
            let Reverse((at, whose)) = self.deadlines.pop()?;
            let Expired::Job(key) = whose else { return Some(whose) };
            if let Some(job) = self.get_mut(key).filter(|job| job.deadline == at) {
                job.deadline = Nanos::NEVER;
                return Some(whose);
            }
        }
        None
    }

    fn add_deadline(&mut self, at: Nanos, whose: Expired) {
        if at == Nanos::NEVER {
            return;
        }
        // Most jobs end long before their deadline, so stale entries go before the heap grows.
        if self.deadlines.len() == self.deadlines.capacity() {
            let slots = &self.slots;
            self.deadlines.retain(|Reverse((at, whose))| match *whose {
                Expired::Lane => true,
                Expired::Job(key) => slots.get(key as usize).is_some_and(|job| job.deadline == *at),
            });
            self.deadlines.reserve(self.deadlines.len());
        }
        self.deadlines.push(Reverse((at, whose)));
    }
}

/// Each job has a waker of its own, so that a wide lane polls only those that were woken.
struct JobWaker {
    key: JobKey,
    is_listed: AtomicBool,
    woken: Arc<WokenJobs>,
}

struct WokenJobs {
    keys: Mutex<Vec<JobKey>>,
    task: Waker,
}

impl ArcWake for JobWaker {
    fn wake_by_ref(this: &Arc<Self>) {
        if !this.is_listed.swap(true, Ordering::AcqRel) {
            lock(&this.woken.keys).push(this.key);
            this.woken.task.wake_by_ref();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deadlines_come_in_order_and_only_if_they_still_hold() {
        let mut jobs = Jobs::new(Waker::noop());
        let [moved, removed, tied] =
            [0, 1, 2].map(|id| jobs.insert(id, JobKind::LaneBackoff, Nanos(0)).0);
        for (key, at) in [(moved, 1), (removed, 2), (tied, 5), (moved, 7)] {
            jobs.set_deadline(key, Nanos(at));
        }
        jobs.remove(removed);
        jobs.add_lane_deadline(Nanos(5));
        let mut by = |now| std::iter::from_fn(|| jobs.pop_expired(Nanos(now))).collect::<Vec<_>>();
        assert_eq!(by(6), [Expired::Lane, Expired::Job(tied)]);
        assert_eq!(by(9), [Expired::Job(moved)]);
    }

    #[test]
    fn a_long_chain_leaves_no_pile_of_deadlines() {
        let mut jobs = Jobs::new(Waker::noop());
        for id in 0..1000 {
            let key = jobs.insert(id, JobKind::LaneBackoff, Nanos(id)).0;
            jobs.set_deadline(key, Nanos(id + 5000));
            jobs.remove(key);
        }
        assert!(jobs.deadlines.len() < 8);
    }
}
