//! Peak memory for each lane, from the resident size of a process that does nothing else.

use anyhow::{Context, Result};

use crate::common::child;
use crate::common::contender::{self, Contender};
use crate::common::engine::{self, Meeting};
use crate::common::step::{self, Twist};
use crate::common::table::{self, Table};
use crate::{CONTENDERS, ONE_TURN};

const LANES: &str = "1,000,000";

const HUNDRED_AT_ONCE: Contender = Contender {
    name: "laneway-100",
    run: |workload| {
        Box::pin(async move {
            let run = engine::prepare(workload, Meeting::Never).concurrency(100);
            engine::failed(&run.await)
        })
    },
};

pub fn per_lane() -> Result<()> {
    let table = Table::new(
        &format!("Peak memory with {LANES} lanes of 8 steps, results included"),
        &["peak", "bytes a lane"],
    );
    let rows = [
        ("all parked, bare", "parked", "bare"),
        ("all parked, careful", "parked", "careful"),
        ("all parked, laneway", "parked", "laneway"),
        ("concurrency(100), laneway", "moving", HUNDRED_AT_ONCE.name),
    ];
    // Memory hardly varies from run to run, so each case gets a single turn.
    for (label, state, contender) in rows {
        let case = vec!["sample-memory", state, contender, "yield", LANES];
        let outcome = &child::interleave(&[case], ONE_TURN)?[0];
        let per_lane = table::cell(outcome, 1, |bytes| format!("{bytes:.0}"));
        table.row(label, [table::cell(outcome, 0, table::mebibytes), per_lane]);
    }
    Ok(())
}

/// Answers with the peak, and the peak for each lane.
pub fn sample(words: &[&str]) -> Result<()> {
    let (state, words) = words.split_first().context("expected 'parked' or 'moving'")?;
    let known = [&CONTENDERS[..], &[HUNDRED_AT_ONCE]].concat();
    let (contender, mut workload) = Contender::parse(&known, words)?;
    let runtime = contender::runtime();
    if *state == "parked" {
        workload.twist = Twist::Park;
        runtime.spawn(async move {
            step::all_parked(workload.lanes).await;
            step::release_parked();
        });
    }
    let (_, peak) = peak_during(|| contender.time(&runtime, workload))?;
    child::answer(&[peak, peak / workload.lanes as f64]);
    Ok(())
}

/// Does the work, and gives the bytes by which the process's peak stands above its size before.
pub fn peak_during<O>(work: impl FnOnce() -> O) -> Result<(O, f64)> {
    let before = resident("VmRSS:")?;
    let output = work();
    Ok((output, resident("VmHWM:")? - before))
}

fn resident(field: &str) -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")
        .context("measuring memory needs Linux's /proc")?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"))
        .with_context(|| format!("/proc/self/status has no {field}"))?;
    Ok(kibibytes.trim().parse::<f64>()? * 1024.0)
}

/// This process's user and system time, which neither the disk nor a busy machine adds to.
pub fn cpu_seconds() -> Result<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit_once(") ").context("/proc/self/stat names no program")?.1.split(' ');
    let ticks = fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / TICKS_A_SECOND)
}
