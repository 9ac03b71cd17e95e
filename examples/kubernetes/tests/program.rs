//! Runs the program against a real kube-apiserver, and checks what it stores and leaves behind.

#[path = "../src/control_plane.rs"]
mod control_plane;
#[path = "../../support/etcd.rs"]
mod etcd;
#[path = "../../../tests/examples/program.rs"]
mod program;
#[path = "../../support/server.rs"]
mod server;

use std::sync::Mutex;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use laneway::{Plan, Run, Status};

use control_plane::connect;
use program::{Program, json_artifact};

/// A run of 200 pools keeps two cores busy, so they take turns.
static TURN: Mutex<()> = Mutex::new(());

fn program() -> Program {
    Program::new(env!("CARGO_BIN_EXE_laneway-kubernetes"))
}

#[test]
fn without_the_servers_it_says_how_to_install_them() {
    let process = program().with_empty_path().start(&[]).exits_with(1);
    process.assert_printed("is not on the PATH. Install it with");
}

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn both_scenarios_go_as_described_with_200_pools() {
    let _turn = TURN.lock();
    let process = program().start(&[]).exits_with(0);
    process.assert_ends_with_page("kubernetes/careful");
    assert_eq!(process.report("kubernetes/machine_pools").count(Status::Passed), 200);
    assert_eq!(process.report("kubernetes/careful").count(Status::Passed), 201);

    let naive = process.report("kubernetes/naive");
    let failures = naive.lanes().iter().filter_map(|lane| lane.failure());
    let mut pools = failures
        .filter(|failure| failure.artifact("pool.json").is_some())
        .map(|failure| json_artifact(failure, "pool.json"));
    assert!(pools.any(|pool| pool["spec"]["nodes"] == 5 && pool["status"]["readyNodes"] == 3));
}

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn a_broken_pool_fails_alone_with_the_real_object_in_its_snapshot() {
    let _turn = TURN.lock();
    let process = program().start(&["--break", "pool-2"]).exits_with(1);
    process.assert_printed("3 of 4 ready");

    let report = process.report("kubernetes/machine_pools");
    assert_eq!(report.count(Status::Passed), 199);
    let lane = report.lane("scale pools", "pool-2").unwrap();
    assert_eq!(lane.failures().count(), 1, "the size is restored");

    let failure = lane.failure().unwrap();
    let pool = json_artifact(failure, "pool.json");
    assert_eq!(pool["metadata"]["name"], "pool-2");
    assert_eq!(pool["spec"]["nodes"], 4);
    assert_eq!(pool["status"]["readyNodes"], 3);

    let events = json_artifact(failure, "events.json");
    let warning = events.as_array().unwrap().iter().find(|event| event["type"] == "Warning");
    let warning = warning.expect("the controller warns of the node");
    assert_eq!(warning["reason"], "NodeNotReady");
    let uid = pool["metadata"]["uid"].as_str().expect("the server assigns one");
    assert_eq!(warning["involvedObject"]["uid"], uid);
}

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn ctrl_c_leaves_nothing_during_start_up_or_a_run() {
    let mut starting = program().start(&["--pools", "3"]);
    starting.wait_until("both servers run", |process| process.servers().len() == 2);
    starting.signal("INT");
    starting.exits_with(1);

    let mut running = program().start(&["--pools", "3"]);
    running.wait_for_event("kubernetes/machine_pools", "pool-3");
    running.signal("INT");
    let report = running.exits_with(1).report("kubernetes/machine_pools");
    assert_eq!(report.count(Status::Cancelled), 3, "{report}");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn given_a_kubeconfig_it_uses_that_cluster_and_deletes_its_namespace() {
    let mut plan = Plan::<()>::builder("given a kubeconfig");
    let file = plan.step("start servers", control_plane::start).handle();
    plan.step("run the program", async move |cx| {
        let file = cx.get(file)?;
        let args = ["--pools", "2", "--kubeconfig", file.to_str().unwrap()];
        program().with_empty_path().start(&args).exits_with(0);

        let api = Api::<Namespace>::all(connect(&file).await?);
        let mut namespaces = api.list(&Default::default()).await?.items;
        namespaces.retain(|namespace| namespace.name_any().starts_with("laneway-"));
        assert_eq!(namespaces.len(), 1);
        // It stays listed, since this control plane has no controller manager to empty it.
        assert!(namespaces[0].metadata.deletion_timestamp.is_some());
        Ok(())
    });
    Run::new("test").named_lanes(&plan.build().unwrap(), [("cluster", ())]).await.assert_passed();
}
