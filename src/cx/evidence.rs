//! Hooks, attachments and notes.

use std::panic::Location;
use std::sync::Arc;

use serde::Serialize;
use smol_str::SmolStr;

use super::context::Cx;
use super::core::Core;
use super::record::name;
use super::scope::{RawCx, ScopeId};
use super::work::{Work, work};
use crate::error::StepResult;
use crate::output::artifact_path;
use crate::report::{Artifact, Content, Failure};

/// A snapshot hook, of a plan or of one lane.
#[derive(Clone)]
pub(crate) struct Hook {
    pub(crate) name: SmolStr,
    pub(crate) declared: &'static Location<'static>,
    pub(crate) run: Arc<dyn Fn(RawCx, Failure) -> Work + Send + Sync>,
}

impl Hook {
    #[track_caller]
    pub(crate) fn new<T, F, Fut>(name: SmolStr, hook: F) -> Self
    where
        F: FnOnce(Cx<T>, Failure) -> Fut + Clone + Send + Sync + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        let run = Arc::new(move |raw, failure| work(hook.clone()(Cx::new(raw), failure)));
        Self { name, declared: Location::caller(), run }
    }
}

/// A hook from [`Cx::snapshot`].
pub(crate) struct OwnHook {
    serial: u64,
    hook: Hook,
}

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
        let (owner, hook) = (self.raw.scope.owner(), Hook::new(self::name(name), hook));
        self.raw.core.with(|state| {
            let serial = state.serial();
            state.hooks.push(owner, OwnHook { serial, hook });
        });
    }

    /// Attaches a file to the report. In a hook, it becomes part of the snapshot.
    ///
    /// With [`report_dir`](crate::Run::report_dir) it is written at once; otherwise it stays in
    /// memory. A name may be used again, and nothing is replaced.
    pub fn attach(&self, name: impl Into<String>, content: impl Into<Vec<u8>>) {
        self.raw.attach(self::name(name), content.into());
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

    /// Adds a line to the lane's report.
    pub fn note(&self, text: impl Into<String>) {
        self.raw.core.note(self.raw.actor(), &text.into());
    }
}

impl RawCx {
    fn attach(&self, name: SmolStr, mut content: Vec<u8>) {
        let (core, env) = (&self.core, &self.core.env);
        let cut_from = (content.len() > env.limits.artifact_bytes).then_some(content.len() as u64);
        content.truncate(env.limits.artifact_bytes);
        let (by, at, snapshot) = (self.actor(), env.clock.now(), self.scope.snapshot());
        let folder = env.sinks.journal.as_ref().map(|journal| journal.folder.clone());
        let size = content.len() as u64;
        let content =
            if folder.is_some() { Content::unwritten(content) } else { Content::new(content) };
        let added = core.add_with(snapshot.is_none(), |index| Artifact {
            path: folder
                .is_some()
                .then(|| artifact_path(core.row as usize, &core.id, index, &name).into()),
            size,
            content,
            by: by.clone(),
            name,
            at,
            cut_from,
            snapshot,
            folder,
        });
        if added.is_none() {
            core.mark_full::<Artifact>(&by);
        }
    }
}

impl Core {
    pub(crate) fn has_hooks(&self) -> bool {
        self.with_existing(|state| state.hooks.has(None)) == Some(true)
    }

    /// The lane's own hooks that were added after `seen`, which moves past them.
    pub(crate) fn hooks_since(&self, seen: &mut u64) -> Vec<Hook> {
        let new = self.with_existing(|state| {
            let since = std::mem::replace(seen, state.serial());
            let new = state.hooks.newest_first().take_while(|own| own.serial > since);
            let mut new: Vec<_> = new.map(|own| own.hook.clone()).collect();
            new.reverse();
            new
        });
        new.unwrap_or_default()
    }

    /// Forgets the marks of one attempt, or of all, and takes its hooks, newest first.
    pub(crate) fn lapse(&self, of: Option<ScopeId>) -> Vec<Hook> {
        let hooks = self.with_existing(|state| {
            state.order.forget(of);
            std::iter::from_fn(|| state.hooks.pop(of)).map(|own| own.hook).collect()
        });
        hooks.unwrap_or_default()
    }
}
