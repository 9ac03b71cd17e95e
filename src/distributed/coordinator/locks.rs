//! The keys and concurrency slots of all the processes. Each serves its queue in order.

use std::collections::{BTreeMap, BTreeSet};

use super::notice::{MemberTicket, TicketAnswers};
use crate::runtime::{LockName, LockShare};

#[derive(Debug, Default)]
pub(super) struct SharedLocks {
    queues: BTreeMap<LockName, SharedQueue>,
    /// The lock of each claim, and its place there.
    claims: BTreeMap<MemberTicket, (LockName, u64)>,
    places: u64,
}

#[derive(Debug, Default)]
struct SharedQueue {
    holders: BTreeMap<u64, SharedClaim>,
    waiters: BTreeMap<u64, SharedClaim>,
    held: usize,
    /// How many of those permits will never come back, and one who has some.
    lost: Option<(usize, String)>,
}

#[derive(Debug)]
struct SharedClaim {
    ticket: MemberTicket,
    share: LockShare,
    holder: String,
    lane: Option<u32>,
}

impl SharedLocks {
    pub(super) fn acquire(
        &mut self,
        ticket: MemberTicket,
        share: LockShare,
        holder: String,
        lane: Option<u32>,
    ) -> TicketAnswers {
        let queue = self.queues.entry(share.lock).or_default();
        if let Some(why) = queue.why_never(share) {
            return vec![(ticket, Err(why))];
        }
        self.places += 1;
        self.claims.insert(ticket, (share.lock, self.places));
        queue.waiters.insert(self.places, SharedClaim { ticket, share, holder, lane });
        queue.serve()
    }

    /// Lets go, or leaves the queue.
    pub(super) fn release(&mut self, ticket: MemberTicket) -> TicketAnswers {
        let Some((lock, place)) = self.claims.remove(&ticket) else { return Vec::new() };
        let Some(queue) = self.queues.get_mut(&lock) else { return Vec::new() };
        queue.waiters.remove(&place);
        queue.held -= queue.holders.remove(&place).map_or(0, |claim| claim.share.permits);
        let answers = queue.serve();
        if queue.holders.is_empty() {
            self.queues.remove(&lock);
        }
        answers
    }

    pub(super) fn release_all(&mut self, member: usize) -> TicketAnswers {
        self.tickets_of(member).into_iter().flat_map(|ticket| self.release(ticket)).collect()
    }

    /// Keeps for good what a lost member holds, since it may still be using that. Those who cannot
    /// do without it fail.
    pub(super) fn lose(&mut self, member: usize) -> TicketAnswers {
        let mut claims = self.claims.split_off(&(member, 0));
        self.claims.append(&mut claims.split_off(&(member + 1, 0)));
        let mut locks = Vec::new();
        for (_, (lock, place)) in claims {
            let Some(queue) = self.queues.get_mut(&lock) else { continue };
            queue.waiters.remove(&place);
            if let Some(claim) = queue.holders.get(&place) {
                queue.lost.get_or_insert((0, claim.holder.clone())).0 += claim.share.permits;
            }
            locks.push(lock);
        }
        locks.sort();
        locks.dedup();
        let mut answers = Vec::new();
        for lock in locks {
            let Some(queue) = self.queues.get_mut(&lock) else { continue };
            for (place, claim) in std::mem::take(&mut queue.waiters) {
                match queue.why_never(claim.share) {
                    Some(why) => answers.push((claim.ticket, Err(why))),
                    None => drop(queue.waiters.insert(place, claim)),
                }
            }
            answers.extend(queue.serve());
        }
        answers
    }

    /// One holder, and how many there are.
    pub(super) fn holders(&self, lock: LockName) -> Option<(String, usize)> {
        let holders = &self.queues.get(&lock)?.holders;
        Some((holders.values().next()?.holder.clone(), holders.len()))
    }

    pub(super) fn is_awaited_by(&self, member: usize) -> bool {
        self.tickets_of(member).iter().any(|ticket| {
            let (lock, place) = &self.claims[ticket];
            self.queues.get(lock).is_some_and(|queue| queue.waiters.contains_key(place))
        })
    }

    /// Adds to `stuck` the lanes that are queued behind one of those, however indirectly.
    pub(super) fn add_lanes_behind(&self, stuck: &mut BTreeSet<u32>) {
        let lanes = |claims: &BTreeMap<u64, SharedClaim>| -> Vec<_> {
            claims.values().filter_map(|claim| claim.lane).collect()
        };
        let mut queues: Vec<_> = self.queues.values().filter(|it| !it.waiters.is_empty()).collect();
        while let Some(at) =
            queues.iter().position(|it| lanes(&it.holders).iter().any(|lane| stuck.contains(lane)))
        {
            stuck.extend(lanes(&queues.swap_remove(at).waiters));
        }
    }

    fn tickets_of(&self, member: usize) -> Vec<MemberTicket> {
        self.claims.range((member, 0)..=(member, u64::MAX)).map(|(ticket, _)| *ticket).collect()
    }
}

impl SharedQueue {
    fn serve(&mut self) -> TicketAnswers {
        let mut answers = Vec::new();
        while let Some(next) = self.waiters.first_entry()
            && self.held + next.get().share.permits <= next.get().share.of
        {
            let (place, claim) = next.remove_entry();
            self.held += claim.share.permits;
            answers.push((claim.ticket, Ok(())));
            self.holders.insert(place, claim);
        }
        answers
    }

    fn why_never(&self, share: LockShare) -> Option<String> {
        let (_, holder) = self.lost.as_ref().filter(|(lost, _)| lost + share.permits > share.of)?;
        Some(format!("it is held by {holder}, which was lost and may still be running"))
    }
}
