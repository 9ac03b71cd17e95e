//! A line of `events.jsonl`. As with `report.json`, whatever a release wrote must keep loading.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::report::{
    Activity, Artifact, CleanupReport, Event, EventKind, Failure, Format, Header, LogLine, Mark,
    Nanos, Note, Outage, Snapshot, Status, StopCause, Verdict,
};

#[derive(Serialize, Deserialize)]
pub(super) struct JournalLine {
    #[serde(flatten)]
    pub(super) record: LineBody,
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
pub(super) enum LineBody {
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
    },
    LaneStarted {
        attempt: u32,
    },
    StepStarted {
        step: Arc<str>,
        attempt: u32,
    },
    StepFinished {
        step: Arc<str>,
        status: Status,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        skip_reason: Option<Arc<str>>,
    },
    Failure {
        failure: Failure,
    },
    Snapshot {
        snapshot: Snapshot,
    },
    Artifact {
        artifact: Artifact,
    },
    Cleanup {
        cleanup: CleanupReport,
    },
    Activity {
        activity: Activity,
    },
    Outage {
        outage: Outage,
    },
    Note {
        note: Note,
    },
    Mark {
        mark: Mark,
    },
    Log {
        log: LogLine,
    },
    LaneFinished {
        status: Status,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        skip_reason: Option<Arc<str>>,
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
    },
    #[serde(other)]
    Unknown,
}

impl JournalLine {
    /// A line about the whole run.
    pub(super) fn new(record: LineBody, at: Nanos) -> Self {
        Self { record, lane: None, index: None, at_ns: at }
    }

    /// `None` for the run's first and last events, whose lines hold more than observers are told.
    pub(super) fn of(event: &Event, row: Option<u32>) -> Option<Self> {
        let record = match &event.kind {
            EventKind::RunStarted { .. } | EventKind::RunFinished { .. } => return None,
            &EventKind::LaneStarted { attempt } => LineBody::LaneStarted { attempt },
            EventKind::StepStarted { step, attempt } => {
                LineBody::StepStarted { step: step.clone(), attempt: *attempt }
            }
            EventKind::StepFinished { step, status, skip_reason } => LineBody::StepFinished {
                step: step.clone(),
                status: *status,
                skip_reason: skip_reason.clone(),
            },
            EventKind::Failure(failure) | EventKind::RetryAbandoned(failure) => {
                LineBody::Failure { failure: failure.clone() }
            }
            EventKind::SnapshotStarted(snapshot) | EventKind::SnapshotFinished(snapshot) => {
                LineBody::Snapshot { snapshot: snapshot.clone() }
            }
            EventKind::Artifact(artifact) => LineBody::Artifact { artifact: artifact.clone() },
            EventKind::Cleanup(cleanup) => LineBody::Cleanup { cleanup: cleanup.clone() },
            EventKind::Activity(activity) => LineBody::Activity { activity: activity.clone() },
            EventKind::Outage(outage) => LineBody::Outage { outage: outage.clone() },
            EventKind::Note(note) => LineBody::Note { note: note.clone() },
            EventKind::Mark(mark) => LineBody::Mark { mark: mark.clone() },
            EventKind::Log(log) => LineBody::Log { log: log.clone() },
            // The lines before it have told the rest.
            EventKind::LaneFinished(lane) => LineBody::LaneFinished {
                status: lane.status(),
                skip_reason: lane.skip_reason().map(Arc::from),
            },
            &EventKind::Stopping(cause) => LineBody::Stopping { cause },
        };
        Some(Self { record, lane: row, index: event.index, at_ns: event.at })
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes =
            serde_json::to_vec(self).expect("a line has only string keys and plain values");
        bytes.push(b'\n');
        bytes
    }
}
