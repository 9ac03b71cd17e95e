//! Stopping a process group whose run has gone.

use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, Signal, kill_process_group};

use super::group::GRACE;
use super::members::GroupMembers;
use super::state::{AFTER_KILL, outlives_kill};

/// A group is never signalled after it was seen to be empty, since its id is then free.
const LOOK: Duration = Duration::from_millis(10);

/// Stops it with the default grace, since the ledger records no other. This blocks.
pub(crate) fn stop_orphan(group: Pid) -> io::Result<()> {
    let mut members = GroupMembers::of(group);
    let gently = [Signal::TERM, Signal::CONT];
    for (signals, patience) in [(&gently[..], GRACE), (&[Signal::KILL], AFTER_KILL)] {
        // If it refuses, that shows when it does not go.
        signals.iter().for_each(|&signal| _ = kill_process_group(group, signal));
        let limit = Instant::now() + patience;
        while members.any() && Instant::now() < limit {
            thread::sleep(LOOK);
        }
        if !members.any() {
            return Ok(());
        }
    }
    Err(io::Error::other(outlives_kill(group)))
}
