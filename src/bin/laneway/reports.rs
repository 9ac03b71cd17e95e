//! Reading, printing and converting reports, as every command does.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use laneway::{Report, Verdict};

use crate::args::{Baseline, Convert, FormatArgs, Inputs};
use crate::markdown::Comment;

const REPORT: &str = "report.json";
pub const JOURNAL: &str = "events.jsonl";

/// How a command that did its job came out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Passed,
    NotPassed,
}

impl Exit {
    pub fn passed_if(passed: bool) -> Self {
        if passed { Self::Passed } else { Self::NotPassed }
    }
}

/// A file that is made from a report.
#[derive(Clone, Copy)]
pub struct FileKind {
    /// Its name in a report folder.
    pub name: &'static str,
    pub write: fn(&Report, &Path) -> io::Result<()>,
}

impl FileKind {
    /// Its default place. Loose reports may share a folder, so theirs are named after them.
    pub fn beside(self, report: &Path) -> PathBuf {
        let is_loose = report.is_file() && !report.ends_with(REPORT) && !report.ends_with(JOURNAL);
        match Path::new(self.name).extension() {
            Some(extension) if is_loose => {
                [report.as_os_str(), extension].join(".".as_ref()).into()
            }
            _ => folder_of(report).join(self.name),
        }
    }
}

pub const HTML: FileKind =
    FileKind { name: "report.html", write: |report, to| report.write_html(to) };
pub const JUNIT: FileKind =
    FileKind { name: "junit.xml", write: |report, to| report.write_junit(to) };

/// Every report that the arguments lead to, once each.
pub fn find(inputs: &Inputs) -> Result<Vec<PathBuf>> {
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    for path in &inputs.paths {
        for report in Report::find(path)? {
            if seen.insert(report.canonicalize()?) {
                found.push(report);
            }
        }
    }
    Ok(found)
}

/// The same, if the output that is named suits them.
pub fn find_to_convert(args: &Convert) -> Result<Vec<PathBuf>> {
    let paths = find(&args.inputs)?;
    ensure!(
        args.output.is_none() || paths.len() == 1,
        "--output names one file, but there are {} reports: name one, or merge them if they are shards",
        paths.len()
    );
    ensure!(
        args.output.as_ref().is_none_or(|file| file.as_os_str() != "-"),
        "--output takes a file; for standard output, give /dev/stdout"
    );
    Ok(paths)
}

/// Calls `handle` with each report, and gives the worst outcome. One that cannot be read or
/// handled does not keep the rest from the user: the errors come at the end.
pub fn each(
    paths: &[PathBuf],
    baseline: &Baseline,
    mut handle: impl FnMut(&Path, &Report) -> Result<Exit>,
) -> Result<Exit> {
    worst(paths.iter().map(|path| handle(path, &load(path, baseline)?)))
}

pub fn load(path: &Path, Baseline { baseline }: &Baseline) -> Result<Report> {
    let report = Report::load(path)?;
    match baseline {
        Some(folder) => report.with_baseline(folder).context("cannot use the baseline"),
        None => Ok(report),
    }
}

/// The worst of all the outcomes, or else all the errors.
pub fn worst(results: impl Iterator<Item = Result<Exit>>) -> Result<Exit> {
    let (mut worst, mut errors) = (Exit::Passed, Vec::new());
    for result in results {
        match result {
            Ok(outcome) => worst = worst.max(outcome),
            Err(error) => errors.push(format!("{error:#}")),
        }
    }
    ensure!(errors.is_empty(), errors.join("\nerror: "));
    Ok(worst)
}

/// Prints the report that is stored at `path`, or adds it to the comment if that is the format.
pub fn describe(
    report: &Report,
    path: &Path,
    format: &FormatArgs,
    comment: &mut Comment,
) -> Result<Exit> {
    if format.json {
        print(serde_json::to_string(report)?)?;
    } else if format.markdown {
        comment.add_text(report.to_string(), report.passed());
    } else {
        let page = HTML.beside(path);
        // A killed run writes no report.json, so one that is there came with the page of another.
        let is_stale = report.verdict() == Verdict::Incomplete
            && [REPORT, JOURNAL].iter().all(|file| folder_of(path).join(file).exists());
        let (label, path) =
            if page.is_file() && !is_stale { ("Page", &*page) } else { ("Report", path) };
        print(format_args!("{report}\n\n{label}: {}\n", path.display()))?;
    }
    Ok(Exit::passed_if(report.passed()))
}

pub fn folder_of(report: &Path) -> &Path {
    report.parent().filter(|_| report.is_file()).unwrap_or(report)
}

/// Writes a line of output. A reader that left early, as `head` does, changes no exit code.
pub fn print(line: impl std::fmt::Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write the output"))
        }
        _ => Ok(()),
    }
}
