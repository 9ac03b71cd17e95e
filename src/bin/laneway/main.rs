//! The `laneway` program: reads, merges, converts and rates report folders.

mod args;
#[expect(dead_code, reason = "the library uses the rest")]
#[path = "../../text/file_name.rs"]
mod file_name;
mod markdown;
mod merge;
mod reports;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use laneway::risk::{History, Level};

use crate::args::{Args, Baseline, Command, Convert, RiskArgs, Show};
use crate::markdown::Comment;
use crate::reports::{Exit, FileKind, print};

fn main() -> ExitCode {
    let mut comment = Comment::default();
    let outcome = match Args::parse().command {
        Command::Show(args) => show(&args, &mut comment),
        Command::Merge(args) => merge::merge(&args, &mut comment),
        Command::Html(args) if args.watch => watch::watch(&args.convert),
        Command::Html(args) => convert(&args.convert, reports::HTML),
        Command::Junit(args) => convert(&args, reports::JUNIT),
        Command::Risk(args) => risk(&args, &mut comment),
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

fn show(args: &Show, comment: &mut Comment) -> Result<Exit> {
    let paths = reports::find(&args.inputs)?;
    reports::each(&paths, &args.baseline, |path, report| {
        reports::describe(report, path, &args.format, comment)
    })
}

fn convert(args: &Convert, output: FileKind) -> Result<Exit> {
    let paths = reports::find_to_convert(args)?;
    reports::each(&paths, &args.baseline, |path, report| {
        let file = args.output.clone().unwrap_or_else(|| output.beside(path));
        (output.write)(report, &file)?;
        // A file that the user named may be standard output itself.
        if args.output.is_none() {
            print(file.display())?;
        }
        Ok(Exit::passed_if(report.passed()))
    })
}

fn risk(args: &RiskArgs, comment: &mut Comment) -> Result<Exit> {
    let paths = reports::find(&args.inputs)?;
    let mut history = History::load(&args.history)?;
    if let Some(window) = args.window {
        history = history.window(window);
    }
    reports::each(&paths, &Baseline { baseline: None }, |_, report| {
        let risk = history.assess(report);
        if args.format.json {
            print(serde_json::to_string(&risk)?)?;
        } else if args.format.markdown {
            comment.add_markdown(risk.to_markdown(), risk.level() == Level::None);
        } else {
            print(format_args!("{risk}\n"))?;
        }
        Ok(Exit::passed_if(risk.level() <= Level::from(args.allow)))
    })
}
