//! How a run's lanes were picked, and digests that tell whether two runs picked from the same.
//!
//! Digests are stored, and compared between machines and versions, so their arithmetic never
//! changes. Each is a sum of hashes, which no order affects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::actor::{Actor, LaneId};
use super::checksum::Checksum;
use super::labels::Labels;
use super::lane::LaneReport;
use crate::hash;

/// How the lanes that ran were picked from those that the run was given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub(crate) offered: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shard: Option<Shard>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) filtered: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) rerun: bool,
    /// Whether it restored a step or left out a lane, from a saved state.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) resumed: bool,
    /// All that was offered, by plan. A run that lists every lane in its report has no need of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) plans: Vec<PlanDigest>,
    /// The lanes of every shard that the filters accept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) accepted: Option<Accepted>,
    /// Which shard has which lane, unless the hash decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) split: Option<Checksum>,
    /// Why a rerun took lanes that had passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rerun_reason: Option<String>,
    /// Whether the run may pass without testing anything.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) allow_empty: bool,
    /// If the filters accept no lane and that is no failure, the labels of those that were offered.
    #[serde(skip)]
    pub(crate) unselected: Option<Labels>,
    /// Whether a rerun left out a lane that had passed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) has_earlier_pass: bool,
    /// What a rerun or a resume took over from the earlier run, and what its child lanes have left open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) unanswered: Vec<Unanswered>,
    /// What a rerun's child lanes had to answer, by their keys as text. One that does not run leaves that to the next.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) child_failures: BTreeMap<String, Vec<OpenFailure>>,
}

/// A failure from before a lane's first attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenFailure {
    pub(crate) by: Actor,
    /// The step that failed, or that started what did. It is empty if there is none, as for a listing.
    pub(crate) step: SmolStr,
    /// Whether the step failed for its child lanes, which its known failure does not answer for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) of_child: bool,
    /// Whether it is of the setup or a monitor of the lane's run, in which the lane itself had passed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) beside: bool,
    /// For a child lane's, a digest of its parent, the parent's step and its own plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) group: Option<Checksum>,
    /// The [listing](super::Parent::listing) of that child.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) listing: Option<Checksum>,
}

impl Selection {
    /// How many lanes all the shards should have together, if that is known.
    pub(crate) fn expected(&self) -> Option<usize> {
        match (self.rerun || self.resumed, self.filtered) {
            (true, _) => None,
            (false, true) => self.accepted.as_ref().map(|accepted| accepted.count),
            (false, false) => Some(self.offered),
        }
    }

    pub(crate) fn add_child_failures(
        &mut self,
        all: impl IntoIterator<Item = (impl ToString, Vec<OpenFailure>)>,
    ) {
        for (key, failures) in all.into_iter().filter(|(_, failures)| !failures.is_empty()) {
            OpenFailure::add_new(self.child_failures.entry(key.to_string()).or_default(), failures);
        }
    }

    /// The shard and the number of shards. A run without shards is shard 1 of 1.
    pub(crate) fn place(&self) -> (usize, usize) {
        self.shard.map_or((1, 1), |shard| (shard.index, shard.of))
    }
}

/// A failure that no lane of the report has as its own, and that still needs an answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Unanswered {
    pub(crate) plan: Arc<str>,
    pub(crate) lane: SmolStr,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) monitor: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) setup: bool,
    /// Whether it arose in this very run, which therefore cannot answer it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) own: bool,
    #[serde(flatten)]
    pub(super) need: Need,
}

/// What would answer it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "needs", rename_all = "snake_case")]
pub(super) enum Need {
    /// What answers any failure of `by`, whose attempt of the lane is 0 and so before the rerun's.
    Answer {
        by: Actor,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        started_by: Option<SmolStr>,
        message: String,
    },
    /// A pass of the step, since a child lane of it failed.
    StepPass { step: SmolStr, message: String },
    /// Another pass of the lane, since the run failed outside its lanes while this one was tested.
    LanePass,
    /// That the lane runs and succeeds.
    Run,
    /// A later version wrote a need that this one does not know, and cannot meet.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Shard {
    pub(crate) index: usize,
    pub(crate) of: usize,
}

impl Checksum {
    /// Of lanes, each with a number such as its shard's.
    pub(crate) fn of_lanes<'a>(lanes: impl Iterator<Item = (&'a LaneId, usize)>) -> Self {
        Self::of_hashes(lanes.map(|(id, seed)| hash::stable(seed as u64, &[id.plan(), id.name()])))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Accepted {
    pub(crate) count: usize,
    pub(crate) lanes: Checksum,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PlanDigest {
    pub(crate) plan: Arc<str>,
    pub(crate) lanes: Checksum,
    /// More than one only if different plans have this name.
    pub(crate) steps: BTreeSet<Checksum>,
}

impl PlanDigest {
    /// One for each plan's name, sorted by it.
    pub(crate) fn of(lanes: &[LaneReport]) -> Vec<Self> {
        let mut plans = BTreeMap::<_, Vec<_>>::new();
        for batch in by_plan(lanes) {
            plans.entry(&batch[0].id.outline.plan).or_default().push(batch);
        }
        let digest = |(plan, batches): (&Arc<str>, Vec<&[LaneReport]>)| Self {
            plan: plan.clone(),
            lanes: Checksum::of_lanes(batches.iter().copied().flatten().map(|lane| (&lane.id, 0))),
            steps: batches.iter().map(|batch| Checksum::of_steps(&batch[0].id.outline)).collect(),
        };
        plans.into_iter().map(digest).collect()
    }

    /// The name of a plan that has other lanes in `one` than in `other`.
    pub(crate) fn other_lanes<'a>(one: &'a [Self], other: &'a [Self]) -> Option<&'a str> {
        let lanes = |plans: &'a [Self]| -> BTreeSet<_> {
            plans.iter().map(|one| (&*one.plan, &one.lanes)).collect()
        };
        lanes(one).symmetric_difference(&lanes(other)).next().map(|(plan, _)| *plan)
    }
}

/// Stretches of neighbouring top-level lanes that share a plan.
pub(crate) fn by_plan(lanes: &[LaneReport]) -> impl Iterator<Item = &[LaneReport]> {
    let alike = lanes.chunk_by(|one, other| {
        Arc::ptr_eq(&one.id.outline, &other.id.outline)
            && one.parent.is_none() == other.parent.is_none()
    });
    alike.filter(|lanes| lanes[0].parent.is_none())
}

/// The steps that child lanes had, for each name of a plan.
#[derive(Default)]
pub(crate) struct ChildPlans(BTreeMap<Arc<str>, BTreeSet<Checksum>>);

impl ChildPlans {
    pub(crate) fn of<'a>(rows: impl IntoIterator<Item = &'a LaneReport>) -> Self {
        let (mut plans, mut latest) = (Self::default(), None);
        for outline in rows.into_iter().filter(|it| it.parent.is_some()).map(|it| &it.id.outline) {
            if latest.replace(outline).is_none_or(|latest| !Arc::ptr_eq(latest, outline)) {
                plans
                    .0
                    .entry(outline.plan.clone())
                    .or_default()
                    .insert(Checksum::of_steps(outline));
            }
        }
        plans
    }

    /// The plans whose steps differ. A step may build its children's plan for what it finds, so one
    /// run may have more forms of a plan than the other.
    pub(crate) fn changed<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let differ =
            |one: &BTreeSet<_>, its: &BTreeSet<_>| !one.is_subset(its) && !its.is_subset(one);
        let changed = self
            .0
            .iter()
            .filter(move |(plan, one)| other.0.get(*plan).is_some_and(|its| differ(one, its)));
        changed.map(|(plan, _)| &**plan)
    }
}
