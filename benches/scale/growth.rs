//! What ten times the work costs, planning included.

use anyhow::Result;

use crate::LIMITS;
use crate::common::child;
use crate::common::contender::{BARE, Contender, LANEWAY};
use crate::common::engine::{self, Meeting};
use crate::common::table::{self, Table};

pub const ONE_KEY: Contender = Contender {
    name: "laneway-key",
    run: |workload| Box::pin(engine::run(workload, Meeting::OneKey)),
};

pub const BARRIER: Contender = Contender {
    name: "laneway-barrier",
    run: |workload| Box::pin(engine::run(workload, Meeting::Barrier)),
};

const SIZES: [&str; 3] = ["1,000", "10,000", "100,000"];

pub fn plans() -> Result<()> {
    let table =
        head("Ten times the lanes or steps. A bare JoinSet shows what the machine's caches add");
    let rows: [(&str, &[&str]); 7] = [
        ("lanes, ready", &["ready"]),
        ("lanes, yield", &["yield"]),
        ("lanes, sleep", &["sleep"]),
        ("chain steps, ready", &["long-chain/ready", "1"]),
        ("chain steps, yield", &["long-chain/yield", "1"]),
        ("fan-out width, ready", &["fan-out/ready", "1"]),
        ("fan-out width, yield", &["fan-out/yield", "1"]),
    ];
    for (label, workload) in rows {
        row(&table, label, LANEWAY, workload)?;
        row(&table, "  bare", BARE, workload)?;
    }
    Ok(())
}

pub fn meetings() -> Result<()> {
    let table = head("Lanes of 8 steps that yield, and meet half way");
    row(&table, "not meeting", LANEWAY, &["yield"])?;
    row(&table, "on one exclusive key", ONE_KEY, &["yield"])?;
    row(&table, "on one barrier", BARRIER, &["yield"])
}

fn head(title: &str) -> Table {
    Table::new(title, &[&SIZES[..], &["10k / 1k", "100k / 10k"]].concat())
}

/// Times the workload at each size, which is its last word.
fn row(table: &Table, label: &str, contender: Contender, workload: &[&str]) -> Result<()> {
    let cases = SIZES.map(|size| [&["sample", contender.name], workload, &[size]].concat());
    let times = child::interleave(&cases, LIMITS)?;
    let cells = times.iter().map(|time| table::cell(time, 0, table::time));
    let ratios = times.windows(2).map(|pair| table::ratio(&pair[1], &pair[0], 0));
    table.row(label, cells.chain(ratios));
    Ok(())
}
