//! The time and peak memory of recorded runs, and of each output.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use laneway::{Report, Run};

use crate::common::engine::{self, Meeting};
use crate::common::table::{self, Table};
use crate::common::workload::{self, Workload};
use crate::common::{child, contender};
use crate::{LIMITS, ONE_TURN, memory, realistic};

#[derive(Clone, Copy)]
enum Output {
    /// Asks a run to write into a folder. The whole run is timed.
    Written(fn(Run, &Path) -> Run),
    /// Only the rendering is timed, but the peak includes the run.
    Summary,
    /// Reads this file of a report folder that another process wrote.
    Loaded(&'static str),
}

const UNRECORDED: &str = "unrecorded";
const FOLDER: &str = "folder";
const EVERY_OUTPUT: &str = "every-output";
const RECORDINGS: [&str; 3] = [UNRECORDED, FOLDER, EVERY_OUTPUT];

const OUTPUTS: &[(&str, Output)] = &[
    (UNRECORDED, Output::Written(|run, _| run)),
    (FOLDER, Output::Written(|run, dir| run.report_dir(dir))),
    ("junit", Output::Written(|run, dir| run.junit(dir.join("junit.xml")))),
    ("html", Output::Written(|run, dir| run.html(dir.join("report.html")))),
    (EVERY_OUTPUT, Output::Written(realistic::with_every_output)),
    ("summary", Output::Summary),
    ("load-report", Output::Loaded("report.json")),
    ("load-journal", Output::Loaded("events.jsonl")),
];

/// What the report folder, and then the page and JUnit, add to a run.
pub fn recorded() -> Result<()> {
    let table = Table::new(
        "10,000 lanes, recorded and not (first runs of their processes)",
        &[UNRECORDED, FOLDER, EVERY_OUTPUT, "folder / unrecorded", "every / unrecorded"],
    );
    for workload in ["ready", "yield", "sleep", "failing", REALISTIC] {
        let (_guard, scratch) = scratch()?;
        let cases =
            RECORDINGS.map(|name| vec!["sample-output", name, &scratch, workload, "10,000"]);
        let times = child::interleave(&cases, LIMITS)?;
        let cells = times.iter().map(|time| table::cell(time, 0, table::time));
        table.row(
            workload,
            cells.chain(times[1..].iter().map(|time| table::ratio(time, &times[0], 0))),
        );
    }
    Ok(())
}

/// What ten times the realistic lanes cost.
pub fn realistic() -> Result<()> {
    let table = Table::new(
        "Realistic lanes",
        &["1,000", "10,000", "100,000", "10k / 1k", "100k / 10k", "peak 100,000"],
    );
    for name in RECORDINGS {
        let (_guard, scratch) = scratch()?;
        let cases = ["1,000", "10,000", "100,000"]
            .map(|lanes| vec!["sample-output", name, &scratch, REALISTIC, lanes]);
        let outcomes = child::interleave(&cases, LIMITS)?;
        let times = outcomes.iter().map(|outcome| table::cell(outcome, 0, table::time));
        let ratios = outcomes.windows(2).map(|pair| table::ratio(&pair[1], &pair[0], 0));
        table
            .row(name, times.chain(ratios).chain([table::cell(&outcomes[2], 1, table::mebibytes)]));
    }
    Ok(())
}

/// What ten times the lanes cost each output.
pub fn growth() -> Result<()> {
    let table = Table::new(
        "Each output, for lanes of 8 steps of which one in ten fails with a snapshot",
        &["10,000", "100,000", "ratio", "peak 10,000", "peak 100,000", "ratio"],
    );
    for (name, output) in OUTPUTS {
        let (_guard, scratch) = scratch()?;
        let cases = |name| {
            ["10,000", "100,000"].map(|lanes| vec!["sample-output", name, &scratch, "mixed", lanes])
        };
        if let Output::Loaded(_) = output {
            child::interleave(&cases(STORE), ONE_TURN)?;
        }
        table.row(name, compare(&child::interleave(&cases(name), LIMITS)?));
    }
    Ok(())
}

/// What recording adds to the peak of a very large run.
pub fn million() -> Result<()> {
    let table = Table::new(
        "1,000,000 lanes of 8 steps, of which one in ten fails with a snapshot",
        &["time", "peak"],
    );
    for name in RECORDINGS {
        let (_guard, scratch) = scratch()?;
        let case = vec!["sample-output", name, &scratch, "mixed", "1,000,000"];
        let outcome = &child::interleave(&[case], ONE_TURN)?[0];
        table.row(
            name,
            [table::cell(outcome, 0, table::time), table::cell(outcome, 1, table::mebibytes)],
        );
    }
    Ok(())
}

fn scratch() -> Result<(tempfile::TempDir, String)> {
    let dir = tempfile::tempdir()?;
    let path = dir.path().to_str().context("the temporary folder's path is not UTF-8")?.to_owned();
    Ok((dir, path))
}

/// Two cases' times and their ratio, and then the same for their peaks.
fn compare(pair: &[child::Outcome]) -> Vec<String> {
    let three = |figure, show: fn(f64) -> String| {
        let [first, second] = [0, 1].map(|case| table::cell(&pair[case], figure, show));
        [first, second, table::ratio(&pair[1], &pair[0], figure)]
    };
    [three(0, table::time), three(1, table::mebibytes)].concat()
}

/// The turn that writes a report folder for [`Output::Loaded`] to read.
const STORE: &str = "store";
const REALISTIC: &str = "realistic";

/// Answers with an output's time and the process's peak.
pub fn sample(name: &str, scratch: &Path, workload: &str, lanes: &str) -> Result<()> {
    let stored = scratch.join(lanes);
    let plain = (workload != REALISTIC).then(|| Workload::parse(&[workload, lanes])).transpose()?;
    let lanes = workload::count(lanes)? as usize;
    let runtime = contender::runtime();
    let finish = |run: Run| contender::drive(&runtime, run.into_future());
    let prepare = || match plain {
        Some(workload) => engine::prepare(workload, Meeting::Never),
        None => realistic::prepare(lanes),
    };
    if name == STORE {
        drop(finish(prepare().report_dir(stored)));
        return Ok(());
    }

    let output = OUTPUTS.iter().find(|(known, _)| *known == name);
    let (_, output) = output.with_context(|| format!("no output is called '{name}'"))?;
    let fresh = tempfile::tempdir_in(scratch)?;
    let (timed, peak) = memory::peak_during(|| {
        let mut started = Instant::now();
        let report = match *output {
            Output::Written(ask) => finish(ask(prepare(), fresh.path())),
            Output::Summary => {
                let report = finish(prepare());
                started = Instant::now();
                black_box(report.to_string());
                report
            }
            Output::Loaded(file) => Report::load(stored.join(file))?,
        };
        anyhow::Ok((started.elapsed(), report))
    })?;
    let (took, report) = timed?;
    match (output, plain) {
        (Output::Loaded(_), _) => {}
        (_, Some(workload)) => workload.check(engine::failed(&report)),
        (_, None) => realistic::check(&report, lanes),
    }
    // A run that could not write has failed, however its lanes did.
    ensure!(
        report.run_failures().is_empty() && report.lanes().len() == lanes,
        "'{name}' went wrong:\n{report}"
    );
    child::answer(&[took.as_secs_f64(), peak]);
    Ok(())
}
