use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use crate::cx::scope::ScopeId;

/// When each attempt first set each mark.
#[derive(Default)]
pub(crate) struct MarkOrder(Option<Box<FirstMarks>>);

#[derive(Default)]
struct FirstMarks {
    by_owner: BTreeMap<(ScopeId, SmolStr), u64>,
    by_name: BTreeSet<(SmolStr, u64)>,
    count: u64,
}

impl MarkOrder {
    pub(crate) fn set(&mut self, owner: ScopeId, name: &SmolStr) {
        let marks = self.0.get_or_insert_default();
        marks.count += 1;
        let serial = marks.count;
        if let Entry::Vacant(first) = marks.by_owner.entry((owner, name.clone())) {
            first.insert(serial);
            marks.by_name.insert((name.clone(), serial));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.as_ref().is_none_or(|marks| marks.by_owner.is_empty())
    }

    /// The rank of the first mark of that name.
    pub(crate) fn first(&self, name: SmolStr) -> Option<u64> {
        let by_name = &self.0.as_ref()?.by_name;
        by_name.range((name.clone(), 0)..=(name, u64::MAX)).next().map(|&(_, serial)| serial)
    }

    /// Forgets the marks of one attempt, or of all.
    pub(crate) fn forget(&mut self, of: Option<ScopeId>) {
        let (Some(marks), Some(owner)) = (&mut self.0, of) else {
            self.0 = None;
            return;
        };
        let theirs = (owner, SmolStr::default())..(owner + 1, SmolStr::default());
        for ((_, name), serial) in marks.by_owner.extract_if(theirs, |_, _| true) {
            marks.by_name.remove(&(name, serial));
        }
    }
}
