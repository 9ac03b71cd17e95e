//! Waiting for the journal, before a step and after a snapshot.

use crate::cx::{ScopeId, Work};
use crate::lane::call::Call;
use crate::lane::parts::job::{Job, JobKind};
use crate::lane::parts::journal_wait::JournalWait;
use crate::lane::state::Lane;
use crate::report::Nanos;

/// Holds the next step back while the journal is behind: whether that was a move, or `None` if
/// the step may start.
#[inline(never)]
pub(super) fn hold_back(lane: &mut Lane) -> Option<bool> {
    let is_behind = lane.run().sinks().journal.as_ref()?.is_behind();
    match lane.rare_if_any().map(|rare| rare.journal_wait).unwrap_or_default() {
        JournalWait::Waiting => Some(false),
        JournalWait::Done => {
            lane.rare().journal_wait = JournalWait::No;
            None
        }
        JournalWait::No if is_behind => {
            lane.rare().journal_wait = JournalWait::Waiting;
            wait(lane, JobKind::JournalCatchUp, Nanos::NEVER);
            Some(true)
        }
        JournalWait::No => None,
    }
}

/// Starts a job that ends once the journal holds all that it has been given, and gives its id.
pub(super) fn wait(lane: &mut Lane, kind: JobKind, deadline: Nanos) -> ScopeId {
    let (id, run) = (lane.shared.new_id(), lane.shared.run().clone());
    let mut job = Job::new(id, kind, lane.now()).until(deadline);
    *job.work() = Some(Work::new(async move {
        if let Some(journal) = &run.sinks().journal {
            journal.caught_up().await;
        }
        Ok(())
    }));
    let key = lane.jobs.insert(job);
    lane.call(Call::Poll(key));
    id
}
