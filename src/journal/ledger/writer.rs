//! Appending to a run's ledger. Lanes that register at once share a write and a sync.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use tokio::sync::oneshot;

use super::line::{LedgerLine, Registration};
use crate::file::{cannot, create};
use crate::guard::lock;
use crate::journal::folder::{LEDGER, check_in_place};
use crate::report::FORMAT;

/// Its file and its thread come with the first registration.
#[derive(Debug)]
pub(crate) struct Ledger {
    folder: Arc<Path>,
    next_id: AtomicU64,
    state: Mutex<WriterState>,
}

#[derive(Debug)]
enum WriterState {
    Unused,
    Open(Sender<LedgerWrite>, JoinHandle<io::Result<()>>),
    Closed,
}

#[derive(Debug)]
struct LedgerWrite {
    line: Vec<u8>,
    needs_sync: bool,
    waiter: Option<oneshot::Sender<Result<(), String>>>,
}

impl Ledger {
    pub(in crate::journal) fn new(folder: Arc<Path>) -> Self {
        Self { folder, next_id: AtomicU64::new(0), state: Mutex::new(WriterState::Unused) }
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
        program: Option<&str>,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let (waiter, written) = oneshot::channel();
        let line = LedgerLine::Registered { id, resource }.to_bytes();
        let started = self.start(program).map_err(|error| error.to_string());
        self.send(LedgerWrite { line, needs_sync, waiter: Some(waiter) });
        async move { started.and(written.await.unwrap_or_else(|_| Err("the run has ended".into()))) }
    }

    /// This needs no sync: if the line is lost, the resource is only removed again.
    pub(crate) fn mark_removed(&self, id: u64) {
        let line = LedgerLine::Removed { id }.to_bytes();
        self.send(LedgerWrite { line, needs_sync: false, waiter: None });
    }

    /// Writes what is left, and says whether every line is in the folder. This blocks.
    pub(in crate::journal) fn close(&self) -> io::Result<()> {
        let state = std::mem::replace(&mut *lock(&self.state), WriterState::Closed);
        let WriterState::Open(sender, thread) = state else { return Ok(()) };
        drop(sender);
        thread.join().unwrap_or_else(|_| Err(io::Error::other("the ledger's writer panicked")))
    }

    fn start(&self, program: Option<&str>) -> io::Result<()> {
        let mut state = lock(&self.state);
        if let WriterState::Unused = *state {
            let opening = LedgerLine::Opened { format: FORMAT, program: program.map(Into::into) };
            let (folder, (sender, writes)) = (self.folder.clone(), mpsc::channel());
            let thread = thread::Builder::new().name("laneway-ledger".to_owned());
            let thread = thread.spawn(move || write_until_closed(&folder, &opening, &writes))?;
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
    opening: &LedgerLine,
    writes: &Receiver<LedgerWrite>,
) -> io::Result<()> {
    let path = folder.join(LEDGER);
    let mut file = open(folder, opening).map_err(|error| cannot("write", &path, &error));
    while let Ok(first) = writes.recv() {
        let batch: Vec<_> = std::iter::once(first).chain(writes.try_iter()).collect();
        file = file.and_then(|file| append(&file, &path, &batch).map(|()| file));
        let outcome = file.as_ref().map(drop).map_err(ToString::to_string);
        for waiter in batch.into_iter().filter_map(|write| write.waiter) {
            let _ = waiter.send(outcome.clone());
        }
    }
    // Closing would not do: a child that is just starting shares the lock.
    file.map(|file| drop(file.unlock()))
}

fn open(folder: &Path, opening: &LedgerLine) -> io::Result<File> {
    let mut file = create(&folder.join(LEDGER))?;
    let _ = file.try_lock();
    file.write_all(&opening.to_bytes())?;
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
