use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use crate::cx::scope::ScopeId;
use crate::runtime::Latch;

/// The attempts that were cancelled one by one, and the scopes that await their cancellation.
#[derive(Default)]
pub(crate) struct Cancellations {
    attempts: HashSet<ScopeId>,
    /// One for each scope, so that cancelling it wakes no other.
    latches: BTreeMap<ScopeId, Arc<Latch>>,
}

impl Cancellations {
    pub(crate) fn add_attempt(&mut self, attempt: ScopeId) {
        self.attempts.insert(attempt);
    }

    pub(crate) fn has_attempt(&self, attempt: ScopeId) -> bool {
        self.attempts.contains(&attempt)
    }

    pub(crate) fn latch(&mut self, scope: ScopeId) -> Arc<Latch> {
        self.latches.entry(scope).or_default().clone()
    }

    pub(crate) fn take_latch(&mut self, scope: ScopeId) -> Option<Arc<Latch>> {
        self.latches.remove(&scope)
    }

    pub(crate) fn take_latches(&mut self) -> Option<BTreeMap<ScopeId, Arc<Latch>>> {
        (!self.latches.is_empty()).then(|| std::mem::take(&mut self.latches))
    }
}
