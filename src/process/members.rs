//! Whether anything in a group still runs, and stopping a group whose run has gone.

use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

use super::state::{AFTER_KILL, GRACE, outlives_kill};
use super::system::{self, ProcessStat};

/// A group is never signalled after it was seen to be empty, since its id is then free.
const LOOK: Duration = Duration::from_millis(10);

/// Tells, again and again, whether anything in a group still runs.
pub(super) struct GroupMembers {
    group: Pid,
    /// One that ran at the last look. While it does, the other processes need not be read.
    live: Option<u32>,
}

impl GroupMembers {
    pub(super) fn of(group: Pid) -> Self {
        Self { group, live: None }
    }

    /// In doubt, it says that there are some.
    pub(super) fn any(&mut self) -> bool {
        // In a container with no init, nobody reaps an orphan, and its zombie stays in the group.
        test_kill_process_group(self.group) != Err(Errno::SRCH)
            && !self.are_all_zombies().unwrap_or(false)
    }

    fn are_all_zombies(&mut self) -> io::Result<bool> {
        let is_member = |it: &ProcessStat| it.group.try_into() == Ok(self.group.as_raw_pid());
        let known = self.live.map(system::process).transpose()?.flatten();
        if known.is_some_and(|it| is_member(&it) && !it.is_zombie) {
            return Ok(false);
        }
        let members: Vec<_> = system::all_processes()?.into_iter().filter(is_member).collect();
        self.live = members.iter().find(|it| !it.is_zombie).map(|it| it.id);
        Ok(!members.is_empty() && self.live.is_none())
    }
}

/// Stops a group with the default grace, since the ledger records no other. This blocks.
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
