//! Runs of unusual shapes, which a careless list or scan would make quadratic.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use laneway::{Plan, Run, ensure};

use crate::common::table::{self, Table};
use crate::common::{child, contender};
use crate::{LIMITS, realistic};

type MakeRun = fn(usize) -> Run;

const SHAPES: [(&str, MakeRun); 3] = [("chains", chains), ("waits", waits), ("barriers", barriers)];
const SIZES: [&str; 2] = ["3000", "30000"];

pub fn growth() -> Result<()> {
    let table = Table::new(
        "Steps in two chains, waits in one step and plans with a barrier, with progress and every output",
        &["3,000", "30,000", "ratio"],
    );
    for (name, _) in SHAPES {
        let times = child::interleave(&SIZES.map(|size| vec!["sample-shape", name, size]), LIMITS)?;
        let cells = times.iter().map(|time| table::cell(time, 0, table::time));
        table.row(name, cells.chain([table::ratio(&times[1], &times[0], 0)]));
    }
    Ok(())
}

/// Answers with the time of one run, planning included.
pub fn sample(name: &str, size: &str) -> Result<()> {
    let shape = SHAPES.iter().find(|(known, _)| *known == name);
    let (_, make) = shape.with_context(|| format!("no shape is called '{name}'"))?;
    let (runtime, dir, started) = (contender::runtime(), tempfile::tempdir()?, Instant::now());
    let run = realistic::with_every_output(make(size.parse()?).progress(), dir.path());
    let report = contender::drive(&runtime, run.into_future());
    child::answer(&[started.elapsed().as_secs_f64()]);
    report.assert_passed();
    Ok(())
}

/// Two chains, declared in turns, in which every step reads the output of its chain's first.
fn chains(steps: usize) -> Run {
    let mut plan = Plan::<u32>::builder("chains");
    let roots = [0, 1]
        .map(|side| plan.step(format!("root {side}"), async |_| Ok(1)).needs_nothing().handle());
    let mut last = roots;
    for step in 0..steps {
        let (side, name) = (step % 2, format!("step {step}"));
        let step = plan.step(name, async move |cx| Ok(*cx.get(roots[side])?));
        last[side] = step.needs(last[side]).handle();
    }
    plan.build().expect("the plan is valid").run([0])
}

/// One step with many waits at once.
fn waits(waits: usize) -> Run {
    let mut plan = Plan::<u32>::builder("waits");
    plan.step("pods", async move |cx| {
        let pod = async |number| {
            let probes = AtomicU32::new(0);
            let probe = async || {
                ensure!(probes.fetch_add(1, Relaxed) >= 2, "pending");
                Ok(())
            };
            let wait = cx.wait(format!("pod {number}"), Duration::from_secs(600));
            wait.every(Duration::from_millis(1)).eventually(probe).await
        };
        try_join_all((0..waits).map(pod).collect::<Vec<_>>()).await?;
        Ok(())
    });
    plan.build().expect("the plan is valid").run([0])
}

/// Many plans, each with two lanes that meet at a barrier.
fn barriers(plans: usize) -> Run {
    (0..plans).fold(Run::new("barriers"), |run, number| {
        let mut plan = Plan::<u32>::builder(format!("plan {number}"));
        plan.step("before", async |_| Ok(()));
        plan.barrier("meet");
        plan.step("after", async |_| Ok(()));
        run.lanes(&plan.build().expect("the plan is valid"), [0, 1])
    })
}
