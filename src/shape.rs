//! A plan without its code: names, dependencies and handles.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::marker::PhantomData;
use std::sync::Arc;

use foldhash::fast::FixedState;
use foldhash::{HashSet, HashSetExt};
use hashbrown::hash_table::{Entry, HashTable};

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
// Aligned so that the fields, which lanes read, do not share a cache line with the `Arc`'s count.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Outline {
    pub(crate) plan: Arc<str>,
    pub(crate) steps: Box<[Arc<str>]>,
    /// Empty in a loaded report, which does not store it.
    pub(crate) graph: Graph,
    by_name: HashTable<StepIndex>,
}

impl Outline {
    /// Fails if two steps have one name.
    pub(crate) fn new(
        plan: Arc<str>,
        steps: Box<[Arc<str>]>,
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

    pub(crate) fn step(&self, step: StepIndex) -> &Arc<str> {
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

/// Which steps wait for which. Every edge points to an earlier step.
#[derive(Debug, Default)]
pub(crate) struct Graph {
    /// The identity of the plan, which its handles carry.
    pub(crate) plan: u64,
    /// What each step needs, sorted and without repeats.
    needs: Edges,
    needed_by: Edges,
    /// For each step, an index before which every step is its ancestor. That settles most
    /// questions of ancestry without a table of all pairs.
    covers: Vec<StepIndex>,
    /// Whether each step needs exactly the one before it.
    pub(crate) is_chain: bool,
}

/// A list of steps for each step, end to end.
#[derive(Debug, Default)]
struct Edges {
    starts: Vec<usize>,
    steps: Vec<StepIndex>,
}

impl Edges {
    #[inline]
    fn of(&self, step: StepIndex) -> &[StepIndex] {
        &self.steps[self.starts[step as usize]..self.starts[step as usize + 1]]
    }
}

impl Graph {
    /// Builds the graph from what each step needs, where `None` is every step before it.
    pub(crate) fn new(
        plan: u64,
        declared: impl ExactSizeIterator<Item = Option<Vec<StepIndex>>>,
    ) -> Self {
        let count = declared.len();
        let mut needs = Edges { starts: vec![0; count + 1], steps: Vec::with_capacity(count) };
        let (mut covers, mut dependents, mut is_chain) = (vec![0; count], vec![0; count + 1], true);
        // Every step before the latest join is its ancestor, so the next join needs only the loose
        // ends from there on. That keeps the number of edges linear.
        let mut latest_join = 0;
        for (listed, step) in declared.zip(0..) {
            let mut covered = 0;
            if let Some(mut listed) = listed {
                listed.sort_unstable();
                listed.dedup();
                needs.steps.append(&mut listed);
            } else {
                needs
                    .steps
                    .extend((latest_join..step).filter(|&end| dependents[end as usize] == 0));
                (covered, latest_join) = (step, step);
            }
            needs.starts[step as usize + 1] = needs.steps.len();
            for &need in needs.of(step) {
                dependents[need as usize] += 1;
                covered = covered.max(covers[need as usize]);
                covered += u32::from(covered == need);
            }
            covers[step as usize] = covered;
            is_chain &= needs.of(step) == step.checked_sub(1).as_slice();
        }

        // The counts become the end of each list, and filling from the back moves them to its start.
        let mut needed_by = Edges { starts: dependents, steps: vec![0; needs.steps.len()] };
        (1..=count).for_each(|step| needed_by.starts[step] += needed_by.starts[step - 1]);
        for step in (0..count as StepIndex).rev() {
            for &need in needs.of(step) {
                needed_by.starts[need as usize] -= 1;
                needed_by.steps[needed_by.starts[need as usize]] = step;
            }
        }
        Self { plan, needs, needed_by, covers, is_chain }
    }

    pub(crate) fn len(&self) -> StepIndex {
        self.covers.len() as StepIndex
    }

    #[inline]
    pub(crate) fn needs(&self, step: StepIndex) -> &[StepIndex] {
        self.needs.of(step)
    }

    #[inline]
    pub(crate) fn needed_by(&self, step: StepIndex) -> &[StepIndex] {
        self.needed_by.of(step)
    }

    pub(crate) fn is_ancestor(&self, ancestor: StepIndex, of: StepIndex) -> bool {
        let (mut seen, mut pending) = (HashSet::new(), Vec::new());
        let mut next = Some(of);
        while let Some(step) = next {
            if ancestor < self.covers[step as usize] {
                return true;
            }
            let Err(later) = self.needs(step).binary_search(&ancestor) else { return true };
            pending.extend(self.needs(step)[later..].iter().filter(|&&need| seen.insert(need)));
            next = pending.pop();
        }
        false
    }
}
