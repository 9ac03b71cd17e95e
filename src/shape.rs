//! A plan without its code: names, graph and handles.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::fast::FixedState;
use foldhash::{HashSet, HashSetExt};
use hashbrown::hash_table::{Entry, HashTable};
use smol_str::SmolStr;

use crate::graph::Graph;
pub(crate) use crate::graph::StepIndex;

/// What stands between the name of a group and that of a step or group in it.
pub(crate) const GROUP_SEPARATOR: &str = "::";

/// Names a step, for [`needs`](crate::StepBuilder::needs) and [`Cx::get`](crate::Cx::get).
///
/// `O` is the step's output.
pub struct Handle<O> {
    pub(crate) plan: u64,
    pub(crate) step: StepIndex,
    output: PhantomData<fn() -> O>,
}

impl<O> Handle<O> {
    pub(crate) fn new(plan: u64, step: StepIndex) -> Self {
        Self { plan, step, output: PhantomData }
    }
}

impl<O> Clone for Handle<O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<O> Copy for Handle<O> {}

impl<O> fmt::Debug for Handle<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handle").field("step", &self.step).finish_non_exhaustive()
    }
}

/// The names and the graph of a plan, shared by all its lanes and their reports.
// Every step reads this, so it shares no cache line with the count of its `Arc`.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Outline {
    pub(crate) plan: Arc<str>,
    pub(crate) steps: Box<[SmolStr]>,
    /// Empty in a loaded lane. The report's header has it.
    pub(crate) graph: Graph,
    by_name: HashTable<StepIndex>,
}

impl Outline {
    /// Fails if two steps have one name.
    pub(crate) fn new(
        plan: Arc<str>,
        steps: Box<[SmolStr]>,
        graph: Graph,
    ) -> Result<Arc<Self>, String> {
        let mut by_name = HashTable::with_capacity(steps.len());
        let name_of = |step: &StepIndex| &*steps[*step as usize];
        for (name, step) in steps.iter().zip(0..) {
            match by_name.entry(
                hash(name),
                |other| *name_of(other) == **name,
                |other| hash(name_of(other)),
            ) {
                Entry::Vacant(vacant) => vacant.insert(step),
                Entry::Occupied(_) => return Err(format!("two steps are named '{name}'")),
            };
        }
        Ok(Arc::new(Self { plan, steps, graph, by_name }))
    }

    /// The plan's name and its steps', by which a stored lane tells its plan.
    pub(crate) fn names(&self) -> (&str, &[SmolStr]) {
        (&self.plan, &self.steps)
    }

    pub(crate) fn step(&self, step: StepIndex) -> &SmolStr {
        &self.steps[step as usize]
    }

    pub(crate) fn position(&self, name: &str) -> Option<StepIndex> {
        self.by_name.find(hash(name), |&step| **self.step(step) == *name).copied()
    }
}

fn hash(name: &str) -> u64 {
    FixedState::default().hash_one(name)
}

/// The first item that equals an earlier one.
pub(crate) fn first_repeat<I: Copy + Eq + Hash>(items: impl IntoIterator<Item = I>) -> Option<I> {
    let mut items = items.into_iter();
    let mut seen = HashSet::with_capacity(items.size_hint().0);
    items.find(|&item| !seen.insert(item))
}
