use laneway::Status;

use crate::example;
use crate::program::{Process, json_artifact};

const NAME: &str = "etcd_scaling";

#[test]
fn without_etcd_it_says_how_to_install_it() {
    let process = example(NAME).with_empty_path().start(&[]).exits_with(1);
    process.assert_printed("`etcd` is not on the PATH");
    process.assert_printed("apt-get install etcd-server");
}

#[test]
#[ignore = "needs etcd"]
fn four_clusters_each_replace_a_member() {
    let process = example(NAME).start(&["--clusters", "4"]).exits_with(0);
    process.assert_ends_with_page(NAME);

    let report = process.report(NAME);
    assert_eq!(report.count(Status::Passed), 4);
    let mut steps = report.lanes().iter().flat_map(|lane| lane.steps());
    assert!(steps.all(|step| step.status() == Status::Passed));
}

#[test]
#[ignore = "needs etcd"]
fn adding_before_removing_fails_with_etcds_refusal_and_the_members_state() {
    let process = example(NAME).start(&["--break"]).exits_with(1);
    process.assert_printed("etcdserver: unhealthy cluster");

    let report = process.report(NAME);
    let failure = report.failure().unwrap();
    assert_eq!(failure.name(), "see its member removed");
    assert_eq!(json_artifact(failure, "members.json").as_array().unwrap().len(), 3);

    let mut answered = 0;
    let machines = json_artifact(failure, "machines.json");
    for (at, name) in ["etcd-1", "etcd-2", "etcd-3"].into_iter().enumerate() {
        let status = &machines["machines"][at];
        let answers = status["etcd"]["raftTerm"].is_string();
        assert_eq!(status["phase"], if answers { "Running" } else { "Deleted" });
        answered += u32::from(answers);
        let log = failure.artifact(&format!("{name}.log")).unwrap().read().unwrap();
        assert!(String::from_utf8_lossy(&log).contains("raft"));
    }
    assert_eq!(answered, 2, "the snapshot is taken before the cluster stops");
}

/// Two clusters with a member killed in one at least, which the broken operator never replaces.
fn midway() -> Process {
    let mut process = example(NAME).start(&["--clusters", "2", "--break"]);
    process.wait_for_event(NAME, "machine deleted");
    assert!(process.servers().len() >= 2, "the check for leftovers can see etcd");
    process
}

#[test]
#[ignore = "needs etcd"]
fn a_signal_cancels_the_lanes_and_leaves_nothing() {
    for signal in ["INT", "TERM", "HUP"] {
        let process = midway();
        process.signal(signal);
        let report = process.exits_with(1).report(NAME);
        assert_eq!(report.count(Status::Cancelled), 2, "{report}");
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_second_signal_gives_up_the_cleanups_and_still_leaves_nothing() {
    let process = midway();
    // Held back and delivered together, so that the second arrives before the cleanups end.
    for signal in ["STOP", "INT", "TERM", "CONT"] {
        process.signal(signal);
    }
    assert!(!process.exits_with(1).report(NAME).passed());
}

#[test]
#[ignore = "needs etcd"]
fn its_plan_passes_a_rehearsal() {
    example(NAME).start(&["--rehearse"]).exits_with(0).assert_rehearsed(NAME, 10);
}
