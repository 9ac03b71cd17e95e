//! Lanes like those of a real test, with progress on and their logs captured.

use std::path::Path;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use laneway::{
    CaptureLayer, CleanupStatus, Cx, Monitor, Plan, Report, Run, Status, StepResult, ensure,
};
use tokio::task::yield_now;
use tracing_subscriber::prelude::*;

const LIMIT: Duration = Duration::from_secs(600);
const FAIL_ONE_IN: usize = 50;
/// How many lanes share a key.
const LANES_A_KEY: usize = 10;

/// Builds the plan and a run of it. From now on, this process has a `tracing` subscriber.
pub fn prepare(lanes: usize) -> Run {
    static SUBSCRIBED: Once = Once::new();
    SUBSCRIBED.call_once(|| tracing_subscriber::registry().with(CaptureLayer::new()).init());

    let mut plan = Plan::<usize>::builder("pools");
    plan.step_timeout(LIMIT);
    plan.snapshot(
        "state",
        async |cx, _| Ok(cx.attach_json("pool.json", &[*cx.target(); 100][..])?),
    );
    plan.step("create", async |cx| {
        cx.defer("delete", async |_| call("deleting the pool").await);
        call("creating the pool").await
    });
    plan.step("become ready", |cx| wait_for(cx, "the pool to be ready"));
    plan.step("watch", async |cx| {
        let monitor = Monitor::new("writes succeed").every(LIMIT).probe_timeout(LIMIT);
        cx.monitor(monitor, async |_| call("writing a key").await);
        Ok(())
    });
    plan.step("scale up", async |cx| {
        cx.note(format!("pool {} had 2 nodes", cx.target()));
        call("asking for 3 nodes").await
    })
    .exclusive(|lane| format!("cluster {}", lane / LANES_A_KEY));
    plan.step("nodes join", |cx| wait_for(cx, "3 nodes to join"));
    plan.step("check", async |cx| {
        call("counting the nodes").await?;
        ensure!(cx.target() % FAIL_ONE_IN != 0, "pool {} has 2 nodes, not 3", cx.target());
        Ok(())
    });
    plan.build().expect("the plan is valid").run(0..lanes).progress()
}

/// Asks for every output, as the harness does.
pub fn with_every_output(run: Run, dir: &Path) -> Run {
    run.report_dir(dir).html(dir.join("report.html")).junit(dir.join("junit.xml"))
}

/// Panics unless the run did all its work and kept its evidence.
pub fn check(report: &Report, lanes: usize) {
    let failing = lanes.div_ceil(FAIL_ONE_IN);
    assert_eq!(
        [Status::Passed, Status::Failed].map(|one| report.count(one)),
        [lanes - failing, failing]
    );
    assert!(report.run_failures().is_empty(), "{report}");
    for lane in report.lanes() {
        let failed = lane.status() == Status::Failed;
        assert_eq!(lane.cleanups()[0].status(), CleanupStatus::Passed);
        assert_eq!((!lane.logs().is_empty(), !lane.artifacts().is_empty()), (failed, failed));
    }
}

async fn call(what: &str) -> StepResult {
    tracing::info!(region = "east", "{what}");
    yield_now().await;
    Ok(())
}

/// A wait that passes at its third probe.
async fn wait_for(cx: Cx<usize>, what: &str) -> StepResult {
    let probes = AtomicU32::new(0);
    let probe = async || {
        let ready = probes.fetch_add(1, Relaxed) + 1;
        ensure!(ready == 3, "{ready} of 3 are ready");
        Ok(())
    };
    Ok(cx.wait(what, LIMIT).every(Duration::from_millis(1)).eventually(probe).await?)
}
