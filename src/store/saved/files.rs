//! The files of a saved state: creating, locking, reading and deleting them.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use super::lanes::SavedLanes;
use super::lines::StateLine;
use crate::file::{cannot, list, make_private_folder};
use crate::store::folder::{LEDGER, STATE_LOCK, check_in_place, is_locked};
use crate::store::ledger::LedgerContents;
use crate::store::sweeping::strike_off_saved_states;

pub(super) const STEPS: &str = "steps.jsonl";
const LOGS: &str = "logs";
/// Whoever runs a shared setup's steps holds a lock on this file, and so does a keeper that sweeps it.
const TURN: &str = "turn.lock";
/// With an invocation's id, it names the file that tells its keeper to let go. A kill can leave that behind.
const DISMISSAL: &str = "ended.";
pub(super) const PRIVATE: &str = "laneway-private-state";

/// The two folders of a saved state, which are the same unless its ledger is to be published.
#[derive(Clone, Debug)]
pub(crate) struct StatePlace {
    pub(crate) ledger: PathBuf,
    pub(crate) steps: PathBuf,
}

impl StatePlace {
    /// Creates the folders, and opens the file that is locked while the state is in use.
    pub(crate) fn lock_file(&self) -> io::Result<File> {
        self.create()?;
        fs::create_dir_all(&self.ledger).map_err(|error| cannot("create", &self.ledger, &error))?;
        append_to(&self.ledger.join(STATE_LOCK))
    }

    /// Creates the folder of its steps, unless that holds something else.
    pub(crate) fn create(&self) -> io::Result<()> {
        let is_own = |path: &PathBuf| {
            [STEPS, LEDGER, LOGS, TURN, PRIVATE, STATE_LOCK].iter().any(|it| path.ends_with(it))
                || is_dismissal(path)
        };
        let other = list(&self.steps).unwrap_or_default().into_iter().find(|path| !is_own(path));
        if let Some(other) = other.filter(|_| !self.ledger.join(STATE_LOCK).exists()) {
            return Err(io::Error::other(format!(
                "it is no saved state, and holds {}",
                other.display()
            )));
        }
        make_private_folder(&self.steps).map_err(|error| cannot("create", &self.steps, &error))
    }

    /// The lock for running a shared setup's steps or sweeping it, unless another process has it, or has just
    /// deleted the state.
    pub(crate) fn take_turn(&self) -> io::Result<Option<File>> {
        let path = self.steps.join(TURN);
        let turn = match append_to(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        match turn.try_lock() {
            Ok(()) => Ok(check_in_place(&turn, &path).is_ok().then_some(turn)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(cannot("lock", &self.steps, &error)),
        }
    }

    /// The file that the program with that token writes to, so that it can outlive any reader.
    #[cfg(feature = "process")]
    pub(crate) fn log_of(&self, token: &str) -> PathBuf {
        self.steps.join(LOGS).join(crate::text::slug(token) + ".log")
    }

    /// Opens that file at its last whole lines. No snapshot has those, and a sweep deletes them. This blocks.
    #[cfg(feature = "process")]
    pub(crate) fn last_output(&self, token: &str) -> LastOutput {
        LastOutput(crate::file::open_at_last_lines(&self.log_of(token), 16 << 10).ok())
    }

    /// The place of the state whose ledger is in `folder`. This blocks.
    #[cfg(feature = "harness")]
    pub(crate) fn of(folder: &Path) -> Self {
        let ledger = (!folder.join(STEPS).exists()).then(|| LedgerContents::read(folder));
        let apart = ledger.flatten().and_then(|it| it.private());
        let steps = apart.as_ref().map_or(folder, |it| it.path());
        Self { ledger: folder.to_owned(), steps: steps.to_owned() }
    }

    /// What its lines say just now, as far as they can be read. This takes no lock, and blocks.
    pub(crate) fn peek(&self) -> SavedLanes {
        let (path, mut lanes) = (self.steps.join(STEPS), SavedLanes::default());
        let text = fs::read(&path).unwrap_or_default();
        for line in parse_lines(&text, &path).filter_map(|(_, line)| line.ok()) {
            lanes.fits(&line).then(|| lanes.apply(line));
        }
        lanes
    }
}

/// Whether it is the folder of a saved state's ledger.
pub(crate) fn is_state(folder: &Path) -> bool {
    folder.join(STATE_LOCK).exists()
}

/// Whether somebody holds the [turn](StatePlace::take_turn) of the resumable state in `folder`.
#[cfg(feature = "harness")]
pub(crate) fn is_turn_taken(folder: &Path) -> bool {
    is_locked(&folder.join(TURN)) == Some(true)
}

/// The file that tells the keeper of that invocation to let go of the state in `folder`.
#[cfg(feature = "harness")]
pub(crate) fn dismissal(folder: &Path, invocation: &str) -> PathBuf {
    folder.join(format!("{DISMISSAL}{invocation}"))
}

fn is_dismissal(path: &Path) -> bool {
    let id = path.file_name().and_then(|name| name.to_str()?.strip_prefix(DISMISSAL));
    id.is_some_and(|id| id.len() == 16 && u64::from_str_radix(id, 16).is_ok())
}

/// Deletes a saved state, unless its ledger still lists something. This blocks.
pub(crate) fn empty_if_settled(folder: &Path) -> io::Result<()> {
    let contents = LedgerContents::read(folder).unwrap_or_default();
    strike_off_saved_states(folder, &contents)?;
    if !contents.is_settled() {
        return Ok(());
    }
    let private = contents.private().map(|private| private.path().to_owned());
    for path in [STEPS, LOGS, PRIVATE]
        .map(|name| folder.join(name))
        .into_iter()
        .chain(private)
        .chain([LEDGER, STATE_LOCK, TURN].map(|name| folder.join(name)))
        .chain(list(folder).unwrap_or_default().into_iter().filter(|it| is_dismissal(it)))
    {
        match if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) } {
            Err(error) if path.exists() => return Err(cannot("remove", &path, &error)),
            _ => {}
        }
    }
    // The harness has made the folder too.
    contents.origin.program.inspect(|_| drop(fs::remove_dir(folder)));
    Ok(())
}

pub(super) fn read_ledger(folder: &Path) -> io::Result<LedgerContents> {
    let path = folder.join(LEDGER);
    if is_locked(&path) == Some(true) {
        return Err(io::Error::other("a sweep is using it"));
    }
    whole_lines(&path)?;
    let contents = LedgerContents::read(folder).unwrap_or_default();
    let (origin, here) = (&contents.origin, folder.canonicalize()?.display().to_string());
    match &contents.damage {
        Some(damage) => Err(io::Error::other(damage.to_string())),
        None if contents.pending.is_empty() => Ok(contents),
        None if !origin.is_of_this_machine() => {
            Err(io::Error::other("it was written on another machine"))
        }
        None if origin.folder != Some(here) => Err(io::Error::other(format!(
            "it is a copy of {}, whose resources are not its own",
            origin.folder.as_deref().unwrap_or_default()
        ))),
        None => Ok(contents),
    }
}

/// Hands `take` each line with its number, up to the first error. Another thread parses them meanwhile,
/// since every lane waits for this.
pub(super) fn each_line(
    text: &[u8],
    path: &Path,
    mut take: impl FnMut(usize, StateLine) -> io::Result<()>,
) -> io::Result<()> {
    let ((send, batches), mut lines) = (mpsc::sync_channel(2), parse_lines(text, path).peekable());
    let parse = move || {
        while lines.peek().is_some() && send.send(Vec::from_iter(lines.by_ref().take(256))).is_ok()
        {
        }
    };
    thread::scope(|scope| {
        thread::Builder::new().name("laneway-state".into()).spawn_scoped(scope, parse)?;
        batches.into_iter().flatten().try_for_each(|(number, line)| take(number, line?))
    })
}

fn parse_lines(text: &[u8], path: &Path) -> impl Iterator<Item = (usize, io::Result<StateLine>)> {
    let lines = text
        .split(|&byte| byte == b'\n')
        .zip(1..)
        .filter(|(line, _)| !line.trim_ascii().is_empty());
    let parse = move |(line, number): (&[u8], usize)| {
        serde_json::from_slice(line).map_err(|error| {
            io::Error::other(format!("line {number} of {} cannot be read: {error}", path.display()))
        })
    };
    lines.map(move |line| (line.1, parse(line)))
}

/// Reads a file, and drops from it a last line that a kill has cut short.
pub(super) fn whole_lines(path: &Path) -> io::Result<Vec<u8>> {
    let mut text = match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.map_err(|error| cannot("read", path, &error))?,
    };
    let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
    let is_cut = serde_json::from_slice::<serde::de::IgnoredAny>(&text[whole..])
        .is_err_and(|it| it.is_eof());
    if whole < text.len() && is_cut {
        text.truncate(whole);
        // Windows does not shorten a file that is open for appending.
        let cut = File::options().write(true).open(path).and_then(|it| it.set_len(whole as u64));
        cut.map_err(|error| cannot("write", path, &error))?;
    } else if whole < text.len() {
        append_to(path)?.write_all(b"\n").map_err(|error| cannot("write", path, &error))?;
    }
    Ok(text)
}

pub(super) fn append_to(path: &Path) -> io::Result<File> {
    crate::file::append_privately(path).map_err(|error| cannot("write", path, &error))
}

/// The end of a program's log, which stays readable if the file is deleted.
#[cfg(feature = "process")]
pub(crate) struct LastOutput(Option<File>);

#[cfg(feature = "process")]
impl LastOutput {
    /// Reads on to the present end, and gives words to follow a message. This blocks.
    pub(crate) fn read(self) -> String {
        use std::io::Read;

        let mut end = Vec::new();
        let _ = self.0.map(|log| log.take(16 << 20).read_to_end(&mut end));
        match end.trim_ascii_end() {
            [] => String::new(),
            end => format!("\nits last output:\n{}", String::from_utf8_lossy(end)),
        }
    }
}
