//! A run that a step awaits by itself, and not through `cx.run`.

use std::future::pending;
use std::time::Duration;

use laneway::harness::{self, Test};
use laneway::{Plan, Run, StepResult};
use tokio::sync::Semaphore;

use crate::fixtures::trace;
use crate::support::*;

tests!(its_cleanups_end_before_the_test_does);

pub fn fixture() {
    static STARTED: Semaphore = Semaphore::const_new(0);
    let build = async || -> StepResult<Run> {
        let mut inner = Plan::<&str>::builder("inner");
        inner.step("hang", async |cx| {
            cx.defer("delete", async |cx| {
                tokio::time::sleep(Duration::from_millis(300)).await;
                trace(&format!("deleted {}", cx.target()));
                Ok(())
            });
            STARTED.add_permits(1);
            pending::<StepResult>().await
        });
        let inner = inner.build()?;
        let mut outer = Plan::<u32>::builder("outer");
        outer.step("give up", async move |_| {
            tokio::spawn(inner.run(["detached"]).into_future());
            tokio::select! {
                report = inner.run(["dropped"]) => Ok(report.into_result()?),
                both = STARTED.acquire_many(2) => Ok(both.map(drop)?),
            }
        });
        Ok(outer.build()?.run([1]))
    };
    harness::main([Test::new("outer", build)])
}

fn its_cleanups_end_before_the_test_does() {
    let job = Job::new();
    job.start("inner runs", &[], &[]).end().exits(0);
    assert_eq!(["deleted dropped", "deleted detached"].map(|what| job.traced(what)), [1, 1]);
}
