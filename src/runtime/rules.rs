use std::sync::Arc;
use std::time::Duration;

use crate::shape::Outline;

/// What happens to running lanes once [`Run::max_failures`](crate::Run::max_failures) is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stop {
    /// They run to their own end.
    Drain,
    /// They are cancelled, once the last failure's snapshot is taken.
    Cancel,
}

/// The options of a run that its lanes act on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_failures: Option<(usize, Stop)>,
    pub(crate) max_snapshots: Option<usize>,
    pub(crate) freeze_on_failure: bool,
    pub(crate) snapshot_on_cancel: bool,
    pub(crate) keep_on_failure: bool,
    pub(crate) without_panic_hook: bool,
    /// In a rehearsal, the plans whose lanes fail on purpose.
    pub(crate) rehearsed: Vec<Arc<Outline>>,
}

impl Rules {
    #[inline]
    pub(crate) fn is_rehearsal(&self) -> bool {
        !self.rehearsed.is_empty()
    }

    /// The rules for child lanes that were given these, inside a run that has `outer`.
    pub(super) fn within(self, outer: &Self) -> Self {
        Self {
            timeout: self.timeout,
            max_failures: self.max_failures,
            snapshot_on_cancel: self.snapshot_on_cancel || outer.snapshot_on_cancel,
            ..outer.clone()
        }
    }
}
