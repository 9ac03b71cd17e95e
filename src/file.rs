//! Helpers for files, such as writing one so that a reader never sees half of it.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

/// Where a file's content goes. Serializers make many tiny writes, which must be cheap.
pub(crate) type FileWriter<'a> = BufWriter<&'a mut dyn Write>;

const BUFFER_BYTES: usize = 64 << 10;

/// Whether to wait for the disk, so that a file outlasts a crash of the machine.
#[derive(PartialEq)]
pub(crate) enum FileSync {
    Wait,
    #[cfg(feature = "html")]
    Skip,
}

/// Writes beside `path`, then renames into place. Missing folders are created.
pub(crate) fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut FileWriter<'_>) -> io::Result<()>,
) -> io::Result<()> {
    replace(path, FileSync::Wait, write)
}

/// The same, with a choice of waiting for the disk.
pub(crate) fn replace(
    path: &Path,
    sync: FileSync,
    write: impl FnOnce(&mut FileWriter<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let write = |target: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(BUFFER_BYTES, target);
        write(&mut out).and_then(|()| out.flush())
    };
    let attempt = || {
        if let Some(mut stream) = stream(path)? {
            return write(&mut stream);
        }
        let folder = path.parent().unwrap_or(Path::new(""));
        fs::create_dir_all(folder)?;
        // tempfile would create it for its owner alone, and CI often uploads as another user.
        let mut names = tempfile::Builder::new();
        let draft = names.prefix(".laneway-").suffix(".tmp");
        let (mut file, draft) = draft.make_in(folder, |path| File::create_new(path))?.into_parts();
        write(&mut file)?;
        if sync == FileSync::Wait {
            file.sync_data()?;
        }
        Ok(draft.persist(path)?)
    };
    attempt().map_err(|error| cannot("write", path, &error))
}

/// Removes a file, if it is there.
pub(crate) fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(cannot("remove", file, &error))
        }
        _ => Ok(()),
    }
}

/// What to write straight to, if `path` cannot be replaced.
fn stream(path: &Path) -> io::Result<Option<Box<dyn Write>>> {
    Ok(Some(match path.to_str() {
        // Opened anew, these would have an offset of their own, and later output would overwrite.
        Some("/dev/stdout") => Box::new(io::stdout()),
        Some("/dev/stderr") => Box::new(io::stderr()),
        _ if !path.exists() || is_replaceable(path) => return Ok(None),
        _ => Box::new(File::options().append(true).open(path)?),
    }))
}

/// Whether it is a plain file. A device or a pipe must not be removed or renamed over, nor must
/// /dev/stdout when it leads to a file.
pub(crate) fn is_replaceable(path: &Path) -> bool {
    let is_stream = ["/dev", "/proc"].iter().any(|top| path.starts_with(top)) && path.is_symlink();
    path.is_file() && !is_stream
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

/// Creates a folder that must not exist, and that only its owner can enter.
pub(crate) fn create_private_folder(path: &Path) -> io::Result<()> {
    #[cfg_attr(not(unix), allow(unused_mut))]
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.create(path)
}

/// Creates a folder and those above it, or takes the one that is there, and lets only its owner enter it.
pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    match create_private_folder(path) {
        Err(error) if !path.is_dir() => Err(error),
        #[cfg(unix)]
        Err(_) => fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o700)),
        _ => Ok(()),
    }
}

/// Opens a file to add to. If it is new, only its owner can read it.
pub(crate) fn append_privately(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

/// Opens a log at the first whole line of its last `bytes`, since half a line may have half a secret.
#[cfg(feature = "process")]
pub(crate) fn open_at_last_lines(path: &Path, bytes: i64) -> io::Result<File> {
    use std::io::{BufRead, BufReader, Seek, SeekFrom};

    let mut log = BufReader::new(File::open(path).map_err(|error| cannot("read", path, &error))?);
    if log.seek(SeekFrom::End(-bytes)).is_ok() {
        log.skip_until(b'\n')?;
    }
    let (start, mut file) = (log.stream_position()?, log.into_inner());
    file.seek(SeekFrom::Start(start))?;
    Ok(file)
}

/// A folder's entries, sorted.
pub(crate) fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries)
}

/// The same error, saying what was being done to which path.
pub(crate) fn cannot(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}
