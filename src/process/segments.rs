//! System V shared memory, which stays when the program that made it is killed, as PostgreSQL's does.

use std::io;
use std::process::Command;
use std::time::SystemTime;

use super::system::{self, SharedSegment};
use super::tree::TreeMark;

impl SharedSegment {
    /// Those whose creator is running, and stems from the program with that token.
    pub(super) fn of_tree(token: &str) -> Vec<Self> {
        let is_its = |it: &Self| {
            TreeMark::of(token).is_some_and(|mark| mark.is_on(it.creator).unwrap_or(false))
        };
        Self::all().filter(is_its).collect()
    }

    /// Those of the process that has just ended. An older one is of an earlier process with its id.
    pub(super) fn left_by(process: u32, started: SystemTime) -> Vec<Self> {
        let started = started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        // The kernel's clock for these may be a tick behind.
        Self::all().filter(|it| it.creator == process && it.created + 1 >= started).collect()
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        system::segments().into_iter().map(|(segment, _)| segment)
    }

    /// Removes it, unless it is gone or in use again. This blocks.
    pub(super) fn remove(self) -> io::Result<()> {
        let (is_left, id) = (|| system::segments().contains(&(self, false)), self.id);
        // Only `unsafe` code can make the system call.
        is_left().then(|| Command::new("ipcrm").args(["-m", &id.to_string()]).output());
        match is_left() {
            true => {
                Err(io::Error::other(format!("its shared memory is left: run `ipcrm -m {id}`")))
            }
            false => Ok(()),
        }
    }
}
