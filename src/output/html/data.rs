//! The JSON from which the scripts draw. `assets/model.js` reads it.
//!
//! Lanes are written one at a time, the most urgent first. What repeats from lane to lane (plans,
//! actors, the words for kinds and statuses) is a position in a table that follows them. Times
//! are microseconds.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::hash::Hash;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use serde::Serialize;

use super::bars::{Bars, Label, server_of};
use super::files::{ArtifactBody, PageFiles};
use super::steps::{PlanNames, StepDetail, plans};
use super::words::{doing, headline, micros, name, place};
use crate::analysis::digest::{Digest, awaited};
use crate::analysis::rows::RowTree;
use crate::output::artifacts::artifacts_by_urgency;
use crate::output::budget::{Budget, Budgets};
use crate::report::{ActivityKind, Actor, Failure, LaneReport, Role, Status};
use crate::shape::Outline;
use crate::text::{Block, Brief, Plain};

/// The budget for artifacts, of which small ones may reserve half.
const ARTIFACTS: u64 = 8 << 20;

/// Displays as JSON that is safe inside a `<script>` element.
pub(super) struct PageData<'a> {
    digest: &'a Digest<'a>,
    page: &'a Path,
}

impl<'a> PageData<'a> {
    pub(super) fn new(digest: &'a Digest<'a>, page: &'a Path) -> Self {
        Self { digest, page }
    }
}

impl Display for PageData<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Digest { report, tree, .. } = self.digest;
        let mut files = PageFiles::new(self.digest, self.page, ARTIFACTS / 2);
        let mut budgets = Budgets::new(4 << 20, 8 << 20, (ARTIFACTS - files.reserved()) as usize);
        let mut tables = Tables { end: report.duration(), ..Tables::default() };
        for (what, lane) in report.leftovers.iter().flat_map(|folder| &folder.resources) {
            tables.left.entry(lane).or_default().push(what.clone());
        }
        f.write_str("{\"lanes\":[")?;
        let mut gap = "\n";
        for (row, _) in tree.by_urgency() {
            budgets.next_lane();
            let files = tables.artifacts(tree, row, &mut files, &mut budgets.artifacts);
            write!(f, "{gap}{}", json(&tables.lane(tree, row, files, &mut budgets))?)?;
            gap = ",\n";
        }
        let actors = tables
            .actors
            .iter()
            .map(|by| (by.origin().to_string(), name(by.name()), by.attempt(), by.lane_attempt()));
        write!(
            f,
            "],\n\"plans\":{},\n\"actors\":{},\n\"words\":{},\n\"end\":{}}}",
            json(&plans(report, tables.plans.into_iter()))?,
            json(&actors.collect::<Vec<_>>())?,
            json(&Vec::from_iter(tables.words))?,
            tables.end.as_micros(),
        )
    }
}

/// With no `<`, no text can close the element or open a comment.
fn json(value: &impl Serialize) -> Result<String, fmt::Error> {
    // Room for a usual lane.
    let mut bytes = Vec::with_capacity(1000);
    serde_json::to_writer(&mut bytes, value).map_err(|_| fmt::Error)?;
    let text = String::from_utf8(bytes).map_err(|_| fmt::Error)?;
    Ok(if text.contains('<') { text.replace('<', "\\u003c") } else { text })
}

#[derive(Serialize)]
struct PageLane {
    row: usize,
    name: String,
    plan: usize,
    status: usize,
    attempts: u32,
    start: Option<u64>,
    took: u64,
    /// How many wide and thin tracks it has.
    tracks: (usize, usize),
    steps: Vec<PageStep>,
    bars: Vec<PageBar>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    monitor: bool,
    /// Whether it is a setup, or a current one's descendant.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    of_setup: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    superseded: bool,
    /// The row that it folds under: its parent, or the try that replaced it.
    #[serde(skip_serializing_if = "Option::is_none")]
    above: Option<usize>,
    /// The attempt that started it, if it is a child.
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<usize>,
    /// What its name adds to its parent's.
    #[serde(skip_serializing_if = "Option::is_none")]
    short_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wave: Option<usize>,
    /// Positions among the words.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    labels: Vec<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    process: Option<String>,
    /// The wave whose failure kept it from starting.
    #[serde(skip_serializing_if = "Option::is_none")]
    held_back_by: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skipped: Option<String>,
    /// The resources of it that a ledger still lists.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    left: Vec<String>,
    /// What it was doing, if it has no end.
    #[serde(skip_serializing_if = "Option::is_none")]
    doing: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    failures: Vec<PageFailure>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    artifacts: Vec<PageArtifact>,
    /// Actor and status.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cleanups: Vec<(usize, usize)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    lines: Vec<PageLine>,
    /// When its log ends, if the lane went on after that.
    #[serde(skip_serializing_if = "Option::is_none")]
    log_stops: Option<u64>,
    /// How many entries were left out, and of what.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    omitted: Vec<(usize, &'static str)>,
}

/// Status, attempts, duration, and anything else.
#[derive(Serialize)]
struct PageStep(
    usize,
    u32,
    u64,
    #[serde(skip_serializing_if = "Option::is_none")] Option<StepDetail>,
);

/// Kind, actor, start, duration, status, track and detail.
#[derive(Serialize)]
struct PageBar(
    usize,
    usize,
    u64,
    Option<u64>,
    usize,
    Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")] Option<String>,
);

/// A note or a log line: time, actor, label and text.
#[derive(Serialize)]
struct PageLine(u64, usize, usize, String);

#[derive(Serialize)]
struct PageFailure {
    by: usize,
    at: u64,
    role: &'static str,
    /// Its kind, and that as a verb.
    kind: (usize, usize),
    headline: String,
    message: String,
    causes: Vec<String>,
    place: Option<String>,
    snapshot: Option<u32>,
    left_out: bool,
    /// The reason, if it is a known failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    known: Option<String>,
}

#[derive(Serialize)]
struct PageArtifact {
    /// Its position in the report, by which the address names it.
    id: usize,
    name: String,
    by: usize,
    at: u64,
    size: u64,
    cut_from: Option<u64>,
    snapshot: Option<u32>,
    /// The row of the setup or ancestor whose hooks took it.
    #[serde(skip_serializing_if = "Option::is_none")]
    taker: Option<usize>,
    /// The server whose whole log it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<String>,
    /// The step after which it was read, if it is a reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    after: Option<String>,
    link: Option<Vec<String>>,
    body: ArtifactBody,
}

#[derive(Default)]
struct Tables<'a> {
    plans: Table<PlanNames<'a>>,
    actors: Table<Actor>,
    words: Table<String>,
    /// The positions of some of the words.
    labels: Vec<(Label, usize)>,
    /// The position of the latest lane's plan.
    latest_plan: Option<(&'a Arc<Outline>, usize)>,
    /// What is left behind, by the name of its lane.
    left: HashMap<&'a str, Vec<String>>,
    /// The latest time seen.
    end: Duration,
}

impl<'a> Tables<'a> {
    fn lane(
        &mut self,
        tree: &RowTree<'a>,
        row: usize,
        artifacts: Vec<PageArtifact>,
        budgets: &mut Budgets,
    ) -> PageLane {
        let lane = tree.get(row);
        let (failures, failures_omitted) = self.failures(lane, &mut budgets.failures);

        let remarks = &mut budgets.remarks;
        let mut text = |text: &str| remarks.show(&Block(text, 0));
        let (skipped, process) =
            (lane.skip_reason().map(&mut text), lane.process_name().map(&mut text));
        let steps = lane.steps().zip(StepDetail::of(lane)).map(|(step, mut detail)| {
            detail.skipped = step.skip_reason().map(&mut text);
            let detail = (detail != StepDetail::default()).then_some(detail);
            PageStep(
                self.label(Label::Status(step.status())),
                step.attempts(),
                micros(step.duration()),
                detail,
            )
        });
        let steps = steps.collect();
        let activities = lane.activities();
        let stacked = Bars::of(lane, &activities);
        let bars = stacked.all.into_iter().map(|bar| {
            let start = self.time(bar.start);
            let took = bar.end.map(|end| self.time(end).saturating_sub(start));
            let (kind, by) =
                (self.label(Label::Kind(bar.kind)), position(&mut self.actors, bar.by));
            let status = self.label(bar.status);
            PageBar(kind, by, start, took, status, bar.track, bar.detail.map(&mut text))
        });
        let bars = bars.collect();

        let (mut lines, notes_omitted) = remarks.latest(lane.notes().iter(), |budget, note| {
            let text = budget.show(&Block(note.text(), 0));
            PageLine(
                micros(note.at()),
                position(&mut self.actors, note.by()),
                self.label(Label::Text("note")),
                text,
            )
        });
        let (logs, logs_omitted) = remarks.latest(lane.logs().iter(), |budget, log| {
            let (target, text) = (Plain(log.target()), Block(log.text(), 0));
            let text = budget.show(&format_args!("{target}: {text}"));
            let level = self.word(&name(log.level()));
            PageLine(micros(log.at()), position(&mut self.actors, log.by()), level, text)
        });
        lines.extend(logs);
        lines.sort_by_key(|line| line.0);
        let mut omitted = vec![
            (failures_omitted, "earlier failure"),
            (notes_omitted, "earlier note"),
            (logs_omitted, "earlier log line"),
        ];
        omitted.retain(|(count, _)| *count > 0);

        let cleanups = lane.cleanups().iter().rev();
        let cleanups = cleanups.map(|one| {
            (position(&mut self.actors, one.by()), self.label(Label::Cleanup(one.status())))
        });
        let cleanups = cleanups.collect();
        if let Some(start) = lane.start() {
            self.time(start + lane.duration());
        }
        PageLane {
            row,
            name: name(lane.id().name()),
            plan: self.plan(&lane.id.outline),
            status: self.label(Label::Status(lane.status())),
            attempts: lane.attempts(),
            start: lane.start().map(micros),
            took: micros(lane.duration()),
            tracks: (stacked.wide, stacked.thin),
            steps,
            bars,
            monitor: lane.is_monitor(),
            of_setup: lane.is_setup() || tree.is_of_setup(row),
            superseded: tree.is_superseded(row),
            above: tree.above(row),
            by: lane.parent.as_ref().map(|parent| position(&mut self.actors, &parent.by)),
            short_name: tree.short_name(row).map(name),
            wave: lane.wave(),
            labels: lane.labels().map(|it| position(&mut self.words, &name(it))).collect(),
            process,
            held_back_by: tree.held_back_by(row),
            skipped,
            left: (!self.left.is_empty())
                .then(|| self.left.remove(&*lane.id().to_string()))
                .flatten()
                .unwrap_or_default(),
            doing: lane.is_under_way().then(|| {
                let what = doing(lane, Duration::MAX).text;
                match awaited(lane).filter(|&it| it != ActivityKind::PAUSED) {
                    Some(awaited) => format!("{what}: {}", Brief(awaited, 300)),
                    None => what,
                }
            }),
            failures,
            artifacts,
            cleanups,
            lines,
            log_stops: log_stops(lane).map(micros),
            omitted,
        }
    }

    /// Every final failure, the primary one first, then every known one, and then the others that
    /// there is room for.
    fn failures(&mut self, lane: &LaneReport, budget: &mut Budget) -> (Vec<PageFailure>, usize) {
        let mut page_failure = |budget: &mut Budget, failure: &Failure| PageFailure {
            by: position(&mut self.actors, failure.by()),
            at: self.time(failure.at()),
            role: match failure.role() {
                Role::Primary => "primary",
                Role::Secondary => "secondary",
                Role::Known => "known",
                Role::Rehearsed => "rehearsed",
                Role::Retried => "due a retry",
                Role::Hook | Role::Witnessed => "not final",
            },
            kind: (self.word(&failure.kind()), self.word(&failure.kind().verb())),
            headline: headline(failure),
            message: budget.show(&Block(failure.message(), 0)),
            causes: failure.causes().map(|cause| budget.show(&Block(cause, 0))).collect(),
            place: place(failure),
            snapshot: failure.facts.snapshot,
            left_out: failure.snapshot().is_some_and(|snapshot| snapshot.is_left_out()),
            known: failure.known_reason().map(|reason| budget.show(&Block(reason, 0))),
        };
        let finals = lane.failures().filter(|failure| failure.is_final());
        let known = lane.failures().filter(|failure| failure.role() == Role::Known);
        let mut all: Vec<_> =
            finals.chain(known).map(|failure| page_failure(budget, failure)).collect();
        let others = lane.failures().filter(|one| !one.is_final() && one.role() != Role::Known);
        let (others, omitted) = budget.latest(others, page_failure);
        all.extend(others);
        (all, omitted)
    }

    fn artifacts(
        &mut self,
        tree: &RowTree<'a>,
        row: usize,
        files: &mut PageFiles<'a>,
        budget: &mut Budget,
    ) -> Vec<PageArtifact> {
        let file = |(at, (id, artifact))| {
            let (link, body) = files.show(artifact, (row, at), budget);
            PageArtifact {
                id,
                server: server_of(artifact).map(name),
                after: artifact.source.after.as_deref().map(name),
                name: name(artifact.name()),
                by: position(&mut self.actors, artifact.by()),
                at: micros(artifact.at()),
                size: artifact.size(),
                cut_from: artifact.cut_from(),
                snapshot: artifact.snapshot,
                taker: files.taker(tree, row, artifact),
                link,
                body,
            }
        };
        artifacts_by_urgency(tree.get(row)).into_iter().enumerate().map(file).collect()
    }

    fn plan(&mut self, outline: &'a Arc<Outline>) -> usize {
        self.latest_plan.take_if(|(latest, _)| !Arc::ptr_eq(latest, outline));
        self.latest_plan
            .get_or_insert_with(|| (outline, position(&mut self.plans, &outline.names())))
            .1
    }

    fn label(&mut self, label: Label) -> usize {
        if let Some((_, position)) = self.labels.iter().find(|(known, _)| *known == label) {
            return *position;
        }
        let position = self.word(&label);
        self.labels.push((label, position));
        position
    }

    fn word(&mut self, word: &dyn Display) -> usize {
        position(&mut self.words, &word.to_string())
    }

    /// A time that the axis must reach.
    fn time(&mut self, time: Duration) -> u64 {
        self.end = self.end.max(time);
        micros(time)
    }
}

/// A lane keeps its log at each failure, and at its end only if it has failed.
fn log_stops(lane: &LaneReport) -> Option<Duration> {
    let (line, failure) = (lane.logs().last()?, lane.failures().map(Failure::at).max()?);
    (lane.status() != Status::Failed && line.at() <= failure).then_some(failure)
}

/// Distinct values, in the order first seen.
type Table<E> = IndexSet<E, foldhash::fast::RandomState>;

/// Where the entry is in the table, which takes a copy if it is new.
fn position<E: Clone + Eq + Hash>(table: &mut Table<E>, entry: &E) -> usize {
    table.get_index_of(entry).unwrap_or_else(|| table.insert_full(entry.clone()).0)
}
