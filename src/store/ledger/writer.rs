//! Writing a run's ledger.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use jiff::Timestamp;
use tokio::sync::oneshot;

use super::lines::{LedgerLine, LedgerOrigin, Registration};
use crate::blocking::SharedHold;
use crate::file::{cannot, create};
use crate::guard::lock;
use crate::redact::Secrets;
use crate::report::FORMAT;
use crate::store::folder::{LEDGER, check_in_place};
use crate::store::private::PrivateFolder;
use crate::store::record::json_line;

/// Appends to a run's ledger. Its file and its thread come with the first registration, and lanes
/// that register at once share a write and a sync.
#[derive(Debug)]
pub(crate) struct Ledger {
    folder: Arc<Path>,
    origin: LedgerOrigin,
    /// Whether it goes on from what is in the file, as that of a saved state does.
    is_continued: bool,
    is_marked_kept: AtomicBool,
    /// For those who wait for a line to be written.
    pub(crate) hold: SharedHold,
    private: PrivateFolder,
    /// How many of the run's secrets have been handed to the writer.
    stored_secrets: Mutex<usize>,
    next_id: AtomicU64,
    state: Mutex<WriterState>,
}

#[derive(Debug)]
enum WriterState {
    Unused,
    Open(Sender<LedgerWrite>, JoinHandle<io::Result<()>>),
    Closed,
}

#[derive(Default)]
struct LedgerWrite {
    line: Vec<u8>,
    /// For the private folder.
    secrets: Vec<Arc<str>>,
    needs_sync: bool,
    waiter: Option<oneshot::Sender<Result<(), String>>>,
    /// Is dropped once all before it is written.
    _flush: Option<Sender<()>>,
}

impl Ledger {
    pub(in crate::store) fn new(folder: Arc<Path>, origin: LedgerOrigin) -> Self {
        Self { is_continued: false, ..Self::continuing(&folder, origin, PrivateFolder::new(), 0) }
    }

    pub(in crate::store) fn continuing(
        folder: &Path,
        mut origin: LedgerOrigin,
        private: PrivateFolder,
        next_id: u64,
    ) -> Self {
        origin.machine = Some(LedgerOrigin::this_machine().to_owned());
        origin.folder = folder.canonicalize().ok().map(|real| real.display().to_string());
        origin.private = private.path().to_str().map(Into::into);
        Self {
            folder: folder.into(),
            is_continued: true,
            is_marked_kept: origin.is_kept.into(),
            hold: SharedHold::default(),
            origin,
            private,
            stored_secrets: Mutex::default(),
            next_id: next_id.into(),
            state: Mutex::new(WriterState::Unused),
        }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    /// Writes its first line at once, if a sweep would find a saved state by that.
    pub(in crate::store) fn start_if_it_leads_on(&self) -> io::Result<()> {
        if self.origin.states().next().is_some() { self.start() } else { Ok(()) }
    }

    /// Says that what is left is meant to stay, so that nothing removes it unasked.
    pub(crate) fn mark_kept(&self) {
        if !self.is_marked_kept.swap(true, Ordering::Relaxed) {
            let origin = LedgerOrigin { is_kept: true, ..self.origin.clone() };
            self.is_continued.then(|| self.start());
            self.send(LedgerWrite {
                line: json_line(&LedgerLine::Opened { format: FORMAT, origin }),
                ..LedgerWrite::default()
            });
        }
    }

    #[cfg(feature = "process")]
    pub(crate) fn private(&self) -> &PrivateFolder {
        &self.private
    }

    /// Has those of the secrets that are new kept for a sweep, without blocking.
    pub(crate) fn store_secrets(&self, secrets: &Secrets) {
        let mut stored = lock(&self.stored_secrets);
        let secrets = secrets.after(*stored);
        if !secrets.is_empty() && self.start().is_ok() {
            *stored += secrets.len();
            self.send(LedgerWrite { secrets, ..LedgerWrite::default() });
        }
    }

    /// The id for a registration. Later ones are greater.
    pub(crate) fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Ordering::Relaxed)
    }

    /// Hands a registration to the writer, without blocking. The future ends once it is in the
    /// file, and with `needs_sync` on the device.
    pub(crate) fn register(
        &self,
        id: u64,
        resource: Registration,
        needs_sync: bool,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let (waiter, written) = oneshot::channel();
        let line = json_line(&LedgerLine::Registered { id, resource, at: Some(Timestamp::now()) });
        let started = self.start().map_err(|error| error.to_string());
        self.send(LedgerWrite { line, needs_sync, waiter: Some(waiter), ..LedgerWrite::default() });
        async move { started.and(written.await.unwrap_or_else(|_| Err("the run has ended".into()))) }
    }

    /// This needs no sync: if the line is lost, the resource is only removed again.
    pub(crate) fn mark_removed(&self, id: u64) {
        let line = json_line(&LedgerLine::Removed { id, at: Some(Timestamp::now()) });
        self.is_continued.then(|| self.start());
        self.send(LedgerWrite { line, ..LedgerWrite::default() });
    }

    /// Blocks until all that has been handed over is written, or the disk has been given enough time.
    pub(crate) fn flush(&self) {
        let (flush, flushed) = mpsc::channel();
        self.send(LedgerWrite { _flush: Some(flush), ..LedgerWrite::default() });
        let _ = flushed.recv_timeout(std::time::Duration::from_secs(5));
    }

    /// Writes what is left, and says whether every line is in the folder. This blocks.
    pub(in crate::store) fn close(&self) -> io::Result<()> {
        let state = std::mem::replace(&mut *lock(&self.state), WriterState::Closed);
        let WriterState::Open(sender, thread) = state else { return Ok(()) };
        drop(sender);
        thread.join().unwrap_or_else(|_| Err(io::Error::other("the ledger's writer panicked")))
    }

    pub(crate) fn start(&self) -> io::Result<()> {
        let mut state = lock(&self.state);
        if let WriterState::Unused = *state {
            let opening = LedgerLine::Opened { format: FORMAT, origin: self.origin.clone() };
            let (folder, (sender, writes)) = (self.folder.clone(), mpsc::channel());
            let thread = thread::Builder::new().name("laneway-ledger".to_owned());
            let (private, is_continued) = (self.private.clone(), self.is_continued);
            let thread = thread.spawn(move || {
                write_until_closed(
                    &folder,
                    open(&folder, &opening, is_continued),
                    &private,
                    &writes,
                )
            })?;
            *state = WriterState::Open(sender, thread);
        }
        Ok(())
    }

    fn send(&self, write: LedgerWrite) {
        if let WriterState::Open(sender, _) = &*lock(&self.state) {
            let _ = sender.send(write);
        }
    }
}

/// After a failure nothing more is written, so only the last line can be cut short.
fn write_until_closed(
    folder: &Path,
    file: io::Result<File>,
    private: &PrivateFolder,
    writes: &Receiver<LedgerWrite>,
) -> io::Result<()> {
    let path = folder.join(LEDGER);
    let mut file = file.map_err(|error| cannot("write", &path, &error));
    while let Ok(first) = writes.recv() {
        let batch: Vec<_> = std::iter::once(first).chain(writes.try_iter()).collect();
        let secrets = batch.iter().flat_map(|write| &write.secrets);
        file = file.and_then(|file| {
            private.add_secrets(secrets).and_then(|()| append(&file, &path, &batch)).map(|()| file)
        });
        let outcome = file.as_ref().map(drop).map_err(ToString::to_string);
        for waiter in batch.into_iter().filter_map(|write| write.waiter) {
            let _ = waiter.send(outcome.clone());
        }
    }
    // Closing would not do: a child that is just starting shares the lock.
    file.map(|file| drop(file.unlock()))
}

fn open(folder: &Path, opening: &LedgerLine, is_continued: bool) -> io::Result<File> {
    let path = folder.join(LEDGER);
    let mut file = if is_continued {
        File::options().create(true).append(true).open(path)
    } else {
        create(&path)
    }?;
    // Elsewhere a lock would keep readers out. A saved state has one of its own.
    if cfg!(unix) && !is_continued {
        let _ = file.try_lock();
    }
    file.write_all(&json_line(opening))?;
    // A new file outlives a power cut only if the names that lead to it do. Not every system can
    // sync a folder.
    for folder in folder.ancestors() {
        let _ = File::open(folder).and_then(|folder| folder.sync_all());
    }
    Ok(file)
}

fn append(mut file: &File, path: &Path, batch: &[LedgerWrite]) -> io::Result<()> {
    let bytes: Vec<u8> = batch.iter().flat_map(|write| &write.line).copied().collect();
    let mut written = file.write_all(&bytes);
    if batch.iter().any(|write| write.needs_sync) {
        written = written.and_then(|()| file.sync_data());
    }
    written.map_err(|error| cannot("write", path, &error))?;
    check_in_place(file, path)
}
