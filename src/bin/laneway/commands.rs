//! The commands that take reports one at a time.

use anyhow::{Result, ensure};
use laneway::risk::{History, Level};

use crate::args::{Convert, RiskArgs, Show};
use crate::markdown::Comment;
use crate::reports::{self, FileKind};
use crate::{Exit, print};

pub fn show(args: &Show, comment: &mut Comment) -> Result<Exit> {
    let paths = reports::find(&args.inputs)?;
    reports::each(&paths, |path, report| reports::describe(report, path, &args.format, comment))
}

pub fn convert(args: &Convert, output: FileKind) -> Result<Exit> {
    let paths = reports::find(&args.inputs)?;
    ensure!(
        args.output.is_none() || paths.len() == 1,
        "--output names one file, but there are {} reports: name one, or merge them if they are shards",
        paths.len()
    );
    ensure!(
        args.output.as_ref().is_none_or(|file| file != "-"),
        "--output takes a file; for standard output, give /dev/stdout"
    );
    reports::each(&paths, |path, report| {
        let file = args.output.clone().unwrap_or_else(|| output.beside(path));
        (output.write)(report, &file)?;
        // A file that the user named may be standard output itself.
        if args.output.is_none() {
            print(file.display())?;
        }
        Ok(Exit::passed_if(report.passed()))
    })
}

pub fn risk(args: &RiskArgs, comment: &mut Comment) -> Result<Exit> {
    let paths = reports::find(&args.inputs)?;
    let mut history = History::load(&args.history)?;
    if let Some(window) = args.window {
        history = history.window(window);
    }
    reports::each(&paths, |_, report| {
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
