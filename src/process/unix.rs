//! Starting and signalling process groups on Unix. `windows.rs` has the same for job objects.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
pub(super) use std::process::Child;
use std::process::{Command, ExitStatus, Stdio};

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal as Raw, kill_process, kill_process_group, test_kill_process_group,
};

use super::command::{Streams, explain, feed, open_log};
use super::pipes::ChildStreams;
use super::signal::Signal;

/// Starts `command` as the leader of a new group, and gives the pipes that it writes to.
pub(super) fn spawn(
    command: &mut Command,
    streams: Streams,
    _token: &str,
) -> io::Result<(Child, ChildStreams)> {
    let [stdin, stdout, stderr] = redirected(command);
    let followed = if let Streams::IntoFile(path) = &streams { Some(path.clone()) } else { None };
    let (input, shared, file) = match streams {
        Streams::Apart { input, .. } => (input, None, None),
        Streams::Together => (None, (!stdout && !stderr).then(io::pipe).transpose()?, None),
        Streams::IntoFile(path) => (None, None, Some(open_log(&path)?)),
    };
    if input.is_some() && stdin {
        return Err(io::Error::other("it has both `input` and a standard input of its own"));
    }
    let pipe_the_rest = |command: &mut Command| {
        let setters = [Command::stdin::<Stdio>, Command::stdout, Command::stderr];
        for (set, _) in setters.iter().zip([stdin, stdout, stderr]).filter(|(_, own)| !own) {
            set(command, Stdio::piped());
        }
    };
    pipe_the_rest(command);
    if let Some((_, writer)) = &shared {
        command.stdout(writer.try_clone()?).stderr(writer.try_clone()?);
    }
    for (set, own) in [
        (Command::stdout::<File> as fn(&mut Command, File) -> &mut Command, stdout),
        (Command::stderr, stderr),
    ] {
        if let Some(file) = file.as_ref().filter(|_| !own) {
            set(command, file.try_clone()?);
        }
    }
    let child = command.process_group(0).spawn();
    // The command must not keep the shared pipe open, and may be used again.
    pipe_the_rest(command);
    let mut child = child.map_err(|error| explain(command, error))?;

    feed(child.stdin.take(), input).inspect_err(|_| _ = (child.kill(), child.wait()))?;
    let stdout = child.stdout.take().map(|pipe| OwnedFd::from(pipe).into());
    let stderr = child.stderr.take().map(|pipe| OwnedFd::from(pipe).into());
    let pipes: [Option<PipeReader>; 2] = [shared.map(|(reader, _)| reader).or(stdout), stderr];
    Ok((
        child,
        ChildStreams { pipes, files: [followed.and_then(|path| File::open(path).ok()), None] },
    ))
}

/// Whether the user has sent each of the three standard streams somewhere other than a new pipe.
///
/// Only `Command`'s `Debug` tells: it has no getters for them, its setters drop what was there, and
/// `spawn` treats an unset stream as an inherited one. That text is not stable, so a test below
/// pins it. An argument cannot pass for a stream, since its line breaks are escaped.
fn redirected(command: &Command) -> [bool; 3] {
    let fields = format!("{command:#?}");
    ["stdin", "stdout", "stderr"].map(|stream| {
        let value = fields.split_once(&format!("\n    {stream}: Some("));
        value.is_some_and(|(_, value)| !value.trim_start().starts_with("MakePipe"))
    })
}

/// To signal process or group 1 is to signal far too much.
fn pid(id: u32) -> io::Result<Pid> {
    let pid = Pid::from_raw(id.try_into().unwrap_or(0)).filter(|id| !id.is_init());
    pid.ok_or_else(|| io::ErrorKind::InvalidInput.into())
}

pub(super) fn send(id: u32, signal: Signal) -> io::Result<()> {
    Ok(kill_process(pid(id)?, raw(signal))?)
}

pub(super) fn send_to_group(id: u32, signal: Signal) -> io::Result<()> {
    Ok(kill_process_group(pid(id)?, raw(signal))?)
}

/// In doubt, it says that it does.
pub(super) fn group_exists(id: u32) -> bool {
    pid(id).is_ok_and(|id| test_kill_process_group(id) != Err(Errno::SRCH))
}

fn raw(signal: Signal) -> Raw {
    match signal {
        Signal::Interrupt => Raw::INT,
        Signal::Terminate => Raw::TERM,
        Signal::Quit => Raw::QUIT,
        Signal::Hangup => Raw::HUP,
        Signal::Stop => Raw::STOP,
        Signal::Continue => Raw::CONT,
        Signal::User1 => Raw::USR1,
        Signal::User2 => Raw::USR2,
        Signal::Kill => Raw::KILL,
    }
}

pub(super) fn raw_status(status: ExitStatus) -> i32 {
    status.into_raw()
}

pub(super) fn status_of_raw(raw: i32) -> ExitStatus {
    ExitStatus::from_raw(raw)
}

/// That of a program whose parent has gone. It has neither a code nor a signal.
pub(crate) fn unknown_status() -> ExitStatus {
    ExitStatus::from_raw(0xff)
}

/// Whether a program has ended by a fault of its own. A shell around it tells of that by its exit code.
pub(crate) fn is_crash(status: ExitStatus) -> bool {
    let crashes = [Raw::SEGV, Raw::ABORT, Raw::BUS, Raw::ILL, Raw::FPE];
    crashes.iter().any(|signal| signal_number(status) == Some(signal.as_raw()))
}

fn signal_number(status: ExitStatus) -> Option<i32> {
    status.signal().or(status.code().map(|code| code - 128))
}

/// Whether a program may have ended because of a signal that would also cancel a run. Many exit by
/// themselves then, with 0 or as a shell does.
pub(crate) fn may_be_interrupted(status: ExitStatus) -> bool {
    let number = signal_number(status);
    status.success()
        || number.is_none()
        || [Raw::INT, Raw::TERM, Raw::HUP].iter().any(|it| number == Some(it.as_raw()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_streams_that_the_user_has_set_are_told_from_the_rest() {
        let mut command = Command::new("cat");
        command.arg("\n    stdin: Some(").env("\n    stdout: Some(", "");
        assert_eq!(redirected(&command), [false; 3]);
        command.stdin(tempfile::tempfile().unwrap()).stdout(Stdio::piped()).stderr(Stdio::null());
        assert_eq!(redirected(&command), [true, false, true]);
    }
}
