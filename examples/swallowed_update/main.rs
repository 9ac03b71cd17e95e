//! Does the same work twice on a cloud that drops updates: naively, and then with `converge` and
//! locks. The plans are in `plan.rs`.
//!
//! ```sh
//! cargo run --example swallowed_update
//! ```

mod cloud;
mod plan;
#[path = "../support/mod.rs"]
mod support;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use laneway::{FailureKind, Report, Run};
use serde_json::Value;

use cloud::Cluster;

/// Shows a naive plan losing an update, then a careful one passing. Exits with 0 if both happen.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    common: support::Common,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let Args { common } = Args::parse();
    if common.rehearse {
        let pools = plan::careful()?.rehearse(|_step| Cluster::new("cluster").pools(1).remove(0));
        let pools = common.run("swallowed_update/careful", pools).await;
        let tags = plan::tags()?.rehearse(|_step| Cluster::new("cluster"));
        let tags = common.run("swallowed_update/tags", tags).await;
        return Ok(support::exit_code(pools.passed() && tags.passed()));
    }

    println!("1. The naive plan writes while a pool is busy, and is expected to time out.\n");
    let run = plan::naive()?.run(Cluster::new("cluster-1").pools(3));
    let naive = common.run("swallowed_update/naive", run).await;
    expect_swallowed_updates(&naive).context("the naive plan did not fail as expected")?;

    println!("\n2. The careful plan converges, and takes turns with an update of the tags.\n");
    let cluster = Cluster::new("cluster-2");
    let run = Run::new("pools and tags")
        .lanes(&plan::careful()?, cluster.pools(3))
        .lanes(&plan::tags()?, [cluster]);
    let careful = common.run("swallowed_update/careful", run).await;
    Ok(support::exit_code(careful.passed()))
}

/// A report is plain data: this reads each lane's failure and the snapshot taken at it.
fn expect_swallowed_updates(report: &Report) -> Result<()> {
    for lane in report.lanes() {
        let name = lane.id().name();
        let failure = lane.failure().with_context(|| format!("{name} has no failure"))?;
        ensure!(failure.kind() == FailureKind::Timeout, "{failure}");
        let snapshot = failure.artifact("pool.json").context("no snapshot")?;
        let pool: Value = serde_json::from_slice(&snapshot.read()?)?;
        ensure!(pool["desired"] != pool["observed"], "{name} lost nothing: {pool}");
    }
    Ok(())
}
