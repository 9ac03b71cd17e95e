//! A line of `events.jsonl`. As with `report.json`, whatever a release wrote must keep loading.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::report::{
    Activity, Artifact, CleanupReport, Distribution, Event, EventKind, Failure, Format, Header,
    Labels, LaneReport, LogLine, Mark, Nanos, Note, Outage, Parent, PlanGraph, Selection, Snapshot,
    Status, StepChange, StopCause, Verdict, WaveNumber,
};

/// The most lanes named in one line.
const LANES_A_LINE: usize = 1000;

#[derive(Serialize, Deserialize)]
pub(super) struct JournalLine<'a> {
    #[serde(flatten)]
    pub(super) record: LineBody<'a>,
    /// The lane's position among all that were planned, monitors included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) lane: Option<u32>,
    /// The position of the entry in the lane's list of that kind: one past the end adds an entry,
    /// and any other replaces one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) index: Option<u32>,
    #[serde(default)]
    pub(super) at_ns: Nanos,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(super) enum LineBody<'a> {
    RunStarted {
        format: Format,
        run: Header,
    },
    Planned {
        plan: Arc<str>,
        steps: Box<[SmolStr]>,
        lanes: Vec<SmolStr>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        monitor: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        setup: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        parent: Option<Arc<Parent>>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        wave: Option<WaveNumber>,
        /// Those of each lane, unless none has any.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        labels: Vec<Labels>,
    },
    /// A plan that the first line did not have.
    Plan {
        plan: PlanGraph,
    },
    /// How the lanes were picked, once the setup has listed them.
    Selected {
        selection: Selection,
    },
    /// What a distributed run knows of its processes by now.
    Distributed {
        distribution: Distribution,
    },
    LaneStarted {
        attempt: u32,
    },
    StepStarted {
        step: Cow<'a, str>,
        attempt: u32,
    },
    StepFinished {
        step: Cow<'a, str>,
        status: Status,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        skip_reason: Option<Arc<str>>,
    },
    /// The step that starts next is restored, and ran at that time.
    StepRestored {
        step: Cow<'a, str>,
        ran_at: Timestamp,
    },
    Failure {
        failure: Cow<'a, Failure>,
    },
    Snapshot {
        snapshot: Cow<'a, Snapshot>,
    },
    Artifact {
        artifact: Cow<'a, Artifact>,
    },
    Cleanup {
        cleanup: Cow<'a, CleanupReport>,
    },
    Activity {
        activity: Cow<'a, Activity>,
    },
    Outage {
        outage: Cow<'a, Outage>,
    },
    Note {
        note: Cow<'a, Note>,
    },
    Mark {
        mark: Cow<'a, Mark>,
    },
    Log {
        log: Cow<'a, LogLine>,
    },
    /// The report lacks so many of the oldest entries of one of the lane's lists.
    LeftOut {
        list: Cow<'a, str>,
        count: usize,
    },
    LaneFinished {
        status: Status,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        skip_reason: Option<Arc<str>>,
        /// The other process that was lost with it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        process: Option<Arc<str>>,
    },
    Stopping {
        cause: StopCause,
    },
    Warning {
        text: String,
    },
    RunFinished {
        verdict: Verdict,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stopped: Option<StopCause>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        stopped_at_ns: Option<Nanos>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        failures: Vec<Failure>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        warnings: Vec<String>,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        output: String,
    },
    #[serde(other)]
    Unknown,
}

impl LineBody<'_> {
    /// The lines that number `rows`, after all that were planned before.
    pub(super) fn planning(rows: &[LaneReport]) -> impl Iterator<Item = Self> {
        let alike = rows.chunk_by(|one, other| {
            Arc::ptr_eq(&one.id.outline, &other.id.outline)
                && one.wave == other.wave
                && one.parent == other.parent
        });
        alike.flat_map(|lanes| lanes.chunks(LANES_A_LINE)).map(|lanes| Self::Planned {
            plan: lanes[0].id.outline.plan.clone(),
            steps: lanes[0].id.outline.steps.clone(),
            lanes: lanes.iter().map(|lane| lane.id.name.clone()).collect(),
            monitor: lanes[0].is_monitor(),
            setup: lanes[0].is_setup(),
            parent: lanes[0].parent.clone(),
            wave: lanes[0].wave,
            labels: match lanes.iter().all(|lane| lane.labels.is_empty()) {
                true => Vec::new(),
                false => lanes.iter().map(|lane| lane.labels.clone()).collect(),
            },
        })
    }
}

impl<'a> JournalLine<'a> {
    /// A line about the whole run.
    pub(super) fn new(record: LineBody<'a>, at: Nanos) -> Self {
        Self { record, lane: None, index: None, at_ns: at }
    }

    /// The line as it is stored.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        json_line(self)
    }

    /// `None` for the events whose lines hold more than observers are told.
    pub(super) fn of(event: &'a Event, row: Option<u32>) -> Option<Self> {
        let record = match &event.kind {
            EventKind::RunStarted { .. }
            | EventKind::LanesAdded { .. }
            | EventKind::LanesElsewhere { .. }
            | EventKind::WaveStarted { .. }
            | EventKind::RunFinished { .. } => return None,
            &EventKind::LaneStarted { attempt, .. } => LineBody::LaneStarted { attempt },
            EventKind::StepStarted { step, attempt } => {
                LineBody::StepStarted { step: Cow::Borrowed(step), attempt: *attempt }
            }
            EventKind::StepFinished { step, status, skip_reason } => LineBody::StepFinished {
                step: Cow::Borrowed(step),
                status: *status,
                skip_reason: skip_reason.clone(),
            },
            EventKind::Failure(failure)
            | EventKind::RetryAbandoned(failure)
            | EventKind::RetryGranted(failure) => {
                LineBody::Failure { failure: Cow::Borrowed(failure) }
            }
            EventKind::SnapshotStarted(snapshot) | EventKind::SnapshotFinished(snapshot) => {
                LineBody::Snapshot { snapshot: Cow::Borrowed(snapshot) }
            }
            EventKind::Artifact(artifact) => {
                LineBody::Artifact { artifact: Cow::Borrowed(artifact) }
            }
            EventKind::Cleanup(cleanup) => LineBody::Cleanup { cleanup: Cow::Borrowed(cleanup) },
            EventKind::Activity(activity) => {
                LineBody::Activity { activity: Cow::Borrowed(activity) }
            }
            EventKind::Outage(outage) => LineBody::Outage { outage: Cow::Borrowed(outage) },
            EventKind::Note(note) => LineBody::Note { note: Cow::Borrowed(note) },
            EventKind::Mark(mark) => LineBody::Mark { mark: Cow::Borrowed(mark) },
            EventKind::Log(log) => LineBody::Log { log: Cow::Borrowed(log) },
            // The lines before it have told the rest.
            EventKind::LaneFinished(lane) => LineBody::LaneFinished {
                status: lane.status(),
                skip_reason: lane.skip_reason().map(Arc::from),
                process: lane.process_name().map(Arc::from),
            },
            EventKind::Blocking { text, .. } => LineBody::Warning { text: text.to_string() },
            &EventKind::Stopping(cause) => LineBody::Stopping { cause },
        };
        Some(Self { record, lane: row, index: event.index, at_ns: event.at })
    }
}

/// A line of the journal or the ledger as JSON, with its line end.
pub(super) fn json_line(line: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(line).expect("a line has only text for keys");
    bytes.push(b'\n');
    bytes
}

/// The bytes of a [`JournalLine`] for a step's start or end, which most lines are. Spelling out their keys
/// takes about a tenth off the `recorded` benchmark.
pub(super) fn step_line(row: u32, step: &str, change: &StepChange, at: Nanos) -> Vec<u8> {
    fn field(bytes: &mut Vec<u8>, key: &str, value: &(impl Serialize + ?Sized)) {
        bytes.extend_from_slice(key.as_bytes());
        serde_json::to_writer(bytes, value).expect("it is a text or a number");
    }
    let mut line = Vec::with_capacity(128);
    match change {
        StepChange::Started { attempt } => {
            field(&mut line, r#"{"event":"step_started","step":"#, step);
            field(&mut line, r#","attempt":"#, attempt);
        }
        StepChange::Finished { status, skip_reason } => {
            field(&mut line, r#"{"event":"step_finished","step":"#, step);
            field(&mut line, r#","status":"#, status);
            skip_reason.iter().for_each(|it| field(&mut line, r#","skip_reason":"#, it));
        }
    }
    field(&mut line, r#","lane":"#, &row);
    field(&mut line, r#","at_ns":"#, &at);
    line.extend_from_slice(b"}\n");
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steps_line_is_what_serde_writes_for_its_event() {
        let (step, at) = ("a \"b\"\n", Nanos(7));
        for change in [
            StepChange::Started { attempt: 2 },
            StepChange::Finished { status: Status::Passed, skip_reason: None },
            StepChange::Finished { status: Status::Skipped, skip_reason: Some(step.into()) },
        ] {
            let line = step_line(3, step, &change, at);
            let event = Event { at, lane: None, index: None, kind: change.into_event(step.into()) };
            assert_eq!(line, JournalLine::of(&event, Some(3)).unwrap().to_bytes());
        }
    }
}
