//! Runs the machine pools and swallowed update scenarios against a real Kubernetes API. The tests
//! are in `machine_pools.rs` and `swallowed_update.rs`.

mod control_plane;
mod controller;
#[path = "../../support/etcd.rs"]
mod etcd;
mod machine_pools;
mod object;
#[path = "../../support/pool_names.rs"]
mod pool_names;
mod resources;
mod sandbox;
#[path = "../../support/server.rs"]
mod server;
#[path = "../../support/mod.rs"]
mod support;
mod swallowed_update;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use clap::Parser;
use laneway::{FailureKind, Plan, Report, Run};

use resources::{Cluster, ClusterSpec, Fault, Pool};
use sandbox::Sandbox;

/// Tests a small node pool controller on a real kube-apiserver.
#[derive(Parser)]
struct Args {
    /// How many pools each scenario has
    #[arg(long, value_name = "N", default_value = "200")]
    pools: NonZeroUsize,
    /// A pool whose new nodes never become ready (repeatable)
    #[arg(long = "break", value_name = "NAME")]
    broken: Vec<String>,
    /// Use this file's current context, and start no servers
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// How many lanes run at once
    #[arg(long, value_name = "N", default_value = "40")]
    concurrency: NonZeroUsize,
    #[command(flatten)]
    output: support::Output,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args = Arc::new(Args::parse());
    let names = pool_names::pool_names(args.pools, &args.broken);

    // The servers belong to a lane around the scenarios. Ctrl-C does not cancel it, since their
    // cleanups need the API.
    let mut plan = Plan::<()>::builder("kubernetes");
    let given = args.kubeconfig.clone();
    let kubeconfig = plan
        .step("start servers", async move |cx| match given {
            Some(file) => Ok(file),
            None => tokio::select! {
                started = control_plane::start(cx) => started,
                () = support::signals::interrupted(1) => laneway::bail!("interrupted"),
            },
        })
        .handle();
    plan.step("run scenarios", async move |cx| {
        let sandbox = Sandbox::create(control_plane::connect(&cx.get(kubeconfig)?).await?).await?;
        let passed = scenarios(&args, &names, &sandbox).await;
        sandbox.delete().await?;
        laneway::ensure!(passed?, "a scenario did not pass");
        Ok(())
    });
    let report = Run::new("kubernetes").named_lanes(&plan.build()?, [("cluster", ())]).await;
    if !report.passed() {
        println!("\n{report}");
    }
    Ok(support::exit_code(report.passed()))
}

async fn scenarios(args: &Args, names: &[String], sandbox: &Sandbox) -> Result<bool> {
    let drive = async |name: &str, run: Run| {
        let run = run.concurrency(args.concurrency.get());
        args.output.run(&format!("kubernetes/{name}"), run).await
    };

    println!("1. Each pool scales up, down and to zero.\n");
    let pools = names.iter().enumerate().map(|(index, name)| {
        let fault = args.broken.contains(name).then_some(Fault::NodesNeverReady);
        sandbox.object(Pool::sample(name, index == 0, fault))
    });
    let run = machine_pools::plan()?.run(pools);
    if !drive("machine_pools", run).await.passed() {
        return Ok(false);
    }

    let lossy_pools = |prefix: &'static str| {
        names.iter().map(move |name| {
            let name = format!("{prefix}-{name}");
            sandbox.object(Pool::sample(&name, false, Some(Fault::DropsUpdates)))
        })
    };

    println!("\n2. The naive plan writes while a pool is busy, and is expected to time out.\n");
    // Listing events is costly for the server, and a few snapshots tell the story.
    let run = swallowed_update::naive()?.run(lossy_pools("naive")).max_snapshots(10);
    let naive = drive("naive", run).await;
    expect_swallowed_update(&naive).context("the naive plan did not fail as expected")?;

    println!("\n3. The careful plan converges, and takes turns with an update of the tags.\n");
    let cluster = sandbox.object(Cluster::new("cluster", ClusterSpec::default()));
    let run = Run::new("pools and tags")
        .lanes(&swallowed_update::careful()?, lossy_pools("careful"))
        .lanes(&swallowed_update::tags()?, [cluster]);
    Ok(drive("careful", run).await.passed())
}

/// Checks that a lane timed out on an idle pool that is not as its spec asks.
///
/// One is enough: on a busy machine some writes come too late to be swallowed.
fn expect_swallowed_update(report: &Report) -> Result<()> {
    let failures = report.lanes().iter().filter_map(|lane| lane.failure());
    let timeouts = failures.filter(|failure| failure.kind() == FailureKind::Timeout);
    for snapshot in timeouts.filter_map(|failure| failure.artifact("pool.json")) {
        let pool: Pool = serde_json::from_slice(&snapshot.read()?)?;
        if pool.settled().is_some_and(|status| status.ready_nodes != pool.spec.nodes) {
            return Ok(());
        }
    }
    bail!("no snapshot shows a lost update")
}
