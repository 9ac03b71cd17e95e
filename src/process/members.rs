//! Whether anything in a group still runs, and stopping a group whose run has gone.

use std::collections::HashSet;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::os;
use super::signal::{Signal, StopRule};
use super::state::{AFTER_KILL, outlives_kill};
use super::system::{self, ProcessStat};
use super::tree::ProcessTree;

/// A group is never signalled after it was seen to be empty, since its id is then free.
const LOOK: Duration = Duration::from_millis(10);

/// Tells, again and again, whether anything in a group still runs.
pub(super) struct GroupMembers {
    group: u32,
    /// One that ran at the last look. While it does, the other processes need not be read.
    live: Option<u32>,
}

impl GroupMembers {
    pub(super) fn of(group: u32) -> Self {
        Self { group, live: None }
    }

    /// In doubt, it says that there are some.
    pub(super) fn any(&mut self) -> bool {
        // In a container with no init, nobody reaps an orphan, and its zombie stays in the group.
        os::group_exists(self.group) && !self.are_all_zombies().unwrap_or(false)
    }

    fn are_all_zombies(&mut self) -> io::Result<bool> {
        let is_member = |it: &ProcessStat| it.group == self.group;
        let known = self.live.map(system::process).transpose()?.flatten();
        if known.is_some_and(|it| is_member(&it) && !it.is_zombie) {
            return Ok(false);
        }
        let members: Vec<_> = system::all_processes()?.into_iter().filter(is_member).collect();
        self.live = members.iter().find(|it| !it.is_zombie).map(|it| it.id);
        Ok(!members.is_empty() && self.live.is_none())
    }
}

/// Stops these groups by the rule, and with them the rest of the tree. This blocks.
pub(super) fn stop_orphans(
    groups: HashSet<u32>,
    mut tree: ProcessTree,
    rule: StopRule,
) -> io::Result<()> {
    let rule = if cfg!(windows) { StopRule { grace: Duration::ZERO, ..rule } } else { rule };
    let (start, mut groups) =
        (Instant::now(), Vec::from_iter(groups.into_iter().map(GroupMembers::of)));
    // If one refuses, that shows when it does not go.
    let signal = |groups: &[GroupMembers], signal| {
        groups.iter().for_each(|it| _ = os::send_to_group(it.group, signal))
    };
    [rule.signal, Signal::Continue].into_iter().for_each(|it| signal(&groups, it));
    loop {
        groups.retain_mut(GroupMembers::any);
        if groups.is_empty() && !tree.any() {
            return Ok(());
        }
        match start.elapsed() {
            time if time >= rule.grace.saturating_add(AFTER_KILL) => {
                let ids = groups.iter().map(|it| it.group);
                return Err(io::Error::other(outlives_kill(ids.chain(tree.ids()).min())));
            }
            time if time >= rule.grace => {
                signal(&groups, Signal::Kill);
                tree.signal(Signal::Kill);
            }
            time if time >= rule.grace / 2 || groups.is_empty() => {
                tree.ask_to_stop(groups.first().map(|it| it.group));
            }
            _ => {}
        }
        thread::sleep(LOOK);
    }
}
