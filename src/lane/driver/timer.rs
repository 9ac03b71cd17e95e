use std::pin::{Pin, pin};
use std::task::Context;

use tokio::time::{Sleep, sleep_until};

use crate::report::Nanos;
use crate::runtime::{Clock, Row};

/// A lane's one timer. It is only ever moved earlier: when it fires too soon, the lane finds
/// nothing due and sets it again. So a chain of quick steps sets it once.
#[derive(Debug)]
pub(super) struct LaneTimer {
    set_for: Nanos,
    /// `None` for as long as the timer that its row shares will do.
    own: Option<Pin<Box<Sleep>>>,
}

impl LaneTimer {
    pub(super) const UNSET: Self = Self { set_for: Nanos::NEVER, own: None };

    /// Whether it has fired since it was set. This spends none of the task's budget.
    #[inline]
    pub(super) fn take_fired(&mut self, row: &Row) -> bool {
        let has_fired = self.set_for != Nanos::NEVER
            && self
                .own
                .as_ref()
                .map_or_else(|| row.shared_timer_has_fired(), |own| own.is_elapsed());
        if has_fired {
            self.set_for = Nanos::NEVER;
        }
        has_fired
    }

    #[inline]
    pub(super) fn fires_by(&self, at: Nanos) -> bool {
        self.set_for <= at
    }

    /// Makes sure that the task is woken by `at`. The row must already have its waker.
    #[inline(never)]
    pub(super) fn set(&mut self, at: Nanos, clock: Clock, row: &Row, task: &mut Context<'_>) {
        if self.own.is_none()
            && let Some(fires_at) = row.share_timer(clock, at)
        {
            self.set_for = fires_at;
            return;
        }
        let Some(instant) = clock.instant(at) else { return };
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
