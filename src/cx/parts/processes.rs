use crate::cx::ledger_entry::LedgerEntry;
use crate::process::{LogEnd, ProcessGroup};

/// A process group that a lane has started, until it is known to be gone.
pub(crate) struct LiveGroup {
    pub(crate) group: ProcessGroup,
    /// Its log, if it has one, and that artifact's position in the lane's report.
    pub(crate) log: Option<(LogEnd, Option<u32>)>,
    /// Present in a run with a report folder.
    pub(crate) entry: Option<LedgerEntry>,
}
