//! The committed folder of format 1, which every later version must read the same.
//!
//! Never regenerate it. `lane.json` is one of its lanes, serialized from a run without a folder.

use std::collections::BTreeSet;
use std::fs;
use std::time::UNIX_EPOCH;

use serde_json::Value;

use crate::files::*;
use crate::sample::sample;
use crate::support::*;

fn each_file(check: fn(&Report)) {
    for file in FILES {
        check(&Report::load(committed().join(file)).unwrap());
    }
}

#[test]
fn the_run_loads() {
    each_file(|report| {
        assert_eq!((report.name(), report.verdict()), ("nightly", Verdict::Failed));
        assert_eq!(
            report.started_at().duration_since(UNIX_EPOCH).unwrap().as_nanos(),
            // Windows counts time in ticks of 100 ns.
            1_798_178_691_357_677_883 - if cfg!(windows) { 83 } else { 0 }
        );
        assert_eq!((report.duration(), report.seed()), (secs(30), 7));
        assert_eq!((report.lanes_offered(), report.shard()), (7, Some((1, 1))));
        assert!(report.is_filtered() && report.is_rerun());
        assert_eq!(report.stop_cause(), Some(StopCause::Cancelled));
        assert_says(list(report.warnings()), &["an observer panicked: no marks, please"]);
        assert_says(list(report.run_failures()), &["run 'nightly' failed, 30s", "fail_on_flaky"]);
        assert_eq!(
            list(report.lanes().iter().map(|lane| format!("{} {}", lane.id(), lane.status()))),
            "pools/pool-1 passed, pools/pool-2 flaky, pools/pool-3 failed, pools/pool-4 skipped, \
             pools/pool-5 cancelled, pools/pool-6 not run"
        );
        assert_eq!(report.lanes()[3].skip_reason(), Some("no quota"));
        assert_eq!(report.lanes()[5].start(), None);
        let [api] = report.monitors() else { panic!("{report:?}") };
        assert_eq!((api.id().name(), api.outages()[0].message()), ("api", "connection refused"));
    });
}

#[test]
fn the_passed_lane_loads() {
    each_file(|report| {
        let lane = &report.lanes()[0];
        assert_eq!(steps(lane), "passed, passed, passed, skipped");
        assert_eq!(lane.step("scale to zero").unwrap().skip_reason(), Some("a system pool"));
        let step = lane.step("scale up").unwrap();
        assert_eq!((step.start(), step.duration(), step.attempts()), (Some(secs(1)), secs(2), 1));
        assert_eq!((lane.notes()[0].text(), lane.marks()[0].name()), ("größe: 3 🚀", "sized"));
        assert_eq!(lane.artifacts()[0].read().unwrap(), b"3");
        let outage = &lane.outages()[0];
        assert_eq!((outage.start(), outage.duration()), (secs(0), secs(2)));
        assert_eq!((outage.recovered(), outage.probes(), outage.message()), (true, 2, "no quorum"));
    });
}

#[test]
fn the_flaky_lane_loads() {
    each_file(|report| {
        let lane = &report.lanes()[1];
        assert_eq!((lane.attempts(), lane.start(), lane.duration()), (2, Some(secs(3)), secs(5)));
        assert_eq!(failures(lane), "3 step 'read size' panic (retry)");
        let timeline = lane.activities().into_iter().map(|one| {
            let (start, end) = (one.start().as_secs(), one.end().unwrap().as_secs());
            format!("{start}-{end} {} #{} {}", one.kind(), one.by().lane_attempt(), one.status())
        });
        assert_eq!(
            list(timeline),
            "3-4 hook #1 passed, 3-3 attempt #1 failed, 4-5 backoff #1 passed, \
             5-6 queue #2 passed, 5-5 attempt #2 flaky, 5-6 attempt #2 passed, \
             6-8 wait #2 passed, 6-8 attempt #2 passed, 8-8 attempt #2 skipped"
        );
        assert_says(lane.activities()[3].detail().unwrap(), &["queued for lock 'cluster'"]);
    });
}

fn assert_failed_lane(lane: &LaneReport) {
    assert_eq!(steps(lane), "passed, passed, failed, not run");
    assert_eq!(failures(lane), "14 step 'scale up' timeout, 16 cleanup 'restore size' error");
    let (primary, later) = (lane.failure().unwrap(), lane.failures().last().unwrap());
    assert_says(primary.message(), &["nodes to be ready", "2 of 3 ready"]);
    assert_eq!(primary.location(), Some(("tests/stored/sample.rs", 69, 11)));
    let (snapshot, core) = (primary.snapshot().unwrap(), primary.artifact("core.bin").unwrap());
    assert_eq!((snapshot.start(), snapshot.end()), (secs(14), Some(secs(15))));
    assert_eq!(evidence(primary, "pool.json"), "2");
    assert_eq!((core.read().unwrap(), core.size()), (vec![0xff; 32], 32));
    assert_eq!((core.cut_from(), core.at()), (Some(100), secs(14)));
    assert_eq!(message(later), "scaling to 3: the pool is locked");
    assert!(later.snapshot().unwrap().is_left_out());
    let (cleanup, log) = (&lane.cleanups()[0], &lane.logs()[0]);
    assert_eq!((cleanup.status(), cleanup.start()), (CleanupStatus::Failed, Some(secs(15))));
    assert_eq!(
        (log.level(), log.target(), log.text()),
        ("INFO", "stored::sample", "scaling nodes=3")
    );
}

#[test]
fn the_failed_lane_loads_from_the_folder_and_by_itself() {
    each_file(|report| {
        assert_eq!(report.failure().unwrap().lane(), Some(report.lanes()[2].id()));
        assert_failed_lane(&report.lanes()[2]);
    });
    assert_failed_lane(&serde_json::from_str(&committed_text("lane.json")).unwrap());
}

#[test]
fn the_journal_loads_as_it_stood_during_the_failed_cleanup() {
    let journal = committed_text("events.jsonl");
    let report =
        load_as("events.jsonl", &journal[..journal.find("scaling to 3").unwrap()]).unwrap();
    let lane = &report.lanes()[2];
    assert_eq!((report.verdict(), lane.status()), (Verdict::Incomplete, Status::Failed));
    assert_eq!(failures(lane), "14 step 'scale up' timeout");
    assert_eq!((report.monitors()[0].status(), report.count(Status::NotRun)), (Status::Unknown, 3));
}

/// The path of every field in a file, under its event's name in a journal.
pub fn fields(text: &str) -> BTreeSet<String> {
    fn walk(path: &str, value: &Value) -> Vec<String> {
        match value {
            Value::Array(items) => items.iter().flat_map(|item| walk(path, item)).collect(),
            Value::Object(fields) => {
                fields.iter().flat_map(|(name, one)| walk(&format!("{path}.{name}"), one)).collect()
            }
            _ => vec![path.to_owned()],
        }
    }
    values(text)
        .iter()
        .flat_map(|value| walk(value["event"].as_str().unwrap_or(""), value))
        .collect()
}

#[test]
fn every_field_is_still_written_under_its_name() {
    each_file(|report| assert_eq!([json(report)], *values(&committed_text("report.json"))));
    let dir = temp();
    sample().report_dir(dir.path()).go();
    let written = fields(&fs::read_to_string(dir.path().join("events.jsonl")).unwrap());
    // Log lines need a subscriber with the capture layer.
    for field in fields(&committed_text("events.jsonl")).difference(&written) {
        assert!(field.starts_with("log."), "{field} is not written");
    }
}

#[test]
fn the_manual_names_every_field() {
    let manual = include_str!("../../docs/report-format.md");
    for path in ["report.json", "events.jsonl", "lane.json"]
        .iter()
        .flat_map(|file| fields(&committed_text(file)))
    {
        let name = path.rsplit('.').next().unwrap();
        assert!(
            [format!("{name}`"), format!("{name}?`")].iter().any(|form| manual.contains(form)),
            "{path}"
        );
    }
}
