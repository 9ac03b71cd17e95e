//! Fair locks that know who holds them: read-write ones by key, and a step's concurrency slots.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::barrier::Barrier;
use super::peers::{LockName, LockShare, PeerGuard, PeerPlan, Peers};
use crate::guard::lock;
use crate::hash;
use crate::limits::DEFAULT_TIMEOUT;
use crate::report::{Actor, LaneId};
use crate::shape::StepIndex;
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
    /// The outermost of its ancestors, if it is a child lane.
    pub(crate) ancestor: Option<LaneId>,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.by, self.lane)
    }
}

#[derive(Debug)]
pub(crate) struct Lock {
    /// What a waiter is said to be queued for.
    title: String,
    queue: LockQueue,
    holders: Mutex<Holders>,
    /// Tells the waiters that a holder has come to a barrier.
    arrivals: Notify,
}

#[derive(Debug)]
enum LockQueue {
    Local(Arc<Semaphore>),
    /// With the lock's name and its number of permits.
    Distributed(Box<(Arc<dyn Peers>, LockName, usize)>),
}

#[derive(Debug, Default)]
struct Holders {
    current: BTreeMap<u64, Holder>,
    /// Those of them that keep it while they wait at a barrier, with its step and their permits.
    at_barriers: BTreeMap<u64, (Arc<Barrier>, StepIndex, u32)>,
    tickets: u64,
    /// The latest to let go. When one limit stops holder and waiters alike, the holder may be
    /// gone by the time that a waiter asks who kept it waiting.
    previous: Option<Holder>,
}

impl Lock {
    fn new(title: String, permits: usize, peers: Option<(&Arc<dyn Peers>, LockName)>) -> Arc<Self> {
        let queue = match peers {
            Some((peers, name)) => LockQueue::Distributed(Box::new((peers.clone(), name, permits))),
            None => LockQueue::Local(Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)))),
        };
        Arc::new(Self { title, queue, holders: Mutex::default(), arrivals: Notify::new() })
    }

    pub(crate) fn slots(
        (step, name): (StepIndex, &str),
        at_once: usize,
        place: Option<&PeerPlan>,
    ) -> Arc<Self> {
        let peers = place.map(|it| (&it.peers, LockName::Slots { plan: it.plan, step }));
        Self::new(
            format!("a concurrency slot of step '{name}' ({at_once} at once)"),
            at_once,
            peers,
        )
    }

    fn for_key(key: &str, peers: Option<&Arc<dyn Peers>>) -> Arc<Self> {
        let peers = peers.map(|peers| (peers, LockName::Key(hash::stable(0, &[key]))));
        Self::new(format!("lock '{key}'"), PERMITS as usize, peers)
    }

    /// A lock for those who borrow a key from one holder, so that they exclude each other.
    pub(crate) fn for_loans(key: &str) -> Arc<Self> {
        Self::for_key(key, None)
    }

    /// What a waiter is waiting for.
    pub(crate) fn describe(&self) -> String {
        let mut text = format!("queued for {}", self.title);
        if let Some((holder, count)) = self.holders() {
            text += &format!(", held by {holder}");
            if count > 1 {
                text += &format!(" and {}", Count(count - 1, "other"));
            }
        }
        text
    }

    /// Completes, with a sentence that says why, if for the default timeout a holder keeps it at a barrier that
    /// `lane` cannot reach without it.
    /// `needs_it` says whether the barrier at that step of the lane comes after the one that asks.
    pub(crate) async fn deadlock(
        &self,
        lane: &LaneId,
        access: Access,
        needs_it: impl Fn(StepIndex) -> bool,
    ) -> String {
        let find = || {
            let holders = lock(&self.holders);
            let (ticket, (barrier, step, permits)) = holders.at_barriers.first_key_value()?;
            let (holder, name) = (&holders.current.get(ticket)?.lane, barrier.name());
            let conflicts = access == Access::Exclusive || *permits == PERMITS;
            (conflicts && barrier.awaits(lane) && needs_it(*step)).then(|| format!(
                "cannot take {}, since {holder} has kept it for an hour while it waits for this lane at barrier '{name}': \
                 drop its guard before the barrier",
                self.title
            ))
        };
        loop {
            let arrival = self.arrivals.notified();
            if find().is_none() {
                arrival.await;
                continue;
            }
            // A task may yet drop the guard, or the waiter may give up.
            tokio::time::sleep(DEFAULT_TIMEOUT).await;
            if let Some(why) = find() {
                return why;
            }
        }
    }

    /// One holder, and how many there are.
    fn holders(&self) -> Option<(String, usize)> {
        if let LockQueue::Distributed(queue) = &self.queue
            && let Some(holders) = queue.0.holders(queue.1)
        {
            return Some(holders);
        }
        let holders = lock(&self.holders);
        let one = holders.current.values().next().or(holders.previous.as_ref())?;
        Some((one.to_string(), holders.current.len()))
    }
}

/// The locks of the keys that are held or awaited, each with its number of claims.
#[derive(Debug)]
pub(crate) struct KeyTable {
    locks: Mutex<HashMap<Arc<str>, Claimed>>,
    peers: Option<Arc<dyn Peers>>,
}

type Claimed = (Arc<Lock>, usize);

impl KeyTable {
    pub(super) fn new(peers: Option<Arc<dyn Peers>>) -> Arc<Self> {
        Arc::new(Self { locks: Mutex::default(), peers })
    }

    pub(crate) fn claim(self: &Arc<Self>, key: Arc<str>, access: Access) -> Claim {
        let mut table = lock(&self.locks);
        let new = || (Lock::for_key(&key, self.peers.as_ref()), 0);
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

    /// Joins the queue when first polled, and leaves it when dropped. Only a lock of a distributed
    /// run can fail, with a sentence that says why.
    pub(crate) async fn acquire(self, holder: Holder) -> Result<Permit, String> {
        let grant = match &self.lock.queue {
            LockQueue::Local(semaphore) => {
                // Outside the budget, or a lane that has spent it would lose its place to later ones.
                let queued = semaphore.clone().acquire_many_owned(self.permits);
                let permit = tokio::task::unconstrained(queued).await;
                Grant::Local { _permit: permit.expect("locks are never closed") }
            }
            LockQueue::Distributed(queue) => {
                let share =
                    LockShare { lock: queue.1, permits: self.permits as usize, of: queue.2 };
                let answer = queue
                    .0
                    .clone()
                    .acquire(
                        share,
                        holder.to_string(),
                        holder.ancestor.as_ref().unwrap_or(&holder.lane),
                    )
                    .await;
                let explain = |why| format!("cannot take {}: {why}", self.lock.title);
                Grant::Distributed { _guard: answer.map_err(explain)? }
            }
        };
        let mut holders = lock(&self.lock.holders);
        holders.tickets += 1;
        let ticket = holders.tickets;
        holders.current.insert(ticket, holder);
        drop(holders);
        Ok(Permit { _grant: grant, ticket, claim: self })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Some((keys, key)) = &self.key else { return };
        let mut table = lock(&keys.locks);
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
    _grant: Grant,
    ticket: u64,
    claim: Claim,
}

impl Permit {
    /// Says that its lane keeps it while it waits at that barrier, or with `None` that the wait is over.
    pub(crate) fn set_barrier(&self, at: Option<(&Arc<Barrier>, StepIndex)>) {
        let Claim { lock: of, permits, .. } = &self.claim;
        let all = &mut lock(&of.holders).at_barriers;
        match at {
            Some((barrier, step)) => all.insert(self.ticket, (barrier.clone(), step, *permits)),
            None => all.remove(&self.ticket),
        };
        of.arrivals.notify_waiters();
    }
}

#[derive(Debug)]
enum Grant {
    Local { _permit: OwnedSemaphorePermit },
    Distributed { _guard: PeerGuard },
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut holders = lock(&self.claim.lock.holders);
        holders.previous = holders.current.remove(&self.ticket);
    }
}
