//! Removing one resource, from its description.

use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::Mutex;

use super::witnesses::{Standing, Witnesses};
use crate::blocking::{on_thread, real_sleep};
use crate::cx::{Cx, FOLDER_IS_NEEDED, Kinds};
use crate::error::{StepError, StepResult};
use crate::file::cannot;
use crate::store::folder::earlier_runs;
use crate::store::{LedgerClaim, LedgerContents, Registration, TEMP_DIR, is_state, tidy};

/// How often a sweep looks at what it waits for.
const LOOK: Duration = Duration::from_millis(50);

/// What all the removals of a sweep share.
pub(super) struct SweepState {
    pub(super) kinds: Kinds,
    pub(super) witnesses: Witnesses,
    /// Until when it waits for a live run or another sweep.
    pub(super) patience: Option<Instant>,
}

impl SweepState {
    /// Pauses, and says whether there is time to look again.
    pub(super) async fn pause(&self) -> bool {
        let has_time = self.patience.is_none_or(|until| Instant::now() < until);
        if has_time {
            real_sleep(LOOK).await;
        }
        has_time
    }
}

/// The ledger of a run that has left something. It is claimed only from its first removal to its last, so
/// that a sweep of many runs has few files open.
pub(super) struct SweptLedger {
    folder: PathBuf,
    fingerprint: Option<u64>,
    /// Such a ledger is deleted once it lists nothing.
    is_of_state: bool,
    claim: Mutex<Option<ClaimedLedger>>,
}

struct ClaimedLedger {
    claim: LedgerClaim,
    folder: PathBuf,
    /// The entries that are left, each with its stage unless it is built in.
    pending: HashMap<u64, Option<u32>>,
}

impl SweptLedger {
    pub(super) fn new(folder: PathBuf, contents: &LedgerContents) -> Self {
        Self {
            is_of_state: is_state(&folder),
            folder,
            fingerprint: contents.fingerprint,
            claim: Mutex::new(None),
        }
    }

    /// Claims it if need be, and says whether that entry is still pending.
    async fn has(&self, id: u64, sweep: &SweepState) -> io::Result<bool> {
        let mut claimed = self.claim.lock().await;
        while claimed.is_none() {
            // A new run may have moved it to `earlier`.
            let is_it = |folder: &PathBuf| {
                LedgerContents::read(folder).is_some_and(|it| it.fingerprint == self.fingerprint)
            };
            let moved = || earlier_runs(&self.folder).into_iter().find(is_it);
            let found = Some(self.folder.clone()).filter(is_it).or_else(moved);
            if found.is_none() && self.is_of_state {
                return Ok(false);
            }
            let folder = found.ok_or_else(|| {
                cannot("find the ledger of", &self.folder, &io::ErrorKind::NotFound.into())
            })?;
            match LedgerClaim::take(&folder)?.filter(|(_, it)| it.fingerprint == self.fingerprint) {
                Some((claim, it)) => {
                    let pending = it
                        .pending
                        .iter()
                        .map(|(&id, it)| (id, (!it.is_local()).then_some(it.stage)));
                    *claimed = Some(ClaimedLedger { claim, folder, pending: pending.collect() })
                }
                None if sweep.pause().await => {}
                None => {
                    return Err(io::Error::other(format!(
                        "another sweep is using {}",
                        folder.display()
                    )));
                }
            }
        }
        Ok(claimed.iter().any(|claimed| claimed.pending.contains_key(&id)))
    }

    /// Whether a resource of a higher stage is left, though its turn has passed.
    async fn has_any_above(&self, stage: u32) -> bool {
        let claimed = self.claim.lock().await;
        claimed.iter().any(|it| it.pending.values().any(|&its| its > Some(stage)))
    }

    async fn mark_removed(&self, id: u64, at: Option<Timestamp>) -> io::Result<()> {
        let mut claimed = self.claim.lock().await;
        let Some(ClaimedLedger { claim, folder, pending }) = &mut *claimed else { return Ok(()) };
        claim.mark_removed(id, at)?;
        if pending.remove(&id).is_some() && pending.is_empty() {
            let folder = folder.clone();
            on_thread(move || tidy(&folder)).await.transpose()?;
        }
        Ok(())
    }
}

#[derive(Clone)]
pub(super) struct Removal {
    pub(super) id: u64,
    pub(super) resource: Arc<Registration>,
    pub(super) registered: Option<Timestamp>,
    pub(super) ledger: Arc<SweptLedger>,
    /// Shared by all with this description, so that no two remove it at once.
    pub(super) alone: Arc<Mutex<()>>,
}

impl Removal {
    /// As a cleanup it has a time limit, outlasts a cancellation and stops no other by failing.
    pub(super) fn defer<T: Send + Sync + 'static>(self, cx: &Cx<T>, sweep: &Arc<SweepState>) {
        let (name, sweep) = (format!("remove {}", self.resource), sweep.clone());
        cx.defer(name, async move |cx| self.run(&sweep, Cx::new(cx.into_raw())).await);
    }

    async fn run(self, sweep: &SweepState, cx: Cx<()>) -> StepResult {
        let failed = |problem: &dyn Display| StepError::without_line(problem.to_string());
        let key = self.resource.key();
        if !self.ledger.has(self.id, sweep).await.map_err(|error| failed(&error))? {
            return Ok(());
        }
        if self.resource.kind == TEMP_DIR && self.ledger.has_any_above(self.resource.stage).await {
            return Err(failed(&FOLDER_IS_NEEDED));
        }
        let _alone = self.alone.lock().await;
        let removed = loop {
            // A run that registers this name from now on waits for the removal, and must not seem outdated by it.
            let at = Timestamp::now();
            let notice = sweep.witnesses.notices().map(|notices| notices.show(key));
            match sweep.witnesses.ask(key, self.registered).await {
                Standing::Gone => break None,
                Standing::InUse(why) => {
                    drop(notice);
                    if !sweep.pause().await {
                        return Err(failed(&format_args!("it is left alone: {why}")));
                    }
                }
                Standing::Free => {
                    sweep.kinds.read(&self.resource, "sweep", "Sweep::kind")?(cx).await?;
                    sweep.witnesses.note_removed(key, at).await;
                    break Some(at);
                }
            }
        };
        let unrecorded =
            |error| failed(&format_args!("it is removed, but not recorded so: {error}"));
        self.ledger.mark_removed(self.id, removed).await.map_err(unrecorded)
    }
}
