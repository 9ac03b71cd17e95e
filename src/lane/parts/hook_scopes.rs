use std::sync::Arc;

use smallvec::SmallVec;

use super::pauses::Pauses;
use crate::cx::ScopeId;

/// The hooks that have run, and the cleanups that stem from them. The failure of such a cleanup
/// takes no snapshot, since the hook would register the same again, without end.
#[derive(Default)]
pub(in crate::lane) struct HookScopes {
    /// Sorted, since each is added as its scope is made.
    scopes: SmallVec<[ScopeId; 2]>,
    is_cleaning_up: bool,
    /// Those of the hooks that are paced, in the same order.
    pauses: Vec<(ScopeId, Arc<Pauses>)>,
}

impl HookScopes {
    pub(in crate::lane) fn add_hook(&mut self, hook: ScopeId) {
        self.scopes.push(hook);
    }

    pub(in crate::lane) fn add_pauses(&mut self, hook: ScopeId) -> Arc<Pauses> {
        self.pauses.push_mut((hook, Arc::default())).1.clone()
    }

    pub(in crate::lane) fn pauses(&self, hook: ScopeId) -> Option<&Pauses> {
        let position = self.pauses.binary_search_by_key(&hook, |(id, _)| *id).ok()?;
        Some(&self.pauses[position].1)
    }

    /// Notes who registered the cleanup or kept value that is next, if any is.
    pub(in crate::lane) fn next_is_of(&mut self, owner: Option<ScopeId>) {
        self.is_cleaning_up = owner.is_some_and(|owner| self.scopes.binary_search(&owner).is_ok());
    }

    pub(in crate::lane) fn cleanup_started(&mut self, cleanup: ScopeId) {
        if self.is_cleaning_up {
            self.scopes.push(cleanup);
        }
    }

    /// Whether the lane is cleaning up after a hook.
    pub(in crate::lane) fn is_cleaning_up(&self) -> bool {
        self.is_cleaning_up
    }
}
