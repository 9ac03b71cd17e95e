//! The report folder tells the same story as the run.

use std::collections::HashSet;
use std::fs;

use laneway::{Report, Verdict};
use serde_json::Value;
use tempfile::TempDir;

use super::Checked;

/// `salt` picks where the journal is cut.
pub fn check(folder: Option<&TempDir>, report: Option<&Report>, salt: usize) -> Checked {
    let Some(folder) = folder.map(TempDir::path) else { return Ok(()) };
    let mut expected = report.map(contents);
    for file in ["report.json", "events.jsonl"] {
        let loaded = Report::load(folder.join(file));
        require!(loaded.is_ok(), "a report folder loads", "{file}: {loaded:?}");
        let (report, artifacts) = contents(&loaded.unwrap());
        let expected = expected.get_or_insert_with(|| (report.clone(), artifacts.clone()));
        require!(
            report == expected.0,
            "a report folder loads to the same report",
            "{file} gives\n{report}\nfor\n{}",
            expected.0
        );
        require!(
            artifacts == expected.1 && artifacts.iter().all(Result::is_ok),
            "a report folder holds every artifact",
            "{file} gives {artifacts:?} for {:?}",
            expected.1
        );
    }

    let path = folder.join("events.jsonl");
    let journal = fs::read(&path).unwrap();
    let mut ended = HashSet::new();
    for line in serde_json::Deserializer::from_slice(&journal).into_iter::<Value>() {
        let line = line.unwrap();
        let is_first = line["event"] != "lane_finished" || ended.insert(line["lane"].as_u64());
        require!(is_first, "a lane ends once", "{line}");
    }

    // What a killed process would leave: the journal, cut anywhere after its first line.
    let ends: Vec<usize> = (0..journal.len()).filter(|&at| journal[at] == b'\n').collect();
    let cut = ends[0] + 1 + salt * 7919 % (journal.len() - ends[0] - 2);
    fs::write(&path, &journal[..cut]).unwrap();
    let verdict = Report::load(&path).map(|report| report.verdict());
    require!(
        matches!(verdict, Ok(Verdict::Incomplete)),
        "a journal that is cut short loads, as incomplete",
        "{cut} of {} bytes give {verdict:?}",
        journal.len()
    );
    Ok(())
}

fn contents(report: &Report) -> (Value, Vec<Result<Vec<u8>, String>>) {
    let artifacts = [report.setups(), report.monitors(), report.lanes(), report.superseded()]
        .into_iter()
        .flatten()
        .flat_map(|it| it.artifacts());
    let bytes = artifacts.map(|artifact| artifact.read().map_err(|error| error.to_string()));
    (serde_json::to_value(report).unwrap(), bytes.collect())
}
