//! Queueing for a key or a concurrency slot.

use std::pin::pin;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{Either, pending, poll_immediate, select};

use super::awaiting::Awaiting;
use super::parts::keys::HoldKind;
use super::raw::RawCx;
use super::scope::Ticket;
use crate::report::{ActivityKind, Status};
use crate::runtime::{Access, Claim, Holder, Permit};

/// Takes a key or slot that the step declared. The lane releases it.
pub(crate) async fn acquire_declared(cx: &RawCx, claim: Claim) {
    acquire(cx, claim, HoldKind::Declared).await;
}

/// `None` if the lane has ended.
pub(super) async fn acquire(cx: &RawCx, claim: Claim, kind: HoldKind) -> Option<Ticket> {
    let (lane, lock, key) = (cx.lane(), claim.lock().clone(), claim.key());
    let ticket = lane.with(|parts| parts.keys.add(cx.scope().id(), key.clone(), kind))?;
    let mut queued = Queued(cx, Some(ticket));
    let holder = Holder { lane: lane.id().clone(), by: cx.actor() };
    let own = pin!(claim.acquire(holder.clone()).map(|permit| vec![Arc::new(permit)]));
    let borrowed = pin!(borrow(cx, key, holder));
    let mut granted = select(own, borrowed).map(|first| first.factor_first().0);
    let permits = match poll_immediate(&mut granted).await {
        Some(permits) => permits,
        None => {
            let awaiting = Awaiting::begin(cx, ActivityKind::Queue, lock.clone(), &lock.describe());
            let permits = granted.await;
            awaiting.end(Status::Passed);
            permits
        }
    };
    queued.1.take_if(|_| lane.if_any(|parts| parts.keys.grant(ticket, permits)))
}

/// Completes if the lane keeps the key, or comes to, since its queue would then never move.
async fn borrow(cx: &RawCx, key: Option<(Arc<str>, Access)>, holder: Holder) -> Vec<Arc<Permit>> {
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
            permits.push(Arc::new(permit));
            return permits;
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
