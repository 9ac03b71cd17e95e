//! Restarts, backs up and fails over a real PostgreSQL with a standby, which it starts on 127.0.0.1.
//! The test is in `plan.rs`.
//!
//! ```sh
//! cargo run --example postgres_failover
//! cargo run --example postgres_failover -- --break lagging-standby
//! ```

mod cluster;
mod installation;
mod plan;
mod server;
#[path = "../support/mod.rs"]
mod support;

use std::hash::{BuildHasher, RandomState};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use cluster::{Cluster, Fault};
use installation::Installation;

/// Checks replication, a clean restart, a promotion and a restore on a real PostgreSQL.
#[derive(Parser)]
struct Args {
    /// How many clusters to test side by side
    #[arg(long, default_value_t = 1)]
    clusters: usize,
    /// Plant a fault in the first cluster
    #[arg(long = "break", value_name = "FAULT", conflicts_with = "rehearse")]
    fault: Option<Fault>,
    /// The servers' password [default: a random one]
    #[arg(long, value_name = "TEXT")]
    password: Option<String>,
    #[command(flatten)]
    common: support::Common,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    let installation = Installation::find()?;
    let password =
        args.password.unwrap_or_else(|| format!("{:016x}", RandomState::new().hash_one(())));
    let cluster = |number| Cluster {
        name: format!("shop-{number}"),
        installation: installation.clone(),
        password: password.clone(),
        fault: args.fault.filter(|_| number == 1),
    };

    let plan = plan::failover()?;
    let run = match args.common.rehearse {
        true => plan.rehearse(|_step| cluster(1)).concurrency(4),
        false => plan.run((1..=args.clusters).map(cluster)),
    };
    Ok(args.common.finish(run.redact(password)).await)
}
