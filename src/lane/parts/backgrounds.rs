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
    /// Those that may yet find a failure, by parent and then by their own scope.
    busy: BTreeSet<(ScopeId, ScopeId)>,
    /// How many of those belong to steps.
    busy_of_steps: usize,
    /// The cleanups that have passed, and wait for their monitors and tasks.
    passed_cleanups: Vec<JobRef>,
}

impl Backgrounds {
    #[inline]
    pub(in crate::lane) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |index| index.keys.len())
    }

    pub(in crate::lane) fn add(&mut self, scope: &Scope, key: JobKey, is_monitor: bool) {
        let index = self.0.get_or_insert_default();
        index.keys.insert((scope.parent(), scope.id()), key);
        index.busy.insert((scope.parent(), scope.id()));
        index.busy_of_steps += usize::from(!scope.is_shielded());
        if is_monitor && !scope.is_shielded() {
            index.watching.insert(scope.id());
        }
    }

    /// Notes that its result counts no more, so it is not waited for.
    pub(in crate::lane) fn stop_awaiting(&mut self, scope: &Scope) {
        if let Some(index) = &mut self.0 {
            index.watching.remove(&scope.id());
            let was_busy = index.busy.remove(&(scope.parent(), scope.id()));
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

    /// Notes that a cleanup has passed. [`take_cleanup`](Self::take_cleanup) gives it back.
    pub(in crate::lane) fn cleanup_passed(&mut self, cleanup: JobRef) {
        self.0.get_or_insert_default().passed_cleanups.push(cleanup);
    }

    pub(in crate::lane) fn has_cleanup_passed(&self, cleanup: ScopeId) -> bool {
        self.0.iter().flat_map(|index| &index.passed_cleanups).any(|job| job.1 == cleanup)
    }

    /// The job of that cleanup, if it has passed and none of its monitors and tasks is busy.
    pub(in crate::lane) fn take_cleanup(&mut self, cleanup: ScopeId) -> Option<JobRef> {
        let index = self.0.as_mut()?;
        let at = index.passed_cleanups.iter().position(|job| job.1 == cleanup)?;
        let is_busy = index.busy.range((cleanup, 0)..=(cleanup, ScopeId::MAX)).next().is_some();
        (!is_busy).then(|| index.passed_cleanups.swap_remove(at))
    }

    #[inline]
    pub(in crate::lane) fn is_monitoring(&self) -> bool {
        self.0.as_ref().is_some_and(|index| !index.watching.is_empty())
    }
}
