//! Whether SIGHUP is ignored, as it is under `nohup`. Listening for it would undo that.

use std::fs;
use std::process::{Command, Stdio};

/// Asking the system itself takes `unsafe`, so this asks `/proc`, or else a child.
pub(super) fn is_ignored() -> bool {
    listed_as_ignored().unwrap_or_else(child_survives)
}

fn listed_as_ignored() -> Option<bool> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    // SIGHUP is signal 1, the lowest bit.
    Some(u128::from_str_radix(mask.trim(), 16).ok()? & 1 == 1)
}

/// A child inherits what is ignored.
fn child_survives() -> bool {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "kill -s HUP $$"]).stdin(Stdio::null());
    shell.output().is_ok_and(|output| output.status.success())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_child_tells_what_proc_does() {
        assert_eq!(Some(child_survives()), listed_as_ignored());
    }
}
