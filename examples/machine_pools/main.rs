//! Scales every node pool of a simulated cloud, one lane a pool. The test itself is in `plan.rs`.
//!
//! ```sh
//! cargo run --example machine_pools
//! cargo run --example machine_pools -- --pools 2000 --break pool-2
//! ```

mod cloud;
mod plan;
mod pool_names;
#[path = "../support/mod.rs"]
mod support;

use std::num::NonZeroUsize;
use std::process::ExitCode;

use clap::Parser;
use laneway::{PlanError, Stop};

use cloud::Pool;

/// Scales every node pool of a simulated cloud up, down and to zero.
#[derive(Parser)]
struct Args {
    /// How many pools there are
    #[arg(long, value_name = "N", default_value = "6", conflicts_with = "rehearse")]
    pools: NonZeroUsize,
    /// A pool whose new nodes never become ready (repeatable)
    #[arg(long = "break", value_name = "NAME", conflicts_with = "rehearse")]
    broken: Vec<String>,
    /// How many pools to test at once [default: all]
    #[arg(long, value_name = "N")]
    concurrency: Option<NonZeroUsize>,
    /// Cancel the other pools once this many have failed
    #[arg(long, value_name = "N")]
    max_failures: Option<NonZeroUsize>,
    #[command(flatten)]
    common: support::Common,
}

#[tokio::main]
async fn main() -> Result<ExitCode, PlanError> {
    let args = Args::parse();
    let names = pool_names::pool_names(args.pools, &args.broken);
    let pools = names.into_iter().enumerate().map(|(index, name)| {
        let broken = args.broken.contains(&name);
        Pool::new(index, name, broken)
    });

    let plan = plan::scale_pools()?;
    let mut run = match args.common.rehearse {
        true => plan.rehearse(|step| Pool::new(1, format!("pool for {step}"), false)),
        false => plan.run(pools),
    };
    if let Some(lanes) = args.concurrency {
        run = run.concurrency(lanes.get());
    }
    if let Some(lanes) = args.max_failures {
        run = run.max_failures(lanes.get(), Stop::Cancel);
    }
    Ok(args.common.finish(run).await)
}
