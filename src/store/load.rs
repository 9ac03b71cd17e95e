//! Opening stored reports.

use std::fs;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::decode::{LoadError, LoadProblem, MAX_BYTES, json_problem, problem_at, read, to_utf8};
use super::folder::{JOURNAL, REPORT, REPORTED, end_of_output, is_live};
use super::record::JournalLine;
use super::replay::Replay;
use crate::report::{Format, Report, Verdict};

impl Report {
    /// Opens a `report.json`, an `events.jsonl`, or the folder that holds them.
    ///
    /// A folder's `report.json` is preferred, unless the journal beside it is of a later run. A
    /// journal that was cut short gives all that had happened up to its last whole line, with the
    /// verdict [`Incomplete`](crate::Verdict::Incomplete). A stored pass that the rest of the
    /// report contradicts is no pass, and a warning says why.
    ///
    /// Files may be UTF-8 or UTF-16, with any line ends and indentation. This blocks.
    ///
    /// | input | result |
    /// |---|---|
    /// | a folder | its `report.json`, or else its journal |
    /// | a folder whose journal started later than its `report.json` | the journal, with a warning |
    /// | a folder whose journal has no whole line, beside a `report.json` that passed | that report as `incomplete`, with a warning |
    /// | the verdict `passed`, with a lane or monitor that did not pass, a failure of the run, or lanes missing | `failed`, `cancelled` or `unknown`, with a warning; serde does the same |
    /// | a file of any name | read by its content |
    /// | UTF-8 or UTF-16, with or without a byte-order mark; any line ends, indentation and order of keys | the same report |
    /// | a journal cut in mid-line, or padded with zeros | all up to its last whole line |
    /// | a higher `format` | refused, with the number |
    /// | an artifact path that is absolute or has `..`, `\` or `:` | refused |
    /// | an artifact whose file is missing, or is a link out of the folder | loads; `Artifact::read` gives the error |
    /// | a file over 4 GiB, or a journal that plans over 100,000,000 steps | refused |
    /// | anything else | refused, with the file, the line and the cause |
    ///
    /// ```no_run
    /// let report = laneway::Report::load("target/laneway/nightly")?;
    /// if let Some(pool) = report.failure().and_then(|failure| failure.artifact("pool.json")) {
    ///     println!("{}", String::from_utf8_lossy(&pool.read()?));
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is over 4 GiB, is not a report, or is of a newer format.
    pub fn load(path: impl AsRef<Path>) -> Result<Report, LoadError> {
        let given = path.as_ref();
        let load = |path: &Path| load_file(path).map_err(|problem| LoadError::new(path, problem));
        let (stored, journal) = (given.join(REPORT), given.join(JOURNAL));
        if !stored.exists() {
            return load(if journal.exists() { &journal } else { given });
        }
        // Copying one job's folder over another's leaves the files of two runs side by side.
        let mut report = load(&stored)?;
        match journal_start(&journal) {
            JournalStart::At(started) if started > report.header.started => {
                report = load(&journal)?;
                report.warnings.push(format!("{REPORT} is of an earlier run, and was passed over"));
            }
            JournalStart::Cut if report.passed() => {
                report.verdict = Verdict::Incomplete;
                report.warnings.push(format!(
                    "{JOURNAL} has no whole line, so the pass in {REPORT} may be an earlier run's"
                ));
            }
            _ => {}
        }
        Ok(report)
    }

    /// A journal has the printed output only once its run has ended.
    pub(crate) fn read_output(&mut self, folder: &Path) {
        if self.output.is_empty() {
            self.output = String::from_utf8_lossy(&end_of_output(folder, REPORTED)).into_owned();
        }
    }
}

/// What the first line of a journal tells.
enum JournalStart {
    At(Timestamp),
    /// The line is not whole, which it is in the journal of any run that wrote a report.
    Cut,
    Unreadable,
}

fn journal_start(path: &Path) -> JournalStart {
    #[derive(Deserialize)]
    struct FirstLine {
        run: RunStart,
    }
    #[derive(Deserialize)]
    struct RunStart {
        started: Timestamp,
    }

    // A journal can be very large, and its first line seldom is.
    for most in [64 << 10, MAX_BYTES] {
        let mut bytes = Vec::new();
        let read = |file: fs::File| file.take(most).read_to_end(&mut bytes);
        if !path.is_file() || fs::File::open(path).and_then(read).is_err() {
            return JournalStart::Unreadable;
        }
        let Ok(text) = to_utf8(bytes) else { return JournalStart::Unreadable };
        match FirstLine::deserialize(&mut serde_json::Deserializer::from_slice(&text)) {
            Ok(line) => return JournalStart::At(line.run.started),
            Err(error) if error.is_eof() => {}
            Err(_) => return JournalStart::Unreadable,
        }
    }
    JournalStart::Cut
}

fn load_file(path: &Path) -> Result<Report, LoadProblem> {
    let mut report = parse(&to_utf8(read(path).map_err(LoadProblem::Io)?)?)?;
    let path = std::path::absolute(path).map_err(LoadProblem::Io)?;
    let folder: Option<Arc<Path>> = path.parent().map(Arc::from);
    let is_unfinished = report.verdict() == Verdict::Incomplete;
    for lane in report.tries_mut() {
        for artifact in lane.artifacts_mut() {
            artifact.folder = folder.clone();
            // A process's log is measured when it ends, which a kill forestalls.
            if is_unfinished && artifact.size == 0 {
                let file = artifact.open().and_then(|file| file.metadata());
                artifact.size = file.map_or(0, |file| file.len());
            }
        }
        lane.link();
    }
    report.folder.clone_from(&folder);
    // A report of another name may lie beside any run's ledger.
    if let Some(folder) = folder.filter(|_| path.ends_with(REPORT) || path.ends_with(JOURNAL)) {
        if is_unfinished {
            report.read_output(&folder);
        }
        if is_unfinished && is_live(&folder) {
            report.mark_running();
        } else {
            report.read_leftovers(&folder);
        }
    }
    Ok(report)
}

fn parse(text: &[u8]) -> Result<Report, LoadProblem> {
    /// Read first and alone, so that a newer format is refused as such, wherever its number stands.
    #[derive(Deserialize)]
    #[serde(expecting = "a laneway report or journal")]
    struct Opening {
        format: Option<Format>,
        event: Option<IgnoredAny>,
    }

    let start = text.len() - text.trim_ascii_start().len();
    if text.get(start) != Some(&b'{') {
        let why = if text.is_empty() {
            "the file is empty"
        } else {
            "it does not begin with a JSON object"
        };
        return Err(problem_at(text, start, format!("not a laneway report or journal: {why}")));
    }
    let opening = Opening::deserialize(&mut serde_json::Deserializer::from_slice(text));
    match opening.map_err(|error| json_problem(text, start, &error))? {
        Opening { event: Some(_), .. } => replay(text),
        Opening { format: Some(_), .. } => {
            serde_json::from_slice(text).map_err(|error| json_problem(text, start, &error))
        }
        Opening { .. } => Err(problem_at(
            text,
            start,
            "not a laneway report or journal: it has no format number".into(),
        )),
    }
}

fn replay(text: &[u8]) -> Result<Report, LoadProblem> {
    let mut lines = serde_json::Deserializer::from_slice(text).into_iter::<JournalLine<'_>>();
    let mut replay: Option<Replay> = None;
    loop {
        let start = text.len() - text[lines.byte_offset()..].trim_ascii_start().len();
        let line = match lines.next() {
            Some(Ok(line)) => line,
            Some(Err(error)) if !error.is_eof() => return Err(json_problem(text, start, &error)),
            _ => break,
        };
        let applied = match &mut replay {
            Some(replay) => replay.apply(line),
            None => Replay::begin(line).map(|begun| replay = Some(begun)),
        };
        applied.map_err(|cause| problem_at(text, start, cause))?;
    }
    replay
        .map(Replay::finish)
        .ok_or_else(|| problem_at(text, 0, "the journal has no whole line".into()))
}
