//! What the processes tell each other. A lane is its position among the run's own lanes, and a
//! ticket is a number that its sender has given to nothing else.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::redact::Secrets;
use crate::report::{Checksum, Failure, Nanos, StopCause, Verdict};
use crate::runtime::{LockShare, StopLevel};
use crate::shape::StepIndex;
use crate::store::Registration;

/// Raise it whenever a message or a rule of the coordinator changes, since all must decide alike.
pub(super) const PROTOCOL: u32 = 2;

/// How many bytes of a failure's message, or of a cause, are sent. Its folder has the rest.
const FAILURE_TEXT: usize = 2048;
const CAUSES: usize = 8;

/// Tells a process from any other, even one of the same name.
pub(super) type ProcessId = u64;

/// The messages of one signal. One without any is a heartbeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Envelope {
    pub(super) from: ProcessId,
    /// From 1. It may arrive more than once.
    pub(super) number: u64,
    /// By its sender's clock.
    pub(super) sent: Nanos,
    /// Whether the server has lately throttled its sender.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) throttled: bool,
    pub(super) messages: Vec<Message>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Message {
    Join(Joining),
    /// Tells which lanes it has. The first offer defines the run.
    Offer(Layout),
    /// Asks for lanes, from now on.
    Ready,
    /// Asks for no more.
    Withdraw,
    Ended {
        lane: u32,
        end: LaneEnd,
    },
    /// A lane has failed. The ticket is released after its snapshot. Only the first failure is sent.
    Failed {
        ticket: u64,
        first: Option<FailureNews>,
    },
    MonitorFailed {
        failure: FailureNews,
        halts: bool,
    },
    Stop {
        level: StopLevel,
        cause: StopCause,
    },
    /// `lane` is a child lane's ancestor, and is absent for a setup or a monitor of the run.
    Acquire {
        ticket: u64,
        share: LockShare,
        holder: String,
        lane: Option<u32>,
    },
    Arrive {
        ticket: u64,
        lane: u32,
        step: StepIndex,
    },
    LeaveBarriers {
        lane: u32,
    },
    Register {
        ticket: u64,
        resource: Registration,
    },
    /// Ends whatever the ticket stands for.
    Release {
        ticket: u64,
    },
    /// Nothing of it is running any more.
    Done {
        verdict: Verdict,
        first: Option<FailureNews>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Joining {
    pub(super) name: String,
    pub(super) slots: usize,
    pub(super) lost_after: Duration,
    pub(super) expected: Option<usize>,
    pub(super) join_timeout: Duration,
}

/// All that the coordinator knows of the lanes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// How many lanes each wave has. A run without waves has one.
    pub(crate) waves: Vec<u32>,
    /// In order.
    pub(crate) barrier_groups: Vec<BarrierGroup>,
    pub(crate) concurrency: Option<usize>,
    /// With whether reaching it cancels running lanes.
    pub(crate) max_failures: Option<(usize, bool)>,
    pub(crate) digests: Digests,
}

/// Consecutive lanes that have barriers. Those with the same number meet each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BarrierGroup {
    pub(crate) lanes: Range<u32>,
    pub(crate) number: usize,
}

/// What every process must have alike.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Digests {
    pub(crate) lanes: Checksum,
    pub(crate) order: Checksum,
    pub(crate) steps: Checksum,
    /// The setup and the run's monitors.
    pub(crate) checks: Checksum,
    pub(crate) options: Checksum,
}

impl Layout {
    pub(super) fn lanes(&self) -> u32 {
        self.waves.iter().sum()
    }

    /// How it differs from the `first` one, as what this process "has".
    pub(super) fn difference(&self, first: &Self) -> Option<String> {
        let differs = |part: fn(&Digests) -> &Checksum| part(&self.digests) != part(&first.digests);
        Some(if self.lanes() != first.lanes() {
            format!("another number of lanes, {} against {}", self.lanes(), first.lanes())
        } else if differs(|it| &it.lanes) {
            "other lanes: look for a name that depends on the job, the time or chance".to_owned()
        } else if differs(|it| &it.order) {
            "the same lanes in another order: sort them".to_owned()
        } else if differs(|it| &it.steps) {
            "other steps: check that both run the same code".to_owned()
        } else if differs(|it| &it.checks) {
            "another setup or other monitors: check that both run the same code".to_owned()
        } else if differs(|it| &it.options) {
            "another concurrency, timeout, limit of failures, waves or wait for processes"
                .to_owned()
        } else {
            return None;
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LaneEnd {
    Passed,
    /// It succeeded, and checked nothing.
    Skipped,
    /// It failed, was cancelled or never started.
    NotPassed,
}

/// A failure as others hear of it: short, and masked with the secrets known by now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct FailureNews {
    pub(super) lane: Option<String>,
    pub(super) failure: Failure,
}

impl FailureNews {
    pub(super) fn of(failure: &Failure, secrets: &Secrets) -> Self {
        let lane = failure.lane().map(|lane| secrets.bounded(lane, FAILURE_TEXT));
        let mut failure = failure.clone();
        let facts = failure.facts_mut();
        facts.by.name = secrets.mask(&facts.by.name).as_ref().into();
        facts.message = secrets.bounded(&facts.message, FAILURE_TEXT).into();
        // The last cause is the root.
        facts.causes.drain(..facts.causes.len().saturating_sub(CAUSES));
        facts.causes.iter_mut().for_each(|cause| *cause = secrets.bounded(cause, FAILURE_TEXT));
        (facts.incidental, facts.known, facts.snapshot, facts.error) = Default::default();
        Self { lane, failure }
    }

    /// Where it happened, and its message.
    pub(super) fn describe(&self, process: &str) -> String {
        let Self { lane, failure } = self;
        let lane = lane.as_ref().map(|lane| format!("{lane}: ")).unwrap_or_default();
        let (by, verb) = (failure.by(), failure.kind().verb());
        format!("{lane}{by} {verb} in process '{process}': {}", failure.message())
    }
}
