//! A stack from which one attempt's entries can be taken without a search.

use std::collections::BTreeSet;

use super::scope::ScopeId;

pub(crate) struct OwnedStack<T> {
    /// An entry that is taken from the middle leaves a hole. The last is never one.
    entries: Vec<(ScopeId, Option<T>)>,
    /// The owners and positions of the first `indexed` entries. Only a retry or a save needs these.
    index: Option<BTreeSet<(ScopeId, usize)>>,
    indexed: usize,
}

impl<T> Default for OwnedStack<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), index: None, indexed: 0 }
    }
}

impl<T> OwnedStack<T> {
    pub(crate) fn push(&mut self, owner: ScopeId, value: T) {
        self.entries.push((owner, Some(value)));
    }

    /// Takes the newest entry, or the newest of one owner.
    pub(crate) fn pop(&mut self, of: Option<ScopeId>) -> Option<T> {
        let position = self.newest(of)?;
        self.take_at(position)
    }

    /// Takes the newest entry that `pick` accepts.
    #[cfg(feature = "process")]
    pub(crate) fn take_newest(&mut self, pick: impl Fn(&T) -> bool) -> Option<T> {
        let is_picked = |(_, value): &(_, Option<T>)| value.as_ref().is_some_and(&pick);
        self.take_at(self.entries.iter().rposition(is_picked)?)
    }

    fn take_at(&mut self, position: usize) -> Option<T> {
        let (owner, value) = &mut self.entries[position];
        self.index.iter_mut().for_each(|index| _ = index.remove(&(*owner, position)));
        let value = value.take();
        while self.entries.pop_if(|(_, value)| value.is_none()).is_some() {}
        self.indexed = self.indexed.min(self.entries.len());
        value
    }

    /// Whether [`pop`](Self::pop) would give anything.
    pub(crate) fn has(&mut self, of: Option<ScopeId>) -> bool {
        self.newest(of).is_some()
    }

    pub(crate) fn newest_owner(&self) -> Option<ScopeId> {
        self.entries.last().map(|(owner, _)| *owner)
    }

    pub(crate) fn newest_first(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().rev().filter_map(|(_, value)| value.as_ref())
    }

    fn newest(&mut self, of: Option<ScopeId>) -> Option<usize> {
        let Some(owner) = of else { return self.entries.len().checked_sub(1) };
        self.positions(owner).next_back()
    }

    /// The entries of one owner, oldest first.
    pub(crate) fn of(&mut self, owner: ScopeId) -> impl Iterator<Item = &T> {
        let positions: Vec<_> = self.positions(owner).collect();
        positions.into_iter().filter_map(|at| self.entries[at].1.as_ref())
    }

    fn positions(&mut self, owner: ScopeId) -> impl DoubleEndedIterator<Item = usize> {
        let new = self.entries[self.indexed..].iter().map(|(owner, _)| *owner);
        let index = self.index.get_or_insert_default();
        index.extend(new.zip(self.indexed..));
        self.indexed = self.entries.len();
        index.range((owner, 0)..=(owner, usize::MAX)).map(|&(_, at)| at)
    }
}
