//! Starting and ending programs on Windows. `unix.rs` has the same for process groups.
//!
//! A program's group is only its first process, and its tree is its job object. Its output goes to files that
//! are deleted when they are closed, since a pipe cannot be asked whether it has bytes without `unsafe`.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::AsRawHandle;
use std::os::windows::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::{env, io, mem};

use process_wrap::std::{ChildWrapper, CommandWrap, CreationFlags, JobObject};
use win32job::{ExtendedLimitInfo, Job};

use super::command::{Streams, explain, feed, open_log};
use super::pipes::ChildStreams;
use super::signal::Signal;
use super::system;
use crate::guard::lock;

/// Keeps Ctrl-C from reaching a program before its lane has taken a snapshot.
const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
const STATUS_CONTROL_C_EXIT: u32 = 0xc000_013a;

/// The jobs that may have a process, by token.
static JOBS: Mutex<BTreeMap<String, Child>> = Mutex::new(BTreeMap::new());
/// A second job around each program that must not outlive this process, whose end closes the job and so
/// ends all that it holds. Unlike that of `process_wrap`, its rule can be lifted later.
static LIFELINES: Mutex<BTreeMap<String, Job>> = Mutex::new(BTreeMap::new());

/// A program's first process, and its job.
#[derive(Clone, Debug)]
pub(super) struct Child(Arc<Mutex<Box<dyn ChildWrapper>>>);

impl Child {
    /// That of this process's program with that token, unless its job is known to be empty.
    pub(super) fn of(token: &str) -> Option<Self> {
        lock(&JOBS).get(token).cloned()
    }

    pub(super) fn id(&self) -> u32 {
        lock(&self.0).id()
    }

    pub(super) fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        lock(&self.0).inner_mut().try_wait()
    }

    /// In doubt, it says that it has.
    pub(super) fn has_processes(&self, token: &str) -> bool {
        let is_empty = matches!(lock(&self.0).try_wait(), Ok(Some(_)));
        is_empty.then(|| forget(token));
        !is_empty
    }

    pub(super) fn kill_job(&self) -> io::Result<()> {
        lock(&self.0).start_kill()
    }
}

pub(super) fn forget(token: &str) {
    lock(&JOBS).remove(token);
}

/// Lets the program with that token outlive this process.
pub(super) fn cut_lifeline(token: &str) {
    if let Some(job) = lock(&LIFELINES).remove(token) {
        let _ = job.set_extended_limit_info(&ExtendedLimitInfo::new());
    }
}

/// Starts `command` in a new job. It has both its outputs from here, since nothing tells which the user has set.
pub(super) fn spawn(
    command: &mut Command,
    streams: Streams,
    token: &str,
) -> io::Result<(Child, ChildStreams)> {
    let (input, (stdout, first), second) = match streams {
        Streams::Apart { input, .. } => (input, output_file()?, Some(output_file()?)),
        Streams::Together => (None, output_file()?, None),
        Streams::IntoFile(path) => (None, (open_log(&path)?, File::open(path)?), None),
    };
    let (stderr, second) = second.unzip();
    let stderr = stderr.map_or_else(|| stdout.try_clone(), Ok)?;
    command.stdout(stdout).stderr(stderr);
    // A program that was denied the input which its user had set could do nothing, and pass.
    if input.is_some() {
        command.stdin(Stdio::piped());
    }

    let lifeline = Job::create_with_limit_info(ExtendedLimitInfo::new().limit_kill_on_job_close())?;
    let mut wrapped = CommandWrap::from(mem::replace(command, Command::new("")));
    // The job is the outermost, so that what is inside it waits for the first process alone.
    wrapped.wrap(CreationFlags(CREATE_NEW_PROCESS_GROUP)).wrap(JobObject);
    // It is still suspended here, so it has started no other process.
    let child = wrapped.spawn_with(|command| {
        let mut child = command.spawn()?;
        let assigned = lifeline.assign_process(child.as_raw_handle() as isize);
        assigned.inspect_err(|_| _ = child.kill())?;
        Ok(child)
    });
    // The command must not keep the files open, and may be used again.
    *command = wrapped.into_command();
    command.creation_flags(0).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = child.map_err(|error| explain(command, error))?;
    feed(child.stdin().take(), input).inspect_err(|_| _ = child.start_kill())?;

    let child = Child(Arc::new(Mutex::new(child)));
    lock(&JOBS).insert(token.to_owned(), child.clone());
    lock(&LIFELINES).insert(token.to_owned(), lifeline);
    Ok((child, ChildStreams { pipes: [None, None], files: [Some(first), second] }))
}

/// Its two ends, each with an offset of its own.
fn output_file() -> io::Result<(File, File)> {
    let path = env::temp_dir().join(format!("laneway-output-{}", crate::hash::random()));
    let writer = File::options()
        .write(true)
        .create_new(true)
        .custom_flags(FILE_FLAG_DELETE_ON_CLOSE)
        .open(&path)?;
    Ok((writer, File::open(path)?))
}

pub(super) fn send(id: u32, signal: Signal) -> io::Result<()> {
    if signal != Signal::Kill {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "Windows has no such signal"));
    }
    let is_its =
        |child: &&Child| child.id() == id && matches!((*child).clone().try_wait(), Ok(None));
    let own = lock(&JOBS).values().find(is_its).cloned();
    own.map_or_else(|| system::kill(id), |child| child.kill_job())
}

pub(super) fn send_to_group(id: u32, signal: Signal) -> io::Result<()> {
    // The id of a process that has ended is soon given to another.
    if group_exists(id) || signal != Signal::Kill { send(id, signal) } else { Ok(()) }
}

/// A group has no member beside its leader.
pub(super) fn group_exists(id: u32) -> bool {
    let own = lock(&JOBS).values().find(|child| child.id() == id).cloned();
    match own {
        Some(mut child) => !matches!(child.try_wait(), Ok(Some(_))),
        None => system::process(id).is_ok_and(|it| it.is_some()),
    }
}

pub(super) fn raw_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or_default()
}

pub(super) fn status_of_raw(raw: i32) -> ExitStatus {
    ExitStatus::from_raw(raw.cast_unsigned())
}

/// That of a program whose parent has gone.
pub(crate) fn unknown_status() -> ExitStatus {
    ExitStatus::from_raw(0x7fff_ffff)
}

/// Whether a program has ended by a fault of its own, such as an access violation.
pub(crate) fn is_crash(status: ExitStatus) -> bool {
    status
        .code()
        .map(i32::cast_unsigned)
        .is_some_and(|code| code >> 28 == 0xc && code != STATUS_CONTROL_C_EXIT)
}

/// Whether a program may have ended because of an event of the console that would also cancel a run.
pub(crate) fn may_be_interrupted(status: ExitStatus) -> bool {
    status.success()
        || status == unknown_status()
        || status.code() == Some(STATUS_CONTROL_C_EXIT.cast_signed())
}
