//! The top of the page, which reads without scripts.

use std::time::Duration;

use super::sections::{Section, SectionBuilder};
use super::words::{Remark, headline, name, place};
use crate::analysis::digest::{Digest, LaneCounts};
use crate::limits::MAX_NAME;
use crate::output::summary;
use crate::report::{Report, Status, StopCause, Verdict};
use crate::text::{Block, Count, Moment, Number, Plain, Time, bounded};

pub(super) struct Overview {
    pub(super) headline: String,
    pub(super) name: String,
    pub(super) facts: Vec<String>,
    /// Why the run did not reach its own end.
    pub(super) alerts: Vec<String>,
    pub(super) rerun_reason: Option<String>,
    /// When it was told to stop, and a word for the timeline.
    pub(super) stop: Option<(Duration, &'static str)>,
    pub(super) counts: Vec<(Status, usize)>,
    pub(super) first: Option<FirstFailure>,
    pub(super) sections: Vec<Section>,
    /// The end of what the test printed.
    pub(super) output: String,
}

pub(super) struct FirstFailure {
    /// Its row in the timeline, and that row's name.
    pub(super) lane: Option<(usize, String)>,
    /// Its parent and so on up: each one's row and name, and the step that ran the child.
    pub(super) ancestors: Vec<(usize, String, Remark)>,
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
    pub(super) fn new(digest: &Digest<'_>) -> Self {
        let (report, counts) = (digest.report, digest.lane_counts());
        let sections = SectionBuilder::new(digest);
        let mut alerts = Vec::new();
        if report.is_running {
            alerts.push("The run was still going when this page was made.".into());
        } else if report.verdict() == Verdict::Incomplete {
            alerts.push("The run has no recorded end: it was killed, or is still going.".into());
        }
        let stop = stop(report);
        let when = stop.map(|(at, _)| format!(", {} into the run", Time(at))).unwrap_or_default();
        alerts.extend(report.stop_cause().map(|cause| format!("Stopped early{when}: {cause}.")));
        if report.stop_cause() != Some(StopCause::Setup) && digest.has_setup_failed() {
            alerts.push("The setup failed.".into());
        }
        let rerun_reason = report.rerun_reason().map(|reason| bounded(&Plain(reason), 4 << 10));
        Self {
            headline: bounded(&summary::headline(digest), 2 * MAX_NAME),
            name: name(report.name()),
            facts: facts(report, &counts),
            alerts,
            rerun_reason,
            stop,
            counts: counts.by_status,
            first: FirstFailure::of(digest, &sections),
            sections: sections.all(),
            output: bounded(&Block(report.output(), 0), 1 << 20),
        }
    }
}

fn facts(report: &Report, counts: &LaneCounts) -> Vec<String> {
    let mut lanes = Count(counts.top, "lane").to_string();
    if report.lanes_offered() > counts.top {
        lanes += &format!(" of {}", Number(report.lanes_offered()));
    }
    if counts.children > 0 {
        lanes += &format!(" and {}", Count(counts.children, "child lane"));
    }
    let started = Moment(report.header.started).to_string();
    let mut facts = vec![lanes, Time(report.duration()).to_string(), started];
    facts.extend(report.shard().map(|(index, of)| format!("shard {index} of {of}")));
    facts.extend(report.process_name().map(|name| format!("process {name}")));
    facts.extend(report.is_filtered().then(|| "filtered".to_owned()));
    facts.extend(report.is_rerun().then(|| "rerun".to_owned()));
    facts.extend(report.is_resumed().then(|| "resumed".to_owned()));
    if let reruns @ 1.. = report.reruns.len() {
        facts.push(format!("with {}", Count(reruns, "rerun")));
    }
    facts.extend(report.header.jitter.map(|max| format!("jitter of {}", Time(max.duration()))));
    facts.push(format!("seed {}", report.seed()));
    facts
}

impl FirstFailure {
    fn of(digest: &Digest<'_>, sections: &SectionBuilder<'_>) -> Option<Self> {
        let ((failure, row), tree) = (digest.first_failure()?, &digest.tree);
        let text = |text, cap| bounded(&Block(text, 0), cap);
        let id = |row| bounded(tree.get(row).id(), 2 * MAX_NAME);
        let ancestors = row.into_iter().flat_map(|row| tree.ancestors(row));
        Some(Self {
            lane: row.map(|row| (row, id(row))),
            ancestors: ancestors
                .map(|(row, by)| (row, id(row), Remark::about(by, name(by.name()))))
                .collect(),
            at: failure.at(),
            headline: headline(failure),
            message: text(failure.message(), 256 << 10),
            causes: failure.causes().map(|cause| text(cause, 16 << 10)).collect(),
            place: place(failure),
            comparison: digest.comparison(failure),
            meanwhile: sections.meanwhile(failure),
        })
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
