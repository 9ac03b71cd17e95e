//! What the system tells of its processes. Linux does, through `/proc`. Elsewhere none is seen.

pub(super) use self::platform::{
    all_ids, all_processes, boot_id, exit_notice, is_newest, lock_mark, mapped_files, open_files,
    process, segments, variable, with_lock_mark,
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

/// The process with that id and start, unless it has ended.
pub(super) fn alive(id: u32, started: u64) -> std::io::Result<Option<ProcessStat>> {
    Ok(process(id)?.filter(|it| it.started == started && !it.is_zombie))
}

/// A piece of System V shared memory.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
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
    use std::os::fd::OwnedFd;
    use std::os::unix::process::CommandExt;
    use std::path::PathBuf;
    use std::process::Command;

    use procfs::process::{LimitValue, MMapPath, MemoryMaps, Process, Stat};
    use procfs::{Current, FromRead, ProcError, ProcResult, SharedMemorySegments};
    use rustix::process::Pid;

    use super::{ProcessStat, SharedSegment};

    /// All shared memory, and whether any process has each piece attached.
    pub(in crate::process) fn segments() -> Vec<(SharedSegment, bool)> {
        let all = SharedMemorySegments::current().map(|all| all.0).unwrap_or_default();
        let describe = |it: procfs::Shm| {
            (
                SharedSegment { id: it.shmid, creator: it.cpid.cast_unsigned(), created: it.ctime },
                it.nattch > 0,
            )
        };
        all.into_iter().map(describe).collect()
    }

    /// The files that a process has in its memory.
    pub(in crate::process) fn mapped_files(id: u32) -> Vec<PathBuf> {
        // In a container, root cannot read this of another user's process, but can become that user.
        let as_its_user = |process: &Process| {
            let (status, mut cat) = (process.status()?, Command::new("cat"));
            cat.arg(format!("/proc/{id}/maps")).current_dir("/").uid(status.euid).gid(status.egid);
            MemoryMaps::from_read(&*cat.output()?.stdout)
        };
        let maps = Process::new(id.cast_signed()).and_then(|process| match process.maps() {
            Err(ProcError::PermissionDenied(_)) if rustix::process::geteuid().is_root() => {
                as_its_user(&process)
            }
            read => read,
        });
        let paths = maps.into_iter().flatten().map(|map| map.pathname);
        paths
            .filter_map(|it| if let MMapPath::Path(path) = it { Some(path) } else { None })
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

    /// Whether no process or thread has been started since the one with that id.
    pub(in crate::process) fn is_newest(id: u32) -> bool {
        std::fs::read_to_string("/proc/sys/kernel/ns_last_pid")
            .is_ok_and(|it| it.trim().parse() == Ok(id))
    }

    /// What becomes readable when that process has exited.
    pub(in crate::process) fn exit_notice(id: Pid) -> Option<OwnedFd> {
        rustix::process::pidfd_open(id, rustix::process::PidfdFlags::empty()).ok()
    }

    /// The kernel's flag for a thread that has a policy of its own for memory faults.
    const HAS_FAULT_POLICY: u32 = 0x80;

    /// What [`with_lock_mark`] has given it, or one of its ancestors.
    pub(in crate::process) fn lock_mark(id: u32) -> io::Result<Option<u64>> {
        let read = |it: Process| {
            (it.stat()?.flags & HAS_FAULT_POLICY != 0).then(|| it.limits()).transpose()
        };
        let limits = match Process::new(id.cast_signed()).and_then(read) {
            // The file of one that is being reaped is empty.
            Err(ProcError::InternalError(_) | ProcError::Incomplete(_)) => None,
            read => unless_gone(read)?.flatten(),
        };
        Ok(limits.and_then(|all| match all.max_file_locks.soft_limit {
            LimitValue::Value(limit) => Some(limit),
            LimitValue::Unlimited => None,
        }))
    }

    /// Has the child that `spawn` starts inherit `mark` as its limit on file locks.
    ///
    /// Setting it afterwards would be too late for a quick fork, and is refused for another user's child. But
    /// a limit is the whole process's, so a child that another thread starts just now gets it too. The two
    /// are told apart by a flag that is only this thread's. The policy behind it is the usual one.
    pub(in crate::process) fn with_lock_mark<O>(mark: u64, spawn: impl FnOnce() -> O) -> O {
        use rustix::process::{
            MachineCheckMemoryCorruptionKillPolicy as Policy, Resource, Rlimit, getrlimit,
            machine_check_memory_corruption_kill_policy as policy,
            set_machine_check_memory_corruption_kill_policy as set_policy, setrlimit,
        };

        static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _turn = crate::guard::lock(&ONE_AT_A_TIME);
        let (limit, before) = (getrlimit(Resource::Locks), policy().ok());
        // If either is refused, the child is still known by its token.
        let _ = (
            setrlimit(Resource::Locks, Rlimit { current: Some(mark), ..limit }),
            set_policy(Some(Policy::Late)),
        );
        let spawned = spawn();
        let _ = (setrlimit(Resource::Locks, limit), set_policy(before));
        spawned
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

    pub(in crate::process) fn segments() -> Vec<(super::SharedSegment, bool)> {
        Vec::new()
    }

    pub(in crate::process) fn mapped_files(_: u32) -> Vec<std::path::PathBuf> {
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

    pub(in crate::process) fn is_newest(_: u32) -> bool {
        false
    }

    pub(in crate::process) fn exit_notice(_: rustix::process::Pid) -> Option<std::os::fd::OwnedFd> {
        None
    }

    pub(in crate::process) fn lock_mark(_: u32) -> io::Result<Option<u64>> {
        Ok(None)
    }

    pub(in crate::process) fn with_lock_mark<O>(_: u64, spawn: impl FnOnce() -> O) -> O {
        spawn()
    }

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

/// The nearest process above this one that has that name, where that can be seen.
#[cfg(feature = "harness")]
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub(crate) fn ancestor_named(name: &str) -> Option<u32> {
    #[cfg(target_os = "linux")]
    {
        let stat = |id: i32| procfs::process::Process::new(id).ok()?.stat().ok();
        let mut all =
            std::iter::successors(stat(std::process::id().cast_signed()), |it| stat(it.ppid));
        all.find(|it| it.comm == name).map(|it| it.pid.cast_unsigned())
    }
    #[cfg(not(target_os = "linux"))]
    None
}

/// Tells, again and again, whether the process that has that id now still runs.
#[cfg(feature = "harness")]
pub(crate) fn follow(id: u32) -> impl Fn() -> bool {
    let started = process(id).ok().flatten().map(|it| it.started);
    move || match started {
        Some(started) => alive(id, started).map_or(true, |it| it.is_some()),
        None => rustix::process::Pid::from_raw(id.cast_signed())
            .is_some_and(|it| rustix::process::test_kill_process(it).is_ok()),
    }
}
