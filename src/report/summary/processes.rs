//! Who took part in a distributed run.

use crate::report::processes::ProcessRecord;
use crate::report::run::Report;
use crate::text::{Count, Plain};

/// A line for each process, the lost ones first.
pub(super) fn lines(report: &Report) -> Vec<String> {
    let mut processes: Vec<_> = report.processes().iter().collect();
    processes.sort_by_key(|process| !process.lost);
    let describe = |ProcessRecord { name, lanes, lost, .. }: &ProcessRecord| {
        let own = if report.process_name() == Some(name) { " (this one)" } else { "" };
        format!(
            "{}{own}: {}{}",
            Plain(name),
            Count(*lanes, "lane"),
            if *lost { ", lost" } else { "" }
        )
    };
    processes.into_iter().map(describe).collect()
}
