//! Named moments, and checking their order.

use smol_str::SmolStr;

use super::context::Cx;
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
        cx.lane().with(|parts| parts.marks.set(cx.scope().owner(), &key(&name)));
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

/// It is not masked, so that marks which differ only in a secret stay apart. It is never shown.
fn key(mark: &str) -> SmolStr {
    if mark.len() <= MAX_NAME { mark.into() } else { bounded(&mark, MAX_NAME).into() }
}
