//! What each scope is waiting for, so that a timeout can say it.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;

use crate::cx::scope::{ScopeId, Ticket, tickets_of};
use crate::error::Wording;
use crate::report::Nanos;
use crate::runtime::{Barrier, Lock};

/// How many waits inside each other a timeout tells of.
const DEPTH: usize = 3;

/// Something that can be waited for.
pub(crate) trait Awaited: Send + Sync {
    /// How the wait stands, as the end of a sentence that begins "timed out while".
    fn describe(&self, now: Nanos) -> Wording;

    /// Where the user's code began to wait.
    fn location(&self) -> Option<&'static Location<'static>> {
        None
    }
}

impl Awaited for Lock {
    fn describe(&self, _: Nanos) -> Wording {
        Lock::describe(self).into()
    }
}

impl Awaited for Barrier {
    fn describe(&self, _: Nanos) -> Wording {
        Barrier::describe(self).into()
    }
}

#[derive(Default)]
pub(crate) struct AwaitedList {
    waits: BTreeMap<Ticket, Arc<dyn Awaited>>,
    begun: u64,
}

impl AwaitedList {
    pub(crate) fn begin(&mut self, scope: ScopeId, awaited: Arc<dyn Awaited>) -> Ticket {
        self.begun += 1;
        self.waits.insert((scope, self.begun), awaited);
        (scope, self.begun)
    }

    pub(crate) fn end(&mut self, ticket: Ticket) -> Option<Arc<dyn Awaited>> {
        self.waits.remove(&ticket)
    }

    /// What a scope is waiting for, the latest first.
    pub(crate) fn by(&self, scope: ScopeId) -> Vec<Arc<dyn Awaited>> {
        let waits = self.waits.range(tickets_of(scope)).rev().take(DEPTH);
        waits.map(|(_, awaited)| awaited.clone()).collect()
    }
}
