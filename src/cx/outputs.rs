//! What steps return, and reading it later.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::context::Cx;
use super::scope::Attempt;
use super::shared::LaneShared;
use super::work::Output;
use crate::shape::{Handle, StepIndex};

/// Why [`Cx::get`] has no output to give.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OutputError {
    /// The handle is of a plan other than the lane's own, its setup's or an ancestor's.
    #[error("the handle is of another plan")]
    OtherPlan,
    /// The reading step does not wait for that step, so its output may or may not be there.
    #[error(
        "step '{reader}' cannot read the output of '{step}', which is not its ancestor: add `.needs(..)`"
    )]
    #[non_exhaustive]
    NotAncestor {
        /// The step whose output was asked for.
        step: String,
        /// The step that asked.
        reader: String,
    },
    /// That step was skipped.
    #[error("step '{step}' has no output, because it was skipped")]
    #[non_exhaustive]
    Skipped {
        /// The step whose output was asked for.
        step: String,
    },
    /// That step has not passed, or the lane has ended.
    #[error("step '{step}' has no output, because it has not passed or its lane has ended")]
    #[non_exhaustive]
    Unavailable {
        /// The step whose output was asked for.
        step: String,
    },
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// The output of an earlier step.
    ///
    /// A step may read its ancestors. Hooks, cleanups and monitors may read any step that has
    /// passed. Outputs are dropped after the lane's cleanups.
    ///
    /// Any code may also read the steps of its run's [setup](crate::Run::setup), and a
    /// [child lane](Self::run) may read what its parent's step could.
    ///
    /// ```
    /// let mut plan = laneway::Plan::<String>::builder("sizes");
    /// let size = plan.step("measure", async |cx| Ok(cx.target().len())).handle();
    /// plan.step("check", async move |cx| {
    ///     laneway::ensure!(*cx.get(size)? > 0);
    ///     Ok(())
    /// });
    /// ```
    ///
    /// # Errors
    ///
    /// If that step was skipped or has not passed, or is no ancestor of the step that asks, even
    /// when it happens to have finished.
    pub fn get<O: Send + Sync + 'static>(&self, step: Handle<O>) -> Result<Arc<O>, OutputError> {
        let (raw, Handle { plan, step, .. }) = (self.raw(), step);
        let own = (raw.lane(), raw.scope().attempt());
        let hosts = raw.lane().hosts().map(|host| (&host.lane, host.state.attempt()));
        let is_of_plan = |(lane, _): &(&Arc<LaneShared>, _)| lane.id().outline.graph.plan == plan;
        let (lane, reader) =
            std::iter::once(own).chain(hosts).find(is_of_plan).ok_or(OutputError::OtherPlan)?;
        let outline = &lane.id().outline;
        let name = |step| outline.step(step).to_string();
        if let Some(reader) = reader
            && !outline.graph.is_ancestor(step, reader.step)
        {
            return Err(OutputError::NotAncestor { step: name(step), reader: name(reader.step) });
        }
        // A hook only looks, so a verdict that it has seen is still unchecked.
        match lane.read_output(step, raw.scope().hook().is_none()) {
            OutputSlot::Passed(output) => Ok(output.typed()),
            OutputSlot::Skipped => Err(OutputError::Skipped { step: name(step) }),
            OutputSlot::Empty => Err(OutputError::Unavailable { step: name(step) }),
        }
    }
}

#[derive(Clone, Default)]
enum OutputSlot {
    #[default]
    Empty,
    Skipped,
    Passed(Output),
}

/// A slot for each step up to the last that has filled one, and whether it was read.
#[derive(Default)]
pub(crate) struct StepOutputs(Vec<(OutputSlot, bool)>);

impl StepOutputs {
    fn set(&mut self, step: StepIndex, slot: OutputSlot) {
        let step = step as usize;
        if self.0.len() <= step {
            self.0.resize(step + 1, Default::default());
        }
        self.0[step] = (slot, false);
    }

    fn read(&mut self, step: StepIndex, counts: bool) -> OutputSlot {
        let Some((slot, is_read)) = self.0.get_mut(step as usize) else { return OutputSlot::Empty };
        *is_read |= counts;
        slot.clone()
    }

    pub(crate) fn is_read(&self, step: StepIndex) -> bool {
        self.0.get(step as usize).is_some_and(|slot| slot.1)
    }

    /// The outputs that nothing has read, which from now on count as read.
    pub(crate) fn take_unread(&mut self) -> Vec<(StepIndex, Output)> {
        let unread = self.0.iter_mut().zip(0..).filter_map(|((slot, is_read), step)| match slot {
            OutputSlot::Passed(output)
                if !output.is_unit() && !std::mem::replace(is_read, true) =>
            {
                Some((step, output.clone()))
            }
            _ => None,
        });
        unread.collect()
    }

    fn take(&mut self) -> Vec<(StepIndex, Output)> {
        let slots = std::mem::take(&mut self.0).into_iter().enumerate().rev();
        let kept = slots.filter_map(|(step, (slot, _))| match slot {
            OutputSlot::Passed(output) if !output.is_unit() => Some((step as StepIndex, output)),
            _ => None,
        });
        kept.collect()
    }
}

impl LaneShared {
    #[inline]
    pub(crate) fn set_output(&self, attempt: Attempt, output: Output) {
        if let Some(bit) = bit_of(attempt.step).filter(|_| output.is_unit()) {
            // Only the lane writes these.
            return self.unit_outputs().store(self.unit_outputs().load(Acquire) | bit, Release);
        }
        self.with(|state| {
            if !output.is_unit() {
                state.keys.note_stored(attempt.id);
            }
            state.outputs.set(attempt.step, OutputSlot::Passed(output));
        });
    }

    pub(crate) fn set_skipped(&self, step: StepIndex) {
        self.with(|state| state.outputs.set(step, OutputSlot::Skipped));
    }

    fn read_output(&self, step: StepIndex, counts: bool) -> OutputSlot {
        if bit_of(step).is_some_and(|bit| self.unit_outputs().load(Acquire) & bit != 0) {
            return OutputSlot::Passed(Output::UNIT);
        }
        self.if_any(|state| state.outputs.read(step, counts))
    }

    /// Forgets every output. Gives those that have a value, the last step's first.
    pub(crate) fn take_outputs(&self) -> Vec<(StepIndex, Output)> {
        self.unit_outputs().store(0, Release);
        self.if_any(|state| state.outputs.take())
    }
}

fn bit_of(step: StepIndex) -> Option<u64> {
    1u64.checked_shl(step)
}
