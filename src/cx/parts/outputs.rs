//! What steps returned, kept for the steps after them.

use crate::cx::output::Output;
use crate::shape::StepIndex;

#[derive(Clone, Default)]
pub(crate) enum OutputSlot {
    #[default]
    Empty,
    Skipped,
    Passed(Output),
}

/// A slot for each step up to the last that has filled one, and whether it was read.
#[derive(Default)]
pub(crate) struct StepOutputs(Vec<(OutputSlot, bool)>);

impl StepOutputs {
    pub(crate) fn set(&mut self, step: StepIndex, slot: OutputSlot) {
        let step = step as usize;
        if self.0.len() <= step {
            self.0.resize(step + 1, Default::default());
        }
        self.0[step] = (slot, false);
    }

    pub(crate) fn read(&mut self, step: StepIndex) -> OutputSlot {
        let Some((slot, is_read)) = self.0.get_mut(step as usize) else { return OutputSlot::Empty };
        *is_read = true;
        slot.clone()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Empties it. Gives the outputs, the last step's first, each with whether it was read.
    pub(crate) fn take(&mut self) -> Vec<(StepIndex, Output, bool)> {
        let slots = std::mem::take(&mut self.0).into_iter().enumerate().rev();
        let kept = slots.filter_map(|(step, (slot, is_read))| match slot {
            OutputSlot::Passed(output) => Some((step as StepIndex, output, is_read)),
            _ => None,
        });
        kept.collect()
    }
}
