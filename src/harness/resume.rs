//! `--resume` and its kin: where a test's state is, and the commands that go on from it.

use std::path::{Path, PathBuf};
use std::{env, io};

use super::command::TestCommand;
use super::folder::TestFolder;
use super::leftovers;
use super::settings::ResumeFlags;
use crate::analysis::digest::SweepCommand;
use crate::file::make_private_folder;
use crate::hash;
use crate::report::Leftovers;
use crate::run::Run;
use crate::store::folder::is_live;
use crate::store::{LedgerContents, is_state};
use crate::text::Plain;
use crate::variables::{FROM, RESUME, UNTIL};

impl ResumeFlags {
    pub(super) fn apply(
        &self,
        mut run: Run,
        states: &StateFolders,
        place: &TestFolder,
    ) -> io::Result<Run> {
        if self.is_on() {
            make_private_folder(&states.root)?;
            run = run.resume(states.of_test(place));
        }
        run = self.from.iter().fold(run, Run::from_step);
        Ok(self.until.iter().fold(run, Run::until_step))
    }
}

/// Where the saved states of a test file are. That is never under the folder that CI uploads.
pub(super) struct StateFolders {
    root: PathBuf,
    pub(super) suite: PathBuf,
}

impl StateFolders {
    /// `reports` is the file's own folder of reports. What lies beside a folder that the user has chosen is
    /// unknown, so its states are among the temporary files.
    pub(super) fn new(reports: &Path, is_chosen: bool) -> Self {
        let (above, name) =
            (reports.parent().unwrap_or(reports), reports.file_name().unwrap_or_default());
        let root = match is_chosen {
            true => env::temp_dir().join(format!(
                "laneway-state-{:016x}",
                hash::stable(0, &[&above.to_string_lossy()])
            )),
            false => above.with_file_name("laneway-state"),
        };
        Self { suite: root.join(name), root }
    }

    pub(super) fn of_test(&self, place: &TestFolder) -> PathBuf {
        self.suite.join(place.first().file_name().unwrap_or_default())
    }

    /// What a resume of the test holds.
    pub(super) fn held_for(&self, place: &TestFolder) -> Option<Leftovers> {
        let folder = self.of_test(place);
        let mut ledger = LedgerContents::read(&folder)?;
        ledger.origin.program = leftovers::origin().program;
        Some(ledger.into_leftovers(&folder))
    }

    /// Removes the folders above the states, if there are none.
    pub(super) fn tidy(&self) {
        let _ = std::fs::remove_dir(&self.suite).and_then(|()| std::fs::remove_dir(&self.root));
    }

    /// The end of the summary of a test whose state is there to go on from.
    pub(super) fn advice(&self, place: &TestFolder, command: &TestCommand<'_>) -> String {
        let folder = self.of_test(place);
        if !is_state(&folder) || is_live(&folder) {
            return String::new();
        }
        let sweep = SweepCommand::line(&folder, &leftovers::origin().program.unwrap_or_default());
        let resume = command.with(&[RESUME, FROM, UNTIL], "--resume");
        format!("\nTo go on, run: {}\nTo clean up and start afresh, run: {sweep}", Plain(&resume))
    }
}
