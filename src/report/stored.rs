//! The stored form of reports, described in `docs/report-format.md`.
//!
//! Whatever a release has written must load in every later one: add fields with a default, and
//! never rename or reuse one.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::{Error as _, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::activity::{Activity, Outage};
use super::actor::{LaneId, Parent, RowKind, WaveNumber};
use super::artifact::{Artifact, Snapshot};
use super::cleanup::CleanupReport;
use super::failure::Failure;
use super::header::Header;
use super::labels::Labels;
use super::lane::{Detail, LaneReport};
use super::nanos::Nanos;
use super::notes::{LogLine, Mark, Note};
use super::run::Report;
use super::status::{Status, StopCause, Verdict};
use super::step::StepRecord;
use crate::graph::Graph;
use crate::shape::Outline;

/// The format that this version writes, and the newest that it reads.
pub(crate) const FORMAT: Format = Format(1);

/// A format number that this version can read.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub(crate) struct Format(u64);

impl TryFrom<u64> for Format {
    type Error = String;

    fn try_from(number: u64) -> Result<Self, String> {
        let newest = FORMAT.0;
        match number {
            0 => Err("there is no format 0".to_owned()),
            _ if number <= newest => Ok(Self(number)),
            _ => Err(format!(
                "format {number} is newer than this version of laneway, which reads up to format {newest}"
            )),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct StoredReport<'a> {
    format: Format,
    run: Cow<'a, Header>,
    verdict: Verdict,
    duration_ns: Nanos,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stopped: Option<StopCause>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    stopped_at_ns: Option<Nanos>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    failures: Cow<'a, [Failure]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    warnings: Cow<'a, [String]>,
    #[serde(default, skip_serializing_if = "str::is_empty")]
    output: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    monitors: Cow<'a, [LaneReport]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    #[serde(deserialize_with = "lanes_sharing_names")]
    setups: Cow<'a, [LaneReport]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    reruns: Cow<'a, [Timestamp]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    #[serde(deserialize_with = "lanes_sharing_names")]
    superseded: Cow<'a, [LaneReport]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    superseded_failures: Cow<'a, [Failure]>,
    #[serde(deserialize_with = "lanes_sharing_names")]
    lanes: Cow<'a, [LaneReport]>,
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let stored = StoredReport {
            format: FORMAT,
            run: Cow::Borrowed(&self.header),
            verdict: self.verdict,
            duration_ns: self.duration,
            stopped: self.stopped,
            stopped_at_ns: self.stopped_at,
            failures: self.failures.as_slice().into(),
            warnings: self.warnings.as_slice().into(),
            output: self.output().into(),
            monitors: self.monitors().into(),
            setups: self.setups().into(),
            lanes: self.lanes().into(),
            reruns: self.reruns.as_slice().into(),
            superseded: self.superseded().into(),
            superseded_failures: self.superseded_failures().into(),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Report {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = StoredReport::deserialize(deserializer)?;
        let mut report = Self {
            header: stored.run.into_owned(),
            verdict: stored.verdict,
            duration: stored.duration_ns,
            stopped: stored.stopped,
            stopped_at: stored.stopped_at_ns,
            failures: stored.failures.into_owned(),
            warnings: stored.warnings.into_owned(),
            output: stored.output.into_owned(),
            monitors: stored.monitors.into_owned(),
            setups: stored.setups.into_owned(),
            lanes: stored.lanes.into_owned(),
            reruns: stored.reruns.into_owned(),
            superseded: stored.superseded.into_owned(),
            superseded_failures: stored.superseded_failures.into_owned(),
            leftovers: Vec::new(),
            is_running: false,
            folder: None,
            differences: Default::default(),
        };
        report.check_stored_pass();
        Ok(report)
    }
}

/// Reads lanes so that neighbours of one plan share its names, as they did in the run.
fn lanes_sharing_names<'de, 'a, D>(deserializer: D) -> Result<Cow<'a, [LaneReport]>, D::Error>
where
    D: Deserializer<'de>,
{
    struct Lanes;

    impl<'de> Visitor<'de> for Lanes {
        type Value = Vec<LaneReport>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list of lanes")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
            let mut lanes: Vec<LaneReport> = Vec::new();
            while let Some(stored) = list.next_element::<StoredLane<'_>>()? {
                lanes.push(stored.into_report(lanes.last()).map_err(A::Error::custom)?);
            }
            Ok(lanes)
        }
    }

    deserializer.deserialize_seq(Lanes).map(Cow::Owned)
}

#[derive(Serialize, Deserialize)]
struct StoredLane<'a> {
    plan: Cow<'a, str>,
    name: Cow<'a, str>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    monitor: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    setup: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    parent: Option<Arc<Parent>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    wave: Option<WaveNumber>,
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    labels: Labels,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    process: Option<Cow<'a, str>>,
    status: Status,
    attempts: u32,
    start_ns: Nanos,
    end_ns: Nanos,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    skip_reason: Option<Cow<'a, str>>,
    steps: Vec<StoredStep<'a>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    failures: Cow<'a, [Failure]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    snapshots: Cow<'a, [Snapshot]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    artifacts: Cow<'a, [Artifact]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    cleanups: Cow<'a, [CleanupReport]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    activities: Cow<'a, [Activity]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    outages: Cow<'a, [Outage]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    notes: Cow<'a, [Note]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    marks: Cow<'a, [Mark]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    logs: Cow<'a, [LogLine]>,
}

#[derive(Serialize, Deserialize)]
struct StoredStep<'a> {
    name: Cow<'a, str>,
    status: Status,
    attempts: u32,
    start_ns: Nanos,
    end_ns: Nanos,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    skip_reason: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    restored_from: Option<Timestamp>,
}

impl StoredLane<'_> {
    fn into_report(self, neighbour: Option<&LaneReport>) -> Result<LaneReport, String> {
        let names = || self.steps.iter().map(|step| &*step.name);
        let same = |outline: &&Arc<Outline>| {
            *outline.plan == *self.plan && outline.steps.iter().map(|name| &**name).eq(names())
        };
        let outline = match neighbour.map(|lane| &lane.id.outline).filter(same) {
            Some(outline) => outline.clone(),
            None => Outline::new(
                (*self.plan).into(),
                names().map(Into::into).collect(),
                Graph::default(),
            )?,
        };
        let skips = self.steps.iter().zip(0..);
        let detail = Detail {
            skip_reason: self.skip_reason.map(Arc::from),
            process: self.process.map(Arc::from),
            step_skips: skips
                .filter_map(|(step, at)| Some((at, step.skip_reason.as_deref()?.into())))
                .collect(),
            restored: self
                .steps
                .iter()
                .zip(0..)
                .filter_map(|(step, at)| Some((at, step.restored_from?)))
                .collect(),
            failures: self.failures.into_owned(),
            snapshots: self.snapshots.into_owned(),
            artifacts: self.artifacts.into_owned(),
            cleanups: self.cleanups.into_owned(),
            activities: self.activities.into_owned(),
            outages: self.outages.into_owned(),
            notes: self.notes.into_owned(),
            marks: self.marks.into_owned(),
            logs: self.logs.into_owned(),
        };
        let record = |step: &StoredStep<'_>| StepRecord {
            start: step.start_ns,
            end: step.end_ns,
            attempts: step.attempts,
            status: step.status,
        };
        let mut lane = LaneReport {
            id: LaneId { outline, name: self.name.into() },
            status: self.status,
            kind: RowKind::of_flags(self.monitor, self.setup),
            wave: self.wave,
            labels: neighbour
                .map(|it| &it.labels)
                .filter(|it| **it == self.labels)
                .cloned()
                .unwrap_or(self.labels),
            parent: match (self.parent, neighbour.and_then(|lane| lane.parent.as_ref())) {
                (Some(parent), Some(same)) if parent == *same => Some(same.clone()),
                (parent, _) => parent,
            },
            attempts: self.attempts,
            start: self.start_ns,
            end: self.end_ns,
            steps: self.steps.iter().map(record).collect(),
            detail: detail.boxed(),
        };
        lane.link();
        Ok(lane)
    }
}

impl Serialize for LaneReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let steps = self.steps().map(|step| StoredStep {
            name: step.name.into(),
            status: step.record.status,
            attempts: step.record.attempts,
            start_ns: step.record.start,
            end_ns: step.record.end,
            skip_reason: step.skip_reason.map(Cow::from),
            restored_from: step.restored,
        });
        let failures = self.detail.as_ref().map_or(&[][..], |detail| &detail.failures);
        let stored = StoredLane {
            plan: self.id.plan().into(),
            name: self.id.name().into(),
            monitor: self.is_monitor(),
            setup: self.is_setup(),
            parent: self.parent.clone(),
            wave: self.wave,
            labels: self.labels.clone(),
            process: self.process_name().map(Cow::from),
            status: self.status,
            attempts: self.attempts,
            start_ns: self.start,
            end_ns: self.end,
            skip_reason: self.skip_reason().map(Cow::from),
            steps: steps.collect(),
            failures: failures.into(),
            snapshots: self.snapshots().into(),
            artifacts: self.artifacts().into(),
            cleanups: self.cleanups().into(),
            activities: self.stored_activities().into(),
            outages: self.outages().into(),
            notes: self.notes().into(),
            marks: self.marks().into(),
            logs: self.logs().into(),
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for LaneReport {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        StoredLane::deserialize(deserializer)?.into_report(None).map_err(D::Error::custom)
    }
}
