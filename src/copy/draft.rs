//! An artifact's file, until the report names it.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use tempfile::{NamedTempFile, TempPath};

use crate::file::{cannot, create};

/// Where in a report folder a file goes.
#[derive(Clone, Debug)]
pub(crate) struct FilePlace {
    pub(crate) folder: Arc<Path>,
    /// With `/` between its parts.
    pub(crate) path: Arc<str>,
}

/// Dropping it removes the file, since half of one would pass for the evidence.
#[derive(Debug)]
pub(crate) struct Draft {
    path: TempPath,
    place: Option<FilePlace>,
}

impl Draft {
    /// Creates an empty file at `place`, or else in the temporary folder.
    pub(crate) fn create(place: Option<FilePlace>) -> io::Result<(Self, File)> {
        let (file, path) = match &place {
            Some(FilePlace { folder, path }) => {
                let path = folder.join(&**path);
                let file = create(&path).map_err(|error| cannot("write", &path, &error))?;
                (file, TempPath::try_from_path(path)?)
            }
            None => NamedTempFile::with_prefix("laneway-")?.into_parts(),
        };
        Ok((Self { path, place }, file))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Gives its place, where it now stays, or else a temporary path that is removed when dropped.
    pub(crate) fn keep(mut self) -> Result<FilePlace, TempPath> {
        self.path.disable_cleanup(self.place.is_some());
        self.place.ok_or(self.path)
    }
}
