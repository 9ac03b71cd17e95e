//! Which of a lane's jobs are monitors and tasks, so that finding them takes no search.

use std::collections::{BTreeMap, BTreeSet};

use super::job::{JobKey, JobRef};
use crate::cx::{Scope, ScopeId};

/// Allocated when the first one starts.
#[derive(Default)]
pub(in crate::lane) struct Backgrounds(Option<Box<BackgroundIndex>>);

#[derive(Default)]
struct BackgroundIndex {
    /// By parent, then by its own scope.
    keys: BTreeMap<(ScopeId, ScopeId), JobKey>,
    /// The monitors whose last probes the lane must wait for.
    watching: BTreeSet<ScopeId>,
    /// Those that may yet find a failure.
    busy: BTreeSet<ScopeId>,
    /// How many of those belong to steps.
    busy_of_steps: usize,
    /// The jobs that wait for last looks, each with whose those are.
    last_looks: BTreeMap<ScopeId, (JobRef, BTreeSet<ScopeId>)>,
}

impl Backgrounds {
    #[inline]
    pub(in crate::lane) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |index| index.keys.len())
    }

    pub(in crate::lane) fn add(&mut self, scope: &Scope, key: JobKey, is_monitor: bool) {
        let index = self.0.get_or_insert_default();
        index.keys.insert((scope.parent(), scope.id()), key);
        index.busy.insert(scope.id());
        index.busy_of_steps += usize::from(!scope.is_shielded());
        if is_monitor && !scope.is_shielded() {
            index.watching.insert(scope.id());
        }
    }

    /// Notes that its result counts no more, so it is not waited for.
    pub(in crate::lane) fn stop_awaiting(&mut self, scope: &Scope) {
        if let Some(index) = &mut self.0 {
            index.watching.remove(&scope.id());
            let was_busy = index.busy.remove(&scope.id());
            index
                .last_looks
                .entry(scope.parent())
                .and_modify(|(_, awaited)| _ = awaited.remove(&scope.id()));
            index.busy_of_steps -= usize::from(was_busy && !scope.is_shielded());
        }
    }

    pub(in crate::lane) fn remove(&mut self, scope: &Scope) {
        self.stop_awaiting(scope);
        if let Some(index) = &mut self.0 {
            index.keys.remove(&(scope.parent(), scope.id()));
        }
    }

    pub(in crate::lane) fn key_of(&self, scope: &Scope) -> Option<JobKey> {
        self.0.as_ref()?.keys.get(&(scope.parent(), scope.id())).copied()
    }

    /// Those that an attempt, hook or cleanup started, oldest first.
    pub(in crate::lane) fn of(&self, parent: ScopeId) -> Vec<JobRef> {
        let Some(index) = &self.0 else { return Vec::new() };
        index
            .keys
            .range((parent, 0)..=(parent, ScopeId::MAX))
            .map(|(&(_, id), &key)| JobRef(key, id))
            .collect()
    }

    #[inline]
    pub(in crate::lane) fn is_busy(&self) -> bool {
        self.0.as_ref().is_some_and(|index| index.busy_of_steps > 0)
    }

    pub(in crate::lane) fn begin_last_looks(
        &mut self,
        parent: JobRef,
        of: impl Iterator<Item = ScopeId>,
    ) {
        let index = self.0.get_or_insert_default();
        let awaited = of.filter(|id| index.busy.contains(id)).collect();
        index.last_looks.insert(parent.1, (parent, awaited));
    }

    /// Has its parent wait for this one too, and says so, if that waits for last looks.
    pub(in crate::lane) fn join_last_looks(&mut self, scope: &Scope) -> bool {
        let parent = self.0.as_mut().and_then(|index| index.last_looks.get_mut(&scope.parent()));
        parent.map(|(_, awaited)| awaited.insert(scope.id())).is_some()
    }

    /// The job `parent`, if it waited for last looks and they have all been taken.
    pub(in crate::lane) fn end_last_looks(&mut self, parent: ScopeId) -> Option<JobRef> {
        let index = self.0.as_mut()?;
        index.last_looks.get(&parent).filter(|(_, awaited)| awaited.is_empty())?;
        Some(index.last_looks.remove(&parent)?.0)
    }

    #[inline]
    pub(in crate::lane) fn is_monitoring(&self) -> bool {
        self.0.as_ref().is_some_and(|index| !index.watching.is_empty())
    }
}
