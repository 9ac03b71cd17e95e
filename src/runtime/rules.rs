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

/// The rules that each run sets for itself, even one of child lanes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct OwnRules {
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_failures: Option<(usize, Stop)>,
    pub(crate) snapshot_on_cancel: bool,
    pub(crate) jitter: Option<Duration>,
}

/// The options that a run's lanes act on: its [`OwnRules`], and those of the outermost run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Rules {
    pub(crate) timeout: Option<Duration>,
    pub(crate) max_failures: Option<(usize, Stop)>,
    pub(crate) max_snapshots: Option<usize>,
    pub(crate) freeze_on_failure: bool,
    pub(crate) snapshot_on_cancel: bool,
    pub(crate) jitter: Option<Duration>,
    pub(crate) keep_on_failure: bool,
    pub(crate) without_panic_hook: bool,
    /// In a rehearsal, the plans whose lanes fail on purpose.
    pub(crate) rehearsed: Vec<Arc<Outline>>,
}

impl Rules {
    pub(crate) fn is_rehearsal(&self) -> bool {
        !self.rehearsed.is_empty()
    }

    /// The rules for a run of child lanes inside this one.
    pub(super) fn for_children(&self, own: OwnRules) -> Self {
        let OwnRules { timeout, max_failures, snapshot_on_cancel, jitter } = own;
        let snapshot_on_cancel = snapshot_on_cancel || self.snapshot_on_cancel;
        Self {
            timeout,
            max_failures,
            snapshot_on_cancel,
            jitter: jitter.or(self.jitter),
            ..self.clone()
        }
    }
}
