//! What a monitor or task shares with its handle and its lane: who asked it to end, and how it did.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::Notify;

use crate::error::StepError;
use crate::guard;
use crate::redact::Secrets;
use crate::runtime::Latch;

#[derive(Debug, Default)]
pub(crate) struct TaskControl {
    /// Its handle or its lane has asked a monitor, or a server's task, to end.
    ending: Latch,
    /// Its handle has, so nothing need wait for the lane to drop it.
    stopped: Latch,
    /// Its lane wants a task to take a last look, and says whether that includes its checks.
    look: (Notify, AtomicBool),
    /// Its lane waits no more for its checks, which seem to have no end.
    is_looping: AtomicBool,
    /// Its lane is dropping it after its last look, and it has yet to lose an error in that.
    is_being_dropped: AtomicBool,
    /// Its work is gone.
    gone: Latch,
    /// Unset if it was dropped while it was running.
    exit: OnceLock<TaskExit>,
    joinable: Latch,
    /// It watches something that lasts until the cleanups, such as a process.
    watches: bool,
}

/// How a monitor or task ended.
#[derive(Debug)]
pub(crate) enum TaskExit {
    Passed,
    Stopped,
    /// With what it said.
    Failed(String),
}

impl TaskControl {
    #[cfg(feature = "process")]
    pub(crate) fn watching() -> Self {
        Self { watches: true, ..Self::default() }
    }

    pub(crate) fn is_watching(&self) -> bool {
        self.watches
    }

    pub(crate) fn ask_to_end(&self) {
        self.ending.open();
    }

    /// Unless it `finishes` its checks, the task only reads what is ready and returns their errors.
    pub(crate) fn ask_to_look(&self, finishes: bool) {
        self.look.1.store(finishes, SeqCst);
        self.look.0.notify_one();
    }

    pub(crate) async fn asked_to_look(&self) -> bool {
        self.look.0.notified().await;
        self.look.1.load(SeqCst)
    }

    pub(crate) fn note_looping(&self) {
        self.is_looping.store(true, SeqCst);
    }

    pub(crate) fn is_looping(&self) -> bool {
        self.is_looping.load(SeqCst)
    }

    pub(crate) fn note_drop(&self) {
        self.is_being_dropped.store(true, SeqCst);
    }

    /// True only for the first to ask after [`note_drop`](Self::note_drop).
    pub(crate) fn take_drop(&self) -> bool {
        self.is_being_dropped.swap(false, SeqCst)
    }

    pub(crate) fn stop(&self) {
        self.stopped.open();
        self.ending.open();
    }

    pub(crate) fn ending(&self) -> &Latch {
        &self.ending
    }

    pub(crate) fn stopped(&self) -> &Latch {
        &self.stopped
    }

    pub(crate) fn gone(&self) -> &Latch {
        &self.gone
    }

    /// Notes that a task was dropped before its own end, as its handle asked.
    pub(crate) fn note_stopped(&self) {
        let _ = self.exit.set(TaskExit::Stopped);
    }

    pub(crate) fn was_stopped(&self) -> bool {
        matches!(self.exit.get(), Some(TaskExit::Stopped))
    }

    pub(crate) fn passed(&self) {
        let _ = self.exit.set(TaskExit::Passed);
    }

    /// Notes its failure. `join` tells of that after [`let_join`](Self::let_join).
    pub(crate) fn failed(&self, error: &StepError, secrets: &Secrets) {
        let _ = self.exit.set(TaskExit::Failed(guard::long_text(error, 4096, secrets)));
    }

    pub(crate) fn has_failed(&self) -> bool {
        matches!(self.exit.get(), Some(TaskExit::Failed(_)))
    }

    pub(crate) fn let_join(&self) {
        self.joinable.open();
    }

    pub(crate) async fn join(&self) -> Option<&TaskExit> {
        self.joinable.opened().await;
        self.exit.get()
    }
}
