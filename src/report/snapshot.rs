use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use thin_vec::ThinVec;

use super::artifact::Artifact;
use super::nanos::Nanos;

/// The evidence that a lane's hooks took at a failure. Failures that overlap share one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    #[serde(rename = "start_ns")]
    pub(crate) start: Nanos,
    #[serde(rename = "end_ns", default, skip_serializing_if = "Option::is_none")]
    pub(crate) end: Option<Nanos>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) left_out: bool,
    /// The names of the artifacts that matter most.
    #[serde(default, skip_serializing_if = "ThinVec::is_empty")]
    pub(crate) highlights: ThinVec<SmolStr>,
    /// Stored with the lane's other artifacts, and gathered here for its event and when the lane ends
    /// or loads.
    #[serde(skip)]
    pub(crate) artifacts: Option<Arc<[Artifact]>>,
}

impl Snapshot {
    /// When the hooks started, since the run began.
    pub fn start(&self) -> Duration {
        self.start.duration()
    }

    /// When the last hook ended, or `None` while one is under way.
    pub fn end(&self) -> Option<Duration> {
        self.end.map(Nanos::duration)
    }

    /// Whether no hook ran, because [`Run::max_snapshots`](crate::Run::max_snapshots) was used up.
    pub fn is_left_out(&self) -> bool {
        self.left_out
    }

    /// Whether a hook gave this artifact's name to [`Cx::highlight`](crate::Cx::highlight).
    pub fn is_highlighted(&self, artifact: &Artifact) -> bool {
        self.highlights.contains(&artifact.name)
    }

    /// What the hooks attached, in order.
    pub fn artifacts(&self) -> &[Artifact] {
        self.artifacts.as_deref().unwrap_or_default()
    }
}
