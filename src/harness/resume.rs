//! `--resume` and its kin: where a test's state is, and the commands that go on from it.

use std::path::{Path, PathBuf};
use std::{env, io};

use super::folder::TestFolder;
use super::leftovers;
use crate::file::make_private_folder;
use crate::hash;
use crate::report::Leftovers;
use crate::run::Run;
use crate::store::folder::is_live;
use crate::store::{LedgerContents, is_state};
use crate::text::{Plain, shell_word};

#[derive(Clone, Default, clap::Args)]
pub(super) struct ResumeFlags {
    /// Keep what a failed test has made, and go on from where an earlier run of it stopped
    #[arg(long)]
    resume: bool,
    /// Resume, but run this step and all after it again
    #[arg(long, value_name = "STEP")]
    from: Option<String>,
    /// Resume, and stop once this step has passed
    #[arg(long, value_name = "STEP")]
    until: Option<String>,
}

impl ResumeFlags {
    pub(super) fn is_on(&self) -> bool {
        self.resume || self.from.is_some() || self.until.is_some()
    }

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

    /// The end of the summary of a test whose state is there to go on from. `file` is the test's source.
    pub(super) fn advice(&self, place: &TestFolder, file: &str, test: &str) -> String {
        let folder = self.of_test(place);
        if !is_state(&folder) || is_live(&folder) {
            return String::new();
        }
        let program = shell_word(&leftovers::origin().program.unwrap_or_default());
        let start = cargo_command(file).unwrap_or_else(|| program.clone());
        let (test, folder) = (shell_word(test), shell_word(&folder.to_string_lossy()));
        let lines = [
            format!("To go on, run: {start} {test} --exact --resume"),
            format!("To clean up and start afresh, run: LANEWAY_SWEEP={folder} {program}"),
        ];
        lines.map(|line| format!("\n{}", Plain(&line))).concat()
    }
}

/// The command that builds and runs this binary, if cargo has started it.
fn cargo_command(file: &str) -> Option<String> {
    let (package, binary) = (env::var("CARGO_PKG_NAME").ok()?, env::current_exe().ok()?);
    // A binary's name has an underscore for each hyphen of its target's.
    let (target, _) = binary.file_stem()?.to_str()?.rsplit_once('-')?;
    let mut names = Path::new(file).ancestors().filter_map(|part| part.file_stem()?.to_str());
    let target = names.find(|name| name.replace('-', "_") == target).unwrap_or(target);
    #[cfg(target_os = "linux")]
    let given =
        std::fs::read_to_string(format!("/proc/{}/cmdline", std::os::unix::process::parent_id()));
    #[cfg(not(target_os = "linux"))]
    let given = io::Result::Ok(String::new());
    let given = given.unwrap_or_default();
    let mut flags = build_flags(given.split('\0'));
    if flags.is_empty() && binary.iter().any(|part| part == "release") {
        flags.push("--release");
    }
    let words =
        [&["cargo", "test", "-p", &package, "--test", target], &flags[..], &["--"]].concat();
    Some(words.into_iter().map(shell_word).collect::<Vec<_>>().join(" "))
}

/// Those of cargo's arguments that decide how a test is built.
fn build_flags<'a>(arguments: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    const ALONE: &[&str] = &["--all-features", "--no-default-features", "--release", "-r"];
    const WITH_VALUE: &[&str] = &[
        "--features",
        "-F",
        "--profile",
        "--target",
        "--target-dir",
        "--manifest-path",
        "--config",
    ];
    let (mut arguments, mut flags) = (arguments.take_while(|it| *it != "--"), Vec::new());
    while let Some(word) = arguments.next() {
        let name = word.split('=').next().unwrap_or(word);
        if ALONE.contains(&word) || WITH_VALUE.contains(&name) || word.starts_with("-F") {
            flags.push(word);
            flags.extend(WITH_VALUE.contains(&word).then(|| arguments.next()).flatten());
        }
    }
    flags
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_flags_of_the_build_are_passed_on() {
        let line = "cargo test name -q -Fa --features b --profile=ci --test e2e -r -- --target x";
        assert_eq!(
            super::build_flags(line.split(' ')).join(" "),
            "-Fa --features b --profile=ci -r"
        );
    }
}
