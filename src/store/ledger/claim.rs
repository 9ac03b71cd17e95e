//! Adding to the ledger of a run that has ended.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::contents::LedgerContents;
use super::lines::LedgerLine;
use crate::file::{cannot, write_atomically};
use crate::store::folder::{LEDGER, is_live};
use crate::store::record::json_line;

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
    pub(crate) fn mark_removed(&self, id: u64, at: Option<Timestamp>) -> io::Result<()> {
        if let Some(error) = &self.read_only {
            return Err(io::Error::new(error.kind(), error.to_string()));
        }
        let line = json_line(&LedgerLine::Removed { id, at });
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
