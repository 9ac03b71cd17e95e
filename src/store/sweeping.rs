//! What sweeps and runs do to the same folders: telling each other of a removal, and tidying up.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::folder::{REPORT, earlier_runs, is_live, is_locked};
use super::late_secrets::mask_again;
use super::ledger::{LedgerClaim, LedgerContents, ResourceKey};
use crate::file::{create, list};
use crate::hash;
use crate::redact::Secrets;

/// In a folder that is being swept, this has a folder for each sweep, with a file for each removal.
const SWEEPS: &str = ".sweeping";
/// Its sweep holds a lock on this file.
const LOCK: &str = "lock";

/// Where a sweep shows the runs under a folder what it is removing.
///
/// A sweep shows a removal and then reads the ledgers. A run writes its ledger and then looks here. So
/// if both want one name, at least one sees the other.
pub(crate) struct SweepNotices {
    folder: PathBuf,
    lock: Option<File>,
}

/// Takes the notice back when it is dropped.
pub(crate) struct RemovalNotice(PathBuf);

impl SweepNotices {
    pub(crate) fn open(root: &Path) -> io::Result<Self> {
        let folder = root.join(SWEEPS).join(hash::random());
        // Another sweep may remove the parent just then.
        let lock = create(&folder.join(LOCK)).or_else(|_| create(&folder.join(LOCK)))?;
        lock.lock()?;
        Ok(Self { folder, lock: Some(lock) })
    }

    pub(crate) fn show(&self, key: ResourceKey) -> RemovalNotice {
        let path = self.folder.join(key.0.to_string());
        let _ = create(&path);
        RemovalNotice(path)
    }
}

impl Drop for SweepNotices {
    /// It takes those of killed sweeps with it.
    fn drop(&mut self) {
        // Windows does not remove the folder of an open file.
        self.lock.take();
        let all = self.folder.parent().expect("it was joined to that");
        let is_over =
            |sweep: &PathBuf| *sweep == self.folder || is_locked(&sweep.join(LOCK)) == Some(false);
        list(all)
            .into_iter()
            .flatten()
            .filter(is_over)
            .for_each(|sweep| _ = fs::remove_dir_all(sweep));
        let _ = fs::remove_dir(all);
    }
}

impl Drop for RemovalNotice {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Whether a sweep of this report folder, or of one above it, is removing that resource.
pub(crate) fn is_being_swept(folder: &Path, key: ResourceKey) -> bool {
    let folder = folder.canonicalize().unwrap_or_default();
    let mut sweeps =
        folder.ancestors().flat_map(|above| list(&above.join(SWEEPS)).unwrap_or_default());
    sweeps.any(|sweep| {
        sweep.join(key.0.to_string()).exists() && is_locked(&sweep.join(LOCK)) == Some(true)
    })
}

/// Strikes off what the folder's earlier runs have left and its own run has since removed, and deletes
/// the private folders that are no longer needed. This blocks.
pub(crate) fn tidy_after_run(folder: &Path) -> io::Result<()> {
    let Some(own) = LedgerContents::read(folder) else { return Ok(()) };
    for earlier in earlier_runs(folder).into_iter().filter(|_| !own.removed.is_empty()) {
        if strike_off(&earlier, &own)? {
            tidy(&earlier)?;
        }
    }
    strike_off_saved_states(folder, &own)?;
    own.private().filter(|_| own.is_settled()).map_or(Ok(()), |private| private.remove(folder))
}

/// Tells the other saved states of its test file what the ledger in `folder` has removed, since they may list
/// the same names, and must not be resumed on them. This blocks.
pub(super) fn strike_off_saved_states(folder: &Path, own: &LedgerContents) -> io::Result<()> {
    let is_news = own.origin.is_of_this_machine() && !own.removed.is_empty();
    let above = own.origin.saved_states.iter().filter(|_| is_news);
    let states = above.flat_map(|it| list(it.as_ref()).unwrap_or_default());
    let mut others = states.filter(|it| it.canonicalize().ok() != folder.canonicalize().ok());
    others.try_for_each(|state| strike_off(&state, own).map(drop))
}

/// Marks as removed what the ledger in `folder` lists and `later` has removed since, and says whether
/// there was any. This blocks.
fn strike_off(folder: &Path, later: &LedgerContents) -> io::Result<bool> {
    let outdated = |it: &LedgerContents| -> Vec<_> {
        it.pending.keys().copied().filter(|&id| it.is_outdated(id, &later.removed)).collect()
    };
    if LedgerContents::read(folder).is_some_and(|it| !outdated(&it).is_empty())
        && let Some((claim, contents)) = LedgerClaim::take(folder)?
    {
        outdated(&contents).into_iter().try_for_each(|id| claim.mark_removed(id, None))?;
        return Ok(true);
    }
    Ok(false)
}

/// Does for an ended run what it could not: masks the secrets that came late, if it was killed, and
/// deletes its private folder once nothing is left. This blocks.
pub(crate) fn tidy(folder: &Path) -> io::Result<()> {
    let Some(ledger) = LedgerContents::read(folder).filter(|_| !is_live(folder)) else {
        return Ok(());
    };
    let Some(private) = ledger.private() else { return Ok(()) };
    if !folder.join(REPORT).exists() {
        mask_again(&Secrets::of(private.secrets()), Some(folder), None)?;
    }
    // The private folder of a copy is the original's.
    let home = ledger.origin.folder.iter().map(PathBuf::from);
    let mut others = home.flat_map(|home| earlier_runs(&home).into_iter().chain([home]));
    let is_original = |other: PathBuf| {
        other.canonicalize().ok() != folder.canonicalize().ok()
            && LedgerContents::read(&other)
                .is_some_and(|it| it.origin.private == ledger.origin.private)
    };
    if ledger.is_settled() && !others.any(is_original) { private.remove(folder) } else { Ok(()) }
}
