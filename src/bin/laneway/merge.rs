//! `laneway merge`.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use laneway::Report;

use crate::args::Merge;
use crate::file_name::is_device;
use crate::markdown::Comment;
use crate::reports::{self, Exit, HTML, JOURNAL, JUNIT};

pub fn merge(args: &Merge, comment: &mut Comment) -> Result<Exit> {
    let mut runs = BTreeMap::<String, Vec<Report>>::new();
    let mut merged_before = Vec::new();
    for path in reports::find(&args.inputs)? {
        let report = Report::load(&path)?;
        if is_inside(&path, &args.output) {
            ensure!(
                was_merged_here(&report, &path, &args.output),
                "the output folder holds a shard or another run, {}",
                path.display()
            );
            merged_before.push(report);
            continue;
        }
        runs.entry(report.name().to_owned()).or_default().push(report);
    }
    // Given only reruns, an earlier merge is the run that they continue.
    for report in merged_before.into_iter().filter(|report| !report.is_rerun()) {
        if let Some(reruns) = runs.get_mut(report.name())
            && reruns.iter().all(Report::is_rerun)
        {
            reruns.push(report);
        }
    }
    ensure!(!runs.is_empty(), "there are no shards to merge outside {}", args.output.display());
    ensure!(
        args.by_run || runs.len() == 1,
        "the reports are of several runs, {:?}: add --by-run to merge each on its own",
        runs.keys()
    );

    let mut taken = HashSet::new();
    reports::worst(runs.into_iter().map(|(name, parts)| {
        let mut folder = args.output.clone();
        if args.by_run {
            folder.push(unused_name(&name, &mut taken));
        }
        let merged =
            Report::merge_with_reruns(parts).with_context(|| format!("cannot merge {name:?}"))?;
        merged.save(&folder)?;
        // Read back, so that the page and the JUnit file point at the gathered artifacts.
        let merged = reports::load(&folder, &args.baseline)?;
        for output in [HTML, JUNIT] {
            (output.write)(&merged, &folder.join(output.name))?;
        }
        reports::describe(&merged, &folder, &args.format, comment)
    }))
}

fn is_inside(path: &Path, folder: &Path) -> bool {
    let real = path.canonicalize().ok().zip(folder.canonicalize().ok());
    real.is_some_and(|(path, folder)| path.starts_with(folder))
}

/// Whether an earlier merge into `output` would have left this report, which is then no shard.
fn was_merged_here(report: &Report, path: &Path, output: &Path) -> bool {
    let folder = reports::folder_of(path);
    let is_output = |folder: &Path| is_inside(output, folder) && is_inside(folder, output);
    let bare = |name: &str| name.trim_end_matches('_').to_owned();
    let name = folder.file_name().and_then(OsStr::to_str);
    let is_by_run =
        name.map(bare) == Some(bare(&folder_name(report.name()))) && is_output(&folder.join(".."));
    report.shard().is_none() && !folder.join(JOURNAL).exists() && (is_output(folder) || is_by_run)
}

fn folder_name(run: &str) -> String {
    let words = run.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(100);
    name
}

/// A folder name for a run, unlike those taken even on a case-blind file system.
fn unused_name(run: &str, taken: &mut HashSet<String>) -> String {
    let mut name = folder_name(run);
    while name.is_empty() || is_device(&name) || !taken.insert(name.to_ascii_lowercase()) {
        name.push('_');
    }
    name
}
