//! How a command is to be started, and telling people what it is.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, Command};

use crate::file::{append_privately, make_private_folder};
use crate::redact::Secrets;
use crate::text::shell_word;

/// What becomes of the processes that have left a program's group.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Daemons {
    /// They are part of it.
    Stopped,
    /// They outlive it if it ends by itself, and are part of it if it must be stopped.
    Spared,
    /// They are never looked for.
    Left,
}

/// How a child's standard streams are connected, unless its command says otherwise.
pub(crate) enum Streams {
    /// Standard output is the first pipe, and standard error the second.
    Apart { input: Option<Vec<u8>>, daemons: Daemons },
    /// Both go to the first pipe, which keeps their order.
    Together,
    /// Both go to this file, so that it can outlive whoever reads them.
    IntoFile(PathBuf),
}

/// Creates the file of [`Streams::IntoFile`].
pub(super) fn open_log(path: &Path) -> io::Result<File> {
    make_private_folder(path.parent().unwrap_or(path))?;
    append_privately(path)
}

/// Gives a program its input from a thread, and then closes the pipe.
pub(super) fn feed(stdin: Option<ChildStdin>, input: Option<Vec<u8>>) -> io::Result<()> {
    let (Some(mut stdin), Some(input)) = (stdin, input) else { return Ok(()) };
    // A program need not read all its input.
    let feed = move || drop(io::Write::write_all(&mut stdin, &input));
    std::thread::Builder::new().name("laneway-input".into()).spawn(feed).map(drop)
}

/// The system says "No such file or directory" of the program and of the working folder alike.
pub(super) fn explain(command: &Command, error: io::Error) -> io::Error {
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
    fn a_command_line_can_be_pasted_into_a_shell() {
        let mut command = Command::new("sh");
        command.args(["-c", "echo 'a' $b", "", "-d", "{e,f}", "!g"]);
        let line = command_line(&command, &Secrets::default());
        assert_eq!(line, r"sh -c 'echo '\''a'\'' $b' '' -d '{e,f}' '!g'");
    }
}
