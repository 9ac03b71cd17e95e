//! The lines that wait for the journal's file, and the thread that appends them.

use std::fs::File;
use std::io::{self, Write};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::folder;
use crate::file::cannot;
use crate::guard::lock;

/// With this much unwritten, lanes pause between steps.
const BEHIND: usize = 8 << 20;
/// How long lines gather after a write, so that a busy run does not make a system call for each.
const LINGER: Duration = Duration::from_millis(2);
/// How often the thread does its chore.
const TICK: Duration = Duration::from_millis(500);

/// The most time that lanes may spend in [`LineQueue::await_written`] at a stretch. They earn it back at a
/// tenth of real time, so that neither a slow disk nor a flood of lines holds them up for long.
const CREDIT: Duration = Duration::from_millis(500);

/// Is told when all that came before it is written, or has failed to be.
pub(super) type WriteWaiter = oneshot::Sender<()>;

/// After a line is lost no other is written, so the journal is always a true beginning.
#[derive(Debug)]
pub(super) struct LineQueue {
    path: PathBuf,

    file: Mutex<Option<File>>,
    limits: BacklogLimits,
    is_behind: AtomicBool,
    pending: Mutex<PendingLines>,
    has_work: Condvar,
    has_written: Condvar,
}

/// What the writing thread has yet to take. It is aligned since every lane writes it.
#[derive(Debug, Default)]
#[repr(align(128))]
struct PendingLines {
    bytes: Vec<u8>,
    /// How many more bytes the thread is writing.
    in_hand: usize,
    /// How many bytes it is done with.
    written: usize,
    waiters: Vec<WriteWaiter>,
    /// Whether a thread is blocked until the next write.
    is_awaited: bool,
    /// When the credit for such waits will be whole again.
    rested_at: Option<Instant>,
    is_idle: bool,
    is_closed: bool,
    is_broken: bool,
    error: Option<io::Error>,
}

impl LineQueue {
    pub(super) fn new(path: PathBuf, file: File, cap: usize) -> Self {
        let (is_behind, pending, has_work, has_written) = Default::default();
        let limits = BacklogLimits::new(BEHIND, cap);
        Self {
            path,
            file: Mutex::new(Some(file)),
            limits,
            is_behind,
            pending,
            has_work,
            has_written,
        }
    }

    pub(super) fn push(&self, line: &[u8]) {
        let mut pending = lock(&self.pending);
        if pending.is_closed || pending.is_broken {
            return;
        }
        let backlog = pending.backlog() + line.len();
        if let Err(error) = self.limits.check(backlog, &self.path) {
            return pending.break_off(error);
        }
        pending.bytes.extend_from_slice(line);
        if self.limits.is_behind(backlog) {
            self.is_behind.store(true, Ordering::Relaxed);
        }
        if mem::take(&mut pending.is_idle) {
            self.has_work.notify_one();
        }
    }

    pub(super) fn is_behind(&self) -> bool {
        self.is_behind.load(Ordering::Relaxed)
    }

    pub(super) fn tell_when_written(&self, waiter: WriteWaiter) {
        let mut pending = lock(&self.pending);
        if pending.backlog() > 0 {
            pending.waiters.push(waiter);
            if pending.waiters.len() == 1 {
                self.has_work.notify_one();
            }
        }
    }

    /// Blocks until the lines so far are in the file, as far as the [`CREDIT`] goes.
    pub(super) fn await_written(&self) {
        let (mut pending, start) = (lock(&self.pending), Instant::now());
        let spent = pending.rested_at.map_or(Duration::ZERO, |at| (at - start) / 10);
        let (credit, all) = (CREDIT.saturating_sub(spent), pending.written + pending.backlog());
        if credit < LINGER || pending.backlog() == 0 {
            return;
        }
        pending.is_awaited = true;
        self.has_work.notify_one();
        let is_unwritten = |it: &mut PendingLines| it.written < all && !it.is_broken;
        let waited = self.has_written.wait_timeout_while(pending, credit, is_unwritten);
        let (mut pending, _) = waited.unwrap_or_else(PoisonError::into_inner);
        pending.rested_at =
            Some(pending.rested_at.unwrap_or(start).max(start) + 10 * start.elapsed());
    }

    /// Takes no more lines, and has the thread end when it has written the rest.
    pub(super) fn close(&self) {
        lock(&self.pending).is_closed = true;
        self.has_work.notify_one();
    }

    /// The thread's work. It also calls `chore` now and then.
    pub(super) fn write_until_closed(&self, chore: impl Fn()) {
        let (mut batch, mut last_chore) = (Vec::new(), Instant::now());
        loop {
            if last_chore.elapsed() >= TICK {
                chore();
                last_chore = Instant::now();
            }
            let mut pending = lock(&self.pending);
            if pending.bytes.is_empty() && pending.waiters.is_empty() {
                if pending.is_closed {
                    return;
                }
                pending.is_idle = true;
                drop(self.has_work.wait_timeout(pending, TICK));
                continue;
            }
            mem::swap(&mut batch, &mut pending.bytes);
            (pending.in_hand, pending.is_awaited) = (batch.len(), false);
            let waiters = mem::take(&mut pending.waiters);
            drop(pending);

            let written = self.write(&batch);
            batch.clear();

            let mut pending = lock(&self.pending);
            if let Err(error) = written {
                pending.bytes.clear();
                pending.break_off(error);
            }
            pending.written += mem::take(&mut pending.in_hand);
            self.has_written.notify_all();
            self.is_behind.store(self.limits.is_behind(pending.backlog()), Ordering::Relaxed);
            drop(pending);
            waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
            drop(self.has_work.wait_timeout_while(lock(&self.pending), LINGER, |pending| {
                pending.waiters.is_empty() && !pending.is_awaited && !pending.is_closed
            }));
        }
    }

    /// Whether every line is in the folder, once the thread has ended. This blocks.
    pub(super) fn outcome(&self) -> io::Result<()> {
        let error = lock(&self.pending).error.take();
        error.map_or_else(|| self.with_file(|file| folder::check_in_place(file, &self.path)), Err)
    }

    /// Writes a line after the thread has ended. This blocks.
    pub(super) fn write_last(&self, line: &[u8]) -> io::Result<()> {
        let mut pending = lock(&self.pending);
        if pending.is_broken {
            return Ok(());
        }
        self.write(line).inspect_err(|_| pending.is_broken = true)
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.with_file(|mut file| file.write_all(bytes))
            .map_err(|error| cannot("write", &self.path, &error))
    }

    fn with_file(&self, work: impl FnOnce(&File) -> io::Result<()>) -> io::Result<()> {
        lock(&self.file).as_ref().map_or_else(|| Err(io::Error::other("the run has ended")), work)
    }

    /// Closes the file, unless a write to it is stuck.
    pub(super) fn close_file(&self) {
        drop(self.file.try_lock().map(|mut file| file.take()));
    }
}

impl PendingLines {
    fn backlog(&self) -> usize {
        self.bytes.len() + self.in_hand
    }

    fn break_off(&mut self, error: io::Error) {
        self.is_broken = true;
        self.error.get_or_insert(error);
    }
}

/// How much may wait in memory for the disk.
#[derive(Clone, Copy, Debug)]
pub(super) struct BacklogLimits {
    behind: usize,
    cap: usize,
}

impl BacklogLimits {
    /// Lanes pause past `behind` bytes, or sooner under a small `cap`.
    pub(super) fn new(behind: usize, cap: usize) -> Self {
        Self { behind: behind.min(cap / 4), cap }
    }

    pub(super) fn is_behind(self, backlog: usize) -> bool {
        backlog > self.behind
    }

    /// Whether it is too near the cap to count on lanes' pausing.
    pub(super) fn is_far_behind(self, backlog: usize) -> bool {
        backlog > self.cap / 4
    }

    /// Refuses a backlog that is over the cap, as a failure to write `path`.
    pub(super) fn check(self, backlog: usize, path: &Path) -> io::Result<()> {
        let cap = self.cap;
        if backlog <= cap {
            return Ok(());
        }
        let why =
            format!("more than {cap} bytes were waiting for the disk (Limits::backlog_bytes)");
        Err(cannot("write", path, &io::Error::other(why)))
    }
}
