//! A way to run a workload, and the one way that all of them are timed.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use tokio::runtime::{Builder, Runtime};

use super::by_hand;
use super::engine::{self, Meeting};
use super::workload::Workload;

#[derive(Clone, Copy)]
pub struct Contender {
    pub name: &'static str,
    /// Plans the work, runs it, drops all that it made, and gives the number of failed lanes.
    pub run: fn(Workload) -> BoxFuture<'static, usize>,
}

pub const BARE: Contender =
    Contender { name: "bare", run: |workload| Box::pin(by_hand::bare(workload)) };

pub const CAREFUL: Contender =
    Contender { name: "careful", run: |workload| Box::pin(by_hand::careful(workload)) };

pub const LANEWAY: Contender =
    Contender { name: "laneway", run: |workload| Box::pin(engine::run(workload, Meeting::Never)) };

impl Contender {
    /// Times one run, and then checks that it did all the work.
    pub fn time(self, runtime: &Runtime, workload: Workload) -> Duration {
        let started = Instant::now();
        let failed = drive(runtime, (self.run)(workload));
        let took = started.elapsed();
        workload.check(failed);
        took
    }

    /// Reads a contender's name followed by a workload.
    pub fn parse(known: &[Self], words: &[&str]) -> Result<(Self, Workload)> {
        let contender = known
            .iter()
            .find(|contender| words.first() == Some(&contender.name))
            .with_context(|| {
                let names: Vec<_> = known.iter().map(|contender| contender.name).collect();
                format!("name one of these contenders: {}", names.join(", "))
            })?;
        Ok((*contender, Workload::parse(&words[1..])?))
    }
}

pub fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("the runtime starts")
}

/// Runs a future to its end on one of the workers.
///
/// That is the faster way to use a `JoinSet`. With `BENCH_BLOCK_ON` set it runs on the calling
/// thread instead, as the body of a `#[tokio::main]` or `#[tokio::test]` does.
pub fn drive<O: Send + 'static>(
    runtime: &Runtime,
    work: impl Future<Output = O> + Send + 'static,
) -> O {
    if std::env::var_os("BENCH_BLOCK_ON").is_some() {
        return runtime.block_on(work);
    }
    runtime.block_on(runtime.spawn(work)).expect("the run does not panic")
}
