//! The top of the page, which reads without scripts.

use std::time::Duration;

use super::sections::{Section, SectionBuilder};
use super::words::{Remark, headline, name, place};
use crate::analysis::differences::Finding;
use crate::analysis::digest::{Digest, LaneCounts};
use crate::limits::MAX_NAME;
use crate::output::summary;
use crate::report::{Report, Status, StopCause};
use crate::text::{Block, Count, Moment, Number, Plain, Time, bounded};

pub(super) struct Overview<'a> {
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
    /// What is different about each of a few failed rows, in the order of the rows.
    pub(super) findings: Vec<(usize, Vec<Finding<'a>>)>,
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

/// About how many lines say what is different.
const FINDINGS: usize = 60;

impl<'a> Overview<'a> {
    /// Those of the first failure.
    pub(super) fn first_findings(&self) -> &[Finding<'a>] {
        let row = self.first.as_ref().and_then(|first| Some(first.lane.as_ref()?.0));
        self.findings.iter().find(|it| Some(it.0) == row).map_or(&[], |it| &it.1)
    }

    pub(super) fn new(digest: &Digest<'a>) -> Self {
        let (report, counts) = (digest.report, digest.lane_counts());
        let sections = SectionBuilder::new(digest);
        let mut alerts = Vec::new();
        if report.is_cut_off() {
            alerts.push("The run has no recorded end: it was killed, or is still going.".into());
        }
        let stop = stop(report);
        let when = stop.map(|(at, _)| format!(", {} into the run", Time(at))).unwrap_or_default();
        alerts.extend(report.stop_cause().map(|cause| format!("Stopped early{when}: {cause}.")));
        if report.stop_cause() != Some(StopCause::Setup) && digest.has_setup_failed() {
            alerts.push("The setup failed.".into());
        }
        let rerun_reason = report.rerun_reason().map(|reason| bounded(&Plain(reason), 4 << 10));
        let of_row =
            |&row: &usize| Some((row, digest.findings(digest.tree.get(row).failure()?, FINDINGS)));
        let mut findings: Vec<_> = digest.differences().files.keys().filter_map(of_row).collect();
        findings.retain(|(_, all)| !all.is_empty());
        findings.sort_by_key(|&(row, _)| row);
        let mut headline = bounded(&summary::headline(digest), 2 * MAX_NAME);
        if report.is_running {
            // Only the scripts can tell whether it still is.
            headline = headline.replacen("RUNNING", "INCOMPLETE", 1);
        }
        Self {
            headline,
            findings,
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
    let time = match Time(report.duration()) {
        time if report.is_running => format!("{time} so far"),
        time if report.is_cut_off() => format!("last record at {time}"),
        time => time.to_string(),
    };
    let mut facts = vec![lanes, time, started];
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
