//! Where a test's reports go.

use std::path::{self, Component, Path, PathBuf};
use std::{env, fs, io};

use super::settings::EnvSettings;
use crate::hash;
use crate::output::file::cannot;
use crate::output::find::{self, ATTEMPT};
use crate::output::folder::{EARLIER, REPORT, next_earlier};
use crate::report::Report;
use crate::text::slug;

/// The report folder of one attempt of one shard of one test.
pub(super) struct TestFolder {
    /// The name of the test's run.
    pub(super) run: String,
    pub(super) shard: Option<(usize, usize)>,
    pub(super) folder: PathBuf,
    /// The folder of its first attempt.
    first: PathBuf,
}

impl TestFolder {
    pub(super) fn new(root: &Path, suite: &str, test: &str, settings: &EnvSettings) -> Self {
        let shard = settings.shard.map(|shard| (shard.index, shard.of));
        let mut name = folder_name(test);
        if let Some((index, of)) = shard {
            name += &format!(".shard-{index}-of-{of}");
        }
        let first = root.join(folder_name(suite)).join(&name);
        let folder = match settings.attempt {
            0 | 1 => first.clone(),
            attempt => first.with_file_name(format!("{name}{ATTEMPT}{attempt}")),
        };
        Self { run: format!("{suite}::{test}"), shard, folder, first }
    }

    pub(super) fn page(&self) -> PathBuf {
        self.folder.join("report.html")
    }

    pub(super) fn junit(&self) -> PathBuf {
        self.folder.join("junit.xml")
    }

    /// Whether a folder, wherever it is, is named as an attempt of this test and shard is.
    pub(super) fn is_like(&self, folder: &Path) -> bool {
        Path::new(&find::attempt_of(folder).0).file_name() == self.first.file_name()
    }

    /// Saves `stand_in`, and moves aside all that an earlier run left, which could otherwise pass
    /// for this one's result.
    pub(super) fn claim(&self, stand_in: &Report) -> io::Result<()> {
        stand_in.save(&self.folder)?;
        // Saving moved these with their report, unless they had none.
        remove(&self.page())?;
        remove(&self.junit())?;
        let Some(suite) = self.first.parent().filter(|_| self.folder == self.first) else {
            return Ok(());
        };
        let mut retries = find::list(suite)?;
        retries.retain(|folder| *folder != self.first && self.is_like(folder));
        retries.sort_by_key(|folder| find::attempt_of(folder).1);
        for retry in retries {
            fs::create_dir_all(self.folder.join(EARLIER))?;
            fs::rename(retry, next_earlier(&self.folder))?;
        }
        Ok(())
    }

    /// Makes way for the real report. The stand-in would otherwise be kept as an earlier run.
    pub(super) fn remove_stand_in(&self) -> io::Result<()> {
        remove(&self.folder.join(REPORT))
    }
}

fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            Err(cannot("remove", file, &error))
        }
        _ => Ok(()),
    }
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

/// `laneway` in the target folder that this binary was built in, if it is still there.
pub(super) fn default_root() -> PathBuf {
    let built_in = env::current_exe().ok().and_then(|binary| {
        let kind =
            binary.parent().filter(|kind| kind.ends_with("deps") || kind.ends_with("examples"));
        let above_profile = kind?.parent()?.parent()?;
        // With `--target` that is the platform's folder. Cargo leaves this file in the one above.
        let is_top = |folder: &&Path| folder.join(".rustc_info.json").is_file();
        Some(above_profile.ancestors().take(2).find(is_top).unwrap_or(above_profile).to_owned())
    });
    let named = || env::var_os("CARGO_TARGET_DIR").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let root = built_in.or_else(named).unwrap_or_else(|| "target".into()).join("laneway");
    path::absolute(&root).unwrap_or(root)
}
