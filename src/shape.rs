//! A plan without its code: names, dependencies and handles.

use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

/// A step's position in its plan.
pub(crate) type StepIndex = u32;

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
#[derive(Debug)]
pub(crate) struct Outline {
    pub(crate) plan: Arc<str>,
    pub(crate) steps: Box<[Arc<str>]>,
    /// Empty in a loaded report, which does not store it.
    pub(crate) graph: Graph,
    by_name: HashMap<Arc<str>, StepIndex>,
}

impl Outline {
    /// Fails if two steps have one name.
    pub(crate) fn new(
        plan: Arc<str>,
        steps: Box<[Arc<str>]>,
        graph: Graph,
    ) -> Result<Arc<Self>, String> {
        let mut by_name = HashMap::with_capacity(steps.len());
        for (name, step) in steps.iter().zip(0..) {
            if by_name.insert(name.clone(), step).is_some() {
                return Err(format!("two steps are named '{name}'"));
            }
        }
        Ok(Arc::new(Self { plan, steps, graph, by_name }))
    }

    pub(crate) fn step(&self, step: StepIndex) -> &Arc<str> {
        &self.steps[step as usize]
    }

    pub(crate) fn position(&self, name: &str) -> Option<StepIndex> {
        self.by_name.get(name).copied()
    }
}

/// The first item that equals an earlier one.
pub(crate) fn first_repeat<I: Copy + Eq + Hash>(items: impl IntoIterator<Item = I>) -> Option<I> {
    let mut items = items.into_iter();
    let mut seen = HashSet::with_capacity(items.size_hint().0);
    items.find(|&item| !seen.insert(item))
}

/// Which steps wait for which. Every edge points to an earlier step.
#[derive(Debug, Default)]
pub(crate) struct Graph {
    /// The identity of the plan, which its handles carry.
    pub(crate) plan: u64,
    pub(crate) nodes: Vec<Node>,
    /// Whether each step needs exactly the one before it.
    pub(crate) is_chain: bool,
}

#[derive(Debug)]
pub(crate) struct Node {
    /// Sorted, without repeats.
    pub(crate) needs: Vec<StepIndex>,
    pub(crate) needed_by: Vec<StepIndex>,
    /// Every step before this index is an ancestor, which settles most questions of ancestry
    /// without a table of all pairs.
    covers: StepIndex,
}

impl Graph {
    /// Builds the graph from what each step needs, where `None` is every step before it.
    pub(crate) fn new(plan: u64, declared: Vec<Option<Vec<StepIndex>>>) -> Self {
        let mut nodes: Vec<Node> = Vec::with_capacity(declared.len());
        let mut is_chain = true;
        // Every step before the latest join is its ancestor, so the next join needs only the loose
        // ends from there on. That keeps the number of edges linear.
        let mut latest_join = 0;
        for (needs, step) in declared.into_iter().zip(0..) {
            let mut covers = 0;
            let mut needs = needs.unwrap_or_else(|| {
                covers = step;
                let since = std::mem::replace(&mut latest_join, step);
                (since..step).filter(|&end| nodes[end as usize].needed_by.is_empty()).collect()
            });
            needs.sort_unstable();
            needs.dedup();
            for &need in &needs {
                let node = &mut nodes[need as usize];
                node.needed_by.push(step);
                covers = covers.max(node.covers);
                covers += u32::from(covers == need);
            }
            is_chain &= needs == step.checked_sub(1).as_slice();
            nodes.push(Node { needs, needed_by: Vec::new(), covers });
        }
        Self { plan, nodes, is_chain }
    }

    pub(crate) fn is_ancestor(&self, ancestor: StepIndex, of: StepIndex) -> bool {
        let (mut seen, mut pending) = (HashSet::new(), Vec::new());
        let mut next = Some(of);
        while let Some(step) = next {
            let node = &self.nodes[step as usize];
            if ancestor < node.covers {
                return true;
            }
            let Err(later) = node.needs.binary_search(&ancestor) else { return true };
            pending.extend(node.needs[later..].iter().filter(|&&need| seen.insert(need)));
            next = pending.pop();
        }
        false
    }
}
