//! What is known of a run when it starts, such as the graphs of its plans, which a report stores
//! once and not with each lane.

use std::borrow::Cow;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smol_str::SmolStr;

use super::selection::Selection;
use crate::graph::Graph;
use crate::shape::{Outline, StepIndex};

/// What is known of a run when it starts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Header {
    pub(crate) name: Arc<str>,
    pub(crate) started: Timestamp,
    pub(crate) seed: u64,
    #[serde(default, rename = "jitter_ns", skip_serializing_if = "Option::is_none")]
    pub(crate) jitter: Option<super::nanos::Nanos>,
    pub(crate) selection: Selection,
    #[serde(default, skip_serializing_if = "Plans::is_empty")]
    pub(crate) plans: Plans,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) rehearsal: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) distribution: Option<Distribution>,
}

/// The processes of a distributed run.
///
/// A process's report lists the lanes that it was given. It also lists those that no process was
/// given, and those that a lost one was running, so several reports may have those.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Distribution {
    pub(crate) run_id: Arc<str>,
    /// Whose report this is. A merged one has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) process: Option<Arc<str>>,
    /// How many lanes the whole run has.
    #[serde(default)]
    pub(crate) lanes: usize,
    /// Those that it knows of. It is empty if this process took no part.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) processes: Vec<ProcessRecord>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ProcessRecord {
    pub(crate) name: Arc<str>,
    /// By the server's clock, which all share.
    pub(crate) started: Timestamp,
    /// How many it was given.
    pub(crate) lanes: usize,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) lost: bool,
}

impl Distribution {
    #[cfg(feature = "temporal")]
    pub(crate) fn new(run_id: &str, process: &str) -> Self {
        Self {
            run_id: run_id.into(),
            process: Some(process.into()),
            lanes: 0,
            processes: Vec::new(),
        }
    }
}

/// Distinct plans. A report of 0.1.0 lists none, so its graphs are unknown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Plans(Vec<PlanGraph>);

impl Plans {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn outlines(&self) -> impl Iterator<Item = &Arc<Outline>> {
        self.0.iter().map(|plan| &plan.0)
    }

    /// Adds those that are not listed yet.
    pub(crate) fn add<'a>(&mut self, outlines: impl Iterator<Item = &'a Arc<Outline>>) {
        let mut addresses = HashSet::default();
        let distinct = outlines.filter(|outline| addresses.insert(Arc::as_ptr(outline)));
        self.0.extend(distinct.cloned().map(PlanGraph));
        if self.0.len() > 1 {
            let mut seen = HashSet::default();
            self.0.retain(|plan| seen.insert(plan.clone()));
        }
    }
}

/// An outline whose graph is known.
#[derive(Clone, Debug)]
pub(crate) struct PlanGraph(pub(crate) Arc<Outline>);

impl PartialEq for PlanGraph {
    fn eq(&self, other: &Self) -> bool {
        self.0.names() == other.0.names() && self.0.graph.edges().eq(other.0.graph.edges())
    }
}

impl Eq for PlanGraph {}

impl Hash for PlanGraph {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.names().hash(state);
    }
}

#[derive(Serialize, Deserialize)]
struct StoredPlan<'a> {
    name: Cow<'a, str>,
    steps: Cow<'a, [SmolStr]>,
    /// Absent for a chain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    needs: Option<Vec<Cow<'a, [StepIndex]>>>,
}

impl Serialize for PlanGraph {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ((name, steps), graph) = (self.0.names(), &self.0.graph);
        let needs = graph
            .branches()
            .map(|branches| (0..graph.len()).map(|step| branches.needs(step).into()).collect());
        StoredPlan { name: name.into(), steps: steps.into(), needs }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for PlanGraph {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredPlan { name, steps, needs } = StoredPlan::deserialize(deserializer)?;
        Graph::from_needs(steps.len(), needs.as_deref())
            .and_then(|graph| Outline::new((*name).into(), steps.into(), graph))
            .map(Self)
            .map_err(|why| D::Error::custom(format_args!("in plan {name:?}, {why}")))
    }
}
