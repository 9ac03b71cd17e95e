//! What steps return, kept for the steps after them.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::context::Cx;
use super::core::Core;
use crate::shape::{Handle, StepIndex};

/// A step's output without its type. `()` takes no allocation.
#[derive(Clone)]
pub(crate) struct Output(pub(crate) Option<Arc<dyn Any + Send + Sync>>);

impl Output {
    #[inline]
    pub(super) fn new<O: Send + Sync + 'static>(value: O) -> Self {
        let mut value = Some(value);
        // Work that wraps other work has an output that is erased already.
        if let Some(erased) = (&mut value as &mut dyn Any).downcast_mut::<Option<Self>>() {
            return erased.take().unwrap_or(Self(None));
        }
        Self(
            value
                .filter(|_| TypeId::of::<O>() != TypeId::of::<()>())
                .map(|value| Arc::new(value) as _),
        )
    }

    pub(crate) fn typed<O: Send + Sync + 'static>(self) -> Arc<O> {
        let value = self.0.unwrap_or_else(|| Arc::new(()));
        value.downcast().expect("a handle has the type of its step's output")
    }
}

#[derive(Clone, Default)]
pub(crate) enum Slot {
    #[default]
    Empty,
    Skipped,
    Passed {
        output: Output,
        is_read: bool,
    },
}

/// The steps that passed with `()`, as bits, so that the commonest output takes no lock. Only the
/// lane writes to it.
// In this order, `first` is among the fields of `Core` that every step touches.
#[repr(C)]
pub(crate) struct Units {
    first: AtomicU64,
    rest: Box<[AtomicU64]>,
}

impl Units {
    #[inline]
    pub(super) fn new(steps: usize) -> Self {
        Self {
            first: AtomicU64::new(0),
            rest: (1..steps.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    #[inline]
    fn place(&self, step: StepIndex) -> (&AtomicU64, u64) {
        let word = (step as usize / 64).checked_sub(1).map_or(&self.first, |word| &self.rest[word]);
        (word, 1 << (step % 64))
    }

    fn contains(&self, step: StepIndex) -> bool {
        let (word, bit) = self.place(step);
        word.load(Acquire) & bit != 0
    }

    #[inline(always)]
    fn insert(&self, step: StepIndex) {
        let (word, bit) = self.place(step);
        word.store(word.load(Relaxed) | bit, Release);
    }

    #[inline]
    fn clear(&self) {
        self.rest.iter().chain([&self.first]).for_each(|word| word.store(0, Release));
    }
}

/// Why [`Cx::get`] has no output to give.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum OutputError {
    /// The handle is of another plan.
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
        let (core, scope) = (&self.raw.core, &self.raw.scope);
        let outline = &core.id.outline;
        let name = |step| outline.step(step).to_string();
        if step.plan != outline.graph.plan {
            return Err(OutputError::OtherPlan);
        }
        if scope.aside.is_none() && !outline.graph.is_ancestor(step.step, scope.step) {
            return Err(OutputError::NotAncestor {
                step: name(step.step),
                reader: name(scope.step),
            });
        }
        match core.output(step.step) {
            Slot::Passed { output, .. } => Ok(output.typed()),
            Slot::Skipped => Err(OutputError::Skipped { step: name(step.step) }),
            Slot::Empty => Err(OutputError::Unavailable { step: name(step.step) }),
        }
    }
}

impl Core {
    fn output(&self, step: StepIndex) -> Slot {
        if self.units.contains(step) {
            return Slot::Passed { output: Output(None), is_read: true };
        }
        self.with_existing(|state| {
            let slot = state.outputs.get_mut(step as usize)?;
            if let Slot::Passed { is_read, .. } = slot {
                *is_read = true;
            }
            Some(slot.clone())
        })
        .flatten()
        .unwrap_or_default()
    }

    /// Keeps a step's output, unless it is a `()` that nothing can ask for. Only the lane calls this.
    #[inline(always)]
    pub(crate) fn set_output(&self, step: StepIndex, output: Output, has_handle: bool) {
        match output.0 {
            None if has_handle => self.units.insert(step),
            None => {}
            value => self.set_slot(step, Slot::Passed { output: Output(value), is_read: false }),
        }
    }

    pub(crate) fn set_skipped(&self, step: StepIndex) {
        self.set_slot(step, Slot::Skipped);
    }

    fn set_slot(&self, step: StepIndex, slot: Slot) {
        self.with(|state| {
            state.outputs.resize(self.id.outline.steps.len(), Slot::Empty);
            state.outputs[step as usize] = slot;
        });
    }

    /// Forgets the outputs that need no drop.
    #[inline]
    pub(crate) fn forget_units(&self) {
        self.units.clear();
    }

    /// Takes the outputs that have anything to drop, the last step's first, each with whether it
    /// was read.
    pub(crate) fn take_outputs(&self) -> Vec<(StepIndex, Output, bool)> {
        let slots =
            self.with_existing(|state| std::mem::take(&mut state.outputs)).unwrap_or_default();
        let kept = slots.into_iter().enumerate().rev().filter_map(|(step, slot)| match slot {
            Slot::Passed { output: output @ Output(Some(_)), is_read } => {
                Some((step as StepIndex, output, is_read))
            }
            _ => None,
        });
        kept.collect()
    }
}
