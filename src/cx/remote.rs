//! What a monitor or task shares with its handle and its lane: who asked it to end, and how it did.

use std::sync::OnceLock;

use crate::error::StepError;
use crate::guard;
use crate::sync::Latch;
use crate::text::bounded;

#[derive(Debug, Default)]
pub(crate) struct Remote {
    /// Its handle or its lane has asked it to end.
    ending: Latch,
    /// Its handle has, so nothing need wait for the lane to drop it.
    stopped: Latch,
    /// Its work is gone.
    gone: Latch,
    /// Unset if it was dropped while it was running.
    exit: OnceLock<Exit>,
    joinable: Latch,
}

/// How a monitor or task ended.
#[derive(Debug)]
pub(super) enum Exit {
    Passed,
    Stopped,
    /// With what it said.
    Failed(String),
}

impl Remote {
    pub(crate) fn ask_to_end(&self) {
        self.ending.open();
    }

    pub(super) fn stop(&self) {
        self.stopped.open();
        self.ending.open();
    }

    pub(crate) fn ending(&self) -> &Latch {
        &self.ending
    }

    pub(super) fn stopped(&self) -> &Latch {
        &self.stopped
    }

    pub(super) fn gone(&self) -> &Latch {
        &self.gone
    }

    /// Notes that a task was dropped before its own end, as its handle asked.
    pub(super) fn note_stopped(&self) {
        let _ = self.exit.set(Exit::Stopped);
    }

    pub(crate) fn was_stopped(&self) -> bool {
        matches!(self.exit.get(), Some(Exit::Stopped))
    }

    pub(crate) fn passed(&self) {
        let _ = self.exit.set(Exit::Passed);
    }

    /// Notes its failure. `join` tells of that after [`let_join`](Self::let_join).
    pub(crate) fn failed(&self, error: &StepError) {
        let said = guard::catch(|| bounded(&format_args!("{error:#}"), 4096));
        let _ = self.exit.set(Exit::Failed(said.unwrap_or_else(|panic| panic.to_string())));
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.exit.get(), Some(Exit::Failed(_)))
    }

    pub(crate) fn let_join(&self) {
        self.joinable.open();
    }

    pub(super) async fn join(&self) -> Option<&Exit> {
        self.joinable.opened().await;
        self.exit.get()
    }
}
