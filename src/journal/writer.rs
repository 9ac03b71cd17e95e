//! Appending a run's events and artifacts to its folder as they happen.
//!
//! 1. Only the journal's own thread touches the disk while lanes run. It is a plain thread, because
//!    a long `spawn_blocking` would stop a paused clock.
//! 2. Waiting for that thread is a short `spawn_blocking`, for the same reason: a paused clock must
//!    not run on while a lane waits for the disk.
//! 3. An artifact's file is written before the line that names it.
//! 4. After a line is lost, no other is written, so the journal is always a true beginning.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::folder::{self, JOURNAL};
use super::record::{JournalLine, LineBody};
use crate::file::cannot;
use crate::guard::lock;
use crate::report::{Artifact, Event, EventKind, FORMAT, Nanos, Report};

/// With this much unwritten, lanes pause between steps.
const BEHIND: usize = 8 << 20;
/// How long lines gather after a write, so that a busy run does not make a system call for each.
const LINGER: Duration = Duration::from_millis(2);
/// The most lanes named in one line.
const LANES_A_LINE: usize = 1000;

#[derive(Debug)]
pub(crate) struct Journal {
    pub(crate) folder: Arc<Path>,
    shared: Arc<JournalState>,
    cap: usize,
    writer: Mutex<Option<JoinHandle<()>>>,
    /// Lets one waiter at a time occupy a blocking thread.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct JournalState {
    file: File,
    queue: Mutex<Backlog>,
    /// Bytes handed over and not yet written.
    backlog: AtomicUsize,
    has_work: Condvar,
    has_written: Condvar,
}

#[derive(Debug, Default)]
struct Backlog {
    lines: Vec<u8>,
    artifacts: Vec<Artifact>,
    bytes: usize,
    /// How many lines were handed over, and how many of them have been dealt with.
    taken: u64,
    written: u64,
    idle: bool,
    closed: bool,
    /// Whether a line was lost.
    broken: bool,
    /// The first trouble, which is the likeliest cause of the rest.
    error: Option<io::Error>,
}

impl Journal {
    /// Prepares the folder and writes what is planned. This blocks.
    pub(crate) fn open(
        folder: &Path,
        outputs: &[PathBuf],
        report: &Report,
        cap: usize,
    ) -> io::Result<Self> {
        folder::prepare(folder, outputs)?;
        let path = folder.join(JOURNAL);
        let mut file = folder::create_journal(folder)?;
        let mut write = |record| {
            let bytes = JournalLine::new(record, Nanos(0)).to_bytes();
            file.write_all(&bytes).map_err(|error| cannot("write", &path, &error))
        };
        write(LineBody::RunStarted { format: FORMAT, run: report.header.clone() })?;
        for rows in [report.monitors(), report.lanes()] {
            let plans = rows.chunk_by(|one, other| Arc::ptr_eq(&one.id.outline, &other.id.outline));
            for lanes in plans.flat_map(|lanes| lanes.chunks(LANES_A_LINE)) {
                let outline = &lanes[0].id.outline;
                write(LineBody::Planned {
                    plan: outline.plan.clone(),
                    steps: outline.steps.clone(),
                    lanes: lanes.iter().map(|lane| lane.id.name.clone()).collect(),
                    monitor: lanes[0].is_monitor,
                })?;
            }
        }
        let shared = Arc::new(JournalState {
            file,
            queue: Mutex::default(),
            backlog: AtomicUsize::new(0),
            has_work: Condvar::new(),
            has_written: Condvar::new(),
        });
        let theirs = shared.clone();
        let writer = thread::Builder::new()
            .name("laneway-journal".into())
            .spawn(move || theirs.write_until_closed(&path))?;
        let writer = Mutex::new(Some(writer));
        Ok(Self { folder: folder.into(), shared, cap, writer, turn: tokio::sync::Mutex::new(()) })
    }

    /// Hands an event to the writer, without blocking.
    pub(crate) fn append(&self, event: &Event, row: Option<u32>) {
        let Some(line) = JournalLine::of(event, row) else { return };
        match &event.kind {
            EventKind::Artifact(artifact) => self.push(&line, Some(artifact)),
            _ => self.push(&line, None),
        }
    }

    /// Hands a warning to the writer, without blocking.
    pub(crate) fn warn(&self, at: Nanos, text: String) {
        self.push(&JournalLine::new(LineBody::Warning { text }, at), None);
    }

    fn push(&self, line: &JournalLine, artifact: Option<&Artifact>) {
        let line = line.to_bytes();
        let mut queue = lock(&self.shared.queue);
        if queue.closed {
            return;
        }
        if let Some(artifact) = artifact
            && self.reserve(&mut queue, artifact.size as usize)
        {
            queue.artifacts.push(artifact.clone());
        }
        queue.broken = queue.broken || !self.reserve(&mut queue, line.len());
        if !queue.broken {
            queue.lines.extend_from_slice(&line);
        }
        queue.taken += 1;
        if std::mem::take(&mut queue.idle) {
            self.shared.has_work.notify_one();
        }
    }

    /// Whether lanes should wait for [`caught_up`](Self::caught_up) before they make more.
    pub(crate) fn is_behind(&self) -> bool {
        self.shared.backlog.load(Ordering::Relaxed) > BEHIND.min(self.cap / 4)
    }

    /// Waits until all that has been handed over is written, or has failed to be.
    pub(crate) async fn caught_up(&self) {
        let ticket = lock(&self.shared.queue).taken;
        let _turn = self.turn.lock().await;
        if lock(&self.shared.queue).written < ticket {
            let shared = self.shared.clone();
            let _ = tokio::task::spawn_blocking(move || {
                shared.has_work.notify_one();
                drop(
                    shared
                        .has_written
                        .wait_while(lock(&shared.queue), |queue| queue.written < ticket),
                );
            })
            .await;
        }
    }

    /// Stops the writer once it has caught up, and gives its first error. This blocks.
    pub(crate) fn drain(&self) -> io::Result<()> {
        self.shared.close();
        if let Some(writer) = lock(&self.writer).take() {
            let _ = writer.join();
        }
        lock(&self.shared.queue).error.take().map_or(Ok(()), Err)
    }

    /// Writes the verdict, after [`drain`](Self::drain). A later one overrides it. This blocks.
    pub(crate) fn conclude(&self, report: &Report) -> io::Result<()> {
        let mut queue = lock(&self.shared.queue);
        if queue.broken {
            return Ok(());
        }
        let record = LineBody::RunFinished {
            verdict: report.verdict,
            stopped: report.stopped,
            stopped_at_ns: report.stopped_at,
            failures: report.failures.clone(),
            warnings: report.warnings.clone(),
        };
        let written =
            (&self.shared.file).write_all(&JournalLine::new(record, report.duration).to_bytes());
        queue.broken = written.is_err();
        written.map_err(|error| cannot("write", &self.folder.join(JOURNAL), &error))
    }

    /// Lets another run use the folder.
    pub(crate) fn release(&self) {
        let _ = self.shared.file.unlock();
    }

    fn reserve(&self, queue: &mut Backlog, bytes: usize) -> bool {
        let fits = self.shared.backlog.load(Ordering::Relaxed).saturating_add(bytes) <= self.cap;
        if fits {
            self.shared.backlog.fetch_add(bytes, Ordering::Relaxed);
            queue.bytes += bytes;
        } else {
            queue.error.get_or_insert_with(|| {
                let why = format!(
                    "more than {} bytes were waiting for the disk (Limits::backlog_bytes)",
                    self.cap
                );
                cannot("write", &self.folder, &io::Error::other(why))
            });
        }
        fits
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.shared.close();
    }
}

impl JournalState {
    fn close(&self) {
        lock(&self.queue).closed = true;
        self.has_work.notify_one();
    }

    fn write_until_closed(&self, path: &Path) {
        let mut intact = true;
        while let Some(mut queue) = self.next_batch() {
            let lines = std::mem::take(&mut queue.lines);
            let artifacts = std::mem::take(&mut queue.artifacts);
            let (bytes, taken) = (std::mem::take(&mut queue.bytes), queue.taken);
            drop(queue);

            // Every artifact is tried: one that is too large must not cost the others.
            let mut error = artifacts
                .iter()
                .map(folder::write_artifact)
                .fold(None, |first, next| first.or(next.err()));
            if intact && let Err(cause) = (&self.file).write_all(&lines) {
                intact = false;
                error.get_or_insert(cannot("write", path, &cause));
            }

            self.backlog.fetch_sub(bytes, Ordering::Relaxed);
            let mut queue = lock(&self.queue);
            queue.written = taken;
            queue.broken |= !intact;
            queue.error = queue.error.take().or(error);
            self.has_written.notify_all();
            if !queue.closed {
                drop(self.has_work.wait_timeout(queue, LINGER));
            }
        }
    }

    fn next_batch(&self) -> Option<MutexGuard<'_, Backlog>> {
        let mut queue = lock(&self.queue);
        while queue.written == queue.taken {
            if queue.closed {
                return None;
            }
            queue.idle = true;
            queue = self.has_work.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        Some(queue)
    }
}
