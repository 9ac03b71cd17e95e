//! What the system tells of its processes. Linux does through `/proc`, and the others through `sysinfo`.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod platform;

#[cfg(windows)]
pub(super) use self::platform::kill;
pub(super) use self::platform::{
    all_ids, all_processes, boot_id, is_busy, is_newest, lock_mark, mapped_files, process,
    segments, variable, with_lock_mark,
};
#[cfg(unix)]
pub(super) use self::platform::{exit_notice, open_files};

/// A process, at one moment.
#[derive(Debug, PartialEq)]
pub(super) struct ProcessStat {
    pub(super) id: u32,
    pub(super) parent: u32,
    pub(super) group: u32,
    pub(super) is_zombie: bool,
    /// On Linux in clock ticks since the boot, and elsewhere in seconds since 1970.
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

/// The name of the program that traces this process, as a debugger does.
#[cfg(all(unix, feature = "harness"))]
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
#[cfg(all(unix, feature = "harness"))]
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
#[cfg(all(unix, feature = "harness"))]
pub(crate) fn follow(id: u32) -> impl Fn() -> bool {
    let started = process(id).ok().flatten().map(|it| it.started);
    move || match started {
        Some(started) => alive(id, started).map_or(true, |it| it.is_some()),
        None => rustix::process::Pid::from_raw(id.cast_signed())
            .is_some_and(|it| rustix::process::test_kill_process(it).is_ok()),
    }
}
