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
            // Windows does not replace a file that is open.
            let held = cfg!(unix).then_some(claim);
            let Err(error) = write_atomically(&path, |out| out.write_all(&contents.whole_lines))
            else {
                return Self::take(folder);
            };
            let Some(held) = held.map_or_else(|| Self::lock(&path), |it| Ok(Some(it)))? else {
                return Ok(None);
            };
            claim = held;
            claim.read_only = Some(error);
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
        const SHARING_VIOLATION: i32 = 32;
        let mut options = File::options();
        // On Windows a lock would keep readers out, so the file is shared only for reading and moving.
        #[cfg(windows)]
        std::os::windows::fs::OpenOptionsExt::share_mode(&mut options, 0x1 | 0x4);
        let (file, read_only) = match options.read(true).append(true).open(path) {
            Ok(file) => (file, None),
            Err(error) if cfg!(windows) && error.raw_os_error() == Some(SHARING_VIOLATION) => {
                return Ok(None);
            }
            Err(error) => {
                let file = File::open(path).map_err(|error| cannot("read", path, &error))?;
                (file, Some(cannot("write", path, &error)))
            }
        };
        match if cfg!(windows) { Ok(()) } else { file.try_lock() } {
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
