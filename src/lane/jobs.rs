//! All that a lane has under way, with whose turn it is and whose deadline is next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};

use slab::Slab;

use super::queue::Queue;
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
    /// Waiting for the checks that the tasks of its guests may have been awaiting.
    GuestChecks,
    /// Asking what is to follow a failure.
    Pause,
    /// The supervisor of child lanes that this attempt started.
    Children(Attempt),
    /// A setup's call of user code that lists lanes.
    Listing(Scope),
    /// A setup's wait for the run's lanes and monitors.
    Hosting,
    Hook(Scope),
    /// Reading a state after a step has passed.
    Reference(Scope),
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
}

impl Job {
    #[inline(always)]
    fn new(id: ScopeId, kind: JobKind, started: Nanos) -> Self {
        let (state, deadline) = (JobState::Live, Nanos::NEVER);
        Self { id, kind, state, started, work: None, entry: None, deadline }
    }

    pub(super) fn is_live(&self) -> bool {
        self.state == JobState::Live
    }

    /// No limit of its own passes before this.
    pub(super) fn deadline(&self) -> Nanos {
        self.deadline
    }

    /// The scope of its user code, if it has any.
    pub(super) fn scope(&self) -> Option<Scope> {
        match &self.kind {
            JobKind::Attempt(attempt) | JobKind::Queue(attempt) => Some(Scope::Attempt(*attempt)),
            JobKind::Listing(scope)
            | JobKind::Hook(scope)
            | JobKind::Reference(scope)
            | JobKind::Cleanup(scope) => Some(scope.clone()),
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

/// Most lanes have one job at a time, and a run may have a million lanes. So the first slot is inline.
/// It has the task's own waker, and its job is polled whenever the lane is.
pub(super) struct Jobs {
    first: Option<Job>,
    others: Option<Box<OtherSlots>>,
    task: Waker,
    /// The jobs to poll before the lane advances.
    due: Queue<JobKey>,
    lane_deadline: Nanos,
}

const FIRST: JobKey = 0;

/// A job's position here is its key less one.
struct OtherSlots {
    jobs: Slab<Job>,
    /// One for each slot, which its jobs use in turn.
    wakers: Vec<(Arc<JobWaker>, Waker)>,
    woken: Arc<WokenJobs>,
    /// An entry is stale unless it still matches that job's deadline.
    deadlines: BinaryHeap<Reverse<(Nanos, JobKey)>>,
}

impl Jobs {
    pub(super) fn new(task: &Waker) -> Self {
        let (task, due) = (task.clone(), Queue::default());
        Self { first: None, others: None, task, due, lane_deadline: Nanos::NEVER }
    }

    pub(super) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.others.as_ref().map_or(0, |it| it.jobs.len())
    }

    /// Adds a job with no work and no deadline. Its first poll is the caller's to ask for.
    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        id: ScopeId,
        kind: JobKind,
        started: Nanos,
    ) -> (JobKey, &mut Job) {
        match &mut self.first {
            first @ None => (FIRST, first.insert(Job::new(id, kind, started))),
            Some(_) => {
                let others = self.others.get_or_insert_with(|| OtherSlots::new(&self.task));
                others.insert(Job::new(id, kind, started))
            }
        }
    }

    /// A job's work, and the waker for the poll that this is about to get.
    #[inline]
    pub(super) fn work_to_poll(&mut self, key: JobKey) -> Option<(&mut Work, &Waker)> {
        if key == FIRST {
            return Some((self.first.as_mut()?.work.as_mut()?, &self.task));
        }
        let (others, at) = (self.others.as_deref_mut()?, key as usize - 1);
        let (listing, waker) = others.wakers.get(at)?;
        listing.is_listed.swap(false, Ordering::AcqRel);
        Some((others.jobs.get_mut(at)?.work.as_mut()?, waker))
    }

    pub(super) fn get(&self, key: JobKey) -> Option<&Job> {
        match key {
            FIRST => self.first.as_ref(),
            _ => self.others.as_ref()?.jobs.get(key as usize - 1),
        }
    }

    pub(super) fn get_mut(&mut self, key: JobKey) -> Option<&mut Job> {
        match key {
            FIRST => self.first.as_mut(),
            _ => self.others.as_mut()?.jobs.get_mut(key as usize - 1),
        }
    }

    /// The job, unless it has been removed since.
    pub(super) fn find(&self, job: JobRef) -> Option<&Job> {
        self.get(job.key).filter(|found| found.id == job.id)
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, key: JobKey) -> Option<Job> {
        match key {
            FIRST => self.first.take(),
            _ => self.others.as_mut()?.jobs.try_remove(key as usize - 1),
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (JobRef, &Job)> {
        let others =
            self.others.iter().flat_map(|it| &it.jobs).map(|(at, job)| (at as JobKey + 1, job));
        let all = self.first.iter().map(|job| (FIRST, job)).chain(others);
        all.map(|(key, job)| (JobRef { key, id: job.id }, job))
    }

    /// The jobs that `pick` accepts, oldest first.
    pub(super) fn select(&self, pick: impl Fn(&Job) -> bool) -> Vec<JobRef> {
        if self.len() == 0 {
            return Vec::new();
        }
        let mut found: Vec<_> =
            self.iter().filter(|(_, job)| pick(job)).map(|(job, _)| job).collect();
        found.sort_unstable_by_key(|job| job.id);
        found
    }

    /// Makes the jobs that may have been woken due, oldest first.
    pub(super) fn make_woken_due(&mut self) {
        let first = self.first.as_ref().map(|_| FIRST);
        let Some(others) = &self.others else { return self.due.extend(first) };
        let mut woken = lock(&others.woken.keys);
        woken.extend(first);
        woken.sort_unstable_by_key(|&key| self.get(key).map(|job| job.id));
        self.due.extend(woken.drain(..));
    }

    /// Has a job polled before the lane advances.
    pub(super) fn make_due(&mut self, key: JobKey) {
        self.due.push(key);
    }

    pub(super) fn has_due(&self) -> bool {
        self.due.front().is_some()
    }

    pub(super) fn pop_due(&mut self) -> Option<JobKey> {
        self.due.pop()
    }

    #[inline]
    pub(super) fn set_deadline(&mut self, key: JobKey, deadline: Nanos) {
        let Some(job) = self.get_mut(key) else { return };
        job.deadline = deadline;
        if let Some(others) =
            self.others.as_mut().filter(|_| key != FIRST && deadline != Nanos::NEVER)
        {
            others.add_deadline(deadline, key);
        }
    }

    /// Has the lane's own limits looked at then. They may have moved or ended meanwhile.
    pub(super) fn set_lane_deadline(&mut self, deadline: Nanos) {
        self.lane_deadline = deadline;
    }

    /// No deadline is earlier than this.
    #[inline]
    pub(super) fn next_deadline(&self) -> Nanos {
        self.earliest().0
    }

    /// Whose deadline is the earliest, if that has come by `now`. It is then left with none.
    pub(super) fn pop_expired(&mut self, now: Nanos) -> Option<Expired> {
        loop {
            let (at, whose) =
                Some(self.earliest()).filter(|&(at, _)| at <= now && at != Nanos::NEVER)?;
            let Expired::Job(key) = whose else {
                self.lane_deadline = Nanos::NEVER;
                return Some(whose);
            };
            if key != FIRST {
                self.others.as_mut()?.deadlines.pop();
            }
            if let Some(job) = self.get_mut(key).filter(|job| job.deadline == at) {
                job.deadline = Nanos::NEVER;
                return Some(whose);
            }
        }
    }

    #[inline]
    fn earliest(&self) -> (Nanos, Expired) {
        let mut earliest = (self.lane_deadline, Expired::Lane);
        if let Some(job) = &self.first {
            earliest = earliest.min((job.deadline, Expired::Job(FIRST)));
        }
        if let Some(&Reverse((at, key))) = self.others.as_ref().and_then(|it| it.deadlines.peek()) {
            earliest = earliest.min((at, Expired::Job(key)));
        }
        earliest
    }
}

impl OtherSlots {
    fn new(task: &Waker) -> Box<Self> {
        let woken = Arc::new(WokenJobs { keys: Mutex::default(), task: task.clone() });
        Box::new(Self {
            jobs: Slab::new(),
            wakers: Vec::new(),
            woken,
            deadlines: BinaryHeap::new(),
        })
    }

    fn insert(&mut self, job: Job) -> (JobKey, &mut Job) {
        let slot = self.jobs.vacant_entry();
        let key = slot.key() as JobKey + 1;
        if slot.key() == self.wakers.len() {
            let (is_listed, woken) = (AtomicBool::new(false), self.woken.clone());
            let waker = Arc::new(JobWaker { key, is_listed, woken });
            self.wakers.push((waker.clone(), waker.into()));
        }
        (key, slot.insert(job))
    }

    fn add_deadline(&mut self, at: Nanos, key: JobKey) {
        // Most jobs end long before their deadline, so stale entries go before the heap grows.
        if self.deadlines.len() == self.deadlines.capacity() {
            self.deadlines.retain(|&Reverse((at, key))| {
                self.jobs.get(key as usize - 1).is_some_and(|job| job.deadline == at)
            });
            self.deadlines.reserve(self.deadlines.len());
        }
        self.deadlines.push(Reverse((at, key)));
    }
}

/// With these, a wide lane polls only the jobs that were woken.
struct JobWaker {
    key: JobKey,
    is_listed: AtomicBool,
    woken: Arc<WokenJobs>,
}

struct WokenJobs {
    keys: Mutex<Vec<JobKey>>,
    task: Waker,
}

impl Wake for JobWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_listed.swap(true, Ordering::AcqRel) {
            lock(&self.woken.keys).push(self.key);
            self.woken.task.wake_by_ref();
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
        jobs.set_lane_deadline(Nanos(5));
        let mut by = |now| std::iter::from_fn(|| jobs.pop_expired(Nanos(now))).collect::<Vec<_>>();
        assert_eq!(by(6), [Expired::Lane, Expired::Job(tied)]);
        assert_eq!(by(9), [Expired::Job(moved)]);
    }

    #[test]
    fn a_long_chain_leaves_no_pile_of_deadlines() {
        let mut jobs = Jobs::new(Waker::noop());
        jobs.insert(1000, JobKind::LaneBackoff, Nanos(0));
        for id in 0..1000 {
            let key = jobs.insert(id, JobKind::LaneBackoff, Nanos(id)).0;
            jobs.set_deadline(key, Nanos(id + 5000));
            jobs.remove(key);
        }
        assert!(jobs.others.unwrap().deadlines.len() < 8);
    }
}
