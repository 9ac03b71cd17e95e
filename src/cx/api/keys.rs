//! Taking a key by hand.

use std::fmt;
use std::sync::{Arc, Weak};

use super::context::Cx;
use crate::cx::acquire::acquire;
use crate::cx::lock_error::LockError;
use crate::cx::parts::keys::{HoldKind, KeyAnswer};
use crate::cx::parts::mail::Mail;
use crate::cx::raw::RawCx;
use crate::cx::scope::Ticket;
use crate::cx::shared::LaneShared;
use crate::report::Origin;
use crate::runtime::Access;

/// Holds a key from [`Cx::exclusive`].
///
/// Dropping it releases the key, though not while its lane takes a snapshot. The key is released
/// at the latest when the lane ends.
#[must_use = "the key is released when this is dropped"]
pub struct KeyGuard {
    lane: Weak<LaneShared>,
    /// `None` if the lane had ended.
    ticket: Option<Ticket>,
}

impl Drop for KeyGuard {
    fn drop(&mut self) {
        let (Some(lane), Some(ticket)) = (self.lane.upgrade(), self.ticket) else { return };
        match lane.if_any(|parts| parts.keys.give_back(ticket)) {
            // Waiting for the snapshot's end would keep the key from the snapshot's other hooks.
            Some(HoldKind::InHook | HoldKind::Lent) => {
                lane.if_any(|parts| parts.keys.remove(ticket));
            }
            Some(_) => lane.post(Mail::Unlock(ticket)),
            None => {}
        }
    }
}

impl fmt::Debug for KeyGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyGuard").finish_non_exhaustive()
    }
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// Takes by hand the lock that [`StepBuilder::exclusive`](crate::StepBuilder::exclusive)
    /// declares: for part of a step, or in a cleanup.
    ///
    /// The wait counts toward the caller's time limit.
    ///
    /// A lane does not queue behind itself. Once a step has ended and its guard lives on, as with
    /// [`keep`](Self::keep), the key is lent to whatever else in the lane asks for it or declares
    /// it. Borrowers exclude each other as usual. A cleanup that runs before a retry is lent a key
    /// that the failed attempt still holds exclusively.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("tags");
    /// plan.step("tag", async |cx| {
    ///     cx.defer("untag", async |cx| {
    ///         let _cluster = cx.exclusive("cluster").await?;
    ///         Ok(())
    ///     });
    ///     Ok(())
    /// })
    /// .exclusive(|_| "cluster");
    /// ```
    ///
    /// # Errors
    ///
    /// If this attempt or cleanup already holds or awaits a key, if this is a hook and its lane
    /// does, or if the context is cancelled. Also where [child lanes](Self::run) could deadlock.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in the queue.
    pub async fn exclusive(&self, key: impl Into<String>) -> Result<KeyGuard, LockError> {
        exclusive(self.raw(), key.into().into()).await
    }
}

async fn exclusive(cx: &RawCx, key: Arc<str>) -> Result<KeyGuard, LockError> {
    let (lane, scope) = (cx.lane(), cx.scope());
    let guard = |ticket| KeyGuard { lane: Arc::downgrade(lane), ticket };
    let is_cleanup = cx.actor().origin == Origin::Cleanup;
    match lane.with(|parts| parts.keys.ask(&key, scope, is_cleanup)) {
        Some(KeyAnswer::Lend) => {
            let key = Some((key, Access::Exclusive));
            return Ok(guard(lane.with(|parts| parts.keys.add(scope.id(), key, HoldKind::Lent))));
        }
        Some(KeyAnswer::Refuse(held)) => {
            return Err(LockError::AlreadyHolding { key: key.to_string(), held: held.to_string() });
        }
        Some(KeyAnswer::RefuseHost) => {
            return Err(LockError::LanesRunning { key: key.to_string() });
        }
        Some(KeyAnswer::Queue) | None => {}
    }
    lane.note_key_by_hand();
    let claim = cx.run().keys().claim(key.clone(), Access::Exclusive);
    let kind = if scope.snapshot().is_some() { HoldKind::InHook } else { HoldKind::ByHand };
    match cx.unless_cancelled(acquire(cx, claim, kind)).await.transpose()?.flatten() {
        Some(ticket) => Ok(guard(Some(ticket))),
        None => Err(LockError::Cancelled { key: key.to_string(), reason: cx.cancellation_hint() }),
    }
}
