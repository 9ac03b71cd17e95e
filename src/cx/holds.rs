//! The locks that a lane holds or awaits.
//!
//! Permits stay in the lane's state, not with user code. So a key outlives the failed step that
//! took it until the snapshot is done, and a leaked guard cannot block other lanes for good.

use std::fmt;
use std::ops::RangeInclusive;
use std::pin::pin;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::{Either, pending, poll_immediate, select};

use super::context::Cx;
use super::core::{Core, KEY_BY_HAND, Mail, State};
use super::scope::{RawCx, ScopeId};
use crate::report::{ActivityKind, Origin, Status};
use crate::sync::{Access, Claim, Holder, Lock, Permit};

/// Identifies something that a scope has in the lane's state. A scope's tickets sort together.
pub(crate) type Ticket = (ScopeId, u64);

pub(super) fn of_scope(scope: ScopeId) -> RangeInclusive<Ticket> {
    (scope, 0)..=(scope, u64::MAX)
}

pub(crate) struct Hold {
    /// `None` for a concurrency slot.
    key: Option<(Arc<str>, Access)>,
    kind: Kind,
    /// Empty while queued. A borrower also has its lenders', so the key outlasts their guards.
    permits: Vec<Arc<Permit>>,
    /// Whether its taker has since given the lane a value, which may hold the guard.
    is_stored: bool,
    /// Present once the lane keeps it beyond its taker's end, and so lends it.
    loans: Option<Arc<Lock>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// Declared on the step.
    Declared,
    ByHand,
    /// Taken by hand in a hook.
    InHook,
    /// Lent to a cleanup by another hold of its lane, which keeps the permit.
    Lent,
    /// Its guard is dropped, and the lane is about to release it.
    Returned,
}

/// Why [`Cx::exclusive`] did not take a key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// Waiting for one key while holding another could deadlock.
    #[error(
        "cannot take lock '{key}' while holding '{held}', which could deadlock: declare both on the step"
    )]
    #[non_exhaustive]
    AlreadyHolding {
        /// The key that was asked for.
        key: String,
        /// The key that is held.
        held: String,
    },
    /// The context was cancelled first.
    #[error("gave up on lock '{key}': {reason}")]
    #[non_exhaustive]
    Cancelled {
        /// The key that was asked for.
        key: String,
        /// Whose context it was.
        reason: String,
    },
}

/// Holds a key from [`Cx::exclusive`].
///
/// Dropping it releases the key, though not while its lane takes a snapshot. The key is released
/// at the latest when the lane ends.
#[must_use = "the key is released when this is dropped"]
pub struct KeyGuard {
    core: Weak<Core>,
    /// `None` if the lane had ended.
    ticket: Option<Ticket>,
}

impl Drop for KeyGuard {
    fn drop(&mut self) {
        let (Some(core), Some(ticket)) = (self.core.upgrade(), self.ticket) else { return };
        let returned = |state: &mut State| {
            Some(std::mem::replace(&mut state.holds.get_mut(&ticket)?.kind, Kind::Returned))
        };
        match core.with_existing(returned).flatten() {
            // Waiting for the snapshot's end would keep the key from the snapshot's other hooks.
            Some(Kind::InHook | Kind::Lent) => core.unlock(ticket),
            Some(_) => core.post(Mail::Unlock(ticket)),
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
    /// does, or if the context is cancelled.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future gives up its place in the queue.
    pub async fn exclusive(&self, key: impl Into<String>) -> Result<KeyGuard, LockError> {
        self.raw.exclusive(key.into().into()).await
    }
}

impl RawCx {
    async fn exclusive(&self, key: Arc<str>) -> Result<KeyGuard, LockError> {
        let (core, scope) = (&self.core, &self.scope);
        let guard = |ticket| KeyGuard { core: Arc::downgrade(core), ticket };
        let in_hook = scope.snapshot().is_some();
        let undoing = (self.actor().origin == Origin::Cleanup).then(|| scope.owner());
        // The first key in the way, and whether it can be lent instead.
        let obstacle = core.with_existing(|state| {
            let keys = |scope| {
                state
                    .holds
                    .range(of_scope(scope))
                    .map(|(_, hold)| hold)
                    .filter(|hold| hold.kind != Kind::Returned)
            };
            let of_lane = in_hook.then(|| state.holds.values()).into_iter().flatten();
            let of_lane = of_lane.filter(|hold| hold.kind != Kind::InHook);
            if let Some((held, _)) = keys(scope.id).chain(of_lane).find_map(|hold| hold.key.clone())
            {
                return Some((held, false));
            }
            // A final cleanup that queued behind a guard which its lane has kept would never end.
            let is_kept = |hold: &Hold| {
                let same = hold.key.as_ref().is_some_and(|(held, _)| *held == key);
                same && hold.kind == Kind::ByHand && !hold.permits.is_empty()
            };
            let mut earlier = state.holds.range(..(scope.id, 0));
            if undoing == Some(scope.id) && earlier.any(|(_, hold)| is_kept(hold)) {
                return Some((key.clone(), true));
            }
            let of_attempt: Vec<_> = keys(undoing?).filter_map(|hold| hold.key.clone()).collect();
            let lent = of_attempt.contains(&(key.clone(), Access::Exclusive));
            of_attempt.into_iter().next().map(|(held, _)| (held, lent))
        });
        match obstacle.flatten() {
            Some((_, true)) => {
                return Ok(guard(self.hold(Some((key, Access::Exclusive)), Kind::Lent)));
            }
            Some((held, _)) => {
                return Err(LockError::AlreadyHolding {
                    key: key.to_string(),
                    held: held.to_string(),
                });
            }
            None => {}
        }
        core.flags.fetch_or(KEY_BY_HAND, SeqCst);
        let claim = core.env.keys.claim(key.clone(), Access::Exclusive);
        let kind = if in_hook { Kind::InHook } else { Kind::ByHand };
        match self.unless_cancelled(self.acquire(claim, kind)).await.flatten() {
            Some(ticket) => Ok(guard(Some(ticket))),
            None => {
                Err(LockError::Cancelled { key: key.to_string(), reason: self.cancellation_hint() })
            }
        }
    }

    /// Takes a key or slot that the step declared. [`Core::unlock_declared`] releases it.
    pub(crate) async fn acquire_declared(&self, claim: Claim) {
        self.acquire(claim, Kind::Declared).await;
    }

    /// Notes a hold that has no permit yet. `None` if the lane has ended.
    fn hold(&self, key: Option<(Arc<str>, Access)>, kind: Kind) -> Option<Ticket> {
        self.core.with(|state| {
            let ticket = (self.scope.id, state.serial());
            state.holds.insert(
                ticket,
                Box::new(Hold { key, kind, permits: Vec::new(), is_stored: false, loans: None }),
            );
            ticket
        })
    }

    async fn acquire(&self, claim: Claim, kind: Kind) -> Option<Ticket> {
        /// Withdraws the hold if the wait is dropped.
        struct Queued<'a>(&'a Core, Option<Ticket>);

        impl Drop for Queued<'_> {
            fn drop(&mut self) {
                self.1.into_iter().for_each(|ticket| self.0.unlock(ticket));
            }
        }

        let core = &*self.core;
        let ticket = self.hold(claim.key(), kind)?;
        let mut queued = Queued(core, Some(ticket));
        let (lock, key) = (claim.lock.clone(), claim.key());
        let holder = Holder { lane: core.id.clone(), by: self.actor() };
        let own = pin!(claim.acquire(holder.clone()).map(|permit| vec![Arc::new(permit)]));
        let borrowed = pin!(self.borrow(key, holder));
        let mut granted = select(own, borrowed).map(|first| first.factor_first().0);
        let permit = match poll_immediate(&mut granted).await {
            Some(permit) => permit,
            None => {
                let awaiting = self.awaiting(ActivityKind::Queue, lock.clone(), &lock.describe());
                let permit = granted.await;
                awaiting.end(Status::Passed);
                permit
            }
        };
        core.with(|state| state.holds.get_mut(&ticket).map(|hold| hold.permits = permit))??;
        queued.1.take()
    }

    /// Completes if the lane keeps the key, or comes to, since its queue would then never move.
    async fn borrow(&self, key: Option<(Arc<str>, Access)>, holder: Holder) -> Vec<Arc<Permit>> {
        let notify = self.core.with(|state| state.key_kept.get_or_insert_default().clone());
        let (Some((key, access)), Some(notify)) = (key, notify) else { return pending().await };
        loop {
            let changed = pin!(notify.notified());
            let lender = self.core.with_existing(|state| {
                let kept = state.holds.values().filter(|hold| {
                    hold.kind == Kind::ByHand
                        && hold.key.as_ref().is_some_and(|(held, _)| *held == key)
                });
                // A borrower that keeps it in turn is the one to ask.
                let kept = kept
                    .filter(|hold| hold.loans.is_some())
                    .max_by_key(|hold| hold.permits.len())?;
                Some((kept.loans.clone()?, kept.permits.clone()))
            });
            let Some((loans, mut permits)) = lender.flatten() else {
                changed.await;
                continue;
            };
            let loan = pin!(Claim::loan(loans, access).acquire(holder.clone()));
            if let Either::Left((permit, _)) = select(loan, changed).await {
                permits.push(Arc::new(permit));
                return permits;
            }
        }
    }
}

impl Core {
    /// Notes that a scope has given the lane a value to keep.
    pub(crate) fn scope_stored(&self, scope: ScopeId) {
        if self.flags.load(SeqCst) & KEY_BY_HAND != 0 {
            self.with_existing(|state| {
                state.holds.range_mut(of_scope(scope)).for_each(|(_, hold)| hold.is_stored = true)
            });
        }
    }

    /// Lends from now on the keys whose guards have outlived a scope. One that the scope seems to
    /// have handed to a task is not lent, since that task is using it and will let go.
    #[inline(always)]
    pub(crate) fn scope_ended(&self, scope: ScopeId, has_tasks: impl FnOnce() -> bool) {
        if self.flags.load(SeqCst) & KEY_BY_HAND != 0 {
            self.lend_keys(scope, has_tasks());
        }
    }

    fn lend_keys(&self, scope: ScopeId, has_tasks: bool) {
        self.with_existing(|state| {
            for (_, hold) in state.holds.range_mut(of_scope(scope)) {
                let is_kept = hold.kind == Kind::ByHand && !hold.permits.is_empty();
                if let Some((key, _)) =
                    hold.key.as_ref().filter(|_| is_kept && (hold.is_stored || !has_tasks))
                {
                    hold.loans = Some(Lock::for_loans(key));
                    state.key_kept.iter().for_each(|notify| notify.notify_waiters());
                }
            }
        });
    }

    pub(crate) fn unlock(&self, ticket: Ticket) {
        self.with_existing(|state| state.holds.remove(&ticket));
    }

    /// Releases what one attempt declared, or what any did.
    pub(crate) fn unlock_declared(&self, of: Option<ScopeId>) {
        let tickets = of.map_or((0, 0)..=(ScopeId::MAX, u64::MAX), of_scope);
        self.with_existing(|state| {
            let holds = Some(&mut state.holds).filter(|holds| !holds.is_empty())?;
            let declared = holds.extract_if(tickets, |_, hold| hold.kind == Kind::Declared);
            Some(declared.collect::<Vec<_>>())
        });
    }
}
