//! Writing files so that a reader never sees half of one.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

/// Writes beside `path`, then renames into place. Missing folders are created.
pub(crate) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    static DRAFTS: AtomicU64 = AtomicU64::new(0);
    let number = DRAFTS.fetch_add(1, Ordering::Relaxed);
    let draft = path.with_file_name(format!(".laneway-{}-{number}.tmp", std::process::id()));
    let attempt = || {
        // Renaming over a device or a pipe, such as /dev/stdout, would replace it.
        let special = fs::metadata(path).is_ok_and(|found| !found.is_file());
        let mut out = BufWriter::new(if special { File::create(path)? } else { create(&draft)? });
        write(&mut out)?;
        out.flush()?;
        if !special {
            out.get_ref().sync_data()?;
            fs::rename(&draft, path)?;
        }
        Ok(())
    };
    attempt().map_err(|error| {
        let _ = fs::remove_file(&draft);
        cannot("write", path, &error)
    })
}

/// Creates a file that must not exist, and the folders above it.
pub(crate) fn create(path: &Path) -> io::Result<File> {
    File::create_new(path).or_else(|error| match path.parent() {
        Some(folder) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(folder)?;
            File::create_new(path)
        }
        _ => Err(error),
    })
}

/// The same error, saying what was being done to which path.
pub(crate) fn cannot(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}
