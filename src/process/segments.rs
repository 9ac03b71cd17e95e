//! System V shared memory, which stays when the program that made it is killed, as PostgreSQL's does.

use std::process::Command;
use std::time::SystemTime;

use super::system::{self, SharedSegment};

impl SharedSegment {
    /// Those of the process that has just ended. An older one is of an earlier process with its id.
    pub(super) fn left_by(process: u32, started: SystemTime) -> Vec<Self> {
        let started = started.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        // The kernel's clock for these may be a tick behind.
        let is_its = |it: &Self| it.creator == process && it.created + 1 >= started;
        system::unused_segments().into_iter().filter(is_its).collect()
    }

    /// Removes it, unless it is gone or in use again. This blocks.
    pub(crate) fn remove(self) -> Result<(), String> {
        let is_left = || system::unused_segments().contains(&self);
        // Only `unsafe` code can make the system call.
        let Self { id, creator, .. } = self;
        is_left().then(|| Command::new("ipcrm").args(["-m", &id.to_string()]).output());
        match is_left() {
            true => Err(format!(
                "cannot remove the shared memory of process {creator}: run `ipcrm -m {id}`"
            )),
            false => Ok(()),
        }
    }
}
