//! What the system tells of its processes. Linux does, through `/proc`. Elsewhere none is seen.

pub(super) use self::platform::{
    all_ids, all_processes, boot_id, lock_limit, open_files, process, set_lock_limit,
    unused_segments, variable,
};

/// A process, at one moment.
#[derive(Debug, PartialEq)]
pub(super) struct ProcessStat {
    pub(super) id: u32,
    pub(super) parent: u32,
    pub(super) group: u32,
    pub(super) is_zombie: bool,
    /// In clock ticks since the boot.
    pub(super) started: u64,
}

/// A piece of System V shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct SharedSegment {
    pub(super) id: u64,
    pub(super) creator: u32,
    /// In seconds since 1970.
    pub(super) created: u64,
}

#[cfg(target_os = "linux")]
mod platform {
    use std::collections::BTreeSet;
    use std::ffi::{OsStr, OsString};
    use std::io;

    use procfs::process::{LimitValue, Process, Stat};
    use procfs::{Current, ProcError, ProcResult, SharedMemorySegments};

    use super::{ProcessStat, SharedSegment};

    /// The shared memory that no process has attached.
    pub(in crate::process) fn unused_segments() -> Vec<SharedSegment> {
        let all = SharedMemorySegments::current().map(|all| all.0).unwrap_or_default();
        let unused = all.into_iter().filter(|it| it.nattch == 0);
        unused
            .map(|it| SharedSegment {
                id: it.shmid,
                creator: it.cpid.cast_unsigned(),
                created: it.ctime,
            })
            .collect()
    }

    pub(in crate::process) fn boot_id() -> Option<String> {
        procfs::sys::kernel::random::boot_id().ok()
    }

    pub(in crate::process) fn all_processes() -> io::Result<Vec<ProcessStat>> {
        let all = procfs::process::all_processes().map_err(unreadable)?;
        all.filter_map(|process| stat(process).transpose()).collect()
    }

    pub(in crate::process) fn all_ids() -> io::Result<BTreeSet<u32>> {
        let id =
            |entry: io::Result<std::fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
        Ok(std::fs::read_dir("/proc")?.filter_map(id).collect())
    }

    /// Its soft limit on file locks, if it has one.
    pub(in crate::process) fn lock_limit(id: u32) -> io::Result<Option<u64>> {
        let limits = match Process::new(id.cast_signed()).and_then(|it| it.limits()) {
            // The file of one that is being reaped is empty.
            Err(ProcError::InternalError(_) | ProcError::Incomplete(_)) => None,
            read => unless_gone(read)?,
        };
        Ok(limits.and_then(|all| match all.max_file_locks.soft_limit {
            LimitValue::Value(limit) => Some(limit),
            LimitValue::Unlimited => None,
        }))
    }

    /// If this is refused, the process is still known by its token.
    pub(in crate::process) fn set_lock_limit(id: rustix::process::Pid, limit: u64) {
        use rustix::process::{Resource, Rlimit, prlimit};

        let _ = prlimit(Some(id), Resource::Locks, Rlimit { current: Some(limit), maximum: None });
    }

    /// How many files this process has open.
    pub(in crate::process) fn open_files() -> io::Result<usize> {
        Process::myself().and_then(|it| it.fd_count()).map_err(unreadable)
    }

    /// `None` if it is gone.
    pub(in crate::process) fn process(id: u32) -> io::Result<Option<ProcessStat>> {
        stat(Process::new(id.cast_signed()))
    }

    /// The value that a variable had when the process started its program.
    pub(in crate::process) fn variable(id: u32, name: &str) -> io::Result<Option<OsString>> {
        let all = unless_gone(Process::new(id.cast_signed()).and_then(|it| it.environ()))?;
        Ok(all.and_then(|mut all| all.remove(OsStr::new(name))))
    }

    fn stat(process: ProcResult<Process>) -> io::Result<Option<ProcessStat>> {
        Ok(unless_gone(process.and_then(|it| it.stat()))?.and_then(summarize))
    }

    /// `None` for one that is being reaped, whose group is given as -1.
    fn summarize(stat: Stat) -> Option<ProcessStat> {
        Some(ProcessStat {
            id: stat.pid.try_into().ok()?,
            parent: stat.ppid.try_into().ok()?,
            group: stat.pgrp.try_into().ok()?,
            // A process whose first thread has ended shows as a zombie while its others run.
            is_zombie: stat.state == 'Z' && stat.num_threads == 1,
            started: stat.starttime,
        })
    }

    /// `None` if the process is gone, or is another user's.
    fn unless_gone<V>(read: ProcResult<V>) -> io::Result<Option<V>> {
        match read {
            Ok(value) => Ok(Some(value)),
            Err(ProcError::NotFound(_) | ProcError::PermissionDenied(_)) => Ok(None),
            // Such as a lack of file descriptors, which says nothing of the process.
            Err(error) => Err(unreadable(error)),
        }
    }

    fn unreadable(error: ProcError) -> io::Error {
        io::Error::other(format!("cannot read /proc: {error}"))
    }

    #[cfg(test)]
    mod tests {
        use procfs::FromRead;

        use super::*;

        #[test]
        fn an_error_in_reading_is_not_taken_for_the_end_of_a_process() {
            assert_eq!(process(i32::MAX.cast_unsigned()).unwrap(), None);
            // A folder opens, and then cannot be read.
            assert!(unless_gone(Process::myself().unwrap().read::<_, Stat>("fd")).is_err());
        }

        #[test]
        fn a_zombie_is_told_from_a_live_process_whatever_its_name() {
            for (state, threads, is_zombie) in [('Z', 1, true), ('Z', 2, false), ('S', 1, false)] {
                let rest = " 0".repeat(30);
                let line = format!(
                    "9 (a) Z 1 8) {state} 1 7 6 0 -1 4 0 0 0 0 0 0 0 0 20 0 {threads} 0 55{rest}"
                );
                let expected = ProcessStat { id: 9, parent: 1, group: 7, is_zombie, started: 55 };
                assert_eq!(summarize(Stat::from_read(line.as_bytes()).unwrap()), Some(expected));
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use std::ffi::OsString;
    use std::io;

    use super::ProcessStat;

    pub(in crate::process) fn unused_segments() -> Vec<super::SharedSegment> {
        Vec::new()
    }

    pub(in crate::process) fn boot_id() -> Option<String> {
        None
    }

    pub(in crate::process) fn all_processes() -> io::Result<Vec<ProcessStat>> {
        Ok(Vec::new())
    }

    pub(in crate::process) fn all_ids() -> io::Result<std::collections::BTreeSet<u32>> {
        Ok(Default::default())
    }

    pub(in crate::process) fn lock_limit(_: u32) -> io::Result<Option<u64>> {
        Ok(None)
    }

    pub(in crate::process) fn set_lock_limit(_: rustix::process::Pid, _: u64) {}

    pub(in crate::process) fn open_files() -> io::Result<usize> {
        std::fs::read_dir("/dev/fd").map(Iterator::count)
    }

    pub(in crate::process) fn process(_: u32) -> io::Result<Option<ProcessStat>> {
        Ok(None)
    }

    pub(in crate::process) fn variable(_: u32, _: &str) -> io::Result<Option<OsString>> {
        Ok(None)
    }
}

/// The name of the program that traces this process, as a debugger does.
#[cfg(feature = "harness")]
pub(crate) fn tracer() -> Option<String> {
    #[cfg(target_os = "linux")]
    {
        use procfs::process::Process;

        let tracer = Process::myself().ok()?.status().ok()?.tracerpid;
        Some(Process::new(tracer).ok()?.stat().ok()?.comm)
    }
    #[cfg(not(target_os = "linux"))]
    None
}
