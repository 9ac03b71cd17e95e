//! Telling the journal and the observers of rows that the run did not begin with, or never starts.

use std::sync::Arc;

use super::targets::Batch;
use crate::report::{Event, EventKind, LaneReport, RowKind, Selection, Status};
use crate::runtime::RunState;

/// What runs in the rows of a report.
pub(super) struct PlannedRows {
    pub(super) monitors: Vec<Batch>,
    pub(super) setups: Vec<Batch>,
    pub(super) lanes: Vec<Batch>,
}

/// Numbers `rows`, and gives the first number. In a run of child lanes it makes them children too.
pub(super) fn add(run: &RunState, rows: &mut [LaneReport]) -> Result<u32, String> {
    if rows.is_empty() {
        return Ok(0);
    }
    if let Some(parent) = run.parent() {
        let mut name = parent.prefix();
        let prefix = name.len();
        for row in rows.iter_mut() {
            name.replace_range(prefix.., row.id.name());
            (row.id.name, row.kind, row.parent) =
                (name.as_str().into(), RowKind::Lane, Some(parent.clone()));
        }
    }
    let (sinks, now) = (run.sinks(), run.now());
    let first_row = run.registry().add(rows, sinks.journal.as_ref(), now)?;
    let (lane, kind) =
        (run.parent().map(|it| it.lane.clone()), EventKind::LanesAdded { lanes: rows.len() });
    sinks.tell(&Event { at: now, lane, index: None, kind });
    Ok(first_row)
}

/// Records how the lanes that a setup listed were picked.
pub(super) fn selection(run: &RunState, selection: &Selection) {
    if let (None, Some(journal)) = (run.parent(), &run.sinks().journal) {
        journal.select(run.now(), selection.clone());
    }
}

/// Ends as skipped those of `rows` that have not started. They are numbered from `first_row`.
pub(super) fn skip(run: &RunState, rows: &mut [LaneReport], first_row: u32, reason: &str) {
    let (reason, sinks) = (Arc::<str>::from(reason), run.sinks());
    for (row, number) in
        rows.iter_mut().zip(first_row..).filter(|(row, _)| row.status == Status::NotRun)
    {
        (row.status, row.detail_mut().skip_reason) = (Status::Skipped, Some(reason.clone()));
        if sinks.active {
            sinks.lane_finished(run.now(), number, row.clone());
        }
    }
}
