//! Finding the files to copy.

use std::fs::{self, File, Metadata};
use std::io::{self, Cursor, Read, Write};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::cut::Copied;
use super::excerpt::{CopyError, copy};
use crate::file::cannot;
use crate::redact::Secrets;

/// The most files that are taken from one folder, since each keeps a name in memory.
const MOST_FILES: usize = 100_000;

/// A plain file, and how long it was when it was found. What is added later is not copied.
#[derive(Debug)]
pub(crate) struct SourceFile {
    path: PathBuf,
    size: u64,
    /// Its path below the folder that was listed, with `/` between the parts.
    below: String,
}

impl SourceFile {
    /// The file at `path`, which may be a link.
    pub(crate) fn file(path: &Path) -> io::Result<Self> {
        let size = fs::metadata(path).and_then(|found| size_of_plain(&found));
        let size = size.map_err(|error| cannot("read", path, &error))?;
        Ok(Self { path: path.to_owned(), size, below: String::new() })
    }

    /// The files under `folder` in the order of their names, and why any cannot be copied.
    pub(crate) fn list(folder: &Path) -> io::Result<Vec<io::Result<Self>>> {
        let root = fs::read_dir(folder).and_then(|_| folder.canonicalize());
        let root = root.map_err(|error| cannot("read", folder, &error))?;
        let entries = WalkDir::new(&root).min_depth(1).into_iter();
        let source = |entry: walkdir::Result<walkdir::DirEntry>| match entry {
            Ok(entry) if entry.file_type().is_dir() => None,
            Ok(entry) => Some((entry.path().to_owned(), Self::inside(&root, entry.path()))),
            Err(error) => {
                Some((error.path().unwrap_or(&root).to_owned(), Err(error.into_io_error()?)))
            }
        };
        // A sorted walk would hold all of a folder's names, however many there are.
        let mut sources = entries.filter_map(source);
        let mut taken: Vec<_> = sources.by_ref().take(MOST_FILES).collect();
        taken.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        let rest = sources.next().map(|_| {
            Err(io::Error::other(format!("all but {MOST_FILES} files, which is the limit")))
        });
        let taken = taken
            .into_iter()
            .map(|(path, source)| source.map_err(|error| cannot("read", &path, &error)));
        // It comes first, so that it is told even if the copying is cut short.
        Ok(rest.into_iter().chain(taken).collect())
    }

    fn inside(root: &Path, path: &Path) -> io::Result<Self> {
        let real = path.canonicalize()?;
        if !real.starts_with(root) {
            return Err(io::Error::other("it is a link that leads out of the folder"));
        }
        let parts = path.strip_prefix(root).unwrap_or(path).iter();
        let below = Vec::from_iter(parts.map(|part| part.to_string_lossy())).join("/");
        Ok(Self { size: size_of_plain(&fs::metadata(&real)?)?, path: real, below })
    }

    pub(crate) fn size(&self) -> u64 {
        self.size
    }

    pub(crate) fn below(&self) -> &str {
        &self.below
    }

    pub(crate) fn copy_to(
        &self,
        to: &mut impl Write,
        cap: u64,
        secrets: &Secrets,
    ) -> Result<Copied, CopyError> {
        self.try_copy_to(to, cap, secrets).map_err(|error| match error {
            CopyError::Read(error) => CopyError::Read(cannot("read", &self.path, &error)),
            other => other,
        })
    }

    fn try_copy_to(
        &self,
        to: &mut impl Write,
        cap: u64,
        secrets: &Secrets,
    ) -> Result<Copied, CopyError> {
        /// How much is read of a file that does not tell its size.
        const UNSIZED: u64 = 16 << 20;

        // It may have been replaced since it was found, and opening a pipe would block.
        let now = fs::metadata(&self.path).and_then(|found| size_of_plain(&found));
        let now = now.map_err(CopyError::Read)?;
        let mut file = File::open(&self.path).map_err(CopyError::Read)?;
        if now > 0 {
            return copy(&mut file, self.size.min(now), to, cap, secrets);
        }
        // The files of /proc claim to be empty.
        let mut bytes = Vec::new();
        let size = file.take(UNSIZED + 1).read_to_end(&mut bytes).map_err(CopyError::Read)?;
        copy(&mut Cursor::new(bytes), size as u64, to, cap.min(UNSIZED), secrets)
    }
}

fn size_of_plain(found: &Metadata) -> io::Result<u64> {
    match found.file_type() {
        kind if kind.is_file() => Ok(found.len()),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder, or a link to one")),
        _ => Err(io::Error::other("it is a pipe, a socket or a device")),
    }
}
