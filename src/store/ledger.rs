//! `resources.jsonl`: what a run has created and not removed, for a sweep to finish.
//!
//! It is a file apart from the journal, so that it is cheap to sync and to read, and so that a
//! journal which is damaged or over its cap loses no resource.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;

use super::decode::{LoadError, LoadProblem, json_problem, read, to_utf8};
use super::folder::{LEDGER, check_in_place, is_live};
use super::record::json_line;
use crate::file::{cannot, create, write_atomically};
use crate::guard::lock;
use crate::report::{FORMAT, Format, Leftovers, Report};
use crate::text::Brief;

/// A line of the ledger. Whatever a release wrote must keep loading.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum LedgerLine {
    Opened {
        format: Format,
        #[serde(flatten)]
        origin: LedgerOrigin,
    },
    /// One with the id of an earlier one replaces it.
    Registered {
        id: u64,
        #[serde(flatten)]
        resource: Registration,
    },
    Removed {
        id: u64,
    },
    #[serde(other)]
    Unknown,
}

/// Where a ledger was written, which tells whether it may be swept unasked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LedgerOrigin {
    /// The test binary that can sweep it. It is only ever shown, never run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) program: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) machine: Option<String>,
    /// The run's report folder, with no link in its path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) folder: Option<String>,
    /// Whether the run had `keep_on_failure`.
    #[serde(rename = "kept", default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_kept: bool,
}

/// A resource or a process, and whose it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Registration {
    /// As `plan/name`.
    pub(crate) lane: String,
    /// A sweep removes all of a higher stage first.
    pub(crate) stage: u32,
    pub(crate) kind: String,
    pub(crate) description: Value,
    /// What to call it, if its description is not for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) label: Option<String>,
}

/// For people, and safe for a terminal.
impl fmt::Display for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let described = || format!("{} {}", self.kind, self.description);
        Brief(&self.label.clone().unwrap_or_else(described), 400).fmt(f)
    }
}

/// Appends to a run's ledger. Its file and its thread come with the first registration, and lanes
/// that register at once share a write and a sync.
#[derive(Debug)]
pub(crate) struct Ledger {
    folder: Arc<Path>,
    origin: LedgerOrigin,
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
    pub(super) fn new(folder: Arc<Path>, mut origin: LedgerOrigin) -> Self {
        origin.folder = folder.canonicalize().ok().map(|real| real.display().to_string());
        Self { folder, origin, next_id: AtomicU64::new(0), state: Mutex::new(WriterState::Unused) }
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
        let line = json_line(&LedgerLine::Registered { id, resource });
        let started = self.start().map_err(|error| error.to_string());
        self.send(LedgerWrite { line, needs_sync, waiter: Some(waiter) });
        async move { started.and(written.await.unwrap_or_else(|_| Err("the run has ended".into()))) }
    }

    /// This needs no sync: if the line is lost, the resource is only removed again.
    pub(crate) fn mark_removed(&self, id: u64) {
        let line = json_line(&LedgerLine::Removed { id });
        self.send(LedgerWrite { line, needs_sync: false, waiter: None });
    }

    /// Writes what is left, and says whether every line is in the folder. This blocks.
    pub(super) fn close(&self) -> io::Result<()> {
        let state = std::mem::replace(&mut *lock(&self.state), WriterState::Closed);
        let WriterState::Open(sender, thread) = state else { return Ok(()) };
        drop(sender);
        thread.join().unwrap_or_else(|_| Err(io::Error::other("the ledger's writer panicked")))
    }

    fn start(&self) -> io::Result<()> {
        let mut state = lock(&self.state);
        if let WriterState::Unused = *state {
            let opening = LedgerLine::Opened { format: FORMAT, origin: self.origin.clone() };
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

/// What a ledger says, as far as it can be read.
#[derive(Debug, Default)]
pub(crate) struct LedgerContents {
    pub(crate) origin: LedgerOrigin,
    /// What no line shows as removed, by id.
    pub(crate) pending: BTreeMap<u64, Registration>,
    /// The first thing that could not be read, which may have told of a resource.
    pub(crate) damage: Option<LoadError>,
    /// The text in UTF-8, without a last line that was cut short.
    whole_lines: Vec<u8>,
}

impl LedgerContents {
    /// `None` if the run in `folder` registered nothing. This blocks.
    pub(crate) fn read(folder: &Path) -> Option<Self> {
        let path = folder.join(LEDGER);
        match read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_dir() => None,
            bytes => Some(Self::parse(&path, bytes)),
        }
    }

    fn parse(path: &Path, bytes: io::Result<Vec<u8>>) -> Self {
        let mut contents = Self::default();
        let text = bytes.map_err(LoadProblem::Io).and_then(to_utf8);
        let problem = text.and_then(|text| contents.apply_all(text)).err();
        contents.damage = problem.map(|problem| LoadError::new(path, problem));
        contents
    }

    /// Whether a sweep would find nothing to do.
    pub(crate) fn is_settled(&self) -> bool {
        self.pending.is_empty() && self.damage.is_none()
    }

    pub(crate) fn into_leftovers(self, folder: &Path) -> Leftovers {
        let leftover = |one: Registration| format!("{one} of {}", Brief(&one.lane, 200));
        Leftovers {
            folder: folder.to_owned(),
            program: self.origin.program,
            resources: self.pending.into_values().map(leftover).collect(),
            damage: self.damage.map(|error| error.to_string()),
        }
    }

    /// Goes on past a damaged line, so that it costs no other resource, and gives the first.
    fn apply_all(&mut self, mut text: Vec<u8>) -> Result<(), LoadProblem> {
        check_format(&text)?;
        let (mut start, mut problem) = (0, None);
        while start < text.len() {
            let rest = &text[start..];
            let mut lines = serde_json::Deserializer::from_slice(rest).into_iter();
            let first_line = rest.len() - rest.trim_ascii_start().len();
            let next_line = rest[first_line..].iter().position(|&byte| byte == b'\n');
            match (lines.next(), next_line) {
                (Some(Ok(line)), _) => {
                    self.apply(line);
                    start += lines.byte_offset();
                }
                // A registration that was cut short was never confirmed, so nothing was created.
                (Some(Err(error)), None) if error.is_eof() => break,
                (Some(Err(error)), _) => {
                    let at = start + first_line;
                    problem.get_or_insert_with(|| json_problem(&text, at, &without_place(&error)));
                    start = next_line.map_or(text.len(), |end| at + end);
                }
                (None, _) => break,
            }
        }
        text.truncate(start);
        text.extend((start > 0).then_some(b'\n'));
        self.whole_lines = text;
        problem.map_or(Ok(()), Err)
    }

    fn apply(&mut self, line: LedgerLine) {
        match line {
            LedgerLine::Opened { origin, .. } => self.origin = origin,
            LedgerLine::Registered { id, resource } => drop(self.pending.insert(id, resource)),
            LedgerLine::Removed { id } => drop(self.pending.remove(&id)),
            LedgerLine::Unknown => {}
        }
    }
}

impl Report {
    /// Takes from the folder's ledger what is left for a sweep. This blocks.
    pub(crate) fn read_leftovers(&mut self, folder: &Path) {
        self.leftovers.extend(LedgerContents::read(folder).map(|it| it.into_leftovers(folder)));
    }
}

/// Nothing is taken from a newer format, whose lines may mean something else.
fn check_format(text: &[u8]) -> Result<(), LoadProblem> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }

    let first = Versioned::deserialize(&mut serde_json::Deserializer::from_slice(text));
    let refusal = first.ok().and_then(|first| Format::try_from(first.format).err());
    refusal.map_or(Ok(()), |cause| Err(LoadProblem::Content { line: 1, cause }))
}

/// The parser counts from where it was started, not from the start of the file.
fn without_place(error: &serde_json::Error) -> serde_json::Error {
    let text = error.to_string();
    serde::de::Error::custom(text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause))
}

/// A sweep's hold on the ledger of a run that has ended, which other sweeps then leave alone. It
/// follows the file if a new run moves that to `earlier`.
#[derive(Debug)]
pub(crate) struct LedgerClaim {
    path: PathBuf,
    file: File,
    /// Why it cannot be written. What it lists is removed all the same.
    read_only: Option<io::Error>,
}

impl LedgerClaim {
    /// `None` if a run or another sweep is using it. This blocks.
    pub(crate) fn take(folder: &Path) -> io::Result<Option<(Self, LedgerContents)>> {
        let path = folder.join(LEDGER);
        let Some(mut claim) = Self::lock(&path)?.filter(|_| !is_live(folder)) else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        claim.file.read_to_end(&mut bytes).map_err(|error| cannot("read", &path, &error))?;
        let contents = LedgerContents::parse(&path, Ok(bytes.clone()));
        // What is added must not continue half a line, or be in another encoding than the rest.
        if !contents.pending.is_empty() && contents.whole_lines != bytes {
            match write_atomically(&path, |out| out.write_all(&contents.whole_lines)) {
                Ok(()) => return Self::take(folder),
                Err(error) => claim.read_only = Some(error),
            }
        }
        Ok(Some((claim, contents)))
    }

    /// Appends one short line, which is not synced: if it is lost, a resource is removed again.
    pub(crate) fn mark_removed(&self, id: u64) -> io::Result<()> {
        if let Some(error) = &self.read_only {
            return Err(io::Error::new(error.kind(), error.to_string()));
        }
        let line = json_line(&LedgerLine::Removed { id });
        (&self.file).write_all(&line).map_err(|error| cannot("write", &self.path, &error))
    }

    fn lock(path: &Path) -> io::Result<Option<Self>> {
        let (file, read_only) = match File::options().read(true).append(true).open(path) {
            Ok(file) => (file, None),
            Err(error) => {
                let file = File::open(path).map_err(|error| cannot("read", path, &error))?;
                (file, Some(cannot("write", path, &error)))
            }
        };
        match file.try_lock() {
            Ok(()) => Ok(Some(Self { path: path.to_owned(), file, read_only })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(cannot("tell whether a run is using", path, &error))
            }
        }
    }
}

impl Drop for LedgerClaim {
    fn drop(&mut self) {
        // Closing would not do: a child that is just starting shares the lock.
        let _ = self.file.unlock();
    }
}
