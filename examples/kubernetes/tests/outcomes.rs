//! Runs the suite in `e2e` as a program, and checks what it prints, stores and leaves behind.

#[path = "../../../tests/examples/cargo.rs"]
mod cargo;
#[path = "e2e/control_plane.rs"]
mod control_plane;
#[path = "../../support/etcd.rs"]
mod etcd;
#[expect(dead_code, reason = "a part of it is only for laneway's other examples")]
#[path = "../../../tests/examples/program.rs"]
mod program;
#[path = "../../support/server.rs"]
mod server;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};
use laneway::{CleanupStatus, Plan, Run, Status, StepResult};

use program::{Process, Program, json_artifact};

const FAILED: i32 = 101;
const CLUSTERS: &str = "e2e/clusters";

/// An API server and its lanes keep two cores busy, so the tests take turns.
static TURN: Mutex<()> = Mutex::new(());

fn suite(variables: &[(&str, &str)]) -> Program {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| cargo::build(["test", "--no-run", "--test", "e2e"]).remove(0));
    Program::new(&PATH, |command, out| {
        // No setting of whoever runs these tests may get through, least of all a cluster of theirs.
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("LANEWAY_REPORT_DIR", out).envs(variables.iter().copied());
    })
}

fn start_until(event: &str) -> Process {
    let mut process = suite(&[]).start(&["clusters"]);
    process.wait_for_event(CLUSTERS, event);
    process
}

#[test]
fn without_the_servers_it_says_how_to_install_them() {
    let process = suite(&[]).with_empty_path().start(&["clusters"]).exits_with(FAILED);
    process.assert_printed("is not on the PATH. Install it with");
}

#[test]
fn a_bad_setting_is_named() {
    for (name, value) in [("E2E_BREAK", "west-5"), ("E2E_POOLS", "0")] {
        let process = suite(&[(name, value)]).start(&["clusters"]).exits_with(FAILED);
        process.assert_printed(&format!("{name}={value} is no"));
    }
}

#[test]
fn two_hundred_pools_pass_as_the_children_of_their_clusters() {
    let _turn = TURN.lock();
    let report = suite(&[("E2E_POOLS", "100")]).start(&["clusters"]).exits_with(0).report(CLUSTERS);
    assert_eq!(report.count(Status::Passed), 202);
    assert_eq!(report.warnings().count(), 0, "{report}");
    for cluster in ["east", "west"] {
        let parent = report.lane("cluster", cluster).unwrap().id();
        let children = report.lanes().iter().filter(|lane| lane.parent() == Some(parent));
        assert_eq!(children.count(), 100);
    }
}

#[test]
fn a_broken_pool_fails_with_its_object_and_the_servers_log_in_the_snapshot() {
    let _turn = TURN.lock();
    let process = suite(&[("E2E_BREAK", "west-2")]).start(&["clusters"]).exits_with(FAILED);
    process.assert_printed("3 of 4 ready");
    process.assert_printed("| event: Warning NodeNotReady node 4 did not join the cluster");
    process.assert_printed("bytes, in ../0-setup)");

    let report = process.report(CLUSTERS);
    let failed = report.lanes().iter().filter(|lane| lane.status() != Status::Passed);
    let failed: Vec<_> = failed.map(|lane| lane.id().name()).collect();
    assert_eq!(failed, ["west", "west/pools/west-2"]);
    let cleanups = report.lanes().iter().chain(report.setups()).flat_map(|lane| lane.cleanups());
    cleanups.for_each(|cleanup| assert_eq!(cleanup.status(), CleanupStatus::Passed, "{report}"));

    let failure = report.failure().unwrap();
    assert_eq!((failure.lane().unwrap().name(), failure.name()), (failed[1], "scale up"));
    let pool = json_artifact(failure, "pool.json");
    assert_eq!(pool["metadata"]["name"], "west-2");
    assert_eq!(pool["spec"]["nodes"], 4);
    assert_eq!(pool["status"]["readyNodes"], 3);
    assert_eq!(json_artifact(failure, "cluster.json")["metadata"]["name"], "west");
    let log = failure.artifact("kube-apiserver.log").unwrap().read().unwrap();
    assert!(String::from_utf8_lossy(&log).contains("laneway.example"));
}

#[test]
fn the_naive_plan_meets_the_known_failure_and_the_careful_one_passes() {
    let _turn = TURN.lock();
    let process = suite(&[]).start(&["swallowed_update"]).exits_with(0);
    let report = process.report("e2e/swallowed_update");
    let (naive, others): (Vec<_>, Vec<_>) =
        report.lanes().iter().partition(|lane| lane.id().plan() == "naive pools");
    assert_eq!(others.iter().map(|lane| lane.status()).collect::<Vec<_>>(), [Status::Passed; 5]);

    // One is enough: on a busy machine some writes come too late to be swallowed.
    let mut failures = naive.iter().flat_map(|lane| lane.failures());
    let known = failures.find(|failure| failure.known_reason().is_some()).unwrap();
    let pool = json_artifact(known, "pool.json");
    assert!(pool["spec"]["nodes"] == 5 && pool["status"]["readyNodes"] == 3, "{pool}");
}

#[test]
fn sigterm_at_any_stage_leaves_nothing_behind() {
    let _turn = TURN.lock();
    let mut at_once = suite(&[]).start(&["clusters"]);
    at_once.signal("TERM");
    let status = at_once.wait();
    assert!(status.code() == Some(FAILED) || status.signal().is_some(), "{status}");
    at_once.assert_nothing_is_left();

    let step = |name| format!(r#""step_started","step":"{name}""#);
    let in_setup = ["start the servers", "create a namespace", "install the definitions"].map(step);
    let in_lanes = ["create", "create pools", "pools", "is ready", "scale down"].map(step);
    let as_servers_start = ["stop etcd", "stop kube-apiserver"].map(String::from);
    for event in in_setup.iter().chain(&as_servers_start).chain(&in_lanes) {
        let process = start_until(event);
        process.signal("TERM");
        let report = process.exits_with(FAILED).report(CLUSTERS);
        assert!(report.failure().is_none(), "at {event}: {report}");
        // None passes without the API server and the controller, so those outlast the lanes.
        for cleanup in report.lanes().iter().flat_map(|lane| lane.cleanups()) {
            assert_eq!(cleanup.status(), CleanupStatus::Passed, "at {event}: {report}");
        }
    }

    for name in ["restore size", "delete pools", "stop kube-apiserver"] {
        let mut process =
            start_until(&format!(r#""{name}","attempt":1,"lane_attempt":1}},"status":"running""#));
        process.signal("TERM");
        // The run may have passed by now.
        assert!(matches!(process.wait().code(), Some(0 | FAILED)), "at {name}");
        process.assert_nothing_is_left();
    }
}

#[test]
fn nothing_is_left_after_sigkill() {
    let _turn = TURN.lock();
    let mut killed = start_until("scale up");
    killed.signal("KILL");
    killed.wait();
    // The sweep waits for the worker, which is cleaning up.
    let reports = killed.path("out");
    suite(&[("LANEWAY_SWEEP", reports.to_str().unwrap())]).start(&[]).exits_with(0);
    killed.assert_nothing_is_left();
}

/// Runs `test` with the kubeconfig of an API server that outlives the suite.
fn on_a_given_cluster<Fut>(test: impl Fn(String) -> Fut + Copy + Send + Sync + 'static)
where
    Fut: Future<Output = StepResult> + Send + 'static,
{
    let _turn = TURN.lock();
    let mut plan = Plan::<()>::builder("given a kubeconfig");
    let file = plan.step("start the servers", control_plane::start).handle();
    plan.step("run the suite", async move |cx| test(cx.get(file)?.display().to_string()).await);
    let run = Run::new("test").named_lanes(&plan.build().unwrap(), [("cluster", ())]);
    tokio::runtime::Runtime::new().unwrap().block_on(run.into_future()).assert_passed();
}

/// How many of the suite's namespaces are alive, and how many are deleted. Those stay listed, since
/// this control plane has no controller manager to empty them.
async fn namespaces(kubeconfig: &str) -> StepResult<(usize, usize)> {
    let api = Api::<Namespace>::all(control_plane::connect(kubeconfig.as_ref(), "default").await?);
    let mut all = api.list(&Default::default()).await?.items;
    all.retain(|namespace| namespace.name_any().starts_with("laneway-"));
    let deleted = all.iter().filter(|one| one.metadata.deletion_timestamp.is_some()).count();
    Ok((all.len() - deleted, deleted))
}

#[test]
fn given_a_kubeconfig_it_uses_that_cluster_and_deletes_its_namespace() {
    on_a_given_cluster(async |file: String| {
        suite(&[("E2E_KUBECONFIG", &file)]).with_empty_path().start(&["clusters"]).exits_with(0);
        assert_eq!(namespaces(&file).await?, (0, 1));
        Ok(())
    });
}

#[test]
fn one_sweep_deletes_the_namespace_that_sigkill_leaves_on_a_given_cluster() {
    on_a_given_cluster(async |file: String| {
        let stages = ["install the definitions", "create pools", "is ready", "scale down"];
        for (kills, stage) in stages.into_iter().enumerate() {
            let mut killed = suite(&[("E2E_KUBECONFIG", &file)]).start(&["clusters"]);
            killed.wait_for_event(CLUSTERS, &format!(r#""step":"{stage}""#));
            killed.signal("KILL");
            killed.wait();
            assert_eq!(namespaces(&file).await?, (1, kills));

            let reports = killed.path("out");
            for said in ["The sweep removed 1 resource.", "The sweep removed 0 resources."] {
                let sweep = suite(&[("LANEWAY_SWEEP", reports.to_str().unwrap())]);
                sweep.start(&[]).exits_with(0).assert_printed(said);
                assert_eq!(namespaces(&file).await?, (0, kills + 1));
            }
        }
        Ok(())
    });
}
