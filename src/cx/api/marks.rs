//! Named moments, and checking their order.

use super::context::Cx;
use crate::cx::recorder::name;
use crate::report::Mark;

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
        let (cx, name) = (self.raw(), self::name(name));
        cx.lane().with(|parts| parts.marks.set(cx.scope().owner(), &name));
        let by = cx.actor();
        cx.recorder()
            .add_capped(&by, Mark { at: cx.run().now(), by: by.clone(), name: name.into() });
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
            let first = self.raw().lane().if_any(|parts| parts.marks.first(key));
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
