//! Who did something: a lane, and the code within it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::shape::Outline;
use crate::text::Plain;

/// A lane's identity: its plan's name and its own. It displays as `plan/name`.
#[derive(Clone)]
pub struct LaneId {
    pub(crate) outline: Arc<Outline>,
    pub(crate) name: SmolStr,
}

impl LaneId {
    /// The name of the lane's plan.
    pub fn plan(&self) -> &str {
        &self.outline.plan
    }

    /// The lane's own name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl PartialEq for LaneId {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.plan() == other.plan()
    }
}

impl Eq for LaneId {}

/// By plan, then by name.
impl Ord for LaneId {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.plan(), self.name()).cmp(&(other.plan(), other.name()))
    }
}

impl PartialOrd for LaneId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for LaneId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.plan(), self.name()).hash(state);
    }
}

impl fmt::Display for LaneId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", Plain(self.plan()), Plain(self.name()))
    }
}

impl fmt::Debug for LaneId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LaneId").field("plan", &self.plan()).field("name", &self.name()).finish()
    }
}

/// The kind of code that something came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Origin {
    /// A step, or its condition.
    Step,
    /// A monitor of a lane or of the run.
    Monitor,
    /// A task from [`Cx::spawn`](crate::Cx::spawn).
    Task,
    /// A cleanup, or the drop of something that the lane held.
    Cleanup,
    /// A snapshot hook.
    Snapshot,
    /// The run itself.
    Run,
    /// A later version wrote an origin that this one does not know.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Step => "step",
            Self::Monitor => "monitor",
            Self::Task => "task",
            Self::Cleanup => "cleanup",
            Self::Snapshot => "snapshot hook",
            Self::Run => "run",
            Self::Unknown => "unknown",
        })
    }
}

/// The attempt, monitor, task, cleanup or hook that did something. It displays as `step 'name'`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Actor {
    pub(crate) origin: Origin,
    pub(crate) name: SmolStr,
    pub(crate) attempt: u32,
    pub(crate) lane_attempt: u32,
}

impl Actor {
    /// What kind of code it is.
    pub fn origin(&self) -> Origin {
        self.origin
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The attempt of a step, from 1. A monitor, task or cleanup has that of the step that
    /// registered it, and a hook that of the failure.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The attempt of the whole lane, from 1.
    pub fn lane_attempt(&self) -> u32 {
        self.lane_attempt
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} '{}'", self.origin, Plain(&self.name))
    }
}
