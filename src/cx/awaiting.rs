//! What each scope is waiting for, so that timeouts, the timeline and progress can say it.

use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::checks::Checks;
use super::context::RawCx;
use super::scope::{ScopeId, Ticket, tickets_of};
use crate::error::Wording;
use crate::report::{Activity, ActivityKind, Nanos, Status};
use crate::runtime::{Barrier, Lock};

/// A wait in progress, which timeouts, the timeline and progress tell of. Dropping it ends its
/// activity, as cancelled unless told otherwise.
pub(crate) struct Awaiting<'a> {
    cx: &'a RawCx,
    ticket: Option<Ticket>,
    activity: Option<u32>,
    status: Status,
    /// Until when it keeps the default timeout of its scope from running.
    stops_clock: Option<Nanos>,
}

impl<'a> Awaiting<'a> {
    pub(crate) fn begin(
        cx: &'a RawCx,
        kind: ActivityKind,
        awaited: Arc<dyn Awaited>,
        detail: &str,
    ) -> Self {
        let (scope, now) = (cx.scope().id(), cx.run().now());
        // A task may wait on a clone of the step's context, while the step itself hangs.
        let is_own = cx.lane().polled() == scope && cx.scope().hook().is_none();
        let stops_clock = awaited.excused_until().filter(|_| is_own);
        let ticket = cx.lane().with(|state| {
            if let Some(until) = stops_clock {
                state.awaited.stopwatch(scope).start(now, until);
            }
            state.awaited.begin(scope, awaited)
        });
        let detail = cx.run().note_text(&detail).into();
        let activity = cx.recorder().begin_activity(kind, cx.actor(), cx.run().now(), Some(detail));
        Self { cx, ticket, activity, status: Status::Cancelled, stops_clock }
    }

    pub(crate) fn saw(&self, detail: &str) {
        let detail = self.cx.run().secrets().mask(detail);
        let update = |activity: &mut Activity| activity.detail = Some(detail.into());
        self.cx.recorder().update(self.activity, update);
    }

    pub(crate) fn end(mut self, status: Status) {
        self.status = status;
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.cx.lane().if_any(|state| {
            if let Some(until) = self.stops_clock {
                state.awaited.stopwatch(self.ticket?.0).stop(self.cx.run().now(), until);
            }
            state.awaited.end(self.ticket?)
        });
        self.cx.recorder().end_activity(self.activity, self.status, self.cx.run().now());
    }
}

/// How many waits inside each other a timeout tells of.
const DEPTH: usize = 3;

impl RawCx {
    /// Waits until the journal has room for more artifacts.
    pub(crate) async fn wait_for_disk(self) {
        if let Some(journal) = &self.run().sinks().journal {
            self.untimed(journal.room()).await;
        }
    }

    /// Awaits something of laneway's own in a hook, whose timeout leaves that time out.
    pub(super) async fn untimed(&self, work: impl Future<Output = ()>) {
        let hook = self.scope().id();
        self.lane()
            .with(|state| state.awaited.stopwatch(hook).start(self.run().now(), Nanos::NEVER));
        work.await;
        self.lane()
            .with(|state| state.awaited.stopwatch(hook).stop(self.run().now(), Nanos::NEVER));
    }
}

/// Something that can be waited for.
pub(crate) trait Awaited: Send + Sync {
    /// How the wait stands, as the end of a sentence that begins "timed out while".
    fn describe(&self, now: Nanos) -> Wording;

    /// Until when time spent on it is left out of a step's default timeout. That is its own limit,
    /// which a wait cannot keep if nothing polls it, or never if it depends on other steps.
    fn excused_until(&self) -> Option<Nanos> {
        Some(Nanos::NEVER)
    }

    /// Whether it can end only if other lanes go on.
    fn is_on_other_lanes(&self) -> bool {
        false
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

    fn is_on_other_lanes(&self) -> bool {
        true
    }
}

impl Awaited for Barrier {
    fn describe(&self, _: Nanos) -> Wording {
        Barrier::describe(self).into()
    }

    fn is_on_other_lanes(&self) -> bool {
        true
    }
}

#[derive(Default)]
pub(crate) struct AwaitedList {
    waits: BTreeMap<Ticket, Arc<dyn Awaited>>,
    begun: u64,
    pub(super) checks: Checks,
    /// The time that each attempt has spent in bounded waits, and each hook in waiting for the disk or a server.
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

    /// Forgets the time that an attempt has waited so far, since its timeout starts only now.
    pub(crate) fn restart(&mut self, attempt: ScopeId) {
        self.waited.remove(&attempt);
    }

    fn stopwatch(&mut self, attempt: ScopeId) -> &mut Stopwatch {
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

/// The time during which at least one of several things was under way, and within its limit.
#[derive(Default)]
struct Stopwatch {
    ended: Duration,
    /// The limit of each thing that is under way, and how many have that limit.
    running: BTreeMap<Nanos, u32>,
    since: Nanos,
}

impl Stopwatch {
    fn start(&mut self, now: Nanos, until: Nanos) {
        (self.ended, self.since) = (self.total(now), now);
        *self.running.entry(until).or_default() += 1;
    }

    fn stop(&mut self, now: Nanos, until: Nanos) {
        (self.ended, self.since) = (self.total(now), now);
        match self.running.get_mut(&until) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.running.remove(&until),
        }
    }

    fn total(&self, now: Nanos) -> Duration {
        let until = self.running.last_key_value().map_or(self.since, |(&until, _)| until);
        self.ended + now.min(until).since(self.since)
    }
}
