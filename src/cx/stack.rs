//! The cleanups and kept values of a lane, newest on top.

use std::any::{Any, type_name};
use std::io::Write;
use std::panic::Location;
use std::sync::Arc;

use smol_str::SmolStr;

use super::context::Cx;
use super::core::Core;
use super::record::name;
use super::scope::{RawCx, ScopeId};
use super::work::{Work, work};
use crate::error::StepResult;
use crate::report::{Actor, CleanupReport, CleanupStatus, Origin};

pub(crate) enum Deferred {
    Cleanup(Cleanup),
    /// A value, and the name of its type.
    Kept(Arc<dyn Any + Send + Sync>, &'static str),
}

pub(crate) struct Cleanup {
    pub(crate) by: Actor,
    /// Its position in the lane's report.
    pub(crate) entry: Option<u32>,
    pub(crate) declared: &'static Location<'static>,
    pub(crate) run: Box<dyn FnOnce(RawCx) -> Work + Send>,
}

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
        let run = Box::new(move |raw| work(cleanup(Cx::new(raw))));
        self.raw.defer(self::name(name), Location::caller(), run);
    }

    /// Keeps a value alive past this step, so that hooks can still see it after a failure.
    ///
    /// A step that returns has dropped its locals, and with them any temporary folder or child
    /// process. The lane lets go of a kept value at its place among the cleanups.
    ///
    /// ```
    /// # let mut plan = laneway::Plan::<()>::builder("server");
    /// plan.step("start", async |cx| {
    ///     let folder = cx.keep(tempfile::tempdir()?);
    ///     cx.snapshot("log", async move |cx, _failure| {
    ///         cx.attach("server.log", tokio::fs::read(folder.path().join("log")).await?);
    ///         Ok(())
    ///     });
    ///     Ok(())
    /// });
    /// ```
    pub fn keep<R: Send + Sync + 'static>(&self, resource: R) -> Arc<R> {
        let resource = Arc::new(resource);
        self.raw.core.scope_stored(self.raw.scope.id);
        self.raw
            .core
            .push(self.raw.scope.owner(), Deferred::Kept(resource.clone(), type_name::<R>()));
        resource
    }
}

impl RawCx {
    fn defer(
        &self,
        name: SmolStr,
        declared: &'static Location<'static>,
        run: Box<dyn FnOnce(RawCx) -> Work + Send>,
    ) {
        let core = &self.core;
        let by = core.new_actor(Origin::Cleanup, name, self.scope.attempt);
        let entry = core.add(CleanupReport {
            by: by.clone(),
            status: CleanupStatus::Pending,
            start: None,
            end: None,
        });
        let cleanup = Cleanup { by: by.clone(), entry, declared, run };
        if !core.push(self.scope.owner(), Deferred::Cleanup(cleanup)) {
            core.lose_cleanup(&by, declared);
        }
    }
}

impl Core {
    /// Says whether the lane was still there to take it.
    pub(crate) fn push(&self, owner: ScopeId, deferred: Deferred) -> bool {
        self.with(|state| state.stack.push(owner, deferred)).is_some()
    }

    /// Takes the newest entry, or the newest of one attempt.
    #[inline]
    pub(crate) fn pop(&self, of: Option<ScopeId>) -> Option<Deferred> {
        self.with_existing(|state| state.stack.pop(of))?
    }

    /// Who registered the newest entry.
    pub(crate) fn newest_owner(&self) -> Option<ScopeId> {
        self.with_existing(|state| state.stack.newest_owner())?
    }

    /// Whether [`pop`](Self::pop) would give anything.
    pub(crate) fn has_deferred(&self, of: Option<ScopeId>) -> bool {
        self.with_existing(|state| state.stack.has(of)) == Some(true)
    }

    /// Warns of a cleanup that came too late. By now the run may be over too, so stderr is told.
    pub(crate) fn lose_cleanup(&self, cleanup: &Actor, declared: &'static Location<'static>) {
        self.warn_lost(cleanup, "it was registered after its lane had ended");
        let problem =
            "registered after its lane had ended, so it never ran and something may be left";
        self.env.warn(&format!("{cleanup} of {}", self.id), problem, declared);
    }

    /// Names on stderr a cleanup that no report will tell of.
    pub(crate) fn warn_lost(&self, cleanup: &Actor, why: &str) {
        let line = format!("laneway: {cleanup} of {} was lost: {why}\n", self.id);
        let _ = std::io::stderr().write_all(line.as_bytes());
    }
}
