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
}

impl Roster {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |lists| lists.keys.len())
    }

    pub(super) fn add(&mut self, job: Job, scope: &Scope, key: Key) {
        let lists = self.0.get_or_insert_default();
        lists.keys.insert((scope.parent(), scope.id), key);
        if job == Job::Monitor && !scope.is_sheltered() {
            lists.watching.insert(scope.id);
        }
    }

    /// Notes that its result counts no more, so it is not waited for.
    pub(super) fn dismiss(&mut self, scope: &Scope) {
        if let Some(lists) = &mut self.0 {
            lists.watching.remove(&scope.id);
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
    pub(super) fn is_monitoring(&self) -> bool {
        self.0.as_ref().is_some_and(|lists| !lists.watching.is_empty())
    }
}
