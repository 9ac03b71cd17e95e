//! Upgrades a simulated fleet in waves, one lane a server. The test itself is in `plan.rs`.
//!
//! ```sh
//! cargo run --example rolling_upgrade
//! cargo run --example rolling_upgrade -- --break web-3
//! ```

mod fleet;
mod plan;
#[path = "../support/mod.rs"]
mod support;

use std::process::ExitCode;

use clap::Parser;
use laneway::PlanError;

use fleet::Server;

const FLEET: [&str; 8] = ["web-1", "web-2", "web-3", "web-4", "web-5", "web-6", "web-7", "web-8"];

/// Upgrades a simulated fleet of web servers: a canary, then a quarter, then the rest.
#[derive(Parser)]
struct Args {
    /// A server whose settings the new version misreads (repeatable)
    #[arg(long = "break", value_name = "NAME", value_parser = FLEET, conflicts_with = "rehearse")]
    broken: Vec<String>,
    #[command(flatten)]
    common: support::Common,
}

#[tokio::main]
async fn main() -> Result<ExitCode, PlanError> {
    let args = Args::parse();
    let fleet = FLEET.map(|name| Server::new(name.into(), args.broken.iter().any(|it| it == name)));
    let run = match args.common.rehearse {
        true => plan::upgrade()?.rehearse(|step| Server::new(format!("server for {step}"), false)),
        false => plan::rolling_upgrade(fleet)?,
    };
    Ok(args.common.finish(run).await)
}
