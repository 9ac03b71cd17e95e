//! The `tracing` spans around user code.
//!
//! They are at the `ERROR` level so that a line of any level carries its lane and step.

use std::sync::Arc;

use tracing::{Span, error_span};

use crate::cx::{LaneShared, Scope};
use crate::report::{LaneId, Origin};

/// `None` if no subscriber wants it.
#[derive(Default)]
pub(in crate::lane) struct LaneSpan(Option<Box<Span>>);

impl LaneSpan {
    pub(in crate::lane) fn new(run: &Span, id: &LaneId) -> Self {
        let span =
            error_span!(target: "laneway", parent: run, "lane", plan = id.plan(), lane = id.name());
        Self((!span.is_disabled()).then(|| Box::new(span)))
    }

    #[inline]
    pub(in crate::lane) fn is_enabled(&self) -> bool {
        self.0.is_some()
    }

    pub(in crate::lane) fn of_scope(&self, shared: &Arc<LaneShared>, scope: &Scope) -> Span {
        let Some(lane) = self.0.as_deref() else { return Span::none() };
        let by = shared.actor(scope);
        let create = || match by.origin() {
            Origin::Monitor => {
                error_span!(target: "laneway", parent: lane, "monitor", name = by.name())
            }
            Origin::Task => error_span!(target: "laneway", parent: lane, "task", name = by.name()),
            Origin::Cleanup => {
                error_span!(target: "laneway", parent: lane, "cleanup", name = by.name())
            }
            Origin::Snapshot => {
                error_span!(target: "laneway", parent: lane, "snapshot", name = by.name())
            }
            _ => {
                error_span!(target: "laneway", parent: lane, "attempt", step = by.name(), attempt = by.attempt())
            }
        };
        #[cfg(feature = "capture")]
        let create = || crate::cx::capturing(shared, scope, create);
        create()
    }
}
