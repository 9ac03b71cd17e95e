//! Named moments, and checking their order.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::context::Cx;
use super::scope::ScopeId;
use crate::limits::MAX_NAME;
use crate::report::Mark;
use crate::text::bounded;

/// Marks did not come in the order that [`Cx::expect_order`] was given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OrderError {
    /// A mark was never set.
    #[error("the mark '{mark}' was never set")]
    #[non_exhaustive]
    Missing {
        /// The first such mark.
        mark: String,
    },
    /// A mark did not come after the one that it should follow.
    #[error("expected the mark '{first}' before '{second}', but '{second}' came first")]
    #[non_exhaustive]
    OutOfOrder {
        /// The mark that should have come first.
        first: String,
        /// The mark that should have followed it.
        second: String,
    },
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// Sets a named moment, for [`expect_order`](Self::expect_order) and for the timeline.
    pub fn mark(&self, name: impl Into<String>) {
        let (cx, name) = (self.raw(), name.into());
        cx.lane().with(|state| state.marks.set(cx.scope().owner(), &key(&name)));
        let by = cx.actor();
        cx.recorder().add_or_hold(
            &by,
            Mark { at: cx.run().now(), by: by.clone(), name: cx.name(name).into() },
        );
    }

    /// Checks that the lane set each of these marks, the first of each in this order.
    ///
    /// Marks are compared by sequence, so two at one instant still have an order. Those of an
    /// attempt that was retried do not count.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("members");
    /// plan.step("replace", async |cx| {
    ///     cx.mark("member removed");
    ///     cx.mark("member added");
    ///     Ok(cx.expect_order(&["member removed", "member added"])?)
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// If a mark is missing or out of order.
    pub fn expect_order(&self, marks: &[&str]) -> Result<(), OrderError> {
        let mut before: Option<(&str, u64)> = None;
        for &mark in marks {
            let key = key(mark);
            let first = self.raw().lane().if_any(|state| state.marks.first(key));
            let serial = first.ok_or_else(|| OrderError::Missing { mark: mark.to_owned() })?;
            if let Some((first, _)) = before.filter(|&(_, earlier)| earlier >= serial) {
                return Err(OrderError::OutOfOrder {
                    first: first.to_owned(),
                    second: mark.to_owned(),
                });
            }
            before = Some((mark, serial));
        }
        Ok(())
    }
}

/// It is not masked, so that marks which differ only in a secret stay apart. It is never shown.
fn key(mark: &str) -> SmolStr {
    if mark.len() <= MAX_NAME { mark.into() } else { bounded(&mark, MAX_NAME).into() }
}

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

    /// Sets one that had `rank` in an earlier process, so that the later ones rank after it there too.
    pub(super) fn restore(&mut self, owner: ScopeId, name: &SmolStr, rank: u64) {
        let marks = self.0.get_or_insert_default();
        marks.count = marks.count.max(rank.saturating_sub(1));
        self.set(owner, name);
    }

    /// The marks of one attempt, each with its rank.
    pub(super) fn of(&self, owner: ScopeId) -> Vec<(u64, SmolStr)> {
        let theirs = (owner, SmolStr::default())..(owner + 1, SmolStr::default());
        let theirs = self.0.iter().flat_map(|marks| marks.by_owner.range(theirs.clone()));
        theirs.map(|((_, name), &rank)| (rank, name.clone())).collect()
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
        while let Some((key, &serial)) = marks.by_owner.range(theirs.clone()).next() {
            let key = key.clone();
            marks.by_owner.remove(&key);
            marks.by_name.remove(&(key.1, serial));
        }
    }
}
