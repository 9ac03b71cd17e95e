use std::pin::pin;
use std::sync::Arc;

use futures::future::{Either, select};
use smol_str::SmolStr;

use super::ledger_entry::LedgerEntry;
use super::parts::mail::Mail;
use super::recorder::Recorder;
use super::scope::Scope;
use super::shared::LaneShared;
use crate::error::{StepError, StepResult};
use crate::guard::Guarded;
use crate::limits::MAX_NAME;
use crate::report::Actor;
use crate::runtime::RunState;

/// A context without its target's type: a lane, and who in it this was handed to.
#[derive(Clone)]
pub(crate) struct RawCx {
    lane: Arc<LaneShared>,
    scope: Scope,
}

impl RawCx {
    #[inline]
    pub(crate) fn new(lane: Arc<LaneShared>, scope: Scope) -> Self {
        Self { lane, scope }
    }

    #[inline]
    pub(crate) fn lane(&self) -> &Arc<LaneShared> {
        &self.lane
    }

    #[inline]
    pub(crate) fn scope(&self) -> &Scope {
        &self.scope
    }

    #[inline]
    pub(crate) fn run(&self) -> &RunState {
        self.lane.run()
    }

    pub(crate) fn recorder(&self) -> Recorder<'_> {
        Recorder::new(&self.lane)
    }

    pub(super) fn new_ledger_entry(&self) -> LedgerEntry {
        LedgerEntry::new(self.lane.run(), self.lane.row(), self.lane.id())
    }

    pub(crate) fn actor(&self) -> Actor {
        self.lane.actor(&self.scope)
    }

    /// A name that the user gave at run time, masked and cut to fit.
    pub(crate) fn name(&self, name: impl Into<String>) -> SmolStr {
        let (name, secrets) = (name.into(), self.run().secrets());
        let is_fit = name.len() <= MAX_NAME && !secrets.are_in(&name);
        if is_fit { name } else { secrets.bounded(&name, MAX_NAME) }.into()
    }

    /// Guards user code that something other than the lane will poll and drop, such as a tower
    /// layer or a wait. A panic in its drop is final, as if the lane had dropped it.
    pub(crate) fn guarded<O, F: Future<Output = StepResult<O>>>(
        &self,
        future: F,
    ) -> Guarded<F, impl FnMut(StepError) + use<O, F>> {
        let cx = self.clone();
        Guarded::new(future, move |panic| cx.lane.post(Mail::DropPanicked(cx.scope.clone(), panic)))
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.lane.is_cancelled(&self.scope)
    }

    pub(crate) async fn cancelled(&self) {
        // `cancel_attempts` opens every latch, so a scope that it passes by takes a new one.
        while !self.is_cancelled() {
            let id = self.scope.id();
            let latch = self.lane.with(|parts| parts.cancellations.latch(id));
            // A cancellation that came before the latch was there has not opened it.
            let Some(latch) = latch.filter(|_| !self.is_cancelled()) else { return };
            latch.opened().await;
        }
    }

    /// Runs `work` to its end, or gives `None` once cancelled.
    pub(crate) async fn unless_cancelled<O>(&self, work: impl Future<Output = O>) -> Option<O> {
        match select(pin!(self.cancelled()), pin!(work)).await {
            Either::Left(_) => None,
            Either::Right((output, _)) => Some(output),
        }
    }

    /// Fails the lane for good, whatever the code that has this context goes on to return. If the
    /// lane has ended, the run fails instead.
    pub(crate) fn fail(&self, error: StepError) {
        if let Some(unread) = self.lane.try_post(Mail::Fail(self.scope.clone(), error)) {
            self.recorder().lose_mail(unread);
        }
    }

    /// What to tell code whose wait was ended by cancellation.
    pub(crate) fn cancellation_hint(&self) -> String {
        format!(
            "the context of {} is cancelled (a cleanup or hook must use the one it is handed)",
            self.actor()
        )
    }
}
