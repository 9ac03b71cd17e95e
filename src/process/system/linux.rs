//! Reading `/proc`.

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
    paths.filter_map(|it| if let MMapPath::Path(path) = it { Some(path) } else { None }).collect()
}

pub(in crate::process) fn boot_id() -> Option<String> {
    procfs::sys::kernel::random::boot_id().ok()
}

pub(in crate::process) fn all_processes() -> io::Result<Vec<ProcessStat>> {
    let all = procfs::process::all_processes().map_err(unreadable)?;
    all.filter_map(|process| stat(process).transpose()).collect()
}

pub(in crate::process) fn all_ids() -> io::Result<BTreeSet<u32>> {
    let id = |entry: io::Result<std::fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    Ok(std::fs::read_dir("/proc")?.filter_map(id).collect())
}

/// Whether no process or thread has been started since the one with that id.
pub(in crate::process) fn is_newest(id: u32) -> bool {
    std::fs::read_to_string("/proc/sys/kernel/ns_last_pid")
        .is_ok_and(|it| it.trim().parse() == Ok(id))
}

/// Whether any of its threads can run, or is waiting for a disk.
pub(in crate::process) fn is_busy(id: u32) -> bool {
    let threads = Process::new(id.cast_signed()).and_then(|it| it.tasks()).into_iter().flatten();
    threads.flatten().any(|thread| thread.stat().is_ok_and(|it| matches!(it.state, 'R' | 'D')))
}

/// What becomes readable when that process has exited.
pub(in crate::process) fn exit_notice(id: u32) -> Option<OwnedFd> {
    rustix::process::pidfd_open(
        Pid::from_raw(id.cast_signed())?,
        rustix::process::PidfdFlags::empty(),
    )
    .ok()
}

/// The kernel's flag for a thread that has a policy of its own for memory faults.
const HAS_FAULT_POLICY: u32 = 0x80;

/// What [`with_lock_mark`] has given it, or one of its ancestors.
pub(in crate::process) fn lock_mark(id: u32) -> io::Result<Option<u64>> {
    let read =
        |it: Process| (it.stat()?.flags & HAS_FAULT_POLICY != 0).then(|| it.limits()).transpose();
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
