//! Reading what earlier steps returned.

use std::sync::Arc;

use super::context::Cx;
use crate::cx::parts::outputs::OutputSlot;
use crate::cx::shared::LaneShared;
use crate::shape::Handle;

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
        match lane.read_output(step) {
            OutputSlot::Passed(output) => Ok(output.typed()),
            OutputSlot::Skipped => Err(OutputError::Skipped { step: name(step) }),
            OutputSlot::Empty => Err(OutputError::Unavailable { step: name(step) }),
        }
    }
}
