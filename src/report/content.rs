//! Where an artifact's bytes are.

use std::fmt;
use std::sync::{Arc, Mutex};

use tempfile::TempPath;

use crate::guard::lock;

/// The most that is worth copying, to save an allocation and the buffer's spare room.
const SMALL: usize = 4096;

#[derive(Clone, Default)]
pub(crate) enum Content {
    #[default]
    OnDisk,
    Kept(Bytes),
    /// In a file outside any report folder, which goes with the last clone.
    Temporary(Arc<TempPath>),
    /// Due to be written, which frees them for every clone.
    Unwritten(Arc<Mutex<Option<Bytes>>>),
}

impl Content {
    pub(crate) fn new(bytes: Vec<u8>) -> Self {
        Self::Kept(bytes.into())
    }

    pub(crate) fn unwritten(bytes: Vec<u8>) -> Self {
        Self::Unwritten(Arc::new(Mutex::new(Some(bytes.into()))))
    }

    pub(crate) fn get(&self) -> Option<Bytes> {
        match self {
            Self::OnDisk | Self::Temporary(_) => None,
            Self::Kept(bytes) => Some(bytes.clone()),
            Self::Unwritten(bytes) => lock(bytes).clone(),
        }
    }

    pub(crate) fn mark_written(&self) {
        if let Self::Unwritten(bytes) = self {
            lock(bytes).take();
        }
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.get().is_some() { "in memory" } else { "on disk" })
    }
}

/// Bytes that its clones share.
#[derive(Clone)]
pub(crate) enum Bytes {
    Copied(Arc<[u8]>),
    Moved(Arc<Vec<u8>>),
}

impl From<Vec<u8>> for Bytes {
    fn from(mut bytes: Vec<u8>) -> Self {
        if bytes.len() <= SMALL {
            return Self::Copied(bytes.into());
        }
        bytes.shrink_to_fit();
        Self::Moved(Arc::new(bytes))
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Copied(bytes) => bytes,
            Self::Moved(bytes) => bytes,
        }
    }
}
