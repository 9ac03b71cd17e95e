//! Taking a key or a concurrency slot, whether a step declared it or code asks for it by hand.

use std::fmt;
use std::pin::pin;
use std::sync::{Arc, Weak};

use futures::future::{Either, pending, poll_immediate, select};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::awaiting::Awaiting;
use super::context::{Cx, RawCx};
use super::held_keys::{HoldKind, HostAnswer, KeyAnswer, Loan};
use super::mail::Mail;
use super::scope::Ticket;
use super::shared::{Host, LaneShared};
use crate::report::{ActivityKind, LaneId, Origin, Status};
use crate::runtime::{Access, Claim, Holder, Lock, Permit};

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
        match lane.if_any(|state| state.keys.give_back(ticket)) {
            // Waiting for the snapshot's end would keep the key from the snapshot's other hooks.
            Some(HoldKind::InHook | HoldKind::Lent) => {
                lane.if_any(|state| state.keys.remove(ticket));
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
    /// A key that a task holds is waited for, not lent. So is one whose guard outlives a step which
    /// started a task and neither kept nor returned a value.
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
    match lane.with(|state| state.keys.ask(&key, scope, is_cleanup)) {
        Some(KeyAnswer::Lend) => {
            let key = Some((key, Access::Exclusive));
            return Ok(guard(lane.with(|state| state.keys.add(scope.id(), key, HoldKind::Lent))));
        }
        Some(KeyAnswer::Refuse(held)) => {
            return Err(LockError::AlreadyHolding { key: key.to_string(), held: held.to_string() });
        }
        Some(KeyAnswer::RefuseHost) => {
            return Err(LockError::LanesRunning { key: key.to_string() });
        }
        Some(KeyAnswer::Queue) | None => {}
    }

    let claim = cx.run().keys().claim(key.clone(), Access::Exclusive);
    let kind = if scope.snapshot().is_some() { HoldKind::InHook } else { HoldKind::ByHand };
    match cx.unless_cancelled(acquire(cx, claim, kind)).await.transpose()?.flatten() {
        Some(ticket) => Ok(guard(Some(ticket))),
        None => Err(LockError::Cancelled { key: key.to_string(), reason: cx.cancellation_hint() }),
    }
}

/// Why [`Cx::exclusive`](crate::Cx::exclusive), or a step that declares a key, did not take it.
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
    /// An ancestor of this child lane holds another key, or shares the one that it wants alone.
    #[error(
        "cannot take lock '{key}' while {ancestor} holds '{held}', which could deadlock: declare it at least as strongly on the step that runs the child lanes"
    )]
    #[non_exhaustive]
    HeldByAncestor {
        /// The key that was asked for.
        key: String,
        /// The key that is held.
        held: String,
        /// The lane that holds it.
        ancestor: LaneId,
    },
    /// It was asked for by a step whose child lanes are running, or by a hook of their parent or of
    /// a setup. Those other lanes may hold the key, and wait for the one that asks.
    #[error("cannot take lock '{key}' while other lanes run within this one, which could deadlock")]
    #[non_exhaustive]
    LanesRunning {
        /// The key that was asked for.
        key: String,
    },
    /// A lane has kept it for an hour while waiting for this one at a barrier. Or, in a distributed run, a process
    /// that was lost holds it, or this one has lost the server.
    #[error("{reason}")]
    #[non_exhaustive]
    Unavailable {
        /// The key that was asked for, or `None` for a slot of a step's concurrency.
        key: Option<String>,
        /// The whole message.
        reason: String,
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

/// Takes a key or slot that the step declared. The lane releases it.
pub(crate) async fn acquire_declared(cx: &RawCx, claim: Claim) -> Result<(), LockError> {
    match acquire(cx, claim, HoldKind::Declared).await {
        // The lane is about to cancel the step, which has not failed.
        Err(LockError::Unavailable { .. }) if cx.run().is_cut_off() => pending().await,
        taken => taken.map(drop),
    }
}

/// Gives `None` if the lane has ended.
pub(super) async fn acquire(
    cx: &RawCx,
    claim: Claim,
    kind: HoldKind,
) -> Result<Option<Ticket>, LockError> {
    let key = claim.key();
    let Some((name, access)) = key.clone().filter(|_| cx.lane().hosts().next().is_some()) else {
        return queue(cx, claim, Vec::new(), key, kind).await;
    };
    let (loans, permits) = match loan_of_host(cx.lane(), &name, access)? {
        Some(loan) => loan,
        None => {
            let own = queue(cx, claim, Vec::new(), key.clone(), kind);
            match select(Box::pin(own), Box::pin(until_a_host_keeps(cx.lane(), &name, access)))
                .await
            {
                Either::Left((ticket, _)) => return ticket,
                Either::Right((loan, _)) => loan?,
            }
        }
    };
    Box::pin(queue(cx, Claim::loan(loans, access), permits, key, kind)).await
}

/// Completes if a host comes to keep a key, since it would then hold that until this lane has ended.
async fn until_a_host_keeps(
    lane: &LaneShared,
    key: &Arc<str>,
    access: Access,
) -> Result<Loan, LockError> {
    let of_host = |host: &Host| host.lane.with(|state| state.keys.lending_started());
    let notifies: Vec<_> = lane.hosts().filter_map(of_host).collect();
    loop {
        let mut changed: FuturesUnordered<_> = notifies.iter().map(|it| it.notified()).collect();
        if let Some(loan) = loan_of_host(lane, key, access)? {
            return Ok(loan);
        }
        if changed.next().await.is_none() {
            return pending().await;
        }
    }
}

/// The nearest host that holds any key decides, since it lets go of none before its guests end.
fn loan_of_host(
    lane: &LaneShared,
    key: &Arc<str>,
    access: Access,
) -> Result<Option<Loan>, LockError> {
    for Host { lane, state } in lane.hosts() {
        let attempt = state.attempt().map(|attempt| attempt.id);
        match lane.if_any(|state| state.keys.ask_as_guest(attempt, key, access)) {
            HostAnswer::HoldsNone => {}
            HostAnswer::Lend(loan) => return Ok(Some(loan)),
            // Nobody waits for what the outermost setup keeps, because every lane is lent it.
            HostAnswer::Holds(_) if attempt.is_none() && lane.run().depth() == 0 => {}
            HostAnswer::Holds(held) => {
                let (key, held, ancestor) = (key.to_string(), held.to_string(), lane.id().clone());
                return Err(LockError::HeldByAncestor { key, held, ancestor });
            }
        }
    }
    Ok(None)
}

/// `lent` are the permits of the host whose loan `claim` is on, if it is on one.
async fn queue(
    cx: &RawCx,
    claim: Claim,
    mut lent: Vec<Arc<Permit>>,
    key: Option<(Arc<str>, Access)>,
    kind: HoldKind,
) -> Result<Option<Ticket>, LockError> {
    let (lane, lock) = (cx.lane(), claim.lock().clone());
    let Some(ticket) = lane.with(|state| state.keys.add(cx.scope().id(), key.clone(), kind)) else {
        return Ok(None);
    };
    let mut queued = Queued(cx, Some(ticket));
    let parents = lane.hosts().filter(|host| host.state.attempt().is_some());
    let ancestor = parents.last().map(|host| host.lane.id().clone());
    let holder = Holder { lane: lane.id().clone(), by: cx.actor(), ancestor };
    let (name, access) = key.clone().unzip();
    let own = pin!(claim.acquire(holder.clone()).map(|permit| {
        lent.push(Arc::new(permit?));
        Ok(lent)
    }));
    let borrowed = pin!(borrow(cx, key, holder));
    let mut granted = select(own, borrowed).map(|first| first.factor_first().0);
    let permits = match poll_immediate(&mut granted).await {
        Some(permits) => permits,
        None => {
            let awaiting = Awaiting::begin(cx, ActivityKind::Queue, lock.clone(), &lock.describe());
            let permits =
                select(granted, Box::pin(deadlock(cx, &lock, access))).await.factor_first().0;
            awaiting.end(if permits.is_ok() { Status::Passed } else { Status::Failed });
            permits
        }
    };
    let permits = permits
        .map_err(|reason| LockError::Unavailable { key: name.map(|it| it.to_string()), reason })?;
    Ok(queued.1.take_if(|_| lane.if_any(|state| state.keys.grant(ticket, permits))))
}

/// Fails if a step waits for a key whose holder waits for that step's lane.
async fn deadlock<O>(cx: &RawCx, lock: &Lock, access: Option<Access>) -> Result<O, String> {
    let id = cx.lane().id();
    // A task may wait on a clone of the step's context.
    let step = cx.scope().attempt().filter(|it| it.id == cx.lane().polled()).map(|it| it.step);
    let Some((step, access)) = step.zip(access) else { return pending().await };
    Err(lock.deadlock(id, access, |barrier| id.outline.graph.is_ancestor(step, barrier)).await)
}

/// Completes if the lane keeps the key, or comes to, since its queue would then never move.
async fn borrow(
    cx: &RawCx,
    key: Option<(Arc<str>, Access)>,
    holder: Holder,
) -> Result<Vec<Arc<Permit>>, String> {
    let notify = cx.lane().with(|state| state.keys.lending_started());
    let (Some((key, access)), Some(notify)) = (key, notify) else { return pending().await };
    loop {
        let changed = pin!(notify.notified());
        let Some((loans, mut permits)) = cx.lane().if_any(|state| state.keys.lender(&key)) else {
            changed.await;
            continue;
        };
        let loan = pin!(Claim::loan(loans, access).acquire(holder.clone()));
        if let Either::Left((permit, _)) = select(loan, changed).await {
            permits.push(Arc::new(permit?));
            return Ok(permits);
        }
    }
}

/// Withdraws a hold if the wait for it is dropped.
struct Queued<'a>(&'a RawCx, Option<Ticket>);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        if let Some(ticket) = self.1 {
            self.0.lane().if_any(|state| state.keys.remove(ticket));
        }
    }
}
