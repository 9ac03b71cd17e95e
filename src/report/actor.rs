//! Who did something: a lane, the code within it, and where that lane stands in its run.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU16;
use std::sync::Arc;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

use super::checksum::Checksum;
use crate::graph::Graph;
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

/// A *row* is anything that has a `LaneReport` of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum RowKind {
    Lane,
    /// A monitor of the whole run.
    Monitor,
    Setup,
}

impl RowKind {
    /// From the two flags by which it is stored.
    pub(crate) fn of_flags(monitor: bool, setup: bool) -> Self {
        match (monitor, setup) {
            (true, _) => Self::Monitor,
            (_, true) => Self::Setup,
            _ => Self::Lane,
        }
    }
}

/// A wave of a run, from 1.
pub(crate) type WaveNumber = NonZeroU16;

/// The attempt that started a child lane.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Parent {
    /// Once loaded, it has only its names.
    pub(crate) lane: LaneId,
    pub(crate) by: Actor,
    /// How many numbers the user has put at the end of the child's name. Any after them tell namesakes apart.
    pub(crate) own_numbers: usize,
    /// If the child's run lists lanes, a digest of that run's name and its place among the attempt's runs of that name.
    pub(crate) listing: Option<Checksum>,
    /// How many runs the attempt had started before the child's.
    pub(crate) call: u32,
    /// Whether the child is the setup or a monitor of its run.
    pub(crate) auxiliary: bool,
    /// How many earlier namesakes of the child a resume has left out.
    pub(crate) left_out: u32,
}

impl Parent {
    pub(crate) fn new(lane: LaneId, by: Actor) -> Self {
        Self { lane, by, own_numbers: 0, listing: None, call: 0, auxiliary: false, left_out: 0 }
    }

    /// `name`, and then what is left of it as each number, such as ` #2`, is taken off its end.
    pub(crate) fn stems(name: &str) -> impl Iterator<Item = &str> {
        std::iter::successors(Some(name), |name| {
            name.rsplit_once(" #").filter(|it| it.1.parse::<u32>().is_ok()).map(|it| it.0)
        })
    }

    /// As it is for a child of that kind, which the user has called `name`.
    pub(crate) fn of_child(
        self: &Arc<Self>,
        kind: RowKind,
        name: &str,
        left_out: u32,
    ) -> Arc<Self> {
        match (Self::stems(name).count() - 1, kind != RowKind::Lane, left_out) {
            (0, false, 0) => self.clone(),
            (own_numbers, auxiliary, left_out) => {
                Arc::new(Self { own_numbers, auxiliary, left_out, ..Self::clone(self) })
            }
        }
    }

    /// What the names of its child lanes begin with.
    pub(crate) fn prefix(&self) -> String {
        format!("{}/{}/", self.lane.name(), self.by.name())
    }
}

#[derive(Serialize, Deserialize)]
struct StoredParent<'a> {
    plan: Cow<'a, str>,
    name: Cow<'a, str>,
    by: Cow<'a, Actor>,
    #[serde(default, skip_serializing_if = "is_default")]
    own_numbers: usize,
    #[serde(default, skip_serializing_if = "is_default")]
    listing: Option<Checksum>,
    #[serde(default, skip_serializing_if = "is_default")]
    call: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    auxiliary: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    left_out: u32,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Serialize for Parent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { ref lane, ref by, own_numbers, ref listing, call, auxiliary, left_out } = *self;
        let (plan, name) = (lane.plan().into(), lane.name().into());
        let (by, listing) = (Cow::Borrowed(by), listing.clone());
        StoredParent { plan, name, by, own_numbers, listing, call, auxiliary, left_out }
            .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Parent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredParent { plan, name, by, own_numbers, listing, call, auxiliary, left_out } =
            StoredParent::deserialize(deserializer)?;
        let outline = Outline::new(plan.into(), [].into(), Graph::default());
        let lane = LaneId { outline: outline.map_err(D::Error::custom)?, name: name.into() };
        Ok(Self { lane, by: by.into_owned(), own_numbers, listing, call, auxiliary, left_out })
    }
}
