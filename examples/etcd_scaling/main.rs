//! Replaces a dead member of a real three-member etcd, which it starts on 127.0.0.1. The test is in
//! `plan.rs`, and the operator that it tests in `operator.rs`.
//!
//! ```sh
//! cargo run --example etcd_scaling -- --clusters 4
//! cargo run --example etcd_scaling -- --break
//! ```

mod checks;
mod client;
mod cluster;
#[path = "../support/etcd.rs"]
mod etcd;
mod machines;
mod operator;
mod plan;
#[path = "../support/server.rs"]
mod server;
#[path = "../support/mod.rs"]
mod support;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use cluster::Cluster;
use operator::Order;

/// Kills a member of a real etcd cluster, and checks how an operator replaces it.
#[derive(Parser)]
struct Args {
    /// How many clusters to test side by side
    #[arg(long, value_name = "N", default_value = "1", conflicts_with = "rehearse")]
    clusters: NonZeroUsize,
    /// In the first cluster, use an operator that adds the replacement before it removes the dead member
    #[arg(long = "break", conflicts_with = "rehearse")]
    broken: bool,
    #[command(flatten)]
    common: support::Common,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    etcd::require()?;

    let order =
        |number| if args.broken && number == 1 { Order::AddFirst } else { Order::RemoveFirst };
    let plan = plan::replace_member()?;
    let run = if args.common.rehearse {
        plan.rehearse(|step| Cluster::new(step.to_owned(), order(1))).concurrency(4)
    } else {
        let clusters =
            (1..=args.clusters.get()).map(|n| Cluster::new(format!("cluster-{n}"), order(n)));
        plan.run(clusters)
    };
    Ok(args.common.finish(run).await)
}
