use std::pin::{Pin, pin};
use std::task::Context;

use tokio::time::{Sleep, sleep_until};

use super::policy::Shared;
use crate::report::Nanos;

/// A lane's one timer. It is only ever moved earlier: when it rings too soon, the lane finds
/// nothing due and sets it again. So a chain of quick steps sets it once.
#[derive(Debug)]
pub(super) struct Timer {
    set_for: Nanos,
    /// `None` for as long as the lane's [sentry](super::sentries) will do.
    own: Option<Pin<Box<Sleep>>>,
}

impl Timer {
    pub(super) const UNSET: Self = Self { set_for: Nanos::NEVER, own: None };

    /// Whether it has rung since it was set. This spends none of the task's budget.
    #[inline]
    pub(super) fn rang(&mut self, run: &Shared, row: u32) -> bool {
        let rang = self.set_for != Nanos::NEVER
            && self.own.as_ref().map_or_else(|| run.sentries.has_rung(row), |own| own.is_elapsed());
        if rang {
            self.set_for = Nanos::NEVER;
        }
        rang
    }

    #[inline]
    pub(super) fn rings_by(&self, at: Nanos) -> bool {
        self.set_for <= at
    }

    /// Makes sure that the task is woken by `at`. The run must already have its waker.
    #[inline(never)]
    pub(super) fn set(&mut self, at: Nanos, run: &Shared, row: u32, task: &mut Context<'_>) {
        if self.own.is_none()
            && let Some(rings_at) = run.sentries.cover(row, at)
        {
            self.set_for = rings_at;
            return;
        }
        let Some(instant) = run.env.clock.instant(at) else { return };
        self.set_for = at;
        if let Some(sleep) = &mut self.own {
            sleep.as_mut().reset(instant);
        }
        let sleep = self.own.get_or_insert_with(|| Box::pin(sleep_until(instant)));
        if pin!(tokio::task::unconstrained(sleep)).poll(task).is_ready() {
            task.waker().wake_by_ref();
        }
    }
}
