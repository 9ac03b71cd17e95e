//! How much may wait in memory for the disk.

use std::io;
use std::path::Path;

use crate::file::cannot;

#[derive(Clone, Copy, Debug)]
pub(super) struct BacklogLimits {
    behind: usize,
    cap: usize,
}

impl BacklogLimits {
    /// Lanes pause past `behind` bytes, or sooner under a small `cap`.
    pub(super) fn new(behind: usize, cap: usize) -> Self {
        Self { behind: behind.min(cap / 4), cap }
    }

    pub(super) fn is_behind(self, backlog: usize) -> bool {
        backlog > self.behind
    }

    /// Whether it is too near the cap to count on lanes' pausing.
    pub(super) fn is_far_behind(self, backlog: usize) -> bool {
        backlog > self.cap / 4
    }

    /// Refuses a backlog that is over the cap, as a failure to write `path`.
    pub(super) fn check(self, backlog: usize, path: &Path) -> io::Result<()> {
        let cap = self.cap;
        if backlog <= cap {
            return Ok(());
        }
        let why =
            format!("more than {cap} bytes were waiting for the disk (Limits::backlog_bytes)");
        Err(cannot("write", path, &io::Error::other(why)))
    }
}
