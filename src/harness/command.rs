//! The command that runs one test again, for a summary to print.

use std::env;
use std::path::Path;

use crate::redact::Secrets;
use crate::text::shell_word;
use crate::variables::{self, FlagValue, SETTINGS, flag_of};

pub(super) struct TestCommand<'a> {
    /// The test's source, as the compiler was given it.
    pub(super) file: &'a str,
    pub(super) test: &'a str,
    pub(super) is_ignored: bool,
    pub(super) secrets: &'a Secrets,
}

impl TestCommand<'_> {
    /// It has all the settings as flags, but `more` in place of those that are `left_out`.
    pub(super) fn with(&self, left_out: &[&str], more: &str) -> String {
        let program = || shell_word(&env::current_exe().unwrap_or_default().to_string_lossy());
        let mut words =
            vec![cargo_command(self.file).unwrap_or_else(program), shell_word(self.test)];
        words.push(if self.is_ignored { "--exact --ignored" } else { "--exact" }.to_owned());
        let flag = |&(name, kind, _): &(&str, FlagValue, &str)| {
            let is_shown = !left_out.contains(&name) && !matches!(kind, FlagValue::Secret);
            let value = variables::value(name).filter(|_| is_shown)?;
            Some(format!(
                "--{}={}",
                flag_of(name),
                shell_word(&self.secrets.mask(&value.to_string_lossy()))
            ))
        };
        words.extend(SETTINGS.iter().filter_map(flag).chain([more.to_owned()]));
        words.join(" ")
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
        std::fs::read_to_string(format!("/proc/{}/cmdline", std::os::unix::process::parent_id()))
            .unwrap_or_default();
    #[cfg(not(target_os = "linux"))]
    let given = "";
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
