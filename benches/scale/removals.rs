//! What it costs to describe resources for a sweep, and to sweep them.

use std::future::pending;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use laneway::{Cx, Plan, Resource, StepResult, Sweep};
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use crate::LIMITS;
use crate::common::table::{self, Table};
use crate::common::{child, contender};

const LANES: u32 = 10_000;

#[derive(Serialize, Deserialize)]
struct Bucket(u32);

impl Resource for Bucket {
    const KIND: &'static str = "bucket";

    async fn remove(self, _: Cx<()>) -> StepResult {
        Ok(())
    }
}

pub fn many_lanes() -> Result<()> {
    let title = "10,000 lanes with a report folder, each with one cleanup";
    let table = Table::new(title, &["time", "/ defer"]);
    let rows = ["defer", "defer_removal", "sweep"];
    let outcomes = child::interleave(&rows.map(|row| vec!["sample-removals", row]), LIMITS)?;
    for (label, outcome) in rows.iter().zip(&outcomes) {
        table.row(
            label,
            [table::cell(outcome, 0, table::time), table::ratio(outcome, &outcomes[0], 0)],
        );
    }
    Ok(())
}

pub fn sample(row: &str) -> Result<()> {
    let (dir, runtime) = (tempfile::tempdir()?, contender::runtime());
    let (is_plain, is_swept) = (row == "defer", row == "sweep");
    let registered = Arc::new(Semaphore::new(0));
    let (mut plan, count) = (Plan::<u32>::builder("buckets"), registered.clone());
    plan.step("create", async move |cx| {
        match is_plain {
            true => cx.defer("remove bucket", async |_| Ok(())),
            false => cx.defer_removal(Bucket(*cx.target())).await?,
        }
        if is_swept {
            count.add_permits(1);
            pending::<()>().await;
        }
        Ok(())
    });
    let run = plan.build()?.run(0..LANES).report_dir(dir.path());
    let run = run.abort_on(registered.acquire_many_owned(LANES));

    let mut started = Instant::now();
    let mut report = contender::drive(&runtime, run.into_future());
    if is_swept {
        started = Instant::now();
        let sweep = Sweep::new(dir.path()).kind::<Bucket>().run();
        report = contender::drive(&runtime, sweep.into_future());
    }
    let took = started.elapsed();
    ensure!(report.passed() && report.lanes().len() == LANES as usize, "{report}");
    child::answer(&[took.as_secs_f64()]);
    Ok(())
}
