//! The two baselines, in plain tokio.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures::FutureExt;
use futures::future::try_join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::step::{self, Refused, Step};
use super::workload::{Shape, Workload};

/// A task for each lane, with no timeout, no cancellation and no record of what ran.
pub async fn bare(workload: Workload) -> usize {
    on_join_set(workload, |lane| async move {
        let step = |index| workload.step(index).run(lane);
        let outcome = walk(workload.shape, step, drop).await;
        outcome.map_err(|error| (error, step::snapshot(lane)))
    })
    .await
}

/// For each step a timeout, a `select!` on the lane's child token, `catch_unwind` and a record.
pub async fn careful(workload: Workload) -> usize {
    let run = CancellationToken::new();
    on_join_set(workload, |lane| {
        let cancel = run.child_token();
        async move {
            let mut timings = Vec::with_capacity(workload.shape.steps());
            let step = |index| guarded(workload.step(index), lane, &cancel);
            match walk(workload.shape, step, |timing| timings.push(timing)).await {
                Ok(()) => Ok(timings),
                Err(fault) => Err((timings, fault, step::snapshot(lane))),
            }
        }
    })
    .await
}

struct Timing {
    started: Instant,
    took: Duration,
}

enum Fault {
    Error(Refused),
    Panic,
    Timeout,
    Cancelled,
}

async fn guarded(
    step: Step,
    lane: usize,
    cancel: &CancellationToken,
) -> Result<Timing, (Timing, Fault)> {
    let started = Instant::now();
    let fault = tokio::select! {
        () = cancel.cancelled() => Some(Fault::Cancelled),
        outcome = timeout(step::TIMEOUT, AssertUnwindSafe(step.run(lane)).catch_unwind()) => {
            match outcome {
                Ok(Ok(result)) => result.err().map(Fault::Error),
                Ok(Err(_)) => Some(Fault::Panic),
                Err(_) => Some(Fault::Timeout),
            }
        }
    };
    let timing = Timing { started, took: started.elapsed() };
    match fault {
        None => Ok(timing),
        Some(fault) => Err((timing, fault)),
    }
}

/// Runs one lane's steps inside its task, up to the first error.
async fn walk<O, E, Fut>(
    shape: Shape,
    step: impl Fn(usize) -> Fut,
    mut keep: impl FnMut(O),
) -> Result<(), E>
where
    Fut: Future<Output = Result<O, E>>,
{
    for layer in shape.layers() {
        if layer.len() == 1 {
            keep(step(layer.start).await?);
        } else {
            let outputs = try_join_all(layer.map(&step)).await?;
            outputs.into_iter().for_each(&mut keep);
        }
    }
    Ok(())
}

/// Spawns every lane, holds what they return until all have ended, and counts the failed ones.
pub async fn on_join_set<O, E, Fut>(workload: Workload, lane: impl Fn(usize) -> Fut) -> usize
where
    O: Send + 'static,
    E: Send + 'static,
    Fut: Future<Output = Result<O, E>> + Send + 'static,
{
    let tasks: JoinSet<_> = (0..workload.lanes).map(lane).collect();
    let outcomes = std::hint::black_box(tasks.join_all().await);
    outcomes.iter().filter(|outcome| outcome.is_err()).count()
}
