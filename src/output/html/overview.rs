//! The top of the page, which reads without scripts.

use std::time::Duration;

use super::digest::{RowIndex, Section};
use super::words::{headline, name, place};
use crate::limits::MAX_NAME;
use crate::report::{Comparison, Failure, Report, Status, StopCause, Verdict};
use crate::text::{Block, Count, Number, Time, bounded};

pub(super) struct Overview {
    pub(super) headline: String,
    pub(super) name: String,
    pub(super) facts: Vec<String>,
    /// Why the run did not reach its own end.
    pub(super) alerts: Vec<String>,
    /// When it was told to stop, and a word for the timeline.
    pub(super) stop: Option<(Duration, &'static str)>,
    pub(super) counts: Vec<(Status, usize)>,
    pub(super) first: Option<First>,
    pub(super) sections: Vec<Section>,
}

pub(super) struct First {
    /// Its row in the timeline, and that row's name.
    pub(super) lane: Option<(usize, String)>,
    pub(super) at: Duration,
    pub(super) headline: String,
    pub(super) message: String,
    pub(super) causes: Vec<String>,
    pub(super) place: Option<String>,
    pub(super) comparison: Option<String>,
    /// What the other lanes were doing.
    pub(super) meanwhile: Section,
}

impl Overview {
    pub(super) fn new(report: &Report) -> Self {
        let rows = RowIndex::new(report);
        let counts = Status::ALL.map(|status| (status, report.count(status)));
        let mut alerts = Vec::new();
        if report.verdict() == Verdict::Incomplete {
            alerts.push("The run has no recorded end: it was killed, or is still going.".into());
        }
        let stop = stop(report);
        let when = stop.map(|(at, _)| format!(", {} into the run", Time(at))).unwrap_or_default();
        alerts.extend(report.stop_cause().map(|cause| format!("Stopped early{when}: {cause}.")));
        Self {
            headline: bounded(&report.headline(), 2 * MAX_NAME),
            name: name(report.name()),
            facts: facts(report),
            alerts,
            stop,
            counts: counts.into_iter().filter(|(_, count)| *count > 0).collect(),
            first: report.failure().map(|failure| First::new(report, &rows, failure)),
            sections: rows.sections(report),
        }
    }
}

fn facts(report: &Report) -> Vec<String> {
    let mut lanes = Count(report.lanes().len(), "lane").to_string();
    if report.lanes_offered() > report.lanes().len() {
        lanes += &format!(" of {}", Number(report.lanes_offered()));
    }
    let started = format!("{:.0}", report.header.started).replace('T', " ").replace('Z', " UTC");
    let mut facts = vec![lanes, Time(report.duration()).to_string(), started];
    facts.extend(report.shard().map(|(index, of)| format!("shard {index} of {of}")));
    facts.extend(report.is_filtered().then(|| "filtered".to_owned()));
    facts.extend(report.is_rerun().then(|| "rerun".to_owned()));
    facts.push(format!("seed {}", report.seed()));
    facts
}

impl First {
    fn new(report: &Report, rows: &RowIndex<'_>, failure: &Failure) -> Self {
        let text = |text, cap| bounded(&Block(text, 0), cap);
        Self {
            lane: rows.holder(failure).map(|row| (row, bounded(rows.all[row].id(), 2 * MAX_NAME))),
            at: failure.at(),
            headline: headline(failure),
            message: text(failure.message(), 256 << 10),
            causes: failure.causes().map(|cause| text(cause, 16 << 10)).collect(),
            place: place(failure),
            comparison: Comparison::of(report, failure).map(|one| one.to_string()),
            meanwhile: rows.meanwhile(failure),
        }
    }
}

fn stop(report: &Report) -> Option<(Duration, &'static str)> {
    let word = match report.stop_cause()? {
        StopCause::Cancelled | StopCause::Dropped => "cancelled",
        StopCause::Aborted => "aborted",
        StopCause::Timeout => "timed out",
        _ => "stopped",
    };
    Some((report.stopped_at?.duration(), word))
}
