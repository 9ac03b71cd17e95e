//! What each scope is waiting for, so that a timeout can say it.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;

use crate::cx::scope::{ScopeId, Ticket, tickets_of};
use crate::error::Wording;
use crate::report::Nanos;
use crate::runtime::{Barrier, Lock};
use foldhash::HashMap;
use std::time::Duration;

/// How many waits inside each other a timeout tells of.
const DEPTH: usize = 3;

/// Something that can be waited for.
pub(crate) trait Awaited: Send + Sync {
    /// How the wait stands, as the end of a sentence that begins "timed out while".
    fn describe(&self, now: Nanos) -> Wording;

    /// Whether time spent on it is left out of a step's default timeout, because it has a limit of its
    /// own or depends on other steps that do.
    fn is_bounded(&self) -> bool {
        true
    }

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
    /// The time that each attempt has spent in bounded waits.
    waited: HashMap<ScopeId, Stopwatch>,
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

    pub(crate) fn stopwatch(&mut self, attempt: ScopeId) -> &mut Stopwatch {
        self.waited.entry(attempt).or_default()
    }

    pub(crate) fn waited(&self, attempt: ScopeId, now: Nanos) -> Duration {
        self.waited.get(&attempt).map_or(Duration::ZERO, |it| it.total(now))
    }

    /// What a scope is waiting for, the latest first.
    pub(crate) fn by(&self, scope: ScopeId) -> Vec<Arc<dyn Awaited>> {
        let waits = self.waits.range(tickets_of(scope)).rev().take(DEPTH);
        waits.map(|(_, awaited)| awaited.clone()).collect()
    }
}

/// The time during which at least one of several things was under way.
#[derive(Default)]
pub(crate) struct Stopwatch {
    ended: Duration,
    running: u32,
    since: Nanos,
}

impl Stopwatch {
    pub(crate) fn start(&mut self, now: Nanos) {
        (self.ended, self.since) = (self.total(now), now);
        self.running += 1;
    }

    pub(crate) fn stop(&mut self, now: Nanos) {
        (self.ended, self.since) = (self.total(now), now);
        self.running -= 1;
    }

    fn total(&self, now: Nanos) -> Duration {
        self.ended + if self.running > 0 { now.since(self.since) } else { Duration::ZERO }
    }
}
