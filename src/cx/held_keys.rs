//! The keys and concurrency slots that a lane holds or awaits.
//!
//! Permits stay here, not with user code. So a key outlives the failed step that took it until the
//! snapshot is done, and a leaked guard cannot block other lanes for good.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::Notify;

use super::scope::{Scope, ScopeId, Ticket, tickets_of};
use super::shared::LaneShared;
use crate::runtime::{Access, Barrier, Lock, Permit};
use crate::shape::StepIndex;

#[derive(Default)]
pub(crate) struct HeldKeys {
    /// Boxed, since the map makes room for eleven at once and a lane seldom has two.
    holds: BTreeMap<Ticket, Box<Hold>>,
    tickets: u64,
    /// Tells those who queue for a key that the lane has come to keep one.
    kept: Option<Arc<Notify>>,
    /// For each run of guests that is under way, the attempt that started it. A setup's has none.
    hosting: Vec<Option<ScopeId>>,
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
    /// Whether its guard is dropped, and it is held only for its taker's child lanes.
    is_for_guests: bool,
    /// Whether the lane keeps it beyond its taker's end, and so lends it.
    is_kept: bool,
    /// The lock of its borrowers, once it has had one.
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
    /// Its lane has guests, which may hold the key and be waiting for this scope.
    RefuseHost,
}

/// The lock of those who borrow a key, and the permits that they must keep.
pub(crate) type Loan = (Arc<Lock>, Vec<Arc<Permit>>);

/// What a host says to a guest that asks for a key.
#[derive(Default)]
pub(crate) enum HostAnswer {
    #[default]
    HoldsNone,
    Lend(Loan),
    /// It holds this key, which is another or is held less strongly.
    Holds(Arc<str>),
}

impl HeldKeys {
    /// `is_cleanup` is false for what a cleanup started.
    pub(crate) fn ask(&self, key: &Arc<str>, scope: &Scope, is_cleanup: bool) -> KeyAnswer {
        let is_hook = scope.snapshot().is_some();
        if self.hosting.iter().any(|&by| is_hook || by == Some(scope.id())) {
            return KeyAnswer::RefuseHost;
        }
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
        let hold = Hold {
            key,
            kind,
            permits: Vec::new(),
            is_stored: false,
            is_for_guests: false,
            is_kept: false,
            loans: None,
        };
        self.holds.insert((scope, self.tickets), Box::new(hold));
        (scope, self.tickets)
    }

    /// Says whether the hold was still there.
    pub(crate) fn grant(&mut self, ticket: Ticket, permits: Vec<Arc<Permit>>) -> bool {
        self.holds.get_mut(&ticket).map(|hold| hold.permits = permits).is_some()
    }

    /// Notes that a guard was dropped, and gives how its key was held. That is `None` if the key is
    /// not to be released yet, because child lanes run under it.
    pub(crate) fn give_back(&mut self, ticket: Ticket) -> Option<HoldKind> {
        let hold = self.holds.get_mut(&ticket)?;
        hold.is_for_guests = self.hosting.contains(&Some(ticket.0));
        (!hold.is_for_guests).then(|| std::mem::replace(&mut hold.kind, HoldKind::Returned))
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
        let declared =
            self.holds.range(tickets).filter(|(_, hold)| hold.kind == HoldKind::Declared);
        let tickets: Vec<_> = declared.map(|(ticket, _)| *ticket).collect();
        tickets.iter().filter_map(|ticket| self.holds.remove_entry(ticket)).collect()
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
            if is_kept {
                hold.is_kept = true;
                self.kept.iter().for_each(|notify| notify.notify_waiters());
            }
        }
    }

    /// Notified whenever the lane starts lending a key.
    pub(crate) fn lending_started(&mut self) -> Arc<Notify> {
        self.kept.get_or_insert_default().clone()
    }

    /// The loan of that key, if the lane keeps it.
    pub(crate) fn lender(&mut self, key: &Arc<str>) -> Option<Loan> {
        let lenders = self.holds.values_mut().filter(|hold| hold.lends() && hold.is_of(key));
        // A borrower that keeps it in turn is the one to ask.
        Some(lenders.max_by_key(|hold| hold.permits.len())?.lend(key))
    }

    /// Answers a guest of `attempt`, or of a setup. It goes by the holds that may outlast the guest.
    pub(crate) fn ask_as_guest(
        &mut self,
        attempt: Option<ScopeId>,
        key: &Arc<str>,
        access: Access,
    ) -> HostAnswer {
        let outlasting = self.holds.iter_mut().filter(|((scope, _), hold)| {
            hold.lends() || (Some(*scope) == attempt && hold.kind != HoldKind::Returned)
        });
        let keys = outlasting.filter_map(|(_, hold)| Some((hold.key.clone()?, hold)));
        match keys.max_by_key(|(_, hold)| (hold.is_of(key), hold.permits.len())) {
            None => HostAnswer::HoldsNone,
            // Exclusive sorts first.
            Some(((held, how), hold))
                if held == *key && how <= access && !hold.permits.is_empty() =>
            {
                HostAnswer::Lend(hold.lend(key))
            }
            Some(((held, _), _)) => HostAnswer::Holds(held),
        }
    }

    pub(crate) fn begin_hosting(&mut self, attempt: Option<ScopeId>) {
        self.hosting.push(attempt);
    }

    /// Gives the holds that are now to be released.
    pub(crate) fn end_hosting(&mut self, attempt: Option<ScopeId>) -> Vec<Ticket> {
        if let Some(at) = self.hosting.iter().position(|&by| by == attempt) {
            self.hosting.swap_remove(at);
        }
        let holds = attempt.into_iter().flat_map(|attempt| self.holds.range(tickets_of(attempt)));
        let mut due: Vec<_> =
            holds.filter(|(_, hold)| hold.is_for_guests).map(|(&ticket, _)| ticket).collect();
        due.retain(|&ticket| self.give_back(ticket).is_some());
        due
    }
}

impl Hold {
    fn lends(&self) -> bool {
        self.kind == HoldKind::ByHand && self.is_kept
    }

    fn lend(&mut self, key: &str) -> Loan {
        (self.loans.get_or_insert_with(|| Lock::for_loans(key)).clone(), self.permits.clone())
    }

    fn is_of(&self, key: &Arc<str>) -> bool {
        self.key.as_ref().is_some_and(|(held, _)| held == key)
    }

    fn is_held_by_hand(&self) -> bool {
        self.kind == HoldKind::ByHand && !self.permits.is_empty()
    }
}

pub(crate) struct KeysAtBarrier(Vec<Arc<Permit>>);

impl Drop for KeysAtBarrier {
    fn drop(&mut self) {
        self.0.iter().for_each(|permit| permit.set_barrier(None));
    }
}

impl LaneShared {
    /// Starts lending the keys whose guards have outlived a scope.
    #[inline]
    pub(crate) fn scope_ended(&self, scope: ScopeId, has_tasks: impl FnOnce() -> bool) {
        if self.if_any(|state| state.keys.holds.range(tickets_of(scope)).next().is_some()) {
            let has_tasks = has_tasks();
            self.if_any(|state| state.keys.start_lending(scope, has_tasks));
        }
    }

    /// Lets those who queue for the keys that it keeps see that it waits at a barrier, until this is dropped.
    pub(crate) fn keep_keys_at(&self, barrier: &Arc<Barrier>, step: StepIndex) -> KeysAtBarrier {
        let kept: Vec<_> = self.if_any(|state| {
            let holds = state.keys.holds.values().filter(|hold| hold.lends());
            holds.filter_map(|hold| hold.permits.last().cloned()).collect()
        });
        kept.iter().for_each(|permit| permit.set_barrier(Some((barrier, step))));
        KeysAtBarrier(kept)
    }

    /// Releases what one attempt declared, or what any did.
    pub(crate) fn unlock_declared(&self, of: Option<ScopeId>) {
        drop(self.if_any(|state| state.keys.remove_declared(of)));
    }
}
