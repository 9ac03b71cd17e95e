//! The keys and concurrency slots that a lane holds or awaits.
//!
//! Permits stay here, not with user code. So a key outlives the failed step that took it until the
//! snapshot is done, and a leaked guard cannot block other lanes for good.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;

use crate::cx::scope::{Scope, ScopeId, Ticket, tickets_of};
use crate::runtime::{Access, Lock, Permit};

#[derive(Default)]
pub(crate) struct HeldKeys {
    /// Boxed, since the map makes room for eleven at once and a lane seldom has two.
    holds: BTreeMap<Ticket, Box<Hold>>,
    tickets: u64,
    /// Tells those who queue for a key that the lane has come to keep one.
    kept: Option<Arc<Notify>>,
}

/// Dropping it releases its key, which wakes other lanes: do that outside the lane's lock.
pub(crate) struct Hold {
    /// `None` for a concurrency slot.
    key: Option<(Arc<str>, Access)>,
    kind: HoldKind,
    /// Empty while queued. A borrower also has its lenders', so the key outlasts their guards.
    permits: Vec<Arc<Permit>>,
    /// Whether its taker has since given the lane a value, which may hold the guard.
    is_stored: bool,
    /// Present once the lane keeps it beyond its taker's end, and so lends it.
    loans: Option<Arc<Lock>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HoldKind {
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

/// What a scope that asks for a key by hand may do.
pub(crate) enum KeyAnswer {
    Queue,
    /// Its lane holds the key, and would wait for this scope before letting go.
    Lend,
    /// Waiting while this other key is held could deadlock.
    Refuse(Arc<str>),
}

impl HeldKeys {
    /// `is_cleanup` is false for what a cleanup started.
    pub(crate) fn ask(&self, key: &Arc<str>, scope: &Scope, is_cleanup: bool) -> KeyAnswer {
        let keys_of = |scope| {
            let holds = self.holds.range(tickets_of(scope)).map(|(_, hold)| hold);
            holds.filter(|hold| hold.kind != HoldKind::Returned).filter_map(|hold| hold.key.clone())
        };
        let of_lane = scope.snapshot().map(|_| self.holds.values()).into_iter().flatten();
        let of_lane = of_lane.filter(|hold| hold.kind != HoldKind::InHook);
        let of_lane = of_lane.filter_map(|hold| hold.key.clone());
        if let Some((held, _)) = keys_of(scope.id()).chain(of_lane).next() {
            return KeyAnswer::Refuse(held);
        }
        if !is_cleanup {
            return KeyAnswer::Queue;
        }
        let is_final = scope.owner() == scope.id();
        let mut earlier = self.holds.range(..(scope.id(), 0)).map(|(_, hold)| hold);
        if is_final && earlier.any(|hold| hold.is_of(key) && hold.is_held_by_hand()) {
            return KeyAnswer::Lend;
        }
        if keys_of(scope.owner()).any(|(held, access)| held == *key && access == Access::Exclusive)
        {
            return KeyAnswer::Lend;
        }
        keys_of(scope.owner()).next().map_or(KeyAnswer::Queue, |(held, _)| KeyAnswer::Refuse(held))
    }

    /// Notes a hold that has no permit yet.
    pub(crate) fn add(
        &mut self,
        scope: ScopeId,
        key: Option<(Arc<str>, Access)>,
        kind: HoldKind,
    ) -> Ticket {
        self.tickets += 1;
        let hold = Hold { key, kind, permits: Vec::new(), is_stored: false, loans: None };
        self.holds.insert((scope, self.tickets), Box::new(hold));
        (scope, self.tickets)
    }

    /// Says whether the hold was still there.
    pub(crate) fn grant(&mut self, ticket: Ticket, permits: Vec<Arc<Permit>>) -> bool {
        self.holds.get_mut(&ticket).map(|hold| hold.permits = permits).is_some()
    }

    /// Notes that a guard was dropped, and gives how its key was held.
    pub(crate) fn give_back(&mut self, ticket: Ticket) -> Option<HoldKind> {
        Some(std::mem::replace(&mut self.holds.get_mut(&ticket)?.kind, HoldKind::Returned))
    }

    pub(crate) fn remove(&mut self, ticket: Ticket) -> Option<Box<Hold>> {
        self.holds.remove(&ticket)
    }

    /// Takes what one attempt declared, or what any did.
    pub(crate) fn remove_declared(&mut self, of: Option<ScopeId>) -> Vec<(Ticket, Box<Hold>)> {
        if self.holds.is_empty() {
            return Vec::new();
        }
        let tickets = of.map_or((0, 0)..=(ScopeId::MAX, u64::MAX), tickets_of);
        self.holds.extract_if(tickets, |_, hold| hold.kind == HoldKind::Declared).collect()
    }

    /// Notes that a scope has given the lane a value to keep.
    pub(crate) fn note_stored(&mut self, scope: ScopeId) {
        self.holds.range_mut(tickets_of(scope)).for_each(|(_, hold)| hold.is_stored = true);
    }

    /// Lends from now on the keys whose guards have outlived a scope. One that the scope seems to
    /// have handed to a task is not lent, since that task is using it and will let go.
    pub(crate) fn start_lending(&mut self, scope: ScopeId, has_tasks: bool) {
        for (_, hold) in self.holds.range_mut(tickets_of(scope)) {
            let is_kept = hold.is_held_by_hand() && (hold.is_stored || !has_tasks);
            if let Some((key, _)) = hold.key.as_ref().filter(|_| is_kept) {
                hold.loans = Some(Lock::for_loans(key));
                self.kept.iter().for_each(|notify| notify.notify_waiters());
            }
        }
    }

    /// Notified whenever the lane starts lending a key.
    pub(crate) fn lending_started(&mut self) -> Arc<Notify> {
        self.kept.get_or_insert_default().clone()
    }

    /// If the lane lends that key: the lock of its borrowers, and the permits that they must keep.
    pub(crate) fn lender(&self, key: &Arc<str>) -> Option<(Arc<Lock>, Vec<Arc<Permit>>)> {
        let lends = |hold: &Hold| hold.kind == HoldKind::ByHand && hold.loans.is_some();
        let lenders = self.holds.values().filter(|hold| lends(hold) && hold.is_of(key));
        // A borrower that keeps it in turn is the one to ask.
        let lender = lenders.max_by_key(|hold| hold.permits.len())?;
        Some((lender.loans.clone()?, lender.permits.clone()))
    }
}

impl Hold {
    fn is_of(&self, key: &Arc<str>) -> bool {
        self.key.as_ref().is_some_and(|(held, _)| held == key)
    }

    fn is_held_by_hand(&self) -> bool {
        self.kind == HoldKind::ByHand && !self.permits.is_empty()
    }
}
