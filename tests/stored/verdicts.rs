//! Files that must not load as a pass.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::files::*;
use crate::support::*;

fn passing(lanes: u64) -> Run {
    let mut plan = plan();
    plan.step("a", |_| pass(1));
    plan.lanes(lanes).monitor(Monitor::new("api"), |_| pass(0))
}

/// The journal of a passing run, without its last line.
fn killed_journal() -> String {
    let dir = temp();
    passing(2).report_dir(dir.path()).go().assert_passed();
    let journal = fs::read_to_string(dir.path().join("events.jsonl")).unwrap();
    journal[..=journal.trim_end().rfind('\n').unwrap()].to_owned()
}

fn load_beside(folder: &Path, journal: &str) -> Report {
    fs::write(folder.join("events.jsonl"), journal).unwrap();
    Report::load(folder).unwrap()
}

#[test]
fn a_stored_pass_that_its_contents_contradict_is_no_pass() {
    let failure = json(&failing("").go())["lanes"][0]["failures"].clone();
    let one_lane = json(&passing(1).go())["lanes"].clone();
    for (at, field, value, verdict) in [
        ("/lanes/1", "status", json!("failed"), Verdict::Failed),
        ("/lanes/1", "status", json!("not_run"), Verdict::Cancelled),
        ("/lanes/1", "status", json!("from_the_future"), Verdict::Unknown),
        ("/lanes/1", "failures", failure.clone(), Verdict::Failed),
        ("/lanes/1/steps/0", "status", json!("failed"), Verdict::Failed),
        ("/monitors/0", "status", json!("failed"), Verdict::Failed),
        ("", "failures", failure, Verdict::Failed),
        ("", "lanes", one_lane, Verdict::Unknown),
    ] {
        let mut stored = json(&passing(2).go());
        stored.pointer_mut(at).unwrap()[field] = value;
        let loaded = load_as("report.json", stored.to_string()).unwrap();
        for report in [loaded, serde_json::from_value(stored).unwrap()] {
            assert_eq!(report.verdict(), verdict, "{at}/{field}");
            assert_says(&report, &["stored as passed"]);
            assert!(!passing(2).rerun(&report).go().lanes().is_empty());
        }
    }
    for file in FILES {
        let report = load_as(file, with_field(file, "verdict", "passed")).unwrap();
        assert_eq!(report.verdict(), Verdict::Failed);
    }
}

#[test]
fn a_killed_jobs_journal_is_not_hidden_by_an_older_pass() {
    let dir = temp();
    passing(1).report_dir(dir.path()).go().assert_passed();
    let journal = killed_journal();
    let report = load_beside(dir.path(), &journal);
    assert_eq!((report.verdict(), report.lanes().len()), (Verdict::Incomplete, 2));
    assert_says(&report, &["report.json is of an earlier run"]);
    for cut in [0, 20] {
        assert_eq!(load_beside(dir.path(), &journal[..cut]).verdict(), Verdict::Incomplete);
    }
}

#[test]
fn a_report_outranks_its_own_journal_and_an_older_one() {
    let (dir, older) = (temp(), killed_journal());
    passing(1).report_dir(dir.path()).go().assert_passed();
    let own = fs::read_to_string(dir.path().join("events.jsonl")).unwrap();
    for journal in [own.lines().next().unwrap(), &older] {
        load_beside(dir.path(), journal).assert_passed();
    }
}

#[test]
fn a_killed_run_proves_no_lane_to_a_rerun() {
    let killed = load_as("events.jsonl", killed_journal()).unwrap();
    assert_eq!(killed.count(Status::Passed), 2);
    let rerun = passing(2).rerun(&killed).go().report;
    assert_eq!(rerun.lanes().len(), 2);
    killed.with_rerun(rerun).unwrap().assert_passed();
}

#[test]
fn shards_without_digests_must_add_up() {
    let released = |lanes: std::ops::RangeInclusive<u64>, index| {
        let mut plan = plan();
        plan.step("a", |_| pass(0));
        let mut stored = json(&plan.build().unwrap().run(lanes).shard(index, 3).go());
        let _: Value = stored["run"]["selection"].as_object_mut().unwrap().remove("plans").unwrap();
        serde_json::from_value::<Report>(stored).unwrap()
    };
    Report::merge([1, 2, 3].map(|index| released(1..=5, index))).unwrap().assert_passed();
    // Lanes 3, 4 and 5 are all in shard 1.
    let shards = [released(5..=9, 1), released(1..=5, 2), released(1..=5, 3)];
    assert_says(Report::merge(shards).unwrap_err(), &["only 4 of 5 lanes"]);
}
