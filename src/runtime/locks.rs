//! Fair locks that know who holds them: read-write ones by key, and a step's concurrency slots.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::guard::lock;
use crate::report::{Actor, LaneId};
use crate::text::Count;

/// A key's permits. A reader takes one and a writer all, and the semaphore serves them in order.
const PERMITS: u32 = u32::MAX >> 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Exclusive,
    Shared,
}

#[derive(Clone, Debug)]
pub(crate) struct Holder {
    pub(crate) lane: LaneId,
    pub(crate) by: Actor,
}

#[derive(Debug)]
pub(crate) struct Lock {
    /// What a waiter is said to be queued for.
    title: String,
    semaphore: Arc<Semaphore>,
    holders: Mutex<Holders>,
}

#[derive(Debug, Default)]
struct Holders {
    current: BTreeMap<u64, Holder>,
    tickets: u64,
    /// The latest to let go. When one limit stops holder and waiters alike, the holder may be
    /// gone by the time that a waiter asks who kept it waiting.
    previous: Option<Holder>,
}

impl Lock {
    fn new(title: String, permits: usize) -> Arc<Self> {
        let semaphore = Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)));
        Arc::new(Self { title, semaphore, holders: Mutex::default() })
    }

    pub(crate) fn slots(step: &str, at_once: usize) -> Arc<Self> {
        Self::new(format!("a concurrency slot of step '{step}' ({at_once} at once)"), at_once)
    }

    /// A lock for those who borrow a key from one holder, so that they exclude each other.
    pub(crate) fn for_loans(key: &str) -> Arc<Self> {
        Self::new(format!("lock '{key}'"), PERMITS as usize)
    }

    /// What a waiter is waiting for.
    pub(crate) fn describe(&self) -> String {
        let holders = lock(&self.holders);
        let mut text = format!("queued for {}", self.title);
        if let Some(Holder { lane, by }) =
            holders.current.values().next().or(holders.previous.as_ref())
        {
            text += &format!(", held by {by} of {lane}");
        }
        if holders.current.len() > 1 {
            text += &format!(" and {}", Count(holders.current.len() - 1, "other"));
        }
        text
    }
}

/// The locks of the keys that are held or awaited, each with its number of claims.
#[derive(Debug, Default)]
pub(crate) struct KeyTable(Mutex<HashMap<Arc<str>, Claimed>>);

type Claimed = (Arc<Lock>, usize);

impl KeyTable {
    pub(crate) fn claim(self: &Arc<Self>, key: Arc<str>, access: Access) -> Claim {
        let mut table = lock(&self.0);
        let new = || (Lock::new(format!("lock '{key}'"), PERMITS as usize), 0);
        let (lock, claims) = table.entry(key.clone()).or_insert_with(new);
        *claims += 1;
        let permits = if access == Access::Exclusive { PERMITS } else { 1 };
        Claim { lock: lock.clone(), permits, key: Some((self.clone(), key)) }
    }
}

/// An interest in a lock, from joining its queue until letting go.
#[derive(Debug)]
pub(crate) struct Claim {
    lock: Arc<Lock>,
    permits: u32,
    key: Option<(Arc<KeyTable>, Arc<str>)>,
}

impl Claim {
    pub(crate) fn slot(lock: Arc<Lock>) -> Self {
        Self { lock, permits: 1, key: None }
    }

    pub(crate) fn loan(lock: Arc<Lock>, access: Access) -> Self {
        Self { lock, permits: if access == Access::Exclusive { PERMITS } else { 1 }, key: None }
    }

    pub(crate) fn lock(&self) -> &Arc<Lock> {
        &self.lock
    }

    pub(crate) fn key(&self) -> Option<(Arc<str>, Access)> {
        let access = if self.permits == PERMITS { Access::Exclusive } else { Access::Shared };
        self.key.as_ref().map(|(_, key)| (key.clone(), access))
    }

    /// Joins the queue when first polled, and leaves it when dropped.
    pub(crate) async fn acquire(self, holder: Holder) -> Permit {
        // Outside the budget, or a lane that has spent it would lose its place to later ones.
        let queued = self.lock.semaphore.clone().acquire_many_owned(self.permits);
        let permit = tokio::task::unconstrained(queued).await.expect("locks are never closed");
        let mut holders = lock(&self.lock.holders);
        holders.tickets += 1;
        let ticket = holders.tickets;
        holders.current.insert(ticket, holder);
        drop(holders);
        Permit { _permit: permit, ticket, claim: self }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some((keys, key)) = &self.key else { return };
        let mut table = lock(&keys.0);
        let Some((_, claims)) = table.get_mut(key) else { return };
        *claims -= 1;
        if *claims == 0 {
            table.remove(key);
            let left = table.len();
            if table.capacity() > 8 * left.max(8) {
                table.shrink_to(2 * left);
            }
        }
    }
}

/// A lock that is held.
#[derive(Debug)]
pub(crate) struct Permit {
    _permit: OwnedSemaphorePermit,
    ticket: u64,
    claim: Claim,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut holders = lock(&self.claim.lock.holders);
        holders.previous = holders.current.remove(&self.ticket);
    }
}
