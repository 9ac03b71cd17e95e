use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};

use super::policy::Shared;
use crate::plan::{Action, Compiled};
use crate::report::LaneId;
use crate::shape::StepIndex;
use crate::sync::{Barrier, Lock};

/// What the lanes of one plan share within one run.
// Aligned so that the fields, which every step reads, do not share a cache line with the `Arc`'s count.
#[repr(align(128))]
pub(crate) struct Group {
    pub(super) plan: Arc<Compiled>,
    pub(super) run: Arc<Shared>,
    pub(super) slots: HashMap<StepIndex, Arc<Lock>>,
    pub(super) barriers: HashMap<StepIndex, Arc<Barrier>>,
}

impl Group {
    /// `members` gives the plan's lanes in order, and is called only if the plan has a barrier.
    pub(crate) fn new(
        plan: Arc<Compiled>,
        run: Arc<Shared>,
        members: impl FnOnce() -> Arc<[LaneId]>,
    ) -> Self {
        let members = std::cell::LazyCell::new(members);
        let (mut slots, mut barriers) = (HashMap::new(), HashMap::new());
        for ((def, name), step) in plan.steps.iter().zip(&plan.outline.steps).zip(0..) {
            if let Some(at_once) = def.policy.as_ref().and_then(|policy| policy.concurrency) {
                slots.insert(step, Lock::slots(name, at_once));
            }
            if matches!(def.action, Action::Barrier) {
                barriers.insert(
                    step,
                    Arc::new(Barrier::new(name.clone().into(), Arc::clone(&members))),
                );
            }
        }
        Self { plan, run, slots, barriers }
    }

    /// Tells the barriers that a lane will reach no more of them.
    #[inline]
    pub(super) fn leave(&self, member: u32) {
        if !self.barriers.is_empty() {
            self.barriers.values().for_each(|barrier| barrier.leave(member));
        }
    }
}
