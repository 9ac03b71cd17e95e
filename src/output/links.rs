//! Where artifacts' files really are, for the outputs that link them.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::report::Artifact;

/// Remembers the latest folder, since resolving one takes a system call for each of its parts.
#[derive(Default)]
pub(super) struct RealPaths(RefCell<Option<(Arc<Path>, PathBuf)>>);

impl RealPaths {
    /// The artifact's file, if that can be read and is inside its folder.
    pub(super) fn of(&self, artifact: &Artifact) -> Option<PathBuf> {
        let (folder, relative) = (artifact.folder.as_ref()?, artifact.path.as_ref()?);
        artifact.open().ok()?;
        let mut latest = self.0.borrow_mut();
        if latest.as_ref().is_none_or(|(known, _)| known != folder) {
            *latest = Some((folder.clone(), folder.canonicalize().ok()?));
        }
        let mut path = latest.as_ref()?.1.clone();
        path.extend(relative.split('/'));
        Some(path)
    }
}
