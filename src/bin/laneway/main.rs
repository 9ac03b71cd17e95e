//! The `laneway` program: reads, merges, converts and rates report folders.

mod args;
mod commands;
#[expect(dead_code, reason = "the library uses the rest")]
#[path = "../../text/file_name.rs"]
mod file_name;
mod markdown;
mod merge;
mod reports;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::args::{Args, Command};
use crate::markdown::Comment;

/// How a command that did its job came out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Passed,
    NotPassed,
}

impl Exit {
    fn passed_if(passed: bool) -> Self {
        if passed { Self::Passed } else { Self::NotPassed }
    }
}

fn main() -> ExitCode {
    let mut comment = Comment::default();
    let outcome = match Args::parse().command {
        Command::Show(show) => commands::show(&show, &mut comment),
        Command::Merge(merge) => merge::merge(&merge, &mut comment),
        Command::Html(convert) => commands::convert(&convert, reports::HTML),
        Command::Junit(convert) => commands::convert(&convert, reports::JUNIT),
        Command::Risk(risk) => commands::risk(&risk, &mut comment),
    };
    // Or a comment would show only the runs that could be read, which may all have passed.
    if let (Err(error), false) = (&outcome, comment.is_empty()) {
        comment.add_text(format!("error: {error:#}"), false);
    }
    let printed = comment.finish().map_or(Ok(()), print);
    match outcome.and_then(|outcome| printed.map(|()| outcome)) {
        Ok(Exit::Passed) => ExitCode::SUCCESS,
        Ok(Exit::NotPassed) => ExitCode::from(1),
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            // As clap exits on a bad command line.
            ExitCode::from(2)
        }
    }
}

/// Writes a line of output. A reader that left early, as `head` does, changes no exit code.
fn print(line: impl std::fmt::Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write the output"))
        }
        _ => Ok(()),
    }
}
