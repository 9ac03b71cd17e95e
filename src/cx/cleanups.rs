//! Registering cleanups, and keeping values alive until them.

use std::any::{Any, type_name};
use std::panic::Location;
use std::sync::Arc;

use smol_str::SmolStr;

use super::context::{Cx, RawCx};
use super::ledger_entry::LedgerEntry;
use super::owned_stack::OwnedStack;
use super::work::{Start, Work};
use crate::error::StepResult;
use crate::report::{Actor, CleanupReport, CleanupStatus, Origin};
use crate::shape::StepIndex;

impl<T: Send + Sync + 'static> Cx<T> {
    /// Registers a cleanup, which runs exactly once, however the lane ends.
    ///
    /// Cleanups run newest first, after the snapshot and after the lane's steps, monitors and
    /// tasks have been dropped. If this attempt is retried, its cleanups run before the retry.
    /// One that fails fails the lane, and the rest still run. It gets a snapshot too, unless a
    /// hook registered it.
    ///
    /// The cleanup must use the context that it is handed: the step's own is cancelled by then.
    ///
    /// ```
    /// # struct Pool;
    /// # impl Pool {
    /// #     async fn size(&self) -> std::io::Result<u32> { Ok(3) }
    /// #     async fn scale(&self, _: u32) -> std::io::Result<()> { Ok(()) }
    /// # }
    /// # let mut plan = laneway::Plan::<Pool>::builder("pools");
    /// plan.step("grow", async |cx| {
    ///     let size = cx.target().size().await?;
    ///     cx.defer("restore size", async move |cx| Ok(cx.target().scale(size).await?));
    ///     Ok(cx.target().scale(size + 1).await?)
    /// });
    /// ```
    #[track_caller]
    pub fn defer<F, Fut>(&self, name: impl Into<String>, cleanup: F)
    where
        F: FnOnce(Cx<T>) -> Fut + Send + 'static,
        Fut: Future<Output = StepResult> + Send + 'static,
    {
        let lane = self.raw().lane().clone();
        let start = Box::new(move |scope| Work::new(cleanup(Cx::new(RawCx::new(lane, scope)))));
        defer(
            self.raw(),
            self.raw().name(name),
            Location::caller(),
            start,
            CleanupOptions::default(),
        );
    }

    /// Keeps a value alive past this step, so that hooks can still see it after a failure.
    ///
    /// A step that returns has dropped its locals, and with them any temporary folder or
    /// connection. The lane lets go of a kept value at its place among the cleanups.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("server");
    /// plan.step("start", async |cx| {
    ///     let folder = cx.keep(tempfile::tempdir()?);
    ///     cx.snapshot("log", async move |cx, _failure| {
    ///         cx.attach_file("server.log", folder.path().join("log")).await
    ///     });
    ///     Ok(())
    /// });
    /// ```
    pub fn keep<R: Send + Sync + 'static>(&self, resource: R) -> Arc<R> {
        let resource = Arc::new(resource);
        let (scope, kept) =
            (self.raw().scope(), Deferred::Kept(resource.clone(), type_name::<R>()));
        self.raw().lane().with(|state| {
            state.keys.note_stored(scope.id());
            state.cleanups.push(scope.owner(), kept);
        });
        resource
    }
}

/// Says whether the lane was still there to take it.
pub(super) fn defer(
    cx: &RawCx,
    name: SmolStr,
    declared: &'static Location<'static>,
    start: Start,
    CleanupOptions { is_sweepable, only_waits, described, is_of_program }: CleanupOptions,
) -> bool {
    let by = cx.lane().new_actor(Origin::Cleanup, name, cx.scope().attempt_number());
    let status = CleanupStatus::Pending;
    let report = CleanupReport { by: by.clone(), status, start: None, end: None, is_sweepable };
    // What a shared setup has made is for no one test to clean up.
    let is_shared = described.as_ref().is_some_and(|it| it.is_saved())
        && cx.lane().saving().is_some_and(|it| it.group.is_shared);
    let entry = (!is_shared).then(|| cx.recorder().add(report)).flatten();
    let cleanup = Deferred::Cleanup(Cleanup {
        by: by.clone(),
        entry,
        declared,
        step: cx.scope().step(),
        start,
        only_waits,
        described,
        is_of_program,
    });
    let pushed = cx.lane().with(|state| state.cleanups.push(cx.scope().owner(), cleanup));
    if pushed.is_none() {
        cx.recorder().lose_cleanup(&by, declared);
    }
    pushed.is_some()
}

#[derive(Default)]
pub(super) struct CleanupOptions {
    /// Whether the ledger has what a sweep needs to do it.
    pub(super) is_sweepable: bool,
    pub(super) only_waits: bool,
    pub(super) described: Option<Arc<LedgerEntry>>,
    pub(super) is_of_program: bool,
}

pub(crate) type CleanupStack = OwnedStack<Deferred>;

impl CleanupStack {
    /// The cleanups that have not run, newest first, each with where it was registered.
    pub(super) fn pending(&self) -> impl Iterator<Item = (&Actor, &'static Location<'static>)> {
        self.newest_first().filter_map(|deferred| match deferred {
            Deferred::Cleanup(cleanup) => Some((&cleanup.by, cleanup.declared)),
            Deferred::Kept(..) => None,
        })
    }
}

pub(crate) enum Deferred {
    Cleanup(Cleanup),
    /// A value, and the name of its type.
    Kept(Arc<dyn Any + Send + Sync>, &'static str),
}

impl Deferred {
    pub(crate) fn described(&self) -> Option<&Arc<LedgerEntry>> {
        if let Self::Cleanup(cleanup) = self { cleanup.described.as_ref() } else { None }
    }
}

pub(crate) struct Cleanup {
    pub(crate) by: Actor,
    /// Its position in the lane's report.
    pub(crate) entry: Option<u32>,
    pub(crate) declared: &'static Location<'static>,
    /// The step that registered it.
    pub(crate) step: Option<StepIndex>,
    pub(crate) start: Start,
    /// It removes nothing, so `keep_on_failure` does not withhold it.
    pub(crate) only_waits: bool,
    /// What it removes, if that is described.
    pub(crate) described: Option<Arc<LedgerEntry>>,
    pub(crate) is_of_program: bool,
}
