//! What code is waiting for, so that a timeout, the timeline and progress can say it.

use std::panic::Location;
use std::sync::Arc;

use super::core::Core;
use super::holds::{Ticket, of_scope};
use super::scope::{RawCx, ScopeId};
use crate::report::{Activity, ActivityKind, Nanos, Status};
use crate::sync::{Barrier, Lock};
use crate::text::bounded;

/// Something that can be waited for.
pub(crate) trait Awaited: Send + Sync {
    /// How the wait stands, as the end of a sentence that begins "timed out while".
    fn describe(&self, now: Nanos) -> String;

    /// Where the user's code began to wait.
    fn location(&self) -> Option<&'static Location<'static>> {
        None
    }
}

impl Awaited for Lock {
    fn describe(&self, _: Nanos) -> String {
        Lock::describe(self)
    }
}

impl Awaited for Barrier {
    fn describe(&self, _: Nanos) -> String {
        Barrier::describe(self)
    }
}

/// A wait in progress. Dropping it ends its activity, as cancelled unless told otherwise.
pub(crate) struct Awaiting<'a> {
    core: &'a Core,
    ticket: Option<Ticket>,
    activity: Option<u32>,
    status: Status,
}

impl RawCx {
    pub(crate) fn awaiting(
        &self,
        kind: ActivityKind,
        awaited: Arc<dyn Awaited>,
        detail: &str,
    ) -> Awaiting<'_> {
        let core = &*self.core;
        let ticket = core.with(|state| {
            let ticket = (self.scope.id, state.serial());
            state.awaited.insert(ticket, awaited);
            ticket
        });
        let detail = bounded(&detail, core.env.limits.note_bytes).into();
        let activity = core.begin_activity(kind, self.actor(), core.env.clock.now(), Some(detail));
        Awaiting { core, ticket, activity, status: Status::Cancelled }
    }
}

impl Awaiting<'_> {
    pub(crate) fn saw(&self, detail: &str) {
        self.core
            .update(self.activity, |activity: &mut Activity| activity.detail = Some(detail.into()));
    }

    pub(crate) fn end(mut self, status: Status) {
        self.status = status;
    }
}

impl Drop for Awaiting<'_> {
    fn drop(&mut self) {
        self.core.with_existing(|state| state.awaited.remove(&self.ticket?));
        self.core.end_activity(self.activity, self.status, self.core.env.clock.now());
    }
}

impl Core {
    /// What a scope is waiting for, the latest first.
    pub(crate) fn awaited_by(&self, scope: ScopeId) -> Vec<Arc<dyn Awaited>> {
        let found = self.with_existing(|state| {
            state
                .awaited
                .range(of_scope(scope))
                .rev()
                .take(3)
                .map(|(_, awaited)| awaited.clone())
                .collect()
        });
        found.unwrap_or_default()
    }
}
