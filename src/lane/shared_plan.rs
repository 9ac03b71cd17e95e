use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use tracing::Span;

use crate::cx::SavedGroup;
use crate::plan::{Compiled, StepBody};
use crate::report::{LaneId, WaveNumber};
use crate::runtime::{Barrier, Lock, PeerPlan};
use crate::shape::StepIndex;

/// What the lanes of one plan share within one run, or within one of its waves.
// Every step reads this, so it shares no cache line with the count of its `Arc`.
#[repr(align(128))]
pub(crate) struct SharedPlan {
    compiled: Arc<Compiled>,
    run_span: Option<Span>,
    wave: Option<WaveNumber>,
    slots: HashMap<StepIndex, Arc<Lock>>,
    barriers: HashMap<StepIndex, Arc<Barrier>>,
    saved: Option<SavedGroup>,
}

impl SharedPlan {
    /// `lanes` gives the plan's lanes in order, and is called only if the plan has a barrier.
    /// With a `place` in a distributed run, its slots and barriers are those of all the processes.
    pub(crate) fn new(
        compiled: Arc<Compiled>,
        run_span: Option<Span>,
        wave: Option<WaveNumber>,
        place: Option<PeerPlan>,
        saved: Option<SavedGroup>,
        lanes: impl FnOnce() -> Arc<[LaneId]>,
    ) -> Self {
        let lanes = std::cell::LazyCell::new(lanes);
        let (mut slots, mut barriers) = (HashMap::new(), HashMap::new());
        for ((def, name), step) in compiled.steps.iter().zip(&compiled.outline.steps).zip(0..) {
            if let Some(at_once) = def.policy.as_ref().and_then(|policy| policy.concurrency) {
                slots.insert(step, Lock::slots((step, name), at_once, place.as_ref()));
            }
            if matches!(def.body, StepBody::Barrier) {
                let barrier = match &place {
                    Some(place) => Barrier::distributed(name.clone().into(), place.clone(), step),
                    None => Barrier::local(name.clone().into(), Arc::clone(&lanes)),
                };
                barriers.insert(step, Arc::new(barrier));
            }
        }
        Self { compiled, run_span, wave, slots, barriers, saved }
    }

    pub(super) fn compiled(&self) -> &Compiled {
        &self.compiled
    }

    /// Where its lanes are saved, if they are.
    pub(super) fn saved(&self) -> Option<&SavedGroup> {
        self.saved.as_ref()
    }

    pub(super) fn run_span(&self) -> Option<&Span> {
        self.run_span.as_ref()
    }

    pub(crate) fn wave(&self) -> Option<WaveNumber> {
        self.wave
    }

    /// The lock of a step that has a concurrency.
    pub(super) fn slots(&self, step: StepIndex) -> Option<&Arc<Lock>> {
        self.slots.get(&step)
    }

    pub(super) fn has_barrier_at(&self, step: StepIndex) -> bool {
        self.barriers.contains_key(&step)
    }

    pub(super) fn barrier(&self, step: StepIndex) -> &Arc<Barrier> {
        &self.barriers[&step]
    }

    /// Tells the barriers that a lane will reach no more of them.
    pub(super) fn leave_barriers(&self, position: u32) {
        self.barriers.values().for_each(|barrier| barrier.leave(position));
    }
}
