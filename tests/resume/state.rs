//! A folder for a saved state, and steps whose doings show in the trace.

use std::fs;
use std::path::PathBuf;

pub use crate::cloud::{Bucket, TempDir, bucket, sweep, temp};
pub use crate::support::*;

pub struct State(pub TempDir);

impl State {
    pub fn new() -> Self {
        Self(temp())
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("state")
    }

    pub fn of(&self, run: Run) -> Run {
        run.resume(self.path()).sweeps::<Bucket>()
    }

    /// A run of one lane.
    pub fn run(&self, plan: PlanBuilder<u64>) -> Run {
        self.of(plan.lanes(1))
    }

    pub fn go(&self, plan: PlanBuilder<u64>) -> Ran {
        self.run(plan).go()
    }

    #[track_caller]
    pub fn assert_empty(&self) {
        let files: Vec<_> = fs::read_dir(self.path()).unwrap().collect();
        assert!(files.is_empty(), "{files:?}");
    }
}

/// Logs `make name`, and registers a bucket whose removal logs `name`.
pub async fn make<T: Send + Sync + 'static>(cx: &laneway::Cx<T>, name: &str) -> StepResult {
    log(format!("make {name}"));
    cx.defer_removal(bucket(name)).await.map(drop)
}

/// A chain whose steps each [`make`] a bucket of their own name. The one called `broken` then fails.
pub fn chain(steps: &[&'static str], broken: &'static str) -> PlanBuilder<u64> {
    let mut plan = plan();
    for &name in steps {
        plan.step(name, async move |cx| {
            make(&cx, name).await?;
            Ok(ensure!(name != broken, "boom"))
        });
    }
    plan
}

/// The trace without its times.
pub fn doings(ran: &Ran) -> String {
    list(ran.trace.split(", ").filter_map(|entry| Some(entry.split_once(' ')?.1)))
}

pub fn restored(lane: &LaneReport) -> String {
    list(lane.steps().filter(|step| step.restored_from().is_some()).map(|step| step.name()))
}

/// Checks that the run did nothing, and says why.
#[track_caller]
pub fn assert_refused(ran: &Ran, parts: &[&str]) {
    assert_eq!((ran.stop_cause(), &*ran.trace), (Some(StopCause::Refused), ""), "{}", ran.report);
    assert_says(ran.message(), parts);
}
