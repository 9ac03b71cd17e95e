//! Shared memory, which stays when the program that made it is killed, as PostgreSQL's does.

use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::system::{self, SharedSegment};
use super::tree::{ProcessTree, TreeMark};
use crate::file::cannot;

/// Where `shm_open` keeps its files.
const FOLDER: &str = "/dev/shm";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum SharedMemory {
    SystemV(SharedSegment),
    /// A file in [`FOLDER`]. Its birth tells it from a later one of that name.
    Posix {
        name: String,
        born: Timestamp,
    },
}

impl SharedMemory {
    /// What the running processes of the program with that token have made. A file does not say who made
    /// it, so it counts if they map it and it is no older than `since`.
    pub(super) fn of_tree(token: &str, since: Timestamp) -> Vec<Self> {
        let is_its =
            |creator| TreeMark::of(token).is_some_and(|it| it.is_on(creator).unwrap_or(false));
        let mut files = files_since(since);
        if !files.is_empty() {
            let mut tree = ProcessTree::of(token);
            tree.any();
            let mapped: Vec<_> = tree.ids().flat_map(system::mapped_files).collect();
            files.retain(|file| mapped.iter().any(|path| file.is_at(path)));
        }
        segments().filter(|it| is_its(it.creator)).map(Self::SystemV).chain(files).collect()
    }

    /// Whether a file has been made within `time`, and so a program may have begun to map one.
    pub(super) fn has_new_file(time: Duration) -> bool {
        !files_since(Timestamp::now() - time).is_empty()
    }

    /// The segments of the process that has just ended. An older one is of an earlier process with its id.
    pub(super) fn left_by(process: u32, started: Timestamp) -> Vec<Self> {
        // The kernel's clock for these may be a tick behind.
        let is_new = |it: &SharedSegment| it.created.cast_signed() + 1 >= started.as_second();
        segments().filter(|it| it.creator == process && is_new(it)).map(Self::SystemV).collect()
    }

    pub(super) fn exists(&self) -> bool {
        match self {
            Self::SystemV(segment) => segments().any(|it| it == *segment),
            Self::Posix { born, .. } => files_since(*born).contains(self),
        }
    }

    /// One word for the lifeline's shell, unless its name would not be safe there.
    pub(super) fn word(&self) -> Option<String> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        match self {
            Self::SystemV(segment) => Some(segment.id.to_string()),
            Self::Posix { name, .. } => {
                name.bytes().all(is_plain).then(|| format!("{FOLDER}/{name}"))
            }
        }
    }

    /// Removes it, unless it is gone or in use again. This blocks.
    pub(super) fn remove(&self) -> io::Result<()> {
        match self {
            Self::SystemV(segment) => remove_segment(*segment),
            Self::Posix { name, .. } if self.exists() => {
                let mut mapped = system::all_ids()?.into_iter().flat_map(system::mapped_files);
                let path = Path::new(FOLDER).join(name);
                match mapped.any(|it| it == path) {
                    true => Ok(()),
                    false => {
                        fs::remove_file(&path).map_err(|error| cannot("remove", &path, &error))
                    }
                }
            }
            Self::Posix { .. } => Ok(()),
        }
    }

    fn is_at(&self, path: &Path) -> bool {
        matches!(self, Self::Posix { name, .. } if path == Path::new(FOLDER).join(name))
    }
}

fn segments() -> impl Iterator<Item = SharedSegment> {
    system::segments().into_iter().map(|(segment, _)| segment)
}

/// A kernel before 5.18 records no births, and gives none.
fn files_since(since: Timestamp) -> Vec<SharedMemory> {
    let describe = |entry: fs::DirEntry| {
        entry.file_type().ok().filter(fs::FileType::is_file)?;
        let born = Timestamp::try_from(entry.metadata().ok()?.created().ok()?).ok()?;
        (born >= since)
            .then_some(SharedMemory::Posix { name: entry.file_name().into_string().ok()?, born })
    };
    fs::read_dir(FOLDER).into_iter().flatten().flatten().filter_map(describe).collect()
}

fn remove_segment(segment: SharedSegment) -> io::Result<()> {
    let (is_left, id) = (|| system::segments().contains(&(segment, false)), segment.id);
    // Only `unsafe` code can make the system call.
    is_left().then(|| Command::new("ipcrm").args(["-m", &id.to_string()]).output());
    match is_left() {
        true => Err(io::Error::other(format!("its shared memory is left: run `ipcrm -m {id}`"))),
        false => Ok(()),
    }
}
