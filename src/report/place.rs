//! Where a row stands in its run: what kind it is, and whose child.

use std::borrow::Cow;
use std::num::NonZeroU16;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::actor::{Actor, LaneId};
use crate::graph::Graph;
use crate::shape::Outline;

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
}

impl Parent {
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
}

impl Serialize for Parent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (plan, name) = (self.lane.plan().into(), self.lane.name().into());
        StoredParent { plan, name, by: Cow::Borrowed(&self.by) }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Parent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredParent { plan, name, by } = StoredParent::deserialize(deserializer)?;
        let outline = Outline::new(plan.into(), [].into(), Graph::default());
        let lane = LaneId { outline: outline.map_err(D::Error::custom)?, name: name.into() };
        Ok(Self { lane, by: by.into_owned() })
    }
}
