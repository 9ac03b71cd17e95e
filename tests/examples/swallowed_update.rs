use laneway::Status;
use serde_json::json;

use crate::example;
use crate::program::json_artifact;

#[test]
fn the_naive_plan_loses_an_update_and_the_careful_one_passes() {
    let process = example("swallowed_update").start(&[]).exits_with(0);
    process.assert_printed("3 of 5 nodes");
    process.assert_ends_with_page("swallowed_update/careful");

    let naive = process.report("swallowed_update/naive");
    assert_eq!(naive.count(Status::Failed), 3);
    let pool = json_artifact(naive.failure().unwrap(), "pool.json");
    assert_eq!(pool["desired"], json!({ "version": "1.34", "nodes": 5 }));
    assert_eq!(pool["observed"], json!({ "version": "1.34", "nodes": 3 }));
    assert_eq!(pool["busy"], false);

    let careful = process.report("swallowed_update/careful");
    assert_eq!(careful.count(Status::Passed), 4);
    assert!(careful.lane("cluster tags", "cluster-2").is_some());
}

#[test]
fn the_plans_that_pass_also_pass_a_rehearsal() {
    let process = example("swallowed_update").start(&["--rehearse"]).exits_with(0);
    process.assert_rehearsed("swallowed_update/careful", 1);
    process.assert_rehearsed("swallowed_update/tags", 1);
}
