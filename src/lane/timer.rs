use std::pin::{Pin, pin};
use std::task::Context;

use tokio::time::{Sleep, sleep_until};

use crate::report::Nanos;
use crate::sync::Clock;

/// A lane's one timer. It is only ever moved earlier: when it rings too soon, the lane finds
/// nothing due and sets it again. So a chain of quick steps sets it once.
#[derive(Debug)]
pub(super) struct Timer {
    set_for: Nanos,
    sleep: Option<Pin<Box<Sleep>>>,
}

impl Timer {
    pub(super) const UNSET: Self = Self { set_for: Nanos::NEVER, sleep: None };

    /// Whether it has rung since it was set. This spends none of the task's budget.
    #[inline]
    pub(super) fn rang(&mut self) -> bool {
        let rang = self.set_for != Nanos::NEVER
            && self.sleep.as_ref().is_some_and(|sleep| sleep.is_elapsed());
        if rang {
            self.set_for = Nanos::NEVER;
        }
        rang
    }

    /// Makes sure that the task is woken by `at`.
    #[inline]
    pub(super) fn ring_by(&mut self, at: Nanos, clock: Clock, task: &mut Context<'_>) {
        if at < self.set_for {
            self.set(at, clock, task);
        }
    }

    fn set(&mut self, at: Nanos, clock: Clock, task: &mut Context<'_>) {
        let Some(instant) = clock.instant(at) else { return };
        self.set_for = at;
        if let Some(sleep) = &mut self.sleep {
            sleep.as_mut().reset(instant);
        }
        let sleep = self.sleep.get_or_insert_with(|| Box::pin(sleep_until(instant)));
        if pin!(tokio::task::unconstrained(sleep)).poll(task).is_ready() {
            task.waker().wake_by_ref();
        }
    }
}
