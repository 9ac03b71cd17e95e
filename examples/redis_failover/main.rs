//! Fails over a real Redis with a password, two replicas and a sentinel, which it starts on 127.0.0.1.
//! The test is in `plan.rs`.
//!
//! ```sh
//! cargo run --example redis_failover
//! cargo run --example redis_failover -- --break
//! ```

mod node;
mod plan;
#[path = "../support/server.rs"]
mod server;
mod site;
#[path = "../support/mod.rs"]
mod support;

use std::hash::{BuildHasher, RandomState};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use site::Site;

const ADVICE: &str = "Install it with one of:
    sudo apt-get install redis-server
    brew install redis";

/// Kills the primary of a real Redis, and checks the failover and the replicas after it.
#[derive(Parser)]
struct Args {
    /// Leave `masterauth` out of the first primary's settings, so that it cannot come back as a replica
    #[arg(long = "break", conflicts_with = "rehearse")]
    broken: bool,
    /// The servers' password [default: a random one]
    #[arg(long, value_name = "TEXT")]
    password: Option<String>,
    #[command(flatten)]
    common: support::Common,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let args = Args::parse();
    server::require("redis-server", ADVICE)?;
    server::require("redis-cli", ADVICE)?;

    let password =
        args.password.unwrap_or_else(|| format!("{:016x}", RandomState::new().hash_one(())));
    let (plan, site) = (plan::failover()?, || Site::new(&password, args.broken));
    let run = match args.common.rehearse {
        true => plan.rehearse(|_step| site()).concurrency(4),
        false => plan.run([site()]),
    };
    Ok(args.common.finish(run.redact(password)).await)
}
