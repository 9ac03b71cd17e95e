//! The lines of `steps.jsonl`. Whatever a release wrote must keep loading.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::report::{Checksum, Format, OpenFailure};

/// A lane's number in the file.
pub(crate) type LaneNumber = u32;

/// The call of `cx.run` that some lanes belong to: its lane, its step, and which call of that step it is.
/// The outermost run has none.
pub(crate) type LaneGroupKey = Option<(LaneNumber, SmolStr, u32)>;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StateLine {
    /// The first line. `id` tells this state from a later one in its place.
    Opened {
        format: Format,
        run: String,
        id: String,
    },
    Lane {
        lane: LaneNumber,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        group: LaneGroupKey,
        plan: SmolStr,
        name: SmolStr,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        setup: bool,
    },
    /// The steps of the child lanes of a step, which are not known before it runs.
    ChildSteps {
        of: SmolStr,
        steps: Vec<SmolStr>,
    },
    Step(SavedStep),
    Failed(SavedFailure),
    /// For a step that is not saved, whose pass would otherwise be forgotten.
    Answered(SavedFailure),
    /// All that a child lane must answer from now on, even if it is not kept.
    Child {
        key: u64,
        failures: Vec<OpenFailure>,
    },
    /// These steps and their child lanes are to run again. So are the lanes of a setup, unless it `keeps_lanes`.
    Forgot {
        lane: LaneNumber,
        steps: Vec<SmolStr>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_lanes: bool,
    },
    /// The same for all its steps, since it begins to clean up.
    Released {
        lane: LaneNumber,
    },
    /// A setup that has been released is no longer in the run.
    Gone {
        lane: LaneNumber,
    },
    /// Every lane of the group is to start afresh.
    Reset {
        group: LaneGroupKey,
    },
    /// It has passed with those steps, and cleaned up.
    Passed {
        lane: LaneNumber,
        steps: Checksum,
        flaky: bool,
    },
    /// No lane that has passed is to be left out, and the steps that passed since then are to run again.
    Doubted {
        since: Timestamp,
    },
    Secret(String),
    /// The shared setup that the lanes build on.
    Uses(String),
    /// How far a shared setup has got in one invocation of the tests.
    Shared {
        invocation: String,
        phase: SharedPhase,
        /// A digest of the steps that its plan has in that invocation.
        #[serde(default)]
        plan: u64,
    },
    /// A line that holds from the next invocation on, since the tests of this one go on sharing the setup.
    Later(Box<StateLine>),
}

/// A step that has passed or that a shared setup has skipped, and all that it has left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct SavedStep {
    pub(crate) lane: LaneNumber,
    pub(crate) name: SmolStr,
    pub(crate) at: Timestamp,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) flaky: bool,
    /// The reason, if it was skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) skipped: Option<String>,
    /// As JSON text, which keeps every number as it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) output: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) resources: Vec<SavedResource>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ports: Vec<u16>,
    /// Each with its rank among the lane's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) marks: Vec<(u64, SmolStr)>,
    /// The ids of earlier steps' programs that have been stopped by now.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) ended: Vec<u64>,
    /// The steps whose outputs may hold a verdict, and had not been read when it passed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unread: Vec<SmolStr>,
    /// Why it cannot be restored, to follow "since".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) obstacle: Option<String>,
}

impl SavedStep {
    /// The reason, if it was skipped and gave no output. One whose child lanes were all skipped may have.
    pub(crate) fn bare_skip(&self) -> Option<&str> {
        self.skipped.as_deref().filter(|_| self.output.is_none())
    }
}

/// A failure that a resume of its lane must answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedFailure {
    pub(crate) lane: LaneNumber,
    #[serde(flatten)]
    pub(crate) failure: OpenFailure,
    /// The run that must answer it, if it is of a shared setup's step that runs in each test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<SmolStr>,
}

/// An entry of the ledger.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SavedResource {
    pub(crate) id: u64,
    /// The name and the command line of a program that its lane watches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) server: Option<(SmolStr, String)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SharedPhase {
    Started,
    Ready,
    /// It skipped its lanes, which the next test may not have it do.
    Skipped,
    Failed(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kinds of line and the fields of version 0.3.0 that the states in `tests/resume` lack. Never edit them.
    const STORED: &str = r#"{"uses":"8fcd71c7acab9369.0"}
{"shared":{"invocation":"first","phase":"started","plan":6691927673528658995}}
{"shared":{"invocation":"first","phase":"ready","plan":1}}
{"shared":{"invocation":"first","phase":"skipped","plan":1}}
{"shared":{"invocation":"first","phase":{"failed":"boom"},"plan":1}}
{"reset":{"group":null}}
{"reset":{"group":[1,"pools",2]}}
{"doubted":{"since":"2027-01-02T04:07:34.82446956Z"}}
{"later":{"forgot":{"lane":0,"steps":["start"]}}}
{"failed":{"lane":0,"by":{"origin":"task","name":"load","attempt":1,"lane_attempt":1},"step":"connect","run":"upgrades"}}
{"step":{"lane":0,"name":"seed","at":"2027-01-02T04:07:34Z","flaky":true,"skipped":"no data"}}
{"step":{"lane":0,"name":"start","at":"2027-01-02T04:07:34Z","resources":[{"id":3,"server":["etcd","etcd --name a"]}],"ports":[20379]}}
{"step":{"lane":0,"name":"stop","at":"2027-01-02T04:07:34Z","ended":[3],"unread":["probe"],"obstacle":"its output is not saved"}}"#;

    #[test]
    fn stored_lines_load_whole() {
        for line in STORED.lines() {
            let loaded: StateLine = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&loaded).unwrap(), line);
        }
    }
}
