use laneway::{FailureKind, Status};
use serde_json::json;

use crate::example;
use crate::program::json_artifact;

const NAME: &str = "machine_pools";

#[test]
fn every_pool_passes_and_only_the_system_pool_keeps_a_node() {
    let process = example(NAME).start(&[]).exits_with(0);
    process.assert_ends_with_page(NAME);

    let report = process.report(NAME);
    assert_eq!(report.count(Status::Passed), 6);
    for lane in report.lanes() {
        let system = lane.id().name() == "pool-1";
        let expected = if system { Status::Skipped } else { Status::Passed };
        assert_eq!(lane.step("scale to zero").unwrap().status(), expected);
    }
}

#[test]
fn a_broken_pool_fails_alone_with_its_state_from_before_the_cleanup() {
    let process = example(NAME).start(&["--pools", "2000", "--break", "pool-2"]).exits_with(1);
    // Which pools are the first to pass, and so what they agree on, is up to the scheduler.
    for text in ["pool-2", "scale up", "2 of 3 ready", "plan.rs", "pool-2-node-3", "NotReady"] {
        process.assert_printed(text);
    }
    process.assert_ends_with_page(NAME);

    let report = process.report(NAME);
    assert_eq!(report.count(Status::Passed), 1999);
    let lane = report.lane("scale pools", "pool-2").unwrap();
    assert_eq!(lane.step("scale down").unwrap().status(), Status::NotRun);
    assert_eq!(lane.failures().count(), 1, "the size is restored");
    let failure = lane.failure().unwrap();
    assert_eq!(failure.kind(), FailureKind::Timeout);
    let node = json!({ "name": "pool-2-node-3", "status": "NotReady" });
    assert_eq!(json_artifact(failure, "pool.json")["nodes"][2], node);
}

/// Any three of the five healthy pools have one with a third node.
#[test]
fn the_summary_has_the_difference_that_the_readme_shows() {
    let process = example(NAME).start(&["--break", "pool-2"]).exits_with(1);
    process.assert_printed("pool.json differs from the 3 lanes");
    process.assert_printed(r#"nodes[pool-2-node-3].status  "NotReady", not "Ready""#);
}

#[test]
fn max_failures_spares_the_pools_that_have_not_started() {
    let args = ["--break=pool-1", "--concurrency=1", "--max-failures=1"];
    let report = example(NAME).start(&args).exits_with(1).report(NAME);
    assert_eq!(report.count(Status::Failed), 1);
    assert_eq!(report.count(Status::NotRun), 5);
}

#[test]
fn breaking_a_pool_that_does_not_exist_is_a_usage_error() {
    let process = example(NAME).start(&["--break", "pool-7"]).exits_with(2);
    process.assert_printed(r#"cannot break "pool-7": the pools are pool-1 to pool-6"#);
}

#[test]
fn ctrl_c_cancels_the_run_and_still_reports() {
    // The broken pool keeps the run going for long enough.
    let mut process = example(NAME).start(&["--break", "pool-2"]);
    process.wait_for_event(NAME, "pool-2");
    process.signal("INT");
    let process = process.exits_with(1);
    process.assert_ends_with_page(NAME);

    let report = process.report(NAME);
    assert_eq!(report.lane("scale pools", "pool-2").unwrap().status(), Status::Cancelled);
    assert_eq!(report.count(Status::Failed), 0);
}

#[test]
fn its_plan_passes_a_rehearsal() {
    example(NAME).start(&["--rehearse"]).exits_with(0).assert_rehearsed(NAME, 4);
}
