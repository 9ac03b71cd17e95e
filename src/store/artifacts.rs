//! The artifacts that wait for their files, and the thread that writes them.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;

use super::folder;
use super::lines::{BacklogLimits, LineQueue, WriteWaiter};
use crate::guard::lock;
use crate::report::Artifact;

/// With this much unwritten, hooks pause, and lanes do between steps.
const BEHIND: usize = 32 << 20;
/// With this many waiting, lanes pause between steps, since even an empty file takes time.
const BEHIND_JOBS: usize = 2000;
/// A disk that takes nothing for this long is not worth holding up a hook or a thread for.
const STALL: Duration = Duration::from_secs(5);

/// An artifact's line goes to the journal only when its file is written, and no other line waits
/// for it.
#[derive(Debug)]
pub(super) struct ArtifactQueue {
    folder: Arc<Path>,
    limits: BacklogLimits,
    /// The bytes that are not yet written, and the length of `jobs`. They change under the lock.
    backlog: AtomicUsize,
    jobs: AtomicUsize,
    /// How many writes have ended, and how many had when the disk last seemed to stall.
    writes: AtomicU64,
    stalled_after: AtomicU64,
    pending: Mutex<PendingArtifacts>,
    has_work: Condvar,
    /// These two tell threads and tasks of the same thing.
    has_written: Condvar,
    freed: Notify,
}

#[derive(Debug, Default)]
struct PendingArtifacts {
    jobs: VecDeque<ArtifactJob>,
    /// The bytes of all [`Reservation`]s, and how many threads are blocked for one.
    reserved: usize,
    blocked: usize,
    is_closed: bool,
    /// The first trouble, which is the likeliest cause of the rest.
    error: Option<io::Error>,
}

#[derive(Debug)]
enum ArtifactJob {
    /// One that did not fit has only its line, which must keep its place among the lane's others.
    Write {
        artifact: Option<Box<Artifact>>,
        line: Vec<u8>,
        bytes: usize,
    },
    Tell(WriteWaiter),
}

/// Room for an artifact that is about to be pushed, so that two threads cannot take the same.
pub(crate) struct Reservation<'a>(&'a ArtifactQueue, usize);

impl ArtifactQueue {
    pub(super) fn new(folder: Arc<Path>, cap: usize) -> Self {
        let (backlog, jobs, writes, pending, has_work, has_written, freed) = Default::default();
        let (limits, stalled_after) = (BacklogLimits::new(BEHIND, cap), AtomicU64::new(u64::MAX));
        Self {
            folder,
            limits,
            backlog,
            jobs,
            writes,
            stalled_after,
            pending,
            has_work,
            has_written,
            freed,
        }
    }

    pub(super) fn push(&self, artifact: &Artifact, line: Vec<u8>) {
        let mut pending = lock(&self.pending);
        if pending.is_closed {
            return;
        }
        // A file that was copied into place needs only its line.
        let size = artifact.content.get().map_or(0, |bytes| bytes.len());
        let backlog = self.backlog();
        let fits = self.limits.check(backlog + size, &self.folder);
        let artifact = fits.is_ok().then(|| artifact.clone());
        let bytes = line.len() + if fits.is_ok() { size } else { 0 };
        pending.note(fits);
        self.backlog.store(backlog + bytes, Ordering::Relaxed);
        pending.jobs.push_back(ArtifactJob::Write {
            artifact: artifact.map(Box::new),
            line,
            bytes,
        });
        self.jobs.store(pending.jobs.len(), Ordering::Relaxed);
        if backlog == 0 {
            self.has_work.notify_one();
        }
    }

    pub(super) fn is_behind(&self) -> bool {
        self.limits.is_behind(self.backlog()) || self.jobs.load(Ordering::Relaxed) > BEHIND_JOBS
    }

    /// Whether few enough bytes are unwritten, or waiting for that is hopeless.
    pub(super) fn has_room(&self) -> bool {
        !self.limits.is_behind(self.backlog()) || self.is_stalled()
    }

    /// Waits until it [`has_room`](Self::has_room).
    pub(super) async fn room(&self) {
        loop {
            let (notified, writes) = (self.freed.notified(), self.writes());
            if self.has_room() {
                return;
            }
            if tokio::time::timeout(STALL, notified).await.is_err() {
                self.stalled_after.store(writes, Ordering::Relaxed);
            }
        }
    }

    /// Blocks while `size` more bytes would put it far behind, unless the disk has stalled.
    pub(super) fn reserve(&self, size: usize) -> Reservation<'_> {
        let is_full = |taken| taken > 0 && self.limits.is_far_behind(taken + size);
        let mut pending = lock(&self.pending);
        while is_full(self.backlog() + pending.reserved) && !self.is_stalled() {
            let writes = self.writes();
            pending.blocked += 1;
            let woken = self.has_written.wait_timeout(pending, STALL);
            let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
            pending = guard;
            pending.blocked -= 1;
            if wait.timed_out() {
                self.stalled_after.store(writes, Ordering::Relaxed);
            }
        }
        pending.reserved += size;
        Reservation(self, size)
    }

    /// Hands `waiter` on to `lines` after all the artifacts so far.
    pub(super) fn tell_when_written(&self, waiter: WriteWaiter, lines: &LineQueue) {
        let mut pending = lock(&self.pending);
        if self.backlog() == 0 {
            return lines.tell_when_written(waiter);
        }
        pending.jobs.push_back(ArtifactJob::Tell(waiter));
    }

    /// Takes no more artifacts, and has the thread end when it has written the rest.
    pub(super) fn close(&self) {
        lock(&self.pending).is_closed = true;
        self.has_work.notify_one();
    }

    /// The thread's work. Every artifact is tried: one that is too large must not cost the others.
    pub(super) fn write_until_closed(&self, lines: &LineQueue) {
        while let Some(job) = self.next_job() {
            match job {
                ArtifactJob::Tell(waiter) => lines.tell_when_written(waiter),
                ArtifactJob::Write { artifact, line, bytes } => {
                    let write = |artifact| folder::write_artifact(artifact, || self.count_write());
                    let written = artifact.as_deref().map_or(Ok(()), write);
                    lines.push(&line);
                    self.finish_job(bytes, written);
                }
            }
        }
    }

    /// Whether every file was written, once the thread has ended.
    pub(super) fn outcome(&self) -> io::Result<()> {
        lock(&self.pending).error.take().map_or(Ok(()), Err)
    }

    fn backlog(&self) -> usize {
        self.backlog.load(Ordering::Relaxed)
    }

    fn writes(&self) -> u64 {
        self.writes.load(Ordering::Relaxed)
    }

    fn count_write(&self) {
        self.writes.fetch_add(1, Ordering::Relaxed);
    }

    fn is_stalled(&self) -> bool {
        self.stalled_after.load(Ordering::Relaxed) == self.writes()
    }

    fn next_job(&self) -> Option<ArtifactJob> {
        let is_idle =
            |pending: &mut PendingArtifacts| pending.jobs.is_empty() && !pending.is_closed;
        let woken = self.has_work.wait_while(lock(&self.pending), is_idle);
        let mut pending = woken.unwrap_or_else(PoisonError::into_inner);
        self.jobs.store(pending.jobs.len().saturating_sub(1), Ordering::Relaxed);
        pending.jobs.pop_front()
    }

    fn finish_job(&self, bytes: usize, written: io::Result<()>) {
        let mut pending = lock(&self.pending);
        pending.note(written);
        self.count_write();
        self.backlog.fetch_sub(bytes, Ordering::Relaxed);
        if pending.blocked > 0 {
            self.has_written.notify_all();
        }
        drop(pending);
        if self.has_room() {
            self.freed.notify_waiters();
        }
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut pending = lock(&self.0.pending);
        pending.reserved -= self.1;
        if pending.blocked > 0 {
            self.0.has_written.notify_all();
        }
    }
}

impl PendingArtifacts {
    fn note(&mut self, outcome: io::Result<()>) {
        self.error = self.error.take().or(outcome.err());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_disk_is_waited_for_only_while_it_takes_something() {
        let (queue, start) =
            (ArtifactQueue::new(Path::new("").into(), 400), tokio::time::Instant::now());
        queue.backlog.store(101, Ordering::Relaxed);
        let slow_disk = async {
            tokio::time::sleep(STALL / 2).await;
            queue.count_write();
        };
        tokio::join!(queue.room(), slow_disk);
        assert_eq!(start.elapsed(), 2 * STALL);
        drop(queue.reserve(1));
        assert!(queue.has_room() && queue.is_behind());
        queue.count_write();
        assert!(!queue.has_room());
    }
}
