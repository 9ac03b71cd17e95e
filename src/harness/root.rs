//! Finding the target folder, in which reports go by default.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

/// What `cargo metadata` says.
#[derive(Deserialize)]
struct CargoFolders {
    target_directory: PathBuf,
    /// Where test binaries are built, which `build.build-dir` sets.
    build_directory: Option<PathBuf>,
}

/// `laneway` in the workspace's target folder.
pub(super) fn default_root() -> PathBuf {
    let named = || variable("CARGO_TARGET_DIR");
    let workspace = variable("NEXTEST_WORKSPACE_ROOT");
    let target = match (ask_cargo(workspace.as_deref()), built_in()) {
        // Only the binary's path tells of a `--target-dir` on cargo's command line.
        (Some(cargo), Some(folder)) if !cargo.builds_in(&folder) => folder,
        (Some(cargo), _) => cargo.target_directory,
        (None, Some(folder)) => folder,
        (None, None) => workspace.unwrap_or_default().join(named().unwrap_or("target".into())),
    };
    let root = target.join("laneway");
    path::absolute(&root).unwrap_or(root)
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// `None` unless cargo or nextest started this binary, on a machine that has cargo.
fn ask_cargo(workspace: Option<&Path>) -> Option<CargoFolders> {
    let package = variable("CARGO_MANIFEST_DIR")?;
    let output = Command::new(variable("CARGO")?)
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .current_dir(workspace.unwrap_or(&package))
        .stdin(Stdio::null())
        .output();
    serde_json::from_slice(&output.ok()?.stdout).ok()
}

impl CargoFolders {
    fn builds_in(&self, folder: &Path) -> bool {
        let build = self.build_directory.as_ref().unwrap_or(&self.target_directory);
        let real = |path: &Path| path.canonicalize().ok();
        real(build).is_some_and(|build| Some(build) == real(folder))
    }
}

/// The folder that this binary was built in, if it is still there.
fn built_in() -> Option<PathBuf> {
    let binary = env::current_exe().ok()?;
    let above: Vec<_> = binary.ancestors().skip(1).collect();
    let above_profile = match above[..] {
        [kind, _, top, ..] if kind.ends_with("deps") || kind.ends_with("examples") => top,
        // Cargo's new layout is `<profile>/build/<package>/<hash>/out`.
        [out, _, _, build, _, top, ..] if out.ends_with("out") && build.ends_with("build") => top,
        _ => return None,
    };
    // With `--target` that is the platform's folder, and the top is the one above.
    let top_with = |file| above_profile.ancestors().take(2).find(|top| top.join(file).is_file());
    // nextest deletes an archive that it has unpacked.
    let is_archive = top_with("nextest/binaries-metadata.json").is_some();
    (!is_archive).then(|| top_with(".rustc_info.json").unwrap_or(above_profile).to_owned())
}
