//! A lane's entries in the ledger, from which a sweep removes what the lane did not.

use std::sync::{Arc, OnceLock};

use futures::future::OptionFuture;
use serde_json::Value;

use crate::journal::Registration;
use crate::report::{LaneId, RowKind};
use crate::runtime::{Row, RunState};

/// What an entry must outlive.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Durability {
    /// A kill. That is enough for a process, which a power cut ends.
    #[cfg(all(unix, feature = "process"))]
    Written,
    /// A power cut.
    Synced,
}

/// One entry. In a run with no report folder and no other process it stands for nothing.
pub(crate) struct LedgerEntry {
    run: Arc<RunState>,
    id: u64,
    lane: LaneId,
    stage: u32,
    /// Its number among the other processes, once they are told of it.
    shared_as: OnceLock<u64>,
}

impl LedgerEntry {
    pub(super) fn new(run: &Arc<RunState>, row: &Row, lane: &LaneId) -> Self {
        let id = run.sinks().journal.as_ref().map_or(0, |journal| journal.ledger.new_id());
        Self {
            run: run.clone(),
            id,
            lane: lane.clone(),
            stage: stage(run, row),
            shared_as: OnceLock::new(),
        }
    }

    /// Sets what it says, at once. The future tells when that is as durable as was asked.
    pub(super) fn write(
        &self,
        kind: &str,
        description: Value,
        label: Option<String>,
        durability: Durability,
    ) -> impl Future<Output = Result<(), String>> + Send + use<> {
        let run = self.run.clone();
        let (lane, stage, kind) = (self.lane.to_string(), self.stage, kind.to_owned());
        let label = label.map(|label| run.secrets().mask(&label).into_owned());
        let resource = Registration { lane, stage, kind, description, label };
        // A process group means nothing on another machine.
        let shared = run.peers().filter(|_| durability == Durability::Synced).map(|peers| {
            let (number, acknowledged) = peers.register(resource.clone());
            let _ = self.shared_as.set(number);
            acknowledged
        });
        let written = run.sinks().journal.as_ref().map(|journal| {
            let program = run.sinks().sweeping.program.as_deref();
            journal.ledger.register(self.id, resource, durability == Durability::Synced, program)
        });
        async move {
            match run.sinks().journal.as_ref().zip(written) {
                Some((journal, written)) => {
                    let _hold = journal.hold_clock();
                    written.await?;
                }
                None if run.sinks().sweeping.has_folder => {
                    return Err("the report folder cannot be written".to_owned());
                }
                None => {}
            }
            OptionFuture::from(shared).await.unwrap_or(Ok(()))
        }
    }

    pub(super) fn mark_removed(&self) {
        if let Some(journal) = &self.run.sinks().journal {
            journal.ledger.mark_removed(self.id);
        }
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
