//! Hooks, attachments and notes.

use std::panic::Location;
use std::sync::Arc;

use serde::Serialize;

use super::context::Cx;
use crate::cx::artifacts::attach;
use crate::cx::parts::hooks::LaneHook;
use crate::cx::raw::RawCx;
use crate::cx::work::Work;
use crate::error::StepResult;
use crate::report::Failure;

/// A value could not be attached as JSON.
#[derive(Debug, thiserror::Error)]
#[error("cannot attach '{name}' as JSON")]
pub struct AttachError {
    name: String,
    source: serde_json::Error,
}

impl<T: Send + Sync + 'static> Cx<T> {
    /// Adds a snapshot hook to this lane, for evidence that only a step knows how to find.
    ///
    /// From now on it runs at each of the lane's failures, beside the
    /// [plan's hooks](crate::PlanBuilder::snapshot). It lapses if this attempt is retried. See
    /// [`keep`](Self::keep) for an example.
    #[track_caller]
    pub fn snapshot<F, Fut>(&self, name: impl Into<String>, hook: F)
    where
        F: FnOnce(Cx<T>, Failure) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        let (cx, lane) = (self.raw(), self.raw().lane().clone());
        let start = Arc::new(move |scope, failure| {
            Work::new(hook.clone()(Cx::new(RawCx::new(lane.clone(), scope)), failure))
        });
        let hook = LaneHook { name: cx.name(name), declared: Location::caller(), start };
        cx.lane().with(|parts| parts.hooks.add(cx.scope().owner(), hook));
    }

    /// Attaches a file to the report. In a hook, it becomes part of the snapshot.
    ///
    /// With [`report_dir`](crate::Run::report_dir) it is written at once; otherwise it stays in
    /// memory. A name may be used again, and nothing is replaced.
    ///
    /// This blocks only if the disk is [far behind](crate::Limits::backlog_bytes).
    pub fn attach(&self, name: impl Into<String>, content: impl Into<Vec<u8>>) {
        attach(self.raw(), self.raw().name(name), content.into());
    }

    /// Attaches a value as indented JSON.
    ///
    /// # Errors
    ///
    /// If the value has no JSON form, such as a map whose keys are not strings.
    pub fn attach_json(
        &self,
        name: impl Into<String>,
        value: &(impl Serialize + ?Sized),
    ) -> Result<(), AttachError> {
        let name = name.into();
        match serde_json::to_vec_pretty(value) {
            Ok(json) => {
                self.attach(name, json);
                Ok(())
            }
            Err(source) => Err(AttachError { name, source }),
        }
    }

    /// Says, in a hook, which file of the snapshot matters most. It comes first in the summary, the
    /// page and JUnit, and gets half of the summary's lines.
    ///
    /// The file may be attached before or after, and by any hook. Several can be highlighted. Outside
    /// a hook this gets a warning.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("cluster");
    /// plan.snapshot("logs", async |cx, _failure| {
    ///     cx.highlight("logs/controller.log");
    ///     cx.attach_dir("logs", "/var/log/cluster").await
    /// });
    /// ```
    #[track_caller]
    pub fn highlight(&self, name: impl Into<String>) {
        let (cx, name) = (self.raw(), self.raw().name(name));
        let Some(position) = cx.scope().snapshot() else {
            let problem = "called `highlight` outside a hook, where it does nothing";
            return cx.run().warn(&cx.actor().to_string(), problem, Location::caller());
        };
        // The event for the snapshot's end tells of it.
        cx.recorder().detail(|detail| {
            let snapshot = detail.snapshots.get_mut(position as usize)?;
            let is_new = snapshot.end.is_none() && !snapshot.highlights.contains(&name);
            is_new.then(|| snapshot.highlights.push(name))
        });
    }

    /// Adds a line to the lane's report.
    pub fn note(&self, text: impl Into<String>) {
        self.raw().recorder().note(self.raw().actor(), &text.into());
    }
}
