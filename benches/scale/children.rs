//! What a child lane costs beside a top-level one, and ten times as many.

use std::time::Instant;

use anyhow::Result;
use laneway::{Plan, Run};

use crate::LIMITS;
use crate::common::table::{self, Table};
use crate::common::{child, contender};

const PARENTS: u32 = 100;
const SIZES: [&str; 2] = ["10000", "100000"];

pub fn growth() -> Result<()> {
    let table = Table::new(
        "Lanes of 8 steps, at the top level or as the children of 100 parents",
        &["10,000", "100,000", "ratio", "to top level"],
    );
    for steps in ["ready", "yield"] {
        let cases = ["top", "children"]
            .map(|place| SIZES.map(|size| vec!["sample-children", place, steps, size]));
        let times = child::interleave(&cases.concat(), LIMITS)?;
        for (place, pair) in ["top level", "children"].into_iter().zip(times.chunks(2)) {
            let cells = pair.iter().map(|time| table::cell(time, 0, table::time));
            let ratios = [&pair[0], &times[1]].map(|base| table::ratio(&pair[1], base, 0));
            table.row(&format!("{steps}, {place}"), cells.chain(ratios));
        }
    }
    Ok(())
}

/// Answers with the time of one run.
pub fn sample(place: &str, steps: &str, size: &str) -> Result<()> {
    let (lanes, yields) = (size.parse::<u32>()?, steps == "yield");
    let mut plan = Plan::<u32>::builder("lanes");
    for step in 0..8 {
        plan.step(format!("step {step}"), async move |_| {
            if yields {
                tokio::task::yield_now().await;
            }
            Ok(())
        });
    }
    let (plan, runtime, started) = (plan.build()?, contender::runtime(), Instant::now());
    let run = if place == "top" { plan.run(0..lanes) } else { parents(plan, lanes / PARENTS)? };
    let report = contender::drive(&runtime, run.into_future());
    child::answer(&[started.elapsed().as_secs_f64()]);
    report.assert_passed();
    Ok(())
}

fn parents(children: Plan<u32>, each: u32) -> Result<Run> {
    let mut plan = Plan::<u32>::builder("parents");
    plan.step("children", async move |cx| cx.run(children.run(0..each)).await);
    Ok(plan.build()?.run(0..PARENTS))
}
