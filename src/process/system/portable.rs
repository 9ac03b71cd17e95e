//! Asking `sysinfo`, on macOS and Windows. It tells nothing of shared memory, and only the token marks a process.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use sysinfo::{
    Pid, Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind,
};

use super::{ProcessStat, SharedSegment};

/// A new `System` each time, since one remembers what an id was before.
fn read(which: ProcessesToUpdate<'_>, environment: UpdateKind) -> System {
    let mut system = System::new();
    system.refresh_processes_specifics(
        which,
        true,
        ProcessRefreshKind::nothing().without_tasks().with_environ(environment),
    );
    system
}

fn with_process<O>(
    id: u32,
    environment: UpdateKind,
    look: impl FnOnce(&Process) -> Option<O>,
) -> Option<O> {
    let id = Pid::from_u32(id);
    read(ProcessesToUpdate::Some(&[id]), environment).process(id).and_then(look)
}

/// `None` for one that has just ended.
fn summarize(process: &Process) -> Option<ProcessStat> {
    let id = process.pid().as_u32();
    // The kernel's own have no session and no group, which rustix does not expect.
    #[cfg(unix)]
    process.session_id().filter(|session| session.as_u32() != 0)?;
    #[cfg(unix)]
    let group = rustix::process::getpgid(Some(rustix::process::Pid::from_raw(id.cast_signed())?))
        .ok()?
        .as_raw_pid()
        .cast_unsigned();
    #[cfg(windows)]
    let group = id;
    Some(ProcessStat {
        id,
        // Windows still names a parent that has ended, whose id may be another's by now.
        parent: process.parent().filter(|_| cfg!(unix)).map_or(0, Pid::as_u32),
        group,
        is_zombie: process.status() == ProcessStatus::Zombie,
        started: process.start_time(),
    })
}

pub(in crate::process) fn all_processes() -> io::Result<Vec<ProcessStat>> {
    let system = read(ProcessesToUpdate::All, UpdateKind::Never);
    // sysinfo gives an empty list if it fails, which would look as if every program had ended.
    match system.process(Pid::from_u32(std::process::id())) {
        Some(_) => Ok(system.processes().values().filter_map(summarize).collect()),
        None => Err(io::Error::other("the system does not list its processes")),
    }
}

pub(in crate::process) fn all_ids() -> io::Result<BTreeSet<u32>> {
    Ok(all_processes()?.into_iter().map(|process| process.id).collect())
}

/// `None` if it is gone.
pub(in crate::process) fn process(id: u32) -> io::Result<Option<ProcessStat>> {
    Ok(with_process(id, UpdateKind::Never, summarize))
}

/// The value that a variable had when the process started its program.
pub(in crate::process) fn variable(id: u32, name: &str) -> io::Result<Option<OsString>> {
    let value =
        |entry: &OsString| Some(entry.to_str()?.strip_prefix(name)?.strip_prefix('=')?.into());
    Ok(with_process(id, UpdateKind::Always, |process| process.environ().iter().find_map(value)))
}

#[cfg(windows)]
pub(in crate::process) fn kill(id: u32) -> io::Result<()> {
    match with_process(id, UpdateKind::Never, |process| Some(process.kill())) {
        Some(false) => Err(io::Error::other("the system refuses to end it")),
        _ => Ok(()),
    }
}

/// A start is a time of day here, so no two boots need be told apart, only machines.
pub(in crate::process) fn boot_id() -> Option<String> {
    Some(format!("any of {}", gethostname::gethostname().display()))
}

#[cfg(unix)]
pub(in crate::process) fn open_files() -> io::Result<usize> {
    std::fs::read_dir("/dev/fd").map(Iterator::count)
}

#[cfg(unix)]
pub(in crate::process) fn exit_notice(_: u32) -> Option<std::os::fd::OwnedFd> {
    None
}

pub(in crate::process) fn segments() -> Vec<(SharedSegment, bool)> {
    Vec::new()
}

pub(in crate::process) fn mapped_files(_: u32) -> Vec<PathBuf> {
    Vec::new()
}

/// sysinfo calls a process running though it sleeps.
pub(in crate::process) fn is_busy(_: u32) -> bool {
    false
}

pub(in crate::process) fn is_newest(_: u32) -> bool {
    false
}

pub(in crate::process) fn lock_mark(_: u32) -> io::Result<Option<u64>> {
    Ok(None)
}

pub(in crate::process) fn with_lock_mark<O>(_: u64, spawn: impl FnOnce() -> O) -> O {
    spawn()
}
