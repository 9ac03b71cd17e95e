//! Starting a command, and telling people what it is.

use std::fs::File;
use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use super::state::Daemons;
use crate::file::{append_privately, make_private_folder};
use crate::redact::Secrets;
use crate::text::shell_word;

/// How a child's standard streams are connected, unless its command says otherwise.
pub(crate) enum Streams {
    /// Standard output is the first pipe, and standard error the second.
    Apart { input: Option<Vec<u8>>, daemons: Daemons },
    /// Both go to the first pipe, which keeps their order.
    Together,
    /// Both go to this file, so that it can outlive whoever reads them.
    IntoFile(PathBuf),
}

/// Starts `command` as the leader of a new group, and gives the pipes that it writes to.
pub(super) fn spawn(
    command: &mut Command,
    streams: Streams,
) -> io::Result<(Child, [Option<PipeReader>; 2])> {
    let [stdin, stdout, stderr] = redirected(command);
    let (input, shared, file) = match streams {
        Streams::Apart { input, .. } => (input, None, None),
        Streams::Together => (None, (!stdout && !stderr).then(io::pipe).transpose()?, None),
        Streams::IntoFile(path) => {
            make_private_folder(path.parent().unwrap_or(&path))?;
            (None, None, Some(append_privately(&path)?))
        }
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

    if let (Some(mut stdin), Some(input)) = (child.stdin.take(), input) {
        // A program need not read all its input.
        let feed = move || drop(io::Write::write_all(&mut stdin, &input));
        if let Err(error) = std::thread::Builder::new().name("laneway-input".into()).spawn(feed) {
            let _ = (child.kill(), child.wait());
            return Err(error);
        }
    }
    let stdout = child.stdout.take().map(|pipe| OwnedFd::from(pipe).into());
    let stderr = child.stderr.take().map(|pipe| OwnedFd::from(pipe).into());
    Ok((child, [shared.map(|(reader, _)| reader).or(stdout), stderr]))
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

/// The system says "No such file or directory" of the program and of the working folder alike.
fn explain(command: &Command, error: io::Error) -> io::Error {
    let program = command.get_program();
    let why = match command.get_current_dir() {
        Some(folder) if !folder.is_dir() => format!("there is no folder {}", folder.display()),
        _ if error.kind() == io::ErrorKind::NotFound
            && !program.as_encoded_bytes().contains(&b'/') =>
        {
            format!("`{}` is not on the PATH, or its interpreter is missing", program.display())
        }
        _ => return error,
    };
    io::Error::new(error.kind(), format!("{why}: {error}"))
}

/// The program and its arguments, as a shell would take them. The environment is left out.
pub(crate) fn command_line(command: &Command, secrets: &Secrets) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    // Quoting would change a secret's spelling, so it is masked first.
    let words = words.map(|word| shell_word(&secrets.mask(&word.to_string_lossy())));
    words.collect::<Vec<_>>().join(" ")
}

/// The program's file name.
pub(crate) fn program_name(command: &Command) -> String {
    let program = command.get_program();
    Path::new(program).file_name().unwrap_or(program).to_string_lossy().into_owned()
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

    #[test]
    fn a_command_line_can_be_pasted_into_a_shell() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo 'a' $b", "", "-d", "{e,f}", "!g"]);
        let line = command_line(&command, &Secrets::default());
        assert_eq!(line, r"sh -c 'echo '\''a'\'' $b' '' -d '{e,f}' '!g'");
    }
}
