use std::sync::Arc;

use super::parts::awaited::Awaited;
use super::raw::RawCx;
use super::scope::Ticket;
use crate::report::{Activity, ActivityKind, Status};

/// A wait in progress, which timeouts, the timeline and progress tell of. Dropping it ends its
/// activity, as cancelled unless told otherwise.
pub(crate) struct Awaiting<'a> {
    cx: &'a RawCx,
    ticket: Option<Ticket>,
    activity: Option<u32>,
    status: Status,
    /// Whether it keeps the default timeout of its scope from running.
    stops_clock: bool,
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
        let stops_clock = awaited.is_bounded() && cx.lane().polled() == scope;
        let ticket = cx.lane().with(|parts| {
            if stops_clock {
                parts.awaited.stopwatch(scope).start(now);
            }
            parts.awaited.begin(scope, awaited)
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
        self.cx.lane().if_any(|parts| {
            if self.stops_clock {
                parts.awaited.stopwatch(self.ticket?.0).stop(self.cx.run().now());
            }
            parts.awaited.end(self.ticket?)
        });
        self.cx.recorder().end_activity(self.activity, self.status, self.cx.run().now());
    }
}
