//! A lane's entries in the ledger, from which a sweep removes what the lane did not.

use std::sync::Arc;

use serde_json::Value;

use super::raw::RawCx;
use super::shared::LaneShared;
use crate::journal::Registration;
use crate::runtime::RunState;

/// What an entry must outlive.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Durability {
    /// A power cut.
    Synced,
}

/// One entry. In a run without a report folder it stands for nothing.
pub(crate) struct LedgerEntry {
    run: Arc<RunState>,
    id: u64,
}

impl LedgerEntry {
    /// Adds an entry at once. The future tells when it is as durable as was asked.
    pub(crate) fn new(
        cx: &RawCx,
        kind: &str,
        description: Value,
        durability: Durability,
    ) -> (Self, impl Future<Output = Result<(), String>> + Send + use<>) {
        let (lane, run) = (cx.lane(), cx.lane().run().clone());
        let (journal, sweeping) = (run.sinks().journal.as_ref(), &run.sinks().sweeping);
        let id = journal.map_or(0, |journal| journal.ledger.new_id());
        let written = journal.map(|journal| {
            let (lane, stage, kind) = (lane.id().to_string(), stage(lane), kind.to_owned());
            let resource = Registration { lane, stage, kind, description };
            let needs_sync = durability == Durability::Synced;
            journal.ledger.register(id, resource, needs_sync, sweeping.program.as_deref())
        });
        let entry = Self { run: run.clone(), id };
        (entry, async move {
            match run.sinks().journal.as_ref().zip(written) {
                Some((journal, written)) => {
                    let _hold = journal.hold_clock();
                    written.await
                }
                None if run.sinks().sweeping.has_folder => {
                    Err("the report folder cannot be written".to_owned())
                }
                None => Ok(()),
            }
        })
    }

    pub(crate) fn mark_removed(&self) {
        if let Some(journal) = &self.run.sinks().journal {
            journal.ledger.mark_removed(self.id);
        }
    }
}

/// A row's place in the order of a run's cleanups. The higher stage is removed first.
fn stage(lane: &LaneShared) -> u32 {
    if lane.row().is_monitor() { 1 } else { 2 }
}
