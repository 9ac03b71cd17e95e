//! What a context can ask of its lane.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::host::{ChildCall, ChildError, GuestsWaiting, HostState};
use super::scope::{Attempt, Scope, Ticket};
use super::shared::LaneShared;
use super::work::{Start, Work};
use crate::error::{Class, StepError};
use crate::report::Failure;

pub(crate) enum Mail {
    Spawn(Spawn),
    /// A `KeyGuard` was dropped.
    Unlock(Ticket),
    /// A monitor with `keep_going` failed.
    Breach(Scope, StepError),
    /// A task has taken the look that the lane asked for, in which it may have waited for its checks.
    Looked {
        scope: Scope,
        has_waited: bool,
    },
    /// User code panicked as it was dropped, where no result could tell of that.
    DropPanicked(Scope, StepError),
    /// A context was used in a way that leaves a check unmade.
    Fail(Scope, StepError),
    /// A monitor has ended while its lane was blocked.
    MonitorEnded(Scope),
    RunChildren(ChildRequest),
    /// The future of `Cx::run` was dropped before its end.
    StopChildren(Arc<ChildCall>),
    /// A guest's failure is the one at which this lane's hooks run.
    GuestFailed(Failure, Arc<HostState>, GuestsWaiting),
}

/// A call of `Cx::run` on its way to the lane.
pub(crate) struct ChildRequest {
    pub(crate) attempt: Attempt,
    pub(crate) call: Arc<ChildCall>,
    /// Gives the supervisor of the child lanes, whose output is an `Option<ChildError>`.
    pub(crate) start: Box<dyn FnOnce(Arc<HostState>) -> Work + Send>,
    pub(crate) reply: oneshot::Sender<Option<ChildError>>,
}

/// A monitor or task on its way to the lane.
pub(crate) struct Spawn {
    /// The scope that started it. A run's monitor has none.
    pub(crate) from: Option<Scope>,
    pub(crate) scope: Scope,
    /// Whether `from` had been cancelled already.
    pub(crate) is_late: bool,
    pub(crate) start: Start,
}

impl Spawn {
    /// The error for one that its context had no time left for.
    pub(crate) fn too_late(&self) -> StepError {
        let mut error = StepError::new(
            "it was started on a context that had ended, so it never ran: start it before the step returns, or on a cleanup's own context",
            Class::default(),
        );
        self.scope.declared().inspect(|declared| error.default_line(declared));
        error
    }
}

impl LaneShared {
    pub(crate) fn post(&self, mail: Mail) {
        drop(self.try_post(mail));
    }

    /// Gives the mail back if the lane has ended.
    pub(super) fn try_post(&self, mail: Mail) -> Option<Mail> {
        let mut mail = Some(mail);
        self.with(|state| state.mail.extend(mail.take()));
        self.row().wake();
        mail
    }

    pub(crate) fn has_mail(&self) -> bool {
        self.has_mail_that(|_| true)
    }

    pub(crate) fn has_mail_that(&self, pick: impl Fn(&Mail) -> bool) -> bool {
        self.if_any(|state| state.mail.iter().any(pick))
    }

    pub(crate) fn find_mail<V>(&self, pick: impl Fn(&Mail) -> Option<V>) -> Option<V> {
        self.if_any(|state| state.mail.iter().find_map(pick))
    }

    pub(crate) fn take_mail(&self) -> Vec<Mail> {
        self.if_any(|state| std::mem::take(&mut state.mail))
    }
}
