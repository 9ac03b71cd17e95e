//! What a lane leaves in its report on purpose: hooks, attachments and notes, and the secrets that are
//! masked in them.

use std::panic::Location;
use std::sync::Arc;

use serde::Serialize;
use smol_str::SmolStr;

use super::context::{Cx, RawCx};
use super::owned_stack::OwnedStack;
use super::scope::{Scope, ScopeId};
use super::work::Work;
use crate::copy::{Copied, Draft, FilePlace, fit};
use crate::error::{StepError, StepResult};
use crate::redact::EMPTY_SECRET;
use crate::report::{Artifact, ArtifactSource, Content, Failure};
use crate::store::folder::artifact_path;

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
        let hook = LaneHook {
            name: cx.name(name),
            declared: Location::caller(),
            start,
            is_of_program: false,
        };
        cx.lane().with(|state| state.hooks.add(cx.scope().owner(), hook));
    }

    /// Attaches a file to the report. In a hook, it becomes part of the snapshot.
    ///
    /// With [`report_dir`](crate::Run::report_dir) it is written at once; otherwise it stays in
    /// memory. A name may be used again, and nothing is replaced.
    ///
    /// This blocks only if the disk is [far behind](crate::Limits::backlog_bytes).
    pub fn attach(&self, name: impl Into<String>, content: impl Into<Vec<u8>>) {
        attach(self.raw(), self.raw().name(name), content.into(), ArtifactSource::default());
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

impl<T: Send + Sync + 'static> Cx<T> {
    /// Masks a secret in all that the run records from now on, in every lane. See
    /// [`Run::redact`](crate::Run::redact).
    ///
    /// What was recorded earlier stays as it is, so call this before the secret is used. One that
    /// cannot be masked whole, since it has under 4 bytes or over 1 MiB, fails the lane.
    ///
    /// ```
    /// # async fn log_in() -> laneway::StepResult<String> { Ok("hunter2".into()) }
    /// # let mut plan = laneway::Plan::<()>::builder("api");
    /// plan.step("log in", async |cx| {
    ///     let token = log_in().await?;
    ///     cx.redact(&token);
    ///     Ok(token)
    /// });
    /// ```
    #[track_caller]
    pub fn redact(&self, secret: impl Into<String>) {
        let (cx, secret) = (self.raw(), secret.into());
        if secret.trim().is_empty() {
            cx.run().warn(&cx.actor().to_string(), EMPTY_SECRET, Location::caller());
        } else if let Err(problem) = cx.run().secrets().add(&secret) {
            let error = StepError::at(Location::caller(), problem);
            // A hook's failure changes no verdict, and this one must.
            if cx.scope().hook().is_some() { cx.run().fail(error) } else { cx.fail(error) }
        }
        cx.run().store_secrets();
    }
}

/// A hook from [`Cx::snapshot`](crate::Cx::snapshot).
#[derive(Clone)]
pub(crate) struct LaneHook {
    pub(crate) name: SmolStr,
    pub(crate) declared: &'static Location<'static>,
    pub(crate) start: Arc<dyn Fn(Scope, Failure) -> Work + Send + Sync>,
    pub(super) is_of_program: bool,
}

#[derive(Default)]
pub(crate) struct LaneHooks {
    /// Each with how many had been added before it.
    hooks: OwnedStack<(u64, LaneHook)>,
    added: u64,
}

impl LaneHooks {
    /// Gives the hook's number.
    pub(crate) fn add(&mut self, owner: ScopeId, hook: LaneHook) -> u64 {
        self.hooks.push(owner, (self.added, hook));
        self.added += 1;
        self.added - 1
    }

    #[cfg(feature = "process")]
    pub(crate) fn remove(&mut self, number: u64) -> Option<LaneHook> {
        self.hooks.take_newest(|(its, _)| *its == number).map(|(_, hook)| hook)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.hooks.newest_owner().is_none()
    }

    /// The names of those that an attempt has added by itself.
    pub(super) fn of_user(&mut self, attempt: ScopeId) -> impl Iterator<Item = &SmolStr> {
        self.hooks.of(attempt).filter(|(_, hook)| !hook.is_of_program).map(|(_, hook)| &hook.name)
    }

    /// Those that came after the first `seen`, oldest first, and how many there have been in all.
    pub(crate) fn after(&self, seen: u64) -> (Vec<LaneHook>, u64) {
        if self.is_empty() {
            return (Vec::new(), self.added);
        }
        let new = self.hooks.newest_first().take_while(|(before, _)| *before >= seen);
        let mut new: Vec<_> = new.map(|(_, hook)| hook.clone()).collect();
        new.reverse();
        (new, self.added)
    }

    /// Takes the hooks of one attempt, or all, newest first.
    pub(crate) fn take(&mut self, of: Option<ScopeId>) -> Vec<LaneHook> {
        std::iter::from_fn(|| self.hooks.pop(of)).map(|(_, hook)| hook).collect()
    }
}

/// An artifact that is not yet in the report.
pub(super) struct NewArtifact {
    pub(super) name: SmolStr,
    pub(super) copied: Copied,
    pub(super) content: Content,
    pub(super) place: Option<FilePlace>,
}

/// A path that no other artifact has, if the run has a report folder.
pub(super) fn new_place(cx: &RawCx, name: &str) -> Option<FilePlace> {
    let (lane, folder) = (cx.lane(), cx.run().sinks().journal.as_ref()?.folder.clone());
    let number = lane.with(|state| state.entries.next_file())?;
    let path = artifact_path(lane.row().number() as usize, lane.id(), number, name).into();
    Some(FilePlace { folder, path })
}

/// Attaches bytes, which the journal writes if the run has a report folder.
pub(super) fn attach(cx: &RawCx, name: SmolStr, bytes: Vec<u8>, source: ArtifactSource) {
    let (bytes, copied) = fit(bytes, cx.run().limits().artifact_bytes, cx.run().secrets());
    let _room = cx.run().sinks().journal.as_ref().map(|journal| journal.reserve(bytes.len()));
    let place = new_place(cx, &name);
    let content = if place.is_some() { Content::unwritten(bytes) } else { Content::new(bytes) };
    add(cx, true, source, || NewArtifact { name, copied, content, place });
}

impl RawCx {
    /// `after` is the step that has just passed, if the state is read as a reference.
    pub(crate) fn attach_state(&self, name: String, json: Vec<u8>, after: Option<SmolStr>) {
        attach(self, self.name(name), json, ArtifactSource { after, ..ArtifactSource::default() });
    }
}

impl NewArtifact {
    /// Keeps the file of `draft`.
    pub(super) fn of_file(name: SmolStr, copied: Copied, draft: Draft) -> Self {
        let (content, place) = match draft.keep() {
            Ok(place) => (Content::OnDisk, Some(place)),
            Err(temporary) => (Content::Temporary(Arc::new(temporary)), None),
        };
        Self { name, copied, content, place }
    }
}

/// Adds an artifact and gives its position. `make` is not called if it is left out, which one of a
/// snapshot never is.
pub(super) fn add(
    cx: &RawCx,
    capped: bool,
    source: ArtifactSource,
    make: impl FnOnce() -> NewArtifact,
) -> Option<u32> {
    let (by, at, snapshot) = (cx.actor(), cx.run().now(), cx.scope().snapshot());
    let make = || {
        let NewArtifact { name, copied: Copied { size, cut_from }, content, place } = make();
        let (folder, path) = place.map(|FilePlace { folder, path }| (folder, path)).unzip();
        Artifact {
            name,
            by: by.clone(),
            at,
            size,
            cut_from,
            snapshot,
            path,
            folder,
            content,
            source,
        }
    };
    match capped && snapshot.is_none() {
        true => cx.recorder().add_capped_with(&by, make),
        false => cx.recorder().add_if(|_| Some(make())),
    }
}
