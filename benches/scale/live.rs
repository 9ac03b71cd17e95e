//! The share of a core that it takes to keep a page up to date.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use laneway::{Plan, Report};
use tokio::sync::Semaphore;

use crate::common::contender;
use crate::common::table::{self, Table};
use crate::memory::cpu_seconds;

/// Whole rounds of a pause and an update are timed, for at least this long.
const LEAST: Duration = Duration::from_secs(20);

pub fn measure() -> Result<()> {
    let table = Table::new(
        "Following lanes that are parked in their eighth step",
        &["between updates", "% of a core"],
    );
    for lanes in [100, 10_000, 100_000] {
        let (period, share) = follow(lanes)?;
        table
            .row(&format!("{lanes} lanes"), [table::time(period), format!("{:.1}", 100.0 * share)]);
    }
    Ok(())
}

fn follow(lanes: u32) -> Result<(f64, f64)> {
    let [parked, released] = [(); 2].map(|()| &*Box::leak(Box::new(Semaphore::new(0))));
    let mut plan = Plan::<u32>::builder("live");
    (1..8).for_each(|step| _ = plan.step(step.to_string(), async |_| Ok(())));
    plan.step("park", async move |_| {
        parked.add_permits(1);
        Ok(released.acquire().await.map(drop)?)
    });
    let (dir, runtime) = (tempfile::tempdir()?, contender::runtime());
    let run = runtime.spawn(plan.build()?.run(0..lanes).report_dir(dir.path()).into_future());
    drop(runtime.block_on(parked.acquire_many(lanes))?);

    let (report, page) = (Report::load(dir.path())?, dir.path().join("report.html"));
    let written = || fs::metadata(&page).and_then(|it| it.modified()).ok();
    let await_update = || {
        let before = written();
        while written() == before {
            thread::sleep(Duration::from_millis(50));
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| report.watch_html(&page));
        // The first update needed no loading, so it is followed by too short a pause.
        (0..2).for_each(|_| await_update());
        let (start, spent, mut rounds) = (Instant::now(), cpu_seconds(), 0.0);
        while start.elapsed() < LEAST {
            await_update();
            rounds += 1.0;
        }
        let (took, total) = (start.elapsed().as_secs_f64(), cpu_seconds());
        released.add_permits(lanes as usize);
        runtime.block_on(run)?.into_result().context("the run failed")?;
        Ok((took / rounds, (total? - spent?) / took))
    })
}
