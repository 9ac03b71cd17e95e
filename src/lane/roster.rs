//! Which of a lane's flights are monitors and tasks, so that finding them takes no search.

use std::collections::{BTreeMap, BTreeSet};

use super::flights::{Job, Key};
use crate::cx::{Scope, ScopeId};

/// Allocated when the first one starts.
#[derive(Default)]
pub(super) struct Roster(Option<Box<Lists>>);

#[derive(Default)]
struct Lists {
    /// By parent, then by its own scope.
    keys: BTreeMap<(ScopeId, ScopeId), Key>,
    /// The monitors whose last probes the lane must wait for.
    watching: BTreeSet<ScopeId>,
    /// Those that may yet find a failure, by parent and then by their own scope.
    busy: BTreeSet<(ScopeId, ScopeId)>,
    /// How many of those belong to steps.
    busy_of_steps: usize,
}

impl Roster {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |lists| lists.keys.len())
    }

    pub(super) fn add(&mut self, job: Job, scope: &Scope, key: Key) {
        let lists = self.0.get_or_insert_default();
        lists.keys.insert((scope.parent(), scope.id), key);
        lists.busy.insert((scope.parent(), scope.id));
        lists.busy_of_steps += usize::from(!scope.is_sheltered());
        if job == Job::Monitor && !scope.is_sheltered() {
            lists.watching.insert(scope.id);
        }
    }

    /// Notes that its result counts no more, so it is not waited for.
    pub(super) fn dismiss(&mut self, scope: &Scope) {
        if let Some(lists) = &mut self.0 {
            lists.watching.remove(&scope.id);
            let was_busy = lists.busy.remove(&(scope.parent(), scope.id));
            lists.busy_of_steps -= usize::from(was_busy && !scope.is_sheltered());
        }
    }

    pub(super) fn remove(&mut self, scope: &Scope) {
        self.dismiss(scope);
        if let Some(lists) = &mut self.0 {
            lists.keys.remove(&(scope.parent(), scope.id));
        }
    }

    pub(super) fn key_of(&self, scope: &Scope) -> Option<Key> {
        self.0.as_ref()?.keys.get(&(scope.parent(), scope.id)).copied()
    }

    /// Those that an attempt, hook or cleanup started, oldest first.
    pub(super) fn of(&self, parent: ScopeId) -> Vec<Key> {
        let Some(lists) = &self.0 else { return Vec::new() };
        lists.keys.range((parent, 0)..=(parent, ScopeId::MAX)).map(|(_, &key)| key).collect()
    }

    #[inline]
    pub(super) fn is_busy(&self) -> bool {
        self.0.as_ref().is_some_and(|lists| lists.busy_of_steps > 0)
    }

    pub(super) fn has_busy_of(&self, parent: ScopeId) -> bool {
        let theirs = (parent, 0)..=(parent, ScopeId::MAX);
        self.0.as_ref().is_some_and(|lists| lists.busy.range(theirs).next().is_some())
    }

    #[inline]
    pub(super) fn is_monitoring(&self) -> bool {
        self.0.as_ref().is_some_and(|lists| !lists.watching.is_empty())
    }
}
