//! Whether anything in a process group still runs.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process_group};

pub(super) fn has_members(group: Pid) -> bool {
    // In a container with no init, nobody reaps an orphan, and its zombie stays in the group.
    test_kill_process_group(group) != Err(Errno::SRCH) && only_zombies(group) != Some(true)
}

/// `None` where the system does not tell.
fn only_zombies(group: Pid) -> Option<bool> {
    let processes = fs::read_dir("/proc").ok().filter(|_| cfg!(target_os = "linux"))?;
    let stats = processes.filter_map(|entry| fs::read(entry.ok()?.path().join("stat")).ok());
    let members = stats.filter_map(|stat| is_zombie_in(&String::from_utf8_lossy(&stat), group));
    members.reduce(|all, one| all && one)
}

/// Reads a line of `/proc/<id>/stat`, and gives `None` for a process of another group.
fn is_zombie_in(stat: &str, group: Pid) -> Option<bool> {
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let (state, its_group, threads) = (*fields.first()?, fields.get(2)?, *fields.get(17)?);
    // A process whose first thread has ended shows as a zombie while its others run.
    (its_group.parse() == Ok(group.as_raw_pid())).then_some(state == "Z" && threads == "1")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zombie_is_told_from_a_live_member_and_from_a_stranger() {
        let stat = |state, group, threads| {
            let stat =
                format!("9 (a) Z 1 7) {state} 1 {group} 7 0 -1 4 0 0 0 0 0 0 0 0 20 0 {threads} 0");
            is_zombie_in(&stat, Pid::from_raw(7).unwrap())
        };
        let all = [stat('Z', 7, 1), stat('Z', 7, 2), stat('S', 7, 1), stat('Z', 8, 1)];
        assert_eq!(all, [Some(true), Some(false), Some(false), None]);
    }
}
