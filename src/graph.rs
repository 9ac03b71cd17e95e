//! Which of a plan's steps wait for which.

use std::ops::Range;

use foldhash::{HashSet, HashSetExt};

use crate::text::Count;

/// A step's position in its plan.
pub(crate) type StepIndex = u32;

/// What the steps that gave a list of needs have in it.
#[derive(Debug, Default)]
pub(crate) struct Wiring {
    /// Each such step, in order, and where its list starts.
    wired: Vec<(StepIndex, usize)>,
    needs: Vec<StepIndex>,
}

impl Wiring {
    /// Gives `step` a list if it has none, and adds `need` to it. No later step may have one yet.
    pub(crate) fn add(&mut self, step: StepIndex, need: Option<StepIndex>) {
        if self.wired.last().is_none_or(|&(last, _)| last != step) {
            self.wired.push((step, self.needs.len()));
        }
        self.needs.extend(need);
    }

    /// Each step that gave a list, in order, with its list.
    pub(crate) fn lists(&self) -> impl Iterator<Item = (StepIndex, &[StepIndex])> {
        let ends = self.wired.iter().skip(1).map(|&(_, start)| start).chain([self.needs.len()]);
        self.wired.iter().zip(ends).map(|(&(step, start), end)| (step, &self.needs[start..end]))
    }
}

/// Every edge points to an earlier step.
#[derive(Debug, Default)]
pub(crate) struct Graph {
    /// The identity of the plan, which its handles carry.
    pub(crate) plan: u64,
    len: StepIndex,
    /// Absent for a chain, where each step needs exactly the one before it.
    branches: Option<Branches>,
}

#[derive(Debug)]
pub(crate) struct Branches {
    /// What each step needs, sorted and without repeats.
    needs: Edges,
    needed_by: Edges,
    /// For each step, an index before which every step is its ancestor. That settles most
    /// questions of ancestry without a table of all pairs.
    covers: Vec<StepIndex>,
    /// Settles most of the other questions.
    subtrees: Vec<Range<u32>>,
    /// How many steps each needs.
    pub(crate) need_counts: Vec<u32>,
    /// The steps that need none.
    pub(crate) roots: Vec<StepIndex>,
}

/// A list of steps for each step, end to end.
#[derive(Debug)]
struct Edges {
    starts: Vec<usize>,
    steps: Vec<StepIndex>,
}

impl Edges {
    fn of(&self, step: StepIndex) -> &[StepIndex] {
        &self.steps[self.starts[step as usize]..self.starts[step as usize + 1]]
    }
}

impl Graph {
    /// A step that `wiring` has no list for needs every step before it.
    pub(crate) fn new(plan: u64, len: StepIndex, wiring: Wiring) -> Self {
        let branches = (!wiring.wired.is_empty()).then(|| Branches::new(len, wiring));
        Self { plan, len, branches: branches.filter(|branches| !branches.is_chain()) }
    }

    /// The graph of a stored plan, from what each step needs. With no lists it is a chain.
    pub(crate) fn from_needs(
        len: usize,
        needs: Option<&[impl AsRef<[StepIndex]>]>,
    ) -> Result<Self, String> {
        if let Some(lists) = needs.filter(|lists| lists.len() != len) {
            let (steps, lists) = (Count(len, "step"), Count(lists.len(), "list"));
            return Err(format!("{steps} have {lists} of needs"));
        }
        let mut wiring = Wiring::default();
        for (list, step) in needs.into_iter().flatten().zip(0..) {
            wiring.add(step, None);
            for &need in list.as_ref() {
                if need >= step {
                    return Err(format!("step {step} needs step {need}, which is not before it"));
                }
                wiring.add(step, Some(need));
            }
        }
        Ok(Self::new(0, len as StepIndex, wiring))
    }

    /// Each step that is needed and a step that needs it, in the order of the latter.
    pub(crate) fn edges(&self) -> impl Iterator<Item = (StepIndex, StepIndex)> {
        (1..self.len).flat_map(|step| {
            let listed = self.branches().map(|branches| branches.needs(step));
            let chained = listed.is_none().then_some(step - 1);
            listed.into_iter().flatten().copied().chain(chained).map(move |need| (need, step))
        })
    }

    pub(crate) fn len(&self) -> StepIndex {
        self.len
    }

    pub(crate) fn branches(&self) -> Option<&Branches> {
        self.branches.as_ref()
    }

    pub(crate) fn is_ancestor(&self, ancestor: StepIndex, of: StepIndex) -> bool {
        self.branches().map_or(ancestor < of, |branches| branches.is_ancestor(ancestor, of))
    }
}

impl Branches {
    fn new(len: StepIndex, Wiring { wired, needs: mut lists }: Wiring) -> Self {
        let count = len as usize;
        let mut needs = Edges { starts: vec![0; count + 1], steps: Vec::with_capacity(count) };
        let (mut covers, mut dependents) = (vec![0; count], vec![0; count + 1]);
        let mut wired = wired.into_iter().peekable();
        // Every step before the latest join is its ancestor, so the next join needs only the loose
        // ends from there on. That keeps the number of edges linear.
        let mut latest_join = 0;
        for step in 0..len {
            let mut covered = 0;
            if let Some((_, start)) = wired.next_if(|&(next, _)| next == step) {
                let end = wired.peek().map_or(lists.len(), |&(_, end)| end);
                let listed = &mut lists[start..end];
                listed.sort_unstable();
                needs.steps.extend(listed.chunk_by(PartialEq::eq).map(|repeats| repeats[0]));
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
        }

        // The counts become the end of each list, and filling from the back moves them to its start.
        let mut needed_by = Edges { starts: dependents, steps: vec![0; needs.steps.len()] };
        (1..=count).for_each(|step| needed_by.starts[step] += needed_by.starts[step - 1]);
        for step in (0..len).rev() {
            for &need in needs.of(step) {
                needed_by.starts[need as usize] -= 1;
                needed_by.steps[needed_by.starts[need as usize]] = step;
            }
        }
        let need_counts = (0..len).map(|step| needs.of(step).len() as u32).collect();
        let roots = (0..len).filter(|&step| needs.of(step).is_empty()).collect();
        let subtrees = Self::subtrees(&needs, count);
        Self { needs, needed_by, covers, subtrees, need_counts, roots }
    }

    fn is_chain(&self) -> bool {
        (1..self.covers.len() as StepIndex).all(|step| self.needs.of(step) == [step - 1])
    }

    pub(crate) fn needs(&self, step: StepIndex) -> &[StepIndex] {
        self.needs.of(step)
    }

    pub(crate) fn needed_by(&self, step: StepIndex) -> &[StepIndex] {
        self.needed_by.of(step)
    }

    fn is_ancestor(&self, ancestor: StepIndex, of: StepIndex) -> bool {
        let (mut seen, mut pending) = (HashSet::new(), Vec::new());
        let mut next = Some(of);
        while let Some(step) = next {
            if ancestor < self.covers[step as usize] {
                return true;
            }
            let needs = self.needs.of(step);
            let Err(later) = needs.binary_search(&ancestor) else { return true };
            let subtrees = &self.subtrees;
            if ancestor < step
                && subtrees[ancestor as usize].contains(&subtrees[step as usize].start)
            {
                return true;
            }
            pending.extend(needs[later..].iter().filter(|&&need| seen.insert(need)));
            next = pending.pop();
        }
        false
    }

    /// Numbers the steps in preorder of the forest in which each hangs from its latest need, and
    /// gives the numbers of each one's subtree. That tells of a far ancestor without a walk to it.
    fn subtrees(needs: &Edges, count: usize) -> Vec<Range<u32>> {
        let parent = |step: usize| needs.of(step as StepIndex).last().map(|&need| need as usize);
        let mut sizes = vec![1; count];
        for (step, parent) in (0..count).rev().filter_map(|step| Some((step, parent(step)?))) {
            sizes[parent] += sizes[step];
        }
        // Each range starts with its step's own number, and grows as its children take theirs.
        let (mut subtrees, mut next_root) = (Vec::<Range<u32>>::with_capacity(count), 0);
        for (step, size) in sizes.into_iter().enumerate() {
            let next = parent(step).map_or(&mut next_root, |parent| &mut subtrees[parent].end);
            let start = std::mem::replace(next, *next + size);
            subtrees.push(start..start + 1);
        }
        subtrees
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn an_ancestor_is_a_need_or_an_ancestor_of_one(
            picks in prop::collection::vec(prop::collection::vec(any::<u32>(), 0..3), 1..40),
        ) {
            let earlier = |(picks, step): (&Vec<u32>, u32)| picks.iter().filter_map(|pick| pick.checked_rem(step)).collect();
            let needs: Vec<Vec<_>> = picks.iter().zip(0..).map(earlier).collect();
            let graph = Graph::from_needs(needs.len(), Some(&needs)).unwrap();
            let mut ancestors = Vec::<u64>::new();
            for (needs, step) in needs.iter().zip(0..) {
                let bits = needs.iter().fold(0, |bits, &need| bits | 1 << need | ancestors[need as usize]);
                ancestors.push(bits);
                for other in 0..graph.len() {
                    prop_assert_eq!(graph.is_ancestor(other, step), bits >> other & 1 == 1);
                }
            }
        }
    }
}
