//! What the system tells of processes, and whether anything in a group still runs.

use std::fs;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process_group};

pub(super) fn has_members(group: Pid) -> bool {
    // In a container with no init, nobody reaps an orphan, and its zombie stays in the group.
    test_kill_process_group(group) != Err(Errno::SRCH) && only_zombies(group) != Some(true)
}

/// `None` where the system does not tell.
fn only_zombies(group: Pid) -> Option<bool> {
    let members = ProcessStat::all()?.filter(|it| it.group.try_into() == Ok(group.as_raw_pid()));
    members.map(|member| member.is_zombie).reduce(|all, one| all && one)
}

/// Some of Linux's `/proc/<id>/stat`.
#[derive(Debug, PartialEq)]
pub(super) struct ProcessStat {
    pub(super) id: u32,
    pub(super) group: u32,
    pub(super) is_zombie: bool,
    /// In clock ticks since the boot.
    pub(super) started: u64,
}

impl ProcessStat {
    pub(super) fn all() -> Option<impl Iterator<Item = Self>> {
        let entries = fs::read_dir("/proc").ok().filter(|_| cfg!(target_os = "linux"))?;
        Some(entries.filter_map(|entry| Self::of(entry.ok()?.file_name().to_str()?.parse().ok()?)))
    }

    pub(super) fn of(id: u32) -> Option<Self> {
        Self::parse(id, &String::from_utf8_lossy(&fs::read(format!("/proc/{id}/stat")).ok()?))
    }

    fn parse(id: u32, stat: &str) -> Option<Self> {
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (state, threads) = (*fields.first()?, *fields.get(17)?);
        // A process whose first thread has ended shows as a zombie while its others run.
        let is_zombie = state == "Z" && threads == "1";
        let (group, started) = (fields.get(2)?.parse().ok()?, fields.get(19)?.parse().ok()?);
        Some(Self { id, group, is_zombie, started })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zombie_is_told_from_a_live_process_whatever_its_name() {
        for (state, threads, is_zombie) in [('Z', 1, true), ('Z', 2, false), ('S', 1, false)] {
            let stat =
                format!("9 (a) Z 1 8) {state} 1 7 6 0 -1 4 0 0 0 0 0 0 0 0 20 0 {threads} 0 55 0");
            let expected = ProcessStat { id: 9, group: 7, is_zombie, started: 55 };
            assert_eq!(ProcessStat::parse(9, &stat), Some(expected));
        }
    }
}
