//! The graphs of plans, and the time of a stop, as they are stored.

use std::fs;

use serde_json::{Value, json};

use crate::files::*;
use crate::support::*;

fn fork() -> Plan<u64> {
    let mut plan = Plan::builder("fork");
    plan.step("a", |_| pass(1));
    plan.step("b", |_| pass(1)).needs_nothing();
    plan.step("c", |_| pass(1));
    plan.build().unwrap()
}

fn chain() -> Plan<u64> {
    let mut plan = Plan::builder("chain");
    plan.step("a", |_| pass(1));
    plan.step("b", |_| pass(9));
    plan.build().unwrap()
}

fn both() -> Value {
    json!([
        { "name": "fork", "steps": ["a", "b", "c"], "needs": [[], [], [0, 1]] },
        { "name": "chain", "steps": ["a", "b"] },
    ])
}

#[test]
fn each_graph_is_stored_once_in_the_report_and_in_the_journal() {
    let dir = temp();
    let run = Run::new("r").lanes(&fork(), 0..1500).lanes(&chain(), [1]).lanes(&fork(), [1500]);
    run.report_dir(dir.path()).go().assert_passed();
    for file in FILES.map(|file| dir.path().join(file)) {
        assert_eq!(json(&Report::load(&file).unwrap())["run"]["plans"], both());
        assert_eq!(fs::read_to_string(file).unwrap().matches("\"needs\"").count(), 1);
    }
}

#[test]
fn a_merged_report_has_the_graphs_of_all_its_shards() {
    // Only a shard that was given no lanes may lack the others' plans.
    let first = Run::new("r").shard(1, 2).go().report;
    let second = Run::new("r").lanes(&fork(), 0..20).lanes(&chain(), 0..20).shard(2, 2).go().report;
    assert_eq!(json(&Report::merge([first, second]).unwrap())["run"]["plans"], both());
}

#[test]
fn a_graph_that_cannot_be_is_refused() {
    let mut stored = json(&fork().run([1]).go());
    for (needs, why) in [
        (json!([[], [1], []]), "step 1 needs step 1, which is not before it"),
        (json!([[], [], [7]]), "step 2 needs step 7, which is not before it"),
        (json!([[]]), "3 steps have 1 list of needs"),
    ] {
        stored["run"]["plans"][0]["needs"] = needs;
        assert_says(load_as("report.json", stored.to_string()).unwrap_err(), &["\"fork\"", why]);
    }
}

#[test]
fn the_time_of_a_cancel_survives_a_kill_and_a_merge() {
    let dir = temp();
    let ran = chain().run([1]).cancel_on(after(4)).report_dir(dir.path()).go();
    let journal = fs::read_to_string(dir.path().join("events.jsonl")).unwrap();
    let killed = load_as("events.jsonl", &journal[..journal.find("run_finished").unwrap()]);
    let mut reports = FILES.map(|file| Report::load(dir.path().join(file)).unwrap()).to_vec();
    reports.extend([killed.unwrap(), Report::merge([ran.report]).unwrap()]);
    for report in reports {
        assert_eq!(json(&report)["stopped_at_ns"], 4_000_000_000_u64);
    }
}
