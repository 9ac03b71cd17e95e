//! What observers are told as a run goes, and which event tells of which of a lane's lists.

use std::sync::Arc;
use std::time::Duration;

use super::activity::{Activity, Outage};
use super::actor::LaneId;
use super::artifact::{Artifact, Snapshot};
use super::cleanup::CleanupReport;
use super::failure::Failure;
use super::lane::{Detail, LaneReport};
use super::nanos::Nanos;
use super::notes::{LogLine, Mark, Note};
use super::status::{Status, StopCause, Verdict};

/// Something that just happened, as [`Run::observe`](crate::Run::observe) is told of it.
#[derive(Clone, Debug)]
pub struct Event {
    pub(crate) at: Nanos,
    pub(crate) lane: Option<LaneId>,
    /// The position of the entry that it adds or updates, in the lane's list of that kind.
    pub(crate) index: Option<u32>,
    pub(crate) kind: EventKind,
}

impl Event {
    /// When it happened, since the run began.
    pub fn at(&self) -> Duration {
        self.at.duration()
    }

    /// The lane that it happened in, or `None` for the run and its monitors.
    pub fn lane(&self) -> Option<&LaneId> {
        self.lane.as_ref()
    }

    /// What happened.
    pub fn kind(&self) -> &EventKind {
        &self.kind
    }
}

/// What has happened to a step, before it is made an event.
pub(crate) enum StepChange {
    Started { attempt: u32 },
    Finished { status: Status, skip_reason: Option<Arc<str>> },
}

impl StepChange {
    pub(crate) fn into_event(self, step: Arc<str>) -> EventKind {
        match self {
            Self::Started { attempt } => EventKind::StepStarted { step, attempt },
            Self::Finished { status, skip_reason } => {
                EventKind::StepFinished { step, status, skip_reason }
            }
        }
    }
}

/// What an [`Event`] tells of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// The run began. This is the first event.
    #[non_exhaustive]
    RunStarted {
        /// The run's name.
        name: Arc<str>,
        /// How many lanes were selected. Others may be [added](Self::LanesAdded) later.
        lanes: usize,
    },
    /// The setup listed lanes, or a step of the event's lane started child lanes.
    #[non_exhaustive]
    LanesAdded {
        /// How many.
        lanes: usize,
    },
    /// In a distributed run, some of the lanes went to other processes.
    #[non_exhaustive]
    LanesElsewhere {
        /// How many more.
        lanes: usize,
    },
    /// One of the run's [waves](crate::Run::waves) began. Those of child lanes have no event.
    #[non_exhaustive]
    WaveStarted {
        /// Which, from 1.
        wave: usize,
        /// How many waves there are.
        of: usize,
        /// How many lanes this one has.
        lanes: usize,
    },
    /// A lane started, or started afresh for a retry.
    #[non_exhaustive]
    LaneStarted {
        /// The attempt of the lane, from 1.
        attempt: u32,
        /// Whether it is the run's [setup](crate::Run::setup), which is not among its lanes.
        is_setup: bool,
    },
    /// An attempt of a step started.
    #[non_exhaustive]
    StepStarted {
        /// The step's name.
        step: Arc<str>,
        /// The attempt, from 1.
        attempt: u32,
    },
    /// A step got its status. An attempt that will be retried ends in a `Failure` alone.
    #[non_exhaustive]
    StepFinished {
        /// The step's name.
        step: Arc<str>,
        /// How it ended.
        status: Status,
        /// Why it was skipped, if it was.
        skip_reason: Option<Arc<str>>,
    },
    /// Something failed. Its snapshot is yet to be taken.
    Failure(Failure),
    /// The retry that was intended for an earlier failure will not come, so that failure is final.
    RetryAbandoned(Failure),
    /// The answer to a [pause](crate::Run::pause_on_failure) has a failure retried, so it is final no more.
    RetryGranted(Failure),
    /// A lane's hooks are about to start.
    SnapshotStarted(Snapshot),
    /// A lane's hooks have ended, or were left out.
    SnapshotFinished(Snapshot),
    /// A file was attached. A process's log is told of again when it ends, with its size.
    Artifact(Artifact),
    /// A note was made.
    Note(Note),
    /// A mark was set.
    Mark(Mark),
    /// A captured log line was kept, because its lane had a failure.
    Log(LogLine),
    /// A cleanup was registered, started or ended, as its status tells.
    Cleanup(CleanupReport),
    /// An outage began, went on or ended.
    Outage(Outage),
    /// An activity began, saw something new or ended. A step's only attempt has no such event.
    Activity(Activity),
    /// Some code has been blocking its thread for a second. This comes from a thread of its own,
    /// and as an event of the run.
    #[non_exhaustive]
    Blocking {
        /// The lane that it holds up. That may be the run's setup, or one of its monitors.
        lane: LaneId,
        /// The step's name, if it is a step.
        step: Option<Arc<str>>,
        /// A sentence for people.
        text: Arc<str>,
    },
    /// The run is stopping early, or stopping harder than it was.
    Stopping(StopCause),
    /// A lane ended, cleanups and all. A lane that never started has no events, unless its setup
    /// skipped it.
    LaneFinished(LaneReport),
    /// The run ended, and its outputs are written. This is the last event.
    #[non_exhaustive]
    RunFinished {
        /// How it ended.
        verdict: Verdict,
    },
}

impl EventKind {
    fn of_changed_failure(failure: Failure) -> Self {
        if failure.is_final() { Self::RetryAbandoned(failure) } else { Self::RetryGranted(failure) }
    }
}

/// An item of one of a lane's lists.
pub(crate) trait Entry: Clone {
    /// The list's name, for messages.
    const LIST: &'static str;

    fn list(detail: &mut Detail) -> &mut [Self];

    fn push(self, detail: &mut Detail);

    /// The event that tells of its being added.
    fn added(self) -> EventKind;

    /// The event that tells of its being changed.
    fn changed(self) -> EventKind;
}

macro_rules! entries {
    ($($entry:ty: $list:ident, $added:ident, $changed:ident;)+) => {$(
        impl Entry for $entry {
            const LIST: &'static str = stringify!($list);

            fn list(detail: &mut Detail) -> &mut [Self] {
                &mut detail.$list
            }

            fn push(self, detail: &mut Detail) {
                detail.$list.push(self);
            }

            fn added(self) -> EventKind {
                EventKind::$added(self)
            }

            fn changed(self) -> EventKind {
                EventKind::$changed(self)
            }
        }
    )+};
}

entries! {
    Failure: failures, Failure, of_changed_failure;
    Snapshot: snapshots, SnapshotStarted, SnapshotFinished;
    Artifact: artifacts, Artifact, Artifact;
    CleanupReport: cleanups, Cleanup, Cleanup;
    Activity: activities, Activity, Activity;
    Outage: outages, Outage, Outage;
    Note: notes, Note, Note;
    Mark: marks, Mark, Mark;
    LogLine: logs, Log, Log;
}
