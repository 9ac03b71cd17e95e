//! The time and peak memory of each output.

use std::hint::black_box;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use laneway::{Report, Run};

use crate::common::engine::{self, Meeting};
use crate::common::table::{self, Table};
use crate::common::workload::Workload;
use crate::common::{child, contender};
use crate::{LIMITS, ONE_TURN, memory};

#[derive(Clone, Copy)]
enum Output {
    /// Asks a run to write into a folder. The whole run is timed.
    Written(fn(Run, &Path) -> Run),
    /// Only the rendering is timed, but the peak includes the run.
    Summary,
    /// Reads this file of a report folder that another process wrote.
    Loaded(&'static str),
}

const RUN_ALONE: &str = "run alone";
const REPORT_DIR: &str = "run with report_dir";

const OUTPUTS: &[(&str, Output)] = &[
    (RUN_ALONE, Output::Written(|run, _| run)),
    (REPORT_DIR, Output::Written(|run, dir| run.report_dir(dir))),
    #[cfg(feature = "junit")]
    ("run with junit", Output::Written(|run, dir| run.junit(dir.join("junit.xml")))),
    #[cfg(feature = "html")]
    ("run with html", Output::Written(|run, dir| run.html(dir.join("report.html")))),
    ("summary", Output::Summary),
    ("load report.json", Output::Loaded("report.json")),
    ("load events.jsonl", Output::Loaded("events.jsonl")),
];

/// What the report folder adds to a run.
pub fn report_dir() -> Result<()> {
    let table = Table::new(
        "What report_dir adds to 10,000 lanes of 8 steps (first runs of their processes)",
        &["without", "with", "ratio", "peak without", "peak with"],
    );
    for workload in ["ready", "yield", "sleep", "failing"] {
        let (_guard, scratch) = scratch()?;
        let cases =
            [RUN_ALONE, REPORT_DIR].map(|name| vec!["sample-output", name, &scratch, workload]);
        let outcomes = child::interleave(&cases, LIMITS)?;
        table.row(workload, compare(&outcomes).into_iter().take(5));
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

/// Answers with an output's time and the process's peak.
pub fn sample(name: &str, scratch: &Path, words: &[&str]) -> Result<()> {
    let workload = Workload::parse(words)?;
    let stored = scratch.join(workload.lanes.to_string());
    let runtime = contender::runtime();
    let finish = |run: Run| {
        let report = contender::drive(&runtime, run.into_future());
        workload.check(engine::failed(&report));
        report
    };
    let prepare = || engine::prepare(workload, Meeting::Never);
    if name == STORE {
        drop(finish(prepare().report_dir(stored)));
        return Ok(());
    }

    let output = OUTPUTS.iter().find(|(known, _)| *known == name);
    let (_, output) = output.with_context(|| format!("no output is called '{name}'"))?;
    let fresh = tempfile::tempdir_in(scratch)?;
    let (took, peak) = memory::peak_during(|| {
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
        let took = started.elapsed();
        // A run that could not write has failed, however its lanes did.
        let sound =
            report.passed() || report.failure().is_some_and(|failure| failure.lane().is_some());
        ensure!(sound && report.lanes().len() == workload.lanes, "'{name}' went wrong:\n{report}");
        Ok(took)
    })?;
    child::answer(&[took?.as_secs_f64(), peak]);
    Ok(())
}
