//! Stopping a process group whose run has gone.

use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};

use super::group::GRACE;
use super::members::has_members;
use super::state::AFTER_KILL;

/// A group is never signalled after it was seen to be empty, since its id is then free.
const LOOK: Duration = Duration::from_millis(10);

/// Stops it as its lane would have. This blocks.
pub(crate) fn stop_orphan(group: Pid) -> Result<(), String> {
    let gently = [Signal::TERM, Signal::CONT];
    for (signals, patience) in [(&gently[..], GRACE), (&[Signal::KILL], AFTER_KILL)] {
        // If it refuses, that shows when it does not go.
        signals.iter().for_each(|&signal| _ = kill_process_group(group, signal));
        let limit = Instant::now() + patience;
        while has_members(group) && Instant::now() < limit {
            thread::sleep(LOOK);
        }
        if !has_members(group) {
            return Ok(());
        }
    }
    Err(format!(
        "process group {group} is still there after SIGKILL: it is stuck, or another user's"
    ))
}
