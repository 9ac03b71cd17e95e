//! A failure that no single lane explains: the update of a pool fails only while another lane changes the
//! cluster's tags. The summary names that step.
//!
//! ```sh
//! cargo run --example busy_cluster
//! cargo run --example busy_cluster -- --lock
//! ```

mod support;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use clap::Parser;
use laneway::{Plan, PlanError, Run, ensure};
use tokio::time::sleep;

/// Updates the pools of a simulated cluster while its tags are changed.
#[derive(Parser)]
struct Args {
    /// Mend the test, by keeping the updates and the change of tags apart
    #[arg(long)]
    lock: bool,
    #[command(flatten)]
    common: support::Common,
}

#[derive(Default)]
struct Cluster {
    is_busy: AtomicBool,
}

struct Pool {
    cluster: Arc<Cluster>,
    creation: Duration,
}

#[tokio::main]
async fn main() -> Result<ExitCode, PlanError> {
    let args = Args::parse();

    let mut pools = Plan::<Pool>::builder("pools");
    pools.step("create", async |cx| {
        sleep(cx.target().creation).await;
        Ok(())
    });
    let update = pools.step("update", async |cx| {
        sleep(Duration::from_millis(20)).await;
        ensure!(
            !cx.target().cluster.is_busy.load(SeqCst),
            "the provider answered 500 Internal Server Error"
        );
        Ok(())
    });
    args.lock.then(|| update.shared(|_| "the cluster"));

    let mut tags = Plan::<Arc<Cluster>>::builder("tags");
    tags.step("read", async |_| {
        sleep(Duration::from_millis(800)).await;
        Ok(())
    });
    let retag = tags.step("retag", async |cx| {
        cx.target().is_busy.store(true, SeqCst);
        sleep(Duration::from_millis(300)).await;
        cx.target().is_busy.store(false, SeqCst);
        Ok(())
    });
    args.lock.then(|| retag.exclusive(|_| "the cluster"));

    let cluster = Arc::<Cluster>::default();
    let pool = |creation| Pool { cluster: cluster.clone(), creation };
    let (pools, tags) = (pools.build()?, tags.build()?);
    let run = match args.common.rehearse {
        true => pools.rehearse(|_step| pool(Duration::ZERO)),
        false => Run::new("busy cluster")
            .named_lanes(
                &pools,
                (1..=200).map(|n| (format!("pool-{n}"), pool(Duration::from_millis(10 * n)))),
            )
            .named_lanes(&tags, [("cluster", cluster.clone())]),
    };
    Ok(args.common.finish(run).await)
}
