use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::cx::scope::ScopeId;

/// When each attempt first set each mark.
#[derive(Default)]
pub(crate) struct MarkOrder {
    by_owner: BTreeMap<(ScopeId, SmolStr), u64>,
    by_name: BTreeSet<(SmolStr, u64)>,
    count: u64,
}

impl MarkOrder {
    pub(crate) fn set(&mut self, owner: ScopeId, name: &SmolStr) {
        self.count += 1;
        let serial = self.count;
        if let Entry::Vacant(first) = self.by_owner.entry((owner, name.clone())) {
            first.insert(serial);
            self.by_name.insert((name.clone(), serial));
        }
    }

    /// The rank of the first mark of that name.
    pub(crate) fn first(&self, name: SmolStr) -> Option<u64> {
        self.by_name.range((name.clone(), 0)..=(name, u64::MAX)).next().map(|&(_, serial)| serial)
    }

    /// Forgets the marks of one attempt, or of all.
    pub(crate) fn forget(&mut self, of: Option<ScopeId>) {
        if self.by_owner.is_empty() {
            return;
        }
        let Some(owner) = of else {
            *self = Self::default();
            return;
        };
        let theirs = (owner, SmolStr::default())..(owner + 1, SmolStr::default());
        for ((_, name), serial) in self.by_owner.extract_if(theirs, |_, _| true) {
            self.by_name.remove(&(name, serial));
        }
    }
}
