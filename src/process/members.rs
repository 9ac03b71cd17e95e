//! What the system tells of processes, and whether anything in a group still runs.

use std::{fs, io};

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process_group};

use crate::file::cannot;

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
        let known = self.live.map(ProcessStat::of).transpose()?.flatten();
        if known.is_some_and(|it| is_member(&it) && !it.is_zombie) {
            return Ok(false);
        }
        let members: Vec<_> = ProcessStat::all()?.into_iter().filter(is_member).collect();
        self.live = members.iter().find(|it| !it.is_zombie).map(|it| it.id);
        Ok(!members.is_empty() && self.live.is_none())
    }
}

/// A file of Linux's `/proc/<id>`, or `None` if that process is gone or is another user's.
pub(super) fn read_proc(id: u32, file: &str) -> io::Result<Option<Vec<u8>>> {
    let path = format!("/proc/{id}/{file}");
    fs::read(&path).map(Some).or_else(|error| match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM) => Ok(None),
        // Such as a lack of file descriptors, which says nothing of the process.
        _ => Err(cannot("read", path.as_ref(), &error)),
    })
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
    /// There are none where the system does not tell.
    pub(super) fn all() -> io::Result<Vec<Self>> {
        let mut all = Vec::new();
        if cfg!(target_os = "linux") {
            let explain = |error| cannot("read", "/proc".as_ref(), &error);
            for entry in fs::read_dir("/proc").map_err(explain)? {
                if let Ok(id) = entry.map_err(explain)?.file_name().to_string_lossy().parse() {
                    all.extend(Self::of(id)?);
                }
            }
        }
        Ok(all)
    }

    pub(super) fn of(id: u32) -> io::Result<Option<Self>> {
        Ok(read_proc(id, "stat")?.and_then(|stat| Self::parse(id, &String::from_utf8_lossy(&stat))))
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
    #[cfg(target_os = "linux")]
    fn an_error_in_reading_is_not_taken_for_the_end_of_a_process() {
        assert!(read_proc(u32::MAX, "stat").unwrap().is_none());
        assert!(read_proc(std::process::id(), "fd").is_err());
    }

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
