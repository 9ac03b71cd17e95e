//! What a run has left for a sweep.

use std::path::PathBuf;

use super::cleanup::CleanupReport;
use super::run::Report;

/// What a report folder's ledger listed when the run ended, or when its report was loaded. It is
/// no part of the stored report, since a sweep changes it.
#[derive(Clone, Debug)]
pub(crate) struct Leftovers {
    pub(crate) folder: PathBuf,
    /// The test binary that can sweep it.
    pub(crate) program: Option<String>,
    /// Each with its lane, and safe for a terminal.
    pub(crate) resources: Vec<String>,
    /// Why some of the ledger could not be read.
    pub(crate) damage: Option<String>,
}

impl Leftovers {
    pub(crate) fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.damage.is_none()
    }
}

impl Report {
    /// Whether a cleanup that did not pass is known to have been finished since.
    pub(crate) fn has_swept(&self, cleanup: &CleanupReport) -> bool {
        cleanup.is_sweepable
            && !self.leftovers.is_empty()
            && self.leftovers.iter().all(Leftovers::is_empty)
    }
}
