//! The jobs of a lane beyond its first.
//!
//! Most wait once and end long before their deadline, so neither a waker nor an order of deadlines
//! is made until it is needed.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use slab::Slab;
use smallvec::SmallVec;

use super::job::{Job, JobKey};
use super::job_waker::{JobWaker, WokenJobs};
use crate::report::Nanos;

/// How many of a job's polls are with the task's waker, whose every wake makes it due.
const SHARED_POLLS: u8 = 2;

pub(super) struct JobSlab {
    /// The job with key `k` is at `k - 1`.
    slots: Slab<JobSlot>,
    due: VecDeque<JobKey>,
    /// The jobs that hold the task's waker.
    sharing: SmallVec<[JobKey; 4]>,
    woken: Option<Arc<WokenJobs>>,
    deadlines: Deadlines,
}

struct JobSlot {
    job: Job,
    shared_polls: u8,
    /// Whether its key is in `sharing`.
    is_sharing: bool,
    waker: Option<Box<JobWaker>>,
}

enum Deadlines {
    /// None is earlier than this.
    Unsorted(Nanos),
    /// An entry is stale unless it still matches its job's deadline.
    Sorted(BinaryHeap<Reverse<(Nanos, JobKey)>>),
}

impl JobSlab {
    #[inline(never)]
    pub(super) fn with_capacity(jobs: usize) -> Box<Self> {
        Box::new(Self {
            slots: Slab::with_capacity(jobs),
            due: VecDeque::new(),
            sharing: SmallVec::with_capacity(jobs),
            woken: None,
            deadlines: Deadlines::Unsorted(Nanos::NEVER),
        })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn get(&self, key: JobKey) -> Option<&Job> {
        Some(&self.slots.get(key as usize - 1)?.job)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, key: JobKey) -> Option<&mut Job> {
        Some(&mut self.slots.get_mut(key as usize - 1)?.job)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (JobKey, &Job)> {
        self.slots.iter().map(|(at, slot)| (at as JobKey + 1, &slot.job))
    }

    #[inline]
    pub(super) fn insert(&mut self, job: Job) -> JobKey {
        let deadline = job.deadline();
        let slot = JobSlot { job, shared_polls: 0, is_sharing: false, waker: None };
        let key = self.slots.insert(slot) as JobKey + 1;
        self.note_deadline(key, deadline);
        key
    }

    pub(super) fn remove(&mut self, key: JobKey) -> Option<Job> {
        let slot = self.slots.try_remove(key as usize - 1)?;
        if self.slots.is_empty() {
            match &mut self.deadlines {
                Deadlines::Unsorted(earliest) => *earliest = Nanos::NEVER,
                Deadlines::Sorted(heap) => heap.clear(),
            }
        }
        Some(slot.job)
    }

    /// A job, and the waker for the poll that it is about to get.
    pub(super) fn with_waker<'a>(
        &'a mut self,
        key: JobKey,
        task: &'a Waker,
    ) -> Option<(&'a mut Job, &'a Waker)> {
        let JobSlot { job, shared_polls, is_sharing, waker } =
            self.slots.get_mut(key as usize - 1)?;
        if *shared_polls < SHARED_POLLS {
            *shared_polls += 1;
            if !std::mem::replace(is_sharing, true) {
                self.sharing.push(key);
            }
            return Some((job, task));
        }
        let woken = self.woken.get_or_insert_with(|| WokenJobs::new(task));
        let waker = waker.get_or_insert_with(|| Box::new(JobWaker::new(key, woken.clone())));
        Some((job, waker.rearm()))
    }

    #[inline]
    pub(super) fn due(&mut self) -> &mut VecDeque<JobKey> {
        &mut self.due
    }

    /// Makes due the jobs that may have been woken.
    pub(super) fn make_woken_due(&mut self) {
        if let Some(woken) = &self.woken {
            woken.drain_into(&mut self.due);
        }
        self.due.reserve(self.sharing.len());
        for &key in &self.sharing {
            let slot = self.slots.get_mut(key as usize - 1);
            if slot.is_some_and(|slot| std::mem::take(&mut slot.is_sharing)) {
                self.due.push_back(key);
            }
        }
        self.sharing.clear();
    }

    #[inline]
    pub(super) fn note_deadline(&mut self, key: JobKey, deadline: Nanos) {
        match &mut self.deadlines {
            Deadlines::Unsorted(earliest) => *earliest = deadline.min(*earliest),
            Deadlines::Sorted(_) if deadline == Nanos::NEVER => {}
            Deadlines::Sorted(heap) => heap.push(Reverse((deadline, key))),
        }
    }

    /// No job's deadline is earlier than this.
    #[inline]
    pub(super) fn next_deadline(&self) -> Nanos {
        match &self.deadlines {
            Deadlines::Unsorted(earliest) => *earliest,
            Deadlines::Sorted(heap) => heap.peek().map_or(Nanos::NEVER, |Reverse((at, _))| *at),
        }
    }

    /// The key that [`next_deadline`](Self::next_deadline) was for. `None` if the deadlines had
    /// first to be sorted, which may have changed that.
    pub(super) fn pop_deadline(&mut self) -> Option<JobKey> {
        if let Deadlines::Sorted(heap) = &mut self.deadlines {
            return heap.pop().map(|Reverse((_, key))| key);
        }
        let limited = self.iter().filter(|(_, job)| job.deadline() != Nanos::NEVER);
        let sorted = limited.map(|(key, job)| Reverse((job.deadline(), key))).collect();
        self.deadlines = Deadlines::Sorted(sorted);
        None
    }
}
