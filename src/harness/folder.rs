//! Where a test's reports go.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;

use super::other_runs;
use super::settings::EnvSettings;
use crate::file::{list, remove};
use crate::hash;
use crate::report::{Distribution, Header, Report, Selection, Shard};
use crate::store::LedgerContents;
use crate::store::find::{self, ATTEMPT, STRESS};
use crate::store::folder::{EARLIER, OUTPUT, PAGE, REPORT, RUN_FILES, next_earlier};
use crate::text::slug;

const JUNIT: &str = "junit.xml";

/// The report folder of one attempt of one test, in one shard or process.
#[derive(Clone)]
pub(super) struct TestFolder {
    /// The name of the test's run.
    pub(super) run: String,
    pub(super) shard: Option<(usize, usize)>,
    distribution: Option<Distribution>,
    pub(super) folder: PathBuf,
    /// The folder of its first attempt, in the first iteration if it is repeated.
    first: PathBuf,
    /// With a bad variable it cannot tell which run is its own, so it leaves them all in place.
    displaces_other_runs: bool,
}

impl TestFolder {
    pub(super) fn new(root: &Path, suite: &str, test: &str, settings: &EnvSettings) -> Self {
        let shard = settings.shard.map(|shard| (shard.index, shard.of));
        let mut name = folder_name(test);
        if let Some((index, of)) = shard {
            name += &format!(".shard-{index}-of-{of}");
        }
        let distribution = settings.distribution();
        if let Some(Distribution { run_id, process: Some(process), .. }) = &distribution {
            name += &other_runs::suffix(run_id, &folder_name(process));
        }
        let first = folder_of_suite(root, suite).join(&name);
        for (infix, number) in [(STRESS, settings.iteration), (ATTEMPT, settings.attempt)] {
            if number > 1 {
                name += &format!("{infix}{number}");
            }
        }
        let folder = first.with_file_name(name);
        Self {
            run: format!("{suite}::{test}"),
            shard,
            distribution,
            folder,
            first,
            displaces_other_runs: settings.problems.is_empty(),
        }
    }

    /// The folder of its first attempt.
    pub(super) fn first(&self) -> &Path {
        &self.first
    }

    pub(super) fn page(&self) -> PathBuf {
        self.folder.join(PAGE)
    }

    pub(super) fn junit(&self) -> PathBuf {
        self.folder.join(JUNIT)
    }

    pub(super) fn has_all_reports(&self) -> bool {
        [self.folder.join(REPORT), self.page(), self.junit()].iter().all(|file| file.exists())
    }

    /// The report's summary, and the paths of its files.
    pub(super) fn summary(&self, report: &Report) -> String {
        let mut text = format!("{report}\n");
        let (folder, output) = (self.folder.clone(), self.folder.join(OUTPUT));
        let files = [
            ("Report", folder),
            ("Page", self.page()),
            ("JUnit", self.junit()),
            ("Output", output),
        ];
        for (label, path) in files.iter().filter(|(_, path)| path.exists()) {
            text += &format!("\n{:8}{}", format!("{label}:"), path.display());
        }
        text
    }

    /// The folders of this test in any shard, process, attempt or iteration.
    pub(super) fn kin(&self) -> Vec<PathBuf> {
        let test = |folder: &Path| {
            folder.file_name()?.to_string_lossy().split('.').next().map(ToOwned::to_owned)
        };
        let mut all = self.first.parent().and_then(|suite| list(suite).ok()).unwrap_or_default();
        let is_generated = |folder: &Path| {
            let name = folder.file_name().unwrap_or_default().to_string_lossy();
            let mut suffixes = name.split('.').skip(1).map(|it| it.split('-').next());
            suffixes
                .all(|it| matches!(it, Some("shard" | "run" | "process" | "stress" | "attempt")))
        };
        all.retain(|folder| test(folder) == test(&self.first) && is_generated(folder));
        all
    }

    /// Whether a folder, wherever it is, is named as an attempt of this test and shard is.
    pub(super) fn is_like(&self, folder: &Path) -> bool {
        self.iteration_and_attempt(folder).is_some()
    }

    /// Whether it is named as a later iteration of a stress run of this test and shard is.
    pub(super) fn is_repeated_in(&self, folder: &Path) -> bool {
        let is_distributed_again = other_runs::is_of_other_run(&self.first, folder)
            && folder.file_name().is_some_and(|name| name.to_string_lossy().contains(STRESS));
        is_distributed_again
            || self.iteration_and_attempt(folder).is_some_and(|(iteration, _)| iteration > 1)
    }

    fn iteration_and_attempt(&self, folder: &Path) -> Option<(u32, u32)> {
        let (path, attempt) = find::attempt_of(folder);
        let name = Path::new(&path).file_name()?.to_str()?;
        match name.strip_prefix(self.first.file_name()?.to_str()?)? {
            "" => Some((1, attempt)),
            rest => Some((rest.strip_prefix(STRESS)?.parse().ok()?, attempt)),
        }
    }

    /// The report of a run that has not started, and so has not passed.
    pub(super) fn stand_in(&self) -> Report {
        let shard = self.shard.map(|(index, of)| Shard { index, of });
        let selection = Selection { shard, ..Selection::default() };
        let name = self.run.as_str().into();
        Report::new(Header {
            name,
            started: Timestamp::now(),
            seed: 0,
            jitter: None,
            selection,
            plans: Default::default(),
            rehearsal: false,
            distribution: self.distribution.clone(),
        })
    }

    /// Saves `stand_in`, and moves aside all that an earlier run left, which could otherwise pass
    /// for this one's result.
    pub(super) fn claim(&self, stand_in: &Report) -> io::Result<()> {
        stand_in.save(&self.folder)?;
        // Saving moved these with their report, unless they had none.
        remove(&self.page())?;
        remove(&self.junit())?;
        remove(&self.folder.join(OUTPUT))?;
        let Some(suite) = self.first.parent().filter(|_| self.folder == self.first) else {
            return Ok(());
        };
        let mut retries = list(suite)?;
        retries.retain(|folder| *folder != self.first && self.is_like(folder));
        retries.sort_by_key(|folder| self.iteration_and_attempt(folder));
        for retry in retries {
            fs::create_dir_all(self.folder.join(EARLIER))?;
            fs::rename(retry, next_earlier(&self.folder))?;
        }
        if self.displaces_other_runs { other_runs::move_aside(&self.folder) } else { Ok(()) }
    }

    /// Removes the JUnit files of earlier attempts, which CI would collect as failures of a test that
    /// has passed since. Their reports and pages stay.
    pub(super) fn supersede_attempts(&self) -> io::Result<()> {
        let (first, attempt) = find::attempt_of(&self.folder);
        // Until this attempt has a file, the last one's is the only sign of a failure.
        (1..attempt).filter(|_| self.junit().exists()).try_for_each(|earlier| {
            let mut folder = first.clone();
            if earlier > 1 {
                folder.push(format!("{ATTEMPT}{earlier}"));
            }
            remove(&Path::new(&folder).join(JUNIT))
        })
    }

    /// Deletes the files of its latest run, unless that has left something. Earlier runs stay.
    pub(super) fn discard(&self) {
        if LedgerContents::read(&self.folder).is_none_or(|ledger| ledger.is_settled()) {
            for path in RUN_FILES.map(|name| self.folder.join(name)) {
                let _ =
                    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            }
            let _ = fs::remove_dir(&self.folder);
        }
    }
}

pub(super) fn folder_of_suite(root: &Path, suite: &str) -> PathBuf {
    root.join(folder_name(suite))
}

/// The name itself if it is safe on any file system, or else a slug made unique by a hash.
fn folder_name(name: &str) -> String {
    let slug = slug(name).replace('.', "_").to_ascii_lowercase();
    if slug == name && name != EARLIER {
        return slug;
    }
    format!("{slug}-{:08x}", hash::stable(0, &[name]) as u32)
}

/// A name for a test file that is the same however its binary is run, and that tells apart the
/// packages of a workspace: `tests/e2e.rs` is `e2e`, and `api/tests/e2e/main.rs` is `api-e2e`.
pub(super) fn suite_name(file: &str) -> String {
    let file = Path::new(file).with_extension("");
    let parts = file.components().filter_map(|part| match part {
        Component::Normal(part) => part.to_str(),
        _ => None,
    });
    let parts: Vec<_> = parts.filter(|part| !matches!(*part, "tests" | "main")).collect();
    if parts.is_empty() { "tests".to_owned() } else { parts.join("-") }
}
