//! All that a lane has under way, with whose turn it is and whose deadline is next.
//!
//! The first job is stored inline and polled with the task's own waker, so a chain allocates
//! nothing here.

use std::task::Waker;

use smallvec::SmallVec;

use super::job::{Job, JobKey, JobRef};
use super::job_slab::JobSlab;

use crate::report::Nanos;

pub(in crate::lane) const FIRST: JobKey = 0;

#[derive(Default)]
pub(in crate::lane) struct Jobs {
    first: Option<Job>,
    first_is_due: bool,
    /// Whether the task has been woken since the woken jobs were last made due.
    woken: bool,
    others: Option<Box<JobSlab>>,
}

impl Jobs {
    #[inline]
    pub(in crate::lane) fn len(&self) -> usize {
        usize::from(self.first.is_some()) + self.others.as_ref().map_or(0, |others| others.len())
    }

    /// Whether it has no job, and has never had two at once.
    #[inline(always)]
    pub(in crate::lane) fn is_bare(&self) -> bool {
        self.first.is_none() && self.others.is_none()
    }

    /// Makes room for as many jobs side by side as `count` gives, when a second is first needed.
    #[inline(always)]
    pub(in crate::lane) fn reserve(&mut self, count: impl FnOnce() -> usize) {
        if self.first.is_some() && self.others.is_none() {
            self.others = Some(JobSlab::with_capacity(count()));
        }
    }

    /// Adds a job, whose first poll is the caller's to ask for.
    pub(in crate::lane) fn insert(&mut self, job: Job) -> JobKey {
        self.insert_with(|| job)
    }

    /// Like [`insert`](Self::insert), but builds the job in its place.
    #[inline(always)]
    pub(in crate::lane) fn insert_with(&mut self, make: impl FnOnce() -> Job) -> JobKey {
        if self.first.is_none() {
            self.first = Some(make());
            return FIRST;
        }
        self.others.get_or_insert_with(|| JobSlab::with_capacity(1)).insert(make())
    }

    #[inline]
    pub(in crate::lane) fn get(&self, key: JobKey) -> Option<&Job> {
        match key {
            FIRST => self.first.as_ref(),
            _ => self.others.as_ref()?.get(key),
        }
    }

    #[inline]
    pub(in crate::lane) fn get_mut(&mut self, key: JobKey) -> Option<&mut Job> {
        match key {
            FIRST => self.first.as_mut(),
            _ => self.others.as_mut()?.get_mut(key),
        }
    }

    /// The job, unless it has been removed since.
    pub(in crate::lane) fn find(&self, JobRef(key, id): JobRef) -> Option<&Job> {
        self.get(key).filter(|job| job.id() == id)
    }

    /// Asks a monitor for its last probe, or a task to read what is ready for it.
    pub(in crate::lane) fn ask_to_end(&self, job: JobRef) {
        self.find(job).and_then(|job| job.background()?.control()).inspect(|it| it.ask_to_end());
    }

    pub(in crate::lane) fn remove(&mut self, key: JobKey) -> Option<Job> {
        match key {
            FIRST => self.first.take(),
            _ => self.others.as_mut()?.remove(key),
        }
    }

    /// Removes a job whose work has ended, without the cost of moving it.
    #[inline(always)]
    pub(in crate::lane) fn clear(&mut self, key: JobKey) {
        match key {
            // Forgetting what owns nothing spares each step a call to drop it.
            FIRST if self.first.as_ref().is_some_and(Job::owns_nothing) => {
                std::mem::forget(self.first.take())
            }
            _ => drop(self.remove(key)),
        }
    }

    pub(in crate::lane) fn iter(&self) -> impl Iterator<Item = (JobKey, &Job)> {
        let first = self.first.iter().map(|job| (FIRST, job));
        first.chain(self.others.iter().flat_map(|others| others.iter()))
    }

    /// The jobs that `pick` accepts, oldest first.
    pub(in crate::lane) fn select(&self, pick: impl Fn(&Job) -> bool) -> SmallVec<[JobRef; 4]> {
        let mut found = SmallVec::new();
        let picked = self.iter().filter(|(_, job)| pick(job));
        picked.for_each(|(key, job)| found.push(JobRef(key, job.id())));
        found.sort_unstable_by_key(|JobRef(_, id)| *id);
        found
    }

    /// A job, and the waker for the poll that it is about to get.
    #[inline(always)]
    pub(in crate::lane) fn with_waker<'a>(
        &'a mut self,
        key: JobKey,
        task: &'a Waker,
    ) -> Option<(&'a mut Job, &'a Waker)> {
        match key {
            FIRST => Some((self.first.as_mut()?, task)),
            _ => self.others.as_mut()?.with_waker(key, task),
        }
    }

    /// Notes that the task was woken. What woke it becomes due once the jobs that are already due
    /// have had their turn, so that one which spends the budget cannot starve the others.
    #[inline(always)]
    pub(in crate::lane) fn task_woken(&mut self) {
        self.woken = true;
        if !self.has_due() {
            self.make_woken_due();
        }
    }

    /// Makes the woken jobs due, and says whether there may be any.
    #[inline(always)]
    pub(in crate::lane) fn make_woken_due(&mut self) -> bool {
        if !self.woken {
            return false;
        }
        self.woken = false;
        self.first_is_due = self.first.is_some();
        if let Some(others) = &mut self.others {
            others.make_woken_due();
        }
        true
    }

    pub(in crate::lane) fn make_due(&mut self, key: JobKey) {
        match (key, &mut self.others) {
            (FIRST, _) | (_, None) => self.first_is_due = true,
            (_, Some(others)) => others.due().push_back(key),
        }
    }

    #[inline]
    pub(in crate::lane) fn has_due(&mut self) -> bool {
        self.first_is_due || self.others.as_mut().is_some_and(|others| !others.due().is_empty())
    }

    #[inline(always)]
    pub(in crate::lane) fn pop_due(&mut self) -> Option<JobKey> {
        if !self.first_is_due {
            return self.others.as_mut()?.due().pop_front();
        }
        self.first_is_due = false;
        Some(FIRST)
    }

    /// Undoes [`pop_due`](Self::pop_due).
    pub(in crate::lane) fn put_back(&mut self, key: JobKey) {
        match (key, &mut self.others) {
            (FIRST, _) | (_, None) => self.first_is_due = true,
            (_, Some(others)) => others.due().push_front(key),
        }
    }

    pub(in crate::lane) fn set_deadline(&mut self, key: JobKey, deadline: Nanos) {
        let Some(job) = self.get_mut(key) else { return };
        job.set_deadline(deadline);
        if let (1.., Some(others)) = (key, &mut self.others) {
            others.note_deadline(key, deadline);
        }
    }

    /// No job's deadline is earlier than this.
    #[inline(always)]
    pub(in crate::lane) fn next_deadline(&self) -> Nanos {
        let first = self.first.as_ref().map_or(Nanos::NEVER, Job::deadline);
        self.others.as_ref().map_or(first, |others| first.min(others.next_deadline()))
    }

    /// The job with the earliest deadline, if that is no later than `by`. It is left with none.
    pub(in crate::lane) fn pop_expired(&mut self, by: Nanos) -> Option<JobKey> {
        loop {
            let deadline =
                Some(self.next_deadline()).filter(|&next| next <= by && next != Nanos::NEVER)?;
            let key = match &self.first {
                Some(first) if first.deadline() == deadline => FIRST,
                _ => match self.others.as_mut()?.pop_deadline() {
                    Some(key) => key,
                    None => continue,
                },
            };
            if let Some(job) = self.get_mut(key).filter(|job| job.deadline() == deadline) {
                job.set_deadline(Nanos::NEVER);
                return Some(key);
            }
        }
    }
}
