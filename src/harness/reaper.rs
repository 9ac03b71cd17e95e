//! What a worker becomes if it leaves servers running for other processes to take over.
//!
//! It stays their parent, and so learns how each of them ends. It starts its program afresh for that,
//! which ends the test's threads and closes its files.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::{env, io};

use super::arguments::{REAPER, again_as};
use super::link::{Sender, ToWatcher};
use crate::process::Unreaped;

/// Returns only if this process has no such server, or cannot stay. The `link` closes once the reaper is ready.
pub(super) fn take_over(link: &Sender) -> io::Result<()> {
    let Some(folders) = Unreaped::folders().filter(|_| !reports_at_exit()) else { return Ok(()) };
    let mut command = again_as(REAPER, &serde_json::to_string(&folders)?);
    command.stdin(link.descriptor()?).process_group(0);
    link.send(&ToWatcher::Stays);
    Err(command.exec())
}

/// Whether this process is under coverage or a sanitizer, which report only when it exits.
fn reports_at_exit() -> bool {
    let is_theirs = |name: &str| name == "LLVM_PROFILE_FILE" || name.ends_with("SAN_OPTIONS");
    // Stable Rust has no `cfg` for a sanitizer.
    option_env!("RUSTFLAGS").is_some_and(|flags| flags.contains("sanitizer="))
        || env::vars_os().any(|(name, _)| name.to_str().is_some_and(is_theirs))
}

/// Ends with the last of the servers.
pub(super) fn main(folders: &str) -> io::Result<()> {
    let servers = Unreaped::in_folders(&serde_json::from_str::<Vec<PathBuf>>(folders)?);
    env::set_current_dir("/")?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    servers.reap();
    Ok(())
}
