//! Queueing for a key or a concurrency slot.

use std::pin::pin;
use std::sync::Arc;

use futures::future::{Either, pending, poll_immediate, select};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use super::awaiting::Awaiting;
use super::lock_error::LockError;
use super::parts::keys::{HoldKind, HostAnswer, Loan};
use super::raw::RawCx;
use super::scope::Ticket;
use super::shared::{Host, LaneShared};
use crate::report::{ActivityKind, Status};
use crate::runtime::{Access, Claim, Holder, Permit};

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
    let of_host = |host: &Host| host.lane.with(|parts| parts.keys.lending_started());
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
        match lane.if_any(|parts| parts.keys.ask_as_guest(attempt, key, access)) {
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
    let Some(ticket) = lane.with(|parts| parts.keys.add(cx.scope().id(), key.clone(), kind)) else {
        return Ok(None);
    };
    let mut queued = Queued(cx, Some(ticket));
    let parents = lane.hosts().filter(|host| host.state.attempt().is_some());
    let ancestor = parents.last().map(|host| host.lane.id().clone());
    let holder = Holder { lane: lane.id().clone(), by: cx.actor(), ancestor };
    let name = key.as_ref().map(|(name, _)| name.clone());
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
            let permits = granted.await;
            awaiting.end(if permits.is_ok() { Status::Passed } else { Status::Failed });
            permits
        }
    };
    let permits = permits
        .map_err(|reason| LockError::Unavailable { key: name.map(|it| it.to_string()), reason })?;
    Ok(queued.1.take_if(|_| lane.if_any(|parts| parts.keys.grant(ticket, permits))))
}

/// Completes if the lane keeps the key, or comes to, since its queue would then never move.
async fn borrow(
    cx: &RawCx,
    key: Option<(Arc<str>, Access)>,
    holder: Holder,
) -> Result<Vec<Arc<Permit>>, String> {
    let notify = cx.lane().with(|parts| parts.keys.lending_started());
    let (Some((key, access)), Some(notify)) = (key, notify) else { return pending().await };
    loop {
        let changed = pin!(notify.notified());
        let Some((loans, mut permits)) = cx.lane().if_any(|parts| parts.keys.lender(&key)) else {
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
            self.0.lane().if_any(|parts| parts.keys.remove(ticket));
        }
    }
}
