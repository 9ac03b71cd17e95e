//! Named moments, and checking their order.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use smol_str::SmolStr;

use super::context::Cx;
use super::record::name;
use super::scope::ScopeId;
use crate::report::Mark;

/// When each attempt first set each mark.
#[derive(Default)]
pub(crate) struct Order {
    by_owner: BTreeMap<(ScopeId, SmolStr), u64>,
    by_name: BTreeSet<(SmolStr, u64)>,
}

impl Order {
    fn set(&mut self, owner: ScopeId, name: &SmolStr, serial: u64) {
        if let Entry::Vacant(first) = self.by_owner.entry((owner, name.clone())) {
            first.insert(serial);
            self.by_name.insert((name.clone(), serial));
        }
    }

    fn first(&self, name: SmolStr) -> Option<u64> {
        self.by_name.range((name.clone(), 0)..=(name, u64::MAX)).next().map(|&(_, serial)| serial)
    }

    /// Forgets the marks of one attempt, or of all.
    pub(super) fn forget(&mut self, of: Option<ScopeId>) {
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
        let (core, owner, name) = (&self.raw.core, self.raw.scope.owner(), self::name(name));
        core.with(|state| {
            let serial = state.serial();
            state.order.set(owner, &name, serial);
        });
        let by = self.raw.actor();
        core.add_capped(&by, Mark { at: core.env.clock.now(), by: by.clone(), name: name.into() });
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
            let key = name(mark);
            let first = self.raw.core.with_existing(|state| state.order.first(key));
            let serial =
                first.flatten().ok_or_else(|| OrderError::Missing { mark: mark.to_owned() })?;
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
