//! Copying a file or a folder, and telling of each file as it is done.

use std::io;
use std::path::Path;

use tokio::sync::mpsc;

use super::cut::Copied;
use super::draft::{Draft, FilePlace, TreePaths};
use super::excerpt::CopyError;
use super::listing::SourceFile;
use crate::file::cannot;
use crate::redact::Secrets;

/// With no report folder, a larger copy goes to a temporary file.
const IN_MEMORY: u64 = 64 << 10;
/// So does every copy, once those of its folder hold this much memory.
const IN_MEMORY_FOR_FOLDER: usize = 1 << 20;

/// It stops after the file in hand if nobody listens any more.
pub(crate) struct Copier {
    /// Where the file or the folder goes.
    place: Option<FilePlace>,
    cap: u64,
    secrets: Secrets,
    outcomes: mpsc::Sender<CopyOutcome>,
    /// How many bytes of copies it has left in memory.
    in_memory: usize,
}

pub(crate) enum CopyOutcome {
    Copied {
        /// Its path in the folder, with a slash before each part.
        below: String,
        copied: Copied,
        body: CopyBody,
    },
    Skipped(io::Error),
    /// Nothing follows this.
    Failed(io::Error),
}

/// Where a copy is.
pub(crate) enum CopyBody {
    Memory(Vec<u8>),
    File(Draft),
}

impl Copier {
    pub(crate) fn new(
        place: Option<FilePlace>,
        cap: usize,
        secrets: Secrets,
        outcomes: mpsc::Sender<CopyOutcome>,
    ) -> Self {
        Self { place, cap: cap as u64, secrets, outcomes, in_memory: 0 }
    }

    pub(crate) fn file(mut self, path: &Path) {
        let source = SourceFile::file(path).map_err(CopyError::Read);
        let copy = source.and_then(|source| self.copy(&source, self.place.clone()));
        self.tell(match copy {
            Ok((copied, body)) => CopyOutcome::Copied { below: String::new(), copied, body },
            Err(CopyError::Read(error) | CopyError::Write(error)) => CopyOutcome::Failed(error),
        });
    }

    pub(crate) fn folder(mut self, path: &Path) {
        // Listing comes first, since the copies may be made inside the folder.
        let sources = match SourceFile::list(path) {
            Ok(sources) => sources,
            Err(error) => {
                self.tell(CopyOutcome::Failed(error));
                return;
            }
        };
        let mut paths = TreePaths::default();
        for source in sources {
            let outcome = source.map_err(CopyError::Read).and_then(|source| {
                // As a whole, since a secret may have a slash in it.
                let below = self.secrets.mask(source.below());
                let parts: Vec<_> = below.split('/').collect();
                let place = self.place.as_ref().map(|FilePlace { folder, path }| FilePlace {
                    folder: folder.clone(),
                    path: paths.of(path, &parts).into(),
                });
                let (copied, body) = self.copy(&source, place)?;
                Ok(CopyOutcome::Copied { below: format!("/{below}"), copied, body })
            });
            let outcome = outcome.unwrap_or_else(|error| match error {
                CopyError::Read(error) => CopyOutcome::Skipped(error),
                CopyError::Write(error) => CopyOutcome::Failed(error),
            });
            let is_last = matches!(outcome, CopyOutcome::Failed(_));
            if !self.tell(outcome) || is_last {
                return;
            }
        }
    }

    fn copy(
        &mut self,
        source: &SourceFile,
        place: Option<FilePlace>,
    ) -> Result<(Copied, CopyBody), CopyError> {
        let is_small = source.size().min(self.cap) <= IN_MEMORY;
        if place.is_none() && is_small && self.in_memory < IN_MEMORY_FOR_FOLDER {
            let mut bytes = Vec::new();
            let copied = source.copy_to(&mut bytes, self.cap, &self.secrets)?;
            self.in_memory += bytes.len();
            return Ok((copied, CopyBody::Memory(bytes)));
        }
        let (draft, mut file) = Draft::create(place).map_err(CopyError::Write)?;
        match source.copy_to(&mut file, self.cap, &self.secrets) {
            Ok(copied) => Ok((copied, CopyBody::File(draft))),
            Err(CopyError::Write(error)) => {
                Err(CopyError::Write(cannot("write", draft.path(), &error)))
            }
            Err(unreadable) => Err(unreadable),
        }
    }

    /// Whether anybody listens.
    fn tell(&self, outcome: CopyOutcome) -> bool {
        self.outcomes.blocking_send(outcome).is_ok()
    }
}
