use std::sync::Arc;

use crate::report::LaneEnding;

/// How a lane's present attempt stands. Its status follows from its records, not from these.
#[derive(Debug, Default)]
pub(in crate::lane) struct LaneOutcome {
    pub(in crate::lane) has_failed: bool,
    pub(in crate::lane) is_rehearsed: bool,
    pub(in crate::lane) ending: LaneEnding,
    pub(in crate::lane) skip_reason: Option<Arc<str>>,
}

impl LaneOutcome {
    /// Notes that a cancellation cut something short.
    pub(in crate::lane) fn cancel(&mut self) {
        if self.ending == LaneEnding::Finished {
            self.ending = LaneEnding::Cancelled;
        }
    }
}
