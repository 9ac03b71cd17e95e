//! What a test's runs have left, and which of that may be removed without anybody asking.

use std::path::{Path, PathBuf};

use super::folder::TestFolder;
use crate::analysis::digest::LeftBehind;
use crate::output::write_left_behind;
use crate::report::Leftovers;
use crate::store::find::run_folders;
use crate::store::folder::is_live;
use crate::store::{LedgerContents, LedgerOrigin, tidy};
use crate::text::displayed;

/// What the ledgers of this binary's runs say of themselves.
pub(super) fn origin() -> LedgerOrigin {
    let program = std::env::current_exe().ok().map(|path| path.display().to_string());
    LedgerOrigin { program, ..LedgerOrigin::default() }
}

/// The ended runs of one test that have left something, each with its folder.
pub(super) struct EndedRuns(Vec<(PathBuf, LedgerContents)>);

impl EndedRuns {
    /// `place`'s own run counts as ended if `has_ended`, since a child that it was just starting may still
    /// hold its lock.
    pub(super) fn of(place: &TestFolder, has_ended: bool) -> Self {
        let kin = place.kin().into_iter().filter_map(|folder| run_folders(&folder).ok());
        let left = kin.flat_map(|found| found.reports).filter_map(|folder| {
            // If that fails, a sweep that is asked for says why.
            let _ = tidy(&folder);
            let ledger = LedgerContents::read(&folder).filter(|it| !it.is_settled())?;
            ((has_ended && folder == place.folder) || !is_live(&folder)).then_some((folder, ledger))
        });
        Self(left.collect())
    }

    /// The folders of those that keep nothing, and that were written on this machine and in this place.
    /// A copy's resources are somebody else's.
    pub(super) fn unasked(&self, place: &TestFolder) -> Vec<PathBuf> {
        let suite = place.folder.parent().and_then(|it| it.canonicalize().ok());
        let suite = suite.map(|suite| PathBuf::from(suite.display().to_string()));
        let is_own = |folder: &Path, origin: &LedgerOrigin| {
            let written = Path::new(origin.folder.as_deref().unwrap_or_default());
            // A later run moves any of the test's folders into its own `earlier`.
            let is_moved = folder.parent() != place.folder.parent();
            (origin.is_of_this_machine() && written.parent() == suite.as_deref())
                && (is_moved || written.file_name() == folder.file_name())
        };
        let own = self.0.iter().filter(|(folder, it)| {
            is_own(folder, &it.origin) && !it.origin.is_kept && !it.pending.is_empty()
        });
        own.filter_map(|(folder, _)| folder.canonicalize().ok()).collect()
    }

    /// A section for the summary of `place`'s own run, or nothing if the others have left nothing. `held` is what
    /// saved states hold.
    pub(super) fn of_others(
        self,
        place: &TestFolder,
        held: impl Iterator<Item = Leftovers>,
    ) -> String {
        let others = self.0.into_iter().filter(|(folder, _)| *folder != place.folder);
        let others = others.map(|(folder, mut ledger)| {
            // The binary that wrote it may be gone.
            ledger.origin.program = origin().program;
            ledger.into_leftovers(&folder)
        });
        let others: Vec<_> = others.chain(held).collect();
        let title = "Left behind by earlier runs of this test";
        displayed(|f| write_left_behind(f, title, LeftBehind::of(&others))).to_string()
    }
}
