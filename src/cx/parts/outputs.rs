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

    /// The outputs that nothing has read, which from now on count as read.
    pub(crate) fn take_unread(&mut self) -> Vec<(StepIndex, Output)> {
        let unread = self.0.iter_mut().zip(0..).filter_map(|((slot, is_read), step)| match slot {
            OutputSlot::Passed(output) if !std::mem::replace(is_read, true) => {
                Some((step, output.clone()))
            }
            _ => None,
        });
        unread.collect()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Empties it. Gives the outputs, the last step's first.
    pub(crate) fn take(&mut self) -> Vec<(StepIndex, Output)> {
        let slots = std::mem::take(&mut self.0).into_iter().enumerate().rev();
        let kept = slots.filter_map(|(step, (slot, _))| match slot {
            OutputSlot::Passed(output) => Some((step as StepIndex, output)),
            _ => None,
        });
        kept.collect()
    }
}
