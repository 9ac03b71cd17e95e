//! The steps that did not pass and yet did not stop their lane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::shape::StepIndex;

#[derive(Debug, Default)]
pub(in crate::lane) struct SoftFailures {
    /// Those whose attempt is not gone yet, so the steps after them must still wait.
    stopping: BTreeSet<StepIndex>,
    has_any: bool,
    /// Those that a known failure skipped, their own or a need's, with its reason.
    known: BTreeMap<StepIndex, Arc<str>>,
}

impl SoftFailures {
    pub(in crate::lane) fn begin_stopping(&mut self, step: StepIndex) {
        self.stopping.insert(step);
        self.has_any = true;
    }

    pub(in crate::lane) fn has_any(&self) -> bool {
        self.has_any
    }

    pub(in crate::lane) fn is_stopping(&self, step: StepIndex) -> bool {
        self.stopping.contains(&step)
    }

    /// Says whether the step was stopping.
    pub(in crate::lane) fn end_stopping(&mut self, step: StepIndex) -> bool {
        self.stopping.remove(&step)
    }

    pub(in crate::lane) fn note_known(&mut self, step: StepIndex, reason: Arc<str>) {
        self.known.insert(step, reason);
    }

    pub(in crate::lane) fn known(&self, step: StepIndex) -> Option<&Arc<str>> {
        self.known.get(&step)
    }
}
