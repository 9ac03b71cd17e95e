//! Where a copy goes: its path in the report folder, and its file until the report names it.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use tempfile::{NamedTempFile, TempPath};

use crate::file::{cannot, create};
use crate::text::slug;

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

/// Keeps a tree's shape, and keeps its files apart even where case is ignored.
#[derive(Default)]
pub(crate) struct TreePaths {
    /// The path of each folder, by its parent's path and its own name.
    folders: HashMap<(String, String), String>,
    taken: HashSet<String>,
}

impl TreePaths {
    /// A new path under `root`, for the file whose path has these parts.
    pub(crate) fn of(&mut self, root: &str, parts: &[impl AsRef<str>]) -> String {
        let Some((file, folders)) = parts.split_last() else { return root.to_owned() };
        let mut parent = root.to_owned();
        for name in folders {
            let folder = self.folders.entry((parent, name.as_ref().to_owned()));
            let new = |(parent, name): &(String, String)| claim(&mut self.taken, parent, name);
            parent = folder.or_insert_with_key(new).clone();
        }
        claim(&mut self.taken, &parent, file.as_ref())
    }
}

fn claim(taken: &mut HashSet<String>, parent: &str, name: &str) -> String {
    let name = slug(name);
    let mut path = format!("{parent}/{name}");
    // Starting from the count keeps this quick when thousands of names have one slug.
    let mut number = taken.len();
    while !taken.insert(path.to_ascii_lowercase()) {
        path = format!("{parent}/{number}-{name}");
        number += 1;
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_would_collide_are_kept_apart() {
        let mut paths = TreePaths::default();
        let all = ["pods/a.log", "pods/A.log", "Pods/a.log", "pods/b.log", "é", "è/a"];
        let all = all.map(|path| paths.of("r", &path.split('/').collect::<Vec<_>>()));
        let expected =
            ["r/pods/a.log", "r/pods/2-A.log", "r/3-Pods/a.log", "r/pods/b.log", "r/_", "r/7-_/a"];
        assert_eq!(all, expected);
    }
}
