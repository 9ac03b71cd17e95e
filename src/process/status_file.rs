//! The exit status of a server that another process may take over.
//!
//! The system tells only its parent, which therefore writes it to a file beside the server's log. The
//! first line of that file names the two processes, and the second is the status.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{os, system};
use crate::file::append_privately;
use crate::guard::lock;

const EXTENSION: &str = "status";
/// How long a parent that is alive may take to write a status.
const PATIENCE: Duration = Duration::from_secs(5);

/// The folders in which this process has made such files.
static FOLDERS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

#[derive(Debug, Default)]
pub(crate) struct StatusFile {
    path: PathBuf,
    held: Option<File>,
    first_read: Option<Instant>,
}

#[derive(Serialize, Deserialize)]
struct Family {
    child: u32,
    parent: u32,
    parent_started: u64,
}

impl StatusFile {
    pub(crate) fn beside(log: &Path) -> Self {
        Self { path: log.with_extension(EXTENSION), held: None, first_read: None }
    }

    /// Keeps it open, so that it outlasts a sweep that deletes it.
    #[cfg(feature = "harness")]
    pub(crate) fn held(self) -> Self {
        Self { held: self.open().ok(), ..self }
    }

    /// It may have gone with its saved state, and is then not made again.
    fn open(&self) -> io::Result<File> {
        let by_path = || File::options().read(true).append(true).open(&self.path);
        self.held.as_ref().map_or_else(by_path, File::try_clone)
    }

    /// Says that this process will write the status of that child.
    pub(super) fn create(&self, child: u32) -> io::Result<()> {
        let parent = std::process::id();
        let parent_started = system::process(parent)?.ok_or(io::ErrorKind::NotFound)?.started;
        let line = serde_json::to_string(&Family { child, parent, parent_started })? + "\n";
        lock(&FOLDERS).extend(self.path.parent().map(std::path::absolute).transpose()?);
        append_privately(&self.path)?.write_all(line.as_bytes())
    }

    pub(super) fn write(&self, status: ExitStatus) {
        let line = format!("{}\n", os::raw_status(status));
        let _ = self.open().and_then(|mut file| file.write_all(line.as_bytes()));
    }

    /// The status of a server that has ended, or `None` while its parent is about to write that.
    pub(super) fn read(&mut self) -> Option<ExitStatus> {
        let has_time = self.first_read.get_or_insert_with(Instant::now).elapsed() < PATIENCE;
        let runs = |it: Family| matches!(system::alive(it.parent, it.parent_started), Ok(Some(_)));
        // The parent is looked at first, since it may write and then exit.
        let is_coming = has_time && self.contents().is_some_and(|(family, _)| runs(family));
        let written = self.contents().and_then(|(_, status)| status);
        written.or((!is_coming).then(os::unknown_status))
    }

    /// The status of a server that has ended. This blocks.
    pub(crate) fn wait(mut self) -> ExitStatus {
        loop {
            match self.read() {
                Some(status) => return status,
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        }
    }

    fn contents(&self) -> Option<(Family, Option<ExitStatus>)> {
        let mut file = self.open().ok()?;
        let text = file.rewind().and_then(|()| io::read_to_string(file)).ok()?;
        let (family, rest) = text.split_once('\n')?;
        let status = rest.split_once('\n').and_then(|(raw, _)| raw.parse().ok());
        Some((serde_json::from_str(family).ok()?, status.map(os::status_of_raw)))
    }
}

/// The children of this process whose statuses it has yet to write.
#[cfg(all(unix, feature = "harness"))]
pub(crate) struct Unreaped(std::collections::HashMap<u32, StatusFile>);

#[cfg(all(unix, feature = "harness"))]
impl Unreaped {
    /// What [`in_folders`](Self::in_folders) takes, unless there are none.
    pub(crate) fn folders() -> Option<Vec<PathBuf>> {
        let folders = Vec::from_iter(lock(&FOLDERS).clone());
        (!Self::in_folders(&folders).0.is_empty()).then_some(folders)
    }

    pub(crate) fn in_folders(folders: &[PathBuf]) -> Self {
        let own = std::process::id();
        let is_child = |id| matches!(system::process(id), Ok(Some(it)) if it.parent == own);
        let paths = folders.iter().flat_map(|it| crate::file::list(it).unwrap_or_default());
        let unreaped = |path: PathBuf| {
            let file = StatusFile::beside(&path);
            let (Family { child, parent, .. }, status) = file.contents()?;
            (parent == own && status.is_none() && is_child(child)).then(|| (child, file.held()))
        };
        let files = paths.filter(|it| it.extension().is_some_and(|it| it == EXTENSION));
        Self(files.filter_map(unreaped).collect())
    }

    /// Reaps every child of this process, until these have ended.
    pub(crate) fn reap(mut self) {
        use rustix::io::retry_on_intr;
        use rustix::process::{WaitOptions, wait};

        while !self.0.is_empty()
            && let Ok(Some((id, status))) = retry_on_intr(|| wait(WaitOptions::empty()))
        {
            let file = self.0.remove(&id.as_raw_pid().cast_unsigned());
            file.inspect(|file| file.write(os::status_of_raw(status.as_raw())));
        }
    }
}
