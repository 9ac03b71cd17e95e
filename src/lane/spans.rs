//! The `tracing` spans around user code.
//!
//! They are at the `ERROR` level so that a line of any level carries its lane and step.

use tracing::{Instrument, Span, error_span};

use super::driver::Lane;
use crate::cx::{Scope, Work, work};
use crate::error::StepResult;
use crate::guard;
use crate::report::Origin;

type BoxedStart<'a> = Box<dyn FnOnce(&Lane, &Scope) -> Work + 'a>;

impl Lane {
    /// `None` if no subscriber wants it.
    #[inline(always)]
    pub(super) fn lane_span(&self) -> Option<Box<Span>> {
        let (run, id) = (self.group.run.span.as_ref()?, &self.core.id);
        let span =
            error_span!(target: "laneway", parent: run, "lane", plan = id.plan(), lane = id.name());
        (!span.is_disabled()).then(|| Box::new(span))
    }

    /// Calls `start` under a guard, and has it and the work that it gives run in the scope's span.
    #[inline(always)]
    pub(super) fn in_span(
        &self,
        scope: &Scope,
        start: impl FnOnce(&Self, &Scope) -> Work,
    ) -> StepResult<Work> {
        if self.span.is_some() {
            return self.instrumented(scope, Box::new(start));
        }
        guard::catch(move || start(self, scope))
    }

    #[cold]
    fn instrumented(&self, scope: &Scope, start: BoxedStart<'_>) -> StepResult<Work> {
        guard::catch(|| {
            let span = self.scope_span(scope);
            work(span.in_scope(|| start(self, scope)).instrument(span))
        })
    }

    pub(super) fn scope_span(&self, scope: &Scope) -> Span {
        let Some(lane) = self.span.as_deref() else { return Span::none() };
        let by = self.core.actor(scope);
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
        let create = || self.core.capturing(scope, create);
        create()
    }
}
