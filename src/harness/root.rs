//! Finding this program, and its target folder, in which reports go by default.

use std::env;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use serde::Deserialize;

/// What `cargo metadata` says.
#[derive(Deserialize)]
struct CargoFolders {
    target_directory: PathBuf,
    /// Where test binaries are built, which `build.build-dir` sets.
    build_directory: PathBuf,
}

/// `laneway` in the workspace's target folder.
///
/// No one source knows it. Cargo's metadata misses a `--target-dir` on the command line, and the
/// binary's path misleads under `build.build-dir` and in an archive of nextest's.
pub(super) fn default_root() -> PathBuf {
    let workspace = variable("NEXTEST_WORKSPACE_ROOT");
    let cargo = ask_cargo(workspace.as_deref());
    let configured = cargo.as_ref().and_then(|cargo| cargo.build_directory.canonicalize().ok());
    let target = built_in()
        .filter(|folder| folder.canonicalize().ok() != configured)
        .or(cargo.map(|cargo| cargo.target_directory))
        .unwrap_or_else(|| {
            let target = variable("CARGO_TARGET_DIR").unwrap_or("target".into());
            workspace.unwrap_or_default().join(target)
        });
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
        .output();
    serde_json::from_slice(&output.ok()?.stdout).ok()
}

/// The folder that this binary was built in, if it is still there. Cargo keeps a file at its top.
fn built_in() -> Option<PathBuf> {
    let binary = env::current_exe().ok()?;
    binary.ancestors().find(|folder| folder.join(".rustc_info.json").is_file()).map(Into::into)
}

/// A build may have replaced the file since this process started, and Linux still has the old one.
#[cfg(unix)]
pub(super) fn own_program() -> PathBuf {
    let file = env::current_exe().ok().filter(|file| file.exists());
    file.unwrap_or_else(|| Path::new("/proc/self/exe").to_owned())
}
