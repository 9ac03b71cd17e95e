//! The steps that did not pass and yet did not stop their lane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::shape::StepIndex;

#[derive(Debug, Default)]
pub(in crate::lane) struct SoftFailures {
    /// Those whose attempt is not gone yet, so the steps after them must still wait. `None` if
    /// there has never been one.
    stopping: Option<BTreeSet<StepIndex>>,
    /// Those that a known failure skipped, their own or a need's, with its reason.
    known: Option<BTreeMap<StepIndex, Arc<str>>>,
}

impl SoftFailures {
    pub(in crate::lane) fn begin_stopping(&mut self, step: StepIndex) {
        self.stopping.get_or_insert_default().insert(step);
    }

    pub(in crate::lane) fn is_stopping(&self, step: StepIndex) -> bool {
        self.stopping.as_ref().is_some_and(|stopping| stopping.contains(&step))
    }

    /// Says whether the step was stopping.
    pub(in crate::lane) fn end_stopping(&mut self, step: StepIndex) -> bool {
        self.stopping.as_mut().is_some_and(|stopping| stopping.remove(&step))
    }

    pub(in crate::lane) fn note_known(&mut self, step: StepIndex, reason: Arc<str>) {
        self.known.get_or_insert_default().insert(step, reason);
    }

    pub(in crate::lane) fn known(&self, step: StepIndex) -> Option<&Arc<str>> {
        self.known.as_ref()?.get(&step)
    }
}
