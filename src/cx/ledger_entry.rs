//! Who would remove a resource or a program if this process died: the lifeline at once, and later a sweep
//! or a resume.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures::future::OptionFuture;
use serde_json::Value;

use super::context::RawCx;
use crate::blocking::real_sleep;
use crate::guard::lock;
#[cfg(feature = "process")]
use crate::process::LifelineEntry;
use crate::report::RowKind;
use crate::runtime::{Row, RunState};
use crate::store::{Ledger, Registration, SavedState, is_being_swept};

/// Whether the program of an entry has been stopped on purpose. It may block briefly.
pub(super) type HasEnded = Box<dyn FnMut() -> bool + Send>;

/// What an entry must outlive.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// A kill. That is enough for a process, which a power cut ends.
    #[cfg(feature = "process")]
    Written,
    /// A power cut.
    Synced,
}

/// One entry. In a run with no folder and no other process, nothing is written.
pub(crate) struct LedgerEntry {
    run: Arc<RunState>,
    pub(super) ledger: Option<Arc<Ledger>>,
    pub(super) id: u64,
    lane: String,
    stage: u32,
    /// The saved state that it is a part of, if a later process may restore its step.
    pub(super) saved_in: Option<Arc<SavedState>>,
    /// Its number among the other processes, once they are told of it.
    shared_as: OnceLock<u64>,
    state: Mutex<EntryState>,
}

#[derive(Default)]
struct EntryState {
    is_removed: bool,
    /// What a pause shows of it.
    label: Option<String>,
    #[cfg(feature = "process")]
    lifeline: Option<LifelineEntry>,
}

impl LedgerEntry {
    pub(super) fn new(cx: &RawCx) -> Arc<Self> {
        let saved_in =
            cx.lane().saving().filter(|it| it.saves(cx.scope())).map(|it| it.state().clone());
        let of_state = saved_in.as_ref().or(cx.run().own_state()).map(|state| &state.ledger);
        let ledger = of_state.or(cx.run().sinks().journal.as_ref().map(|it| &it.ledger)).cloned();
        Self::of(cx, ledger.as_ref().map_or(0, |ledger| ledger.new_id()), ledger, saved_in)
    }

    /// One that an earlier process has written.
    pub(super) fn taken_over(cx: &RawCx, state: &Arc<SavedState>, id: u64) -> Arc<Self> {
        let entry = Self::of(cx, id, Some(state.ledger.clone()), Some(state.clone()));
        state.resources.get(&id).inspect(|resource| entry.show_as(resource));
        entry
    }

    fn of(
        cx: &RawCx,
        id: u64,
        ledger: Option<Arc<Ledger>>,
        saved_in: Option<Arc<SavedState>>,
    ) -> Arc<Self> {
        let lane = cx.lane().saving().and_then(|it| it.listed_as.clone());
        let (run, lane) =
            (cx.lane().run().clone(), lane.unwrap_or_else(|| cx.lane().id().to_string()));
        let (stage, shared_as, state) =
            (stage(&run, cx.lane().row()), OnceLock::new(), Mutex::default());
        Arc::new(Self { run, ledger, id, lane, stage, saved_in, shared_as, state })
    }

    /// Whether a sweep can learn of it.
    pub(super) fn has_ledger(&self) -> bool {
        self.ledger.is_some()
    }

    /// Sets what it says, at once. The future tells when that is as durable as was asked.
    pub(super) fn write(
        &self,
        kind: &str,
        description: Value,
        label: Option<String>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), String>> + Send + use<> {
        // A line for one that is gone would list it again.
        let (run, ledger) =
            (self.run.clone(), self.ledger.clone().filter(|_| !lock(&self.state).is_removed));
        let (lane, stage, kind) = (self.lane.clone(), self.stage, kind.to_owned());
        let label = label.map(|label| run.secrets().mask(&label).into_owned());
        let resource = Registration { lane, stage, kind, description, label };
        self.show_as(&resource);
        // A program or a temporary folder means nothing on another machine.
        let shared = run.peers().filter(|_| !resource.is_local()).map(|peers| {
            let (number, acknowledged) = peers.register(resource.clone());
            let _ = self.shared_as.set(number);
            acknowledged
        });
        // Removing what is local runs none of the user's code, and so meets no secret.
        (!resource.is_local()).then(|| run.store_secrets());
        let (key, needs_sync) = (resource.key(), durability == Durability::Synced);
        let written = ledger.as_ref().map(|ledger| ledger.register(self.id, resource, needs_sync));
        async move {
            match ledger.zip(written) {
                Some((ledger, written)) => {
                    let hold = ledger.hold.take();
                    written.await?;
                    drop(hold);
                    // A sweep that began on this name before it was written down must end first.
                    while needs_sync && is_being_swept(ledger.folder(), key) {
                        real_sleep(Duration::from_millis(20)).await;
                    }
                }
                None if run.sinks().sweeping.has_folder => {
                    return Err("the report folder cannot be written".to_owned());
                }
                None => {}
            }
            OptionFuture::from(shared).await.unwrap_or(Ok(()))
        }
    }

    fn show_as(&self, resource: &Registration) {
        self.run.pauses().inspect(|_| lock(&self.state).label = Some(resource.to_string()));
    }

    /// What a pause shows of it, unless it is gone.
    pub(super) fn label(&self) -> Option<String> {
        let state = lock(&self.state);
        state.label.clone().filter(|_| !state.is_removed)
    }

    /// Whether it is there, and a part of a saved state.
    pub(crate) fn is_saved(&self) -> bool {
        self.saved_in.is_some() && !lock(&self.state).is_removed
    }

    #[cfg(feature = "process")]
    pub(super) fn set_lifeline(&self, entry: LifelineEntry) {
        lock(&self.state).lifeline = Some(entry);
    }

    #[cfg(feature = "process")]
    pub(super) fn tell_lifeline(&self, tell: impl FnOnce(&LifelineEntry)) {
        lock(&self.state).lifeline.as_ref().map(tell);
    }

    /// Lets it outlive this process. A sweep still removes it.
    pub(crate) fn keep(&self) {
        #[cfg(feature = "process")]
        lock(&self.state).lifeline.take().into_iter().for_each(LifelineEntry::dismiss);
    }

    pub(super) fn mark_removed(&self) {
        self.keep();
        if std::mem::replace(&mut lock(&self.state).is_removed, true) {
            return;
        }
        self.ledger.iter().for_each(|ledger| ledger.mark_removed(self.id));
        if let Some((peers, &number)) = self.run.peers().zip(self.shared_as.get()) {
            peers.removed(number);
        }
    }
}

/// A row's place in the order of a run's cleanups. The higher stage is removed first.
fn stage(run: &RunState, row: &Row) -> u32 {
    let within_run = match row.kind() {
        RowKind::Setup => 0,
        RowKind::Monitor => 1,
        RowKind::Lane => 2,
    };
    3 * run.depth() as u32 + within_run
}
