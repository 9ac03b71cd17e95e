//! The stored folders of a distributed run, which open and merge without the `temporal` feature.
//!
//! In `distributed`, process `a` passed its lane, `b` failed its own, and `c` was killed in its own.
//! The folders are never regenerated.

use std::path::Path;

use laneway::{Report, Status, Verdict};

fn load(path: &str) -> Report {
    Report::load(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/distributed").join(path))
        .unwrap()
}

fn lanes(report: &Report) -> Vec<(&str, Status, &str)> {
    report
        .lanes()
        .iter()
        .map(|it| (it.id().name(), it.status(), it.process_name().unwrap()))
        .collect()
}

#[test]
fn a_process_has_its_own_lanes_the_lost_ones_and_the_whole_verdict() {
    let report = load("a");
    assert_eq!((report.process_name(), report.verdict()), (Some("a"), Verdict::Failed));
    assert_eq!(lanes(&report), [("pool-1", Status::Passed, "a"), ("pool-3", Status::Unknown, "c")]);
    let summary = report.to_string();
    assert!(summary.contains("pool-2: step 'scale up' timed out in process 'b'"), "{summary}");

    let stored: serde_json::Value =
        serde_json::from_str(include_str!("distributed/a/report.json")).unwrap();
    for report in [report, load("a/events.jsonl")] {
        assert_eq!(serde_json::to_value(report).unwrap(), stored);
    }
    assert_eq!(lanes(&load("c")), [("pool-3", Status::Unknown, "c")]);
}

#[test]
fn a_merge_has_each_lane_and_each_failure_once() {
    let merged = Report::merge(["c", "a", "b"].map(load)).unwrap();
    let expected = [
        ("pool-1", Status::Passed, "a"),
        ("pool-2", Status::Failed, "b"),
        ("pool-3", Status::Unknown, "c"),
    ];
    assert_eq!(lanes(&merged), expected);
    assert_eq!(
        (merged.process_name(), merged.verdict(), merged.run_failures().len()),
        (None, Verdict::Failed, 1)
    );
    assert!(
        !merged.lanes()[1]
            .failure()
            .unwrap()
            .artifact("pool.json")
            .unwrap()
            .read()
            .unwrap()
            .is_empty()
    );
    assert!(merged.lanes()[2].attempts() > 0, "the lost process's own journal tells more");
}
