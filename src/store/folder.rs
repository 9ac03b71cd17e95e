//! The layout of a report folder.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File, Metadata, TryLockError};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::file::{cannot, create, list, write_atomically};
use crate::report::{Artifact, LaneId, LaneReport, Report};
use crate::text::slug;

pub(crate) const JOURNAL: &str = "events.jsonl";
pub(super) const LEDGER: &str = "resources.jsonl";
pub(crate) const REPORT: &str = "report.json";
pub(crate) const OUTPUT: &str = "output.log";
pub(crate) const PAGE: &str = "report.html";
pub(crate) const ARTIFACTS: &str = "artifacts";
/// In the folder of a saved state, all who use that hold a lock on this file.
pub(super) const STATE_LOCK: &str = "state.lock";
pub(crate) const EARLIER: &str = "earlier";
/// What a run usually has in its folder.
pub(crate) const RUN_FILES: [&str; 8] =
    [RUN_LOCK, LEDGER, REPORT, JOURNAL, OUTPUT, ARTIFACTS, PAGE, "junit.xml"];

/// How much of the end of a test's output its report has.
pub(crate) const REPORTED: usize = 64 << 10;

/// The last `cap` bytes of the output that is stored in a report folder.
pub(crate) fn end_of_output(folder: &Path, cap: usize) -> Vec<u8> {
    let (path, mut end) = (folder.join(OUTPUT), Vec::new());
    if let Some(stored) = path.symlink_metadata().ok().filter(Metadata::is_file) {
        let _ = File::open(path).and_then(|mut file| {
            file.seek(SeekFrom::Start(stored.len().saturating_sub(cap as u64)))?;
            file.take(cap as u64).read_to_end(&mut end)
        });
    }
    end
}

/// Where an artifact goes. The numbers keep paths apart, whatever the names and the file system.
pub(crate) fn artifact_path(row: usize, lane: &LaneId, index: usize, name: &str) -> String {
    format!("{ARTIFACTS}/{row}-{}/{index}-{}", slug(lane.name()), slug(name))
}

/// Creates the folder, and moves an earlier run's files to `earlier/N`, which it returns.
///
/// `outputs` are the other files that this run will write. With `has_stand_in`, a report there is its own.
pub(super) fn prepare(
    folder: &Path,
    outputs: &[PathBuf],
    has_stand_in: bool,
) -> io::Result<Option<PathBuf>> {
    fs::create_dir_all(folder).map_err(|error| cannot("create", folder, &error))?;
    let has = |name| exists(&folder.join(name));
    if !(has(JOURNAL) || has(LEDGER) || (has(REPORT) && !has_stand_in)) {
        return Ok(None);
    }
    if is_live(folder) {
        let error = io::Error::new(io::ErrorKind::ResourceBusy, "another run is writing there");
        return Err(cannot("use", folder, &error));
    }
    let home = next_earlier(folder);
    let usual = RUN_FILES.map(Path::new);
    let inside = outputs
        .iter()
        .filter(|path| path.is_file())
        .filter_map(|path| path.strip_prefix(folder).ok());
    for name in usual.into_iter().chain(inside).filter(|name| exists(&folder.join(name))) {
        let (from, to) = (folder.join(name), home.join(name));
        let moved =
            fs::create_dir_all(to.parent().unwrap_or(&home)).and_then(|()| fs::rename(&from, &to));
        moved.map_err(|error| cannot("set aside", &from, &error))?;
    }
    Ok(Some(home))
}

/// The folders of the runs that a report folder held before, the newest first.
pub(crate) fn earlier_runs(folder: &Path) -> Vec<PathBuf> {
    numbered_runs(folder).into_values().rev().collect()
}

/// The `earlier/N` that follows the newest. A gap that pruning has left is not filled.
pub(crate) fn next_earlier(folder: &Path) -> PathBuf {
    let newest = numbered_runs(folder).into_keys().next_back().unwrap_or(0);
    let mut homes = (u128::from(newest) + 1..).map(|n| folder.join(EARLIER).join(n.to_string()));
    homes.find(|path| !exists(path)).expect("there are fewer earlier runs than numbers")
}

fn numbered_runs(folder: &Path) -> BTreeMap<u64, PathBuf> {
    let numbered = |run: PathBuf| Some((run.file_name()?.to_str()?.parse().ok()?, run));
    list(&folder.join(EARLIER)).unwrap_or_default().into_iter().filter_map(numbered).collect()
}

fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The file that a run holds a lock on. Outside Unix, a lock on the journal would keep readers out.
const LOCKED: &str = if cfg!(unix) { JOURNAL } else { RUN_LOCK };
const RUN_LOCK: &str = "run.lock";

/// Creates the journal, and gives it with the file whose lock marks the folder as in use.
pub(super) fn create_journal(folder: &Path) -> io::Result<(File, File)> {
    let path = folder.join(JOURNAL);
    let create_both = || {
        let file = create(&path)?;
        let locked = if cfg!(unix) { file.try_clone() } else { File::create(folder.join(LOCKED)) }?;
        // A file system without locks just goes unguarded.
        let _ = locked.try_lock();
        Ok((file, locked))
    };
    create_both().map_err(|error| cannot("write", &path, &error))
}

/// Whether somebody holds an exclusive lock on a file, unless that cannot be opened.
pub(super) fn is_locked(path: &Path) -> Option<bool> {
    Some(matches!(File::open(path).ok()?.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The same for a shared lock too.
pub(crate) fn has_any_lock(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

/// Whether a run is writing to the folder, or using the saved state in it.
pub(crate) fn is_live(folder: &Path) -> bool {
    let journal = folder.join(LOCKED);
    match journal.is_file() {
        true => is_locked(&journal) == Some(true),
        false => has_any_lock(&folder.join(STATE_LOCK)),
    }
}

/// Writes an artifact's file from memory, and frees the memory. It calls `progress` for each
/// mebibyte, so that a slow disk can be told from a dead one.
pub(super) fn write_artifact(artifact: &Artifact, progress: impl Fn()) -> io::Result<()> {
    let (Some(path), Some(bytes)) = (artifact.path(), artifact.content.get()) else {
        return Ok(());
    };
    let mut file = create(&path).map_err(|error| cannot("write", &path, &error))?;
    let write = |chunk| file.write_all(chunk).inspect(|()| progress());
    bytes.chunks(1 << 20).try_for_each(write).map_err(|error| {
        // Half a file would pass for the evidence, and on a full disk it takes the journal's room.
        let _ = fs::remove_file(&path);
        cannot("write", &path, &error)
    })?;
    artifact.content.mark_written();
    Ok(())
}

/// Checks that `path` still leads to the open `file`. Writes to a deleted file go on succeeding.
pub(super) fn check_in_place(file: &File, path: &Path) -> io::Result<()> {
    let found = fs::metadata(path).map_err(|error| lost(path, &error))?;
    if is_same_file(&found, &file.metadata().map_err(|error| lost(path, &error))?) {
        return Ok(());
    }
    Err(lost(path, &io::ErrorKind::NotFound.into()))
}

#[cfg(unix)]
fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;

    (one.dev(), one.ino()) == (other.dev(), other.ino())
}

#[cfg(not(unix))]
fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    one.len() == other.len()
}

/// Checks that the files of the report's artifacts are still there.
pub(super) fn check_artifacts(report: &Report) -> io::Result<()> {
    let mut paths = report
        .rows()
        .chain(report.superseded())
        .flat_map(LaneReport::artifacts)
        .filter_map(Artifact::path);
    paths.try_for_each(|path| fs::metadata(&path).map(drop).map_err(|error| lost(&path, &error)))
}

fn lost(path: &Path, error: &io::Error) -> io::Error {
    if error.kind() != io::ErrorKind::NotFound {
        return cannot("find", path, error);
    }
    let what = format!("{} was deleted or moved during the run", path.display());
    io::Error::new(error.kind(), what)
}

pub(crate) fn write_report(report: &Report, folder: &Path) -> io::Result<()> {
    write_atomically(&folder.join(REPORT), |out| {
        serde_json::to_writer(&mut *out, report)?;
        out.write_all(b"\n")
    })
}

fn cannot_copy(path: &Path, folder: &Path, error: &io::Error) -> io::Error {
    let error = cannot("write", path, error);
    if error.kind() != io::ErrorKind::AlreadyExists {
        return error;
    }
    let leftover = folder.join(ARTIFACTS);
    let advice = format!("if a save was interrupted, remove {}", leftover.display());
    io::Error::new(error.kind(), format!("{error}; {advice}"))
}

impl Report {
    /// Writes this report and a copy of its artifacts as a folder that [`load`](Self::load) opens.
    ///
    /// This is for a merged report, or one from a run without
    /// [`report_dir`](crate::Run::report_dir). An earlier report in `dir` moves to `earlier/N`.
    /// An artifact that cannot be read is named in the saved report's warnings. This blocks.
    ///
    /// # Errors
    ///
    /// If a file cannot be written.
    pub fn save(&self, dir: impl AsRef<Path>) -> io::Result<()> {
        let folder = std::path::absolute(dir)?;
        let earlier = prepare(&folder, &[], false)?;
        let real = folder.canonicalize()?;
        let (mut copy, mut warnings) = (self.clone(), Vec::new());
        // A superseded try shares its files with the lane that replaced it.
        let mut copied = HashMap::new();
        for (row, lane) in copy.tries_mut().enumerate() {
            let id = lane.id.clone();
            for (index, artifact) in lane.artifacts_mut().iter_mut().enumerate() {
                let mut source = artifact.clone();
                let is_here = |from: &Path| from.canonicalize().is_ok_and(|from| from == real);
                if source.folder.as_deref().is_some_and(is_here) {
                    source.folder = earlier.as_deref().map(Into::into).or(source.folder);
                }
                let relative = artifact_path(row, &id, index, artifact.name());
                let path = folder.join(&relative);
                artifact.path = Some(relative.into());
                if let Some(from) = source.path() {
                    // Two runs that used one folder in turn have the same paths, at other times.
                    let key = (from, source.at.0);
                    let first = copied.entry(key).or_insert_with(|| artifact.path.clone());
                    if *first != artifact.path {
                        artifact.path.clone_from(first);
                        continue;
                    }
                }
                match source.reader() {
                    Ok(mut content) => create(&path)
                        .and_then(|mut file| io::copy(&mut content, &mut file))
                        .map(drop)
                        .map_err(|error| cannot_copy(&path, &folder, &error))?,
                    Err(error) => warnings.push(format!("an artifact of {id} is lost: {error}")),
                }
            }
        }
        copy.warnings.append(&mut warnings);
        write_report(&copy, &folder)
    }
}
